//! What it costs to change collections that are larger than memory, at random places.

use forebay_engine::simulation::SimDisk;
use forebay_engine::{Db, End, Engine, Options};

use crate::store::{figure, job, open, push, small_options};

fn spilling_engine(memory_bytes: u64) -> Engine {
    let sizes = Options { memory_bytes, segment_bytes: 1 << 20, ..Options::default() };
    open(&SimDisk::new(1), &Options { compression: 0, ..sizes }).unwrap()
}

/// How much a counter grows during `work`.
pub fn growth(engine: &Engine, counter: &str, work: impl FnOnce()) -> usize {
    let before = figure(engine, counter);
    work();
    (figure(engine, counter) - before) as usize
}

fn add_members(engine: &Engine, numbers: std::ops::Range<usize>, len: usize) {
    for member in numbers.map(|number| job(number, len)) {
        engine.transact(|txn| txn.set_add(Db::default(), b"set", [&member[..]])).unwrap();
    }
}

#[test]
fn most_additions_to_a_spilled_set_read_nothing() {
    let engine = spilling_engine(1 << 20);
    add_members(&engine, 0..20_000, 60);
    assert!(figure(&engine, "spilled_bytes") > 1 << 20);
    let misses = growth(&engine, "cache_misses_total", || add_members(&engine, 20_000..22_000, 60));
    assert!(misses < 500, "{misses} misses");
}

#[test]
fn a_scan_of_a_spilled_set_reads_ahead_also_in_place() {
    let engine = spilling_engine(512 << 10);
    add_members(&engine, 0..4000, 400);
    let (mut step, mut seen) =
        (forebay_engine::Step { cursor: 0, count: 10, filter: &|_| true }, 0);
    let waits = growth(&engine, "blocking_reads_total", || {
        while step.cursor != 0 || seen == 0 {
            let page = engine.transact(|txn| {
                txn.never_retry();
                txn.set_scan(Db::default(), b"set", step)
            });
            let page = page.unwrap();
            (step.cursor, seen) = (page.cursor, seen + page.items.len());
        }
    });
    assert_eq!(seen, 4000);
    assert!(waits < 60, "{waits} reads in place");
}

#[test]
fn acknowledgements_in_one_call_wait_for_the_disk_together() {
    // The budget is one in which these are not a large transaction, which would read in place.
    let options = Options { memory_bytes: 2 << 20, ..small_options() };
    let (engine, db) = (open(&SimDisk::new(1), &options).unwrap(), Db::default());
    let mut receipts = Vec::new();
    for number in 0..20_000 {
        push(&engine, b"jobs", &[job(number, 150)]).unwrap();
        let claims = engine.transact(|txn| txn.queue_claim(db, b"jobs", End::Left, 1, 60_000));
        receipts.push(claims.unwrap()[0].receipt);
    }
    fastrand::Rng::with_seed(1).shuffle(&mut receipts);
    let mut tries = 0;
    let acknowledged = engine.transact(|txn| {
        tries += 1;
        txn.queue_ack_all(db, b"jobs", receipts[..100].iter().copied())
    });
    assert_eq!(acknowledged.unwrap(), 100);
    assert!((2..20).contains(&tries), "{tries} tries");
    assert_eq!(figure(&engine, "blocking_reads_total"), 0);
}

#[test]
fn adding_huge_members_reads_and_rewrites_no_others() {
    const LEN: usize = 100_000;
    let engine = spilling_engine(1 << 20);
    add_members(&engine, 0..60, LEN);
    assert!(figure(&engine, "spilled_bytes") > 40 * LEN as u64);
    let read = figure(&engine, "disk_read_bytes_total");
    assert!(read < 5 * LEN as u64, "{read} bytes read");
}
