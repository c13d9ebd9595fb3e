//! How much work the timers do: after a stop, while idle, and when writers outrun them.

use std::sync::Arc;

use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Db, End, Engine, Options, Policy, Push, Txn};

use crate::simulation::Time;
use crate::store::{elements, push};

fn open(time: &Time, disk: &Arc<SimDisk>) -> Engine {
    let options = Options { segment_bytes: 1 << 20, ..Options::default() };
    Engine::open_on(time.environment(disk.clone(), time.now_ms()), options).unwrap()
}

/// Lets a round's time pass, runs the timers until they would sleep, and counts their steps.
fn run_timers(engine: &Engine, time: &Time) -> usize {
    time.set(time.now_ms() + 200);
    1 + (0..).take_while(|_| engine.step(Job::Timers).unwrap()).count()
}

fn len(engine: &Engine, key: &[u8]) -> u64 {
    engine.transact(|txn| txn.list_len(Db::default(), key)).unwrap()
}

#[test]
fn overdue_jobs_become_ready_at_once_and_in_order() {
    const JOBS: u64 = 4000;
    let mut random = fastrand::Rng::with_seed(1);
    // The last is a stop so short that the first bucket is hardly overdue.
    for (least_ms, spread_ms, stop_ms) in
        [(3_600_000, 1, 4_000_000), (3_600_000, 100_000, 4_000_000), (2100, 4000, 6200)]
    {
        let time = Time::default();
        let engine = open(&time, &SimDisk::new(1));
        let delays = Vec::from_iter((0..JOBS).map(|_| least_ms + random.u64(..spread_ms)));
        let job = |number: usize| format!("{:08} {number:04}", delays[number]);
        let push_all = |txn: &mut Txn| {
            delays.iter().enumerate().try_for_each(|(number, &delay_ms)| {
                let push = Push { end: End::Right, delay_ms, id: None };
                txn.queue_push(Db::default(), b"q", push, [job(number).as_str()]).map(drop)
            })
        };
        engine.transact(push_all).unwrap();
        time.set(time.now_ms() + stop_ms);
        engine.step(Job::Timers).unwrap();
        assert!(len(&engine, b"q") > 0, "delays from {least_ms} over {spread_ms}");
        run_timers(&engine, &time);
        let ready = Vec::from_iter(elements(&engine, b"q").into_iter().map(Result::unwrap));
        assert!(ready.len() as u64 == JOBS && ready.is_sorted());
    }
}

/// Leaves queue `q{n}` with a job that is parked, since `dead{n}` is full or a string.
fn park(engine: &Engine, number: usize) {
    let (db, queue, dead) = (Db::default(), format!("q{number}"), format!("dead{number}"));
    let park = |txn: &mut Txn| {
        if number.is_multiple_of(2) {
            txn.string_set(db, dead.as_bytes(), "in the way".into(), None)?;
        } else {
            txn.queue_configure(db, dead.as_bytes(), &Policy { len_max: 1, ..Policy::default() })?;
            txn.list_push(db, dead.as_bytes(), End::Right, ["older"])?;
        }
        let dead_letter = Some(dead.clone().into());
        let policy = Policy { attempts_max: 1, dead_letter, ..Policy::default() };
        txn.queue_configure(db, queue.as_bytes(), &policy)?;
        txn.list_push(db, queue.as_bytes(), End::Right, ["job"])?;
        let claims = txn.queue_claim(db, queue.as_bytes(), End::Left, 1, 1000)?;
        txn.queue_nack(db, queue.as_bytes(), claims[0].receipt, None)
    };
    assert!(engine.transact(park).unwrap());
}

#[test]
fn parked_jobs_cost_nothing_until_their_way_is_free() {
    let (time, disk, db) = (Time::default(), SimDisk::new(1), Db::default());
    let mut engine = open(&time, &disk);
    (0..200).for_each(|number| park(&engine, number));
    let parked = |engine: &Engine, db: Db, key: &[u8]| {
        engine.transact(|txn| txn.queue_info(db, key)).unwrap().parked
    };
    for life in 0..3 {
        run_timers(&engine, &time);
        assert_eq!(run_timers(&engine, &time), 1);
        let name = |prefix: &str, offset: usize| format!("{prefix}{}", 10 * life + offset);
        let free_three_ways = |txn: &mut Txn| {
            txn.delete(db, name("dead", 0).as_bytes())?;
            txn.list_pop(db, name("dead", 1).as_bytes(), End::Left)?;
            txn.queue_configure(db, name("dead", 3).as_bytes(), &Policy::default())
        };
        engine.transact(free_three_ways).unwrap();
        // The first life ends before the timers have seen the changes, and the second is closed.
        if life == 0 {
            drop(engine);
            engine = open(&time, &disk);
        }
        let steps = run_timers(&engine, &time);
        assert!(life == 0 || steps < 10, "{steps} steps");
        let left = [0, 1, 2, 3].map(|offset| parked(&engine, db, name("q", offset).as_bytes()));
        assert_eq!(left, [0, 0, 1, 0]);
        if life == 1 {
            engine.close().unwrap();
            engine = open(&time, &disk);
        }
    }
    let other = Db::new(1).unwrap();
    engine.transact(|txn| txn.delete(db, b"dead100").and(txn.swap(db, other))).unwrap();
    run_timers(&engine, &time);
    assert_eq!(parked(&engine, other, b"q100"), 0);
}

#[test]
fn a_stranded_job_returns_when_the_key_in_its_way_expires() {
    let (time, db) = (Time::default(), Db::default());
    let engine = open(&time, &SimDisk::new(1));
    push(&engine, b"q", &["job".into()]).unwrap();
    let deadline = time.now_ms() + 1000;
    let strand = |txn: &mut Txn| {
        txn.queue_claim(db, b"q", End::Left, 1, 10)?;
        txn.string_set(db, b"q", "in the way".into(), Some(deadline))
    };
    engine.transact(strand).unwrap();
    run_timers(&engine, &time);
    assert_eq!(engine.transact(|txn| txn.queue_info(db, b"q")).unwrap().parked, 1);
    time.set(deadline);
    run_timers(&engine, &time);
    assert_eq!(len(&engine, b"q"), 1);
}

#[test]
fn expiry_keeps_pace_with_writers_that_get_more_done_in_a_turn() {
    const BATCH: u64 = 500;
    let time = Time::default();
    let engine = open(&time, &SimDisk::new(1));
    for round in 0..20 {
        let deadline = Some(time.now_ms() + 1);
        let set = |txn: &mut Txn, number: u64| {
            let key = (round * BATCH + number).to_string();
            txn.string_set(Db::default(), key.as_bytes(), "v".into(), deadline)
        };
        engine.transact(|txn| (0..BATCH).try_for_each(|number| set(txn, number))).unwrap();
        time.set(time.now_ms() + 2);
        engine.step(Job::Timers).unwrap();
    }
    assert!(engine.stats().expired_keys >= 19 * BATCH);
}
