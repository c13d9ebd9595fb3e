//! Operations on many more entries than fit in memory: their results, and that they leave the lock.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use forebay_engine::batch::Attempt;
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{
    AutoClaimed, Combination, Db, End, Engine, Entries, Error, Fields, Kind, NewId, Operator,
    Options, Order, References, Rescoring, Result, Sample, Scored, Sorting, Span, StreamEntry,
    StreamId, Takeover, Trim, TrimBound, Txn,
};

use crate::store::{elements, figure, open, small_options};

const LEN: u64 = 1500;

fn db() -> Db {
    Db::default()
}

fn store() -> Engine {
    open(&SimDisk::new(1), &Options { segment_bytes: 1 << 20, ..small_options() }).unwrap()
}

/// For work that begins in the asking transaction, which a tiny budget would make spill.
fn roomy_store() -> Engine {
    open(&SimDisk::new(1), &Options { memory_bytes: 8 << 20, ..small_options() }).unwrap()
}

/// Some are long enough to be stored in the value log.
fn member(number: u64) -> Bytes {
    format!("{number:0width$}", width = if number.is_multiple_of(7) { 250 } else { 20 }).into()
}

fn score(number: u64) -> f64 {
    (number * 7919 % 1000) as f64
}

fn fill(
    engine: &Engine,
    numbers: impl Iterator<Item = u64>,
    add: impl Fn(&mut Txn, u64) -> Result<()>,
) {
    for batch in Vec::from_iter(numbers).chunks(10) {
        engine.transact(|txn| batch.iter().try_for_each(|&number| add(txn, number))).unwrap();
    }
}

fn fill_sorted_set(engine: &Engine, key: &[u8], numbers: std::ops::Range<u64>) -> Vec<Scored> {
    fill(engine, numbers.clone(), |txn, n| {
        txn.sorted_set_add(db(), key, Rescoring::default(), [(score(n), &member(n)[..])]).map(drop)
    });
    ranked(numbers.map(|n| (member(n), score(n))))
}

fn ranked(members: impl IntoIterator<Item = (Bytes, f64)>) -> Vec<Scored> {
    let mut all =
        Vec::from_iter(members.into_iter().map(|(member, score)| Scored { member, score }));
    all.sort_by(|a, b| a.score.total_cmp(&b.score).then(a.member.cmp(&b.member)));
    all
}

/// Runs a transaction that must leave the lock, and must read nothing while it holds it.
fn off_the_lock<T>(engine: &Engine, transaction: impl FnMut(&mut Txn) -> Result<T>) -> T {
    let figures = || ["blocking_reads_total", "tasks_total"].map(|name| figure(engine, name));
    let (before, outcome, after) = (figures(), engine.transact(transaction).unwrap(), figures());
    assert!(after[0] == before[0] && after[1] > before[1], "from {before:?} to {after:?}");
    outcome
}

fn scored(entries: Entries) -> Vec<Scored> {
    entries.map(|item| item.unwrap().into()).collect()
}

fn names(entries: Entries) -> Vec<Bytes> {
    entries.map(|item| item.unwrap().tag).collect()
}

/// Checks the order and the index, which must know each of these members and no other.
fn check_sorted_set(engine: &Engine, key: &[u8], expected: &[Scored]) {
    let all = engine.transact(|txn| txn.sorted_set_range(db(), key, Span::Ranks(0, -1).into()));
    assert!(scored(all.unwrap()) == expected);
    let expected = BTreeMap::from_iter(expected.iter().map(|it| (&it.member, it.score)));
    for name in (0..2 * LEN).step_by(3).map(member) {
        let found = engine.transact(|txn| txn.sorted_set_score(db(), key, &name)).unwrap();
        assert_eq!(found, expected.get(&name).copied());
    }
}

