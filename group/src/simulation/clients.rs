//! Clients that keep to a leader until it fails them, and write down what they see.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use forebay_engine::{Db, End, Result, Txn};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::cluster::{Cluster, Leader};
use super::ms;

pub const JOBS: &[u8] = b"jobs";
/// The names of the jobs that were popped, which each pop adds to.
pub const DONE: &[u8] = b"done";
const LEASED: &[u8] = b"leased";
const LEASE_MS: u64 = 300;
const CLIENTS: u64 = 6;
const REGISTERS: u8 = 3;

/// Steps are numbered in the order in which they happen.
#[derive(Default)]
pub struct History {
    step: i64,
    pub accesses: Vec<Access>,
    pub pushes: Vec<Push>,
    /// The jobs that were delivered, with their places in [`DONE`].
    pub pops: Vec<(u64, u64)>,
    /// The jobs that were leased, with the engine's dates of the start and the end.
    pub leases: Vec<(u64, u64, u64)>,
    /// The engine's dates that writes have shown, with the steps of their calls and returns.
    pub dates: Vec<(u64, i64, i64)>,
    pub terms: BTreeSet<u64>,
    pub acknowledged: usize,
}

/// A read or a write of a register. One that has failed never returns.
#[derive(Debug, Clone)]
pub struct Access {
    pub register: u8,
    pub is_write: bool,
    pub value: Option<u64>,
    pub called: i64,
    pub returned: Option<i64>,
}

/// One transaction's jobs.
pub struct Push {
    pub jobs: Vec<u64>,
    pub called: i64,
    pub returned: Option<i64>,
}

/// A value that says its name, and of which all else follows from that. Most are small, some go to the
/// value log, and a few fill a segment.
pub fn value(name: u64) -> Bytes {
    let mut rng = Rng::with_seed(name);
    let len_max = [70_000, 3000, 3000, 3000].get(rng.usize(..40)).copied().unwrap_or(500);
    let mut bytes = vec![0; rng.usize(8..len_max)];
    rng.fill(&mut bytes);
    bytes[..8].copy_from_slice(&name.to_le_bytes());
    bytes.into()
}

/// The name of a value, or `u64::MAX` if it is not what was stored.
pub fn name_of(bytes: &[u8]) -> u64 {
    let name = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    if bytes.len() == 8 || value(name) == bytes { name } else { u64::MAX }
}

pub struct Clients {
    tasks: JoinSet<()>,
    history: Arc<Mutex<History>>,
    is_over: Arc<AtomicBool>,
}

struct Client {
    cluster: Cluster,
    history: Arc<Mutex<History>>,
    rng: Rng,
    leader: Option<Leader>,
    next_name: u64,
}

impl Clients {
    /// With `is_quiet` they use only the registers, so that no timer ever has to write.
    pub fn start(cluster: &Cluster, is_quiet: bool) -> Self {
        let (mut tasks, history, is_over) =
            (JoinSet::new(), Arc::default(), Arc::<AtomicBool>::default());
        for number in 0..CLIENTS {
            let (cluster, history, is_over) =
                (cluster.clone(), Arc::clone(&history), is_over.clone());
            let mut client = Client {
                rng: cluster.rng(),
                cluster,
                history,
                leader: None,
                next_name: number << 32,
            };
            tasks.spawn(async move {
                while !is_over.load(Ordering::Relaxed) {
                    sleep(ms(client.rng.u64(1..60))).await;
                    // One only reads, so nothing but a check can keep it from a deposed leader.
                    match number {
                        0 => client.read().await,
                        _ if is_quiet => client.write_to_majority().await,
                        _ => client.act().await,
                    }
                }
            });
        }
        Self { tasks, history, is_over }
    }

    pub async fn stop(self) -> History {
        self.is_over.store(true, Ordering::Relaxed);
        self.tasks.join_all().await;
        std::mem::take(&mut self.history.lock())
    }
}

impl Client {
    async fn act(&mut self) {
        match self.rng.u8(..20) {
            0..3 => self.read().await,
            3..6 => self.write().await,
            6..11 => self.push().await,
            11..15 => self.pop().await,
            15..17 => self.lease().await,
            _ => self.churn().await,
        }
    }

    /// As a client would that is on the majority's side of any partition.
    async fn write_to_majority(&mut self) {
        let is_connected = |leader: &Leader| !self.cluster.is_isolated(leader.index);
        self.leader = self.cluster.latest_leader().filter(is_connected);
        if self.leader.is_some() {
            self.write().await;
        }
    }

    fn name(&mut self) -> u64 {
        self.next_name += 1;
        self.next_name
    }

