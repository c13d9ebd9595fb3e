//! On a full store a worker's writes go through, on whichever connection, and a producer's do not.

use forebay_engine::batch::{Attempt, Interest, Served, Ticket, Waiter};
use forebay_engine::{Db, End, Fields, Kind, NewId, Options, References, Trim, TrimBound, Txn};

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
fn more_jobs_than_the_workers_room_holds_can_be_in_hand_and_come_back() {
    const JOB_BYTES: usize = 30_000;
    let (mut producer, mut popper) = (Attempt::default(), Attempt::default());
    let rig = full(&mut producer, JOB_BYTES);
    let mut retriers = <[Attempt; 10]>::default();
    for _ in &retriers {
        rig.run(&mut popper, |txn| txn.list_pop(Db::default(), b"jobs", End::Left)).unwrap();
        rig.fill(&mut producer, JOB_BYTES);
    }
    assert!(retriers.iter_mut().all(|retrier| rig.push(retrier, 1, JOB_BYTES)));
}

#[test]
fn producers_that_connect_for_each_job_take_no_room_from_a_worker() {
    for job_bytes in [3000, 10_000] {
        let rig = full(&mut Attempt::default(), job_bytes);
        let mut steps = 0;
        work(&rig, 40, || {
            // By then the worker has used each of its connections.
            steps += 1;
            while steps > 3 && rig.push(&mut Attempt::default(), 1, job_bytes) {}
        });
    }
}

#[test]
fn producers_that_connect_for_each_job_are_refused_at_once_when_consumers_have_stopped() {
    let rig = full(&mut Attempt::default(), 100);
    work(&rig, 20, || {});
    rig.rest(60_000);
    rig.fill(&mut Attempt::default(), 100);
    assert!((0..300).any(|_| !rig.push(&mut Attempt::default(), 1, 100)));
    let before_ms = rig.time.now_ms();
    assert!(!rig.push(&mut Attempt::default(), 1, 100));
    assert_eq!(rig.time.now_ms(), before_ms);
}

#[test]
fn a_producer_that_trims_a_stream_is_no_worker() {
    let (db, mut producer) = (Db::default(), Attempt::default());
    let rig = Rig::new(1, Options { disk_bytes: Some(DISK_BYTES), ..small_options() });
    let event = Fields::new([&b"event"[..], b"added"]);
    for _ in 0..10 {
        rig.run(&mut producer, |txn| {
            Ok(txn.stream_or_create(db, b"events")?.add(NewId::Auto, &event).unwrap())
        });
    }
    rig.fill(&mut producer, 1000);
    let trim = Trim {
        bound: TrimBound::MaxLen(0),
        approximate: false,
        limit: u64::MAX,
        references: References::Keep,
    };
    let pushed = rig.run(&mut producer, |txn| {
        txn.stream_or_create(db, b"events")?.trim(trim)?;
        txn.list_push(db, b"jobs", End::Right, [&job(0, 30_000)])
    });
    assert_eq!(pushed, None);
}

struct BlockedPop;

impl Waiter for BlockedPop {
    fn is_gone(&self) -> bool {
        false
    }

    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served {
        txn.list_pop(Db::default(), key, End::Left).map_or(Served::Failed, |_| Served::Done)
    }

    fn finish(self: Box<Self>, _: Ticket) {}
}

