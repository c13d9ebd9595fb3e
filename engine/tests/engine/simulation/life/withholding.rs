//! A stretch in which batches are written and synced but not committed, as when the other nodes of
//! a group do not answer. Nothing may get ahead of the committed watermark.

use forebay_engine::Result;

use super::work::LISTS;
use super::{Action, Life};
use crate::simulation::command::Step;
use crate::simulation::verbs::PUSH;

impl<'a> Life<'a> {
    /// The actions that neither commit nor wait for a commit.
    const UNCOMMITTED: [(usize, Action<'a>); 8] = [
        (10, Self::start_client),
        (8, Self::poll_task),
        (4, Self::complete_reads),
        (16, Self::step_job),
        (2, Self::step_commit),
        (1, Self::start_checkpoint),
        (1, Self::hang_up),
        (2, Self::pass_time),
    ];

    pub(super) fn withhold_commits(&mut self) -> Result<()> {
        if self.world.scenario.threads {
            return Ok(());
        }
        // Earlier work has every right to be checkpointed and freed, so it is finished first.
        self.tasks.clear();
        if self.world.scenario.small_disk {
            // What these keep from being freed, a full disk could free at any moment.
            self.snapshots.clear();
        }
        self.checkpoint_now()?;
        self.rest()?;
        self.observe();
        trace!("withhold commits");
        self.engine.withhold_commits(true);
        self.is_withholding = true;
        // Any checkpoint that begins after this write holds it.
        let push = Step::call(&PUSH, self.world.workload.args(LISTS, self.now_ms()));
        let outcome = self.log.run_now(&self.engine, &push);
        self.observe();
        if self.uncommitted.is_some() {
            self.world.tally.withheld_writes += 1;
            let (choices, before) = (self.weigh(&Self::UNCOMMITTED), self.progress());
            for _ in 0..self.world.rng.u8(..100) {
                self.act(&choices);
                assert_eq!(self.progress(), before, "the store is ahead of the commit");
            }
        }
        trace!("commit again");
        (self.is_withholding, self.uncommitted) = (false, None);
        self.engine.withhold_commits(false);
        // The commit alone must wake all that waited for it.
        outcome.and(self.finish_tasks())
    }

    fn progress(&self) -> [u64; 2] {
        ["checkpoints_total", "segments_freed_total"].map(|name| self.figure(name))
    }
}
