//! Many more keys than fit in memory, against a plain map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Disk, Job, SimDisk};
use forebay_engine::{Db, End, Engine, Kind, Options, Result, Txn};

use crate::simulation::{Time, scale};
use crate::store::{figure, job, open, small_options};

const NAMES: usize = 3000;

/// A string, or a list of one element.
#[derive(Debug, Clone, PartialEq)]
struct Key {
    kind: Kind,
    value: Bytes,
    deadline: Option<u64>,
}

type Keys = BTreeMap<Vec<u8>, Key>;

struct Run {
    rng: fastrand::Rng,
    disk: Arc<SimDisk>,
    time: Time,
    engine: Engine,
    /// Two databases.
    model: [Keys; 2],
}

fn options() -> Options {
    Options { memory_bytes: 96 << 10, chunk_bytes: 512, ..small_options() }
}

/// Counted IDs with endings, and names that have nothing in common.
fn name(number: usize) -> Vec<u8> {
    match number % 3 {
        0 => format!("job:{}", 99_000 + number),
        1 => format!("job:{}:lock", 99_000 + number),
        _ => format!("{:x}", fastrand::Rng::with_seed(number as u64).u64(..)),
    }
    .into()
}

fn db(index: usize) -> Db {
    Db::new(index).unwrap()
}

fn read(txn: &mut Txn, db: Db, name: &[u8]) -> Result<Option<Key>> {
    let Some(kind) = txn.kind(db, name)? else { return Ok(None) };
    let value = match kind {
        Kind::List => txn.list_get(db, name, 0)?,
        _ => txn.string_get(db, name)?,
    };
    Ok(Some(Key { kind, value: value.unwrap(), deadline: txn.deadline(db, name)?.unwrap() }))
}