#[test]
fn ranges_of_a_sorted_set_are_copied_removed_and_popped() {
    let engine = store();
    let all = fill_sorted_set(&engine, b"z", 0..LEN);
    for (start, end) in [(0, 600), (300, 700), (20, 1400), (10, 1495)] {
        let span = Span::Ranks(start as i64, end as i64 - 1);
        let count =
            off_the_lock(&engine, |txn| txn.sorted_set_store_range(db(), b"to", b"z", span.into()));
        assert_eq!(count as usize, end - start);
        check_sorted_set(&engine, b"to", &all[start..end]);
        engine.transact(|txn| txn.copy(db(), b"z", db(), b"to", true)).unwrap();
        assert_eq!(
            off_the_lock(&engine, |txn| txn.sorted_set_remove_range(db(), b"to", span)),
            count
        );
        check_sorted_set(&engine, b"to", &[&all[..start], &all[end..]].concat());
    }
    let popped = off_the_lock(&engine, |txn| txn.sorted_set_pop_many(db(), b"z", End::Left, 500));
    assert!(scored(popped) == all[..500]);
    check_sorted_set(&engine, b"z", &all[500..]);
}

#[test]
fn combinations_are_counted_streamed_and_stored() {
    let engine = store();
    for (keys, numbers) in [([b"za", b"sa"], 0..LEN), ([b"zb", b"sb"], LEN / 2..LEN / 2 * 3)] {
        fill_sorted_set(&engine, keys[0], numbers.clone());
        fill(&engine, numbers, |txn, n| txn.set_add(db(), keys[1], [&member(n)[..]]).map(drop));
    }
    for (operator, numbers) in [
        (Operator::Union, 0..LEN / 2 * 3),
        (Operator::Intersection, LEN / 2..LEN),
        (Operator::Difference, 0..LEN / 2),
    ] {
        let sum = |n| score(n) * if (LEN / 2..LEN).contains(&n) { 2.0 } else { 1.0 };
        let expected = ranked(numbers.clone().map(|n| (member(n), sum(n))));
        let of = Combination::new(Kind::SortedSet, operator, [&b"za"[..], b"zb"]);
        let count = off_the_lock(&engine, |txn| txn.count_combined(db(), &of, u64::MAX));
        assert_eq!(count as usize, expected.len());
        assert!(scored(off_the_lock(&engine, |txn| txn.combine(db(), &of))) == expected);
        assert_eq!(off_the_lock(&engine, |txn| txn.store_combined(db(), b"to", &of)), count);
        check_sorted_set(&engine, b"to", &expected);

        let expected = BTreeSet::from_iter(numbers.map(member));
        let of = Combination::new(Kind::Set, operator, [&b"sa"[..], b"sb"]);
        let found = names(off_the_lock(&engine, |txn| txn.combine(db(), &of)));
        assert!(found.len() == expected.len() && BTreeSet::from_iter(found) == expected);
        assert_eq!(off_the_lock(&engine, |txn| txn.store_combined(db(), b"to", &of)), count);
        for name in expected.iter().step_by(5) {
            assert!(engine.transact(|txn| txn.set_contains(db(), b"to", name)).unwrap());
        }
    }
    // Nothing of the work is left behind.
    engine.transact(|txn| txn.flush(db())).unwrap();
    while engine.step(Job::Timers).unwrap() {}
    assert_eq!(["offloaded_bytes", "spilled_bytes"].map(|name| figure(&engine, name)), [0, 0]);
}

#[test]
fn many_members_are_picked_at_random() {
    let engine = store();
    fill(&engine, 0..LEN, |txn, n| txn.set_add(db(), b"s", [&member(n)[..]]).map(drop));
    let all = BTreeSet::from_iter((0..LEN).map(member));
    let pick = |sample| names(off_the_lock(&engine, |txn| txn.set_sample(db(), b"s", sample)));
    let distinct = BTreeSet::from_iter(pick(Sample::Distinct(1000)));
    assert!(distinct.len() == 1000 && distinct.is_subset(&all));
    let repeating = pick(Sample::Repeating(3000));
    assert!(repeating.len() == 3000 && repeating.iter().all(|name| all.contains(name)));
    assert!(repeating.windows(2).filter(|pair| pair[0] == pair[1]).count() < 20);

    let mut popped = names(off_the_lock(&engine, |txn| txn.set_pop_many(db(), b"s", 1000)));
    assert_eq!(popped.len(), 1000);
    popped.extend(names(engine.transact(|txn| txn.set_members(db(), b"s")).unwrap()));
    popped.sort();
    assert!(popped.iter().eq(&all));
}

