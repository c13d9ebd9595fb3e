//! The handle that programs hold, and what its threads share.

mod backup;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::io::Access;
use crate::options::Options;
use crate::runtime::jobs::Job;
use crate::runtime::{Environment, Session, Shared, Ticket, recovery};
use crate::txn::{Attempt, Txn};

/// Stops the threads when the last handle goes, as the death of the process would.
struct Owner {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Owner {
    fn shut_down(&self) {
        self.shared.stop(Error::Closed);
        self.threads.lock().drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shut_down();
        // Snapshots and reads can outlive the engine. A long scan may still be writing the journal.
        let _writer = self.shared.journal.writer.lock();
        self.shared.directory.disk.unlock();
    }
}

/// An open store. Clones share it, and any thread may use it.
///
/// The directory stays locked until the last clone is dropped. Dropping without
/// [`Engine::close`] loses nothing that was acknowledged, but the next start replays the journal.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
    owner: Arc<Owner>,
}

impl Engine {
    /// Opens the store in a directory, or makes one there, and recovers it if need be.
    pub fn open(directory: impl AsRef<Path>, options: Options) -> Result<Self> {
        options.validate()?;
        Self::open_on(
            Environment::system(directory.as_ref(), options.backend, Access::ReadWrite)?,
            options,
        )
    }

    /// Like [`Engine::open`], on any disk and clock.
    pub fn open_on(environment: Environment, options: Options) -> Result<Self> {
        options.validate()?;
        Self::start(recovery::recover(environment, options)?)
    }

    /// Starts the threads of a store that has been recovered.
    pub(crate) fn start(shared: Arc<Shared>) -> Result<Self> {
        let owner = Arc::new(Owner { shared: shared.clone(), threads: Mutex::default() });
        for job in Job::ALL.into_iter().filter(|_| shared.threads) {
            owner.threads.lock().push(job.spawn(shared.clone())?);
        }
        Ok(Self { shared, owner })
    }

    /// Runs a transaction, blocking for any data that it needs from disk, and returns once its
    /// outcome is durable. `operation` may be called more than once; only the last call counts.
    pub fn transact<T>(&self, operation: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        self.shared.transact(&mut Attempt::default(), operation)
    }

    /// Takes the lock, for any number of transactions that are then made durable together.
    pub fn lock(&self) -> Session<'_> {
        self.shared.lock()
    }

    /// Like [`Engine::lock`], but gives up after `timeout`.
    pub fn try_lock_for(&self, timeout: Duration) -> Option<Session<'_>> {
        let state =
            self.shared.state.try_lock().or_else(|| self.shared.state.try_lock_for(timeout));
        state.map(|state| Session::new(&self.shared, state))
    }

    /// Applies new options. The segment size, chunk size and back end stay as they were.
    pub fn reconfigure(&self, options: &Options) -> Result<()> {
        self.lock().run(&mut Attempt::default(), |txn| txn.reconfigure(options))
    }

    /// Takes a checkpoint that holds every transaction so far.
    pub async fn checkpoint(&self) -> Result<()> {
        self.shared.checkpoint().await
    }

    /// Has a checkpoint taken soon. This does not take the lock.
    pub fn request_checkpoint(&self) {
        self.shared.background.request_checkpoint();
    }

    /// Does one bounded piece of a background job, and says whether it has more to do at once.
    pub fn step(&self, job: Job) -> Result<bool> {
        job.step(&self.shared).map(|pause| pause.is_zero())
    }

    /// Waits until a write or sync has failed, or the engine is closed, and says why.
    pub async fn failed(&self) -> Error {
        loop {
            let stopped = self.shared.stopped.listen();
            if let Err(failure) = self.shared.check() {
                return failure;
            }
            stopped.await;
        }
    }

    /// Takes a last checkpoint and stops. The journal is then empty, so that later damage cannot
    /// pass for a torn write.
    pub fn close(&self) -> Result<()> {
        let sealed = match self.shared.access {
            Access::ReadWrite => self.shared.seal(),
            Access::ReadOnly => Ok(()),
        };
        self.owner.shut_down();
        sealed
    }

    /// Whether what was done before `ticket` may be shown, with no need to await
    /// [`Engine::durable`].
    pub fn is_durable(&self, ticket: Ticket) -> bool {
        self.shared.is_durable(ticket) && !self.shared.congested.load(Ordering::Relaxed)
    }

    /// Whether other callers are likely to add to the pending write in a moment. An async caller
    /// that yields while this holds, before [`Engine::durable`], shares its sync with more of them.
    pub fn expects_more(&self) -> bool {
        self.shared.expects_more()
    }

    /// Waits until what was done before `ticket` is as durable as [`Options::fsync`] asks, and
    /// while writers are ahead of spilling or checkpoints. One write serves all who wait. If it
    /// is small and the disk is fast, a caller makes it itself: waking a thread would take longer.
    pub async fn durable(&self, ticket: Ticket) -> Result<()> {
        self.shared.durable(ticket, false).await
    }
}

impl Txn<'_> {
    /// [`Engine::reconfigure`], for one who holds the lock. It is not undone with the transaction.
    pub fn reconfigure(&mut self, options: &Options) -> Result<()> {
        options.validate()?;
        let Options { segment_bytes, chunk_bytes, backend, .. } = self.books.options;
        self.books.options = Options { segment_bytes, chunk_bytes, backend, ..options.clone() };
        self.books.memory.set_budget(options.memory_bytes);
        self.books.room.stale = true;
        self.pager.ledger.hot.set_fsync(options.fsync);
        Ok(())
    }
}
