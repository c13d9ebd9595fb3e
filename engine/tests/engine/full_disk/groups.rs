//! Grouped pushes are new work, and all that a worker or an operator does to drain them is not.

use bytes::Bytes;
use forebay_engine::batch::Attempt;
use forebay_engine::{Controls, Db, End, Lease, Rate, Txn};

use super::rig::Rig;
use crate::groups::push_to;
use crate::store::{job, small_options};

#[test]
fn a_store_that_is_full_of_groups_is_resumed_and_drained_in_order() {
    const JOB_BYTES: usize = 1000;
    let (mut rig, db) = (Rig::new(1, small_options()), Db::default());
    let (producer, worker) = (&mut Attempt::default(), &mut Attempt::default());
    let mut controls = Controls::default();
    (controls.is_paused, controls.rate) = (true, Rate::new(1 << 20, 50));
    rig.run(producer, |txn| txn.queue_control(db, b"jobs", &controls)).unwrap();
    let is_admitted = |&number: &usize| {
        let group = format!("{:0100}", number % 7);
        rig.run(producer, |txn| push_to(txn, &group, &[job(number, JOB_BYTES)])).is_some()
    };
    let pushed = (0..).take_while(is_admitted).count();
    assert!(pushed > 500, "only {pushed} jobs fit");

    rig.lose_power();
    controls.is_paused = false;
    rig.run(worker, |txn| txn.queue_control(db, b"jobs", &controls)).expect("a resumption");
    let lease = Lease { end: End::Left, count: 1, lease_ms: 1 << 30, holder: Some(&[b'w'; 64]) };
    let claim = |txn: &mut Txn| txn.queue_claim_with::<Bytes>(db, b"jobs", lease);
    for number in 0..pushed {
        let first = rig.run(worker, claim).expect("a claim").remove(0);
        let fail = |txn: &mut Txn| {
            txn.queue_nack_with(db, b"jobs", first.receipt, None, Some(&[b'r'; 600]))
        };
        assert_eq!(rig.run(worker, fail), Some(true));
        let second = rig.run(worker, claim).expect("a second claim").remove(0);
        assert!(second.job == job(number, JOB_BYTES) && second.attempt == 2);
        assert_eq!(rig.run(worker, |txn| txn.queue_ack(db, b"jobs", second.receipt)), Some(true));
    }
    assert_eq!(rig.len(), 0);
}

#[test]
fn a_full_store_admits_pauses_but_not_so_many_that_it_cannot_be_drained() {
    let (rig, db) = (Rig::new(1, small_options()), Db::default());
    let producer = &mut Attempt::default();
    rig.fill(producer, 1000);
    let pause = |client: &mut Attempt, key: &[u8], is_paused| {
        let mut controls = Controls::default();
        controls.is_paused = is_paused;
        rig.run(client, |txn| txn.queue_control(db, key, &controls)).is_some()
    };
    assert!(pause(producer, b"jobs", true) && pause(&mut Attempt::default(), b"other", true));
    // Each comes from a new caller, as with the tool.
    let is_refused = |number| !pause(&mut Attempt::default(), &job(number, 1000), true);
    assert!((0..2000).any(is_refused));

    let worker = &mut Attempt::default();
    assert!(pause(worker, b"jobs", false));
    for _ in 0..rig.len() {
        let claim = |txn: &mut Txn| txn.queue_claim(db, b"jobs", End::Left, 1, 1 << 30);
        let receipt = rig.run(worker, claim).expect("a claim")[0].receipt;
        assert_eq!(rig.run(worker, |txn| txn.queue_ack(db, b"jobs", receipt)), Some(true));
    }
}
