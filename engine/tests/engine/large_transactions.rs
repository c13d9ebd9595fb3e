//! Transactions that are many times the size of memory.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Job, Operation, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Options, Result, Txn};

use crate::store::{elements, figure, job, open, push, small_options};

const JOBS: usize = 4000;

fn jobs() -> Vec<Bytes> {
    (0..JOBS).map(|number| job(number, [150, 150, 700][number % 3])).collect()
}

fn filled(disk: &Arc<SimDisk>) -> Engine {
    let engine = open(disk, &small_options()).unwrap();
    jobs().chunks(20).for_each(|jobs| _ = push(&engine, b"a", jobs).unwrap());
    engine
}

fn contents(engine: &Engine, key: &[u8]) -> Vec<Bytes> {
    elements(engine, key).into_iter().map(Result::unwrap).collect()
}

/// Moves jobs between lists and makes a key for each, and checks the memory on the way.
fn sweep(txn: &mut Txn, count: usize) -> Result<()> {
    let db = Db::default();
    for number in 0..count {
        let job = txn.list_move(db, b"a", End::Left, b"b", End::Right)?.unwrap();
        txn.string_set(db, &job[..12], (&job[..40]).into(), None)?;
        if number % 50 == 0 {
            let stats = txn.stats();
            let held =
                ["keyspace_memory_bytes", "unwritten_bytes"].map(|it| stats.figure(it).unwrap());
            assert!(held[0] + held[1] < small_options().memory_bytes, "{held:?}");
        }
    }
    Ok(())
}

fn assert_swept(engine: &Engine, count: usize) {
    let (jobs, db) = (jobs(), Db::default());
    assert!(contents(engine, b"b") == jobs[..count] && contents(engine, b"a") == jobs[count..]);
    let lists = usize::from(count > 0) + usize::from(count < JOBS);
    assert_eq!(engine.transact(|txn| txn.key_count(db)).unwrap(), lists + count);
    for (number, job) in jobs.iter().enumerate().step_by(37) {
        let found = engine.transact(|txn| txn.string_get(db, &job[..12])).unwrap();
        assert_eq!(found, (number < count).then(|| job.slice(..40)));
    }
}

fn assert_nothing_leaks(engine: &Engine) {
    engine.transact(|txn| txn.flush(Db::default())).unwrap();
    while engine.step(Job::Timers).unwrap() {}
    assert_eq!(["offloaded_bytes", "spilled_bytes"].map(|name| figure(engine, name)), [0, 0]);
}

#[test]
fn one_commits_within_the_budget_and_is_replayed_within_it() {
    let disk = SimDisk::new(1);
    let engine = filled(&disk);
    engine.transact(|txn| sweep(txn, JOBS)).unwrap();
    let replayed = open(&disk.after_power_loss(), &small_options()).unwrap();
    assert!(figure(&replayed, "keyspace_memory_bytes") < small_options().memory_bytes);
    for engine in [engine, replayed] {
        assert_swept(&engine, JOBS);
        assert_nothing_leaks(&engine);
    }
}

#[test]
fn a_large_part_is_undone_by_itself() {
    let disk = SimDisk::new(2);
    let engine = filled(&disk);
    let undone = |txn: &mut Txn, count| {
        let part = |txn: &mut Txn| {
            txn.nested(|txn| sweep(txn, count))?;
            txn.flush(Db::default()).and(Err::<(), _>(Error::NoSuchKey))
        };
        assert!(matches!(txn.nested(part), Err(Error::NoSuchKey)));
    };
    let whole = |txn: &mut Txn| {
        txn.never_retry();
        for count in [1, 600, 3] {
            sweep(txn, count)?;
            undone(txn, 900);
        }
        Ok(())
    };
    let failure = engine.transact(|txn| whole(txn).and(Err::<(), _>(Error::IndexOutOfRange)));
    assert!(matches!(failure, Err(Error::IndexOutOfRange)));
    assert_swept(&engine, 0);

    // A checkpoint that is under way must get the state before the transaction.
    engine.request_checkpoint();
    engine.step(Job::Storage).unwrap();
    engine.transact(whole).unwrap();
    let replayed = open(&disk.after_power_loss(), &small_options()).unwrap();
    while engine.step(Job::Storage).unwrap() {}
    let checkpointed = open(&disk.after_power_loss(), &small_options()).unwrap();
    for engine in [engine, replayed, checkpointed] {
        assert_swept(&engine, 604);
        assert_nothing_leaks(&engine);
    }
}

#[test]
fn a_crash_keeps_all_of_one_or_none() {
    let base = SimDisk::new(3);
    filled(&base).close().unwrap();
    let mut outcomes = Vec::new();
    for writes in (0..).map(|step| step * step * 3) {
        let disk = base.after_kill();
        let engine = open(&disk, &small_options()).unwrap();
        disk.lose_power_at(Operation::Write, writes);
        let outcome = engine.transact(|txn| sweep(txn, 800));
        let engine = open(&disk.after_power_loss(), &Options::default()).unwrap();
        let swept = contents(&engine, b"b").len();
        assert!(swept == 800 || swept == 0 && outcome.is_err());
        assert_swept(&engine, swept);
        outcomes.push(swept);
        if outcome.is_ok() {
            break;
        }
    }
    assert!(outcomes.len() > 5, "{outcomes:?}");
}

#[test]
fn one_that_reads_in_place_takes_records_that_lie_together_in_one_read() {
    const KEYS: usize = 2000;
    let (disk, db) = (SimDisk::new(1), Db::default());
    let name = |number| job(number, 12);
    let engine = open(&disk, &small_options()).unwrap();
    let set =
        |txn: &mut Txn, number| txn.string_set(db, &name(number), (&job(number, 700)).into(), None);
    engine.transact(|txn| (0..KEYS).try_for_each(|number| set(txn, number))).unwrap();
    engine.close().unwrap();
    for order in [Vec::from_iter(0..KEYS), Vec::from_iter((0..KEYS).rev())] {
        let engine = open(&disk, &Options { memory_bytes: 64 << 20, ..small_options() }).unwrap();
        let get = |txn: &mut Txn, number| txn.string_len(db, &name(number)).map(drop);
        engine.transact(|txn| (0..KEYS).try_for_each(|number| get(txn, number))).unwrap();
        let before = disk.counts().reads;
        let get_all = |txn: &mut Txn| {
            txn.never_retry();
            order.iter().map(|&number| txn.string_get(db, &name(number))).collect()
        };
        let values: Vec<_> = engine.transact(get_all).unwrap();
        assert!(values.into_iter().eq(order.iter().map(|&number| Some(job(number, 700)))));
        let reads = disk.counts().reads - before;
        assert!(reads < KEYS as u64 / 5, "{reads} reads");
        engine.close().unwrap();
    }
}
