//! The simplest kind of task: one step on one key, repeated until it says that it is done.

use super::{Held, Name, Steps, Task};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::tuning::task::QUICK_STEPS;
use crate::txn::Store;

/// The progress of some work on a key. A step that fails is undone, with its changes to `self`.
pub(crate) trait Resumable: Clone + PartialEq + Send + Sync + 'static {
    /// Goes through about [`Store::step_len`] more entries, and says whether that was all.
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool>;

    /// Whether the next step may change the key.
    fn edits(&self) -> bool {
        true
    }
}

#[derive(Clone, PartialEq)]
struct Repeated<R> {
    name: Name,
    start: R,
}

impl<R: Resumable> Task for Repeated<R> {
    type Outcome = R;

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.name.clone())]
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<R> {
        let (mut progress, mut is_done) = (self.start.clone(), false);
        while !is_done {
            let step = |store: &mut Store, handle| {
                let mut next = progress.clone();
                next.step(store, handle).map(|is_done| (next, is_done))
            };
            (progress, is_done) = match progress.edits() {
                true => steps.edit(&self.name, step).await?,
                false => steps.with(&self.name, step).await?,
            };
        }
        Ok(progress)
    }
}

impl Store<'_> {
    /// Does work of unknown size: at once if a few steps finish it, and otherwise as a task.
    pub(crate) fn finish<R: Resumable>(&mut self, handle: Handle, start: R) -> Result<R> {
        let tasks = &self.retry.tasks;
        let task = || Repeated { name: self.name(handle), start: start.clone() };
        if tasks.is_empty() || !tasks.has(&task()) {
            self.open_savepoint();
            let quick = self.try_here(|store| {
                let (mut progress, mut steps) = (start.clone(), 0);
                while !progress.step(store, handle)? {
                    steps += 1;
                    if steps > QUICK_STEPS && store.may_retry() {
                        return Ok(None);
                    }
                }
                Ok(Some(progress))
            });
            self.close_savepoint(matches!(quick, Ok(Some(Some(_)))));
            if let Some(progress) = quick?.flatten() {
                return Ok(progress);
            }
        }
        self.finish_long(handle, start)
    }

    /// Does work that is known to be long.
    pub(crate) fn finish_long<R: Resumable>(&mut self, handle: Handle, start: R) -> Result<R> {
        self.run_long_task(&Repeated { name: self.name(handle), start })
    }
}
