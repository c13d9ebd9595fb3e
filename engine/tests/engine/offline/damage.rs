//! Whatever the damage, a repair gives a sound store and reports exactly what is gone.

use std::collections::BTreeSet;

use forebay_engine::offline::{Effect, LOST_AND_FOUND, RepairOptions};

use super::*;
use crate::simulation::scale;

const BLOCK: usize = 4096;

pub fn copy_of(files: &BTreeMap<String, Vec<u8>>) -> TempDir {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    folder
}

pub fn repair(store: &Path) -> Vec<Finding> {
    repair_with(store, RepairOptions { keeps_originals: true, corrects: false })
}

fn repair_with(store: &Path, options: RepairOptions) -> Vec<Finding> {
    let mut before = files(store);
    let mut findings = Vec::new();
    let repaired = offline::repair(store, options, &(), |finding| findings.push(finding)).unwrap();
    if let Some(repaired) = repaired {
        before.retain(|name, _| !["LOCK", "reserve"].contains(&&**name) && !name.ends_with(".tmp"));
        assert!(files(&repaired.originals.unwrap()) == before);
    }
    findings
}

/// Changes the first place in some file where `text` is.
pub fn overwrite(store: &Path, text: &[u8], with: &[u8]) {
    let found = files(store).into_iter().find_map(|(name, bytes)| {
        bytes.windows(text.len()).position(|window| window == text).map(|at| (name, bytes, at))
    });
    let (name, mut bytes, at) = found.unwrap();
    bytes[at..][..with.len()].copy_from_slice(with);
    fs::write(store.join(name), bytes).unwrap();
}

/// Damages a file where it holds something, and says whether that was a single byte.
pub fn damage(files: &mut BTreeMap<String, Vec<u8>>, random: &mut fastrand::Rng) -> (String, bool) {
    let names = files.keys().filter(|name| !["LOCK", "reserve"].contains(&&***name));
    let name = random.choice(names.cloned().collect::<Vec<_>>()).unwrap();
    let bytes = files.get_mut(&name).unwrap();
    let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
    let (at, kind) = (random.choice(used).unwrap(), random.u8(..8));
    let end = |len: usize| bytes.len().min(at + len);
    match kind {
        0..3 => bytes[at] ^= random.u8(1..),
        3 => (at..end(40)).for_each(|at| bytes[at] = random.u8(..)),
        4 => (at..end(512)).for_each(|at| bytes[at] = 0),
        5 => bytes[..BLOCK].fill(0),
        6 => bytes.truncate(at),
        _ => drop(files.remove(&name)),
    }
    (format!("damage {kind} in {name} at {at}"), kind < 3)
}

#[test]
fn the_store_that_is_damaged_is_the_same_in_every_run() {
    assert!(files(stopped_store().path()) == files(stopped_store().path()));
}

#[test]
fn random_damage_costs_only_what_is_reported() {
    let store = stopped_store();
    let (whole, original) = (files(store.path()), lists(store.path()));
    for seed in 0..24 * scale() {
        let mut files = whole.clone();
        let (what, is_one_byte) = damage(&mut files, &mut fastrand::Rng::with_seed(seed));
        let folder = copy_of(&files);
        // A guess is right where only one byte is wrong, and must then save all but a value.
        let options = RepairOptions { keeps_originals: true, corrects: is_one_byte };
        let findings = repair_with(folder.path(), options);
        println!("{what}: {findings:?}");
        let repaired = lists(folder.path());

        let (mut lost, mut loses_keys) = (BTreeSet::new(), false);
        for finding in findings {
            match finding.effect {
                Effect::Entries { key, positions, .. } => {
                    assert!(!is_one_byte || positions.end - positions.start == 1, "{what}");
                    lost.extend(positions.map(|position| (key.name.clone(), position)));
                }
                Effect::Keys { .. } => loses_keys = true,
                _ => {}
            }
        }
        assert!(!(is_one_byte && loses_keys), "{what}");
        for (key, list) in &original {
            let kept =
                (0..).zip(list).filter(|(position, _)| !lost.contains(&(key.clone(), *position)));
            let kept: Vec<_> = kept.map(|(_, element)| element.clone()).collect();
            let found = repaired.get(key).cloned().unwrap_or_default();
            assert!(loses_keys || found == kept, "{what}: {}", key.escape_ascii());
        }
        assert_sound(folder.path(), &repaired);
    }
}

#[test]
fn random_damage_to_a_killed_store_is_repaired() {
    let (store, engine) = running_store();
    drop(engine);
    let whole = files(store.path());
    for seed in 0..10 * scale() {
        let mut files = whole.clone();
        let (what, _) = damage(&mut files, &mut fastrand::Rng::with_seed(seed));
        let folder = copy_of(&files);
        println!("{what}: {:?}", repair(folder.path()));
        assert_sound(folder.path(), &lists(folder.path()));
    }
}

#[test]
fn a_damaged_value_is_named_in_every_key_that_shares_it() {
    let store = stopped_store();
    let mut expected = lists(store.path());
    overwrite(store.path(), b"mixed-00202-mixed-00202-mixed-00202-", b"?");
    let found = faults(store.path());
    let named = found.iter().map(|finding| match &finding.effect {
        Effect::Entries { key, positions, .. } => (&key.name[..], positions.clone()),
        other => panic!("{other:?}"),
    });
    let named: BTreeMap<_, _> = named.collect();
    assert_eq!(named, [(&b"copy"[..], 202..203), (b"mixed", 102..103)].into());
    assert_eq!(repair(store.path()), found);
    for (key, positions) in named {
        expected.get_mut(key).unwrap().remove(positions.start as usize);
    }
    assert_sound(store.path(), &expected);
}

