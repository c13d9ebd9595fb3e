//! The tool's work on keys that have left RAM.

use std::collections::BTreeSet;

use forebay_engine::offline::{Effect, LOST_AND_FOUND};

use super::damage::{copy_of, damage, overwrite, repair};
use super::*;
use crate::simulation::scale;

const KEYS: usize = 3000;
/// The engine's clock stands here. The tool uses the real one, by which this is long past.
const THEN_MS: u64 = 1_600_000_000_000;
const FUTURE_MS: u64 = 4_000_000_000_000;

fn name(n: usize) -> Vec<u8> {
    format!("job:{n}").into_bytes()
}

fn open(folder: &TempDir) -> Engine {
    let (disk, time) =
        (simulation::open(folder.path(), Backend::Auto, Access::ReadWrite), Time::default());
    time.jump(THEN_MS);
    Engine::open_on(time.environment(disk.unwrap(), 1), Options { chunk_bytes: 1024, ..tiny() })
        .unwrap()
}

/// Short lists, most of them on disk. Every tenth has a value in the log, and every third the
/// deadline.
fn store_with(deadline_ms: u64) -> TempDir {
    let (folder, db) = (TempDir::new().unwrap(), Db::default());
    let engine = open(&folder);
    for batch in Vec::from_iter(0..KEYS).chunks(50) {
        let add = |txn: &mut forebay_engine::Txn, n: usize| {
            let value = format!("value-{n}-").repeat(if n.is_multiple_of(10) { 40 } else { 1 });
            txn.list_push(db, &name(n), End::Right, [&b"first"[..], value.as_bytes()])?;
            txn.set_deadline(db, &name(n), n.is_multiple_of(3).then_some(deadline_ms)).map(drop)
        };
        engine.transact(|txn| batch.iter().try_for_each(|&n| add(txn, n))).unwrap();
        finish_background_work(&engine);
    }
    engine.close().unwrap();
    folder
}

fn inspect(store: &Path) -> offline::Overview {
    offline::inspect(store, KEYS, |_| true, &(), |finding| panic!("{finding:?}")).unwrap()
}

/// The file and offset of each chunk that holds `text`.
fn chunks_with(store: &Path, text: &[u8]) -> Vec<(String, usize)> {
    let mut found = Vec::new();
    for file in files(store).into_keys().filter(|file| file.starts_with("cold")) {
        let visit = |record: offline::RecordView| {
            let data = record.data.map(|(_, data)| data).unwrap_or_default();
            if data.windows(text.len()).any(|window| window == text) {
                found.push((file.clone(), record.at.offset as usize));
            }
            Ok::<_, forebay_engine::Error>(())
        };
        offline::segment_records(store, &file, visit).unwrap();
    }
    found
}

/// The store has no faults, and an engine that empties it leaves none.
#[track_caller]
fn assert_drains(folder: &TempDir, expected: &Lists) {
    assert_eq!(faults(folder.path()), []);
    let engine = open(folder);
    assert_eq!(engine.transact(|txn| txn.key_count(Db::default())).unwrap(), expected.len());
    engine.transact(|txn| txn.flush(Db::default())).unwrap();
    finish_background_work(&engine);
    engine.close().unwrap();
    drop(engine);
    assert_eq!(faults(folder.path()), []);
}

#[test]
fn expired_and_deleted_keys_are_not_counted_and_are_compacted_away() {
    let folder = store_with(THEN_MS + 1000);
    let engine = open(&folder);
    let change = |txn: &mut forebay_engine::Txn| {
        txn.delete(Db::default(), &name(10))?;
        txn.list_pop(Db::default(), &name(20), End::Right)?;
        txn.set_deadline(Db::default(), &name(22), Some(THEN_MS + 1))
    };
    engine.transact(change).unwrap();
    drop(engine);

    let expected = lists(folder.path());
    assert_eq!(expected.len(), KEYS * 2 / 3 - 2);
    assert_eq!(expected[&name(20)], [b"first"]);
    let overview = inspect(folder.path());
    assert_eq!(overview.keyspace[0], (expected.len() as u64, 0));
    let listed: BTreeSet<_> = overview.largest.iter().map(|size| &size.key.name).collect();
    assert!(listed.into_iter().eq(expected.keys()));
    assert_eq!(faults(folder.path()), []);

    offline::compact(folder.path(), None, &()).unwrap();
    assert!(lists(folder.path()) == expected);
    for gone in [&b"value-10-"[..], b"value-21-", b"value-22-", b"value-30-"] {
        assert_eq!(chunks_with(folder.path(), gone), []);
    }
    assert_drains(&folder, &expected);
}

#[test]
fn an_import_of_keys_with_deadlines_writes_its_index_once() {
    // The names are long so that few are needed to overflow the tool's memory.
    const COUNT: usize = 70_000;
    const NAME_BYTES: usize = 1000;
    let (folder, db) = (store_with(FUTURE_MS), Db::default());
    let mut import = offline::Import::begin(folder.path(), Options::default()).unwrap();
    let mut sorter = import.key_sorter();
    let new = (0..COUNT).map(|n| crate::store::job(n, NAME_BYTES).to_vec());
    new.chain((0..KEYS).map(name)).for_each(|name| sorter.add(db, &name, &[]).unwrap());
    let (mut keys, mut rng) = (sorter.finish().unwrap(), fastrand::Rng::with_seed(1));
    while let Some(key) = keys.take().unwrap() {
        let deadline = Some(FUTURE_MS + rng.u64(..1 << 30));
        import.run(|txn| txn.string_set(db, key.name, b"value".into(), deadline)).unwrap();
    }
    import.commit(&()).unwrap();
    let files = fs::read_dir(folder.path()).unwrap();
    let bytes: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!(bytes < (COUNT * NAME_BYTES * 5 / 2) as u64, "{bytes} bytes");
    assert_eq!(faults(folder.path()), []);
}