fn by_weight() -> Sorting<'static> {
    let order = Order::Numeric(|text| str::from_utf8(text).ok()?.parse().ok());
    let (by, gets) = (Some(&b"h*->weight"[..]), vec![&b"#"[..], b"missing*"]);
    Sorting { order, by, from: End::Right, skip: 10, count_max: 1200, gets }
}

fn fill_weighed_list(engine: &Engine) {
    fill(engine, 0..LEN, |txn, n| {
        let (key, weight) = (format!("h{n}"), score(n).to_string());
        txn.hash_set(db(), key.as_bytes(), [(&b"weight"[..], &*weight)])?;
        txn.list_push(db(), b"l", End::Right, [&key[1..]]).map(drop)
    });
}

#[test]
fn a_list_is_sorted_by_other_keys() {
    let engine = open(&SimDisk::new(1), &Options { memory_bytes: 512 << 10, ..small_options() });
    let engine = engine.unwrap();
    fill_weighed_list(&engine);
    let all = ranked((0..LEN).map(|n| (n.to_string().into(), score(n))));
    let picked = all.into_iter().rev().skip(10).take(1200);
    let expected = Vec::from_iter(picked.flat_map(|it| [Some(it.member), None]));
    let sorted = off_the_lock(&engine, |txn| txn.sort(db(), b"l", &by_weight()));
    assert!(sorted.map(|item| item.unwrap().into_sorted()).eq(expected.clone()));
    assert_eq!(off_the_lock(&engine, |txn| txn.store_sorted(db(), b"l", b"l", &by_weight())), 2400);
    let stored = elements(&engine, b"l").into_iter().map(Result::unwrap);
    assert!(stored.eq(expected.into_iter().map(Option::unwrap_or_default)));
}

#[test]
fn writers_wait_for_a_task_and_one_that_cannot_wait_restarts_it() {
    let (engine, mut attempt) = (roomy_store(), Attempt::default());
    fill_weighed_list(&engine);
    let heaviest = Sorting { skip: 0, count_max: 1, ..by_weight() };
    let sort =
        |attempt: &mut Attempt| engine.lock().run(attempt, |txn| txn.sort(db(), b"l", &heaviest));
    let write = |key: &[u8], can_wait: bool| {
        engine.lock().run(&mut Attempt::default(), |txn| {
            if !can_wait {
                txn.never_retry();
            }
            txn.hash_set(db(), key, [(&b"weight"[..], "5000")])
        })
    };
    assert!(matches!(sort(&mut attempt), Err(Error::Retry)));
    assert!(write(b"other", true).is_ok());
    assert!(matches!(write(b"h5", true), Err(Error::Retry)));
    assert!(write(b"h6", false).is_ok());
    let mut sorted = loop {
        pollster::block_on(attempt.ready(&engine));
        match sort(&mut attempt) {
            Err(Error::Retry) => {}
            outcome => break outcome.unwrap(),
        }
    };
    assert_eq!(sorted.next().unwrap().unwrap().value, "6");
    assert!(write(b"h5", true).is_ok());
}

#[test]
fn a_transaction_leaves_the_lock_unless_it_has_changed_the_keys_itself() {
    let engine = roomy_store();
    let parity = |n: u64| member(n % 2 + 1);
    for key in [b"a", b"b", b"c"] {
        fill(&engine, 0..LEN, |txn, n| {
            txn.list_push(db(), key, End::Right, [&parity(n)]).map(drop)
        });
    }
    let remove = |txn: &mut Txn, key: &[u8]| txn.list_remove(db(), key, 0, &parity(0));
    let removed = off_the_lock(&engine, |txn| {
        txn.list_push(db(), b"log", End::Right, ["once"])?;
        Ok([remove(txn, b"a")?, remove(txn, b"b")?])
    });
    assert_eq!((removed, elements(&engine, b"log").len()), ([LEN / 2; 2], 1));
    let tasks = figure(&engine, "tasks_total");
    let removed = engine.transact(|txn| {
        txn.list_push(db(), b"c", End::Right, [&parity(0)])?;
        remove(txn, b"c")
    });
    assert_eq!((removed.unwrap(), figure(&engine, "tasks_total")), (LEN / 2 + 1, tasks));
    for key in [b"a", b"b", b"c"] {
        let left = elements(&engine, key).into_iter().map(Result::unwrap);
        assert!(left.eq((0..LEN / 2).map(|_| parity(1))));
    }
}

