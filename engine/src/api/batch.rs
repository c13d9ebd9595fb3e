//! The parts of [`Engine::transact`], for a server that puts them together itself.

use std::time::Duration;

use super::Engine;
use crate::error::Result;
use crate::journal::Ticket;
use crate::runtime::{Caller, Session};
use crate::txn::{Attempt, Txn};

/// Batches of transactions. See the [`batch`](crate::batch) module.
impl Engine {
    /// Takes the lock, for any number of transactions that are then made durable together.
    pub fn lock(&self) -> Session<'_> {
        self.runtime.lock()
    }

    /// Like [`Engine::lock`], but gives up after `timeout`.
    pub fn try_lock_for(&self, timeout: Duration) -> Option<Session<'_>> {
        self.runtime.try_lock_for(timeout)
    }

    /// Like [`Engine::lock`], but a lock that is held for long suspends the task instead of
    /// blocking its thread.
    pub async fn lock_async(&self) -> Session<'_> {
        self.runtime.lock_async().await
    }

    /// [`Engine::transact_async`] without its wait for the ticket. It suits monitoring, which must
    /// answer while the journal is held up, and may show what a crash would take back.
    pub async fn run_async<T>(
        &self,
        transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> (Result<T>, Ticket) {
        self.runtime.run(Caller::Async, transaction).await
    }

    /// [`Txn::announce_memory`] outside of a transaction. It waits until the data has made way.
    pub async fn announce_memory(&self, bytes: usize) {
        self.runtime.make_room_in_memory(bytes, Caller::Async).await;
    }

    /// Whether what was done before `ticket` may be shown, with no need to await
    /// [`Engine::durable`].
    pub fn is_durable(&self, ticket: Ticket) -> bool {
        self.runtime.may_reply(ticket)
    }

    /// Whether other callers are likely to add to the pending write in a moment. An async caller
    /// that yields while this holds, before [`Engine::durable`], shares its sync with more of them.
    pub fn expects_more(&self) -> bool {
        self.runtime.expects_more()
    }

    /// Waits until what was done before `ticket` is as durable as
    /// [`Options::fsync`](crate::Options::fsync) asks, and while writers are ahead of spilling or
    /// checkpoints. One write serves all who wait. If it is small and the disk is fast, a caller
    /// makes it itself, since waking a thread would take longer.
    pub async fn durable(&self, ticket: Ticket) -> Result<()> {
        self.runtime.durable(ticket, Caller::Async).await
    }

    /// Like [`Engine::durable`], for many tasks on one executor. The first to wait for a write
    /// awaits `pause`, which must let the others run, while [more are expected](Engine::expects_more).
    /// The others rely on it, so such a future must be polled until it ends or is dropped.
    ///
    /// A write that it then makes itself is passed to `cover`, which must call it. A disk can turn
    /// slow without warning, and `cover` can see to it that the executor's other tasks then go on.
    pub async fn durable_together<F: Future<Output = ()>>(
        &self,
        ticket: Ticket,
        pause: fn() -> F,
        cover: fn(&mut dyn FnMut()),
    ) -> Result<()> {
        self.runtime.durable_together(ticket, pause, cover).await
    }
}

impl Attempt {
    /// Waits for what the last run lacked. Errors come out of the next run.
    pub async fn ready(&mut self, engine: &Engine) {
        engine.runtime.wait(self, Caller::Async).await;
    }
}
