//! The tasks that a transaction has sent off the lock, as it finds them from one try to the next.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use super::hold::Hold;
use super::steps::Allotment;
use super::{Driver, Name, Steps, Task};
use crate::error::{Error, Result};
use crate::tuning::task::TASKS_MAX;
use crate::txn::Store;

type Erased = Box<dyn Any + Send + Sync>;

/// What came of a task's steps.
pub(crate) struct Finished {
    outcome: Result<Erased>,
    /// The key that it has edited, and the copy that has the edits.
    edited: Option<(Name, Name)>,
    wanted_to_edit: bool,
}

impl From<Error> for Finished {
    fn from(error: Error) -> Self {
        Self { outcome: Err(error), edited: None, wanted_to_edit: false }
    }
}

/// Runs the steps of a task, each as a transaction of the driver's.
pub(crate) type Work = Box<
    dyn FnOnce(Box<dyn Driver>) -> Pin<Box<dyn Future<Output = Finished> + Send>> + Send + Sync,
>;

struct Detached {
    task: Erased,
    hold: Arc<Hold>,
    finished: Option<Finished>,
    /// Whether the present try has asked for it, and whether that try has changed its keys.
    is_claimed: bool,
    is_outdated: bool,
}

#[derive(Default)]
pub(in crate::txn) struct Tasks {
    detached: Vec<Detached>,
    /// Whether the present try ended in order to start a task.
    is_leaving: bool,
    /// That task's index and work.
    work: Option<(usize, Work)>,
}

impl Tasks {
    #[inline]
    pub fn begin_try(&mut self) {
        (self.is_leaving, self.work) = (false, None);
        for detached in &mut self.detached {
            (detached.is_claimed, detached.is_outdated) = (false, false);
        }
    }

    #[inline]
    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// The work to do before the next try, and its index for [`Tasks::finish`].
    pub fn take_work(&mut self) -> Option<(usize, Work)> {
        self.work.take()
    }

    pub fn finish(&mut self, index: usize, finished: Finished) {
        self.detached[index].finished = Some(finished);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.detached.is_empty()
    }

    pub(super) fn has<T: Task>(&self, task: &T) -> bool {
        self.position(task).is_some()
    }

    fn position<T: Task>(&self, task: &T) -> Option<usize> {
        self.detached.iter().position(|it| !it.is_claimed && it.task.downcast_ref() == Some(task))
    }

    pub(super) fn owns(&self, hold: &Arc<Hold>) -> bool {
        self.detached.iter().any(|it| Arc::ptr_eq(&it.hold, hold))
    }

    /// Notes a change to a key that is held, and says whether the hold is one of these.
    pub(super) fn note_change(&mut self, hold: &Arc<Hold>) -> bool {
        let own = self.detached.iter_mut().find(|it| Arc::ptr_eq(&it.hold, hold));
        own.map(|it| it.is_outdated = true).is_some()
    }
}

pub(super) enum Progress<T> {
    /// With the key that it has edited and the copy of that key.
    Done(T, Option<(Name, Name)>),
    /// It cannot leave the lock.
    InPlace,
}

impl Store<'_> {
    /// Finds what a task has done off the lock, or else asks for a retry so that it can run there.
    pub(super) fn detach<T: Task>(&mut self, task: &T) -> Result<Progress<T::Outcome>> {
        // A try that must be repeated anyway may have gone on from a wrong answer.
        if self.must_wait() {
            return Err(Error::Retry);
        }
        if let Some(index) = self.retry.tasks.position(task) {
            let known = &mut self.retry.tasks.detached[index];
            if !known.hold.is_broken() {
                known.is_claimed = true;
                return self.follow(index, task);
            }
            self.retry.tasks.detached.remove(index);
            self.retry.count_try();
        }
        // Tasks come in the same order in every try, so one that has been passed over is obsolete.
        if self.retry.tasks.detached.extract_if(.., |it| !it.is_claimed).count() > 0 {
            self.retry.count_try();
        }
        let index = self.retry.tasks.detached.len();
        if !self.may_retry() || self.retry.breaks_holds || index >= TASKS_MAX {
            return Ok(Progress::InPlace);
        }
        let (hold, erased) = (self.hold(task.keys())?, Box::new(task.clone()));
        let detached =
            Detached { task: erased, hold, finished: None, is_claimed: true, is_outdated: false };
        self.retry.tasks.detached.push(detached);
        if !self.written {
            return self.follow(index, task);
        }
        // The steps see only what is committed. Now that the hold is there, the next try will show
        // whether this transaction changes the keys before it gets here.
        self.retry.tasks.is_leaving = true;
        Err(Error::Retry)
    }

    fn follow<T: Task>(&mut self, index: usize, task: &T) -> Result<Progress<T::Outcome>> {
        let (may_retry, allotment) = (self.may_retry(), self.allotment());
        let Detached { hold, finished, is_outdated, .. } = &mut self.retry.tasks.detached[index];
        match finished {
            _ if *is_outdated => Ok(Progress::InPlace),
            Some(Finished { outcome: Ok(outcome), edited, .. }) => {
                let outcome: &T::Outcome = outcome.downcast_ref().expect("it is of this task");
                let done = Progress::Done(outcome.clone(), edited.clone());
                if self.reader.reads.wants_whole {
                    // Whoever wants it whole copies it. It is not kept for another try as well.
                    *finished = None;
                    self.never_retry();
                }
                Ok(done)
            }
            // A removal must work on a full disk, even if a copy finds no room there.
            Some(Finished { outcome: Err(Error::DiskFull(_)), wanted_to_edit: true, .. }) => {
                Ok(Progress::InPlace)
            }
            Some(Finished { outcome: Err(error), .. }) => Err(error.clone()),
            None if !may_retry => Ok(Progress::InPlace),
            None => {
                let hold = hold.clone();
                self.announce_memory(task.outcome_bytes())?;
                self.retry.tasks.work = Some((index, work(task.clone(), hold, allotment)));
                self.retry.tasks.is_leaving = true;
                self.state.holds.count_task();
                Err(Error::Retry)
            }
        }
    }
}

fn work<T: Task>(task: T, hold: Arc<Hold>, allotment: Allotment) -> Work {
    Box::new(move |mut driver| {
        Box::pin(async move {
            let mut steps = Steps::detached(&mut *driver, hold, allotment);
            let outcome = task.run(&mut steps).await.map(|outcome| Box::new(outcome) as Erased);
            let (wanted_to_edit, edited) = steps.into_edits();
            Finished { outcome, edited, wanted_to_edit }
        })
    })
}
