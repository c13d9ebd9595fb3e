//! The tool's work on real directories. `tests/suite/tool` covers the binary and the other types.

mod damage;
mod groups;
mod guessing;
mod rewriting;
mod stored_keys;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use forebay_engine::offline::{self, Finding};
use forebay_engine::simulation::{self, Access, Job};
use forebay_engine::{Backend, Db, End, Engine, Options};
use tempfile::TempDir;

use crate::simulation::Time;

type Lists = BTreeMap<Vec<u8>, Vec<Vec<u8>>>;

fn tiny() -> Options {
    Options {
        memory_bytes: 256 << 10,
        offload_bytes: 64,
        segment_bytes: 64 << 10,
        chunk_bytes: 256,
        ..Options::default()
    }
}

/// Distinct elements, of which every `large_every`th goes to the value log.
fn elements(name: &str, count: usize, large_every: usize) -> Vec<Vec<u8>> {
    let element = |n| format!("{name}-{n:05}-").repeat(if n % large_every == 1 { 30 } else { 2 });
    (0..count).map(|n| element(n).into_bytes()).collect()
}

fn push(engine: &Engine, key: &str, elements: &[Vec<u8>]) {
    for batch in elements.chunks(100) {
        engine
            .transact(|txn| txn.list_push(Db::default(), key.as_bytes(), End::Right, batch))
            .unwrap();
    }
}

fn finish_background_work(engine: &Engine) {
    while Job::ALL.into_iter().any(|job| engine.step(job).unwrap()) {}
}

/// An engine with no threads, a fixed seed and a clock that stands still. Its files come out the
/// same in every run, and so seeded damage hits the same bytes.
fn open_repeatably(folder: &TempDir, options: Options) -> Engine {
    let disk = simulation::open(folder.path(), Backend::Auto, Access::ReadWrite).unwrap();
    Engine::open_on(Time::default().environment(disk, 1), options).unwrap()
}

/// Lists with deep trees, values, shared chunks and dead records. The engine is left running.
fn running_store() -> (TempDir, Engine) {
    let (folder, db) = (TempDir::new().unwrap(), Db::default());
    let engine = open_repeatably(&folder, tiny());
    for (key, count, large_every) in [("small", 1500, 1), ("mixed", 600, 3), ("gone", 300, 2)] {
        push(&engine, key, &elements(key, count, large_every));
        finish_background_work(&engine);
    }
    for n in 0..20 {
        push(&engine, &format!("short{n}"), &elements(&format!("s{n}"), 4, 4));
    }
    let change = engine.transact(|txn| {
        txn.copy(db, b"mixed", db, b"copy", false)?;
        txn.list_trim(db, b"mixed", 100, -50)?;
        txn.delete(db, b"gone")
    });
    assert!(change.unwrap());
    (folder, engine)
}

fn stopped_store() -> TempDir {
    let (folder, engine) = running_store();
    engine.close().unwrap();
    folder
}

fn lists_in(engine: &Engine) -> Lists {
    let (db, mut keys) = (Db::default(), Vec::new());
    let list = |txn: &mut forebay_engine::Txn| {
        keys.clear();
        crate::each_key(txn, db, |key, _| keys.push(key.to_vec()))
    };
    engine.transact(list).unwrap();
    let list = |key: Vec<u8>| {
        let range = engine.transact(|txn| txn.list_range(db, &key, 0, -1)).unwrap();
        (key, range.map(|item| item.unwrap().value.to_vec()).collect())
    };
    keys.into_iter().map(list).collect()
}

fn lists(store: &Path) -> Lists {
    lists_in(&offline::open_read_only(store).unwrap())
}

/// Every file directly in a folder.
fn files(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.path().is_file());
    files
        .map(|file| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap()))
        .collect()
}

fn faults(store: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    offline::verify(store, &(), |finding| findings.push(finding)).unwrap();
    findings
}

/// The store has no faults, holds `expected`, and can be drained by an engine.
#[track_caller]
fn assert_sound(store: &Path, expected: &Lists) {
    assert_eq!(faults(store), []);
    let engine = Engine::open(store, tiny()).unwrap();
    for (key, list) in expected {
        let popped =
            engine.transact(|txn| txn.list_pop_many(Db::default(), key, End::Left, 1 << 20));
        assert!(popped.unwrap().unwrap() == *list, "{}", key.escape_ascii());
    }
    assert_eq!(lists_in(&engine), Lists::new());
    engine.close().unwrap();
    drop(engine);
    assert_eq!(faults(store), []);
}
