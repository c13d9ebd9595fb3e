//! Finds the longest lists, a few keys per hold of the engine's lock.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use forebay_engine::{Db, Error, Kind, ListInfo, Txn};
use tokio::task::yield_now;

use crate::command::families::key::databases;
use crate::state::Server;

const KEYS_PER_STEP: usize = 500;

pub(super) struct Queue {
    pub db: Db,
    pub key: Vec<u8>,
    pub info: ListInfo,
    pub age: Duration,
}

#[derive(Default)]
pub(super) struct Survey {
    /// All lists.
    pub count: u64,
    /// Their elements.
    pub jobs: u64,
    /// At most `metrics-max-queues` of them.
    pub longest: Vec<Queue>,
}

pub(super) async fn survey(server: &Server) -> Result<Survey, Error> {
    let (mut survey, mut longest) = (Survey::default(), BTreeSet::new());
    let queues_max = server.config().metrics_queues;
    for db in databases() {
        let mut next = Some(0);
        while let Some(cursor) = next {
            let lists;
            (lists, next) = server.with_txn(|txn| lists_from(txn, db, cursor)).await?;
            for (len, key) in lists {
                survey.count += 1;
                survey.jobs += len;
                longest.insert((Reverse(len), db, key));
                if longest.len() > queues_max {
                    longest.pop_last();
                }
            }
            yield_now().await;
        }
    }
    let mut seen = BTreeSet::new();
    // A key that was removed and made again during the walk can have been met twice.
    for (_, db, key) in longest
        .into_iter()
        .filter(|(_, db, key)| seen.insert((*db, key.clone())))
    {
        // One that has changed type since, or cannot be read, must not cost the whole page.
        if let Ok((Some(info), now_ms)) = server
            .with_txn(|txn| Ok((txn.list_info(db, &key)?, txn.now_ms())))
            .await
        {
            let age = Duration::from_millis(now_ms.saturating_sub(info.oldest_ms));
            survey.longest.push(Queue { db, key, info, age });
        }
    }
    Ok(survey)
}

/// Lists' lengths and names, and the next cursor.
type Step = (Vec<(u64, Vec<u8>)>, Option<u64>);

fn lists_from(txn: &mut Txn, db: Db, cursor: u64) -> Result<Step, Error> {
    let mut keys = Vec::new();
    let next = txn.scan(db, cursor, KEYS_PER_STEP, |key, kind| {
        if kind == Kind::List {
            keys.push(key.to_vec());
        }
    })?;
    let lists = keys
        .into_iter()
        .map(|key| Ok((txn.list_len(db, &key)?, key)));
    Ok((
        lists.collect::<Result<_, Error>>()?,
        (next != 0).then_some(next),
    ))
}
