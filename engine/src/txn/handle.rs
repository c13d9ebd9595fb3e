//! A transaction as a program sees it: changes that all happen, or none.

use super::gate::OnShortage;
use super::{Stats, Store};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::tuning::transaction::IGNORED_MISSES_MAX;

/// Reads and changes keys, with nothing else running in between.
///
/// An operation that fails has changed nothing, so the transaction may go on after it. An error
/// that the transaction returns undoes all of it.
///
/// An operation that meets data on disk fails with [`Error::Retry`]. The transaction is then undone
/// and run again, whatever it does with that error.
///
/// On a full disk it is the commit that is refused, with [`Error::DiskFull`], or that waits for room
/// and has the transaction run again. One that outgrows memory can meet that error earlier, and then
/// all its later operations and its commit fail too.
pub struct Txn<'a> {
    /// Reached from outside this folder only through [`Txn::operation`].
    pub(super) store: Store<'a>,
    /// How many operations have asked for a retry.
    pub(super) misses: u32,
}

impl<'a> Txn<'a> {
    #[inline]
    pub(crate) fn new(store: Store<'a>) -> Self {
        Self { store, misses: 0 }
    }

    /// Runs the whole transaction, commits or undoes it, and serves the waiters on its keys.
    #[inline]
    pub(crate) fn run<T, E: From<Error>>(
        &mut self,
        transaction: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.nested(|txn| match transaction(txn) {
            // What it did after the miss rests on an answer that it never got.
            _ if txn.misses > 0 => Err(Error::Retry.into()),
            Ok(outcome) => txn.store.admit().map(|()| outcome).map_err(E::from),
            failure => failure,
        });
        if outcome.is_err() {
            self.store.withdraw();
        }
        self.store.commit();
        self.notify();
        outcome
    }

    /// Runs one operation of a type. If it fails it has changed nothing.
    #[inline]
    pub(crate) fn operation<T, E: From<Error>>(
        &mut self,
        operation: impl FnOnce(&mut Store<'a>) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.store.begin_operation().map_err(E::from).and_then(|()| {
            self.store.nested(|store| {
                store.reader.reads.is_unanswered = false;
                let outcome = operation(store);
                // A type may go on past a miss to find the next, but its outcome is then void.
                store.check_answered()?;
                let outcome = outcome?;
                store.check_writable()?;
                Ok(outcome)
            })
        });
        outcome.inspect_err(|_| self.note_failure())
    }

    #[cold]
    fn note_failure(&mut self) {
        self.misses += u32::from(self.store.must_wait());
        if self.misses >= IGNORED_MISSES_MAX && !self.store.retry.is_gathering {
            // It may be repeating the operation until that succeeds, which takes reading in place.
            self.store.never_retry();
            self.store.retry.stop_retrying();
        }
    }

    /// For operations that neither change nor read anything that could be on disk.
    #[inline]
    pub(crate) fn store(&self) -> &Store<'a> {
        &self.store
    }

    /// Runs a part of the transaction that is undone by itself if it fails.
    #[inline]
    pub fn nested<T, E>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.open_savepoint();
        let outcome = operation(self);
        self.store.close_savepoint(outcome.is_ok());
        outcome
    }

    /// From here on cold data is read in place, holding up all other work, and
    /// [`Error::Retry`] does not occur. For what cannot be run twice. It cannot wait for room either,
    /// so a disk that is nearly full may refuse it where another would go through.
    pub fn never_retry(&mut self) {
        self.store.never_retry();
        self.store.on_shortage = OnShortage::Decide;
    }

    /// From here on cold data is read in place, but the transaction may still be run again to wait
    /// for room on a full disk. For what is costly to run twice.
    pub fn read_in_place(&mut self) {
        self.store.never_retry();
    }

    /// Waits for a future that only reads snapshots, holding up all other work. For a transaction
    /// that has too many of those to keep until it ends.
    pub fn wait_in_place<F: Future>(&mut self, future: F) -> F::Output {
        self.store.reader.fetcher.wait_in_place(future)
    }

    /// Checks that the disk has room for all that the transaction has done so far, as its commit
    /// will. A transaction that does what cannot be undone calls this first, and passes an error up.
    #[inline]
    pub fn check_room(&mut self) -> Result<()> {
        if self.store.written { self.store.check_room() } else { Ok(()) }
    }

    /// Whether anything has been changed, other than by expiry.
    pub fn has_written(&self) -> bool {
        self.store.written
    }

    /// The time in Unix milliseconds. It stands still during the transaction.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.store.now_ms
    }

    /// Reads the gauges and counters.
    pub fn stats(&self) -> Stats {
        self.store.state.stats()
    }

    /// [`Engine::reconfigure`](crate::Engine::reconfigure), for one who holds the lock. It is not
    /// undone with the transaction.
    pub fn reconfigure(&mut self, options: &Options) -> Result<()> {
        self.store.state.reconfigure(options)
    }
}
