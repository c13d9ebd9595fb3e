//! Finds the longest streams, a few keys per hold of the engine's lock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use forebay_engine::{Db, Error, GroupInfo, Kind, Txn};
use tokio::task::yield_now;

use super::queues::keys_of;
use crate::command::families::key::databases;
use crate::state::Server;

/// Bounds the series of a stream that has a group for each client.
const GROUPS_MAX: usize = 20;

pub(super) struct Stream {
    pub db: Db,
    pub key: Vec<u8>,
    pub len: u64,
    /// The groups that are furthest behind, by name.
    pub groups: Vec<(Vec<u8>, GroupInfo)>,
}

/// At most `metrics-max-queues` streams, those with the most entries.
pub(super) async fn survey(server: &Server) -> Result<Vec<Stream>, Error> {
    let (mut ranking, streams_max) = (BTreeSet::new(), server.config().metrics_queues);
    for db in databases() {
        let mut next = Some(0);
        while let Some(cursor) = next {
            let step = |txn: &mut Txn| {
                let (keys, cursor) = keys_of(txn, db, cursor, Kind::Stream)?;
                for key in keys {
                    let len = txn.stream(db, &key)?.map_or(0, |stream| stream.len());
                    ranking.insert((Reverse(len), db, key));
                    if ranking.len() > streams_max {
                        ranking.pop_last();
                    }
                }
                Ok(cursor)
            };
            next = Some(server.with_txn(step).await?).filter(|&cursor| cursor != 0);
            yield_now().await;
        }
    }
    let mut streams = Vec::new();
    // A stream whose length changed during the walk may be in the ranking twice.
    let lens = ranking.into_iter().map(|(len, db, key)| ((db, key), len.0));
    for ((db, key), len) in lens.collect::<BTreeMap<_, _>>() {
        // One that has changed type since, or cannot be read, must not cost the whole page.
        if let Ok(groups) = server.with_txn(|txn| groups(txn, db, &key)).await {
            streams.push(Stream { db, key, len, groups });
        }
    }
    Ok(streams)
}

fn groups(txn: &mut Txn, db: Db, key: &[u8]) -> Result<Vec<(Vec<u8>, GroupInfo)>, Error> {
    let (mut stream, mut groups) = (txn.stream(db, key)?.ok_or(Error::NoSuchKey)?, Vec::new());
    stream.each_group(|group| {
        let name = group.name().to_vec();
        group.info().map(|info| groups.push((name, info)))
    })?;
    groups.sort_by_key(|(_, info)| info.last_id);
    groups.truncate(GROUPS_MAX);
    Ok(groups)
}
