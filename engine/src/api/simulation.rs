//! Lets a test decide when each piece of an engine's work happens.

use super::Engine;
use crate::error::Result;
use crate::options::Options;
use crate::runtime::{CommitStep, Environment, Job, recovery};

/// Running on a schedule of one's own. See the [`simulation`](crate::simulation) module.
impl Engine {
    /// Like [`Engine::open`], on any disk and clock.
    pub fn open_on(environment: Environment, options: Options) -> Result<Self> {
        options.validate()?;
        Self::start(recovery::recover(environment, options)?)
    }

    /// Whether a job's thread would be awake: it has been woken, or its pause is over.
    pub fn is_due(&self, job: Job) -> bool {
        self.runtime.is_due(job)
    }

    /// Does one bounded piece of a background job, and says whether it has more to do at once.
    pub fn step(&self, job: Job) -> Result<bool> {
        self.runtime.step(job).map(|pause| pause.is_zero())
    }

    /// Takes the journal's batches one step further. [`Job::Journal`] takes all of the steps.
    pub fn step_commit(&self, step: CommitStep) -> Result<()> {
        self.runtime.step_commit(step)
    }

    /// While this is set, only [`CommitStep::Commit`] makes transactions final. They are still
    /// written and synced.
    pub fn withhold_commits(&self, withholds: bool) {
        self.runtime.withhold_commits(withholds);
    }

    /// Blocks on one of the engine's futures. Without threads they stay pending until the work
    /// that they wait for is stepped, which this does meanwhile.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }
}
