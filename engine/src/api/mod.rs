//! The handle that programs hold.

mod backup;
mod batch;
mod incoming;
mod replica;
mod simulation;
mod snapshot;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

pub use backup::{BackupInfo, BackupList, Backups, Fork};
pub(crate) use backup::{is_pulled, mark_as_pulled, open_for_writing};
pub use incoming::{Fit, Incoming, Received};
pub(crate) use incoming::{complete_install, decide, discard_staged, staged_files, staged_name};
pub use replica::{ReadCheck, Replica};
pub use snapshot::{FileId, Snapshot, SnapshotFile};

use crate::error::{Error, Result};
use crate::options::Options;
use crate::runtime::{Caller, Runtime};
use crate::txn::{Stats, Txn};

/// Stops the engine when the last handle goes, as the death of the process would.
struct Owner {
    runtime: Arc<Runtime>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Owner {
    fn shut_down(&self) {
        self.runtime.stop();
        self.threads.lock().drain(..).for_each(|thread| _ = thread.join());
        // Other handles, snapshots and reads may live on, so the lock is not left to their drop.
        self.runtime.unlock_directory();
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// An open store. Clones share it, and any thread may use it.
///
/// The directory stays locked until [`Engine::close`], or until the last clone is dropped. Dropping
/// without closing loses nothing that was acknowledged, but the next start replays the journal.
#[derive(Clone)]
pub struct Engine {
    pub(crate) runtime: Arc<Runtime>,
    owner: Arc<Owner>,
}

impl Engine {
    /// Opens the store in a directory, or makes one there, and recovers it if need be.
    pub fn open(directory: impl AsRef<Path>, options: Options) -> Result<Self> {
        options.validate()?;
        Self::open_on(open_for_writing(directory.as_ref(), options.backend)?, options)
    }

    /// Starts the threads of a store that has been recovered.
    pub(crate) fn start(runtime: Arc<Runtime>) -> Result<Self> {
        let owner = Arc::new(Owner { runtime: runtime.clone(), threads: Mutex::default() });
        runtime.spawn_jobs(|thread| owner.threads.lock().push(thread))?;
        Ok(Self { runtime, owner })
    }

    /// Runs a transaction, blocking for any data that it needs from disk, and returns once its
    /// outcome is durable. `transaction` may be called more than once; only the last call counts.
    pub fn transact<T>(&self, transaction: impl FnMut(&mut Txn) -> Result<T>) -> Result<T> {
        self.runtime.block_on(self.runtime.transact(Caller::Blocking, transaction))
    }

    /// Like [`Engine::transact`], for any async runtime. It holds up the executor's thread only
    /// for the transaction itself, and for a small write to a fast disk.
    ///
    /// If the future is dropped, the transaction has happened either whole or not at all.
    pub async fn transact_async<T>(
        &self,
        transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Result<T> {
        self.runtime.transact(Caller::Async, transaction).await
    }

    /// Reads the gauges and counters.
    pub fn stats(&self) -> Stats {
        self.runtime.state().stats()
    }

    /// Applies new options. The largest segment size, chunk size and back end stay as they were.
    pub fn reconfigure(&self, options: &Options) -> Result<()> {
        self.runtime.health().check()?;
        self.runtime.update(|state| state.reconfigure(options))
    }

    /// Takes a checkpoint that holds every transaction so far.
    pub async fn checkpoint(&self) -> Result<()> {
        self.runtime.checkpoint().await
    }

    /// Has a checkpoint taken soon. This does not take the lock.
    pub fn request_checkpoint(&self) {
        self.runtime.request_checkpoint();
    }

    /// Waits until the engine has stopped, and says why: a failed write or sync, a panic, or
    /// [`Engine::close`].
    pub async fn failed(&self) -> Error {
        self.runtime.health().stopped().await
    }

    /// Takes a last checkpoint, stops, and unlocks the directory. The journal is then empty, so
    /// that later damage cannot pass for a torn write.
    ///
    /// Any clone gets [`Error::Closed`] from now on. A transaction on another thread either gets
    /// that and has not happened, or succeeds and may stay in the journal.
    pub fn close(&self) -> Result<()> {
        let sealed = self.runtime.seal();
        self.owner.shut_down();
        sealed
    }
}
