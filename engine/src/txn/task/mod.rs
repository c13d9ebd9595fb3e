//! Operations that read or change very many entries.
//!
//! A [`Task`] is written once, as a series of short [`Steps`]. With little to do it runs inside the
//! transaction that asks for it. Otherwise that transaction holds the task's keys against writers
//! and is undone, and each step becomes a transaction of its own, which misses and is retried like
//! any other. Those steps change only the scratch space, so a crash among them changes nothing.
//! Then the first transaction runs again and finds the outcome, and the copy that the task has
//! edited takes the original's place.
//!
//! A transaction that cannot be retried, or that has already changed the task's keys, runs all the
//! steps itself.

mod detached;
mod hold;
mod resumable;
mod steps;

pub(crate) use hold::is_task_key;

use std::task::{Context, Poll, Waker};

use bytes::Bytes;

pub(super) use detached::Tasks;
pub(crate) use detached::{Finished, Work};
pub(crate) use hold::Held;
pub(super) use hold::Holds;
pub(crate) use resumable::Resumable;
pub(crate) use steps::{Driver, StepFuture, Steps};

use self::detached::Progress;
use super::Store;
use super::gate::tree_bytes;
use crate::error::{Error, Result};
use crate::keyspace::{Handle, Space};
use crate::sequence::Sequence;
use crate::tuning::task::{
    CHUNK_BYTES_PER_STEP_ENTRY, QUICK_MISSES, QUICK_STEPS, STEP_ENTRIES, TRIES_PER_HALVING,
    WARM_FACTOR,
};

/// A key as a task knows it. A [`Handle`] is good for one step only.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Name {
    pub space: Space,
    pub key: Bytes,
}

/// Work whose outcome follows from its own fields and from the keys that it holds. A transaction
/// that runs again recognises its task by those fields.
pub(crate) trait Task: Clone + PartialEq + Send + Sync + 'static {
    type Outcome: Clone + Send + Sync + 'static;

    /// Whether it mostly goes through all that its keys hold.
    const READS_WHOLE_KEYS: bool = false;

    fn keys(&self) -> Vec<Held>;

    /// About how much memory its outcome takes, if that can be more than its buffers.
    fn outcome_bytes(&self) -> usize {
        0
    }

    /// It may edit one of its keys, and must await nothing but `steps`.
    fn run(&self, steps: &mut Steps) -> impl Future<Output = Result<Self::Outcome>> + Send;
}

