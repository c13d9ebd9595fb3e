//! When an engine gives up its directory, and what it may do without the right to write.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use forebay_engine::{Db, End, Engine, Error, Fsync, Options, offline};

use crate::store::{elements, job, push, small_options};

#[test]
fn the_last_handle_unlocks_the_directory_while_a_snapshot_lives_on() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::open(&dir, small_options()).unwrap();
    push(&engine, b"q", &Vec::from_iter((0..100).map(|number| job(number, 9000)))).unwrap();
    let entries = engine.transact(|txn| txn.list_range(Db::default(), b"q", 0, -1)).unwrap();
    assert!(entries.is_snapshot());
    assert!(Engine::open(&dir, small_options()).is_err());
    drop(engine);
    Engine::open(&dir, small_options()).unwrap();
}

#[test]
fn closing_unlocks_the_directory_while_handles_live_on() {
    let dir = tempfile::tempdir().unwrap();
    let closed = Engine::open(&dir, small_options()).unwrap();
    push(&closed, b"q", &[job(0, 10)]).unwrap();
    let clone = closed.clone();
    closed.close().unwrap();

    let engine = Engine::open(&dir, small_options()).unwrap();
    assert!(matches!(push(&clone, b"q", &[job(1, 10)]), Err(Error::Closed)));
    assert!(matches!(clone.backup("late"), Err(Error::Closed)));
    assert!(matches!(clone.close(), Err(Error::Closed)));
    // The old engine's end must not take the new one's lock away.
    drop((closed, clone));
    assert!(Engine::open(&dir, small_options()).is_err());
    assert_eq!(elements(&engine, b"q").len(), 1);
}

#[test]
fn a_store_that_is_open_read_only_refuses_every_write() {
    let (dir, db) = (tempfile::tempdir().unwrap(), Db::default());
    let engine = Engine::open(&dir, small_options()).unwrap();
    push(&engine, b"q", &[job(0, 10), job(1, 9000)]).unwrap();
    drop(engine);
    let files = || {
        let paths = std::fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeMap::from_iter(paths.map(|it| (it.clone(), std::fs::read(it).ok())))
    };
    let before = files();

    let engine = offline::open_read_only(dir.path()).unwrap();
    let outcomes = [
        push(&engine, b"q", &[job(2, 10)]).map(drop),
        push(&engine, b"new", &[job(2, 9000)]).map(drop),
        engine.transact(|txn| txn.list_pop(db, b"q", End::Left)).map(drop),
        engine.transact(|txn| txn.set_deadline(db, b"q", Some(u64::MAX))).map(drop),
        engine.transact(|txn| txn.flush(db)),
        pollster::block_on(engine.checkpoint()),
        engine.backup("copy").map(drop),
    ];
    for outcome in outcomes {
        assert!(matches!(outcome, Err(Error::ReadOnly)), "{outcome:?}");
    }
    engine.transact(|txn| Ok(txn.delete(db, b"q").ok())).unwrap();
    assert_eq!(elements(&engine, b"q").len(), 2);
    engine.close().unwrap();
    assert!(files() == before);
}

#[test]
fn a_transaction_that_races_with_closing_happens_only_if_it_says_so() {
    for round in 0..20 {
        let dir = tempfile::tempdir().unwrap();
        let fsync = [Fsync::Always, Fsync::EverySecond][round % 2];
        let engine = Engine::open(&dir, Options { fsync, ..small_options() }).unwrap();
        let pushes = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while push(&engine, b"q", &[job(0, 10)]).is_ok() {
                        pushes.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            while pushes.load(Ordering::Relaxed) < 10 {
                thread::yield_now();
            }
            engine.close().unwrap();
        });
        let engine = Engine::open(&dir, small_options()).unwrap();
        assert_eq!(elements(&engine, b"q").len(), pushes.into_inner(), "round {round}");
    }
}

#[test]
fn a_snapshot_outlives_its_engine_but_never_shows_what_a_later_one_wrote() {
    let (dir, db) = (tempfile::tempdir().unwrap(), Db::default());
    let jobs = |first: usize| Vec::from_iter((first..first + 3000).map(|number| job(number, 100)));
    let reopen = || Engine::open(&dir, small_options()).unwrap();
    let fill = |first| {
        let engine = reopen();
        push(&engine, b"q", &jobs(first)).unwrap();
        engine.close().unwrap();
    };
    let snapshot = || {
        let engine = reopen();
        let entries = engine.transact(|txn| txn.list_range(db, b"q", 0, -1)).unwrap();
        engine.close().unwrap();
        entries.map(|item| item.map(|item| item.value))
    };
    fill(0);
    assert!(snapshot().map(Result::unwrap).eq(jobs(0)));

    // Once every cold segment is gone, their names are used again.
    let stale = snapshot();
    let engine = reopen();
    engine
        .transact(|txn| (0..3000).try_for_each(|_| txn.list_pop(db, b"q", End::Left).map(drop)))
        .unwrap();
    engine.close().unwrap();
    fill(3000);
    let (kept, lost): (Vec<_>, Vec<_>) = stale.zip(jobs(0)).partition(|(item, _)| item.is_ok());
    assert!(kept.into_iter().all(|(item, job)| item.unwrap() == job));
    assert!(!lost.is_empty() && lost.iter().all(|(item, _)| matches!(item, Err(Error::Closed))));
}
