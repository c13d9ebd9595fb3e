//! Callers that rely on another one to have their batch written.

use std::future::{pending, ready};
use std::pin::pin;
use std::task::{Context, Waker};

use forebay_engine::batch::{Attempt, Ticket};
use forebay_engine::{Db, End, Engine};

use crate::store::{elements, figure, job, small_options};

fn push_without_waiting(engine: &Engine, number: usize) -> Ticket {
    let (mut session, job) = (engine.lock(), job(number, 10));
    let push =
        |txn: &mut forebay_engine::Txn| txn.list_push(Db::default(), b"q", End::Right, [&job]);
    session.run(&mut Attempt::default(), push).unwrap();
    session.finish()
}

#[test]
fn callers_are_served_although_the_one_that_they_rely_on_gives_up() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::open(&dir, small_options()).unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    for round in 0..50 {
        let [first, second] =
            [0, 1].map(|number| push_without_waiting(&engine, 2 * round + number));
        let mut host = Box::pin(engine.durable_together(first, pending, |write| write()));
        assert!(host.as_mut().poll(context).is_pending());
        let mut guest = pin!(engine.durable_together(second, || ready(()), |write| write()));
        let is_served = guest.as_mut().poll(context).is_ready();
        drop(host);
        if !is_served {
            pollster::block_on(guest).unwrap();
        }
        assert!(engine.is_durable(second));
    }
    assert_eq!(elements(&engine, b"q").len(), 100);
    assert!(figure(&engine, "lock_held_microseconds_total") > 0);
}
