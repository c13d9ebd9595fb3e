//! Members of sorted sets that are stored in the value log.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use forebay_engine::offline::{self, Import};
use forebay_engine::simulation::SimDisk;
use forebay_engine::{Db, End, Engine, Kind, Options, Rescoring, Scored, Span, Step};

use crate::random_changes::growth;
use crate::store::{job, open, small_options};

type Model = BTreeMap<Bytes, f64>;

fn add(engine: &Engine, score: f64, member: &[u8]) {
    let (db, rule) = (Db::default(), Rescoring::default());
    engine.transact(|txn| txn.sorted_set_add(db, b"set", rule, [(score, member)])).unwrap();
}

/// Calls `between` after each page.
fn scan(engine: &Engine, mut between: impl FnMut()) -> Vec<Scored> {
    let (mut step, mut found) = (Step { cursor: 0, count: 10, filter: &|_| true }, Vec::new());
    loop {
        let page = engine.transact(|txn| txn.sorted_set_scan(Db::default(), b"set", step)).unwrap();
        found.extend(page.items);
        step.cursor = page.cursor;
        if step.cursor == 0 {
            return found;
        }
        between();
    }
}

/// Many share their start, and some are the start of others.
fn member(rng: &mut Rng) -> Bytes {
    let mut member = vec![[b'a', u8::MAX][rng.usize(..2)]; [20, 23, 24, 40, 300][rng.usize(..5)]];
    member.extend((0..rng.u8(..4)).map(|_| [0, 1, b'a', u8::MAX][rng.usize(..4)]));
    member.into()
}

#[track_caller]
pub fn assert_holds(engine: &Engine, model: &Model) {
    let (db, scored) = (Db::default(), |(member, &score): (&Bytes, _)| (score, member.clone()));
    let mut ranked: Vec<_> = model.iter().map(scored).collect();
    ranked.sort_by(|a, b| a.partial_cmp(b).unwrap());
    let all = engine.transact(|txn| txn.sorted_set_range(db, b"set", Span::Ranks(0, -1).into()));
    let all = all.unwrap().map(|item| Scored::from(item.unwrap())).map(|it| (it.score, it.member));
    assert!(all.eq(ranked.clone()));
    for (rank, (score, member)) in (0..).zip(&ranked) {
        let found = engine.transact(|txn| txn.sorted_set_rank(db, b"set", End::Left, member));
        assert_eq!(found.unwrap(), Some((rank, *score)));
    }
    let scanned = scan(engine, || ());
    assert_eq!(scanned.len(), model.len());
    assert_eq!(&Model::from_iter(scanned.into_iter().map(|it| (it.member, it.score))), model);
}

#[test]
fn members_of_both_forms_are_in_order_among_equal_scores() {
    let (engine, db) = (open(&SimDisk::new(1), &small_options()).unwrap(), Db::default());
    let (mut rng, mut model) = (Rng::with_seed(1), Model::new());
    for round in 0..8 {
        // A member keeps the form that it got under an earlier threshold.
        let offload_bytes = [1 << 20, 200, 0][round % 3];
        engine.reconfigure(&Options { offload_bytes, ..small_options() }).unwrap();
        for _ in 0..150 {
            let (member, score) = (member(&mut rng), f64::from(rng.u8(..3)));
            if rng.u8(..4) == 0 {
                let removed = engine.transact(|txn| txn.sorted_set_remove(db, b"set", [&*member]));
                assert_eq!(removed.unwrap() == 1, model.remove(&member).is_some());
            } else {
                add(&engine, score, &member);
                model.insert(member, score);
            }
        }
        assert_holds(&engine, &model);
    }
}

#[test]
fn a_scan_finds_members_whose_scores_change_meanwhile() {
    let (engine, mut rng) = (open(&SimDisk::new(1), &small_options()).unwrap(), Rng::with_seed(1));
    let members: Vec<_> = (0..300).map(|number| job(number, 10 + number % 2 * 400)).collect();
    members.iter().for_each(|member| add(&engine, rng.f64(), member));
    let rescore = || (0..20).for_each(|_| add(&engine, rng.f64(), &members[rng.usize(..300)]));
    let found = BTreeSet::from_iter(scan(&engine, rescore).into_iter().map(|it| it.member));
    assert_eq!(found, BTreeSet::from_iter(members));
}

#[test]
fn a_long_member_is_written_once_and_read_once() {
    const LEN: usize = 20_000;
    let options = Options { memory_bytes: 1 << 20, segment_bytes: 1 << 20, ..Options::default() };
    let (engine, mut rng) = (open(&SimDisk::new(1), &options).unwrap(), Rng::with_seed(1));
    (0..400).for_each(|number| add(&engine, rng.f64(), &job(number, LEN)));
    let stored = ["offloaded_bytes", "spilled_bytes"].map(|it| crate::store::figure(&engine, it));
    assert!(stored.iter().sum::<u64>() < 410 * LEN as u64, "{stored:?}");
    let read = growth(&engine, "disk_read_bytes_total", || {
        for _ in 0..100 {
            let pop =
                engine.transact(|txn| txn.sorted_set_pop(Db::default(), b"set", End::Left, 1));
            assert_eq!(pop.unwrap()[0].member.len(), LEN);
        }
    });
    assert!((50 * LEN..200 * LEN).contains(&read), "{read} bytes read");
}

#[test]
fn a_scan_reads_long_members_in_the_order_of_the_disk() {
    let options = Options { memory_bytes: 1 << 20, segment_bytes: 1 << 20, ..Options::default() };
    let (engine, mut rng) = (open(&SimDisk::new(1), &options).unwrap(), Rng::with_seed(1));
    (0..4000).for_each(|number| add(&engine, rng.f64(), &job(number, 400)));
    let scan_all = || assert_eq!(scan(&engine, || ()).len(), 4000);
    let reads = growth(&engine, "disk_reads_total", scan_all);
    assert!((1..400).contains(&reads), "{reads} reads");
}

#[test]
fn an_import_in_bulk_stores_long_members_as_commands_do() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let model = Model::from_iter((0..500).map(|_| (member(&mut rng), f64::from(rng.u8(..3)))));
    let mut import = Import::begin(folder.path(), small_options()).unwrap();
    let mut bulk = import.bulk(Kind::SortedSet);
    model.iter().for_each(|(member, score)| bulk.add_scored(member, *score).unwrap());
    import.add_bulk(Db::default(), b"set", bulk).unwrap();
    import.commit(&()).unwrap();
    offline::verify(folder.path(), &(), |finding| panic!("{finding:?}")).unwrap();

    let engine = Engine::open(folder.path(), small_options()).unwrap();
    assert!(crate::store::figure(&engine, "offloaded_bytes") > 0);
    assert_holds(&engine, &model);
}
