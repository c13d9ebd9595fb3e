//! How a life ends, and how the last one checks that nothing is left behind.

use forebay_engine::simulation::Disk;
use forebay_engine::{Db, Result};

use super::Life;
use crate::simulation::command::{Args, Step, Verb};
use crate::simulation::verbs::{DELETE, FLUSH, POP_MANY, queues};

impl Life<'_> {
    /// Closes the engine or leaves it to be killed. If it has failed, every task must learn that.
    pub(super) fn end(&mut self) -> Result<()> {
        self.world.tally.checkpoints += self.figure("checkpoints_total");
        self.world.tally.compactions += self.figure("compactions_total");
        self.world.tally.tasks += self.figure("tasks_total");
        if self.check_alive().is_err() {
            return self.finish_tasks();
        }
        if self.world.rng.bool() {
            trace!("close");
            self.tasks.clear();
            let closed = self.engine.close();
            self.observe();
            closed.map(|()| self.settle_all())?;
        }
        Ok(())
    }

    /// Pops or deletes everything, however full the disk is, and checks that the space returns.
    pub fn empty_the_store(mut self) {
        if self.world.scenario.every_type {
            // This is past any time that the clock has been turned back from.
            self.world.time.set(self.now_ms() + (1 << 32));
            self.rest().unwrap();
            self.call(&queues::AT_REST, Args::for_db(Db::default()));
        }
        for key in Vec::from_iter(self.world.workload.keys().cloned()) {
            let len = |life: &Self| {
                life.engine.lock().run(&mut Default::default(), |txn| {
                    txn.never_retry();
                    txn.list_len(key.db, &key.name)
                })
            };
            while self.world.rng.u8(..20) > 0 && len(&self).is_ok_and(|len| len > 0) {
                self.call(&POP_MANY, Args { count: 50, ..Args::for_key(&key) });
                self.acknowledge_all().unwrap();
            }
            self.call(&DELETE, Args::for_key(&key));
        }
        Db::all().for_each(|db| self.call(&FLUSH, Args::for_db(db)));
        self.acknowledge_all().unwrap();
        self.settle_all();
        self.rest().unwrap();
        for name in ["offloaded_bytes", "spilled_bytes", "release_backlog_keys", "disk_full"] {
            assert_eq!(self.figure(name), 0, "{name}");
        }
        // The reserve, the journal's segment, the next one and the checkpoint.
        let limit = 6 * self.figure("segment_bytes") + (256 << 10);
        let disk = &self.world.disk;
        assert!(disk.used_bytes() <= limit, "space has leaked: {:?}", disk.list());
    }

    /// It cannot be run again by the engine, so it is refused where another would wait for room.
    fn call(&mut self, verb: &'static Verb, args: Args) {
        let step = Step::call(verb, args);
        if let Err(error) = self.log.run_now(&self.engine, &step) {
            self.world.excuse(&error);
            self.rest().unwrap();
            self.log.run_now(&self.engine, &step).unwrap();
        }
    }
}
