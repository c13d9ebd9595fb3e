//! Bytes that change on the disk: after a clean stop, and at the end of the journal.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use forebay_engine::simulation::{BLOCK_BYTES, Caching, Disk, Job, Mode, SimDisk};
use forebay_engine::{Db, End, Engine, Error, FORMAT_VERSION, Fsync, Options};

use crate::simulation::scale;
use crate::store::{elements, figure, job, open, push, small_options};

const KEYS: [&[u8]; 3] = [b"small", b"large", b"text"];

/// A closed store with a file of every kind, and its lists.
fn closed_store() -> (Arc<SimDisk>, [Vec<Bytes>; 3]) {
    let disk = SimDisk::new(1);
    let options = Options { memory_bytes: 32 << 10, ..small_options() };
    let engine = open(&disk, &options).unwrap();
    let mut lists: [Vec<Bytes>; 3] = Default::default();
    for round in 0..30 {
        let text = |number| Bytes::from(format!("job {number} of round {round} ").repeat(5));
        let batches = [
            Vec::from_iter((0..5).map(|number| job(round * 5 + number, 40))),
            vec![job(round, 300 + round)],
            Vec::from_iter((0..5).map(text)),
        ];
        for ((key, list), batch) in KEYS.iter().zip(&mut lists).zip(batches) {
            push(&engine, key, &batch).unwrap();
            list.extend(batch);
        }
        if round % 10 == 5 {
            engine.block_on(engine.checkpoint()).unwrap();
            while engine.step(Job::Storage).unwrap() {}
        }
    }
    assert!(figure(&engine, "compactions_total") > 0 && figure(&engine, "spilled_bytes") > 0);
    engine.close().unwrap();
    (disk.after_power_loss(), lists)
}

/// Checks that an error names the damaged file, and an offset at or before the damage.
fn check_blame(error: &Error, name: &str, offset: usize) {
    let Error::Damaged(damage) = error else {
        panic!("{name} at {offset}: {error}");
    };
    let is_near = damage.at.path.ends_with(name) && damage.at.offset <= offset as u64;
    assert!(is_near && error.to_string().contains(name), "{name} at {offset}: {error}");
}

/// Counts the elements that give an error. The others must be right, and all can be got past.
fn count_losses(engine: &Engine, lists: &[Vec<Bytes>], name: &str, offset: usize) -> usize {
    let mut losses = 0;
    for (key, list) in KEYS.into_iter().zip(lists) {
        let found = elements(engine, key);
        assert_eq!(found.len(), list.len(), "{name} at {offset}");
        for (found, expected) in found.iter().zip(list) {
            match found {
                Ok(found) => assert!(found == expected, "{name} at {offset}"),
                Err(error) => check_blame(error, name, offset),
            }
        }
        losses += found.iter().filter(|found| found.is_err()).count();
        if let Some(last) = found.iter().rposition(Result::is_err) {
            let db = Db::default();
            engine.transact(|txn| txn.list_trim(db, key, last as i64 + 1, -1)).unwrap();
            let next = engine.transact(|txn| txn.list_pop(db, key, End::Left));
            assert!(next.unwrap().as_ref() == list.get(last + 1), "{name} at {offset}");
            while engine.step(Job::Timers).unwrap() {}
            engine.block_on(engine.checkpoint()).unwrap();
        }
    }
    losses
}

