//! The counts of what has entered and left a list that someone is looking at.

use forebay_engine::simulation::SimDisk;
use forebay_engine::{Db, End, Error, Txn};

use crate::store::{job, open, push, small_options};

#[test]
fn an_undone_push_counts_as_neither_pushed_nor_popped() {
    let (engine, db) = (open(&SimDisk::new(1), &small_options()).unwrap(), Db::default());
    let counts = || {
        let info = engine.transact(|txn| txn.queue_info(db, b"jobs")).unwrap();
        (info.pushed, info.popped)
    };
    assert_eq!(counts(), (0, 0));
    push(&engine, b"jobs", &[job(0, 10)]).unwrap();

    let undone = engine.transact(|txn| {
        txn.list_push(db, b"jobs", End::Right, ["a", "b"])?;
        assert_eq!(txn.queue_info(db, b"jobs")?.pushed, 3);
        Err::<(), _>(Error::WrongType)
    });
    assert!(undone.is_err());
    assert_eq!(counts(), (1, 0));

    push(&engine, b"jobs", &[job(1, 10)]).unwrap();
    engine.transact(|txn| txn.list_move(db, b"jobs", End::Left, b"active", End::Right)).unwrap();
    assert_eq!(counts(), (2, 1));
}

#[test]
fn a_push_that_is_undone_and_repeated_in_one_transaction_counts_once() {
    let (engine, db) = (open(&SimDisk::new(1), &small_options()).unwrap(), Db::default());
    let info = || engine.transact(|txn| txn.queue_info(db, b"jobs")).unwrap();
    assert_eq!(info().pushed, 0);
    let push_twice = |txn: &mut Txn| {
        let undone = txn.nested(|txn| {
            txn.list_push(db, b"jobs", End::Right, ["a"])?;
            Err::<(), _>(Error::WrongType)
        });
        assert!(undone.is_err());
        txn.list_push(db, b"jobs", End::Right, ["a"])
    };
    engine.transact(push_twice).unwrap();
    assert_eq!((info().pushed, info().popped), (1, 0));
}
