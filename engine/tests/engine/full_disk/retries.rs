//! A job that comes back is known by its ID, however its worker and the producers are connected.

use bytes::Bytes;
use forebay_engine::batch::Attempt;
use forebay_engine::{Db, End, Options};

use super::rig::{DISK_BYTES, Rig};
use crate::store::{job, small_options};

const ID_BYTES: usize = 32;

struct Site {
    rig: Rig,
    rng: fastrand::Rng,
    payload_bytes: usize,
}

impl Site {
    fn full(payload_bytes: usize, producers: usize) -> Self {
        let options =
            Options { disk_bytes: Some(DISK_BYTES), memory_bytes: 2 << 20, ..small_options() };
        let (rig, rng) = (Rig::new(1, options), fastrand::Rng::with_seed(1));
        let (mut site, mut client) = (Self { rig, rng, payload_bytes }, Attempt::default());
        for producer in (0..producers).cycle() {
            if !site.produce(&mut client, producer) {
                break;
            }
        }
        site
    }

    fn lower_the_budget(&self) {
        let disk_bytes = Some(DISK_BYTES * 7 / 8);
        self.rig.engine.reconfigure(&Options { disk_bytes, ..self.rig.options.clone() }).unwrap();
    }

    fn fresh_id(&mut self) -> String {
        format!("{:032x} ", self.rng.u128(..))
    }

    /// The IDs of a job and its producer, a payload, and a tag that is new for each delivery.
    fn message(&mut self, ids: &[u8]) -> Bytes {
        let tag = format!(" {:032x}", self.rng.u128(..));
        [ids, &job(self.rng.usize(..), self.payload_bytes), tag.as_bytes()].concat().into()
    }

    fn push(&self, client: &mut Attempt, message: &Bytes) -> bool {
        self.rig
            .run(client, |txn| txn.list_push(Db::default(), b"jobs", End::Right, [message]))
            .is_some()
    }

    fn produce(&mut self, client: &mut Attempt, producer: usize) -> bool {
        let ids = format!("{}{producer:032x} ", self.fresh_id());
        let message = self.message(ids.as_bytes());
        self.push(client, &message)
    }

    fn take(&self, client: &mut Attempt) -> Bytes {
        self.rig
            .run(client, |txn| txn.list_pop(Db::default(), b"jobs", End::Left))
            .unwrap()
            .unwrap()
    }

    fn retry(&mut self, client: &mut Attempt, taken: &Bytes) -> bool {
        let message = self.message(&taken[..2 * (ID_BYTES + 1)]);
        self.push(client, &message)
    }

    /// Takes eight jobs at a time and retries half of them, each on a new connection.
    fn work(&mut self, rounds: usize, mut meanwhile: impl FnMut(&mut Self)) {
        let mut popper = Attempt::default();
        for round in 0..rounds {
            let in_hand = [(); 8].map(|()| self.take(&mut popper));
            meanwhile(self);
            for taken in &in_hand[..4] {
                let is_admitted = self.retry(&mut Attempt::default(), taken);
                assert!(is_admitted, "{} bytes were refused in round {round}", taken.len());
            }
        }
    }
}

#[test]
fn many_slow_producers_take_no_room_from_retries() {
    const PRODUCERS: usize = 40;
    for payload_bytes in [1000, 10_000, 30_000] {
        let mut producers = Vec::from_iter((0..PRODUCERS).map(|_| Attempt::default()));
        let (mut turns, mut accepted) = ((0..PRODUCERS).cycle(), 0);
        Site::full(payload_bytes, PRODUCERS).work(40, |site| {
            for turn in turns.by_ref().take(12) {
                accepted += usize::from(site.produce(&mut producers[turn], turn));
            }
        });
        assert!(accepted > 20, "the producers got only {accepted} jobs in");
    }
}

#[test]
fn producers_that_connect_for_each_job_take_no_room_from_retries() {
    for payload_bytes in [1000, 30_000] {
        Site::full(payload_bytes, 1).work(30, |site| {
            (0..12).for_each(|_| _ = site.produce(&mut Attempt::default(), 0));
        });
    }
}

#[test]
fn a_job_comes_back_however_long_it_ran() {
    let mut site = Site::full(30_000, 1);
    let taken = site.take(&mut Attempt::default());
    site.rig.rest(120_000);
    while site.produce(&mut Attempt::default(), 0) {}
    assert!(site.retry(&mut Attempt::default(), &taken));
}

