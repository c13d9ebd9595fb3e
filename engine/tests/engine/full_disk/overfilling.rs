//! Tries to grow a full store in every way, in a seeded order and with crashes in between.

use bytes::Bytes;
use fastrand::Rng;
use forebay_engine::batch::{Attempt, Interest, Served, Ticket, Waiter};
use forebay_engine::simulation::Disk;
use forebay_engine::{
    Db, End, Fields, Kind, NewId, Options, Push, Rescoring, Result, StreamId, Txn, offline,
};

use super::rig::{DISK_BYTES, Rig};
use crate::simulation::scale;
use crate::store::{figure, job, small_options};

/// Adds something, given a name that is new and a value.
type Way = fn(&mut Txn, Db, &[u8], &Bytes) -> Result<()>;

const WAYS: [Way; 17] = [
    |txn, db, _, value| txn.list_push(db, b"jobs", End::Right, [value]).map(drop),
    |txn, db, name, value| txn.list_push(db, name, End::Right, [value]).map(drop),
    |txn, db, name, value| txn.hash_set(db, name, [(name, value)]).map(drop),
    |txn, db, name, value| txn.hash_set(db, b"hash", [(name, value)]).map(drop),
    |txn, db, _, value| txn.set_add(db, b"set", [&value[..]]).map(drop),
    |txn, db, _, value| {
        txn.sorted_set_add(db, b"sorted", Rescoring::default(), [(1.0, &value[..])]).map(drop)
    },
    |txn, db, name, value| txn.string_set(db, name, value.into(), Some(txn.now_ms() + 3000)),
    |txn, db, _, value| txn.string_append(db, b"string", value).map(drop),
    |txn, db, name, value| {
        let mut stream = txn.stream_or_create(db, b"stream")?;
        stream.add(NewId::Auto, &Fields::new([name, value])).map_err(engine_error)?;
        stream.create_group(name, StreamId::ZERO, None)?;
        stream.group(name)?.map_or(Ok(()), |mut group| group.read_new(name, 20, true).map(drop))
    },
    |txn, db, name, value| {
        let push = Push { end: End::Right, delay_ms: 500, id: Some(name) };
        txn.queue_push(db, b"jobs", push, [value]).map(drop)
    },
    // Leases, which the timers return or which are put off for long.
    |txn, db, _, _| txn.queue_claim(db, b"jobs", End::Left, 4, 200).map(drop),
    |txn, db, _, _| {
        let claims = txn.queue_claim(db, b"jobs", End::Left, 2, 1000)?;
        let delay = |receipt| txn.queue_nack(db, b"jobs", receipt, Some(1 << 30)).map(drop);
        claims.into_iter().map(|claim| claim.receipt).try_for_each(delay)
    },
    |txn, db, _, value| txn.list_move(db, b"jobs", End::Left, value, End::Right).map(drop),
    // A worker whose results are larger than its jobs.
    |txn, db, name, value| {
        let job = txn.list_pop(db, b"jobs", End::Left)?.unwrap_or_default();
        txn.hash_set(db, name, [(&b"job"[..], &job), (b"result", value)]).map(drop)
    },
    // A copy takes no space until it is changed, and a change that removes need not look like growth.
    |txn, db, name, _| {
        txn.copy(db, b"jobs", db, name, false)?;
        txn.list_pop(db, name, End::Left).and(txn.list_pop(db, name, End::Right)).map(drop)
    },
    |txn, db, name, value| {
        txn.string_set(db, name, b"".into(), None)?;
        txn.rename(db, name, db, value, true).map(drop)
    },
    |txn, db, name, value| {
        txn.wait(db, &[name], Interest::Kind(Kind::List), Box::new(Hoarder(value.clone())));
        txn.list_move(db, b"jobs", End::Left, name, End::Right).map(drop)
    },
];

fn engine_error(error: forebay_engine::StreamError) -> forebay_engine::Error {
    match error {
        forebay_engine::StreamError::Engine(error) => error,
        error => panic!("{error}"),
    }
}

/// A waiter that adds to the list which has woken it.
struct Hoarder(Bytes);

impl Waiter for Hoarder {
    fn is_gone(&self) -> bool {
        false
    }

    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served {
        let pushed = txn.list_push(Db::default(), key, End::Right, [&self.0; 8]);
        if pushed.is_ok() { Served::Done } else { Served::Failed }
    }

    fn finish(self: Box<Self>, _: Ticket) {}
}

/// Goes one way until it is refused a few times. Returns how often that was.
fn overfill(rig: &Rig, way: Way, rng: &mut Rng) -> u32 {
    let (mut client, mut refusals) = (Attempt::default(), 0);
    let (value_bytes, reconnects) = (12 << rng.u32(0..10), rng.bool());
    for _ in 0..40 {
        let batch = Vec::from_iter((0..(4000 / value_bytes).clamp(1, 30)).map(|_| rng.usize(..)));
        let add = |txn: &mut Txn, &number: &usize| {
            way(txn, Db::default(), &number.to_le_bytes(), &job(number, value_bytes))
        };
        let outcome = rig.run(&mut client, |txn| batch.iter().try_for_each(|it| add(txn, it)));
        refusals += u32::from(outcome.is_none());
        if refusals == 3 {
            break;
        }
        if reconnects {
            client = Attempt::default();
        }
    }
    refusals
}

