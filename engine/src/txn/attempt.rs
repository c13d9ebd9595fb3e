//! What a transaction carries from one try to the next.

use std::sync::Arc;

use event_listener::EventListener;

use super::gate::Admission;
use super::read_ahead::Demands;
use super::task::{Finished, Tasks, Work};
use crate::error::Error;
use crate::segment::{Fetcher, KeyName, Reads};
use crate::tuning::memory::UNANNOUNCED_BYTES;
use crate::tuning::transaction::{FETCHED_EXCESS_DIVISOR, TRIES_MAX, WAITER_TRIES_MAX};

/// The progress of a transaction that may have to wait for the disk.
///
/// After [`Error::Retry`](crate::Error::Retry), await [`Attempt::ready`] and run the same
/// transaction with the same attempt. One attempt serves any number of transactions in turn. Keep
/// one for each client: on a full disk, what it has seen tells a worker from a producer.
#[derive(Default)]
pub struct Attempt {
    pub(crate) reads: Reads,
    pub(super) retry: RetryState,
    /// Whether the last run asked to be retried.
    is_waiting: bool,
    /// Whether the next run is that retry.
    is_resumed: bool,
}

/// What a transaction waits for other than records, and what it keeps meanwhile.
#[derive(Default)]
pub(crate) struct RetryState {
    tries: u32,
    /// Those of the tries that reading in place would be no remedy for.
    excused_tries: u32,
    /// Whether the run is within [`Txn::gather`](super::Txn::gather).
    pub(super) is_gathering: bool,
    /// How many entries have been asked of each end since the run's first miss.
    pub(super) demands: Demands,
    /// Whether the run is only to find out what a later one will read.
    is_prefetch: bool,
    /// Whether it serves waiters, which no long operation may keep waiting.
    pub(super) breaks_holds: bool,
    /// Whether it serves those of a key that has stalled.
    pub(super) resumes_waiters: bool,
    /// Another transaction's hold on a key that this one changes, or the stall of its waiters.
    pub(super) awaited_hold: Option<EventListener>,
    pub(super) tasks: Tasks,
    pub(super) admission: Admission,
    pub(super) memory: MemoryWait,
}

/// The room in memory that a transaction waits for.
#[derive(Default)]
pub(super) struct MemoryWait {
    /// What must be free before the next try.
    wanted_bytes: usize,
    /// The most that an earlier try has waited for.
    awaited_bytes: usize,
}

impl MemoryWait {
    pub fn want(&mut self, bytes: usize) {
        self.wanted_bytes = self.wanted_bytes.max(bytes);
        self.awaited_bytes = self.awaited_bytes.max(bytes);
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.wanted_bytes > 0
    }

    pub fn has_waited_for(&self, bytes: usize) -> bool {
        bytes <= self.awaited_bytes
    }
}

/// What must happen before the next try.
pub(crate) enum Wait {
    /// Its outcome goes to [`Attempt::finish_task`], with the index.
    Task(usize, Work),
    Hold(EventListener),
    /// A later measurement of the disk than the one of this number.
    Room(u64),
    /// A round of reclaiming that frees what the try has left in a journal of this length. Trying
    /// again sooner would use up each round's room anew, and so never end.
    Round(u64),
    /// These must be loaded.
    Keys(Vec<KeyName>),
    Reads,
}

impl RetryState {
    pub(super) fn tries(&self) -> u32 {
        self.tries
    }

    pub(super) fn is_prefetch(&self) -> bool {
        self.is_prefetch
    }

    /// False for a retry or a prefetch, whose pops are counted by another run.
    pub(super) fn consumes(&self) -> bool {
        self.tries == 0 && !self.is_prefetch
    }

    /// Counts a task that has to start again, so that one which is always interrupted runs in place.
    pub(super) fn count_try(&mut self) {
        self.tries += 1;
    }

    /// Has the next try read in place.
    pub(super) fn stop_retrying(&mut self) {
        self.tries = TRIES_MAX + self.excused_tries;
    }

    #[inline]
    fn is_out_of_tries(&self) -> bool {
        self.tries >= TRIES_MAX + self.excused_tries
    }

    /// Has the next try follow the end of what another is doing with a key.
    pub(super) fn await_other(&mut self, ended: EventListener) -> Error {
        // Waiting while holding another key could deadlock.
        self.tasks = Tasks::default();
        self.awaited_hold = Some(ended);
        Error::Retry
    }

    pub(super) fn must_wait(&self, reads: &Reads) -> bool {
        reads.missed
            || self.tasks.is_leaving()
            || self.awaited_hold.is_some()
            || self.admission.awaited.is_some()
            || self.memory.is_wanted()
    }
}

impl Attempt {
    /// For a run that will be undone, to learn what it reads.
    pub(crate) fn for_prefetch() -> Self {
        Self { retry: RetryState { is_prefetch: true, ..RetryState::default() }, ..Self::default() }
    }

