//! Empties the cold head's queue.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{AT_ONCE, TICK};
use crate::engine::Shared;
use crate::error::{Error, Result};
use crate::log::SegmentId;

pub(super) fn step(shared: &Shared) -> Result<Duration> {
    let wrote = write_batch(shared, SegmentId(u64::MAX))?;
    let state = shared.state.lock();
    let spilling = state.books.memory.is_congested(state.keyspace.heap_bytes(), 0);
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

/// Says whether there was anything to write before `limit`.
fn write_batch(shared: &Shared, limit: SegmentId) -> Result<bool> {
    let mut writer = shared.background.cold.lock();
    shared.check()?;
    let (batch, level) = {
        let state = shared.state.lock();
        // Compression must not be what holds writers up. Under pressure a checkpoint's chunks count
        // too, since evicting one frees nothing until it is written.
        let memory = &state.books.memory;
        let waiting_bytes =
            if state.keyspace.heap_bytes() + memory.unwritten_share() > memory.keyspace_share() {
                shared.fetcher.cache.lock().unwritten_bytes()
            } else {
                state.ledger.cold.spilled_bytes as usize
            };
        let behind = waiting_bytes > memory.unwritten_share() * 3 / 4;
        (
            state.ledger.cold.peek(limit),
            if behind && shared.threads { 0 } else { state.books.options.compression },
        )
    };
    let written = shared.guard(writer.write(&batch, level));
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