#[test]
fn a_sorted_set_loses_only_its_damaged_long_member() {
    let (store, db) = (TempDir::new().unwrap(), Db::default());
    let engine = open_repeatably(&store, tiny());
    let mut members = elements("member", 300, 2);
    let scored = || members.iter().map(|member| (1.0, &member[..]));
    engine.transact(|txn| txn.sorted_set_add(db, b"set", Default::default(), scored())).unwrap();
    engine.close().unwrap();
    drop(engine);

    overwrite(store.path(), &members.remove(201), b"?");
    assert_eq!(repair(store.path()).len(), 1);
    assert_eq!(faults(store.path()), []);
    let model = members.into_iter().map(|member| (member.into(), 1.0)).collect();
    crate::long_members::assert_holds(&Engine::open(store.path(), tiny()).unwrap(), &model);
}

/// No background work runs, so no checkpoint is taken.
fn journal_only(commands: impl FnOnce(&Engine)) -> TempDir {
    let folder = TempDir::new().unwrap();
    commands(&open_repeatably(&folder, Options::default()));
    // It holds nothing, and searching it would take long.
    _ = fs::remove_file(folder.path().join("reserve"));
    folder
}

#[test]
fn pushes_after_a_hole_in_the_journal_are_kept() {
    let store = journal_only(|engine| {
        for element in ["one", "two", "the lost one", "four", "five"] {
            push(engine, "jobs", &[element.into()]);
        }
        engine.transact(|txn| txn.list_pop(Db::default(), b"jobs", End::Left)).unwrap();
        push(engine, "new", &["a".into(), "b".into()]);
        engine.transact(|txn| txn.list_pop(Db::default(), b"new", End::Left)).unwrap();
    });
    overwrite(store.path(), b"the lost one", b"xxxxxxxx");
    let effects: Vec<_> = repair(store.path()).into_iter().map(|finding| finding.effect).collect();
    assert!(
        matches!(&effects[..], [Effect::Transactions, Effect::LaterChanges { key, kept: 2, dropped: 1 }] if key.name == b"jobs"),
        "{effects:?}"
    );
    let jobs = ["one", "two", "four", "five"].map(Vec::from).to_vec();
    assert_sound(store.path(), &[("jobs".into(), jobs), ("new".into(), vec!["b".into()])].into());
}

#[test]
fn a_large_transaction_is_listed_and_is_lost_only_as_a_whole() {
    let (folder, large) = (TempDir::new().unwrap(), elements("large", 8000, 1));
    let engine =
        open_repeatably(&folder, Options { memory_bytes: 256 << 10, ..Options::default() });
    push(&engine, "before", &["kept".into()]);
    let push_all =
        |txn: &mut forebay_engine::Txn| txn.list_push(Db::default(), b"large", End::Right, &large);
    engine.transact(push_all).unwrap();
    drop(engine);
    _ = fs::remove_file(folder.path().join("reserve"));
    assert_eq!(faults(folder.path()), []);

    let mut listed = Vec::new();
    let visit = |record: offline::RecordView| {
        let on_key = record
            .changes
            .iter()
            .filter(|it| it.key.as_ref().is_some_and(|key| key.name == b"large"));
        listed.extend(on_key.filter_map(|it| Some((record.kind, it.bytes?.to_vec()))));
        Ok::<_, forebay_engine::Error>(())
    };
    offline::journal(folder.path(), visit).unwrap();
    assert!(listed.iter().map(|(_, value)| value).eq(&large));
    assert_eq!(listed[4000].0, "operations");

    let journal = folder.path().join("hot-0000000001.seg");
    let mut bytes = fs::read(&journal).unwrap();
    let at = bytes.windows(11).position(|window| window == b"large-04000").unwrap();
    bytes[at..at + 8].fill(b'x');
    fs::write(journal, bytes).unwrap();
    repair(folder.path());
    let mut left = lists(folder.path());
    assert_sound(folder.path(), &left);
    let found = left.remove(LOST_AND_FOUND.as_bytes()).unwrap_or_default();
    assert!(found.iter().all(|value| large.contains(value)));
    assert_eq!(left, [("before".into(), vec!["kept".into()])].into());
}

#[test]
fn the_values_of_a_lost_key_go_to_lost_and_found() {
    let folder = TempDir::new().unwrap();
    let engine = open_repeatably(&folder, Options::default());
    let large: Vec<_> = (0..3).map(|n| vec![n; 2000]).collect();
    let [before, after] = ["before", "after"].map(|key| elements(key, 20, 1));
    push(&engine, "before", &before);
    push(&engine, "victim", &[&large[..], &["a small one".into()]].concat());
    push(&engine, "after", &after);
    engine.close().unwrap();
    drop(engine);
    let checkpoint = folder.path().join("checkpoint-0000000001.ckp");
    let mut bytes = fs::read(&checkpoint).unwrap();
    let at = bytes.windows(11).position(|window| window == b"a small one").unwrap();
    bytes[at..at + 8].fill(b'x');
    fs::write(checkpoint, bytes).unwrap();

    let effects: Vec<_> = repair(folder.path()).into_iter().map(|finding| finding.effect).collect();
    assert_eq!(effects, [Effect::Keys { names: vec!["victim".into()] }]);
    assert_sound(
        folder.path(),
        &[("before".into(), before), ("after".into(), after), (LOST_AND_FOUND.into(), large)]
            .into(),
    );
}
