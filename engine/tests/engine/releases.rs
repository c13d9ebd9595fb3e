//! Releases of all the jobs in a state, in steps between which the queue goes on.

use bytes::Bytes;
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Db, End, Engine, JobState, Options, Push, Txn};

use crate::simulation::Time;
use crate::store::{elements, job, push, small_options};

const JOBS: usize = 1000;
const HOUR_MS: u64 = 3_600_000;

fn open(time: &Time) -> Engine {
    let options = Options { segment_bytes: 1 << 20, ..small_options() };
    Engine::open_on(time.environment(SimDisk::new(1), 1), options).unwrap()
}

/// Returns the count of each step.
fn release(engine: &Engine, state: JobState, mut between: impl FnMut()) -> Vec<u64> {
    let (db, mut counts) = (Db::default(), Vec::new());
    let mut rest = engine.transact(|txn| txn.queue_plan_release(db, b"jobs", state)).unwrap();
    while let Some(release) = rest {
        let count;
        (count, rest) =
            engine.transact(|txn| txn.queue_release_some(db, b"jobs", &release)).unwrap();
        counts.push(count);
        assert!(counts.len() <= JOBS, "it does not end");
        between();
    }
    assert!(counts.len() > 2, "{counts:?}");
    counts
}

fn delay(engine: &Engine, job: &Bytes, delay_ms: u64) {
    let push = Push { end: End::Right, delay_ms, id: None };
    engine.transact(|txn| txn.queue_push(Db::default(), b"jobs", push, [job])).unwrap();
}

fn ready(engine: &Engine) -> Vec<Bytes> {
    elements(engine, b"jobs").into_iter().map(Result::unwrap).collect()
}

#[test]
fn leases_regain_their_order_and_those_that_begin_meanwhile_are_spared() {
    let engine = open(&Time::default());
    let jobs = Vec::from_iter((0..JOBS).map(|number| job(number, 20)));
    let claim = |end| {
        let claim = |txn: &mut Txn| txn.queue_claim(Db::default(), b"jobs", end, 1, HOUR_MS);
        assert_eq!(engine.transact(claim).unwrap().len(), 1);
    };
    push(&engine, b"jobs", &jobs).unwrap();
    (0..JOBS).for_each(|_| claim(End::Left));
    let counts = release(&engine, JobState::Leased, || claim(End::Right));
    assert_eq!(counts.iter().sum::<u64>(), JOBS as u64);
    assert_eq!(ready(&engine), jobs[..JOBS - counts.len()]);
}

#[test]
fn no_delayed_job_is_missed_while_others_come_and_buckets_are_sorted() {
    let (time, other) = (Time::default(), job(JOBS, 20));
    let engine = open(&time);
    let jobs = Vec::from_iter((0..JOBS).map(|number| job(number, 20)));
    // The latest comes first, so the others go to buckets.
    for (number, job) in jobs.iter().enumerate().rev() {
        delay(&engine, job, if number == 0 { 1000 } else { HOUR_MS + number as u64 });
        if number == JOBS - 1 {
            delay(&engine, &other, 500);
        }
    }
    let mut later_ms = Some(time.now_ms() + HOUR_MS - 1000);
    release(&engine, JobState::Delayed, || {
        later_ms.take().into_iter().for_each(|later_ms| time.set(later_ms));
        while Job::ALL.into_iter().any(|job| engine.is_due(job) && engine.step(job).unwrap()) {}
        (0..200).for_each(|_| delay(&engine, &other, 2 * HOUR_MS));
    });
    let ready = ready(&engine);
    assert!(jobs.iter().all(|job| ready.contains(job)));
}
