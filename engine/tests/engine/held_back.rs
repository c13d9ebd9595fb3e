//! Which blocked operations are asked while a pause or a limit holds them back.

use std::sync::{Arc, Mutex};

use forebay_engine::batch::{Interest, Served, Ticket, Waiter};
use forebay_engine::simulation::SimDisk;
use forebay_engine::{Controls, Db, End, Engine, Txn};

use crate::store::{job, open, push, small_options};

/// The places in line of the waiters that were asked.
type Asked = Arc<Mutex<Vec<usize>>>;

/// Pops or claims, as its interest says, or else only listens.
struct Blocked(usize, Interest, Asked);

impl Waiter for Blocked {
    fn is_gone(&self) -> bool {
        false
    }

    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served {
        let (Self(place, interest, asked), db) = (self, Db::default());
        asked.lock().unwrap().push(*place);
        let has_job = match interest {
            Interest::Pop => txn.list_pop(db, key, End::Left).unwrap().is_some(),
            Interest::Claim => !txn.queue_claim(db, key, End::Left, 1, 1000).unwrap().is_empty(),
            _ => false,
        };
        if has_job { Served::Done } else { Served::NotYet }
    }

    fn finish(self: Box<Self>, _: Ticket) {}
}

fn control(engine: &Engine, is_paused: bool, leases_max: u64) {
    let mut controls = Controls::default();
    (controls.is_paused, controls.leases_max) = (is_paused, leases_max);
    engine.transact(|txn| txn.queue_control(Db::default(), b"jobs", &controls)).unwrap();
}

#[test]
fn one_that_is_held_back_answers_for_all_like_it() {
    use Interest::{AnyChange, Claim, Pop};
    let (engine, asked) = (open(&SimDisk::new(1), &small_options()).unwrap(), Asked::default());
    let take_asked = || std::mem::take(&mut *asked.lock().unwrap());
    control(&engine, true, 1);
    for (place, interest) in
        [Claim, Claim, Claim, Pop, Claim, Pop, AnyChange].into_iter().enumerate()
    {
        let waiter = || Box::new(Blocked(place, interest, asked.clone()));
        engine.transact(|txn| Ok(txn.wait(Db::default(), &[b"jobs"], interest, waiter()))).unwrap();
    }
    push(&engine, b"jobs", &vec![job(0, 10); 9]).unwrap();
    assert_eq!(take_asked(), [0, 3, 6]);

    // The first claim meets the limit. What is taken changes the list, so a second round follows.
    control(&engine, false, 1);
    assert_eq!(take_asked(), [0, 1, 3, 5, 6, 1, 6]);
    control(&engine, false, 0);
    assert_eq!(take_asked(), [1, 2, 4, 6, 6]);
}
