//! Lets a transaction grow beyond memory.
//!
//! The threads that write and spill wait for the lock, so a long transaction does their work itself:
//! it trades its undo log for a snapshot, sends its operations ahead to the journal, and spills.
//! Until its commit record follows, none of that counts.

use bytes::Bytes;
use smallvec::SmallVec;

use super::dataset::Dataset;
use super::{Logging, Operation, Outlet, State, Store};
use crate::error::{DiskLimit, Error, Result};
use crate::keyspace::{Marks, Place};
use crate::tuning::transaction::{OPEN_KEY_BYTES, OVERFLOW_CHECKS};

pub(super) struct Overflow<'a> {
    outlet: Option<&'a dyn Outlet>,
    /// The [`State::growth`] at which to look at memory again.
    next_check: u64,
    /// Whether memory was short at the last look, in the middle of an operation.
    is_overdue: bool,
    /// The keys that the latest operation to look any up has handles on. The next may use them
    /// again without a lookup, as those of a stream do.
    in_use: SmallVec<[Place; 4]>,
    is_new_operation: bool,
    /// Whether the scratch space has been written to, which is no change that a client can see.
    pub has_scratch: bool,
    /// How far the journal's pending operations have been sent ahead.
    sent_to: usize,
    /// The limit that left no room for that. The transaction then fails, whatever else it does.
    refusal: Option<DiskLimit>,
}

impl<'a> Overflow<'a> {
    #[inline]
    pub fn new(state: &State, outlet: Option<&'a dyn Outlet>) -> Self {
        let next_check = outlet.map_or(u64::MAX, |_| state.growth() + state.growth_per_check());
        let in_use = SmallVec::new();
        Self {
            outlet,
            next_check,
            is_overdue: false,
            in_use,
            is_new_operation: false,
            has_scratch: false,
            sent_to: 0,
            refusal: None,
        }
    }

    /// Notes that there is a handle on a key.
    #[inline]
    pub fn note_use(&mut self, place: Place) {
        if std::mem::take(&mut self.is_new_operation) {
            self.in_use.clear();
        }
        self.in_use.push(place);
    }

    #[inline]
    pub fn note_truncation(&mut self, operations_len: usize) {
        self.sent_to = self.sent_to.min(operations_len);
    }

    /// Has the next operation look, and so find that the engine has stopped.
    pub fn check_at_once(&mut self) {
        self.next_check = 0;
    }

    #[inline]
    pub fn check_refusal(&self) -> Result<()> {
        self.refusal.map_or(Ok(()), |limit| Err(Error::DiskFull(limit)))
    }

    /// After a snapshot was restored, which closed them.
    pub fn reopen_keys_in_use(&self, dataset: &mut Dataset) {
        for &place in &self.in_use {
            if dataset.keyspace.table(place.table).is_marked(place.slot, Marks::visible) {
                dataset.open(place);
            }
        }
    }
}

impl State {
    /// A cheap figure that rises at least as fast as a transaction takes memory.
    #[inline]
    fn growth(&self) -> u64 {
        let held = self.undo.heap_bytes() + self.dataset.opened_len() * OPEN_KEY_BYTES;
        let added = self.journal.appended_bytes() + self.redo.inserted_bytes();
        held as u64 + added + self.dataset.ledger.loaded_bytes()
    }

    #[inline]
    fn growth_per_check(&self) -> u64 {
        (self.memory.transaction_share() / OVERFLOW_CHECKS) as u64
    }

    pub(super) fn is_short_of_memory(&self) -> bool {
        let (memory, dataset) = (&self.memory, &self.dataset);
        let held = self.undo.heap_bytes() + self.journal.pending_bytes() as usize;
        let surplus_keys = dataset.opened_len().saturating_sub(memory.open_keys_max());
        held.max(surplus_keys * OPEN_KEY_BYTES) > memory.transaction_share()
            || memory.is_far_behind(dataset.keyspace.heap_bytes() + dataset.backlog_bytes())
    }
}