#[test]
fn a_caller_that_was_blocked_when_it_got_its_job_is_a_worker() {
    let (db, mut worker) = (Db::default(), Attempt::default());
    let rig = full(&mut Attempt::default(), 1000);
    let store_result = |worker: &mut Attempt| {
        rig.run(worker, |txn| txn.string_set(db, b"result", (&job(0, 100_000)).into(), None))
    };
    assert_eq!(store_result(&mut worker), None);
    let interest = Interest::Kind(Kind::List);
    rig.run(&mut worker, |txn| Ok(txn.wait(db, &[b"due"], interest, Box::new(BlockedPop))));
    rig.run(&mut Attempt::default(), |txn| {
        txn.list_move(db, b"jobs", End::Left, b"due", End::Left)
    });
    assert_eq!(store_result(&mut worker), Some(()));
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
fn jobs_are_taken_on_one_connection_and_finished_on_another_when_results_have_used_all_room() {
    for (result_bytes, leases) in [(2000, false), (3100, true), (5000, false), (7000, true)] {
        let rig = full(&mut Attempt::default(), 100);
        let (db, [mut worker, mut taker, mut finisher]) =
            (Db::default(), <[Attempt; 3]>::default());
        let mut store_result = |number: usize| {
            rig.run(&mut worker, |txn| txn.list_pop(db, b"jobs", End::Left))?;
            let (name, result) = (number.to_le_bytes(), job(number, result_bytes));
            rig.run(&mut worker, |txn| txn.string_set(db, &name, (&result).into(), None))
        };
        (0..).map_while(&mut store_result).for_each(drop);
        for _ in 0..1500 {
            let is_finished = if leases {
                let claim = |txn: &mut Txn| txn.queue_claim(db, b"jobs", End::Left, 1, 1 << 30);
                let receipt = rig.run(&mut taker, claim).unwrap()[0].receipt;
                rig.run(&mut finisher, |txn| txn.queue_ack(db, b"jobs", receipt))
            } else {
                let take =
                    |txn: &mut Txn| txn.list_move(db, b"jobs", End::Left, b"active", End::Right);
                let job = rig.run(&mut taker, take).unwrap().unwrap();
                rig.run(&mut finisher, |txn| Ok(txn.list_remove(db, b"active", 1, &job)? == 1))
            };
            assert_eq!(is_finished, Some(true));
        }
    }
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

#[test]
fn a_producer_that_also_removes_something_for_each_job_takes_no_room_from_a_worker() {
    let removals: [fn(&mut Txn) -> forebay_engine::Result<()>; 2] = [
        |txn| txn.list_trim(Db::default(), b"log", 0, 999),
        |txn| txn.list_pop(Db::default(), b"log", End::Right).map(drop),
    ];
    for (remove, job_bytes) in removals.into_iter().flat_map(|it| [(it, 300), (it, 3000)]) {
        let (db, mut producer) = (Db::default(), Attempt::default());
        let rig = Rig::new(1, Options { disk_bytes: Some(DISK_BYTES), ..small_options() });
        let log = |producer: &mut Attempt, count| {
            rig.run(producer, |txn| txn.list_push(db, b"log", End::Left, vec![&b"line"[..]; count]))
        };
        log(&mut producer, 1000).unwrap();
        rig.fill(&mut producer, job_bytes);
        work(&rig, 40, || {
            while log(&mut producer, 1).is_some()
                && rig.run(&mut producer, remove).is_some()
                && rig.push(&mut producer, 1, job_bytes)
            {}
        });
    }
}

#[test]
fn a_producer_that_takes_a_token_with_each_job_takes_no_room_from_a_worker() {
    let (db, mut producer) = (Db::default(), Attempt::default());
    let rig = Rig::new(1, Options { disk_bytes: Some(DISK_BYTES), ..small_options() });
    rig.run(&mut producer, |txn| txn.list_push(db, b"tokens", End::Left, vec![&b"t"[..]; 5000]));
    rig.fill(&mut producer, 3000);
    let submit = |txn: &mut Txn| {
        txn.list_pop(db, b"tokens", End::Left)?.expect("there are enough tokens");
        txn.list_push(db, b"later", End::Right, [&job(0, 3000)])
    };
    work(&rig, 40, || while rig.run(&mut producer, submit).is_some() {});
}

#[test]
fn one_transaction_can_pop_all_of_a_full_store() {
    let rig = full(&mut Attempt::default(), 60);
    let len = rig.len();
    let pop = |txn: &mut Txn| txn.list_pop(Db::default(), b"jobs", End::Left).map(drop);
    rig.run(&mut Attempt::default(), |txn| (0..len).try_for_each(|_| pop(txn))).unwrap();
    assert_eq!(rig.len(), 0);
}
