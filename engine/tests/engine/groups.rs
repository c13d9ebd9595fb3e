//! What groups cost, and what groups and rates do when the clock matters.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Controls, Db, End, Engine, Options, Push, Rate, Result, Txn};

use crate::simulation::Time;
use crate::store::{job, small_options};

fn open(time: &Time, disk: &Arc<SimDisk>) -> Engine {
    let options = Options { segment_bytes: 1 << 20, ..small_options() };
    Engine::open_on(time.environment(disk.clone(), time.now_ms()), options).unwrap()
}

/// Pushes to a group of the queue `jobs`.
pub fn push_to(txn: &mut Txn, group: &str, jobs: &[Bytes]) -> Result<bool> {
    let push = Push { end: End::Right, delay_ms: 0, id: None };
    txn.queue_push_with(Db::default(), b"jobs", push, Some(group.as_bytes()), jobs, |_| {})
}

/// Claims and finishes up to `count` jobs of that queue.
pub fn finish(txn: &mut Txn, count: u64) -> Result<Vec<Bytes>> {
    let claims = txn.queue_claim(Db::default(), b"jobs", End::Left, count, 60_000)?;
    txn.queue_ack_all(Db::default(), b"jobs", claims.iter().map(|claim| claim.receipt))?;
    Ok(claims.into_iter().map(|claim| claim.job).collect())
}

#[test]
fn the_backlog_of_one_group_costs_another_only_a_few_reads() {
    let (time, disk) = (Time::default(), SimDisk::new(1));
    let engine = open(&time, &disk);
    for batch in 0..100 {
        let jobs = Vec::from_iter((0..500).map(|number| job(batch * 500 + number, 20)));
        engine.transact(|txn| push_to(txn, "large", &jobs)).unwrap();
        while Job::ALL.into_iter().any(|job| engine.step(job).unwrap()) {}
    }
    engine.close().unwrap();
    let disk = disk.after_kill();
    let engine = open(&time, &disk);
    let before = disk.counts().reads;
    let small = ["first".into(), "second".into()];
    engine.transact(|txn| push_to(txn, "small", &small)).unwrap();
    assert_eq!(engine.transact(|txn| finish(txn, 9)).unwrap(), [job(0, 20), small[0].clone()]);
    assert_eq!(engine.transact(|txn| finish(txn, 9)).unwrap(), [job(1, 20), small[1].clone()]);
    let reads = disk.counts().reads - before;
    // The backlog has thousands of chunks, in a tree of a few levels.
    assert!(reads <= 20, "{reads} reads");
}

#[test]
fn a_group_keeps_its_order_when_the_clock_is_set_back() {
    let time = Time::default();
    let engine = open(&time, &SimDisk::new(1));
    let jobs = Vec::from_iter((0..5).map(|number| job(number, 10)));
    for job in jobs.chunks(1) {
        engine.transact(|txn| push_to(txn, "group", job)).unwrap();
        time.jump(time.now_ms() - 1000);
    }
    jobs.chunks(1).for_each(|job| assert_eq!(engine.transact(|txn| finish(txn, 9)).unwrap(), job));
}

#[test]
fn a_rate_holds_in_every_span_of_its_length() {
    let (time, db) = (Time::default(), Db::default());
    let (engine, start_ms, mut controls) =
        (open(&time, &SimDisk::new(1)), time.now_ms(), Controls::default());
    controls.rate = Rate::new(5, 1000);
    engine.transact(|txn| txn.queue_control(db, b"jobs", &controls)).unwrap();
    engine.transact(|txn| txn.list_push(db, b"jobs", End::Right, ["job"; 20])).unwrap();
    for (at_ms, wanted, given) in [
        (0, 2, 2),
        (900, 9, 3),
        (999, 9, 0),
        (1000, 9, 2),
        (1899, 9, 0),
        (1900, 9, 3),
        (9000, 9, 5),
    ] {
        time.set(start_ms + at_ms);
        assert_eq!(engine.transact(|txn| finish(txn, wanted)).unwrap().len(), given, "at {at_ms}");
    }
}
