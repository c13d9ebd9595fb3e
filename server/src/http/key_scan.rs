//! Finds the largest queues, streams and sorted sets by walking the keys in RAM and the list of the
//! queues on disk, a few per hold of the engine's lock.
//!
//! One scrape walks for a limited time, and the next goes on from there. So a scrape stays quick
//! however many keys there are, and only the choice of queues and the totals can be out of date.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use forebay_engine::{Db, Error, Kind, Txn};
use tokio::task::yield_now;

use crate::state::Server;
use crate::tuning::{KEY_SCAN_REMEMBERED_MAX, KEY_SCAN_STEP_KEYS};

/// The keys with the highest counts.
#[derive(Clone, Default)]
pub(super) struct Ranking(BTreeSet<(Reverse<u64>, Db, Vec<u8>)>);

impl Ranking {
    fn enter(&mut self, count: u64, db: Db, key: Vec<u8>, keys_max: usize) {
        let entry = (Reverse(count), db, key);
        if self.0.len() < keys_max || self.0.last().is_some_and(|last| entry < *last) {
            self.0.insert(entry);
        }
        while self.0.len() > keys_max {
            self.0.pop_last();
        }
    }

    /// Each key once, although a walk may have met it twice with different counts.
    pub(super) fn keys(self) -> BTreeSet<(Db, Vec<u8>)> {
        self.0.into_iter().map(|(_, db, key)| (db, key)).collect()
    }
}

/// What a walk has found.
#[derive(Clone, Default)]
pub(super) struct Totals {
    /// All lists.
    pub lists: u64,
    /// Their elements.
    pub jobs: u64,
    /// By their jobs in any state.
    pub queues: Ranking,
    /// By their entries.
    pub streams: Ranking,
    /// By their members. Frameworks keep prioritized and delayed jobs in them.
    pub sorted_sets: Ranking,
}

/// A key that a step has met, and its counts.
enum Found {
    List(u64),
    Stream(u64),
    SortedSet(u64),
    /// A queue with a policy or held jobs, whether or not its list exists.
    ManagedQueue {
        ready: u64,
        held: u64,
    },
}

/// Some keys from a cursor on, and the next cursor.
type Step = Result<(Vec<(Vec<u8>, Found)>, u64), Error>;

/// The walk that is under way. It visits each database's keys, and then its managed queues.
#[derive(Default)]
pub(super) struct KeyScan {
    db: Db,
    is_at_managed_queues: bool,
    cursor: u64,
    /// Hashes of the names of this database's first lists. Those in RAM come first, and only they can be
    /// met again, after they have moved to disk.
    lists_met: HashSet<u64>,
    partial: Totals,
    complete: Option<Totals>,
}

impl KeyScan {
    /// Walks until the last key or for about `time`. Gives the last complete walk's totals, or
    /// what there is of the first.
    pub(super) async fn advance(
        &mut self,
        server: &Server,
        time: Duration,
    ) -> Result<Totals, Error> {
        let (start, keys_max) = (Instant::now(), server.config().metrics_queues);
        loop {
            let visit = if self.is_at_managed_queues { managed_queues } else { job_holders };
            let step = server.look(|txn| visit(txn, self.db, self.cursor)).await;
            let (found, cursor) = step?;
            found.into_iter().for_each(|(key, found)| self.count(key, found, keys_max));
            if !self.move_to(cursor) || start.elapsed() >= time {
                return Ok(self.complete.as_ref().unwrap_or(&self.partial).clone());
            }
            yield_now().await;
        }
    }

    fn count(&mut self, key: Vec<u8>, found: Found, keys_max: usize) {
        let (db, totals) = (self.db, &mut self.partial);
        match found {
            Found::List(len) => {
                let hash = xxhash_rust::xxh3::xxh3_64(&key);
                if self.lists_met.contains(&hash) {
                    return;
                } else if self.lists_met.len() < KEY_SCAN_REMEMBERED_MAX {
                    self.lists_met.insert(hash);
                }
                totals.lists += 1;
                totals.jobs += len;
                totals.queues.enter(len, db, key, keys_max);
            }
            Found::SortedSet(len) => totals.sorted_sets.enter(len, db, key, keys_max),
            Found::Stream(len) => totals.streams.enter(len, db, key, keys_max),
            Found::ManagedQueue { ready, held } => {
                totals.queues.0.remove(&(Reverse(ready), db, key.clone()));
                totals.queues.enter(ready + held, db, key, keys_max);
            }
        }
    }

    /// Returns `false` if that ended the walk.
    fn move_to(&mut self, cursor: u64) -> bool {
        self.cursor = cursor;
        if cursor != 0 {
            return true;
        }
        self.is_at_managed_queues = !self.is_at_managed_queues;
        if self.is_at_managed_queues {
            self.lists_met = HashSet::new();
            return true;
        }
        let next = Db::all().find(|db| *db > self.db);
        self.db = next.unwrap_or_default();
        if next.is_none() {
            self.complete = Some(std::mem::take(&mut self.partial));
        }
        next.is_some()
    }
}

