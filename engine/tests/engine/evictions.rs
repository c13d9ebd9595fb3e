//! What it costs to keep keys in the index: bytes written, disk space, and the size of a step.

use std::sync::Arc;

use forebay_engine::simulation::{Disk, Job, SimDisk};
use forebay_engine::{Db, Engine, KeyList, Options, Txn, Watch};

use crate::simulation::Time;
use crate::store::{figure, job};

const AMPLE: u64 = 64 << 20;
const SMALL: u64 = 1 << 20;
const DAY_MS: u64 = 86_400_000;

fn options(memory_bytes: u64) -> Options {
    Options { memory_bytes, segment_bytes: 256 << 10, chunk_bytes: 1024, ..Options::default() }
}

fn random_name(number: usize) -> Vec<u8> {
    format!("job:{:x}", fastrand::Rng::with_seed(number as u64).u128(..)).into()
}

/// All such names are in one group of the index.
fn name_after_a_tenant(number: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(number as u64);
    format!("tenant:1234567890:{}", String::from_iter((0..20).map(|_| rng.char('g'..='z')))).into()
}

struct Store {
    disk: Arc<SimDisk>,
    time: Time,
    engine: Engine,
}

impl Store {
    fn new(memory_bytes: u64) -> Self {
        let (disk, time) = (SimDisk::new(1), Time::default());
        let engine = Engine::open_on(time.environment(disk.clone(), 1), options(memory_bytes));
        Self { disk, time, engine: engine.unwrap() }
    }

    /// As after `kill -9`, and with this much free space if that is given.
    fn reopen(self, memory_bytes: u64, free_bytes: Option<u64>) -> Self {
        let (disk, time) = (self.disk.after_kill(), self.time);
        free_bytes.inspect(|free| disk.set_capacity(disk.used_bytes() + free));
        let engine = Engine::open_on(time.environment(disk.clone(), 2), options(memory_bytes));
        Self { disk, time, engine: engine.unwrap() }
    }

    fn rest(&self) {
        while Job::ALL.into_iter().fold(false, |busy, job| self.engine.step(job).unwrap() | busy) {}
    }

    fn rest_but(&self, stopped: Job) {
        let jobs = || Job::ALL.into_iter().filter(|&job| job != stopped);
        while jobs().fold(false, |busy, job| self.engine.step(job).unwrap() | busy) {}
    }

    fn may_reply(&self) -> bool {
        let ticket = self.engine.lock().finish();
        self.engine.is_durable(ticket)
    }

    fn save(&self) {
        self.engine.block_on(self.engine.checkpoint()).unwrap();
    }

    /// Sets keys, with deadlines in no order within the next day or with none.
    fn set(&self, names: impl Iterator<Item = Vec<u8>>, expire: bool) {
        let mut rng = fastrand::Rng::with_seed(self.time.now_ms());
        let mut deadline = || expire.then(|| self.time.now_ms() + rng.u64(1000..DAY_MS));
        for keys in Vec::from_iter(names.map(|name| (name, deadline()))).chunks(20) {
            let set = |txn: &mut Txn| {
                keys.iter().try_for_each(|(name, deadline)| {
                    txn.string_set(Db::default(), name, b"value".into(), *deadline)
                })
            };
            self.engine.transact(set).unwrap();
        }
    }

    /// How many keys there are, and how many of them have a deadline.
    fn counts(&self) -> (usize, usize) {
        self.engine.stats().keyspace[0]
    }

    fn expire_all(&self) {
        self.time.set(self.time.now_ms() + DAY_MS);
        self.rest();
        assert_eq!(self.counts(), (0, 0));
    }

    fn figure(&self, name: &str) -> u64 {
        figure(&self.engine, name)
    }
}

#[test]
fn a_start_writes_each_key_that_does_not_fit_about_twice() {
    const KEYS: usize = 30_000;
    for (name, expire) in [(random_name as fn(_) -> _, true), (name_after_a_tenant, false)] {
        // The second time there is an index, and the keys in RAM have other deadlines than it.
        for memory_bytes in [AMPLE, 3 * SMALL] {
            let store = Store::new(memory_bytes);
            for _ in 0..2 {
                store.set((0..KEYS).map(name), expire);
                store.time.set(store.time.now_ms() + 1);
            }
            store.engine.close().unwrap();
            let data_bytes = store.figure("checkpoint_bytes") + store.figure("spilled_bytes");
            let store = store.reopen(SMALL / 2, None);
            let written_bytes = store.figure("disk_written_bytes_total");
            println!("{written_bytes} of {data_bytes} bytes");
            assert!(written_bytes < data_bytes * if expire { 4 } else { 3 });
            assert_eq!(store.counts(), (KEYS, if expire { KEYS } else { 0 }));
            expire.then(|| store.expire_all());
        }
    }
}

