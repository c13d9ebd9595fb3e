//! One turn with the lock.

use std::time::Duration;

use super::{Runtime, StateGuard};
use crate::error::{Error, Result};
use crate::journal::Ticket;
use crate::keyspace::Db;
use crate::segment::Address;
use crate::tuning::read::{FRUITLESS_PREFETCHES_MAX, PREFETCH_WINDOW_DIVISOR};
use crate::txn::{Attempt, State, Stats, Store, Txn};

/// The engine's lock. Hold it for a batch of transactions, and never while waiting for anything.
///
/// [`Session::finish`] ends the batch. Dropping the session does the same.
pub struct Session<'a> {
    runtime: &'a Runtime,
    /// `None` once the batch has ended.
    state: Option<StateGuard<'a>>,
    now_ms: u64,
    /// The size of the journal's next batch when the lock was taken.
    pending_bytes: u64,
    transactions: u32,
    /// Read ahead once the lock is released.
    hints: Vec<Address>,
    /// How many prefetches in a row have found nothing more to fetch.
    fruitless_prefetches: u32,
}

impl Runtime {
    pub fn lock(&self) -> Session<'_> {
        Session::new(self, self.state())
    }

    pub fn try_lock_for(&self, timeout: Duration) -> Option<Session<'_>> {
        self.state.try_lock_for(&self.fetcher, timeout).map(|state| Session::new(self, state))
    }

    pub async fn lock_async(&self) -> Session<'_> {
        Session::new(self, self.state.lock_async(&self.fetcher).await)
    }
}

impl<'a> Session<'a> {
    fn new(runtime: &'a Runtime, mut state: StateGuard<'a>) -> Self {
        Self {
            runtime,
            now_ms: state.journal.now_ms(&*runtime.clock),
            pending_bytes: state.journal.pending_bytes(),
            state: Some(state),
            transactions: 0,
            hints: Vec::new(),
            fruitless_prefetches: 0,
        }
    }

    #[inline]
    pub(crate) fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the lock is held")
    }

    #[inline]
    fn begin<'t>(&'t mut self, attempt: &'t mut Attempt) -> Txn<'t> {
        let (runtime, now_ms) = (self.runtime, self.now_ms);
        Txn::new(Store::new(self.state(), &runtime.fetcher, attempt, now_ms, Some(runtime)))
    }

    /// Runs one transaction. If it fails it is undone; otherwise the waiters on its keys are
    /// served. Show its outcome to nobody before a later [`Session::ticket`] is durable.
    ///
    /// If it meets data on disk the outcome is [`Error::Retry`], whatever `transaction` returned.
    #[inline]
    pub fn run<T, E: From<Error>>(
        &mut self,
        attempt: &mut Attempt,
        transaction: impl FnOnce(&mut Txn) -> Result<T, E>,
    ) -> Result<T, E> {
        self.runtime.health().check()?;
        if !self.runtime.is_serving() {
            attempt.begin();
            attempt.end(false, 0);
            return Err(Error::NotLeader.into());
        }
        // The program may catch a panic before it reaches the lock's own guard.
        let _guard = self.runtime.fetcher.abort_on_panic();
        attempt.begin();
        self.transactions = self.transactions.saturating_add(1);
        let outcome = self.begin(attempt).run(transaction);
        attempt.end(outcome.is_err(), self.state().held_bytes_max());
        if !attempt.is_waiting() {
            self.hints.append(&mut attempt.reads.hints);
        }
        outcome
    }

    /// Asks stalled waiters again. If `attempt` is then waiting, it knows what they lack.
    pub(super) fn resume_waiters(&mut self, attempt: &mut Attempt) {
        attempt.begin();
        let outcome = self.begin(attempt).resume_waiters();
        attempt.end(outcome.is_err(), self.state().held_bytes_max());
        if !attempt.is_waiting() {
            self.hints.append(&mut attempt.reads.hints);
        }
    }

    /// Says which keys the next transactions will name, which makes finding them quicker. A dozen
    /// or so at a time is best.
    pub fn expect_keys<'k>(&mut self, db: Db, keys: impl Iterator<Item = &'k [u8]>) {
        self.state().dataset.keyspace.table_of(db.into()).warm(keys);
    }

    /// Runs a transaction that is to follow the one which `waiting` waits for, and undoes it. What
    /// it lacks is then fetched in the same wait. False once enough has been asked for.
    pub fn prefetch_for(
        &mut self,
        waiting: &mut Attempt,
        transaction: impl FnOnce(&mut Txn),
    ) -> bool {
        // An earlier prefetch asked for what is awaited, and so for what those behind it need.
        if !self.runtime.is_serving() || waiting.reads.is_under_way(&self.runtime.fetcher) {
            return false;
        }
        let (mut trial, _guard) = (Attempt::for_prefetch(), self.runtime.fetcher.abort_on_panic());
        _ = self.begin(&mut trial).nested(|txn| {
            transaction(txn);
            Err::<(), ()>(())
        });
        let window_bytes = self.runtime.fetcher.cache.lock().window_bytes();
        let is_new = waiting.reads.hint_at(trial.reads, window_bytes / PREFETCH_WINDOW_DIVISOR);
        self.fruitless_prefetches =
            if is_new == Some(true) { 0 } else { self.fruitless_prefetches + 1 };
        is_new.is_some() && self.fruitless_prefetches < FRUITLESS_PREFETCHES_MAX
    }

    /// Reads the gauges and counters.
    pub fn stats(&mut self) -> Stats {
        self.state().stats()
    }

    /// Stands for all transactions so far, anyone's.
    pub fn ticket(&self) -> Ticket {
        self.state.as_ref().expect("the lock is held").journal.ticket()
    }

    /// Ends the batch and returns its ticket. This spills if memory is short, wakes the threads
    /// that have work, releases the lock, and starts reading ahead.
    pub fn finish(mut self) -> Ticket {
        let ticket = self.ticket();
        self.end_batch();
        ticket
    }

    fn end_batch(&mut self) {
        let (runtime, state) = (self.runtime, self.state.take());
        // After a panic a transaction may be half done, and nothing more is to be changed.
        let is_running = runtime.health().check().is_ok();
        let Some(mut state) = state.filter(|state| is_running && !state.is_unwinding()) else {
            return;
        };
        let has_written = state.journal.pending_bytes() > self.pending_bytes;
        if has_written {
            runtime.gather(&state, self.transactions);
        }
        runtime.review(&mut state);
        drop(state);
        // Reads that started now would delay the batch's sync. After it they overlap the replies.
        match has_written {
            true => runtime.fetcher.postpone(&mut self.hints),
            false => runtime.fetcher.prefetch(&mut self.hints),
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.end_batch();
    }
}
