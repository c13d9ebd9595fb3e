//! Keeps the journal supplied with files, measures the disk, and syncs under `everysec`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::reclaim;
use crate::budget::{DiskBudget, DiskUsage};
use crate::error::{Error, Result};
use crate::io::BLOCK_BYTES;
use crate::journal::Urgency;
use crate::options::{Options, SEGMENT_BYTES_MIN};
use crate::runtime::Runtime;
use crate::segment::Directory;
use crate::tuning::disk::{
    RESERVE_FILE_SEGMENTS, RESERVE_HEADROOM_SEGMENTS, SEGMENTS_PER_DISK_MIN, URGENT_SPARE_DIVISOR,
};
use crate::tuning::journal::SYNC_INTERVAL;
use crate::tuning::threads::TICK;
use crate::txn::State;

/// What measuring the disk shares with other work.
#[derive(Default)]
pub(super) struct Gauge {
    /// Held during a measurement, so that an older one cannot replace a newer.
    measuring: Mutex<()>,
    /// The number of the last one.
    measurements: AtomicU64,
    /// What the checkpoint in progress has written.
    pub next_checkpoint_bytes: AtomicU64,
    /// What the log last said.
    is_disk_full: AtomicBool,
    is_memory_full: AtomicBool,
    /// What the last measurement has found, and the least that the other members of a group have.
    room: Mutex<Room>,
    peer_capacity_bytes: Mutex<Option<u64>>,
}

/// What a node can take before new jobs are refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    /// The most live data. It changes little as data comes and goes.
    pub capacity_bytes: u64,
    /// What is left of that.
    pub free_bytes: u64,
    /// Its memory budget, which bounds the size of one job.
    pub memory_bytes: u64,
}

pub(super) fn step(runtime: &Runtime) -> Result<Duration> {
    let prepared = prepare_journal(runtime);
    runtime.measure_disk()?;
    let (now, mut last_sync) = (runtime.clock.monotonic(), runtime.jobs.last_sync.lock());
    if now >= *last_sync + SYNC_INTERVAL || runtime.journal.has_dirty_segment() {
        *last_sync = now;
        runtime.flush(true)?;
    }
    match prepared {
        // The journal's writer tries again when it needs the file, and fails for good then.
        Err(error @ Error::Io(_)) => tracing::warn!("cannot prepare a journal segment: {error}"),
        outcome => outcome?,
    }
    Ok(TICK)
}

/// On a disk without free space a checkpoint is about to free a file for reuse, so the reserve is
/// spent on a new one only when the present one is nearly full.
fn prepare_journal(runtime: &Runtime) -> Result<()> {
    let spares = &runtime.journal.spares;
    let is_urgent = || {
        let left_bytes = spares.supplied_bytes(&runtime.state().journal);
        left_bytes < (spares.segment_bytes() / URGENT_SPARE_DIVISOR) as i64
    };
    match spares.prepare(Urgency::Ahead) {
        Err(Error::DiskFull(_)) if is_urgent() => spares.prepare(Urgency::Soon),
        Err(Error::DiskFull(_)) => Ok(()),
        outcome => outcome,
    }
}

/// The size that the options ask for, or a smaller one on a small disk.
pub(in crate::runtime) fn segment_bytes(directory: &Directory, options: &Options) -> Result<u64> {
    let capacity = directory.space()?.total_bytes.min(options.disk_bytes.unwrap_or(u64::MAX));
    let bytes = options.segment_bytes.min(capacity / SEGMENTS_PER_DISK_MIN).max(SEGMENT_BYTES_MIN);
    Ok(bytes - bytes % BLOCK_BYTES as u64)
}

impl Runtime {
    /// Tells the disk budget what the disk holds now, and has those who wait for room look again.
    pub(in crate::runtime) fn measure_disk(&self) -> Result<()> {
        self.measure_disk_and(|_| {})
    }

