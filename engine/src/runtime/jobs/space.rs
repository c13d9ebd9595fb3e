//! Keeps the journal supplied with files, and knows how much disk is left.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::TICK;
use crate::error::{DiskLimit, Error, Result};
use crate::runtime::Shared;
use crate::txn::{Room, State};

const SYNC_INTERVAL_MS: u64 = 1000;
/// Kept free beside what a checkpoint will write: for the journal of pops, for one compaction,
/// and for the notes of workers.
const RESERVE_SEGMENTS: u64 = 3;
/// A pop from a spilled list rewrites a chunk, so draining many lists at once first adds to the
/// disk. This fraction of the cold segments is kept free, until they are worth compacting.
const CHURN_DIVISOR: u64 = 12;

pub(super) fn step(shared: &Shared) -> Result<Duration> {
    let prepared = shared.journal.spares.prepare(true);
    measure_room(shared)?;
    let (now_ms, last_sync_ms) = ((shared.clock)(), &shared.background.last_sync_ms);
    if now_ms.abs_diff(last_sync_ms.load(Ordering::Relaxed)) >= SYNC_INTERVAL_MS
        || shared.journal.has_dirty_segment()
    {
        last_sync_ms.store(now_ms, Ordering::Relaxed);
        shared.flush(true)?;
    }
    match prepared {
        // The journal's writer tries again when it needs the file, and fails for good then.
        Err(error @ Error::Io(_)) => tracing::warn!("cannot prepare a journal segment: {error}"),
        outcome => outcome?,
    }
    Ok(TICK)
}

/// Finds how much new data fits before the reserve, on the filesystem and within the budget.
pub(crate) fn measure_room(shared: &Shared) -> Result<()> {
    let spares = &shared.journal.spares;
    let (reserve, segment_bytes) = (&spares.reserve, spares.segment_bytes);
    if !reserve.is_held() {
        reserve.restore(2 * segment_bytes)?;
    }
    let (demand, unwritten_bytes) = (
        Room::demand(&shared.state.lock().ledger),
        shared.fetcher.cache.lock().unwritten_bytes() as u64,
    );
    let (free_bytes, spare_bytes) = (shared.directory.space()?.free_bytes, spares.bytes());

    let mut state = shared.state.lock();
    let State { ledger, books, .. } = &mut *state;
    let file_bytes = |cold| -> u64 {
        let accounts = ledger.liveness.accounts().iter();
        accounts.filter(|(id, _)| id.is_cold() == cold).map(|(_, account)| account.file_bytes).sum()
    };
    let (hot_bytes, cold_bytes) = (file_bytes(false), file_bytes(true));
    let reserve_file_bytes = if reserve.is_held() { reserve.bytes } else { 0 };
    let stored = hot_bytes + cold_bytes + ledger.doomed_bytes + books.manifest.checkpoint_bytes;
    let dirty_bytes = ledger.work().since(books.checkpointed).dirty_bytes;
    let margin = RESERVE_SEGMENTS * segment_bytes + cold_bytes / CHURN_DIVISOR;
    let kept_free = (margin + dirty_bytes + books.manifest.full_bytes) as i64;
    // Spare files are as good as free space.
    let on_filesystem = (free_bytes + spare_bytes) as i64 - unwritten_bytes as i64 - kept_free;
    let on_filesystem = if reserve.is_held() { on_filesystem } else { on_filesystem.min(-1) };
    // The journal's next file is always there.
    let in_budget = books.options.disk_bytes.map_or(i64::MAX, |budget| {
        budget as i64 - (stored + reserve.bytes + segment_bytes) as i64 - kept_free
    });
    books.room = Room {
        measured_bytes: on_filesystem.min(in_budget),
        floor_bytes: if reserve.is_held() { -(margin as i64) / 2 } else { 0 },
        limit: if in_budget < on_filesystem { DiskLimit::Budget } else { DiskLimit::Filesystem },
        used_bytes: stored + spare_bytes + reserve_file_bytes,
        measured_at: demand,
        stale: false,
    };
    let is_tight = books.room.measured_bytes < spare_bytes as i64;
    drop(state);
    if is_tight { spares.shed(1) } else { Ok(()) }
}