impl Store<'_> {
    /// Comes before each operation.
    #[inline]
    pub(crate) fn begin_operation(&mut self) -> Result<()> {
        self.overflow.is_new_operation = true;
        if self.overflow.is_overdue && !self.state.savepoints.needs(&self.state.undo) {
            return self.relieve(None);
        }
        self.stay_within_memory(None)
    }

    /// Runs one of an operation's many steps. The keys that it looks up are not kept in RAM after
    /// it, since the operation may go through any number.
    #[inline]
    pub(crate) fn run_step<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let kept = self.overflow.in_use.len();
        let outcome = self.stay_within_memory(None).and_then(|()| step(self));
        self.overflow.in_use.truncate(kept);
        outcome
    }

    /// Comes before each operation and each change, with the key that is about to be changed.
    #[inline]
    pub(super) fn stay_within_memory(&mut self, changing: Option<Place>) -> Result<()> {
        if self.state.growth() < self.overflow.next_check { Ok(()) } else { self.check(changing) }
    }

    #[cold]
    fn check(&mut self, changing: Option<Place>) -> Result<()> {
        self.reader.fetcher.health.check()?;
        self.overflow.check_refusal()?;
        self.overflow.next_check = self.state.growth() + self.state.growth_per_check();
        if !self.state.is_short_of_memory() {
            return Ok(());
        }
        // In the middle of an operation it takes another snapshot. Most operations end soon.
        let State { savepoints, undo, .. } = &*self.state;
        if savepoints.has_snapshot()
            && savepoints.needs(undo)
            && !std::mem::replace(&mut self.overflow.is_overdue, true)
        {
            return Ok(());
        }
        self.relieve(changing)
    }

    /// Moves what it can out of memory, while it holds the lock.
    pub(super) fn relieve(&mut self, changing: Option<Place>) -> Result<()> {
        self.overflow.is_overdue = false;
        if self.reader.reads.missed && self.may_retry() && self.overflow.outlet.is_some() {
            // This try will be undone, so it ends here instead of writing for nothing.
            self.overflow.check_at_once();
            return Err(Error::Retry);
        }
        // In a store that is open read-only, changes are about to be undone anyway.
        let is_futile = !self.state.may_write() && self.state.savepoints.needs(&self.state.undo);
        let Some(outlet) = self.overflow.outlet.filter(|_| !is_futile) else {
            return Ok(());
        };
        let has_written = self.written || self.overflow.has_scratch;
        if has_written && self.state.logging() != Logging::Off {
            self.check_room().inspect_err(|error| {
                if let Error::DiskFull(limit) = *error {
                    self.overflow.refusal = Some(limit);
                    self.overflow.check_at_once();
                }
            })?;
            // A retry would write it all again.
            self.never_retry();
            self.send_operations_ahead();
            outlet.drain(self.state)?;
        }
        self.retire_undo_log();
        let in_use = Vec::from_iter(self.overflow.in_use.iter().copied().chain(changing));
        match self.state.make_room(&in_use, outlet) {
            // A read is never refused, and all that it has loaded can go again without a write.
            Err(Error::DiskFull(_)) if !has_written => self.state.drop_copies(&in_use),
            outcome => outcome?,
        }
        self.overflow.next_check = self.state.growth() + self.state.growth_per_check();
        Ok(())
    }

    /// Replaces the transaction's operations in the next commit record with references to records
    /// of their own. Each savepoint stays between two of those.
    fn send_operations_ahead(&mut self) {
        let State { savepoints, journal, dataset, .. } = self.state;
        let first = savepoints.journal_offsets().next().map_or(usize::MAX, |first| *first);
        let start = self.overflow.sent_to.max(first).min(journal.operations().len());
        let mut rest = Bytes::from(journal.operations().split_off(start));
        let (mut offset, mut end) = (start, start + rest.len());
        for boundary in savepoints.journal_offsets().filter(|it| **it > start).chain([&mut end]) {
            let piece = rest.split_to(*boundary - std::mem::replace(&mut offset, *boundary));
            if !piece.is_empty() {
                let crc = crc32c::crc32c(&piece);
                let address = journal.append_value(piece, crc, &mut dataset.ledger.liveness);
                Operation::Include(address).encode(journal.operations());
            }
            *boundary = journal.operations().len();
        }
        self.overflow.sent_to = end;
    }
}