#[test]
fn deadlines_in_no_order_and_a_tenant_in_the_names_add_little_to_what_is_written() {
    const KEYS: usize = 40_000;
    let written_per_name_byte = |name: fn(usize) -> Vec<u8>, expire| {
        let store = Store::new(SMALL);
        store.set((0..KEYS).map(name), expire);
        assert!(store.figure("keys_on_disk") > KEYS as u64 / 2);
        let written_bytes = store.figure("disk_written_bytes_total");
        expire.then(|| store.expire_all());
        written_bytes as usize / KEYS / name(0).len()
    };
    let plain = written_per_name_byte(random_name, false);
    let expiring = written_per_name_byte(random_name, true);
    let of_tenant = written_per_name_byte(name_after_a_tenant, false);
    println!("{plain}, {expiring}, {of_tenant}");
    assert!(expiring < 3 * plain && of_tenant < 3 * plain / 2);
}

#[test]
fn moving_keys_to_a_disk_with_little_room_leaves_them_free_to_be_deleted() {
    const KEYS: usize = 20_000;
    for (memory_bytes, free_bytes) in
        [(2 * SMALL, 0), (SMALL, 0), (SMALL, 1 << 20), (SMALL, 2 << 20)]
    {
        let store = Store::new(AMPLE);
        store.set((0..KEYS / 2).map(random_name), true);
        store.save();
        store.set((KEYS / 2..KEYS).map(random_name), true);
        let store = store.reopen(memory_bytes, Some(free_bytes + (1 << 20)));
        store.rest();
        assert_eq!(store.counts(), (KEYS, KEYS));
        for names in Vec::from_iter((0..KEYS).map(random_name)).chunks(50) {
            let delete = |txn: &mut Txn| {
                names.iter().try_for_each(|name| txn.delete(Db::default(), name).map(drop))
            };
            store.engine.transact(delete).unwrap();
        }
        store.rest();
        assert_eq!(store.counts(), (0, 0));
    }
}

#[test]
fn steps_through_long_names_are_bounded_by_their_bytes() {
    const KEYS: usize = 100;
    let store = Store::new(2 * SMALL);
    store.set((0..KEYS).map(|number| job(number, 50_000).into()), true);
    assert!(store.figure("keys_on_disk") > KEYS as u64 / 2);
    let (mut cursor, mut seen) = (None, 0);
    while cursor != Some(0) {
        let step = |txn: &mut Txn| {
            let mut count = 0;
            let next = txn.scan(Db::default(), cursor.unwrap_or(0), 5000, |_, _| count += 1)?;
            Ok((next, count))
        };
        let (next, count) = store.engine.transact(step).unwrap();
        assert!(count <= 6, "{count} names in a step");
        (cursor, seen) = (Some(next), seen + count);
    }
    assert!(seen >= KEYS);

    store.time.set(store.time.now_ms() + DAY_MS);
    while let (before @ 1.., _) = store.counts() {
        Job::ALL.into_iter().for_each(|job| _ = store.engine.step(job).unwrap());
        assert!(before - store.counts().0 <= 6);
        assert!(store.figure("keyspace_memory_bytes") <= 2 * SMALL);
    }
}

#[test]
fn a_random_key_is_found_without_a_walk_through_the_expired_ones() {
    let store = Store::new(AMPLE);
    store.set((0..30_000).map(random_name), true);
    store.save();
    store.time.set(store.time.now_ms() + DAY_MS);
    let store = store.reopen(SMALL, None);
    let random_key = || store.engine.transact(|txn| txn.random_key(Db::default())).unwrap();
    let before = store.figure("disk_read_bytes_total");
    assert!(random_key().is_some());
    assert!(store.figure("disk_read_bytes_total") - before < store.figure("spilled_bytes") / 8);
    store.set([b"live".to_vec()].into_iter(), false);
    assert_eq!(random_key().unwrap(), "live");
}

