//! A transaction loses nothing by ignoring the error of an operation.

use bytes::Bytes;
use forebay_engine::{Db, End, Engine, Error, Options, Policy, Txn};
use tempfile::TempDir;

use crate::store::{elements, job, push};

/// A list whose elements are all on disk.
fn cold_list(count: usize, len: usize) -> (TempDir, Engine, Vec<Bytes>) {
    let (dir, jobs) =
        (tempfile::tempdir().unwrap(), Vec::from_iter((0..count).map(|n| job(n, len))));
    let engine = Engine::open(&dir, Options::default()).unwrap();
    push(&engine, b"q", &jobs).unwrap();
    engine.close().unwrap();
    let engine = Engine::open(&dir, Options::default()).unwrap();
    (dir, engine, jobs)
}

fn pop(txn: &mut Txn) -> Result<Option<Bytes>, Error> {
    txn.list_pop(Db::default(), b"q", End::Left)
}

fn contents(engine: &Engine, key: &[u8]) -> Vec<Bytes> {
    elements(engine, key).into_iter().map(Result::unwrap).collect()
}

#[test]
fn a_miss_is_retried_whatever_the_closure_returns() {
    type Closure = fn(&mut Txn) -> Result<Option<Bytes>, Error>;
    let closures: [Closure; 4] = [
        |txn| Ok(pop(txn).ok().flatten()),
        |txn| pop(txn).map_err(|_| Error::NoSuchKey),
        |txn| Ok(txn.nested(pop).unwrap_or_default()),
        |txn| pop(txn).or_else(|_| txn.delete(Db::default(), b"q").map(|_| None)),
    ];
    for closure in closures {
        let (_dir, engine, jobs) = cold_list(50, 50_000);
        let popped = std::iter::from_fn(|| engine.transact(closure).unwrap());
        assert!(Vec::from_iter(popped) == jobs);
        assert!(engine.stats().figure("cache_misses_total") > Some(0));
    }
}

#[test]
fn a_closure_that_repeats_a_failed_operation_ends() {
    let (_dir, engine, jobs) = cold_list(50, 50_000);
    let drained = engine.transact(|txn| {
        let mut drained = Vec::new();
        while txn.list_len(Db::default(), b"q")? > 0 {
            drained.extend(pop(txn).ok().flatten());
        }
        Ok(drained)
    });
    assert!(drained.unwrap() == jobs);
}

#[test]
fn a_long_search_whose_error_is_ignored_still_happens() {
    let (_dir, engine, jobs) = cold_list(100_000, 16);
    let remove = |txn: &mut Txn| Ok(txn.list_remove(Db::default(), b"q", 0, &jobs[99_990]).ok());
    assert_eq!(engine.transact(remove).unwrap(), Some(1));
    assert_eq!(contents(&engine, b"q").len(), 99_999);
}

#[test]
fn a_retry_that_no_operation_asked_for_is_returned() {
    let (_dir, engine, _) = cold_list(1, 1);
    assert!(matches!(engine.transact(|_| Err::<(), _>(Error::Retry)), Err(Error::Retry)));
}

#[test]
fn a_failed_operation_changes_nothing_by_itself() {
    let (dir, engine, jobs) = cold_list(3, 10);
    let db = Db::default();
    engine
        .transact(|txn| {
            txn.queue_configure(db, b"full", &Policy { len_max: 1, ..Policy::default() })?;
            txn.list_push(db, b"full", End::Right, ["only"])?;
            txn.queue_configure(db, b"tiny", &Policy { bytes_max: 1, ..Policy::default() })?;
            // The first has taken its element, and the second made its key, when they are refused.
            let moved = txn.list_move(db, b"q", End::Left, b"full", End::Right);
            assert!(matches!(moved, Err(Error::QueueFull { .. })));
            let pushed = txn.list_push(db, b"tiny", End::Right, ["too long"]);
            assert!(matches!(pushed, Err(Error::QueueFull { .. })));
            let refuse = |_: Option<&[u8]>| Err::<Vec<u8>, _>(Error::NoSuchKey);
            assert!(txn.hash_update(db, b"hash", b"field", refuse).is_err());
            Ok(())
        })
        .unwrap();
    drop(engine);

    let engine = Engine::open(&dir, Options::default()).unwrap();
    assert_eq!(contents(&engine, b"q"), jobs);
    assert_eq!(contents(&engine, b"full"), ["only"]);
    assert_eq!(engine.transact(|txn| txn.key_count(db)).unwrap(), 2);
}
