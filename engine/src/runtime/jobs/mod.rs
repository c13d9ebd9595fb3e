//! The work that no caller waits for. Each job is a bounded step that its own thread repeats.

mod checkpoint;
mod cold;
mod reclaim;
mod space;
mod timers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use event_listener::Event;
use parking_lot::Mutex;

pub(crate) use space::measure_room;

use crate::error::{Error, Result};
use crate::runtime::Shared;
use crate::segment::write::ColdWriter;
use crate::signal::Signal;
use crate::txn::State;

/// How often a job with nothing to do looks again.
const TICK: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(3600);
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
    /// Expires keys, and releases what was deleted.
    Timers,
    /// Opens segments for reads that must not block.
    Opener,
}

impl Job {
    /// Every job.
    pub const ALL: [Self; 6] =
        [Self::Journal, Self::Cold, Self::Storage, Self::Space, Self::Timers, Self::Opener];

    /// Does one step, and says how long the next can wait. Any error has stopped the engine.
    pub(crate) fn step(self, shared: &Shared) -> Result<Duration> {
        shared.check()?;
        let stepped = match self {
            Self::Journal => shared.flush(false).map(|()| IDLE),
            Self::Cold => cold::step(shared),
            Self::Storage => shared.background.storage.lock().step(shared),
            Self::Space => space::step(shared),
            Self::Timers => timers::step(shared),
            Self::Opener => {
                shared.fetcher.open_segments();
                Ok(IDLE)
            }
        };
        match shared.guard(stepped) {
            Err(Error::DiskFull(_)) => Ok(TICK),
            outcome => outcome,
        }
    }

    pub(crate) fn spawn(self, shared: Arc<Shared>) -> Result<JoinHandle<()>> {
        let name = format!("forebay-{self:?}").to_lowercase();
        let spawned = std::thread::Builder::new().name(name).spawn(move || {
            while let Ok(pause) = self.step(&shared) {
                if !pause.is_zero() {
                    shared.background.signals.0[self as usize].wait(pause);
                }
            }
            // Reads that are still wanted must not wait for a thread that has gone.
            if self == Self::Opener {
                shared.fetcher.open_without_thread();
            }
        });
        spawned.map_err(|cause| Error::invalid(format!("cannot start a thread: {cause}")))
    }
}

#[derive(Default)]
pub(crate) struct Signals([Arc<Signal>; Job::ALL.len()]);

impl Signals {
    pub fn of(&self, job: Job) -> Arc<Signal> {
        self.0[job as usize].clone()
    }
}

pub(crate) struct Background {
    signals: Signals,
    cold: Mutex<ColdWriter>,
    compression: Mutex<cold::CpuBudget>,
    storage: Mutex<Storage>,
    /// Checkpoints asked for, and how the latest that answered those requests ended.
    requests: AtomicU64,
    answered: Mutex<(u64, Result<()>)>,
    answers: Event,
    /// Whether the cold head or a checkpoint waits for disk space. Replies are then not held back
    /// for them, since only pops can make room.
    starved: AtomicBool,
    checkpointing: AtomicBool,
    compacting: AtomicBool,
    last_sync_ms: AtomicU64,
}

/// What one thread does in turn, so that none of it can race.
struct Storage {
    checkpointer: checkpoint::Checkpointer,
    reclaimer: reclaim::Reclaimer,
}

impl Storage {
    fn step(&mut self, shared: &Shared) -> Result<Duration> {
        let pause = match self.checkpointer.step(shared, &mut self.reclaimer)? {
            true => AT_ONCE,
            false => self.reclaimer.step(shared)?,
        };
        let compacting = self.reclaimer.is_compacting();
        if shared.background.compacting.swap(compacting, Ordering::Relaxed) != compacting {
            // The end of a turn with the lock decides anew whether writers must wait.
            drop(shared.lock());
        }
        Ok(pause)
    }
}

impl Background {
    pub fn new(signals: Signals, cold: ColdWriter, now_ms: u64) -> Self {
        Self {
            signals,
            cold: Mutex::new(cold),
            compression: Mutex::default(),
            storage: Mutex::new(Storage {
                checkpointer: Default::default(),
                reclaimer: Default::default(),
            }),
            requests: AtomicU64::new(0),
            answered: Mutex::new((0, Ok(()))),
            answers: Event::new(),
            starved: AtomicBool::new(false),
            checkpointing: AtomicBool::new(false),
            compacting: AtomicBool::new(false),
            last_sync_ms: AtomicU64::new(now_ms),
        }
    }

    pub fn wake(&self, job: Job) {
        self.signals.0[job as usize].raise();
    }

    /// Runs `work` while no checkpoint is published and no segment is freed or compacted.
    pub fn with_files_at_rest<T>(&self, work: impl FnOnce() -> T) -> T {
        let _storage = self.storage.lock();
        work()
    }

    pub fn wake_all(&self) {
        Job::ALL.into_iter().for_each(|job| self.wake(job));
        self.answers.notify(usize::MAX);
    }

    /// Returns the number of the request.
    pub fn request_checkpoint(&self) -> u64 {
        let request = self.requests.fetch_add(1, Ordering::SeqCst) + 1;
        self.wake(Job::Storage);
        request
    }

    /// Wakes the jobs that a turn with the lock has made work for, and says whether writers
    /// must wait for them.
    #[inline]
    pub fn review(&self, state: &mut State) -> bool {
        let State { keyspace, ledger, books } = state;
        if std::mem::take(&mut books.timers_due) {
            self.wake(Job::Timers);
        }
        if std::mem::take(&mut books.room.stale) {
            self.wake(Job::Space);
        }
        // A job that lacks disk space would only wake itself.
        let starved = self.starved.load(Ordering::Relaxed);
        let batch_bytes = (books.memory.unwritten_share() / 4).min(256 << 10);
        if !starved && ledger.cold.spilled_bytes as usize > batch_bytes {
            self.wake(Job::Cold);
        }
        let debt = checkpoint::debt(ledger, books);
        if debt >= 1 && !starved && !self.checkpointing.load(Ordering::Relaxed) {
            self.wake(Job::Storage);
        }
        let behind = debt >= checkpoint::DEBT_MAX
            || books.memory.is_congested(keyspace.heap_bytes(), books.backlog_bytes(ledger));
        behind && !starved
            || self.compacting.load(Ordering::Relaxed) && books.room.is_critical(ledger)
    }
}

impl Shared {
    pub async fn checkpoint(&self) -> Result<()> {
        let request = self.background.request_checkpoint();
        loop {
            let answer = self.background.answers.listen();
            let (answered, outcome) = self.background.answered.lock().clone();
            if answered >= request {
                return outcome;
            }
            self.check()?;
            if self.threads {
                answer.await;
            } else {
                Job::Storage.step(self)?;
            }
        }
    }

    /// Leaves the store with an empty journal and no spare files.
    pub fn seal(&self) -> Result<()> {
        self.flush(true)?;
        match pollster::block_on(self.checkpoint()) {
            // All is in the journal, so the store is as good as after a crash.
            Err(Error::DiskFull(_)) => tracing::warn!("the disk is too full for a last checkpoint"),
            outcome => outcome?,
        }
        self.background.storage.lock().reclaimer.finish(self)?;
        self.journal.spares.shed(0)
    }
}
