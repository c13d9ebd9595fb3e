//! Puts a transaction's operations in the journal.

use super::Operation;
use crate::checkpoint::Work;
use crate::journal::JournalHead;
use crate::keyspace::{Handle, Keyspace};

/// What goes to the journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Logging {
    /// Nothing: in a replay, in the offline tools, and in a store that is open read-only.
    #[default]
    Off,
    /// Only large values. An import takes effect through its last checkpoint.
    Values,
    /// Large values and operations.
    All,
}

#[derive(Default)]
pub(super) struct RedoLog {
    pub logging: Logging,
    /// The key that the journal's last operation was on, which the next need not name again.
    selected: Option<Handle>,
    operations: u64,
    inserted_bytes: u64,
    /// A running total of what transactions have brought back from disk only to pop it.
    pub drained_bytes: u64,
}

impl RedoLog {
    /// A running total of the operations, journaled or not.
    #[inline]
    pub fn operations(&self) -> u64 {
        self.operations
    }

    /// A running total of the entries that they inserted.
    #[inline]
    pub fn inserted_bytes(&self) -> u64 {
        self.inserted_bytes
    }

    /// Tells it which key a replay will have selected at this point.
    #[inline]
    pub fn select(&mut self, handle: Option<Handle>) {
        self.selected = handle;
    }

    /// Counts an operation towards the next checkpoint.
    #[inline]
    pub fn count(&mut self, inserted_bytes: usize) {
        self.operations += 1;
        self.inserted_bytes += inserted_bytes as u64;
    }

    /// Counts a new key's record towards the next checkpoint.
    #[inline]
    pub fn count_key(&mut self, bytes: usize) {
        self.inserted_bytes += bytes as u64;
    }

    /// Forgets the operations since the totals were as given, all of which have been undone.
    pub fn rewind(&mut self, work: Work) {
        self.operations = work.operations;
        self.inserted_bytes = work.inserted_bytes;
    }

    /// Records a change, to the key `subject` if it has one.
    #[inline]
    pub fn append(
        &mut self,
        journal: &mut JournalHead,
        keyspace: &Keyspace,
        subject: Option<Handle>,
        operation: Operation,
    ) {
        self.count(if let Operation::Insert { entry, .. } = operation { entry.len() } else { 0 });
        if self.logging != Logging::All {
            return;
        }
        // A commit record is replayed by itself, so its first operation names its key again.
        let selected = self.selected.filter(|_| journal.has_operations());
        if let Some(handle) = subject.filter(|_| subject != selected) {
            let key = keyspace.slot(handle.place).key();
            Operation::Select { space: handle.space, key }.encode(journal.operations());
            self.selected = subject;
        }
        operation.encode(journal.operations());
    }
}