fn job_holders(txn: &mut Txn, db: Db, cursor: u64) -> Step {
    let (mut keys, mut found) = (Vec::new(), Vec::new());
    let next = txn
        .scan_queues(db, cursor, KEY_SCAN_STEP_KEYS, |key, kind| keys.push((key.to_vec(), kind)))?;
    for (key, kind) in keys {
        let counts = match kind {
            Kind::List => txn.list_len_in_passing(db, &key).map(Found::List),
            Kind::SortedSet => txn.sorted_set_len(db, &key).map(Found::SortedSet),
            _ => txn.stream(db, &key).map(|it| Found::Stream(it.map_or(0, |stream| stream.len()))),
        };
        // As with managed queues, a miss or a damaged key does not end the step.
        found.extend(counts.ok().map(|counts| (key, counts)));
    }
    Ok((found, next))
}

fn managed_queues(txn: &mut Txn, db: Db, cursor: u64) -> Step {
    let (mut keys, mut found) = (Vec::new(), Vec::new());
    let next = txn.queue_scan(db, cursor, KEY_SCAN_STEP_KEYS, |key| keys.push(key.to_vec()))?;
    for key in keys {
        // A queue that cannot be read is left out. After a miss the engine runs this step again,
        // and going on with the other keys lets one fetch bring all that it lacks.
        if let (Ok(info), Ok(waiting)) = (txn.queue_info(db, &key), txn.queue_waiting_len(db, &key))
        {
            let held = info.leased + info.delayed + info.parked + waiting;
            found.push((key, Found::ManagedQueue { ready: info.ready, held }));
        }
    }
    Ok((found, next))
}

#[cfg(test)]
mod tests {
    use forebay_engine::{End, Engine, Options, Push};

    use super::*;
    use crate::config::Config;

    fn server_that_ranks_one_queue(engine: Engine) -> Server {
        let config = Config { metrics_queues: 1, ..Config::default() };
        let users =
            crate::acl::Users::configured(&config, crate::command::table::acl_rows()).unwrap();
        Server::new(engine, config, None, users)
    }

    #[tokio::test]
    async fn jobs_that_wait_for_their_group_count_towards_the_rank() {
        let (folder, db) = (tempfile::tempdir().unwrap(), Db::default());
        let engine = Engine::open(&folder, Options::default()).unwrap();
        let fill = |txn: &mut Txn| {
            let push = Push { end: End::Right, delay_ms: 0, id: None };
            txn.list_push(db, b"plain", End::Right, [b"x"; 2])?;
            txn.queue_push_with(db, b"grouped", push, Some(b"g"), [b"x"; 3], |_| {})
        };
        engine.transact(fill).unwrap();
        let server = server_that_ranks_one_queue(engine);
        let totals = KeyScan::default().advance(&server, Duration::MAX).await.unwrap();
        assert_eq!(totals.queues.keys(), [(db, b"grouped".to_vec())].into());
    }

    #[test]
    fn a_list_that_is_met_in_ram_and_then_on_disk_counts_once() {
        let mut key_scan = KeyScan::default();
        [3, 2].into_iter().for_each(|len| key_scan.count(b"jobs".into(), Found::List(len), 1));
        assert_eq!((key_scan.partial.lists, key_scan.partial.jobs), (1, 3));
    }

    #[tokio::test]
    async fn scrapes_that_run_out_of_time_share_a_walk() {
        const LISTS: u64 = 2 * KEY_SCAN_STEP_KEYS as u64 + 1;
        let (folder, db) = (tempfile::tempdir().unwrap(), Db::default());
        let engine = Engine::open(&folder, Options::default()).unwrap();
        let push = |txn: &mut Txn, n: u64| txn.list_push(db, &n.to_be_bytes(), End::Right, [b"x"]);
        let keys = || (0..LISTS).chain([LISTS - 1]);
        engine.transact(|txn| keys().try_for_each(|n| push(txn, n).map(drop))).unwrap();
        let server = server_that_ranks_one_queue(engine);

        let mut key_scan = KeyScan::default();
        let first = key_scan.advance(&server, Duration::ZERO).await.unwrap();
        assert_eq!(first.lists, KEY_SCAN_STEP_KEYS as u64);
        key_scan.advance(&server, Duration::MAX).await.unwrap();
        // The second walk has only begun, so the first one answers.
        let totals = key_scan.advance(&server, Duration::ZERO).await.unwrap();
        assert_eq!((totals.lists, totals.jobs), (LISTS, LISTS + 1));
        assert_eq!(totals.queues.keys(), [(db, (LISTS - 1).to_be_bytes().to_vec())].into());
    }
}
