//! The actions that give the engine something to do.

use std::sync::Arc;

use forebay_engine::batch::{Attempt, Interest};
use forebay_engine::simulation::Job;
use forebay_engine::{Error, Result};

use super::Life;
use crate::simulation::clients::{self, Blocked, Snapshot};
use crate::simulation::command::{Key, Step};
use crate::simulation::task::Task;
use crate::simulation::verbs::{MOVE, POP, queues};
use crate::simulation::workload::skewed;

const TASKS_MAX: usize = 8;
const SNAPSHOTS_MAX: usize = 2;
/// The family of lists.
pub(super) const LISTS: Option<usize> = Some(0);

impl Life<'_> {
    pub(super) fn start_client(&mut self) -> Result<()> {
        if self.tasks.len() >= TASKS_MAX {
            return self.advance_all().map(drop);
        }
        let (engine, log) = (self.engine.clone(), self.log.clone());
        let task = if self.world.rng.u8(..4) == 0 {
            Task::new(clients::caller(engine, log, self.transaction()))
        } else {
            let steps = (0..=skewed(&mut self.world.rng, 2)).map(|_| self.transaction()).collect();
            Task::new(clients::connection(engine, log, steps, self.world.rng.u8(..10) == 0))
        };
        self.tasks.push(task);
        self.poll(self.tasks.len() - 1);
        Ok(())
    }

    fn transaction(&mut self) -> Step {
        match self.world.scenario.small_disk && self.world.rng.u8(..6) == 0 {
            true => self.world.workload.flood(self.now_ms()),
            false => self.world.workload.transaction(self.now_ms()),
        }
    }

    /// Drops a future wherever it stands.
    pub(super) fn hang_up(&mut self) -> Result<()> {
        if let Some(index) = self.world.rng.choice(0..self.tasks.len()) {
            trace!("task {index} hangs up");
            self.tasks.remove(index);
        }
        Ok(())
    }

    pub(super) fn start_checkpoint(&mut self) -> Result<()> {
        trace!("ask for a checkpoint");
        self.tasks.push(Task::new(clients::checkpoint(self.engine.clone(), self.log.clone())));
        Ok(())
    }

    pub(super) fn block(&mut self) -> Result<()> {
        // The timers' thread could serve it after the last look at the log.
        if self.world.scenario.threads {
            return Ok(());
        }
        let args = self.world.workload.args(LISTS, self.now_ms());
        let (key, verb, interest) = match self.world.scenario.every_type && self.world.rng.bool() {
            true => (queues::key(&args), &queues::CLAIM, Interest::Claim),
            false => (args.key.clone(), if args.flag { &MOVE } else { &POP }, Interest::Pop),
        };
        let step = Step::call(verb, args);
        trace!("block on {step:?}");
        let waiter = Blocked::new(step, self.log.clone());
        let alive = Arc::downgrade(&waiter.alive);
        if self.list_len(&key) == Some(0) {
            self.blocked.push((key.clone(), alive));
        }
        self.engine.lock().run(&mut Attempt::default(), |txn| {
            txn.wait(key.db, &[&key.name], interest, waiter);
            Ok(())
        })
    }

    /// Nobody who began to wait on an empty list is left waiting on one that has elements.
    pub(super) fn check_waiters(&mut self) -> Result<()> {
        self.blocked.retain(|(_, alive)| alive.strong_count() > 0);
        for (key, alive) in &self.blocked {
            let is_owed = self.list_len(key).is_some_and(|len| len > 0) && alive.strong_count() > 0;
            let is_running = self.check_alive().is_ok();
            assert!(!(is_owed && is_running) || self.engine.is_due(Job::Waiters), "on {key:?}");
        }
        Ok(())
    }

    fn list_len(&self, key: &Key) -> Option<u64> {
        self.engine.lock().run(&mut Attempt::default(), |txn| txn.list_len(key.db, &key.name)).ok()
    }

    pub(super) fn take_snapshot(&mut self) -> Result<()> {
        let key = self.world.workload.args(LISTS, self.now_ms()).key;
        trace!("snapshot of {key:?}");
        let snapshot = self.engine.lock().run(&mut Attempt::default(), |txn| {
            txn.never_retry();
            let entries = txn.list_range(key.db, &key.name, 0, -1)?;
            let again = txn.list_range(key.db, &key.name, 0, -1)?;
            let expected = Vec::from_iter(txn.collect(again)?.into_iter().map(|item| item.value));
            Ok(Snapshot { entries, expected: expected.into_iter() })
        });
        self.snapshots.truncate(SNAPSHOTS_MAX - 1);
        match snapshot {
            Err(Error::WrongType) => Ok(()),
            snapshot => snapshot.map(|snapshot| self.snapshots.push(snapshot)),
        }
    }

    pub(super) fn read_snapshot(&mut self) -> Result<()> {
        for snapshot in &mut self.snapshots {
            for error in snapshot.read(skewed(&mut self.world.rng, 10) as usize) {
                self.world.excuse(&error);
            }
        }
        self.snapshots.retain(|snapshot| !snapshot.entries.is_done());
        Ok(())
    }
}
