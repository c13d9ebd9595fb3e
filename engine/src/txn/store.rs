//! What the types are written against.

use std::sync::Arc;

use super::gate::OnShortage;
use super::meters::Meters;
use super::overflow::Overflow;
use super::working_memory::WorkingMemory;
use super::{Attempt, Logging, Lookups, Operation, Outlet, RetryState, State};
use crate::budget::Effect;
use crate::checkpoint::Work;
use crate::error::{Error, Result};
use crate::journal::Mark;
use crate::keyspace::{Db, Handle, Keyspace, Open, Place, Space};
use crate::segment::{Fetcher, Pager, Reader};
use crate::sequence::Shape;
use crate::tuning::task::QUICK_MISSES;

/// The keys and their sequences, as one transaction sees them.
///
/// A method that fails may have done part of its work, which [`Store::nested`] or
/// [`Txn::operation`](super::Txn::operation) then undoes.
pub(crate) struct Store<'a> {
    pub(super) state: &'a mut State,
    pub(super) reader: Reader<'a>,
    pub(super) retry: &'a mut RetryState,
    pub(super) now_ms: u64,
    /// Whether anything has been changed, other than by expiry or in the scratch space.
    pub(super) written: bool,
    /// See [`Txn::limit_replies`](super::Txn::limit_replies).
    pub(super) reply_bytes: Option<u64>,
    pub(super) effect: Effect,
    /// The work that had been done when it began.
    pub(super) began: Work,
    /// The length of the operations that earlier transactions have in the same batch.
    pub(super) earlier_bytes: u64,
    pub(super) on_shortage: OnShortage,
    /// Where its large values begin in the journal, and how many snapshots there were then.
    pub(super) first_value: Option<(Mark, usize)>,
    pub(super) overflow: Overflow<'a>,
    pub(super) working: WorkingMemory,
    /// See [`Txn::act_as_source`](super::Txn::act_as_source).
    pub(super) is_source: bool,
    /// Whether a key that has expired was passed over and left in place.
    pub(super) has_hidden: bool,
    pub(super) counts_as_use: bool,
    pub(super) lookups: Lookups,
}

impl<'a> Store<'a> {
    /// Starts a transaction. It must end with [`Store::commit`], also after a failure. Without an
    /// `outlet` all that it does stays in memory until then.
    #[inline]
    pub(crate) fn new(
        state: &'a mut State,
        fetcher: &'a Arc<Fetcher>,
        attempt: &'a mut Attempt,
        now_ms: u64,
        outlet: Option<&'a dyn Outlet>,
    ) -> Self {
        let reader = Reader { fetcher, reads: &mut attempt.reads };
        Self {
            began: state.work(),
            overflow: Overflow::new(state, outlet),
            earlier_bytes: state.journal.operations().len() as u64,
            on_shortage: OnShortage::Retry,
            state,
            reader,
            retry: &mut attempt.retry,
            now_ms,
            written: false,
            reply_bytes: None,
            effect: Effect::default(),
            first_value: None,
            working: WorkingMemory::default(),
            is_source: false,
            has_hidden: false,
            counts_as_use: true,
            lookups: Lookups::default(),
        }
    }

    /// The time in Unix milliseconds. It stands still during the transaction.
    #[inline]
    pub(crate) fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// No lease runs out before this date.
    #[inline]
    pub(crate) fn lease_grace_end_ms(&self) -> u64 {
        self.state.lease_grace_end_ms
    }

