//! One run: the lives of an engine on one disk, and the crashes between them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use forebay_engine::batch::Attempt;
use forebay_engine::simulation::{self, Access, Disk, Environment, Operation, SimDisk};
use forebay_engine::{Db, Engine, Error, Options, Result, offline};

use super::command::{Args, Step};
use super::history::History;
use super::life::Life;
use super::reply::Reply;
use super::scenario::{Scenario, Tally};
use super::time::Time;
use super::verbs::{self, DESCRIBE, KEYS};
use super::workload::{Workload, skewed, tiny_options};

const SMALL_DISK_BYTES: u64 = 2 << 20;

pub struct World {
    pub scenario: Scenario,
    pub rng: Rng,
    pub time: Time,
    pub disk: Arc<SimDisk>,
    pub workload: Workload,
    pub history: History,
    pub tally: Tally,
    pub options: Options,
    /// Whether all that the last life wrote is still there.
    cache_survived: bool,
    /// Whether another program has taken all the free space.
    pub is_squeezed: bool,
}

impl World {
    pub fn new(seed: u64, scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(seed);
        let disk = SimDisk::new(rng.u64(..));
        let disk_bytes = (scenario.small_disk && rng.bool()).then_some(SMALL_DISK_BYTES);
        let options = Options { disk_bytes, ..Options::default() };

        if let Some(calls) = scenario.power_cut {
            disk.lose_power(calls);
        }
        let families = if scenario.every_type { verbs::ALL } else { verbs::BASIC };
        Self {
            workload: Workload::new(rng.fork(), families, &scenario),
            history: History::default(),
            time: Time::default(),
            tally: Tally::default(),
            cache_survived: true,
            is_squeezed: false,
            scenario,
            rng,
            disk,
            options,
        }
    }

    pub fn run(&mut self) {
        let mut actions = self.scenario.actions;
        self.relieve_disk();
        while actions > 0 {
            let engine = self.start();
            self.plan_faults(1);
            let ending = Life::new(self, engine).run(&mut actions);
            self.restart(ending.is_err());
        }
        self.relieve_disk();
        self.disk.cancel_faults();
        (self.scenario.lifetime, self.scenario.failures) = (None, false);
        let engine = self.start();
        Life::new(self, engine).empty_the_store();
        self.disk.hold_reads(false);
    }

    /// Opens the store, as often as it takes, and checks what it holds.
    fn start(&mut self) -> Engine {
        loop {
            if self.rng.u8(..3) == 0 {
                self.plan_faults(4);
            }
            let disk_bytes = self.options.disk_bytes;
            self.options =
                Options { disk_bytes, ..tiny_options(&mut self.rng, self.scenario.large) };
            trace!("open with {:?}", self.options);
            let opened = Engine::open_on(self.environment(), self.options.clone());
            match opened.and_then(|engine| Ok((self.inspect(&engine)?, engine))) {
                Ok((found, engine)) => {
                    self.history.recover(self.time.now_ms(), &found, self.cache_survived);
                    self.cache_survived = true;

                    return engine;
                }
                Err(error) => {
                    self.excuse(&error);
                    assert!(matches!(error, Error::Io(_)), "cannot start: {error}");
                    self.tally.crashes_in_recovery += 1;
                    self.restart(true);
                }
            }
        }
    }

    fn environment(&mut self) -> Environment {
        let disk: Arc<dyn Disk> = match &self.scenario.directory {
            Some((path, backend)) => simulation::open(path, *backend, Access::ReadWrite).unwrap(),
            None => self.slow_disk(),
        };
        Environment {
            threads: self.scenario.threads,
            ..self.time.environment(disk, self.rng.u64(..))
        }
    }

    /// Makes writes and syncs take time, and reads wait for the seed. A disk's speed decides
    /// whether clients write the journal themselves.
    fn slow_disk(&mut self) -> Arc<SimDisk> {
        let (time, mut rng, bits) = (self.time.clone(), self.rng.fork(), self.rng.u32(4..14));
        self.disk.on_call(move |operation| {
            if operation != Operation::Read {
                time.elapse(Duration::from_micros(skewed(&mut rng, bits)));
            }
        });
        self.disk.hold_reads(!self.scenario.threads && self.rng.u8(..8) > 0);
        self.disk.clone()
    }

