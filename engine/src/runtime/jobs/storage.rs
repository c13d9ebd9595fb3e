//! Checkpoints, freeing and compaction. One thread does them in turn, so that none can race.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::checkpoint::Checkpointer;
use super::reclaim::{Garbage, Reclaimer};
use super::{AT_ONCE, Job};
use crate::error::Result;
use crate::runtime::Runtime;
use crate::segment::{Pin, SegmentId};

pub(super) struct Storage {
    checkpointer: Checkpointer,
    reclaimer: Reclaimer,
    /// During a round of reclaiming, the number of the request for its checkpoint.
    round: Option<u64>,
}

impl Storage {
    pub fn new(now: Duration) -> Self {
        Self { checkpointer: Checkpointer::new(now), reclaimer: Reclaimer::default(), round: None }
    }

    pub fn step(&mut self, runtime: &Runtime) -> Result<Duration> {
        runtime.health().check()?;
        self.begin_round_if_wanted(runtime);
        let pause = match self.checkpointer.step(runtime, &mut self.reclaimer)? {
            true => AT_ONCE,
            false => self.reclaimer.step(runtime)?,
        };
        let is_over = |request: &mut u64| {
            runtime.jobs.requests.is_answered(*request) && !self.reclaimer.is_compacting()
        };
        if self.round.take_if(is_over).is_some() {
            // Those who wait must not see the round's end before they see what it has freed.
            runtime.measure_disk_and(|disk| disk.rounds.end())?;
            runtime.jobs.wake(Job::Evictor);
            return Ok(AT_ONCE);
        }
        Ok(pause)
    }

    /// What is not freed yet, the oldest first.
    fn garbage(&mut self) -> impl Iterator<Item = &mut Garbage> {
        self.reclaimer.pinned().chain(self.checkpointer.garbage())
    }

    fn begin_round_if_wanted(&mut self, runtime: &Runtime) {
        let mut state = runtime.state();
        let work = state.work();
        if state.disk.wants_round(work) {
            state.disk.rounds.begin(work);
            self.reclaimer.resume();
            self.round = Some(runtime.request_checkpoint());
        }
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
        self.jobs.storage.lock().garbage().any(|garbage| garbage.is_pinned())
            || self.state().dataset.ledger.pin.is_held()
    }

    /// Gives up the pins of those snapshots, once the engine has stopped.
    pub(in crate::runtime) fn surrender_pins(&self) -> Vec<Pin> {
        let older = Vec::from_iter(self.jobs.storage.lock().garbage().map(Garbage::take_pin));
        let newest = std::mem::take(&mut self.state().dataset.ledger.pin);
        older.into_iter().chain([newest]).filter(Pin::is_held).collect()
    }

    /// Has nothing freed, not even the `dead` segments, while another engine's snapshots are read.
    pub(in crate::runtime) fn inherit_pins(&self, pins: Vec<Pin>, dead: Vec<(SegmentId, u64)>) {
        let reclaimer = &mut self.jobs.storage.lock().reclaimer;
        pins.into_iter().for_each(|pin| reclaimer.accept(Garbage::dead(pin, Vec::new())));
        reclaimer.accept(Garbage::dead(Pin::default(), dead));
    }

    /// Frees what can be freed at once, and drops the rest of the work.
    pub(in crate::runtime) fn finish_reclaiming(&self) -> Result<()> {
        self.jobs.storage.lock().reclaimer.finish(self)
    }
}
