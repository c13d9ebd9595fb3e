//! On a full store a worker's writes go through, on whichever connection, and a producer's do not.

use forebay_engine::batch::Attempt;
use forebay_engine::{Db, End, Options};

use super::rig::{DISK_BYTES, Rig};
use crate::store::{figure, job, small_options};

fn full(producer: &mut Attempt, job_bytes: usize) -> Rig {
    let rig = Rig::new(1, Options { disk_bytes: Some(DISK_BYTES), ..small_options() });
    rig.fill(producer, job_bytes);
    rig
}

#[test]
fn a_refused_value_is_not_written_and_its_producer_does_not_wait() {
    let mut producer = Attempt::default();
    let rig = full(&mut producer, 30_000);
    rig.rest(3000);
    rig.fill(&mut producer, 30_000);
    let state = || (rig.time.now_ms(), figure(&rig.engine, "disk_written_bytes_total"));
    let before = state();
    assert!((0..200).all(|_| !rig.push(&mut producer, 3, 30_000)));
    assert_eq!(state(), before);
    assert_eq!(figure(&rig.engine, "unwritten_bytes"), 0);
}

/// Pops on one connection, keeps the job on a second and retries it on a third, with `meanwhile`
/// between any two steps.
fn work(rig: &Rig, jobs: u64, mut meanwhile: impl FnMut()) {
    let (db, [mut popper, mut keeper, mut retrier]) = (Db::default(), <[Attempt; 3]>::default());
    for number in 0..jobs {
        let job =
            rig.run(&mut popper, |txn| txn.list_pop(db, b"jobs", End::Left)).unwrap().unwrap();
        meanwhile();
        rig.run(&mut keeper, |txn| txn.hash_set(db, b"held", [(&b"job"[..], &job)])).unwrap();
        meanwhile();
        if number % 2 == 0 {
            assert!(rig.push(&mut retrier, 1, job.len() + 100), "retry {number} was refused");
            meanwhile();
        }
        rig.run(&mut keeper, |txn| txn.delete(db, b"held")).unwrap();
    }
}

#[test]
fn producers_that_keep_trying_take_no_room_from_a_worker() {
    for job_bytes in [100, 3000, 30_000] {
        let mut producers = <[Attempt; 3]>::default();
        let rig = full(&mut producers[0], job_bytes);
        let mut turn = 0;
        work(&rig, 60, || {
            turn += 1;
            while rig.push(&mut producers[turn % 3], 1, job_bytes) {}
        });
    }
}

#[test]
fn a_worker_drains_a_store_that_is_far_over_a_lowered_budget() {
    let mut producer = Attempt::default();
    let rig = full(&mut producer, 10_000);
    rig.engine.reconfigure(&Options { disk_bytes: Some(1 << 20), ..rig.options.clone() }).unwrap();
    work(&rig, rig.len(), || {});
}

#[test]
fn results_that_outgrow_their_jobs_are_refused_until_some_are_deleted_or_there_is_more_room() {
    let rig = full(&mut Attempt::default(), 1000);
    let (db, mut worker, mut finished) = (Db::default(), Attempt::default(), 0usize);
    let mut work_until_refused = || {
        let before = finished;
        while rig
            .run(&mut worker, |txn| {
                txn.list_pop(db, b"jobs", End::Left)?;
                txn.list_push(db, b"results", End::Right, [&job(finished, 6000)])
            })
            .is_some()
        {
            finished += 1;
        }
        finished - before
    };
    let len = rig.len();
    let done = work_until_refused();
    assert!(done >= 15 && rig.len() == len - done as u64, "{done}");
    rig.run(&mut Attempt::default(), |txn| txn.delete(db, b"results")).unwrap();
    assert!(work_until_refused() >= 15);
    rig.engine.reconfigure(&Options { disk_bytes: Some(3 << 20), ..rig.options.clone() }).unwrap();
    assert!(work_until_refused() >= 100);
}

#[test]
fn a_budget_that_is_set_later_holds_as_much_as_one_at_the_start() {
    const BUDGET_BYTES: u64 = 8 << 20;
    let options = |disk_bytes| Options { disk_bytes: Some(disk_bytes), ..Options::default() };
    let filled = |first_bytes| {
        let rig = Rig::new(1, Options { segment_bytes: 2 << 20, ..options(first_bytes) });
        assert!(rig.push(&mut Attempt::default(), 1, 20_000));
        rig.engine.reconfigure(&options(BUDGET_BYTES)).unwrap();
        rig.fill(&mut Attempt::default(), 20_000);
        assert!(rig.disk.used_bytes() <= BUDGET_BYTES);
        (figure(&rig.engine, "segment_bytes"), rig.len())
    };
    let (segment_bytes, len) = filled(BUDGET_BYTES);
    assert!(len * 20_000 > BUDGET_BYTES * 2 / 3);
    for first_bytes in [1 << 30, 1 << 20] {
        let later = filled(first_bytes);
        assert!(later.0 == segment_bytes && later.1.abs_diff(len) < len / 20, "{later:?} {len}");
    }
}
