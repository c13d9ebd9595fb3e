//! Keeps the journal supplied with files, measures the disk, and syncs under `everysec`.

use std::time::Duration;

use crate::budget::DiskUsage;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::tuning::disk::RESERVE_HEADROOM_SEGMENTS;
use crate::tuning::journal::SYNC_INTERVAL;
use crate::tuning::threads::TICK;

pub(super) fn step(runtime: &Runtime) -> Result<Duration> {
    let prepared = runtime.journal.spares.prepare(true);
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

impl Runtime {
    /// Tells the disk budget what the disk holds now.
    pub(in crate::runtime) fn measure_disk(&self) -> Result<()> {
        let (spares, reserve) = (&self.journal.spares, &self.journal.spares.reserve);
        if !reserve.is_held() {
            reserve.restore(RESERVE_HEADROOM_SEGMENTS * spares.segment_bytes)?;
        }
        // These come before the free space, so that a write in between is counted twice and not
        // missed.
        let work = self.state().work();
        let unwritten_bytes = self.fetcher.cache.lock().unwritten_bytes() as u64;
        let (free_bytes, spare_bytes) = (self.directory.space()?.free_bytes, spares.bytes());

        let mut state = self.state();
        let (ledger, manifest) = (&state.dataset.ledger, &state.checkpoint.manifest);
        let file_bytes = |cold| -> u64 {
            let accounts = ledger.liveness.accounts().iter();
            accounts.filter(|(id, _)| id.is_cold() == cold).map(|(_, it)| it.file_bytes).sum()
        };
        let (hot_bytes, cold_bytes) = (file_bytes(false), file_bytes(true));
        let usage = DiskUsage {
            work,
            free_bytes,
            spare_bytes,
            reserve_bytes: reserve.bytes,
            has_reserve: reserve.is_held(),
            unwritten_bytes,
            stored_bytes: hot_bytes + cold_bytes + ledger.unfreed_bytes + manifest.checkpoint_bytes,
            cold_bytes,
            next_checkpoint_bytes: state.unsaved_work().dirty_bytes + manifest.full_bytes,
        };
        state.disk.measure(&usage);
        // Recycled files count as free, but only the journal can use them.
        let is_tight = state.disk.room_bytes(work) < spare_bytes as i64;
        drop(state);
        if is_tight { spares.drop_recycled(1) } else { Ok(()) }
    }
}
