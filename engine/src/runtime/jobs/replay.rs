//! Applies the entries that the group has committed to a follower's keys.

use std::time::Duration;

use super::{AT_ONCE, UNTIL_WOKEN};
use crate::error::{Error, Result};
use crate::journal::log::{Entry, Log};
use crate::runtime::Runtime;
use crate::segment::FileName;
use crate::tuning::replication::{CONGESTION_PAUSE, REPLAY_BYTES};
use crate::txn::{Attempt, Outlet, State, Store};

pub(super) fn step(runtime: &Runtime) -> Result<Duration> {
    let Some(log) = runtime.journal.log() else {
        return Ok(UNTIL_WOKEN);
    };
    let entries = log.replayable(REPLAY_BYTES)?;
    if entries.is_empty() {
        return Ok(UNTIL_WOKEN);
    }
    // A replay waits for the background work like any writer.
    if runtime.is_congested() {
        return Ok(CONGESTION_PAUSE);
    }
    let mut state = runtime.state();
    // Half of an entry may have been applied, so nobody else must get the lock before the stop.
    let applied = entries.iter().try_for_each(|entry| apply(runtime, log, &mut state, entry));
    applied.inspect_err(|error| runtime.health().stop(error.clone()))?;
    runtime.review(&mut state);
    drop(state);
    runtime.commit();
    log.notify();
    Ok(AT_ONCE)
}

fn apply(runtime: &Runtime, log: &Log, state: &mut State, entry: &Entry) -> Result<()> {
    let (outlet, mut attempt, tip) = (Spilled(runtime), Attempt::default(), entry.tip());
    let start = entry.stamp().previous;
    let at = runtime.directory.locate(FileName::Segment(start.segment()), start.offset().into());
    Store::new(state, &runtime.fetcher, &mut attempt, tip.time_ms, Some(&outlet))
        .replay(entry.operations(), &at)?;
    state.journal.follow(entry, &mut state.dataset.ledger.liveness);
    log.note_applied(entry);
    runtime.fetcher.prefetch(&mut attempt.reads.hints);
    Ok(())
}

/// Writes what a large transaction has spilled. A follower cannot refuse an entry, so on a full disk
/// that stays in RAM.
struct Spilled<'a>(&'a Runtime);

impl Outlet for Spilled<'_> {
    fn drain(&self, state: &mut State) -> Result<()> {
        match self.0.write_cold_now(state) {
            Err(Error::DiskFull(_)) => Ok(()),
            outcome => outcome,
        }
    }
}