fn write(txn: &mut Txn, db: Db, name: &[u8], key: Option<&Key>) -> Result<()> {
    match key {
        Some(Key { kind: Kind::String, value, deadline }) => {
            txn.string_set(db, name, value.into(), *deadline)
        }
        Some(Key { value, deadline, .. }) => {
            txn.delete(db, name)?;
            txn.list_push(db, name, End::Right, [value])?;
            txn.set_deadline(db, name, *deadline).map(drop)
        }
        None => txn.delete(db, name).map(drop),
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let (disk, time) = (SimDisk::new(seed), Time::default());
        let engine = Engine::open_on(time.environment(disk.clone(), seed), options()).unwrap();
        Self { rng: fastrand::Rng::with_seed(seed), disk, time, engine, model: Default::default() }
    }

    fn draw_key(&mut self) -> Option<Key> {
        let rng = &mut self.rng;
        let value = job(rng.usize(..), rng.choice([8, 8, 100, 400]).unwrap());
        let deadline = (rng.u8(..3) == 0).then(|| self.time.now_ms() + rng.u64(1..100_000));
        let kind = if rng.u8(..4) == 0 { Kind::List } else { Kind::String };
        (rng.u8(..4) > 0).then_some(Key { kind, value, deadline })
    }

    /// Reads and rewrites neighbouring or scattered keys in one transaction, which may be undone.
    fn change(&mut self) {
        let (index, first) = (usize::from(self.rng.u8(..5) == 0), self.rng.usize(..NAMES));
        let (count, stride) =
            (self.rng.choice([1, 1, 5, 5, 30, 30, 30, 400]).unwrap(), self.rng.usize(1..3));
        let names = (0..count).map(|step| name((first + step * [1, 101][stride - 1]) % NAMES));
        let changes = Vec::from_iter(names.map(|name| (name, self.draw_key())));
        let (is_undone, model) = (self.rng.u8(..6) == 0, &mut self.model[index]);
        let outcome = self.engine.transact(|txn| {
            for (name, key) in &changes {
                assert_eq!(read(txn, db(index), name)?.as_ref(), model.get(name));
                write(txn, db(index), name, key.as_ref())?;
            }
            if is_undone { Err(forebay_engine::Error::NoSuchKey) } else { Ok(()) }
        });
        assert_eq!(outcome.is_err(), is_undone, "{outcome:?}");
        for (name, key) in changes.into_iter().filter(|_| !is_undone) {
            _ = match key {
                Some(key) => model.insert(name, key),
                None => model.remove(&name),
            };
        }
    }

    fn pass_time(&mut self, ms: u64) {
        let now_ms = self.time.now_ms() + ms;
        self.time.set(now_ms);
        for keys in &mut self.model {
            keys.retain(|_, key| key.deadline.is_none_or(|deadline| deadline >= now_ms));
        }
    }

    fn rest(&mut self) {
        while Job::ALL.into_iter().fold(false, |busy, job| self.engine.step(job).unwrap() | busy) {}
    }

    fn crash(&mut self, options: Options) {
        self.disk = self.disk.after_power_loss();
        let environment = self.time.environment(self.disk.clone(), self.rng.u64(..));
        self.engine = Engine::open_on(environment, options).unwrap();
    }

    /// Scans while other keys come and go, and while keys move between RAM and disk.
    fn scan(&mut self, only_queues: bool) {
        let is_wanted = |key: &Key| !only_queues || key.kind == Kind::List;
        let (mut lasting, mut seen, mut cursor) = (self.model[0].clone(), BTreeSet::new(), 0);
        loop {
            let step = |txn: &mut Txn| {
                let mut found = Vec::new();
                let note = |name: &[u8], kind| found.push((name.to_vec(), kind));
                let scan = if only_queues { Txn::scan_queues } else { Txn::scan };
                scan(txn, db(0), cursor, 60, note).map(|next| (next, found))
            };
            let (next, found) = self.engine.transact(step).unwrap();
            for (name, kind) in found {
                assert_eq!(self.model[0].get(&name).filter(|it| is_wanted(it)).unwrap().kind, kind);
                seen.insert(name);
            }
            assert!(next < 1 << 53, "a cursor must be exact as a double");
            if next == 0 {
                break;
            }
            cursor = next;
            if self.rng.u8(..4) == 0 {
                self.change();
                lasting.retain(|name, key| self.model[0].get(name) == Some(key));
            }
        }
        assert!(lasting.iter().all(|(name, key)| !is_wanted(key) || seen.contains(name)));
    }

    /// Lists the keys, and reads the list after they have changed.
    fn list(&mut self) {
        let mut list = self.engine.transact(|txn| txn.keys(db(0), b"*")).unwrap();
        let (expected, mut names) = (Vec::from_iter(self.model[0].keys().cloned()), Vec::new());
        self.change();
        let mut next = || self.engine.block_on(list.next_batch(500, |it| names.push(it.to_vec())));
        while next().unwrap() {}
        names.sort();
        assert!(names == expected);
    }

    fn check_counts(&mut self) {
        self.rest();
        let stats = self.engine.stats();
        for (index, keys) in self.model.iter().enumerate() {
            let expiring = keys.values().filter(|key| key.deadline.is_some()).count();
            assert_eq!(stats.keyspace[index], (keys.len(), expiring));
            let any = self.engine.transact(|txn| txn.random_key(db(index))).unwrap();
            assert!(any.map_or(keys.is_empty(), |name| keys.contains_key(&name[..])));
        }
        let limit = stats.figure("keyspace_memory_limit_bytes").unwrap();
        assert!(stats.figure("keyspace_memory_bytes").unwrap() <= limit + limit / 8);
    }

    fn act(&mut self) {
        match self.rng.u8(..200) {
            0..4 => self.crash(options()),
            4..6 => self.crash(Options { memory_bytes: 2 << 20, ..options() }),
            6..9 => self.check_counts(),
            9..11 => self.scan(self.rng.clone().bool()),
            11..20 => self.pass_time(2000),
            20..23 => {
                self.engine.transact(|txn| txn.swap(db(0), db(1))).unwrap();
                self.model.swap(0, 1);
            }
            23 => {
                self.engine.transact(|txn| txn.flush(db(1))).unwrap();
                self.model[1].clear();
            }
            24..30 => self.engine.request_checkpoint(),
            30..34 => self.list(),
            34..110 => _ = self.engine.step(self.rng.choice(Job::ALL).unwrap()).unwrap(),
            _ => self.change(),
        }
    }

    /// Empties the store by expiry, by deletion and by a flush, and checks that the disk comes back.
    fn drain(mut self) {
        self.pass_time(200_000);
        self.check_counts();
        let names = Vec::from_iter(std::mem::take(&mut self.model[0]).into_keys());
        for names in names.chunks(20) {
            let delete =
                |txn: &mut Txn| names.iter().try_for_each(|it| write(txn, db(0), it, None));
            self.engine.transact(delete).unwrap();
        }
        self.engine.transact(|txn| txn.flush(db(1))).unwrap();
        self.model[1].clear();
        for _ in 0..3 {
            self.pass_time(3000);
            self.check_counts();
        }
        assert_eq!(["offloaded_bytes", "spilled_bytes"].map(|it| figure(&self.engine, it)), [0; 2]);
        assert!(!self.disk.list().unwrap().iter().any(|file| file.name.starts_with("cold")));
    }
}

#[test]
fn jobs_that_are_taken_in_order_share_their_waits_for_the_disk() {
    const JOBS: usize = 20_000;
    // In the smaller budget the names leave RAM too, and there is little room to read ahead.
    for (memory_bytes, waits_max) in [(1 << 20, JOBS / 4), (8 << 20, JOBS / 150)] {
        let options = Options { memory_bytes, segment_bytes: 1 << 20, ..Options::default() };
        let engine = open(&SimDisk::new(1), &options).unwrap();
        let name = |number: usize| format!("job:{}", 100_000 + number).into_bytes();
        for number in 0..JOBS {
            let (name, value) = (name(number), job(number, 500));
            engine.transact(|txn| txn.list_push(db(0), &name, End::Right, [&value])).unwrap();
        }
        let mut tries = 0;
        for number in 0..JOBS {
            let taken = engine.transact(|txn| {
                tries += 1;
                txn.list_get(db(0), &name(number), 0)
            });
            assert_eq!(taken.unwrap().unwrap(), job(number, 500));
        }
        assert!(tries < JOBS + waits_max, "{tries} tries in {memory_bytes} bytes");
    }
}

#[test]
fn keys_on_disk_behave_as_those_in_ram() {
    for seed in 0..2 * scale() {
        println!("seed {seed}");
        let mut run = Run::new(seed);
        (0..400).for_each(|_| run.act());
        run.crash(options());
        assert!(figure(&run.engine, "keys_on_disk") > 0);
        run.scan(false);
        run.scan(true);
        run.drain();
    }
}
