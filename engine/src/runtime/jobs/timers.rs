//! Removes expired keys, returns due jobs, releases deleted data, and measures the process's memory.

use std::sync::Arc;
use std::time::Duration;

use super::{AT_ONCE, Job, checkpoint};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Quota, Space};
use crate::runtime::{Caller, Runtime};
use crate::tuning::checkpoint::DEBT_MAX;
use crate::tuning::threads::TICK;
use crate::tuning::timers::{FAULT_PAUSE_MS, HELD_PAUSE_MS, KEYS_PER_STEP, PROBE_INTERVAL};
use crate::txn::{Store, Txn};
use crate::types::{Waking, run_queue_timer};

pub(super) fn step(runtime: &Arc<Runtime>) -> Result<Duration> {
    let longest = if runtime.measure_memory() { PROBE_INTERVAL } else { TICK };
    // Only a group's leader decides what is due, but each node releases what it has deleted.
    let is_serving = runtime.is_serving();
    // Each is a transaction of its own, so that a miss or a refusal of one does not undo the others.
    let next = is_serving.then(|| [expire(runtime), wake_queues(runtime), run(runtime, run_due)]);
    let emptied = match run(runtime, |store| store.empty_trash(KEYS_PER_STEP)) {
        Err(Error::NotLeader) => runtime.empty_trash_as_follower(KEYS_PER_STEP),
        outcome => outcome,
    };
    let more_trash = match emptied {
        Err(error @ Error::Io(_)) => {
            tracing::warn!("cannot release deleted data yet: {error}");
            false
        }
        outcome => outcome?,
    };
    // A lock that is taken again at once would starve the clients.
    std::thread::yield_now();
    // What found no room on the disk is tried again after the usual pause.
    let next = (next.into_iter().flatten())
        .filter(|outcome| !matches!(outcome, Err(Error::DiskFull(_) | Error::NotLeader)));
    let until_next_ms = next.collect::<Result<Vec<_>>>()?.into_iter().flatten().min();
    let pause = until_next_ms.map_or(longest, Duration::from_millis).min(longest);
    Ok(if more_trash { AT_ONCE } else { pause })
}

/// Runs a transaction, and leaves writing it to the journal's thread.
fn run<T>(runtime: &Arc<Runtime>, work: impl Fn(&mut Store) -> Result<T>) -> Result<T> {
    let admitted = |store: &mut Store| {
        // This thread must not wait for room, since it is what releases deleted data.
        store.never_wait_for_room();
        work(store).and_then(|outcome| store.check_room().map(|()| outcome))
    };
    let running = runtime.run(Caller::Blocking, |txn: &mut Txn| txn.operation(admitted));
    let (outcome, ticket) = runtime.fetcher.block_on(running);
    if !runtime.is_committed(ticket) {
        runtime.jobs.wake(Job::Journal);
    }
    outcome
}

/// Does some of what is due, and says how long it is until more is.
fn run_due(store: &mut Store) -> Result<Option<u64>> {
    let now_ms = store.now_ms();
    store.sweep_scratch()?;
    store.meters().drop_unread(now_ms);
    let queue_ms = if store.is_frozen() { None } else { run_queue(store)? };
    let next = [queue_ms, store.fire_alarms()];
    Ok(next.into_iter().flatten().min().map(|time_ms| time_ms.saturating_sub(now_ms)))
}