    /// Returns the step of the call, and with an acknowledgement the step of that.
    async fn run<T>(
        &mut self,
        transaction: impl FnMut(&mut Txn) -> Result<T>,
    ) -> (i64, Option<(T, i64)>) {
        let step = |history: &Mutex<History>| {
            let mut history = history.lock();
            history.step += 1;
            history.step
        };
        let called = step(&self.history);
        let Some(leader) = self.leader.take().or_else(|| self.rng.choice(self.cluster.leaders()))
        else {
            return (called, None);
        };
        let outcome =
            timeout(ms(self.rng.u64(200..1500)), leader.engine.transact_async(transaction)).await;
        let Ok(Ok(outcome)) = outcome else { return (called, None) };
        self.history.lock().terms.insert(leader.term);
        self.history.lock().acknowledged += 1;
        self.leader = Some(leader);
        (called, Some((outcome, step(&self.history))))
    }

    async fn read(&mut self) {
        let register = self.rng.u8(..REGISTERS);
        if let (called, Some((value, returned))) =
            self.run(|txn| txn.string_get(Db::default(), &[register])).await
        {
            let (value, returned) = (value.map(|it| name_of(&it)), Some(returned));
            self.history.lock().accesses.push(Access {
                register,
                is_write: false,
                value,
                called,
                returned,
            });
        }
    }

    async fn write(&mut self) {
        let (register, name) = (self.rng.u8(..REGISTERS), self.name());
        let set = |txn: &mut Txn| {
            txn.string_set(Db::default(), &[register], (&value(name)).into(), None)
                .map(|()| txn.now_ms())
        };
        let (called, outcome) = self.run(set).await;
        let (history, returned) =
            (&mut *self.history.lock(), outcome.map(|(_, returned)| returned));
        history.accesses.push(Access {
            register,
            is_write: true,
            value: Some(name),
            called,
            returned,
        });
        history.dates.extend(outcome.map(|(date, returned)| (date, called, returned)));
    }

    /// Now and then the transaction is larger than the memory of any node.
    async fn push(&mut self) {
        let count = if self.rng.u8(..60) == 0 { 300 } else { self.rng.usize(1..4) };
        let jobs = Vec::from_iter((0..count).map(|_| self.name()));
        let push = |txn: &mut Txn| {
            jobs.iter().try_for_each(|&job| {
                txn.list_push(Db::default(), JOBS, End::Right, [&value(job)]).map(drop)
            })
        };
        let (called, outcome) = self.run(push).await;
        self.history.lock().pushes.push(Push { jobs, called, returned: outcome.map(|(_, it)| it) });
    }

    async fn pop(&mut self) {
        let count = self.rng.usize(1..18);
        let pop = |txn: &mut Txn| {
            let mut pops = Vec::new();
            while pops.len() < count
                && let Some(job) = txn.list_pop(Db::default(), JOBS, End::Left)?
            {
                let name = name_of(&job);
                pops.push((
                    name,
                    txn.list_push(Db::default(), DONE, End::Right, [&name.to_le_bytes()])? - 1,
                ));
            }
            Ok(pops)
        };
        let pops = self.run(pop).await.1.map_or(Vec::new(), |(pops, _)| pops);
        self.history.lock().pops.extend(pops);
    }

    /// Most leases are left to run out, so that their jobs are leased again.
    async fn lease(&mut self) {
        let (name, db) = (self.name(), Db::default());
        let claim = |txn: &mut Txn| {
            let claims = txn.queue_claim(db, LEASED, End::Left, 1, LEASE_MS)?;
            if claims.is_empty() {
                txn.list_push(db, LEASED, End::Right, [&value(name)])?;
            }
            Ok(claims.first().map(|claim| (name_of(&claim.job), claim.receipt, txn.now_ms())))
        };
        if let Some((Some((job, receipt, date)), _)) = self.run(claim).await.1 {
            self.history.lock().leases.push((job, date, date + LEASE_MS));
            if self.rng.u8(..3) == 0 {
                self.run(|txn| txn.queue_ack(db, LEASED, receipt)).await;
            }
        }
    }

    /// Work that only the comparison of the nodes checks: keys that expire, that are shared, that go to
    /// the trash, and values that are taken back.
    async fn churn(&mut self) {
        let (choice, name, db) = (self.rng.u8(..10), self.name(), Db::default());
        let (key, ttl_ms) = (format!("key:{}", self.rng.u16(..400)), self.rng.u64(1..20_000));
        let (key, value) = (key.as_bytes(), value(name));
        self.run(|txn| match choice {
            0..4 => txn.string_set(db, key, (&value).into(), Some(txn.now_ms() + ttl_ms)),
            4..7 => txn.hash_set(db, b"hash", [(key, &value)]).map(drop),
            7 => txn.copy(db, JOBS, db, b"copy", true).map(drop),
            8 => txn.delete(db, if ttl_ms % 8 == 0 { b"hash" } else { b"copy" }).map(drop),
            _ => {
                txn.list_push(db, JOBS, End::Right, [&value; 4])?;
                Err(forebay_engine::Error::NoSuchKey)
            }
        })
        .await;
    }
}