    /// For serving waiters.
    pub(crate) fn for_waiters() -> Self {
        let retry = RetryState { excused_tries: WAITER_TRIES_MAX, ..RetryState::default() };
        Self { retry, ..Self::default() }
    }

    /// Fetches what the last try lacked. With `in_turn` it first waits for memory to keep that in.
    pub(crate) async fn fetch(&mut self, fetcher: &Arc<Fetcher>, in_turn: bool) {
        let mut is_excused = self.reads.drop_overtaken();
        match in_turn {
            true => is_excused |= !self.reads.fetch_in_turn(fetcher).await,
            false => self.reads.fetch(fetcher).await,
        }
        self.retry.excused_tries += u32::from(is_excused && !self.retry.is_out_of_tries());
    }

    /// Whether the last run must be repeated.
    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Whether that is for lack of room on the disk.
    pub(crate) fn awaits_room(&self) -> bool {
        self.retry.admission.awaited.is_some()
    }

    #[inline]
    pub(crate) fn begin(&mut self) {
        // A run that was not preceded by a wait is of another transaction.
        if !std::mem::take(&mut self.is_resumed) && self.is_waiting {
            self.reset();
        }
        // A try that missed may have gone on to wait for a task or a hold, which fetches nothing.
        self.reads.begin_try();
        self.reads.blocking = self.retry.is_out_of_tries();
        self.retry.tasks.begin_try();
        self.retry.memory.wanted_bytes = 0;
        self.retry.admission.begin();
    }

    /// `held_bytes_max` is [`State::held_bytes_max`](super::State::held_bytes_max).
    #[inline]
    pub(crate) fn end(&mut self, failed: bool, held_bytes_max: u64) {
        self.is_waiting = failed && self.retry.must_wait(&self.reads);
        if self.is_waiting { self.prepare_retry(held_bytes_max) } else { self.reset() }
    }

    fn prepare_retry(&mut self, held_bytes_max: u64) {
        let Self { reads, retry, .. } = self;
        retry.demands = Demands::default();
        // Waiting for a hold, a task or room is no try, since reading in place would not help.
        let is_elsewhere = retry.awaited_hold.is_some()
            || retry.admission.awaited.is_some()
            || retry.tasks.is_leaving();
        if is_elsewhere || !reads.missed {
            return;
        }
        retry.tries += 1;
        reads.sort_wants();
        let kept_bytes = reads.kept_bytes();
        if reads.keys.are_too_many()
            || kept_bytes as u64 > held_bytes_max + held_bytes_max / FETCHED_EXCESS_DIVISOR
        {
            retry.stop_retrying();
            reads.clear();
        } else if kept_bytes > UNANNOUNCED_BYTES && !reads.keys.are_many() {
            retry.memory.wanted_bytes += kept_bytes - reads.fetched_bytes();
        }
    }

    /// The memory that the engine will make room for before the next try. An application whose
    /// callers each may want much can have them take turns.
    pub fn wanted_memory_bytes(&self) -> usize {
        self.retry.memory.wanted_bytes
    }

    /// Lets go of what it has fetched and of the keys that it holds, so that nobody waits for this
    /// caller while it waits for its turn. The next try takes them anew.
    pub fn give_way(&mut self) {
        self.reads.clear();
        self.retry.tasks = Tasks::default();
    }

    /// Ends a transaction that will not be run again, and releases what its tries have kept.
    pub fn abandon(&mut self) {
        self.reset();
        (self.is_waiting, self.is_resumed) = (false, false);
    }

    /// Says what to wait for. The next run is then the retry.
    pub(crate) fn take_wait(&mut self) -> Wait {
        self.is_resumed = true;
        // Both are taken, or the one that is not awaited would count against the next try.
        let (room, hold) = (self.retry.admission.awaited.take(), self.retry.awaited_hold.take());
        if hold.is_some() || self.retry.tasks.is_leaving() || room.is_some() {
            // Whoever it waits for may need the grant.
            self.reads.clear();
        }
        if let Some(measurement) = room {
            return self
                .retry
                .admission
                .littered
                .take()
                .map_or(Wait::Room(measurement), Wait::Round);
        }
        match (hold, self.retry.tasks.take_work()) {
            (Some(released), _) => Wait::Hold(released),
            (None, Some((index, work))) => Wait::Task(index, work),
            (None, None) if self.reads.keys.are_many() => {
                Wait::Keys(self.reads.take_missing_keys())
            }
            (None, None) => Wait::Reads,
        }
    }

    pub(crate) fn finish_task(&mut self, index: usize, finished: Finished) {
        self.retry.tasks.finish(index, finished);
    }

    #[inline]
    fn reset(&mut self) {
        self.reads.clear();
        self.retry = RetryState { admission: self.retry.admission.next(), ..RetryState::default() };
    }
}
