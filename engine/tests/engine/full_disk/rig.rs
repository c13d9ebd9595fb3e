//! A small store whose clients wait as the server's connections do, while time passes.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use forebay_engine::batch::Attempt;
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Options, Result, Txn};

use crate::simulation::Time;
use crate::store::job;

pub const DISK_BYTES: u64 = 2 << 20;
const STEP_MS: u64 = 50;
/// Every transaction must have its answer within this many steps.
const STEPS_MAX: u32 = 5000;

pub struct Rig {
    pub disk: Arc<SimDisk>,
    pub engine: Engine,
    pub time: Time,
    pub options: Options,
    /// Whether another program takes all space as soon as it is free.
    pub is_squeezed: bool,
}

impl Rig {
    /// Without a disk budget, it is the disk itself that is small.
    pub fn new(seed: u64, options: Options) -> Self {
        let (disk, time) = (SimDisk::new(seed), Time::default());
        if options.disk_bytes.is_none() {
            disk.set_capacity(DISK_BYTES);
        }
        let engine =
            Engine::open_on(time.environment(disk.clone(), seed), options.clone()).unwrap();
        Self { disk, engine, time, options, is_squeezed: false }
    }

    pub fn lose_power(&mut self) {
        self.disk = self.disk.after_power_loss();
        self.time.set(self.time.now_ms() + 1);
        let environment = self.time.environment(self.disk.clone(), self.time.now_ms());
        self.engine = Engine::open_on(environment, self.options.clone()).unwrap();
    }

    /// Steps the jobs that are due. Time passes faster if there are none.
    pub fn step(&self) {
        let due = Vec::from_iter(Job::ALL.into_iter().filter(|&job| self.engine.is_due(job)));
        self.time.set(self.time.now_ms() + if due.is_empty() { STEP_MS } else { 1 });
        for job in due {
            self.engine.step(job).unwrap();
            if self.is_squeezed {
                self.disk.set_capacity(self.disk.used_bytes());
            }
        }
    }

    pub fn rest(&self, millis: u64) {
        let end_ms = self.time.now_ms() + millis;
        while self.time.now_ms() < end_ms {
            self.step();
        }
    }

    pub fn wait<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        for _ in 0..STEPS_MAX {
            match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                std::task::Poll::Ready(outcome) => return outcome,
                std::task::Poll::Pending => self.step(),
            }
        }
        panic!("no answer");
    }

    /// Runs a client's transaction until its reply may leave. `None` if the disk is too full.
    pub fn run<T>(
        &self,
        client: &mut Attempt,
        mut transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> Option<T> {
        let outcome = self.wait(async {
            loop {
                let mut session = self.engine.lock();
                let (outcome, ticket) = (session.run(client, &mut transaction), session.finish());
                match outcome {
                    Err(Error::Retry) => client.ready(&self.engine).await,
                    outcome => return self.engine.durable(ticket).await.and(outcome),
                }
            }
        });
        match outcome {
            Err(Error::DiskFull(_)) => None,
            outcome => Some(outcome.unwrap()),
        }
    }

    /// Pushes `count` jobs at once to the list `jobs`, and says whether that was admitted.
    pub fn push(&self, client: &mut Attempt, count: usize, job_bytes: usize) -> bool {
        let jobs = vec![job(fastrand::Rng::with_seed(self.len()).usize(..), job_bytes); count];
        self.run(client, |txn| txn.list_push(Db::default(), b"jobs", End::Right, &jobs)).is_some()
    }

    /// Pushes until that is refused.
    pub fn fill(&self, client: &mut Attempt, job_bytes: usize) {
        while self.push(client, 1 + 8000 / job_bytes, job_bytes) {}
    }

    /// The length of the list `jobs`. A read is never refused.
    pub fn len(&self) -> u64 {
        self.run(&mut Attempt::default(), |txn| txn.list_len(Db::default(), b"jobs")).unwrap()
    }
}