#[test]
fn a_flipped_byte_is_refused_or_blamed_and_never_served() {
    let (disk, lists) = closed_store();
    let mut rng = Rng::with_seed(scale());
    let [mut refused, mut blamed, mut harmless] = [0; 3];
    for file in disk.list().unwrap() {
        let bytes = disk.contents(&file.name).unwrap();
        // Most of a file is padding, and only a sample of that is worth the time.
        let is_used =
            |offset: &usize| bytes[offset / 8 * 8..].iter().take(8).any(|byte| *byte != 0);
        let (used, unused): (Vec<_>, Vec<_>) = (0..bytes.len()).partition(is_used);
        let mut offsets = rng.choose_multiple(used, 40 * scale() as usize);
        offsets.extend(rng.choose_multiple(unused, 4 * scale() as usize));
        offsets.extend([rng.usize(..44), BLOCK_BYTES + rng.usize(..16)]);
        for offset in offsets {
            let damaged = disk.after_kill();
            damaged.flip(&file.name, offset as u64, rng.u8(1..)).unwrap();
            match open(&damaged, &small_options()) {
                Ok(engine) if count_losses(&engine, &lists, &file.name, offset) > 0 => blamed += 1,
                Ok(_) => harmless += 1,
                Err(error) => {
                    check_blame(&error, &file.name, offset);
                    refused += 1;
                }
            }
        }
    }
    println!("{refused} refused, {blamed} blamed, {harmless} harmless");
    assert!(refused > 0 && blamed > 0 && harmless > 0);
}

#[test]
fn a_missing_or_shortened_file_is_never_passed_over() {
    let (disk, lists) = closed_store();
    for file in disk.list().unwrap() {
        for len in [None, Some(0), Some(file.bytes / 2)] {
            let damaged = disk.after_kill();
            match len {
                Some(len) => {
                    damaged.open(&file.name, Mode::Write(Caching::Buffered)).unwrap().truncate(len)
                }
                None => damaged.remove(&file.name),
            }
            .unwrap();
            match open(&damaged, &small_options()) {
                Ok(engine) => _ = count_losses(&engine, &lists, &file.name, file.bytes as usize),
                Err(error) => check_blame(&error, &file.name, file.bytes as usize),
            }
        }
    }
}

const COMMITS: usize = 40;
const JOB_BYTES: usize = 150;

/// A store that was killed after pushing jobs one by one, each synced, over several segments.
fn killed_store() -> Arc<SimDisk> {
    let disk = SimDisk::new(1);
    let engine = open(&disk, &small_options()).unwrap();
    for number in 0..COMMITS {
        push(&engine, b"q", &[job(number, JOB_BYTES)]).unwrap();
    }
    engine.step(Job::Space).unwrap();
    disk.after_kill()
}

/// The file and the offset of a job's bytes.
fn locate(disk: &SimDisk, number: usize) -> (String, usize) {
    let job = job(number, JOB_BYTES);
    let find = |name: String| {
        let offset =
            disk.contents(&name).unwrap().windows(job.len()).position(|bytes| bytes == job);
        Some((name, offset?))
    };
    let names = disk.list().unwrap().into_iter().map(|file| file.name);
    names.filter(|name| name.starts_with("hot-")).find_map(find).unwrap()
}

/// Copies of a disk with a job's commit cut short, zeroed, and overwritten with garbage.
fn spoil(disk: &SimDisk, number: usize) -> [Arc<SimDisk>; 3] {
    let (name, offset) = locate(disk, number);
    [None, Some(vec![0; 512].into()), Some(job(99, 512))].map(|bytes: Option<Bytes>| {
        let copy = disk.after_kill();
        let file = copy.open(&name, Mode::Write(Caching::Buffered)).unwrap();
        match bytes {
            Some(bytes) => file.write(offset as u64 / 512 * 512, &bytes).unwrap(),
            None => file.truncate(offset as u64).unwrap(),
        }
        copy
    })
}

fn check_jobs(engine: &Engine, numbers: impl IntoIterator<Item = usize>) {
    let found = elements(engine, b"q").into_iter().map(Result::unwrap);
    assert!(found.eq(numbers.into_iter().map(|number| job(number, JOB_BYTES))));
}

