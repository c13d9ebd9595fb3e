//! Decides how much of the log before a checkpoint is kept for nodes that lag.
//!
//! Freeing and compaction destroy entries, so they take only segments before the purged one. A
//! reader is not waited for: it finds the entry gone, and its node then gets a snapshot.

use super::{Log, Outline, Tip};
use crate::tuning::replication::ABSENT_SEGMENTS_MAX;

/// The last entries that the other members are known to have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Retention {
    /// The least index among those that answer. Later entries are kept until the disk runs out.
    pub present: u64,
    /// The least among all. Later entries are kept within a budget, while the disk has ample room.
    pub all: u64,
}

impl Default for Retention {
    /// Until more is known, the budget is used.
    fn default() -> Self {
        Self { present: u64::MAX, all: 0 }
    }
}

/// For whom the disk can afford to keep entries.
#[derive(Clone, Copy)]
pub(crate) enum KeptFor {
    All,
    Present,
    Nobody,
}

impl Log {
    pub fn set_retention(&self, retention: Retention) {
        self.inner.lock().retention = retention;
    }

    /// The last entry that a checkpoint at `sealed` would purge.
    pub fn purgeable(&self, sealed: Tip, kept_for: KeptFor) -> Tip {
        let inner = self.inner.lock();
        let (outline, Retention { present, all }) = (&inner.outline, inner.retention);
        let oldest = sealed.end.segment_number().saturating_sub(ABSENT_SEGMENTS_MAX);
        let wanted = match kept_for {
            KeptFor::All => present.min(all.max(outline.first_mark_from(oldest).id.index)),
            KeptFor::Present => present,
            KeptFor::Nobody => u64::MAX,
        };
        // The segment stays, so its earlier entries may as well.
        outline.first_mark_from(outline.mark_at(wanted.min(sealed.id.index)).end.segment_number())
    }

    /// Takes over what a manifest says, now that it is published.
    pub fn note_checkpoint(&self, published: &Outline) {
        let mut inner = self.inner.lock();
        inner.outline = inner.outline.between(published.mark_at(0), inner.outline.tip());
        inner.checkpoint = published.last();
        drop(inner);
        self.notify();
    }
}
