//! The actions that stand for the threads and the kernel: the seed picks what runs next.
//!
//! Only what would be awake is run: a task that was woken, and a job that was signalled or whose
//! pause is over. So whatever forgets to wake another shows as a hang.

use std::task::Poll;
use std::time::Duration;

use forebay_engine::Result;
use forebay_engine::simulation::{CommitStep, Job};

use super::Life;
use crate::simulation::clients;
use crate::simulation::task::Task;
use crate::simulation::workload::skewed;

/// How much time passes when all is asleep, and how often before that counts as a hang.
const NAP: Duration = Duration::from_millis(100);
const NAPS_MAX: u32 = 30_000;
const ROUNDS_MAX: u32 = 100_000;

impl Life<'_> {
    pub(super) fn poll_task(&mut self) -> Result<()> {
        let woken = Vec::from_iter((0..self.tasks.len()).filter(|&at| self.tasks[at].is_woken()));
        if let Some(index) = self.world.rng.choice(woken) {
            self.poll(index);
        }
        Ok(())
    }

    pub(super) fn poll(&mut self, index: usize) {
        trace!("poll task {index}");
        let syncs = self.world.disk.counts().syncs;
        let polled = self.tasks[index].poll();
        self.world.tally.inline_batches += u64::from(self.world.disk.counts().syncs > syncs);
        if let Poll::Ready(outcome) = polled {
            self.tasks.remove(index);
            outcome.unwrap_or_else(|error| self.world.excuse(&error));
        }
        self.observe();
    }

    pub(super) fn complete_reads(&mut self) -> Result<()> {
        for _ in 0..=skewed(&mut self.world.rng, 6) {
            if let Some(index) = self.world.rng.choice(0..self.world.disk.pending_reads()) {
                trace!("complete read {index}");
                self.world.disk.complete_read(index);
                self.world.tally.late_reads += 1;
            }
        }
        Ok(())
    }

    pub(super) fn step_job(&mut self) -> Result<()> {
        let due = Vec::from_iter(Job::ALL.into_iter().filter(|&job| self.is_due(job)));
        self.world.rng.choice(due).map_or(Ok(()), |job| self.step(job))
    }

    fn is_due(&self, job: Job) -> bool {
        !self.world.scenario.threads && self.engine.is_due(job)
    }

    fn step(&mut self, job: Job) -> Result<()> {
        trace!("step {job:?}");
        self.world.tally.journal_steps += u64::from(job == Job::Journal);
        self.engine.step(job).map(drop)
    }

    /// Runs one phase of the journal by itself, so that others act and crash between two.
    pub(super) fn step_commit(&mut self) -> Result<()> {
        use CommitStep::{Commit, Complete, Prepare, Submit};
        let step = [Prepare, Submit, Complete, Commit]
            [self.world.rng.usize(..4 - usize::from(self.is_withholding))];
        trace!("step {step:?}");
        self.engine.step_commit(step)
    }

    /// Gives a turn to all that is awake, and says whether there was anything.
    pub(super) fn advance_all(&mut self) -> Result<bool> {
        let mut is_busy = self.tasks.iter().any(Task::is_woken);
        for index in (0..self.tasks.len()).rev() {
            if self.tasks[index].is_woken() {
                self.poll(index);
            }
        }
        is_busy |= self.world.disk.pending_reads() > 0;
        self.complete_reads()?;
        for job in Job::ALL {
            if self.is_due(job) && self.check_alive().is_ok() {
                is_busy = true;
                self.step(job)?;
            }
        }
        Ok(is_busy)
    }

    /// Starts nothing new until every task has ended, which each must do even if the engine fails.
    pub(super) fn finish_tasks(&mut self) -> Result<()> {
        trace!("finish {} tasks", self.tasks.len());
        let (mut rounds, mut naps) = (0, 0);
        while !self.tasks.is_empty() {
            match self.advance_all() {
                Ok(true) => {
                    rounds += 1;
                    // The host of a batch yields until a time has come.
                    self.world.time.elapse(Duration::from_micros(1));
                }
                Ok(false) => {
                    naps += 1;
                    self.nap();
                }
                Err(error) => self.world.excuse(&error),
            }
            assert!(rounds < ROUNDS_MAX && naps < NAPS_MAX, "{} tasks hang", self.tasks.len());
        }
        self.check_alive()
    }

    /// Lets time pass, for tasks that nothing awake can help.
    fn nap(&mut self) {
        let scenario = &self.world.scenario;
        // The sync that comes each second would hide a lost wake-up of the journal.
        assert!(
            scenario.threads || scenario.small_disk,
            "{} tasks wait for nothing",
            self.tasks.len()
        );
        if scenario.threads {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.world.is_squeezed {
            self.world.relieve_disk();
        }
        self.world.time.elapse(NAP);
    }

    /// Waits until all transactions so far are acknowledged.
    pub(super) fn acknowledge_all(&mut self) -> Result<()> {
        let ticket = |life: &Self| life.engine.lock().ticket();
        while !self.engine.is_durable(ticket(self)) {
            let (engine, ticket) = (self.engine.clone(), ticket(self));
            self.tasks.push(Task::new(async move { engine.durable(ticket).await }));
            self.finish_tasks()?;
        }
        self.observe();
        self.world.history.acknowledge(self.log.last());
        Ok(())
    }

    /// Takes a checkpoint, while no task runs.
    pub(super) fn checkpoint_now(&self) -> Result<()> {
        self.engine.block_on(clients::checkpoint(self.engine.clone(), self.log.clone()))
    }

    /// Lets time pass and the background finish.
    pub(super) fn rest(&mut self) -> Result<()> {
        for _ in 0..4 {
            self.world.time.set(self.now_ms() + 3000);
            for rounds in 0.. {
                while self.world.disk.complete_read(0) {}
                let step = |busy, job| self.engine.step(job).map(|more| more | busy);
                if !Job::ALL.into_iter().try_fold(false, step)? {
                    break;
                }
                assert!(rounds < ROUNDS_MAX, "the background never comes to rest");
            }
        }
        Ok(())
    }
}