    /// The same, with a change to the budget that takes effect together with the measurement.
    pub(super) fn measure_disk_and(&self, change: impl FnOnce(&mut DiskBudget)) -> Result<()> {
        let (gauge, spares) = (&self.jobs.gauge, &self.journal.spares);
        let _measuring = gauge.measuring.lock();
        let budget_bytes = self.follow_budget()?;
        let segment_bytes = spares.segment_bytes();
        let full_reserve_bytes = RESERVE_FILE_SEGMENTS * segment_bytes;
        let is_space_accurate = spares
            .reserve
            .restore(full_reserve_bytes, RESERVE_HEADROOM_SEGMENTS * segment_bytes)?;
        // These come before the free space, so that a write in between is counted twice and not
        // missed.
        let (work, unwritten_bytes) = {
            let state = self.state();
            (state.work(), self.fetcher.cache.lock().unwritten_bytes() as u64)
        };
        let next_checkpoint_bytes = gauge.next_checkpoint_bytes.load(Ordering::Relaxed);
        let free_bytes = if is_space_accurate { self.directory.space()?.free_bytes } else { 0 };
        let (spare_bytes, reserve_bytes) = (spares.bytes(), spares.reserve.held_bytes());

        let mut state = self.state();
        change(&mut state.disk);
        if state.options.disk_bytes != budget_bytes {
            // It has changed again, and another measurement follows at once.
            return Ok(());
        }
        let (dataset, ledger) = (&state.dataset, &state.dataset.ledger);
        let file_bytes: u64 = ledger.liveness.accounts().values().map(|it| it.file_bytes).sum();
        let resident_bytes = dataset.keyspace.heap_bytes();
        let lacks_space = self.jobs.lacks_space.load(Ordering::Relaxed);
        let since = state.work().since(work);
        let usage = DiskUsage {
            work,
            unsaved: state.unsaved_work(),
            free_bytes,
            spare_bytes,
            supplied_bytes: spares.supplied_bytes(&state.journal) + since.journal_bytes as i64,
            reserve_bytes,
            full_reserve_bytes,
            unwritten_bytes,
            segments_bytes: file_bytes + ledger.unfreed_bytes,
            reclaimable_bytes: reclaim::reclaimable_bytes(&state),
            checkpoint_bytes: state.checkpoint.manifest.checkpoint_bytes,
            next_checkpoint_bytes,
            resident_bytes: (resident_bytes + ledger.liveness.encoded_bytes()) as u64,
            is_changing: state.release_backlog_keys() > 0 || dataset.is_capturing() && !lacks_space,
            cannot_spill: lacks_space
                && (state.is_behind_spilling()
                    || state.memory.is_backlogged(dataset.backlog_bytes())),
        };
        state.disk.set_peer_capacity(*gauge.peer_capacity_bytes.lock());
        let number = state.disk.measure(&usage, segment_bytes, self.clock.monotonic());
        let (capacity_bytes, free_bytes) = state.disk.own_room();
        let memory_bytes = state.options.memory_bytes;
        state.disk.watch_jobs(memory_bytes);
        *gauge.room.lock() = Room { capacity_bytes, free_bytes, memory_bytes };
        gauge.log_changes(&state);
        // Recycled files count as free, but only the journal can use them.
        let is_tight = state.disk.flow_bytes(work) < spare_bytes as i64;
        if state.disk.wants_round(state.work()) {
            self.jobs.wake(super::Job::Storage);
        }
        drop(state);
        gauge.measurements.store(number, Ordering::SeqCst);
        self.health().notify_progress();
        if is_tight { spares.drop_recycled(1) } else { Ok(()) }
    }

    /// Gives new segments the size that a start with the present budget would, and returns that.
    fn follow_budget(&self) -> Result<Option<u64>> {
        let (options, is_outdated) = {
            let state = self.state();
            (state.options.clone(), state.disk.is_outdated())
        };
        if is_outdated {
            let bytes = segment_bytes(&self.directory, &options)?;
            self.journal.spares.set_segment_bytes(bytes)?;
            let mut state = self.state();
            state.journal.set_segment_bytes(bytes);
            state.dataset.ledger.cold.set_segment_bytes(bytes);
        }
        Ok(options.disk_bytes)
    }

    pub fn room(&self) -> Room {
        *self.jobs.gauge.room.lock()
    }

    /// Takes effect with the next measurement.
    pub fn limit_capacity(&self, bytes: Option<u64>) {
        *self.jobs.gauge.peer_capacity_bytes.lock() = bytes;
    }

    /// Waits for a measurement after the one of this number.
    pub(in crate::runtime) async fn measured_after(&self, number: u64) {
        let measurements = &self.jobs.gauge.measurements;
        // If the engine has stopped, the next try says so.
        _ = self.health().wait_until(|| measurements.load(Ordering::SeqCst) > number).await;
    }

    /// Waits for the end of a round of reclaiming that began once the journal had this length.
    pub(in crate::runtime) async fn reclaimed_up_to(&self, journal_bytes: u64) {
        while self.health().check().is_ok() {
            let number = {
                let disk = &mut self.state.lock_async(&self.fetcher).await.disk;
                if disk.rounds.have_covered(journal_bytes) {
                    return;
                }
                disk.measurements()
            };
            self.jobs.wake(super::Job::Storage);
            self.measured_after(number).await;
        }
    }
}

impl Gauge {
    fn log_changes(&self, state: &State) {
        let has_changed = |flag: &AtomicBool, now| flag.swap(now, Ordering::Relaxed) != now;
        match state.disk.is_full() {
            is_full if !has_changed(&self.is_disk_full, is_full) => {}
            true => tracing::warn!(
                "{}: new data is refused until some is consumed or deleted",
                state.disk.limit()
            ),
            false => tracing::info!("the disk has room again: new data is accepted"),
        }
        match state.memory.is_overrun() {
            is_full if !has_changed(&self.is_memory_full, is_full) => {}
            true => tracing::warn!(
                "memory is full: what cannot go to disk leaves the data too little of maxmemory"
            ),
            false => tracing::info!("memory has room again"),
        }
    }
}
