//! Checkpoints, freeing and compaction. One thread does them in turn, so that none can race.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::checkpoint::Checkpointer;
use super::reclaim::{Garbage, Reclaimer};
use super::{AT_ONCE, Job};
use crate::error::Result;
use crate::runtime::Runtime;

pub(super) struct Storage {
    checkpointer: Checkpointer,
    reclaimer: Reclaimer,
}

impl Storage {
    pub fn new(now: Duration) -> Self {
        Self { checkpointer: Checkpointer::new(now), reclaimer: Reclaimer::default() }
    }

    pub fn step(&mut self, runtime: &Runtime) -> Result<Duration> {
        runtime.health().check()?;
        let pause = match self.checkpointer.step(runtime, &mut self.reclaimer)? {
            true => AT_ONCE,
            false => self.reclaimer.step(runtime)?,
        };
        let is_compacting = self.reclaimer.is_compacting();
        if runtime.jobs.is_compacting.swap(is_compacting, Ordering::Relaxed) != is_compacting {
            // On a full disk writers wait while this is set.
            runtime.review(&mut runtime.state());
        }
        Ok(pause)
    }
}

/// The checkpoints that callers have asked for, by number.
pub(super) struct Requests {
    latest: AtomicU64,
    /// The latest request that has been answered, and how. That answers the earlier ones too.
    answered: Mutex<(u64, Result<()>)>,
}

impl Requests {
    pub fn new() -> Self {
        Self { latest: AtomicU64::new(0), answered: Mutex::new((0, Ok(()))) }
    }

    pub fn latest(&self) -> u64 {
        self.latest.load(Ordering::SeqCst)
    }

    pub fn is_answered(&self, request: u64) -> bool {
        self.answered.lock().0 >= request
    }
}

impl Runtime {
    /// Has a checkpoint taken soon, and returns the number of the request.
    pub fn request_checkpoint(&self) -> u64 {
        let request = self.jobs.requests.latest.fetch_add(1, Ordering::SeqCst) + 1;
        self.jobs.wake(Job::Storage);
        request
    }

    /// Takes a checkpoint that holds every transaction so far.
    pub async fn checkpoint(&self) -> Result<()> {
        self.check_writable()?;
        let (requests, request) = (&self.jobs.requests, self.request_checkpoint());
        self.health().wait_until(|| requests.is_answered(request)).await?;
        requests.answered.lock().1.clone()
    }

    pub(super) fn answer_checkpoint(&self, request: u64, outcome: Result<()>) {
        let mut answered = self.jobs.requests.answered.lock();
        if request > answered.0 {
            *answered = (request, outcome);
            drop(answered);
            self.health().notify_progress();
        }
    }

    /// Runs `work` while no checkpoint is published and no segment is freed or compacted.
    pub fn with_files_at_rest<T>(&self, work: impl FnOnce() -> T) -> T {
        let _storage = self.jobs.storage.lock();
        work()
    }

    /// Whether any snapshot, however old, is still being read.
    pub(in crate::runtime) fn has_snapshots(&self) -> bool {
        let storage = self.jobs.storage.lock();
        let mut garbage = storage.reclaimer.pinned().chain(storage.checkpointer.garbage());
        garbage.any(Garbage::is_pinned) || self.state().dataset.ledger.pin.is_held()
    }

    /// Frees what can be freed at once, and drops the rest of the work.
    pub(in crate::runtime) fn finish_reclaiming(&self) -> Result<()> {
        self.jobs.storage.lock().reclaimer.finish(self)
    }
}
