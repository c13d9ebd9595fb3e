//! Another program takes all the space there is, and all that is freed.

use forebay_engine::batch::Attempt;
use forebay_engine::{Db, End, Options};

use super::rig::Rig;
use crate::store::{figure, small_options};

#[test]
fn timers_stop_and_reads_go_on_while_nothing_can_be_written() {
    const JOBS: u64 = 6000;
    let (db, mut client) = (Db::default(), Attempt::default());
    let mut rig = Rig::new(1, Options { memory_bytes: 256 << 10, ..small_options() });
    rig.disk.set_capacity(1 << 30);
    rig.rest(200);
    for _ in 0..JOBS / 100 {
        assert!(rig.push(&mut client, 100, 150));
        rig.run(&mut client, |txn| txn.queue_claim(db, b"jobs", End::Left, 100, 60_000)).unwrap();
    }
    let expiry = Some(rig.time.now_ms() + 90_000);
    rig.run(&mut client, |txn| txn.string_set(db, b"lock", b"".into(), expiry)).unwrap();

    rig.is_squeezed = true;
    rig.rest(200);
    rig.time.set(rig.time.now_ms() + 60_000);
    rig.rest(5000);
    assert!(rig.len() < JOBS);
    let held = ["keyspace_memory_bytes", "unwritten_bytes"].map(|name| figure(&rig.engine, name));
    assert!(held[0] + held[1] < 2 * rig.options.memory_bytes, "{held:?}");

    // Small changes use up what the journal has left, and are then refused and not left waiting.
    let mut renew = || rig.run(&mut client, |txn| txn.set_deadline(db, b"lock", expiry));
    assert!((0..1000).any(|_| renew().is_none()));
    rig.time.set(rig.time.now_ms() + 60_000);
    assert_eq!(rig.run(&mut client, |txn| txn.string_get(db, b"lock")), Some(None));

    rig.is_squeezed = false;
    rig.disk.set_capacity(1 << 30);
    rig.rest(5000);
    assert_eq!(rig.len(), JOBS);
}

#[test]
fn a_drain_pays_for_its_own_checkpoints() {
    for jobs in 100..110 {
        let mut worker = Attempt::default();
        let mut rig = Rig::new(1, Options { memory_bytes: 8 << 20, ..small_options() });
        rig.disk.set_capacity(1 << 30);
        rig.rest(200);
        assert!((0..jobs).all(|_| rig.push(&mut worker, 1, 9000)));
        rig.is_squeezed = true;
        rig.rest(200);
        let mut pop =
            || rig.run(&mut worker, |txn| txn.list_pop(Db::default(), b"jobs", End::Left));
        assert_eq!((0..jobs).take_while(|_| pop().is_some()).count(), jobs);
    }
}