#[test]
fn a_torn_tail_is_cut_and_stays_cut() {
    for disk in spoil(&killed_store(), COMMITS - 1) {
        let engine = open(&disk, &small_options()).unwrap();
        check_jobs(&engine, 0..COMMITS - 1);
        push(&engine, b"q", &[job(77, JOB_BYTES)]).unwrap();
        let engine = open(&disk.after_power_loss(), &small_options()).unwrap();
        check_jobs(&engine, (0..COMMITS - 1).chain([77]));
    }
}

#[test]
fn damage_before_a_later_synced_commit_is_refused_and_left_untouched() {
    let disk = killed_store();
    let last_file = locate(&disk, COMMITS - 1).0;
    for number in 0..COMMITS - 1 {
        let (name, offset) = locate(&disk, number);
        // Cutting the last file takes the proof away too.
        for damaged in &spoil(&disk, number)[usize::from(name == last_file)..] {
            let files = damaged.list().unwrap();
            check_blame(&open(damaged, &small_options()).err().unwrap(), &name, offset);
            assert_eq!(damaged.list().unwrap(), files);
        }
    }
}

#[test]
fn a_missing_journal_segment_is_refused() {
    let disk = killed_store();
    let (name, _) = locate(&disk, COMMITS / 2);
    disk.remove(&name).unwrap();
    check_blame(&open(&disk, &small_options()).err().unwrap(), &name, BLOCK_BYTES);
}

#[test]
fn what_was_synced_is_not_written_again_when_the_mode_changes() {
    let relaxed = Options { fsync: Fsync::EverySecond, ..small_options() };
    for calls in 0..12 {
        let disk = SimDisk::new(calls);
        let engine = open(&disk, &relaxed).unwrap();
        push(&engine, b"q", &[job(0, 300)]).unwrap();
        engine.reconfigure(&small_options()).unwrap();
        engine.block_on(engine.checkpoint()).unwrap();
        disk.lose_power(calls);
        _ = push(&engine, b"other", &[job(1, 300)]);
        for _ in 0..20 {
            let engine = open(&disk.after_power_loss(), &relaxed).unwrap();
            assert!(elements(&engine, b"q").remove(0).unwrap() == job(0, 300));
        }
    }
}

#[test]
fn compaction_passes_over_dead_damage_and_keeps_the_blame_for_live_damage() {
    for damaged in [0, 1] {
        let disk = SimDisk::new(1);
        let options = Options { offload_bytes: 100, ..small_options() };
        let engine = open(&disk, &options).unwrap();
        push(&engine, b"q", &[0, 1, 2].map(|number| job(number, JOB_BYTES))).unwrap();
        let (name, offset) = locate(&disk, damaged);
        disk.flip(&name, offset as u64, 1).unwrap();
        engine.transact(|txn| txn.list_trim(Db::default(), b"q", 1, -1)).unwrap();
        for number in 10..60 {
            push(&engine, b"later", &[job(number, JOB_BYTES)]).unwrap();
        }
        engine.block_on(engine.checkpoint()).unwrap();
        while engine.step(Job::Storage).unwrap() {}
        assert_eq!(disk.contents(&name).unwrap().len() < 64 << 10, damaged == 0);

        let engine = open(&disk.after_kill(), &options).unwrap();
        if damaged == 0 {
            check_jobs(&engine, 1..3);
        } else {
            let found = elements(&engine, b"q");
            check_blame(found[0].as_ref().unwrap_err(), &name, offset);
            assert!(*found[1].as_ref().unwrap() == job(2, JOB_BYTES));
        }
    }
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let disk = killed_store();
    let mut header = disk.contents("MANIFEST").unwrap()[..40].to_vec();
    header[8..12].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    header.extend(crc32c::crc32c(&header).to_le_bytes());
    let file = disk.open("MANIFEST", Mode::Write(Caching::Buffered)).unwrap();
    file.write(0, &header).unwrap();
    let refusal = open(&disk, &small_options()).err().unwrap().to_string();
    assert!(refusal.contains("MANIFEST has format version"), "{refusal}");
}
