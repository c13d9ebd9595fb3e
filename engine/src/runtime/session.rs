//! One turn with the lock.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;

use super::{Shared, Ticket};
use crate::error::{Error, Result};
use crate::io::Access;
use crate::keyspace::Db;
use crate::runtime::jobs::Job;
use crate::segment::Address;
use crate::txn::{Attempt, State, Txn};

/// The engine's lock. Hold it for a batch of transactions, and never while waiting for anything.
pub struct Session<'a> {
    shared: &'a Shared,
    /// Only `None` while the session is dropped.
    state: Option<MutexGuard<'a, State>>,
    now_ms: u64,
    /// The size of the journal's next batch when the lock was taken.
    pending_bytes: u64,
    transactions: u32,
    /// Read ahead once the lock is released.
    hints: Vec<Address>,
}

impl Shared {
    pub fn lock(&self) -> Session<'_> {
        Session::new(self, self.state.lock())
    }
}

impl<'a> Session<'a> {
    pub(crate) fn new(shared: &'a Shared, state: MutexGuard<'a, State>) -> Self {
        Self {
            shared,
            pending_bytes: state.ledger.hot.pending_bytes(),
            transactions: 0,
            state: Some(state),
            now_ms: (shared.clock)(),
            hints: Vec::new(),
        }
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the lock is held").deref_mut()
    }

    /// Runs one transaction. If it fails it is undone; otherwise the waiters on its keys are
    /// served. Show its outcome to nobody before a later [`Session::ticket`] is durable.
    #[inline]
    pub fn run<T, E: From<Error>>(
        &mut self,
        attempt: &mut Attempt,
        operation: impl FnOnce(&mut Txn) -> Result<T, E>,
    ) -> Result<T, E> {
        self.shared.check()?;
        attempt.begin();
        self.transactions = self.transactions.saturating_add(1);
        let outcome = self.between(attempt, |txn| {
            let outcome = txn.nested(operation);
            txn.commit();
            txn.notify();
            outcome
        });
        attempt.end(outcome.is_err());
        if !attempt.is_waiting {
            self.hints.append(&mut attempt.reads.hints);
        }
        outcome
    }

    /// Says which keys the next transactions will name, which makes finding them quicker. A dozen
    /// or so at a time is best.
    pub fn expect_keys<'k>(&mut self, db: Db, keys: impl Iterator<Item = &'k [u8]>) {
        self.state().keyspace.table_of(db.into()).warm(keys);
    }

    /// Runs an operation that is to follow the one which `waiting` waits for, and undoes it. What
    /// it lacks is then fetched in the same wait. False once enough has been asked for.
    pub fn prefetch_for(
        &mut self,
        waiting: &mut Attempt,
        operation: impl FnOnce(&mut Txn),
    ) -> bool {
        let mut rehearsal = Attempt::default();
        // As in a retry, nothing is consumed, so no read-ahead widens.
        rehearsal.retry.tries = 1;
        _ = self.between(&mut rehearsal, |txn| {
            txn.nested(|txn| {
                operation(txn);
                Err::<(), ()>(())
            })
        });
        let bytes_max = self.shared.fetcher.cache.lock().window_bytes() / 16;
        waiting.reads.hint_at(rehearsal.reads, bytes_max)
    }

    /// Gives access to the state for work that is not a transaction.
    #[inline]
    pub(crate) fn between<T>(
        &mut self,
        attempt: &mut Attempt,
        work: impl FnOnce(&mut Txn) -> T,
    ) -> T {
        let (fetcher, now_ms) = (&self.shared.fetcher, self.now_ms);
        work(&mut Txn::new(self.state(), fetcher, attempt, now_ms))
    }

    /// Stands for all transactions so far, anyone's.
    pub fn ticket(&self) -> Ticket {
        Ticket(self.state.as_ref().expect("the lock is held").deref().ledger.hot.horizon())
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let (shared, mut has_written) = (self.shared, false);
        if shared.access == Access::ReadWrite && !std::thread::panicking() {
            self.between(&mut Attempt::default(), |txn| txn.relieve_memory());
            _ = shared.guard(self.state().ledger.liveness.check(&shared.directory));
            let (pending_bytes, transactions) = (self.pending_bytes, self.transactions);
            let state = self.state();
            has_written = state.ledger.hot.pending_bytes() > pending_bytes;
            if has_written {
                shared.gather(state, transactions);
            }
            let congested = shared.background.review(self.state());
            if congested != shared.congested.load(Ordering::Relaxed) {
                shared.congested.store(congested, Ordering::SeqCst);
                shared.background.wake(Job::Cold);
                shared.progress.notify(usize::MAX);
            }
        } else if std::thread::panicking() {
            // A transaction may have been left half done.
            shared.stop(Error::invalid("a transaction panicked"));
        } else {
            self.between(&mut Attempt::default(), |txn| txn.close_idle());
        }
        self.state = None;
        // Started now, reads ahead would be in the way of the sync. After it they overlap the replies.
        match has_written {
            true => shared.fetcher.postpone(&mut self.hints),
            false => shared.fetcher.prefetch(&mut self.hints),
        }
    }
}