/// Runs the timer of the queue that has been due longest, and returns when the next one is due.
fn run_queue(store: &mut Store) -> Result<Option<u64>> {
    let now_ms = store.now_ms();
    if let Some((_, db, handle)) = first_queue(store)?.filter(|(due_ms, ..)| *due_ms <= now_ms) {
        let key = store.name_of(handle).to_vec();
        // One queue's trouble must not hold up the timers of the others.
        let pause_ms = match store
            .nested(|store| run_queue_timer(store, db, &key).and_then(|()| store.check_room()))
        {
            Err(Error::DiskFull(_)) => TICK.as_millis() as u64,
            Err(Error::Retry) if store.give_up_waiting_for_hold() => HELD_PAUSE_MS,
            Err(error @ (Error::Damaged(_) | Error::Io(_) | Error::Invalid(_))) => {
                tracing::warn!("cannot return the due jobs of \"{}\": {error}", key.escape_ascii());
                FAULT_PAUSE_MS
            }
            outcome => outcome.map(|()| 0)?,
        };
        if pause_ms > 0 {
            store.postpone(handle, Some(now_ms + pause_ms));
        }
    }
    Ok(first_queue(store)?.map(|(due_ms, ..)| due_ms))
}

/// The queue whose timer comes first, with its time.
fn first_queue(store: &mut Store) -> Result<Option<(u64, Db, Handle)>> {
    let mut first = None;
    for db in Db::all() {
        let soonest = store.soonest(Space::queues(db))?.map(|(due_ms, queue)| (due_ms, db, queue));
        first = first.into_iter().chain(soonest).min_by_key(|&(due_ms, ..)| due_ms);
    }
    Ok(first)
}

/// Removes some keys that are due, and says how long it is until more are.
fn expire(runtime: &Arc<Runtime>) -> Result<Option<u64>> {
    let mut state = runtime.state();
    // Expiry loads keys and leaves tombstones. If it outran the work on those, all replies would wait.
    let is_ahead = state.is_nearly_behind() || checkpoint::debt(&state) >= DEBT_MAX - 1;
    if is_ahead && runtime.jobs.has_space() && !state.expiry.insists(runtime.clock.unix_ms()) {
        return Ok(Some(1));
    }
    let quota = state.expiry.quota();
    drop(state);
    let outcome = run(runtime, |store| expire_keys(store, quota));
    // Expiry that fails is not waited for.
    let is_behind = matches!(outcome, Ok(Some(0)));
    runtime.update(|state| state.expiry.note_step(quota, is_behind));
    outcome
}

fn expire_keys(store: &mut Store, quota: usize) -> Result<Option<u64>> {
    if store.is_frozen() {
        return Ok(None);
    }
    let (mut next_ms, mut quota, mut has_expired) = (None, Quota::new(quota), false);
    for db in Db::all() {
        loop {
            let (deadline, handle) = match store.soonest(db.into()) {
                Ok(Some(soonest)) => soonest,
                Ok(None) => break,
                // A retry would undo what has been done. The next step waits for the disk instead.
                Err(Error::Retry) if has_expired => return Ok(Some(0)),
                Err(error) => return Err(error),
            };
            let name_bytes = store.name_of(handle).len();
            if quota.is_used() || !store.expire_if_due(handle) {
                // A key expires in the millisecond after its deadline.
                next_ms = next_ms.into_iter().chain([deadline + 1]).min();
                break;
            }
            quota.take(name_bytes);
            has_expired = true;
        }
    }
    Ok(next_ms.map(|time_ms| time_ms.saturating_sub(store.now_ms())))
}

/// Wakes some of the queues whose jobs waited for a key that has changed. Changes are collected
/// over a round, so a key that changes all the time costs one wake for each.
fn wake_queues(runtime: &Arc<Runtime>) -> Result<Option<u64>> {
    let mut waking = runtime.jobs.waking.lock();
    if waking.is_empty() {
        waking.extend(runtime.state().obstacles.take().into_iter().map(Waking::from));
    }
    let Some(current) = waking.last() else {
        return Ok(None);
    };
    let rest = match run(runtime, |store| current.step(store)) {
        Err(error @ (Error::Damaged(_) | Error::Io(_))) => {
            tracing::warn!("cannot find the queues that wait with parked jobs: {error}");
            return Ok(None);
        }
        outcome => outcome?,
    };
    waking.pop();
    waking.extend(rest);
    Ok((!waking.is_empty()).then_some(0))
}