#[test]
fn a_job_that_has_started_another_can_still_be_retried() {
    let mut site = Site::full(10_000, 1);
    site.lower_the_budget();
    let [mut popper, mut publisher, mut producer] = <[Attempt; 3]>::default();
    for round in 0..60 {
        let taken = site.take(&mut popper);
        while site.produce(&mut producer, 0) {}
        if round % 4 == 3 {
            let child = [site.fresh_id().as_bytes(), &taken[..ID_BYTES]].concat().into();
            assert!(site.push(&mut publisher, &child) && site.retry(&mut publisher, &taken));
        }
    }
}

#[test]
fn a_job_may_start_one_that_does_not_name_it() {
    for is_lowered in [false, true] {
        let mut site = Site::full(20_000, 1);
        if is_lowered {
            site.lower_the_budget();
        }
        site.rig.rest(60_000);
        let [mut popper, mut publisher] = <[Attempt; 2]>::default();
        for step in 1..=80 {
            site.take(&mut popper);
            assert!(site.produce(&mut publisher, step), "refused in round {step}");
        }
    }
}

#[test]
fn a_word_that_is_in_all_of_a_producers_jobs_is_no_id() {
    let mut site = Site::full(2000, 1);
    let [mut popper, mut keeper, mut producer] = <[Attempt; 3]>::default();
    site.payload_bytes = 5000;
    for _ in 0..200 {
        let (db, taken) = (Db::default(), site.take(&mut popper));
        site.produce(&mut producer, 0);
        site.rig
            .run(&mut keeper, |txn| txn.hash_set(db, b"held", [(&b"job"[..], &taken)]))
            .unwrap();
        site.rig.run(&mut keeper, |txn| txn.delete(db, b"held")).unwrap();
    }
}

#[test]
fn a_job_with_one_id_may_come_back_with_an_error_that_has_others() {
    let mut site = Site::full(10_000, 1);
    let (db, mut worker) = (Db::default(), Attempt::default());
    for (gained_ids, gained_bytes) in [(1, 0), (1, 5000), (4, 0)] {
        let first = [site.fresh_id().as_bytes(), &job(1, 10_000)].concat();
        site.take(&mut worker);
        site.rig.run(&mut worker, |txn| txn.list_push(db, b"jobs", End::Left, [&first])).unwrap();
        assert_eq!(site.take(&mut worker), first);
        while site.produce(&mut Attempt::default(), 0) {}
        let ids = String::from_iter((0..gained_ids).map(|_| format!(" {}", site.fresh_id())));
        let error = [ids.as_bytes(), &job(2, gained_bytes)].concat();
        assert!(site.push(&mut Attempt::default(), &[first, error].concat().into()));
    }
}

#[test]
fn several_jobs_may_come_back_at_once_on_a_producers_connection() {
    let mut site = Site::full(10_000, 1);
    let (db, [mut worker, mut pool]) = (Db::default(), <[Attempt; 2]>::default());
    let in_hand = [(); 3].map(|()| site.take(&mut worker));
    while site.produce(&mut pool, 0) {}
    let mut push =
        |jobs: &[_]| site.rig.run(&mut pool, |txn| txn.list_push(db, b"jobs", End::Left, jobs));
    assert!(push(&[&in_hand[..], &in_hand[..]].concat()).is_none());
    assert!(push(&in_hand).is_some());
}

#[test]
fn jobs_that_have_only_their_producers_name_are_no_retries() {
    let rig = Rig::new(1, Options { disk_bytes: Some(DISK_BYTES), ..small_options() });
    let (db, mut numbers) = (Db::default(), 0..);
    let [mut popper, mut keeper, mut producer] = <[Attempt; 3]>::default();
    let mut produce = |len| {
        let message = [&[b'7'; ID_BYTES][..], b" ", &job(numbers.next().unwrap(), len)].concat();
        rig.run(&mut producer, |txn| txn.list_push(db, b"jobs", End::Right, [&message])).is_some()
    };
    while produce(2000) {}
    for _ in 0..150 {
        let taken =
            rig.run(&mut popper, |txn| txn.list_pop(db, b"jobs", End::Left)).unwrap().unwrap();
        produce(6000);
        rig.run(&mut keeper, |txn| txn.hash_set(db, b"held", [(&b"job"[..], &taken)])).unwrap();
        rig.run(&mut keeper, |txn| txn.delete(db, b"held")).unwrap();
    }
}
