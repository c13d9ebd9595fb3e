//! Runs a transaction to its end: tries it, waits for what it lacked, and tries again.
//!
//! A transaction that meets data on disk is undone, the data is fetched off the lock, and it runs
//! again. A miss is remembered, so a transaction that ignores the error is run again all the same.
//!
//! Three kinds of transaction read in place instead, while everyone else waits: one that is too
//! costly to repeat, such as a long script; one that has missed so often that it might starve; and
//! one that lacks more than fits in memory at once.

use std::sync::Arc;

use super::{Job, Runtime, Session};
use crate::error::Result;
use crate::journal::Ticket;
use crate::keyspace::order_of;
use crate::segment::KeyName;
use crate::tuning::read::LOOKUPS_PER_FETCH;
use crate::txn::{Attempt, Txn, Wait};

/// Whose thread a future runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caller {
    /// One that waits for this future alone, and so may as well do the work itself.
    Blocking,
    /// An executor's, which has other tasks to run.
    Async,
}

impl Runtime {
    /// Runs a transaction, and waits until its outcome may be shown.
    pub async fn transact<T>(
        self: &Arc<Self>,
        caller: Caller,
        transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Result<T> {
        let (outcome, ticket) = self.run(caller, transaction).await;
        self.durable(ticket, caller).await.and(outcome)
    }

    /// Like [`Runtime::transact`], but leaves waiting for the ticket to its caller.
    pub async fn run<T>(
        self: &Arc<Self>,
        caller: Caller,
        mut transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> (Result<T>, Ticket) {
        let mut attempt = Attempt::default();
        loop {
            {
                let mut session = self.lock_as(caller).await;
                let outcome = session.run(&mut attempt, &mut transaction);
                if !self.is_serving() {
                    return (outcome, Ticket::default());
                }
                if !attempt.is_waiting() || self.health().check().is_err() {
                    return (self.health().check().and(outcome), session.finish());
                }
            }
            self.wait(&mut attempt, caller).await;
        }
    }

    pub(super) async fn lock_as(&self, caller: Caller) -> Session<'_> {
        match caller {
            Caller::Blocking => self.lock(),
            Caller::Async => self.lock_async().await,
        }
    }

    /// Waits for what the last try lacked. Errors come out of the next one.
    pub async fn wait(self: &Arc<Self>, attempt: &mut Attempt, caller: Caller) {
        if attempt.wanted_memory_bytes() > 0 {
            self.make_room_in_memory(attempt.wanted_memory_bytes(), caller).await;
        }
        match attempt.take_wait() {
            // A blocked thread may be the one that those ahead in the line are waiting to run on.
            Wait::Reads => attempt.fetch(&self.fetcher, caller == Caller::Async).await,
            Wait::Keys(keys) => self.load_keys(keys, caller).await,
            Wait::Room(_) | Wait::Round(_) if caller == Caller::Blocking && !self.threads => {
                self.make_room_here()
            }
            Wait::Room(measurement) => self.measured_after(measurement).await,
            Wait::Round(journal_bytes) => self.reclaimed_up_to(journal_bytes).await,
            Wait::Hold(released) => self.health().unless_stopped(released).await,
            Wait::Task(index, work) => {
                attempt.finish_task(index, self.run_task(work, caller).await)
            }
        }
    }

    /// Loads keys in steps, in the order of the index, so that neighbours share their reads.
    async fn load_keys(&self, mut keys: Vec<KeyName>, caller: Caller) {
        keys.sort_by_cached_key(|(table, name)| (*table, order_of(name)));
        for step in keys.chunks(LOOKUPS_PER_FETCH) {
            let mut attempt = Attempt::default();
            let load = |txn: &mut Txn| txn.operation(|store| store.load_keys(step));
            while self.lock_as(caller).await.run(&mut attempt, load).is_err()
                && attempt.is_waiting()
            {
                // A transaction that only loads waits for nothing but reads.
                attempt.take_wait();
                attempt.fetch(&self.fetcher, caller == Caller::Async).await;
                if self.health().check().is_err() {
                    return;
                }
            }
            self.make_room_in_memory(0, caller).await;
        }
    }

    /// Where there are no threads, a caller that blocks does the work that it would wait for.
    fn make_room_here(self: &Arc<Self>) {
        self.state().disk.stop_clock();
        while self.directory.disk.poll() | self.step_awaited_jobs() {}
        // If the engine has stopped, the next try says so.
        _ = self.step(Job::Space);
    }
}
