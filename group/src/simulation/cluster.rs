//! The machines of a test, and the network between them.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use forebay_engine::{Db, End, Engine, Txn};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::sleep;

use super::clients::{JOBS, value};
use super::machine::Machine;
use super::ms;
use super::network::Network;
use crate::{Group, Leadership, Role};

#[derive(Clone)]
pub struct Cluster {
    machines: Arc<Mutex<Vec<Machine>>>,
    pub network: Arc<Mutex<Network>>,
    rng: Arc<Mutex<Rng>>,
    /// The first process that has ended with no fault of its disk to excuse it.
    failure: Arc<Mutex<Option<String>>>,
}

/// A node that takes itself for the leader.
#[derive(Clone)]
pub struct Leader {
    pub index: usize,
    pub term: u64,
    pub group: Group,
    pub engine: Engine,
}

pub fn address(index: usize) -> String {
    format!("node-{index}")
}

impl Cluster {
    /// None of the machines is running yet.
    pub fn new(seed: u64, size: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let members = Vec::from_iter((0..size).map(address));
        let machines =
            members.iter().map(|it| Machine::new(it.clone(), members.clone(), rng.fork()));
        let machines = Arc::new(Mutex::new(machines.collect()));
        let network = Arc::new(Mutex::new(Network::new(rng.fork())));
        Self { machines, network, rng: Arc::new(Mutex::new(rng)), failure: Arc::default() }
    }

    pub fn start(seed: u64, size: usize) -> Self {
        let cluster = Self::new(seed, size);
        cluster.heal();
        cluster
    }

    pub fn rng(&self) -> Rng {
        self.rng.lock().fork()
    }

    pub fn size(&self) -> usize {
        self.machines.lock().len()
    }

    pub fn machine(&self, index: usize) -> MappedMutexGuard<'_, Machine> {
        MutexGuard::map(self.machines.lock(), |machines| &mut machines[index])
    }

    /// Adds a machine that is not running, and is in no group.
    pub fn grow(&self) -> usize {
        let index = self.size();
        let machine = Machine::new(address(index), (0..=index).map(address).collect(), self.rng());
        self.machines.lock().push(machine);
        index
    }

    pub fn group(&self, index: usize) -> Option<Group> {
        self.machine(index).process.as_ref().map(|process| process.group.clone())
    }

    /// Starts a machine unless it is running.
    pub fn boot(&self, index: usize) {
        let mut machine = self.machine(index);
        let started = if machine.process.is_none() { machine.start(&self.network) } else { Ok(()) };
        if let Err(error) = started {
            self.note_failure(&mut machine, error.to_string());
        }
    }

    fn note_failure(&self, machine: &mut Machine, cause: String) {
        if !machine.disk.is_down() && !cause.contains("the disk is full") {
            self.failure.lock().get_or_insert(format!("{} has stopped: {cause}", machine.address));
        }
        machine.stop(false);
    }

    /// Clears away the processes that have ended, and fails if any had no reason to.
    pub fn check_failures(&self) -> Result<(), String> {
        for machine in self.machines.lock().iter_mut() {
            if let Some(cause) = machine.failure() {
                self.note_failure(machine, cause);
            }
        }
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Ends all faults, and starts all machines.
    pub fn heal(&self) {
        _ = self.check_failures();
        self.network.lock().heal();
        for index in 0..self.size() {
            let mut machine = self.machine(index);
            if machine.disk.is_down() {
                machine.stop(true);
            }
            machine.disk.cancel_faults();
            machine.disk.set_capacity(1 << 40);
            drop(machine);
            self.boot(index);
        }
    }

    /// Holds up all traffic between some machines and the others.
    pub fn isolate(&self, side: &[usize]) {
        let others = Vec::from_iter((0..self.size()).filter(|index| !side.contains(index)));
        for (a, b) in
            side.iter().flat_map(|&a| others.iter().map(move |&b| (address(a), address(b))))
        {
            self.network.lock().stalled.extend([(a.clone(), b.clone()), (b, a)]);
        }
    }

    pub fn is_isolated(&self, index: usize) -> bool {
        let own = address(index);
        2 * self.network.lock().stalled.iter().filter(|(from, _)| *from == own).count()
            > self.size()
    }

    /// There can be several during a partition.
    pub fn leaders(&self) -> Vec<Leader> {
        let leader = |index| {
            let group = self.group(index)?;
            let Leadership::Here { term, engine } = group.leadership().borrow().clone() else {
                return None;
            };
            Some(Leader { index, term, group, engine })
        };
        (0..self.size()).filter_map(leader).collect()
    }

    pub fn latest_leader(&self) -> Option<Leader> {
        self.leaders().into_iter().max_by_key(|leader| leader.term)
    }

    /// Waits for a leader with which all of its members are in order.
    pub async fn settled(&self) -> Result<Leader, String> {
        self.wait("a sound group", || self.latest_leader().filter(|leader| self.is_sound(leader)))
            .await
    }

    /// Whether each member has a vote, answers, has a log, and is still the node that it was.
    pub fn is_sound(&self, leader: &Leader) -> bool {
        let (status, replica) = (leader.group.status(), leader.group.replica());
        let is_running = |node| {
            let mut groups = (0..self.size()).filter_map(|index| self.group(index));
            groups.any(|it| {
                Some(it.replica().identity().node) == node && it.replica().progress().is_some()
            })
        };
        replica.note_after(status.committed).is_none()
            && status
                .members
                .iter()
                .all(|it| it.problem.is_none() && it.role != Role::Learner && is_running(it.node))
    }

    pub async fn wait<T>(
        &self,
        what: &str,
        mut look: impl FnMut() -> Option<T>,
    ) -> Result<T, String> {
        for _ in 0..6000 {
            self.check_failures()?;
            match look() {
                Some(found) => return Ok(found),
                None => sleep(ms(10)).await,
            }
        }
        let states = (0..self.size())
            .filter_map(|it| self.group(it))
            .map(|it| (it.replica().progress(), it.status()));
        Err(format!("a minute has passed without {what}: {:#?}", Vec::from_iter(states)))
    }
}

impl Leader {
    /// Pushes the jobs of these names, each in a transaction of its own.
    pub async fn push(&self, names: Range<u64>) -> forebay_engine::Result<()> {
        for name in names {
            let push =
                |txn: &mut Txn| txn.list_push(Db::default(), JOBS, End::Right, [&value(name)]);
            self.engine.transact_async(push).await?;
        }
        Ok(())
    }
}
