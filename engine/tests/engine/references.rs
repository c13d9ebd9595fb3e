//! A value that is too large for a reply's memory is checked, referred to, and read in slices.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Caching, Disk, Job, Mode, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Payload, Reference, Result};

use crate::store::{figure, job, open, push, small_options};

const VALUE_BYTES: usize = 30_000;

fn pop(engine: &Engine) -> Result<Box<Reference>> {
    match engine.transact(|txn| txn.list_pop_as(Db::default(), b"q", End::Left))? {
        Some(Payload::Reference(value)) => Ok(value),
        other => panic!("{other:?} is no reference"),
    }
}

fn read(engine: &Engine, value: &mut Reference, slices: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for _ in 0..slices {
        let slice = engine.block_on(value.read(1000))?;
        assert!(slice.len() <= 1000);
        bytes.extend(slice);
    }
    Ok(bytes)
}

fn settle(engine: &Engine) {
    for _ in 0..3 {
        engine.block_on(engine.checkpoint()).unwrap();
        while Job::ALL.into_iter().any(|job| engine.step(job).unwrap()) {}
    }
}

/// Each segment gets one value of the list, and one that is deleted.
fn sparse_store(disk: &Arc<SimDisk>, values: &[Bytes]) -> Engine {
    let engine = open(disk, &small_options()).unwrap();
    for value in values {
        push(&engine, b"q", std::slice::from_ref(value)).unwrap();
        push(&engine, b"other", &[job(99, VALUE_BYTES)]).unwrap();
    }
    engine.transact(|txn| txn.delete(Db::default(), b"other")).unwrap();
    settle(&engine);
    engine
}

#[test]
fn popped_values_outlast_compaction_and_a_full_disk() {
    let compressible = |number| Bytes::from(job(number, VALUE_BYTES / 10).repeat(10));
    let values = Vec::from_iter((0..6).flat_map(|it| [job(it, VALUE_BYTES), compressible(it)]));
    let disk = SimDisk::new(1);
    disk.set_capacity(4 << 20);
    let engine = sparse_store(&disk, &values);
    assert!(figure(&engine, "compactions_total") > 0);

    let start = |_| {
        let mut value = pop(&engine).unwrap();
        (read(&engine, &mut value, 3).unwrap(), value)
    };
    let popped = Vec::from_iter(values.iter().map(start));
    while push(&engine, b"flood", &[job(0, 5000)]).is_ok() {
        engine.step(Job::Space).unwrap();
    }
    settle(&engine);
    let freed = figure(&engine, "segments_freed_total");
    for ((mut bytes, mut value), expected) in popped.into_iter().zip(&values) {
        bytes.extend(read(&engine, &mut value, VALUE_BYTES / 1000 - 3).unwrap());
        assert!(value.is_done() && bytes == *expected);
    }
    settle(&engine);
    assert!(figure(&engine, "segments_freed_total") > freed);
    assert_eq!(figure(&engine, "blocking_reads_total"), 0);
}

#[test]
fn a_value_that_is_damaged_in_its_last_slice_stays_in_its_list() {
    let (disk, value) = (SimDisk::new(1), job(1, VALUE_BYTES));
    let engine = open(&disk, &small_options()).unwrap();
    push(&engine, b"q", std::slice::from_ref(&value)).unwrap();
    engine.close().unwrap();
    let file = disk.open("hot-0000000001.seg", Mode::Write(Caching::Buffered)).unwrap();
    file.write(VALUE_BYTES as u64, b"damage").unwrap();
    let engine = open(&disk, &small_options()).unwrap();
    assert!(matches!(pop(&engine), Err(Error::Damaged(_))));
    assert_eq!(engine.transact(|txn| txn.list_len(Db::default(), b"q")).unwrap(), 1);
}