#[test]
fn the_pending_entries_of_a_stream_are_changed_in_bulk() {
    let engine = roomy_store();
    let id = |seq| StreamId { ms: 1, seq };
    fill(&engine, 0..LEN, |txn, n| {
        let mut stream = txn.stream_or_create(db(), b"x")?;
        stream
            .add(NewId::Exactly(id(n)), &Fields::new([&b"f"[..], b"v"]))
            .map_err(|_| Error::Retry)?;
        for name in [b"a", b"b", b"c"] {
            stream.create_group(name, StreamId::ZERO, None)?;
            stream.group(name)?.unwrap().read_new(&[n as u8 % 2], 1, true)?;
        }
        Ok(())
    });
    let pending = |name: &[u8]| {
        let info = |txn: &mut Txn| txn.stream(db(), b"x")?.unwrap().group(name)?.unwrap().info();
        engine.transact(info).unwrap().pending
    };
    macro_rules! on_group {
        ($name:expr, $($call:tt)*) => {
            off_the_lock(&engine, |txn| txn.stream(db(), b"x")?.unwrap().group($name)?.unwrap().$($call)*)
        };
    }
    assert_eq!(on_group!(b"a", read_idle_and_new(&[0], 0, 1, true))[0].id, id(0));
    on_group!(b"b", destroy());
    for name in [b"a", b"c"] {
        assert_eq!(on_group!(name, delete_consumer(&[1])), LEN / 2);
        assert_eq!(pending(name), LEN / 2);
    }
    let trim = |len, references| {
        let trim =
            Trim { bound: TrimBound::MaxLen(len), approximate: false, limit: u64::MAX, references };
        off_the_lock(&engine, |txn| txn.stream(db(), b"x")?.unwrap().trim(trim))
    };
    assert_eq!(trim(0, References::Acknowledged), LEN / 2);
    assert_eq!(trim(100, References::Delete), LEN / 2 - 100);
    assert_eq!([pending(b"a"), pending(b"c")], [100, 100]);
}

#[test]
fn very_many_entries_are_delivered_and_claimed() {
    let (engine, id) =
        (open(&SimDisk::new(1), &Options::default()).unwrap(), |seq| StreamId { ms: 1, seq });
    fill(&engine, 0..9000, |txn, n| {
        let mut stream = txn.stream_or_create(db(), b"x")?;
        stream.create_group(b"g", StreamId::ZERO, None)?;
        stream.add(NewId::Exactly(id(n)), &Fields::new([&b"f"[..], b"v"])).unwrap();
        Ok(())
    });
    let (delivered, info) = off_the_lock(&engine, |txn| {
        let mut group = txn.stream(db(), b"x")?.unwrap().into_group(b"g")?.unwrap();
        Ok((group.read_new(b"first", 8900, true)?, group.info()?))
    });
    assert!(delivered.map(|item| StreamEntry::from(item.unwrap()).id).eq((0..8900).map(id)));
    assert_eq!((info.pending, info.last_id), (8900, id(8899)));
    let AutoClaimed { claimed, next, .. } = off_the_lock(&engine, |txn| {
        let mut group = txn.stream(db(), b"x")?.unwrap().into_group(b"g")?.unwrap();
        group.auto_claim(b"second", id(100), 1000, Takeover::default())
    });
    assert!(claimed.iter().map(|it| it.id).eq((100..1100).map(id)) && next == Some(id(1100)));
}