#[test]
fn a_damaged_value_of_a_stored_key_is_named_and_cut_out() {
    let folder = store_with(FUTURE_MS);
    let mut expected = lists(folder.path());
    overwrite(folder.path(), b"value-1230-", b"?");
    let found = faults(folder.path());
    assert!(
        matches!(&found[..], [Finding { effect: Effect::Entries { key, .. }, .. }] if key.name == name(1230)),
        "{found:?}"
    );
    assert_eq!(repair(folder.path()), found);
    expected.get_mut(&name(1230)).unwrap().pop();
    assert!(lists(folder.path()) == expected);
    assert_drains(&folder, &expected);
}

/// The name of one key is in leaves and inner nodes of all three parts of the index.
#[test]
fn a_damaged_chunk_of_the_index_costs_only_the_keys_that_are_named() {
    let store = store_with(FUTURE_MS);
    let (whole, original) = (files(store.path()), lists(store.path()));
    let mut effects = BTreeSet::new();
    for (file, offset) in chunks_with(store.path(), b"job:1000") {
        let mut files = whole.clone();
        files.get_mut(&file).unwrap()[offset + 20..][..4].fill(0xee);
        let (folder, mut expected) = (copy_of(&files), original.clone());
        let (found, repaired) = (faults(folder.path()), repair(folder.path()));
        println!("{file} {offset}: {found:?} {repaired:?}");
        assert!(found.iter().all(|fault| repaired.iter().any(|other| other.at == fault.at)));
        for finding in repaired {
            effects.insert(match finding.effect {
                Effect::StoredKeys { count, names, .. } => {
                    assert!(count == names.len() as u64 && count <= 128);
                    names.iter().for_each(|name| assert!(expected.remove(name).is_some()));
                    "lost"
                }
                Effect::Keys { .. } => "saved",
                Effect::Index => "listing",
                Effect::Nothing => continue,
                other => panic!("{other:?}"),
            });
        }
        let mut left = lists(folder.path());
        assert_drains(&folder, &left);
        let found = left.remove(LOST_AND_FOUND.as_bytes()).unwrap_or_default();
        assert!(found.iter().all(|value| value == b"first" || value.starts_with(b"value-")));
        assert!(left == expected);
    }
    assert_eq!(effects, ["listing", "lost", "saved"].into());
}

/// Changes the byte that is `distance` after the last `text` in the checkpoint.
fn damage_checkpoint(store: &Path, text: &[u8], distance: usize) {
    let (file, mut bytes) = files(store).into_iter().find(|it| it.0.ends_with(".ckp")).unwrap();
    let at = bytes.windows(text.len()).rposition(|window| window == text).unwrap();
    bytes[at + distance] ^= 1;
    fs::write(store.join(file), bytes).unwrap();
}

#[test]
fn a_damaged_tombstone_keeps_its_key_deleted_and_no_other() {
    let folder = store_with(FUTURE_MS);
    let engine = open(&folder);
    assert!(engine.transact(|txn| txn.delete(Db::default(), &name(1230))).unwrap());
    engine.close().unwrap();
    drop(engine);
    let expected = lists(folder.path());
    // It now reads as the name of the next key.
    damage_checkpoint(folder.path(), b"\x09\x08job:1230", 9);
    let effects: Vec<_> = repair(folder.path()).into_iter().map(|finding| finding.effect).collect();
    assert!(
        matches!(&effects[..], [Effect::Keys { names }] if names.contains(&name(1230))),
        "{effects:?}"
    );
    let mut left = lists(folder.path());
    assert_drains(&folder, &left);
    left.remove(LOST_AND_FOUND.as_bytes());
    assert!(left == expected);
}

#[test]
fn the_keys_on_disk_outlive_their_checkpoint() {
    let folder = store_with(FUTURE_MS);
    offline::compact(folder.path(), None, &()).unwrap();
    let original = lists(folder.path());
    let file = files(folder.path()).into_keys().find(|file| file.ends_with(".ckp")).unwrap();
    fs::remove_file(folder.path().join(file)).unwrap();
    repair(folder.path());
    let mut left = lists(folder.path());
    assert_drains(&folder, &left);
    left.remove(LOST_AND_FOUND.as_bytes());
    assert!(left.len() > KEYS / 4, "{}", left.len());
    assert!(left.iter().all(|(key, list)| original[key] == *list));
}

#[test]
fn random_damage_to_a_killed_store_is_repaired() {
    let store = store_with(FUTURE_MS);
    let engine = open(&store);
    for n in (0..KEYS).step_by(31) {
        let change = |txn: &mut forebay_engine::Txn| match n % 2 {
            0 => txn.rename(Db::default(), &name(n), Db::default(), &name(KEYS + n), true),
            _ => txn.list_pop(Db::default(), &name(n), End::Right).map(|_| true),
        };
        engine.transact(change).unwrap();
    }
    drop(engine);
    let whole = files(store.path());
    for seed in 0..4 * scale() {
        let mut files = whole.clone();
        let (what, _) = damage(&mut files, &mut fastrand::Rng::with_seed(seed));
        let folder = copy_of(&files);
        println!("{what}: {} faults", repair(folder.path()).len());
        assert_drains(&folder, &lists(folder.path()));
    }
}