/// The offline tools work on real folders, which have no limit. So the room is checked apart.
fn compact_a_copy(rig: &Rig) {
    let (copy, files) = (tempfile::tempdir().unwrap(), rig.disk.after_kill());
    let mut kept_bytes = 0;
    for file in files.list().unwrap() {
        std::fs::write(copy.path().join(&file.name), files.contents(&file.name).unwrap()).unwrap();
        let is_dispensable = file.name == "reserve" || file.name.starts_with("draft");
        kept_bytes += if is_dispensable { 0 } else { file.bytes };
    }
    // A checkpoint, and the copy of one segment, which is made only if it is the smaller.
    let needed_bytes =
        figure(&rig.engine, "checkpoint_bytes") + figure(&rig.engine, "segment_bytes");
    let has_room = rig.options.disk_bytes.is_some() || kept_bytes + needed_bytes <= DISK_BYTES;
    assert!(has_room, "{kept_bytes} and {needed_bytes} bytes");
    offline::compact(copy.path(), None, &()).unwrap();
    offline::verify(copy.path(), &(), |finding| panic!("{finding:?}")).unwrap();
}

fn run(seed: u64) {
    println!("seed {seed}");
    let (mut rng, db) = (Rng::with_seed(seed), Db::default());
    let options = Options {
        disk_bytes: (seed % 2 == 1).then_some(DISK_BYTES),
        memory_bytes: if seed % 4 < 2 { 64 << 20 } else { 1 << 20 },
        ..small_options()
    };
    let (mut rig, mut ways, mut refusals) = (Rig::new(seed, options), WAYS, 0);
    let locks = Vec::from_iter((0..WAYS.len()).map(|index| format!("lock {index}")));
    let lock = |txn: &mut Txn, name: &String| txn.string_set(db, name.as_bytes(), b"".into(), None);
    rig.run(&mut Attempt::default(), |txn| locks.iter().try_for_each(|it| lock(txn, it))).unwrap();
    rig.fill(&mut Attempt::default(), 60 << rng.u32(0..6));

    rng.shuffle(&mut ways);
    for (way, lock) in ways.into_iter().zip(&locks) {
        refusals += overfill(&rig, way, &mut rng);
        assert!(rig.disk.used_bytes() <= DISK_BYTES);
        match rng.u8(..3) {
            0 => rig.lose_power(),
            1 => rig.rest(600),
            _ => rig.wait(rig.engine.checkpoint()).unwrap(),
        }
        rig.len();
        assert_eq!(
            rig.run(&mut Attempt::default(), |txn| txn.delete(db, lock.as_bytes())),
            Some(true)
        );
    }
    assert!(refusals >= 15, "only {refusals} refusals");
    compact_a_copy(&rig);

    rig.lose_power();
    rig.run(&mut Attempt::default(), |txn| txn.flush(db)).unwrap();
    rig.fill(&mut Attempt::default(), 4000);
    assert!(rig.len() * 4000 > DISK_BYTES / 2, "space has not come back");
}

#[test]
fn however_it_is_grown_a_full_store_answers_restarts_deletes_and_compacts() {
    (0..4 * scale()).for_each(run);
}

#[test]
fn restarts_do_not_let_a_store_grow_whose_removals_free_nothing() {
    let db = Db::default();
    let ways: [Way; 2] = [
        |txn, db, _, _| txn.queue_claim(db, b"jobs", End::Left, 8, 1 << 30).map(drop),
        |txn, db, name, value| {
            txn.list_pop_many(db, b"jobs", End::Left, 16)?;
            txn.string_set(db, name, value.into(), None)
        },
    ];
    for (seed, way) in (0..8 * scale()).zip(ways.into_iter().cycle()) {
        println!("seed {seed}");
        let (mut rig, mut numbers) = (Rig::new(seed, small_options()), 0_usize..);
        (0..100).for_each(|_| assert!(rig.push(&mut Attempt::default(), 60, 150)));
        rig.run(&mut Attempt::default(), |txn| txn.copy(db, b"jobs", db, b"copy", false)).unwrap();
        rig.fill(&mut Attempt::default(), 4000);
        for _ in 0..60 {
            let mut client = Attempt::default();
            let mut add = |number: usize| {
                rig.run(&mut client, |txn| way(txn, db, &number.to_le_bytes(), &job(number, 2000)))
            };
            numbers.by_ref().take(200).map_while(&mut add).for_each(drop);
            rig.lose_power();
        }
        compact_a_copy(&rig);
        rig.run(&mut Attempt::default(), |txn| txn.flush(db)).unwrap();
        rig.fill(&mut Attempt::default(), 4000);
        assert!(rig.len() * 4000 > DISK_BYTES / 2, "space has not come back");
    }
}
