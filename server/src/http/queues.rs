//! Finds the largest queues, a few keys per hold of the engine's lock.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use forebay_engine::{Db, Error, Kind, QueueInfo, Txn};
use tokio::task::yield_now;

use crate::command::families::key::databases;
use crate::state::Server;

const KEYS_PER_STEP: usize = 500;

pub(super) struct Queue {
    pub db: Db,
    pub key: Vec<u8>,
    pub info: QueueInfo,
}

#[derive(Default)]
pub(super) struct Survey {
    /// All lists.
    pub lists: u64,
    /// Their elements.
    pub jobs: u64,
    /// At most `metrics-max-queues` queues, those with the most jobs in any state.
    pub largest: Vec<Queue>,
}

/// A queue that a step of the walk has met.
struct Found {
    key: Vec<u8>,
    ready: u64,
    /// Its leased, delayed and parked jobs, if this step looked at them.
    held: Option<u64>,
}

/// Visits some keys from a cursor on, and returns the next cursor.
type Step = fn(&mut Txn, Db, u64) -> Result<(Vec<Found>, u64), Error>;

pub(super) async fn survey(server: &Server) -> Result<Survey, Error> {
    let (mut survey, mut ranking) = (Survey::default(), BTreeSet::new());
    let queues_max = server.config().metrics_queues;
    let steps: [Step; 2] = [lists, lease_keepers];
    for (db, step) in databases().flat_map(|db| steps.map(|step| (db, step))) {
        let mut next = Some(0);
        while let Some(cursor) = next {
            let (found, cursor) = server.with_txn(|txn| step(txn, db, cursor)).await?;
            next = (cursor != 0).then_some(cursor);
            for Found { key, ready, held } in found {
                if held.is_some() {
                    ranking.remove(&(Reverse(ready), db, key.clone()));
                } else {
                    survey.lists += 1;
                    survey.jobs += ready;
                }
                ranking.insert((Reverse(ready + held.unwrap_or(0)), db, key));
                if ranking.len() > queues_max {
                    ranking.pop_last();
                }
            }
            yield_now().await;
        }
    }
    // A queue whose length changed during the walk is in the ranking twice.
    let keys: BTreeSet<_> = ranking.into_iter().map(|(_, db, key)| (db, key)).collect();
    for (db, key) in keys {
        // One that has changed type since, or cannot be read, must not cost the whole page.
        if let Ok(info) = server.with_txn(|txn| txn.queue_info(db, &key)).await {
            survey.largest.push(Queue { db, key, info });
        }
    }
    Ok(survey)
}

/// The keys of one type among the next few, and the next cursor.
pub(super) fn keys_of(
    txn: &mut Txn,
    db: Db,
    cursor: u64,
    wanted: Kind,
) -> Result<(Vec<Vec<u8>>, u64), Error> {
    let mut keys = Vec::new();
    let next = txn.scan(db, cursor, KEYS_PER_STEP, |key, kind| {
        if kind == wanted {
            keys.push(key.to_vec());
        }
    })?;
    Ok((keys, next))
}

fn lists(txn: &mut Txn, db: Db, cursor: u64) -> Result<(Vec<Found>, u64), Error> {
    let (keys, next) = keys_of(txn, db, cursor, Kind::List)?;
    let measure = |key: Vec<u8>| Ok(Found { ready: txn.list_len(db, &key)?, held: None, key });
    Ok((keys.into_iter().map(measure).collect::<Result<_, Error>>()?, next))
}

/// The queues that have a policy or held jobs, whether or not their list exists.
fn lease_keepers(txn: &mut Txn, db: Db, cursor: u64) -> Result<(Vec<Found>, u64), Error> {
    let (mut keys, mut found) = (Vec::new(), Vec::new());
    let next = txn.queue_scan(db, cursor, KEYS_PER_STEP, |key| keys.push(key.to_vec()))?;
    let mut is_cold = false;
    for key in keys {
        match txn.queue_info(db, &key) {
            Ok(info) => {
                let held = Some(info.leased + info.delayed + info.parked);
                found.push(Found { key, ready: info.ready, held });
            }
            // Going on lets one fetch bring in all that this step lacks.
            Err(error) => is_cold |= matches!(error, Error::Retry),
        }
    }
    if is_cold { Err(Error::Retry) } else { Ok((found, next)) }
}