#[test]
fn lists_of_keys_that_wait_for_their_readers_keep_the_names_on_disk() {
    const KEYS: usize = 3000;
    let store = Store::new(SMALL);
    store.set((0..KEYS).map(random_name), false);
    assert_eq!(store.figure("keys_on_disk"), 0);
    let list = || store.engine.transact(|txn| txn.keys(Db::default(), b"*")).unwrap();
    let before = store.figure("disk_written_bytes_total");
    let lists: Vec<KeyList> = std::iter::repeat_with(list).take(10).collect();
    store.engine.transact(|txn| txn.flush(Db::default())).unwrap();
    store.rest();
    store.save();
    assert!(store.figure("disk_written_bytes_total") - before > 10 * 16 * KEYS as u64);
    assert_eq!(store.figure("spilled_bytes"), 0);

    for mut list in lists {
        let mut names = Vec::new();
        let mut next =
            || store.engine.block_on(list.next_batch(4096, |it| names.push(it.to_vec())));
        while next().unwrap() {}
        assert!(names.into_iter().eq((0..KEYS).map(random_name)));
    }
}

#[test]
fn a_flush_or_a_swap_breaks_only_the_watches_of_keys_that_exist() {
    let (first, second) = (Db::default(), Db::new(1).unwrap());
    let store = Store::new(SMALL / 4);
    let watch = |db, name: &[u8]| {
        let watch = Watch::default();
        let add = |txn: &mut Txn| {
            txn.watch(db, name, &watch);
            Ok(())
        };
        store.engine.transact(add).map(|()| watch).unwrap()
    };
    let intact = |watches: &[Watch]| {
        let look = |txn: &mut Txn| Ok(Vec::from_iter(watches.iter().map(|it| txn.is_intact(it))));
        store.engine.transact(look).unwrap()
    };
    store.set((0..5000).map(random_name), false);
    let watches = [
        watch(first, b"missing"),
        watch(second, b"missing"),
        watch(first, &random_name(0)),
        watch(second, &random_name(1)),
    ];
    store.set((5000..10_000).map(random_name), false);
    store.engine.transact(|txn| txn.swap(first, second)).unwrap();
    assert_eq!(intact(&watches), [true, true, false, false]);
    store.engine.transact(|txn| txn.flush(second)).unwrap();
    assert_eq!(intact(&watches[..2]), [true, true]);
}

#[test]
fn a_burst_of_expiry_waits_for_evictions_instead_of_holding_replies() {
    let store = Store::new(SMALL);
    store.set((0..30_000).map(random_name), true);
    store.rest();
    store.save();
    store.time.set(store.time.now_ms() + DAY_MS);
    while store.counts().0 > 0 {
        let before = store.counts();
        store.time.set(store.time.now_ms() + 100);
        while store.engine.step(Job::Timers).unwrap() {}
        store.engine.step(Job::Journal).unwrap();
        while store.engine.step(Job::Cold).unwrap() {}
        assert!(store.counts() < before);
        assert!(store.may_reply());
        store.rest_but(Job::Timers);
    }
}

#[test]
fn a_lower_budget_holds_no_reply_and_is_reached_under_writes() {
    let store = Store::new(AMPLE);
    store.set((0..30_000).map(random_name), false);
    store.save();
    store.engine.reconfigure(&options(SMALL)).unwrap();
    while store.figure("keys_on_disk") == 0 {
        store.engine.step(Job::Evictor).unwrap();
        store.engine.step(Job::Cold).unwrap();
        assert!(store.may_reply());
    }
    assert!(store.figure("keyspace_memory_bytes") > 2 * SMALL);
    store.set((30_000..90_000).map(random_name), false);
    assert!(store.figure("keyspace_memory_bytes") <= SMALL);
}

#[test]
fn damage_to_the_index_keeps_only_the_keys_there_from_expiring() {
    const KEYS: usize = 10_000;
    let store = Store::new(AMPLE);
    store.set((0..KEYS).map(random_name), true);
    store.save();
    let store = store.reopen(SMALL / 2, None);
    store.engine.close().unwrap();
    let mut most_left = 0;
    for file in store.disk.list().unwrap().iter().filter(|file| file.name.starts_with("cold")) {
        let (disk, time) = (store.disk.after_kill(), Time::default());
        disk.flip(&file.name, disk.contents(&file.name).unwrap().len() as u64 / 2, 1).unwrap();
        time.set(store.time.now_ms() + DAY_MS);
        let engine = Engine::open_on(time.environment(disk.clone(), 3), options(SMALL)).unwrap();
        let damaged = Store { disk, time, engine };
        damaged.rest();
        most_left = most_left.max(damaged.counts().0);
    }
    assert!((1..KEYS / 20).contains(&most_left), "{most_left} keys are left");
}
