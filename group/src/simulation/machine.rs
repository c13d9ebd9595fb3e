//! One machine: its disk, its clock, and the process that may be running on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use forebay_engine::Options;
use forebay_engine::replication::Replica;
use forebay_engine::simulation::{Access, Clock, Disk, Environment, Job, SimDisk};
use parking_lot::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep};

use super::ms;
use super::network::{Network, Port};
use crate::peer::Caller;
use crate::{Group, Result, Settings};

pub const SECRET: &[u8] = b"what only the members know";

pub struct Machine {
    pub address: String,
    pub disk: Arc<SimDisk>,
    pub clock: Arc<SkewedClock>,
    pub options: Options,
    pub secret: Vec<u8>,
    pub members: Vec<String>,
    pub process: Option<Process>,
    rng: Rng,
}

pub struct Process {
    pub group: Group,
    port: Port,
    task: JoinHandle<()>,
    /// Why it has ended by itself.
    failure: Arc<Mutex<Option<crate::Error>>>,
}

pub struct SkewedClock {
    started: Instant,
    pub skew_ms: AtomicI64,
}

impl Clock for SkewedClock {
    fn unix_ms(&self) -> u64 {
        let true_ms = 1_800_000_000_000 + self.monotonic().as_millis() as u64;
        true_ms.saturating_add_signed(self.skew_ms.load(Ordering::Relaxed))
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed()
    }
}

impl Machine {
    /// Its sizes are so small that it spills, checkpoints and compacts all the time. They differ
    /// from one machine to the next, as none of them is shared by a group.
    pub fn new(address: String, members: Vec<String>, mut rng: Rng) -> Self {
        let options = Options {
            memory_bytes: rng.u64(96..256) << 10,
            offload_bytes: rng.usize(100..400),
            segment_bytes: 64 << 10 << rng.u32(..2),
            chunk_bytes: 256 << rng.u32(..3),
            ..Options::default()
        };
        let clock = Arc::new(SkewedClock { started: Instant::now(), skew_ms: 0.into() });
        let (disk, secret) = (SimDisk::new(rng.u64(..)), SECRET.into());
        Self { address, disk, clock, options, secret, members, process: None, rng }
    }

    pub fn environment(&mut self) -> Environment {
        let (disk, clock, seed) = (self.disk.clone(), self.clock.clone(), self.rng.u64(..));
        Environment { disk, clock, seed, threads: false, access: Access::ReadWrite }
    }

    pub fn start(&mut self, network: &Arc<Mutex<Network>>) -> Result<()> {
        let replica = Replica::open_on(self.environment(), self.options.clone(), None)?;
        let (port, mut accepted) = Port::listen(network, &self.address);
        let (address, members, secret) =
            (self.address.clone(), self.members.clone(), self.secret.clone());
        let settings =
            Settings { contact: format!("clients of {address}"), address, members, secret };
        let group = Group::new(replica, Caller::new(&settings, Arc::new(port.clone()))?, settings);
        let failure = Arc::<Mutex<_>>::default();
        let (node, disk, rng, ended) =
            (group.clone(), self.disk.clone(), self.rng.fork(), failure.clone());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            let serving = async {
                while let Some(connection) = accepted.recv().await {
                    while let Some(served) = connections.try_join_next() {
                        served.unwrap();
                    }
                    let node = node.clone();
                    connections.spawn(async move { drop(node.serve(connection).await) });
                }
            };
            tokio::select! {
                biased;
                Err(error) = node.run() => *ended.lock() = Some(error),
                () = serving => {}
                () = do_background_work(node.replica(), &disk, rng) => {}
            }
        });
        self.process = Some(Process { group, port, task, failure });
        Ok(())
    }

    /// Ends the process, and goes on with a copy of the disk that nothing of it can touch.
    pub fn stop(&mut self, loses_power: bool) {
        if let Some(process) = self.process.take() {
            process.port.unplug();
            process.task.abort();
        }
        let is_cut = loses_power || self.disk.is_down();
        let next = if is_cut { self.disk.after_power_loss() } else { self.disk.after_kill() };
        std::mem::replace(&mut self.disk, next).lose_power(0);
    }

    /// Ends the process as a signal would, with a last checkpoint if it can take one.
    pub fn close(&mut self) -> Result<()> {
        let closed =
            self.process.as_ref().map_or(Ok(()), |process| process.group.replica().close());
        self.stop(false);
        Ok(closed?)
    }

    pub fn wipe(&mut self) {
        self.stop(true);
        self.disk = SimDisk::new(self.rng.u64(..));
    }

    /// Why the process has ended, if it has by itself.
    pub fn failure(&self) -> Option<String> {
        let process = self.process.as_ref().filter(|process| process.task.is_finished())?;
        Some(process.failure.lock().as_ref().map_or("it has panicked".into(), ToString::to_string))
    }
}

/// Stands in for the engine's threads, which it runs at uneven speeds.
async fn do_background_work(replica: &Replica, disk: &SimDisk, mut rng: Rng) {
    loop {
        sleep(ms(rng.u64(1..4))).await;
        while disk.poll() {}
        let Some(engine) = replica.engine() else { continue };
        let mut jobs = Job::ALL;
        rng.shuffle(&mut jobs);
        for job in jobs {
            // An error has stopped the engine, which the node sees for itself.
            _ = (0..rng.u32(..6)).all(|_| engine.is_due(job) && engine.step(job).is_ok());
        }
    }
}