    /// The steps that list each database that is in use.
    pub fn listings(&self) -> Vec<Step> {
        let listing = |db| Step::call(&KEYS, Args::for_db(db));
        Db::all().take(2).map(listing).collect()
    }

    /// The steps that read each key.
    pub fn descriptions(&self) -> Vec<Step> {
        self.workload.keys().map(|key| Step::call(&DESCRIBE, Args::for_key(key))).collect()
    }

    /// Reads everything, and changes nothing.
    fn inspect(&self, engine: &Engine) -> Result<Vec<(Step, Reply)>> {
        let summaries = self
            .workload
            .summaries
            .iter()
            .map(|verb| Step::call(verb, Args::for_db(Db::default())));
        let reads = self.descriptions().into_iter().chain(summaries).chain(self.listings());
        let run = |read: Step| {
            let reply = engine.lock().run(&mut Attempt::default(), |txn| {
                txn.never_retry();
                read.run(txn, &mut Vec::new())
            })?;
            Ok((read, reply))
        };
        reads.map(Step::undone).map(run).collect()
    }

    /// Plans faults that come `sooner` times as early as the scenario says.
    fn plan_faults(&mut self, sooner: u64) {
        let Some(lifetime) = self.scenario.lifetime else {
            return;
        };
        self.disk.cancel_faults();
        let calls = 2 * lifetime / sooner;
        // Reads are many, and crashes between them are all alike.
        match self.rng.u8(..4) {
            0 => self.disk.lose_power(self.rng.u64(..=calls)),
            1 => self.disk.lose_power_at(Operation::Write, self.rng.u64(..=calls / 3)),
            _ => self.disk.lose_power_at(Operation::Sync, self.rng.u64(..=calls / 8)),
        }
        if self.scenario.failures {
            for _ in 0..skewed(&mut self.rng, 4) {
                self.disk.fail(Operation::Read, self.rng.u64(..=calls / 2));
            }
            self.disk.fail(Operation::Write, self.rng.u64(..=calls / 2));
            self.disk.fail(Operation::Sync, self.rng.u64(..=calls / 6));
        }
    }

    /// Replaces the disk with what the next process finds.
    fn restart(&mut self, crashed: bool) {
        // Pending reads would keep the old engine and its disk alive.
        self.disk.hold_reads(false);
        let counts = self.disk.counts();
        self.tally.disk_calls += counts.total();
        self.tally.failures += counts.failures;
        self.tally.crashes += u64::from(crashed);
        let loses_power = self.scenario.directory.is_none()
            && (self.scenario.power_cut.is_some() || self.rng.u8(..3) > 0);
        trace!("restart after {counts:?}, losing power: {loses_power}");
        self.cache_survived &= !loses_power && counts.failures == 0;
        self.disk = if loses_power { self.disk.after_power_loss() } else { self.disk.after_kill() };
        if self.rng.u8(..10) == 0 {
            self.verify();
        }
    }

    /// Has the offline check look at a copy of the files. It counts every record's owners anew.
    fn verify(&self) {
        let copy = tempfile::tempdir().unwrap();
        let files = self.disk.after_kill();
        if files.contents("MANIFEST").is_err() {
            return;
        }
        for file in files.list().unwrap() {
            std::fs::write(copy.path().join(&file.name), files.contents(&file.name).unwrap())
                .unwrap();
        }
        offline::verify(copy.path(), &(), |finding| panic!("{finding:?}")).unwrap();
    }

    pub fn squeeze_disk(&mut self) {
        trace!("another program fills the disk");
        self.is_squeezed = true;
        self.disk.set_capacity(self.disk.used_bytes().min(self.capacity_bytes()));
    }

    pub fn relieve_disk(&mut self) {
        self.is_squeezed = false;
        self.disk.set_capacity(self.capacity_bytes());
    }

    fn capacity_bytes(&self) -> u64 {
        if self.scenario.small_disk && self.options.disk_bytes.is_none() {
            SMALL_DISK_BYTES
        } else {
            1 << 40
        }
    }

    /// Checks that an error has a cause in this scenario.
    pub fn excuse(&mut self, error: &Error) {
        trace!("error: {error}");
        let has_cause = match error {
            Error::Io(_) => self.disk.is_down() || self.disk.counts().failures > 0,
            Error::DiskFull(_) => self.scenario.small_disk,
            _ => false,
        };
        self.tally.refusals += u64::from(!matches!(error, Error::Io(_)));
        assert!(has_cause, "{error}");
    }
}
