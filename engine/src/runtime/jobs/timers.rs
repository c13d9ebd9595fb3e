//! Removes expired keys, returns due jobs, releases deleted data, and measures the process's memory.

use std::time::Duration;

use super::{AT_ONCE, Job, TICK};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Place, Space};
use crate::runtime::Shared;
use crate::txn::{Attempt, Txn};
use crate::types::run_queue_timer;

/// Bounds one turn with the lock.
const KEYS_PER_STEP: usize = 64;
/// How long a queue's timer waits while its list is held by a long scan, and after a fault.
const HELD_PAUSE_MS: u64 = 10;
const FAULT_PAUSE_MS: u64 = 5000;
/// Memory outside the engine can grow quickly while clients are active.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub(super) fn step(shared: &Shared) -> Result<Duration> {
    let probing = probe_memory(shared);
    let mut attempt = Attempt::default();
    let (next_ms, ticket) = shared.run(&mut attempt, |txn| {
        txn.sweep_scratch();
        txn.books.meters.drop_unread(txn.now_ms());
        let next = attend_queue(txn)?
            .into_iter()
            .chain(txn.ring_alarms())
            .chain(expire_keys(txn).map(|deadline| deadline + 1));
        Ok(next.min().map(|time_ms| time_ms.saturating_sub(txn.now_ms())))
    });
    if !shared.is_durable(ticket) {
        shared.background.wake(Job::Journal);
    }
    let more_trash = match shared.run(&mut attempt, |txn| txn.empty_trash(KEYS_PER_STEP)).0 {
        Err(error @ Error::Io(_)) => {
            tracing::warn!("cannot release deleted data yet: {error}");
            false
        }
        outcome => outcome?,
    };
    let pause = next_ms?.map_or(TICK, Duration::from_millis).min(if probing {
        PROBE_INTERVAL
    } else {
        TICK
    });
    // A lock that is taken again at once would starve the clients.
    std::thread::yield_now();
    Ok(if more_trash { AT_ONCE } else { pause })
}

/// The key of a space whose deadline comes first.
fn soonest(txn: &Txn, space: Space) -> Option<(u64, Handle)> {
    let &(deadline, slot) = txn.keyspace.table_of(space).deadlines.first()?;
    Some((
        deadline,
        Handle { space, place: Place { table: txn.keyspace.map[space.index()], slot } },
    ))
}

/// Attends to the queue that has been due longest, and returns when the next one is.
fn attend_queue(txn: &mut Txn) -> Result<Option<u64>> {
    let first = |txn: &Txn| {
        Db::all()
            .filter_map(|db| Some((soonest(txn, Space::queues(db))?, db)))
            .min_by_key(|((due_ms, _), _)| *due_ms)
    };
    if let Some(((_, handle), db)) = first(txn).filter(|((due_ms, _), _)| *due_ms <= txn.now_ms()) {
        let key = txn.keyspace.slot(handle.place).key().to_vec();
        // One queue's trouble must not hold up the timers of the others.
        let pause_ms = match txn.operation(|store| run_queue_timer(store, db, &key)) {
            Err(Error::Retry) if txn.retry.awaited_hold.take().is_some() => HELD_PAUSE_MS,
            Err(error @ (Error::Damaged(_) | Error::Io(_) | Error::Invalid(_))) => {
                tracing::warn!("cannot return the due jobs of \"{}\": {error}", key.escape_ascii());
                FAULT_PAUSE_MS
            }
            outcome => outcome.map(|()| 0)?,
        };
        if pause_ms > 0 {
            txn.postpone(handle, Some(txn.now_ms() + pause_ms));
        }
    }
    Ok(first(txn).map(|((due_ms, _), _)| due_ms))
}

/// Removes some keys that are due, and returns the next deadline.
fn expire_keys(txn: &mut Txn) -> Option<u64> {
    let mut left = KEYS_PER_STEP;
    let next_in = |db: Db| loop {
        let (deadline, handle) = soonest(txn, db.into())?;
        if left == 0 || !txn.expire_if_due(handle) {
            return Some(deadline);
        }
        left -= 1;
    };
    Db::all().filter_map(next_in).min()
}

/// Learns what the process holds beside the engine's data. Says whether that is on the move.
fn probe_memory(shared: &Shared) -> bool {
    let Some(probe) = shared.state.lock().books.options.memory_probe else {
        return false;
    };
    let process_bytes = probe() as usize;
    let mut state = shared.state.lock();
    let cache = shared.fetcher.cache.lock();
    let foreign = process_bytes
        .saturating_sub(state.keyspace.heap_bytes() + cache.bytes() + cache.unwritten_bytes());
    let before = state.books.memory.foreign_bytes.unwrap_or(foreign);
    // It falls slowly, since what was needed once will be needed again.
    state.books.memory.foreign_bytes = Some(foreign.max(before - before / 16));
    foreign.abs_diff(before) > 64 << 10
}
