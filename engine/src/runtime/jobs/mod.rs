//! The work that no caller does. Each job is a bounded step that its own thread repeats.

mod checkpoint;
mod cold;
mod evict;
mod reclaim;
mod replay;
mod schedule;
mod space;
mod storage;
mod timers;
mod waiters;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

pub(super) use schedule::Schedule;
pub use space::Room;
pub(super) use space::segment_bytes;

use super::Runtime;
use crate::error::{Error, Result};
use crate::segment::write::ColdWriter;
use crate::tuning::checkpoint::DEBT_MAX;
use crate::tuning::cold::WAKE_BYTES;
use crate::tuning::threads::TICK;
use crate::txn::State;
use crate::types::Waking;

/// The pause of a job that only ever works when it is woken.
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);
const AT_ONCE: Duration = Duration::ZERO;

/// A kind of background work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Job {
    /// Writes the journal for those who do not write it themselves.
    Journal,
    /// Compresses and writes spilled chunks.
    Cold,
    /// Takes checkpoints, frees dead segments and compacts sparse ones.
    Storage,
    /// Prepares journal files, measures the free space, and syncs under `everysec`.
    Space,
    /// Expires keys, returns due jobs, and releases what was deleted.
    Timers,
    /// Opens segments for reads that must not block.
    Opener,
    /// Moves idle keys to disk.
    Evictor,
    /// Serves the waiters whose data had to be fetched.
    Waiters,
    /// In a group, applies committed entries to a follower's keys.
    Replay,
}

impl Job {
    /// Every job.
    pub const ALL: [Self; 9] = [
        Self::Journal,
        Self::Cold,
        Self::Storage,
        Self::Space,
        Self::Timers,
        Self::Opener,
        Self::Evictor,
        Self::Waiters,
        Self::Replay,
    ];
}

/// What the jobs keep between their steps, and tell each other.
pub(super) struct Jobs {
    schedule: Schedule,
    cold: Mutex<cold::Cold>,
    storage: Mutex<storage::Storage>,
    requests: storage::Requests,
    last_sync: Mutex<Duration>,
    /// When a failure to evict was last logged.
    evict_warned: Mutex<Option<Duration>>,
    waking: Mutex<Vec<Waking>>,
    /// Whether a cold segment or a checkpoint waits for disk space. Replies are then not held back
    /// for them, since only pops can make room.
    lacks_space: AtomicBool,
    is_checkpointing: AtomicBool,
    /// Whether a checkpoint is ready but for the commit of its last transactions.
    awaits_commit: AtomicBool,
    gauge: space::Gauge,
}

impl Jobs {
    pub fn new(schedule: Schedule, cold: ColdWriter, now: Duration) -> Self {
        Self {
            schedule,
            cold: Mutex::new(cold::Cold::new(cold)),
            storage: Mutex::new(storage::Storage::new(now)),
            requests: storage::Requests::new(),
            last_sync: Mutex::new(now),
            evict_warned: Mutex::default(),
            waking: Mutex::default(),
            lacks_space: AtomicBool::new(false),
            is_checkpointing: AtomicBool::new(false),
            awaits_commit: AtomicBool::new(false),
            gauge: space::Gauge::default(),
        }
    }

    #[inline]
    pub fn wake(&self, job: Job) {
        self.schedule.wake(job);
    }

    /// Whether chunks and checkpoints can be written.
    #[inline]
    pub fn has_space(&self) -> bool {
        !self.lacks_space.load(Ordering::Relaxed)
    }

    /// Notes that the committed watermark has moved.
    #[inline]
    pub fn note_commit(&self) {
        if self.awaits_commit.load(Ordering::SeqCst) {
            self.wake(Job::Storage);
        }
    }

