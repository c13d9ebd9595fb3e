//! Transactions of async tasks.

use std::pin::pin;
use std::task::{Context, Waker};

use forebay_engine::{Db, End, Engine};

use crate::store::{elements, job, push, small_options};

#[test]
fn tasks_move_each_job_once() {
    let (dir, db) = (tempfile::tempdir().unwrap(), Db::default());
    let jobs = Vec::from_iter((0..600).map(|number| job(number, [40, 3000][number % 2])));
    let engine = Engine::open(&dir, small_options()).unwrap();
    push(&engine, b"todo", &jobs).unwrap();

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let work = |engine: Engine| async move {
        let mut moved = 0;
        let next = |txn: &mut forebay_engine::Txn| {
            txn.list_move(db, b"todo", End::Left, b"done", End::Right)
        };
        while engine.transact_async(next).await.unwrap().is_some() {
            moved += 1;
        }
        moved
    };
    let tasks = Vec::from_iter((0..20).map(|_| runtime.spawn(work(engine.clone()))));
    let moved: usize = tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
    assert_eq!(moved, jobs.len());
    drop(engine);

    let engine = Engine::open(&dir, small_options()).unwrap();
    assert!(elements(&engine, b"done").into_iter().map(Result::unwrap).eq(jobs));
}

#[test]
fn a_held_lock_suspends_a_task_and_its_release_wakes_it() {
    let (dir, db) = (tempfile::tempdir().unwrap(), Db::default());
    let engine = Engine::open(&dir, small_options()).unwrap();
    let pushing = || engine.transact_async(|txn| txn.list_push(db, b"q", End::Right, ["job"]));
    let cx = &mut Context::from_waker(Waker::noop());

    let session = engine.lock();
    let (mut abandoned, mut patient) = (Box::pin(pushing()), pin!(pushing()));
    assert!(abandoned.as_mut().poll(cx).is_pending() && patient.as_mut().poll(cx).is_pending());
    session.finish();
    // The first in line was woken. Its turn must pass to the next.
    drop(abandoned);
    assert_eq!(pollster::block_on(patient).unwrap(), 1);
}
