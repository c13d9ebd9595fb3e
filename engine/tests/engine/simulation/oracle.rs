//! What says how a transaction should have answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use forebay_engine::batch::Attempt;
use forebay_engine::simulation::{Access, Disk, Environment, SimDisk};
use forebay_engine::{Engine, Options};

use super::command::Step;
use super::model::Model;
use super::reply::Reply;

/// A clock that moves only when it is set.
#[derive(Clone)]
pub struct Time(Arc<AtomicU64>);

impl Default for Time {
    fn default() -> Self {
        Self(Arc::new(AtomicU64::new(1_800_000_000_000)))
    }
}

impl Time {
    pub fn now_ms(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, now_ms: u64) {
        self.0.store(now_ms, Ordering::SeqCst);
    }

    /// Surroundings with this clock and no threads.
    pub fn environment(&self, disk: Arc<dyn Disk>, seed: u64) -> Environment {
        let time = self.clone();
        let clock = Arc::new(move || time.now_ms());
        Environment { disk, clock, seed, threads: false, access: Access::ReadWrite }
    }
}

pub enum Oracle {
    Model(Model),
    /// An engine that never spills, writes, fails or restarts.
    Twin(Engine, Time),
}

impl Oracle {
    pub fn twin() -> Self {
        let options = Options {
            memory_bytes: 1 << 40,
            offload_bytes: 1 << 20,
            segment_bytes: 1 << 30,
            ..Options::default()
        };
        let time = Time::default();
        let engine = Engine::open_on(time.environment(SimDisk::new(0), 0), options);
        Self::Twin(engine.unwrap(), time)
    }

    pub fn run(&mut self, now_ms: u64, step: &Step) -> Reply {
        match self {
            Self::Model(model) => {
                model.now_ms = now_ms;
                step.run_on_model(model)
            }
            Self::Twin(engine, time) => {
                time.set(now_ms);
                let outcome = engine.lock().run(&mut Attempt::default(), |txn| {
                    txn.never_retry();
                    step.run(txn)
                });
                outcome.unwrap()
            }
        }
    }
}
