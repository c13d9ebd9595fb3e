//! Empties the cold head's queue.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{AT_ONCE, TICK};
use crate::error::{Error, Result};
use crate::runtime::Shared;
use crate::segment::SegmentId;
use crate::txn::State;

/// While all fits in RAM, chunks are written only for checkpoints, and a busy queue soon drops
/// them again. Compressing those gets a tenth of the time, which can be saved up for a while.
#[derive(Default)]
pub(super) struct CpuBudget {
    /// The time up to which it has been used.
    spent_until: Option<Instant>,
}

impl CpuBudget {
    const DIVISOR: u32 = 10;
    const SAVED_MAX: Duration = Duration::from_secs(1);

    fn has_time(&self) -> bool {
        self.spent_until.is_none_or(|until| until <= Instant::now())
    }

    /// Charges for work from `started` until now.
    fn spend(&mut self, started: Instant) {
        let earliest =
            started.checked_sub(Self::SAVED_MAX).max(self.spent_until).unwrap_or(started);
        self.spent_until =
            Some((earliest + started.elapsed() * Self::DIVISOR).min(started + Self::SAVED_MAX));
    }
}

pub(super) fn step(shared: &Shared) -> Result<Duration> {
    let wrote = write_batch(shared, SegmentId(u64::MAX))?;
    let state = shared.state.lock();
    let memory = &state.books.memory;
    let spilling = memory.is_congested(state.keyspace.heap_bytes(), 0)
        && state.books.backlog_bytes(&state.ledger) <= memory.unwritten_share();
    Ok(if wrote || spilling { AT_ONCE } else { TICK })
}

/// Writes and syncs every cold segment before `limit`.
pub(super) fn finish_before(shared: &Shared, limit: SegmentId) -> Result<()> {
    while write_batch(shared, limit)? {}
    let mut writer = shared.background.cold.lock();
    writer.finish_before(limit)?;
    writer.account_finished(&mut shared.state.lock().ledger.liveness);
    Ok(())
}

/// Compression must not be what holds writers up.
fn has_time_to_compress(shared: &Shared, state: &State) -> bool {
    let memory = &state.books.memory;
    if state.keyspace.heap_bytes() + memory.unwritten_share() <= memory.keyspace_share() {
        return shared.background.compression.lock().has_time();
    }
    // A checkpoint's chunks count too, since evicting one frees nothing until it is written.
    shared.fetcher.cache.lock().unwritten_bytes() <= memory.unwritten_share() * 3 / 4
}

/// Says whether there was anything to write before `limit`.
fn write_batch(shared: &Shared, limit: SegmentId) -> Result<bool> {
    let mut writer = shared.background.cold.lock();
    shared.check()?;
    let (batch, level) = {
        let state = shared.state.lock();
        let is_worth_it = !shared.threads || has_time_to_compress(shared, &state);
        (
            state.ledger.cold.peek(limit),
            if is_worth_it { state.books.options.compression } else { 0 },
        )
    };
    let started = Instant::now();
    let written = shared.guard(writer.write(&batch, level));
    if level != 0 {
        shared.background.compression.lock().spend(started);
    }
    if !batch.is_empty() {
        shared
            .background
            .starved
            .store(matches!(written, Err(Error::DiskFull(_))), Ordering::Relaxed);
    }
    // The end of this turn with the lock spills more, or lets writers go on.
    shared.lock().between(&mut Default::default(), |txn| {
        let ledger = &mut *txn.pager.ledger;
        ledger.cold.mark_written(if written.is_ok() { batch.len() } else { 0 });
        writer.account_finished(&mut ledger.liveness);
    });
    written.map(|()| !batch.is_empty())
}
