//! A store that was written with one memory budget keeps to a much smaller one.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Disk, Job, SimDisk};
use forebay_engine::{Db, Engine, Options, Txn};

use crate::store::{figure, job, open, small_options};

const KEYS: usize = 12_000;

fn with_budget(memory_bytes: u64) -> Options {
    Options { memory_bytes, segment_bytes: 1 << 20, ..small_options() }
}

struct Store {
    disk: Arc<SimDisk>,
    engine: Engine,
    rng: fastrand::Rng,
    model: BTreeMap<usize, Bytes>,
}

impl Store {
    /// Its checkpoint has overridden and vacated slots, and a journal follows it.
    fn filled(memory_bytes: u64) -> Self {
        let disk = SimDisk::new(1);
        let engine = open(&disk, &with_budget(memory_bytes)).unwrap();
        let mut store =
            Self { disk, engine, rng: fastrand::Rng::with_seed(1), model: BTreeMap::new() };
        for step in [1, 7, 11] {
            store.change_every(step);
            store.save();
        }
        store.change_every(13);
        store
    }

    fn change_every(&mut self, step: usize) {
        for numbers in Vec::from_iter((0..KEYS).step_by(step)).chunks(50) {
            for &number in numbers {
                match self.rng.u8(..4) {
                    0 => self.model.remove(&number),
                    _ => self.model.insert(number, job(self.rng.usize(..), 20)),
                };
            }
            let written = self.engine.transact(|txn| {
                numbers.iter().try_for_each(|number| {
                    let name = format!("job:{number}").into_bytes();
                    match self.model.get(number) {
                        Some(value) => txn.string_set(Db::default(), &name, value.into(), None),
                        None => txn.delete(Db::default(), &name).map(drop),
                    }
                })
            });
            written.unwrap();
        }
    }

    fn save(&self) {
        self.engine.block_on(self.engine.checkpoint()).unwrap();
    }

    /// As after `kill -9`.
    fn reopen(self, memory_bytes: u64) -> Self {
        let disk = self.disk.after_kill();
        drop(self.engine);
        Self { engine: open(&disk, &with_budget(memory_bytes)).unwrap(), disk, ..self }
    }

    fn check(&self, budget: u64) {
        let resident = figure(&self.engine, "keyspace_memory_bytes");
        assert!(resident <= budget, "the keys take {resident} bytes");
        assert_eq!(self.engine.stats().keyspace[0].0, self.model.len());
        for number in 0..KEYS {
            let name = format!("job:{number}").into_bytes();
            let value = self.engine.transact(|txn| txn.string_get(Db::default(), &name));
            assert_eq!(value.unwrap().as_ref(), self.model.get(&number), "job {number}");
        }
    }
}

const SMALL: u64 = 128 << 10;
/// With the first all keys are in RAM, and with the second some are in an index already.
const LARGE: [u64; 2] = [16 << 20, 900 << 10];

#[test]
fn a_start_moves_the_keys_that_do_not_fit_to_disk() {
    for large in LARGE {
        let store = Store::filled(large);
        store.save();
        // The first start leaves no checkpoint, so the second has the same to do.
        let mut store = store.reopen(SMALL).reopen(SMALL);
        store.check(SMALL);
        store.change_every(17);
        store.save();
        store.reopen(SMALL).check(SMALL);
    }
}

#[test]
fn the_journal_is_replayed_over_keys_that_the_start_has_moved() {
    Store::filled(LARGE[0]).reopen(SMALL).check(SMALL);
}

#[test]
fn a_running_engine_gives_memory_back() {
    let store = Store::filled(LARGE[0]);
    store.engine.reconfigure(&with_budget(SMALL)).unwrap();
    while Job::ALL.into_iter().fold(false, |busy, job| store.engine.step(job).unwrap() | busy) {}
    store.save();
    store.check(SMALL);
    store.reopen(SMALL).check(SMALL);
}

#[test]
fn a_replay_frees_the_chunks_that_it_replaces() {
    const KEYS: u64 = 10_000;
    let (disk, db) = (SimDisk::new(1), Db::default());
    let options = |memory_bytes| Options { memory_bytes, compression: 0, ..small_options() };
    let name = |number| format!("{:x}", fastrand::Rng::with_seed(number).u128(..)).into_bytes();
    let engine = open(&disk, &Options { segment_bytes: 16 << 20, ..options(256 << 20) }).unwrap();
    for first in (0..KEYS).step_by(100) {
        let set = |txn: &mut Txn, number| txn.string_set(db, &name(number), b"v".into(), None);
        engine.transact(|txn| (first..first + 100).try_for_each(|it| set(txn, it))).unwrap();
    }
    let disk = disk.after_kill();
    drop(engine);

    let engine = open(&disk, &options(SMALL)).unwrap();
    let files = disk.list().unwrap();
    let cold = files.iter().filter(|file| file.name.starts_with("cold-"));
    let (cold_bytes, live_bytes) =
        (cold.map(|it| it.bytes).sum::<u64>(), figure(&engine, "spilled_bytes"));
    assert!(live_bytes > 32 * KEYS && cold_bytes < 4 * live_bytes, "{cold_bytes} for {live_bytes}");
    for number in 0..KEYS {
        assert_eq!(engine.transact(|txn| txn.string_get(db, &name(number))).unwrap().unwrap(), "v");
    }
}
