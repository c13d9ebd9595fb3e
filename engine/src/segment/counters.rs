//! Running totals that any thread adds to.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub(crate) struct Counters {
    pub misses: AtomicU64,
    pub blocking_reads: AtomicU64,
    pub disk_reads: AtomicU64,
    pub read_bytes: AtomicU64,
    pub written_bytes: AtomicU64,
    pub batches: AtomicU64,
    pub syncs: AtomicU64,
    pub sync_nanos: AtomicU64,
    /// How long the engine's lock has been held.
    pub lock_nanos: AtomicU64,
    pub checkpoints: AtomicU64,
    pub compactions: AtomicU64,
    pub segments_freed: AtomicU64,
    pub mended: AtomicU64,
}

pub(crate) fn count(counter: &AtomicU64, amount: u64) {
    counter.fetch_add(amount, Ordering::Relaxed);
}
