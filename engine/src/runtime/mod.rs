//! Runs an open store: its lock, group commit, retries and background jobs.

pub(crate) mod carry_over;
mod commit;
mod environment;
mod gathering;
mod jobs;
pub(crate) mod loading;
mod lock;
mod membership;
mod memory;
pub(crate) mod recovery;
mod regroup;
mod role;
mod session;
mod task;
mod transact;
mod write_times;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};

pub use commit::CommitStep;
pub use environment::Environment;
pub use jobs::{Job, Room};
pub(crate) use membership::ensure_single;
pub use session::Session;
pub(crate) use transact::Caller;

use self::gathering::Gathering;
use self::jobs::Jobs;
use self::lock::{StateGuard, StateLock};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::health::Health;
use crate::io::Access;
use crate::journal::Journal;
use crate::journal::log::Progress;
use crate::segment::{Directory, Fetcher};
use crate::txn::{Outlet, State};

/// What an engine's callers and threads share.
pub(crate) struct Runtime {
    pub directory: Arc<Directory>,
    state: StateLock,
    fetcher: Arc<Fetcher>,
    journal: Journal,
    /// Locked after the state.
    gathering: Mutex<Gathering>,
    jobs: Jobs,
    clock: Arc<dyn Clock>,
    threads: bool,
    access: Access,
    /// Whether writers are ahead of the background work, so that replies are held back.
    is_congested: AtomicBool,
    /// Whether keys have yet to leave RAM for memory that has been announced.
    lacks_room: AtomicBool,
    /// Limits the tasks that run on threads of their own.
    task_turns: Arc<async_lock::Semaphore>,
    /// Whether the committed watermark moves only by [`CommitStep::Commit`].
    withholds_commits: AtomicBool,
    /// Whether transactions may run. It changes under the state's lock.
    is_serving: AtomicBool,
    /// Whether the directory's lock is a replica's, which outlasts this engine.
    is_lock_borrowed: bool,
}

impl Outlet for Runtime {
    fn drain(&self, state: &mut State) -> Result<()> {
        if self.access == Access::ReadOnly {
            return Ok(());
        }
        let mut writer = self.journal.writer.lock();
        self.health().check()?;
        self.health()
            .stop_on_failure(self.journal.submit_ahead(&mut writer, &mut state.journal))?;
        drop(writer);
        self.write_cold_now(state)
    }
}

impl Runtime {
    #[inline]
    pub fn health(&self) -> &Health {
        &self.fetcher.health
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    fn is_congested(&self) -> bool {
        self.is_congested.load(Ordering::SeqCst)
    }

    /// Fails if the store is open read-only or has stopped.
    pub fn check_writable(&self) -> Result<()> {
        self.health().check()?;
        if self.access == Access::ReadWrite { Ok(()) } else { Err(Error::ReadOnly) }
    }

    /// The state, for a look or for a change that makes no work for the background jobs.
    #[inline]
    pub fn state(&self) -> StateGuard<'_> {
        self.state.lock(&self.fetcher)
    }

    /// Locks one of the writers together with the state. It never waits for the state while it
    /// holds the writer, which a large transaction may be waiting for.
    fn lock_with<'a, T>(&'a self, writer: &'a Mutex<T>) -> (MutexGuard<'a, T>, StateGuard<'a>) {
        loop {
            drop(writer.lock());
            let state = self.state();
            if let Some(writer) = writer.try_lock() {
                return (writer, state);
            }
        }
    }

    /// Changes the state outside of a transaction, and then reviews it.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let outcome = change(&mut state);
        self.review(&mut state);
        outcome
    }

    /// Ends a turn with the lock: spills if memory is short, wakes the jobs that have work, and
    /// decides whether writers must wait for them.
    #[inline]
    fn review(&self, state: &mut State) {
        if self.access == Access::ReadOnly {
            // Only copies of what is on disk can be dropped, which reads and writes nothing.
            return drop(state.make_room(&[], self));
        }
        state.relieve_memory();
        if !self.jobs.has_space() {
            state.drop_copies(&[]);
        }
        _ = self.health().stop_on_failure(state.dataset.ledger.liveness.check(&self.directory));
        let is_congested = self.jobs.review(state);
        let lacks_room = state.lacks_room() && self.jobs.has_space();
        if is_congested != self.is_congested.load(Ordering::Relaxed)
            || lacks_room != self.lacks_room.load(Ordering::Relaxed)
        {
            self.is_congested.store(is_congested, Ordering::SeqCst);
            self.lacks_room.store(lacks_room, Ordering::SeqCst);
            self.jobs.wake(Job::Cold);
            self.health().notify_progress();
        }
    }

    /// Blocks on one of the engine's futures. Without threads, it does their work meanwhile.
    pub fn block_on<F: Future>(self: &Arc<Self>, future: F) -> F::Output {
        crate::blocking::block_on(future, || {
            self.directory.disk.poll() || !self.threads && self.step_awaited_jobs()
        })
    }

    /// Takes a last checkpoint, removes the spare files, and stops the engine.
    pub fn seal(self: &Arc<Self>) -> Result<()> {
        if self.access == Access::ReadOnly {
            return Ok(());
        }
        if let Some(log) = self.journal.log() {
            self.pause();
            match self.flush(true) {
                // This node has acknowledged none of those entries.
                Err(Error::DiskFull(_)) => return Ok(()),
                outcome => outcome?,
            }
            // No checkpoint can be published before the group commits what the keys have.
            let Progress { applied, committed, .. } = log.progress();
            if applied > committed {
                return Ok(());
            }
        }
        self.flush(true)?;
        match self.block_on(self.checkpoint()) {
            // All is in the journal, so the store is as good as after a crash.
            Err(Error::DiskFull(_)) => tracing::warn!("the disk is too full for a last checkpoint"),
            outcome => outcome?,
        }
        self.finish_reclaiming()?;
        self.journal.spares.drop_recycled(0)?;
        self.journal.spares.reserve.drop_scraps()?;
        self.flush_and_stop()
    }

    /// Stops the engine, and has its threads end.
    pub fn stop(&self) {
        self.health().stop(Error::Closed);
        Job::ALL.into_iter().for_each(|job| self.jobs.wake(job));
    }

    /// Lets others open the directory of an engine that has stopped.
    pub fn unlock_directory(&self) {
        // Callers do some writing on their own threads. They look whether the engine has stopped
        // once they hold one of these locks, so no write can follow this.
        self.with_files_at_rest(|| drop(self.journal.writer.lock()));
        self.fetcher.handles.freeze(&self.directory, self.has_snapshots());
        if !self.is_lock_borrowed {
            self.directory.disk.unlock();
        }
    }
}
