//! Keys that a command finds expired before the timers do.

use std::sync::mpsc;

use forebay_engine::batch::{Interest, Served, Ticket, Waiter};
use forebay_engine::simulation::SimDisk;
use forebay_engine::{Db, Engine, Error, Txn, Watch};

use crate::simulation::Time;
use crate::store::{job, push, small_options};

fn with_expired_key() -> Engine {
    let time = Time::default();
    let engine = Engine::open_on(time.environment(SimDisk::new(1), 1), small_options()).unwrap();
    push(&engine, b"key", &[job(0, 10)]).unwrap();
    let deadline = time.now_ms() + 10;
    engine.transact(|txn| txn.set_deadline(Db::default(), b"key", Some(deadline))).unwrap();
    time.set(deadline + 1);
    engine
}

#[test]
fn a_waiter_hears_of_an_expiry_that_a_watch_came_upon() {
    struct Listener(mpsc::Sender<()>);
    impl Waiter for Listener {
        fn is_gone(&self) -> bool {
            false
        }
        fn serve(&mut self, _: &mut Txn, _: &[u8]) -> Served {
            Served::Done
        }
        fn finish(self: Box<Self>, _: Ticket) {
            self.0.send(()).unwrap();
        }
    }

    let (engine, (sender, told), watch) = (with_expired_key(), mpsc::channel(), Watch::default());
    let wait_and_watch = |txn: &mut Txn| {
        txn.wait(Db::default(), &[b"key"], Interest::AnyChange, Box::new(Listener(sender.clone())));
        txn.watch(Db::default(), b"key", &watch);
        Ok(())
    };
    engine.transact(wait_and_watch).unwrap();
    assert_eq!(told.try_recv(), Ok(()));
    assert!(engine.transact(|txn| Ok(txn.is_intact(&watch))).unwrap());
}

#[test]
fn an_expiry_that_is_undone_is_not_counted() {
    let engine = with_expired_key();
    let look = |txn: &mut Txn| txn.list_len(Db::default(), b"key");
    engine.transact(|txn| look(txn).and(Err::<(), _>(Error::NoSuchKey))).unwrap_err();
    assert_eq!(engine.transact(look).unwrap(), 0);
    assert_eq!(engine.lock().stats().expired_keys, 1);
}
