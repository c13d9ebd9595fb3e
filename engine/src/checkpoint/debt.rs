//! Measures how much has happened since the last checkpoint.

use super::{Basis, Manifest};
use crate::tuning::checkpoint::{DIRTY_SEGMENTS, OPERATION_NANOS, REPLAY_NANOS, THAW_NANOS};

/// Running totals of what transactions have done. Only the difference of two has a meaning.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Work {
    /// Changes to keys and their sequences.
    pub operations: u64,
    /// Nodes that were brought back from disk to be changed.
    pub thawed_nodes: u64,
    pub thawed_bytes: u64,
    /// New keys and entries.
    pub inserted_bytes: u64,
    /// An estimate of what a checkpoint would have to write: those, and the nodes as far as the
    /// transaction that brought them back has not emptied them.
    pub dirty_bytes: u64,
    /// The keys that were written to an index, and the nodes that were brought back for that.
    pub evicted_bytes: u64,
    /// The length of the journal.
    pub journal_bytes: u64,
    /// The data that was added, less what was removed.
    pub grown_bytes: i64,
}

impl Work {
    #[inline]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            operations: self.operations - earlier.operations,
            thawed_nodes: self.thawed_nodes - earlier.thawed_nodes,
            thawed_bytes: self.thawed_bytes - earlier.thawed_bytes,
            inserted_bytes: self.inserted_bytes - earlier.inserted_bytes,
            dirty_bytes: self.dirty_bytes - earlier.dirty_bytes,
            evicted_bytes: self.evicted_bytes - earlier.evicted_bytes,
            grown_bytes: self.grown_bytes - earlier.grown_bytes,
            journal_bytes: self.journal_bytes - earlier.journal_bytes,
        }
    }

    /// The disk space that the work has taken or will take. Small elements take it twice: in the
    /// journal, and in a chunk.
    #[inline]
    pub fn disk_bytes(self) -> u64 {
        self.journal_bytes + self.dirty_bytes
    }

    /// An estimate of how long a replay would take. It reads about a byte a nanosecond.
    fn replay_nanos(self) -> u64 {
        self.operations * OPERATION_NANOS + self.thawed_nodes * THAW_NANOS + self.journal_bytes
    }
}

/// The checkpoint from which a recovery would start.
pub(crate) struct LastCheckpoint {
    pub manifest: Manifest,
    /// The work that had been done when it began.
    pub work: Work,
    /// Whether the keys have been given other slots than its file has, so that the next checkpoint
    /// cannot be added to that file.
    pub is_renumbered: bool,
    /// The segments that a snapshot or a pull of it needs.
    pub basis: Option<Basis>,
}

impl LastCheckpoint {
    /// How many times over the next checkpoint is due. Loading a large checkpoint takes long
    /// anyway, so the journal after one may be longer too.
    #[inline]
    pub fn debt(&self, now: Work, segment_bytes: u64) -> u64 {
        let (work, full_bytes) = (now.since(self.work), self.manifest.full_bytes);
        let dirty_limit = (DIRTY_SEGMENTS * segment_bytes).max(full_bytes);
        (work.replay_nanos() / REPLAY_NANOS.max(2 * full_bytes)).max(work.dirty_bytes / dirty_limit)
    }
}
