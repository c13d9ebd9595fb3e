//! Another program takes all the space there is, and all that is freed.

use forebay_engine::batch::Attempt;
use forebay_engine::{Db, End, Options, Txn};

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
fn keys_on_disk_are_read_in_bounded_memory_while_nothing_can_be_written() {
    const KEYS: usize = 20_000;
    let (db, mut client) = (Db::default(), Attempt::default());
    let mut rig = Rig::new(1, Options { memory_bytes: 256 << 10, ..small_options() });
    rig.disk.set_capacity(1 << 30);
    rig.rest(200);
    let names = Vec::from_iter((0..KEYS).map(|number| format!("job:{number}").into_bytes()));
    let set_all = |txn: &mut Txn, names: &[Vec<u8>]| {
        names.iter().try_for_each(|name| txn.string_set(db, name, b"value".into(), None))
    };
    names.chunks(50).for_each(|names| rig.run(&mut client, |txn| set_all(txn, names)).unwrap());
    assert!(figure(&rig.engine, "keys_on_disk") > KEYS as u64 / 2);

    rig.is_squeezed = true;
    rig.rest(200);
    // Changes all over the index use up the reserve.
    let mut is_refused = |step: usize| {
        rig.run(&mut client, |txn| set_all(txn, &names[step * 7919 % KEYS..][..1])).is_none()
    };
    assert!((0..KEYS).any(&mut is_refused));
    for count in [50, KEYS] {
        for names in names.chunks(count) {
            let found = rig.run(&mut client, |txn| {
                let found = names.iter().map(|name| txn.string_get(db, name));
                found.map(|value| value.map(|value| usize::from(value.is_some()))).sum()
            });
            assert_eq!(found, Some(names.len()));
            let held =
                ["keyspace_memory_bytes", "unwritten_bytes"].map(|it| figure(&rig.engine, it));
            assert!(held[0] + held[1] < rig.options.memory_bytes, "{held:?}");
        }
    }

    rig.is_squeezed = false;
    rig.disk.set_capacity(1 << 30);
    rig.rest(5000);
    assert!(rig.run(&mut client, |txn| set_all(txn, &names[..50])).is_some());
    assert_eq!(rig.engine.stats().keyspace[0].0, KEYS);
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