impl Store<'_> {
    pub(crate) fn name(&self, handle: Handle) -> Name {
        Name { space: handle.space, key: Bytes::copy_from_slice(self.name_of(handle)) }
    }

    /// A key that a task holds or has made.
    pub(crate) fn named(&mut self, name: &Name) -> Result<Handle> {
        self.find(name.space, &name.key)?.ok_or(Error::NoSuchKey)
    }

    /// How many entries one step should change. A step that keeps missing gets fewer, so that it
    /// ends before it would have to read in place.
    pub(crate) fn step_len(&self) -> u64 {
        let halvings = if self.may_retry() { self.retry.tries() / TRIES_PER_HALVING } else { 0 };
        (self.full_step_len() >> halvings).max(1)
    }

    /// The same for a step that has not missed.
    #[inline]
    pub(crate) fn full_step_len(&self) -> u64 {
        let entries = self.state.options.chunk_bytes as u64 / CHUNK_BYTES_PER_STEP_ENTRY;
        entries.clamp(*STEP_ENTRIES.start(), *STEP_ENTRIES.end())
    }

    /// The most entries that an operation should change in one go.
    #[inline]
    pub(crate) fn quick_len(&self) -> u64 {
        QUICK_STEPS * self.full_step_len()
    }

    /// Whether work that could be done in one go should be a task instead: it is long, or it has
    /// missed and is too long to be repeated until all that it needs is there.
    #[inline]
    pub(crate) fn should_leave(&self, entries: u64) -> bool {
        entries > self.full_step_len()
            && match self.retry.tries() {
                0 => entries > WARM_FACTOR * self.quick_len(),
                1..QUICK_MISSES => entries > self.quick_len(),
                _ => true,
            }
    }

    /// How much the misses so far would fetch.
    pub(crate) fn wanted_bytes(&self) -> usize {
        self.reader.reads.needed_bytes()
    }

    /// Whether there is no room on disk for what is only convenient.
    pub(crate) fn is_short_of_disk(&self) -> bool {
        self.state.is_short_of_disk()
    }

    /// Runs work that may be left for later. If it misses, that is `None` instead of a retry.
    pub(crate) fn unless_missing<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        let before = (self.reader.reads.missed, self.reader.reads.is_unanswered);
        match work(self) {
            Err(Error::Retry)
                if self.retry.awaited_hold.is_none() && !self.retry.memory.is_wanted() =>
            {
                (self.reader.reads.missed, self.reader.reads.is_unanswered) = before;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// Runs work within the transaction. `None` means that it has missed so often that it should
    /// leave the lock.
    #[inline]
    pub(crate) fn try_here<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.retry.tries() < QUICK_MISSES {
            true => work(self).map(Some),
            false => self.unless_missing(|store| store.nested(work)),
        }
    }

    /// Runs a task that has about `entries` to go through.
    pub(crate) fn run_task<T: Task>(&mut self, task: &T, entries: u64) -> Result<T::Outcome> {
        if entries <= self.quick_len()
            && !self.retry.tasks.has(task)
            && let Some(outcome) = self.try_here(|store| store.run_steps(task))?
        {
            return Ok(outcome);
        }
        self.run_long_task(task)
    }

    fn run_long_task<T: Task>(&mut self, task: &T) -> Result<T::Outcome> {
        match self.detach(task)? {
            Progress::Done(outcome, None) => Ok(outcome),
            Progress::Done(outcome, Some((original, copy))) => {
                let (handle, copy) = (self.named(&original)?, self.named(&copy)?);
                let replacement = self.replace_key(copy, original.space, &original.key)?;
                assert_eq!(replacement, handle, "the caller's handle stays good");
                Ok(outcome)
            }
            Progress::InPlace => {
                if T::READS_WHOLE_KEYS && self.may_retry() {
                    self.fetch_whole(task.keys())?;
                }
                // Starting over at each miss would take quadratic time.
                self.never_retry();
                self.run_steps(task)
            }
        }
    }

    /// Asks for a retry until all that these keys hold is in memory, if it fits there.
    fn fetch_whole(&mut self, keys: Vec<Held>) -> Result<()> {
        let mut room_bytes = self.reply_limit();
        for key in keys {
            let Held::Key(Name { space, key }) = key else { continue };
            let Some(handle) = self.find(space, &key)? else { continue };
            let parts = self.keyspace().slot(handle.place).as_open().object.parts();
            for (part, summary) in (0..).zip(Vec::from_iter(parts.iter().map(Sequence::summary))) {
                if let Some(left_bytes) = room_bytes.checked_sub(tree_bytes(summary)) {
                    room_bytes = left_bytes;
                    self.expect(handle, part, 0..summary.count, true);
                }
            }
        }
        self.reader.demand_expected()
    }

    /// Gives a key of the scratch space a name, and removes any key that had it.
    pub(crate) fn replace_key(
        &mut self,
        scratch: Handle,
        space: Space,
        key: &[u8],
    ) -> Result<Handle> {
        self.peek(space, key)?.map_or(Ok(()), |old| self.destroy(old))?;
        if !self.retry.tasks.is_empty() {
            self.measure_adoption(scratch);
        }
        self.rename_object(scratch, space, key)
    }

    fn run_steps<T: Task>(&mut self, task: &T) -> Result<T::Outcome> {
        self.announce_memory(task.outcome_bytes())?;
        let mut steps = Steps::within(self);
        let running = std::pin::pin!(task.run(&mut steps));
        match running.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => unreachable!("steps within a transaction never wait"),
        }
    }
}
