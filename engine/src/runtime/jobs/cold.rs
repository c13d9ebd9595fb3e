//! Compresses and writes the chunks that were spilled or captured.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;

use super::AT_ONCE;
use crate::budget::DiskPressure;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::segment::write::ColdWriter;
use crate::segment::{Address, RecordId};
use crate::tuning::cold::{COMPRESSION_SAVED_MAX, COMPRESSION_TIME_DIVISOR};
use crate::tuning::threads::TICK;
use crate::txn::State;

pub(super) struct Cold {
    writer: ColdWriter,
    compression: CpuBudget,
    /// How many chunks at the front of the queue have been written already.
    unaccounted: usize,
}

struct Batch {
    chunks: Vec<(Address, Bytes)>,
    level: i32,
}

/// Limits some work to a fraction of the time.
#[derive(Default)]
struct CpuBudget {
    /// The monotonic time up to which the fraction has been used.
    spent_until: Option<Duration>,
}

impl CpuBudget {
    fn has_time(&self, now: Duration) -> bool {
        self.spent_until.is_none_or(|until| until <= now)
    }

    /// Charges for work. Neither credit nor debt grows without bound.
    fn spend(&mut self, started: Duration, ended: Duration) {
        let earliest =
            started.checked_sub(COMPRESSION_SAVED_MAX).max(self.spent_until).unwrap_or(started);
        let charged = earliest + (ended - started) * COMPRESSION_TIME_DIVISOR;
        self.spent_until = Some(charged.min(started + COMPRESSION_SAVED_MAX));
    }
}

impl Cold {
    pub fn new(writer: ColdWriter) -> Self {
        Self { writer, compression: CpuBudget::default(), unaccounted: 0 }
    }

    /// Compression must not be what holds writers up.
    fn has_time_to_compress(&self, runtime: &Runtime, state: &State) -> bool {
        let memory = &state.memory;
        let resident_bytes = state.dataset.keyspace.heap_bytes();
        if resident_bytes + memory.unwritten_share() <= memory.keyspace_share() {
            return self.compression.has_time(runtime.clock.monotonic());
        }
        // A checkpoint's chunks count too, since evicting one frees nothing until it is written.
        runtime.fetcher.cache.lock().unwritten_bytes() <= memory.unwritten_share() * 3 / 4
    }

    /// Tells the state what has been written since the last call, which was done without its lock.
    fn account(&mut self, state: &mut State) {
        let ledger = &mut state.dataset.ledger;
        ledger.cold.mark_written(std::mem::take(&mut self.unaccounted));
        self.writer.account_finished(&mut ledger.liveness);
    }

    /// The next chunks before `end` or of all, and the level at which to compress them.
    fn next_batch(&mut self, runtime: &Runtime, state: &mut State, end: Option<RecordId>) -> Batch {
        self.account(state);
        let compresses = self.has_time_to_compress(runtime, state);
        let level = if compresses { state.options.compression } else { 0 };
        let head = &state.dataset.ledger.cold;
        Batch { chunks: head.peek(end.unwrap_or(head.end())), level }
    }

    /// Says whether there was anything to write.
    fn write(&mut self, runtime: &Runtime, Batch { chunks, level }: Batch) -> Result<bool> {
        runtime.health().check()?;
        if chunks.is_empty() {
            return Ok(false);
        }
        let started = runtime.clock.monotonic();
        let written = runtime.health().stop_on_failure(self.writer.write(&chunks, level));
        if level != 0 {
            self.compression.spend(started, runtime.clock.monotonic());
        }
        let is_full = matches!(written, Err(Error::DiskFull(_)));
        runtime.jobs.lacks_space.store(is_full, Ordering::Relaxed);
        written?;
        self.unaccounted = chunks.len();
        Ok(true)
    }
}

/// Writes one batch off the lock, and says whether there was anything to write before `end`.
fn write_batch(runtime: &Runtime, end: Option<RecordId>) -> Result<bool> {
    let (mut cold, mut state) = runtime.lock_with(&runtime.jobs.cold);
    let batch = cold.next_batch(runtime, &mut state, end);
    drop(state);
    let wrote = cold.write(runtime, batch);
    drop(cold);
    account(runtime);
    wrote
}

/// The review that follows spills more, or lets writers go on.
fn account(runtime: &Runtime) {
    let (mut cold, mut state) = runtime.lock_with(&runtime.jobs.cold);
    cold.account(&mut state);
    drop(cold);
    runtime.review(&mut state);
}

pub(super) fn step(runtime: &Runtime) -> Result<Duration> {
    let wrote = write_batch(runtime, None)?;
    // While writers wait for spilling nobody else takes the lock, so this job's turns must do it.
    let state = runtime.state();
    let can_spill_more = state.lacks_room()
        && !state.needs_eviction()
        && !state.memory.is_backlogged(state.dataset.backlog_bytes());
    Ok(if wrote || can_spill_more { AT_ONCE } else { TICK })
}

/// Seals the current segment for a checkpoint, unless more is to be added to it. On a disk that is
/// about to run out it always does, since only a sealed one can be compacted.
pub(super) fn seal(state: &mut State) {
    let is_critical = state.disk_pressure() == DiskPressure::Critical;
    let ledger = &mut state.dataset.ledger;
    match is_critical {
        true => ledger.cold.roll(),
        false => ledger.cold.roll_unless_small(&ledger.liveness),
    }
}

/// Writes and syncs every chunk so far.
pub(super) fn sync(runtime: &Runtime) -> Result<()> {
    let end = {
        let mut state = runtime.state();
        seal(&mut state);
        state.dataset.ledger.cold.end()
    };
    while write_batch(runtime, Some(end))? {}
    runtime.jobs.cold.lock().writer.sync_before(end)?;
    account(runtime);
    Ok(())
}

impl Runtime {
    /// Writes every chunk that waits, for one who holds the lock.
    pub(in crate::runtime) fn write_cold_now(&self, state: &mut State) -> Result<()> {
        let mut cold = self.jobs.cold.lock();
        loop {
            let batch = cold.next_batch(self, state, None);
            if !cold.write(self, batch)? {
                return Ok(());
            }
        }
    }
}
