//! Keeps a leader that has been replaced from answering reads.
//!
//! A read may be shown once a majority has accepted this node as its leader at some time after the
//! read. The commit of a later entry proves that. Where none follows, a *check* does: a round of
//! heartbeats, which all reads before it share. No clock is trusted for this.

use std::sync::atomic::{AtomicU64, Ordering};

/// The checks by number.
#[derive(Default)]
pub(crate) struct ReadChecks {
    begun: AtomicU64,
    wanted: AtomicU64,
    passed: AtomicU64,
}

impl ReadChecks {
    /// The first that begins after this call.
    #[inline]
    pub fn next(&self) -> u64 {
        self.begun.load(Ordering::SeqCst) + 1
    }

    /// Asks for a check, and says whether nobody had yet.
    pub fn want(&self, number: u64) -> bool {
        self.wanted.fetch_max(number, Ordering::SeqCst) < number
    }

    /// Whether one has been asked for, and no later one has passed.
    pub fn is_wanted(&self) -> bool {
        !self.has_passed(self.wanted.load(Ordering::SeqCst))
    }

    pub fn begin(&self) -> u64 {
        self.begun.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn pass(&self, number: u64) {
        self.passed.fetch_max(number, Ordering::SeqCst);
    }

    #[inline]
    pub fn has_passed(&self, number: u64) -> bool {
        number <= self.passed.load(Ordering::SeqCst)
    }
}
