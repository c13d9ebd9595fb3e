//! A transaction: changes that all happen, or none.

use std::sync::Arc;

use super::{Attempt, Books, RetryState, State};
use crate::error::Result;
use crate::keyspace::{Handle, Keyspace, Open, Place};
use crate::segment::{Fetcher, Pager, Reader};
use crate::sequence::Shape;

/// Reads and changes keys, with nothing else running in between.
///
/// A method that fails may have done part of its work. Passing its error up, out of the
/// transaction or out of [`Txn::nested`], undoes that.
pub struct Txn<'a> {
    pub(crate) keyspace: &'a mut Keyspace,
    pub(crate) pager: Pager<'a>,
    pub(crate) books: &'a mut Books,
    pub(crate) retry: &'a mut RetryState,
    pub(super) now_ms: u64,
    pub(super) written: bool,
    pub(super) lenient: bool,
    /// False in a replay, whose changes are in the journal already.
    pub(crate) journaled: bool,
}

/// The keys as an operation sees them.
pub(crate) type Store<'a> = Txn<'a>;

impl<'a> Txn<'a> {
    /// Runs one operation of a type. If it fails it has changed nothing.
    #[inline]
    pub(crate) fn operation<T, E: From<crate::error::Error>>(
        &mut self,
        operation: impl FnOnce(&mut Store<'a>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.nested(operation)
    }

    /// A number that this run of the engine has not used yet.
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.books.next_serial()
    }

    /// The source of chance, which follows from the engine's seed.
    pub(crate) fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.books.random
    }

    /// The traffic counts of the lists that someone is looking at.
    pub(crate) fn meters(&mut self) -> &mut super::meters::Meters {
        &mut self.books.meters
    }

    pub(crate) fn new(
        state: &'a mut State,
        fetcher: &'a Arc<Fetcher>,
        attempt: &'a mut Attempt,
        now_ms: u64,
    ) -> Self {
        let reader = Reader { fetcher, reads: &mut attempt.reads };
        Self {
            keyspace: &mut state.keyspace,
            pager: Pager { reader, ledger: &mut state.ledger },
            books: &mut state.books,
            retry: &mut attempt.retry,
            now_ms,
            written: false,
            lenient: false,
            journaled: true,
        }
    }

    /// Runs a part of the transaction that is undone by itself if it fails.
    #[inline]
    pub fn nested<T, E>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let savepoint = self.savepoint();
        operation(self).inspect_err(|_| self.roll_back(savepoint))
    }

    /// From here on cold data is read in place, holding up all other work, and
    /// [`Error::Retry`](crate::Error::Retry) does not occur. For what cannot be run twice.
    pub fn never_retry(&mut self) {
        self.pager.reader.reads.blocking = true;
    }

    /// Once this transaction has written, it is no longer refused for a full disk or memory.
    /// For scripts, which cannot cope with that midway.
    pub fn never_refuse_midway(&mut self) {
        self.lenient = true;
    }

    /// Whether anything has been changed, other than by expiry.
    pub fn has_written(&self) -> bool {
        self.written
    }

    /// The time in Unix milliseconds. It stands still during the transaction.
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    pub(crate) fn may_retry(&self) -> bool {
        !self.pager.reader.reads.blocking
    }

    /// The gate before any change to what a key holds.
    #[inline]
    pub(super) fn announce_change(&mut self, handle: Handle) -> Result<()> {
        if !self.books.holds.is_empty() {
            self.pass_holds(handle)?;
        }
        self.books.interests.note_change(handle.space, self.keyspace.slot(handle.place).key());
        self.written = true;
        Ok(())
    }

    /// The gate before any change to a slot, even one that only moves data between RAM and disk.
    #[inline]
    pub(super) fn touch(&mut self, place: Place) {
        let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
        marks.dirty |= bit;
        marks.spillable |= bit & marks.occupied;
        if marks.pending & bit != 0 {
            self.capture_slot(place);
        }
    }

    /// Changes an open key, which has been touched.
    #[inline]
    pub(super) fn change<T>(
        &mut self,
        place: Place,
        change: impl FnOnce(&mut Open, Shape, &mut Pager) -> T,
    ) -> T {
        let (shape, pager) = (self.books.shape, &mut self.pager);
        self.keyspace.table_mut(place.table).change(place.slot, |open| change(open, shape, pager))
    }
}