    /// Wakes the jobs that a turn with the lock has made work for, and says whether writers
    /// must wait for them.
    #[inline]
    pub fn review(&self, state: &mut State) -> bool {
        if state.take_timers_due() {
            self.wake(Job::Timers);
        }
        if state.has_stalled_waiters() {
            self.wake(Job::Waiters);
        }
        if state.disk.take_stale() {
            self.wake(Job::Space);
        }
        // Waking a job that lacks disk space would only have it fail again, in a busy loop.
        let has_space = self.has_space();
        let (dataset, memory) = (&state.dataset, &state.memory);
        let wake_bytes = (memory.unwritten_share() / 4).min(WAKE_BYTES);
        if has_space && dataset.ledger.cold.spilled_bytes as usize > wake_bytes {
            self.wake(Job::Cold);
        }
        let is_backlogged = memory.is_backlogged(dataset.backlog_bytes());
        if !is_backlogged && state.needs_eviction() && state.admits_eviction() {
            self.wake(Job::Evictor);
        }
        let debt = checkpoint::debt(state);
        if debt >= 1 && has_space && !self.is_checkpointing.load(Ordering::Relaxed)
            || state.disk.wants_round(state.work())
        {
            self.wake(Job::Storage);
        }
        let is_behind = debt >= DEBT_MAX
            || state.expiry.is_excessive()
            || is_backlogged
            || state.is_behind_spilling();
        is_behind && has_space
    }
}

impl Runtime {
    /// Does one step of a job, and says how long the next can wait. Any error has stopped the
    /// engine, unless it is open read-only.
    pub fn step(self: &Arc<Self>, job: Job) -> Result<Duration> {
        let _guard = self.fetcher.abort_on_panic();
        self.jobs.schedule.begin_step(job);
        self.check_writable()?;
        let stepped = match job {
            Job::Journal => {
                self.flush_unless_regrouping().map(|pause| pause.unwrap_or(UNTIL_WOKEN))
            }
            Job::Cold => cold::step(self),
            Job::Storage => self.jobs.storage.lock().step(self),
            Job::Space => space::step(self),
            Job::Timers => timers::step(self),
            Job::Evictor => evict::step(self),
            Job::Waiters => waiters::step(self),
            Job::Replay => replay::step(self),
            Job::Opener => {
                self.fetcher.open_segments();
                Ok(UNTIL_WOKEN)
            }
        };
        let pause = match self.health().stop_on_failure(stepped) {
            Err(Error::DiskFull(_)) => TICK,
            outcome => outcome?,
        };
        self.jobs.schedule.rest_until(job, self.clock.monotonic() + pause);
        Ok(pause)
    }

    /// Whether a job's thread would be awake.
    pub fn is_due(&self, job: Job) -> bool {
        self.jobs.schedule.is_due(job, self.clock.monotonic())
    }

    /// Where there are no threads: steps the jobs that a caller can wait for, and says whether
    /// any of them has more to do.
    pub(super) fn step_awaited_jobs(self: &Arc<Self>) -> bool {
        let has_more = |job| self.step(job).is_ok_and(|pause| pause.is_zero());
        let jobs = [Job::Waiters, Job::Journal, Job::Cold, Job::Storage, Job::Evictor];
        jobs.into_iter().fold(false, |any, job| has_more(job) | any)
            || self.check_writable().is_ok() && jobs.into_iter().any(|job| self.is_due(job))
    }

    /// Starts a thread for each job, unless the environment says not to. Each handle goes to
    /// `keep` at once, so that the threads so far can be joined if the next cannot be started.
    pub fn spawn_jobs(self: &Arc<Self>, mut keep: impl FnMut(JoinHandle<()>)) -> Result<()> {
        let is_needed = |job: &Job| *job != Job::Replay || self.journal.log().is_some();
        for job in Job::ALL.into_iter().filter(|_| self.threads).filter(is_needed) {
            let (runtime, name) = (self.clone(), format!("forebay-{job:?}").to_lowercase());
            let spawned = std::thread::Builder::new().name(name).spawn(move || runtime.repeat(job));
            keep(
                spawned
                    .map_err(|cause| Error::invalid(format!("cannot start a thread: {cause}")))?,
            );
        }
        Ok(())
    }

    fn repeat(self: &Arc<Self>, job: Job) {
        let _guard = self.fetcher.abort_on_panic();
        while let Ok(pause) = self.step(job) {
            self.jobs.schedule.sleep(job, pause);
        }
        // Snapshots outlive the engine, and their reads must not wait for a thread that has gone.
        if job == Job::Opener {
            self.fetcher.open_without_thread();
        }
    }
}
