//! The actions that change what is around the engine: the clocks, its options and the free space.

use std::time::Duration;

use forebay_engine::simulation::Job;
use forebay_engine::{Fsync, Options, Result};

use super::Life;
use crate::simulation::workload::{skewed, tiny_options};

impl Life<'_> {
    pub(super) fn pass_time(&mut self) -> Result<()> {
        let bits = if self.world.rng.u8(..50) == 0 { 32 } else { 11 };
        let now_ms = self.now_ms() + skewed(&mut self.world.rng, bits);
        trace!("the time is {now_ms}");
        self.world.time.set(now_ms);
        Ok(())
    }

    /// After a second, `everysec` has synced too, whatever the wall clock says.
    pub(super) fn pass_a_second(&mut self) -> Result<()> {
        trace!("a second passes");
        self.world.time.elapse(Duration::from_secs(1));
        self.engine.step(Job::Space)?;
        if !self.world.scenario.threads && !self.world.scenario.small_disk {
            self.settle_all();
        }
        Ok(())
    }

    pub(super) fn turn_clock_forward(&mut self) -> Result<()> {
        let now_ms = self.now_ms() + skewed(&mut self.world.rng, 24);
        trace!("the wall clock jumps to {now_ms}");
        self.world.time.jump(now_ms);
        Ok(())
    }

    /// Whether a key that has expired comes back depends on whether the engine had noticed, so
    /// it is made to notice first. A listing would not do, since it passes over the keys on disk.
    pub(super) fn turn_clock_back(&mut self) -> Result<()> {
        for read in self.world.descriptions().into_iter().chain(self.world.listings()) {
            self.log.run_now(&self.engine, &read)?;
        }
        self.checkpoint_now()?;
        let now_ms = self.now_ms() - skewed(&mut self.world.rng, 24);
        trace!("the wall clock goes back to {now_ms}");
        self.world.time.jump(now_ms);
        Ok(())
    }

    /// What a reply promises depends on the options, so none is left waiting across the change.
    pub(super) fn reconfigure(&mut self) -> Result<()> {
        self.acknowledge_all()?;
        let Options { disk_bytes, segment_bytes, .. } = self.world.options;
        self.world.options = Options {
            disk_bytes,
            segment_bytes,
            ..tiny_options(&mut self.world.rng, self.world.scenario.large)
        };
        trace!("reconfigure to {:?}", self.world.options);
        self.was_relaxed |= self.world.options.fsync != Fsync::Always;
        self.engine.reconfigure(&self.world.options)
    }

    pub(super) fn share_disk(&mut self) -> Result<()> {
        // With threads, a call that blocks would wait for good.
        let scenario = &self.world.scenario;
        match scenario.small_disk && !scenario.threads && self.world.rng.u8(..3) == 0 {
            true => self.world.squeeze_disk(),
            false => self.world.relieve_disk(),
        }
        Ok(())
    }
}