    /// A number that this run of the engine has not used yet.
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.state.serial += 1;
        self.state.serial
    }

    /// The source of chance, which follows from the engine's seed.
    pub(crate) fn random(&mut self) -> &mut fastrand::Rng {
        &mut self.state.random
    }

    /// The traffic counts of the lists that someone is looking at.
    #[inline]
    pub(crate) fn meters(&mut self) -> &mut Meters {
        &mut self.state.meters
    }

    /// Counts pushes for those who look at a list, unless they are only a prefetch.
    #[inline]
    pub(crate) fn count_pushes(&mut self, db: Db, key: &[u8], count: u64) {
        if !self.retry.is_prefetch() {
            self.state.meters.count_pushes(db, key, count);
        }
    }

    /// The most bytes that an operation may hold for its reply.
    pub(crate) fn reply_limit(&self) -> u64 {
        self.reply_bytes.unwrap_or(self.state.options.reply_bytes.min(self.state.held_bytes_max()))
    }

    /// How far one consumer may read ahead.
    pub(crate) fn window_bytes(&self) -> u64 {
        self.reader.fetcher.cache.lock().window_bytes() as u64
    }

    /// From here on cold data is read in place, holding up all other work.
    pub(crate) fn never_retry(&mut self) {
        self.reader.reads.blocking = true;
    }

    /// Whether this run will be undone, and is only to find out what a later one will read.
    #[inline]
    pub(crate) fn is_prefetch(&self) -> bool {
        self.retry.is_prefetch()
    }

    pub(crate) fn may_retry(&self) -> bool {
        !self.reader.reads.blocking
    }

    /// Releases some of what was deleted, and says whether there is more. This is neither journaled
    /// nor undone, so it must be all that its transaction does.
    pub(crate) fn empty_trash(&mut self, steps: usize) -> Result<bool> {
        let release = |store: &mut Self| {
            store.state.trash.release(&mut store.state.dataset, store.reader.reads, steps)
        };
        // Each try gets further, so after a few this one ends, and never has to read in place.
        match self.retry.tries() < QUICK_MISSES {
            true => release(self),
            false => Ok(self.unless_missing(release)?.unwrap_or(true)),
        }
    }

    /// Fails if the transaction has made a change that it may not, or that nothing would store.
    #[inline]
    pub(super) fn check_writable(&self) -> Result<()> {
        match self.written {
            true if self.state.follows && !self.is_source => Err(Error::ReadOnly),
            true => self.check_journaled(),
            false => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn check_journaled(&self) -> Result<()> {
        if self.state.logging() == Logging::Off { Err(Error::ReadOnly) } else { Ok(()) }
    }

    /// Whether something has asked for the transaction to wait and run again.
    pub(super) fn must_wait(&self) -> bool {
        self.retry.must_wait(self.reader.reads)
    }

    #[inline]
    pub(super) fn keyspace(&self) -> &Keyspace {
        &self.state.dataset.keyspace
    }

    #[inline]
    pub(super) fn pager(&mut self) -> Pager<'_> {
        self.state.dataset.pager(self.reader.reads)
    }

    /// Comes before any change to what a key holds.
    #[inline]
    pub(super) fn begin_change(&mut self, handle: Handle) -> Result<()> {
        self.yield_to_waiters(handle)?;
        self.begin_addition(handle)
    }

    /// Like [`Store::begin_change`], for a change that takes nothing away.
    #[inline]
    pub(super) fn begin_addition(&mut self, handle: Handle) -> Result<()> {
        self.wait_for_holds(handle)?;
        self.stay_within_memory(Some(handle.place))?;
        self.note_change(handle);
        Ok(())
    }

    /// The part of [`Store::begin_change`] that cannot fail.
    #[inline]
    pub(super) fn note_change(&mut self, handle: Handle) {
        let State { dataset, interests, obstacles, .. } = self.state;
        let key = dataset.keyspace.slot(handle.place).key();
        interests.note_change(handle.space, key);
        if handle.space.is_db() {
            obstacles.note_change(key);
        }
        dataset.touch(handle.place);
        self.note_write(handle.space);
    }

    #[inline]
    pub(super) fn note_write(&mut self, space: Space) {
        match space {
            Space::SCRATCH => self.overflow.has_scratch = true,
            _ => self.written = true,
        }
    }

    /// Changes an open key, which has been touched.
    #[inline]
    pub(super) fn change<T>(
        &mut self,
        place: Place,
        change: impl FnOnce(&mut Open, Shape, &mut Pager) -> T,
    ) -> T {
        self.state.dataset.change(place, self.reader.reads, change)
    }

    /// Journals a change, to the key `subject` if it has one.
    #[inline]
    pub(super) fn journal(&mut self, subject: Option<Handle>, operation: Operation) {
        if self.state.observer.is_some() {
            self.observe_operation(subject, operation);
        }
        let State { redo, journal, dataset, .. } = self.state;
        redo.append(journal, &dataset.keyspace, subject, operation);
    }
}
