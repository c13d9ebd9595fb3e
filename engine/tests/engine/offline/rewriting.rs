//! Reading, compacting, importing and backing up a store that is whole.

use forebay_engine::Error;
use forebay_engine::offline::Import;

use super::*;

#[test]
fn reading_a_killed_store_changes_no_byte() {
    let (folder, engine) = running_store();
    let expected = lists_in(&engine);
    drop(engine);
    let before = files(folder.path());
    assert_eq!(faults(folder.path()), []);
    let overview =
        offline::inspect(folder.path(), 2, |_| true, &(), |fault| panic!("{fault:?}")).unwrap();
    let largest: Vec<_> =
        overview.largest.iter().map(|size| (&size.key.name[..], size.len)).collect();
    assert_eq!(largest, [(&b"copy"[..], 600), (b"mixed", 451)]);
    assert_eq!(overview.keyspace[0], (23, 0));
    assert_eq!(lists(folder.path()), expected);
    assert!(files(folder.path()) == before);
}

#[test]
fn compaction_keeps_the_data_and_frees_the_rest() {
    for is_killed in [false, true] {
        let (folder, engine) = running_store();
        let expected = lists_in(&engine);
        if !is_killed {
            engine.close().unwrap();
        }
        drop(engine);
        let (before, after) = offline::compact(folder.path(), None, &()).unwrap();
        assert!(after < before / 2, "{before} -> {after}");
        assert_eq!(offline::compact(folder.path(), None, &()).unwrap(), (after, after));
        let (_, uncompressed) = offline::compact(folder.path(), Some(0), &()).unwrap();
        assert!(uncompressed > after);
        assert_sound(folder.path(), &expected);
    }
}

fn import(store: &Path, key: &str, elements: &[Vec<u8>]) -> Import {
    let mut import = Import::begin(store, tiny()).unwrap();
    import.run(|txn| txn.delete(Db::default(), key.as_bytes())).unwrap();
    for batch in elements.chunks(500) {
        import.run(|txn| txn.list_push(Db::default(), key.as_bytes(), End::Right, batch)).unwrap();
    }
    import
}

#[test]
fn an_import_counts_only_once_it_is_committed() {
    for is_killed in [false, true] {
        let (folder, engine) = running_store();
        let mut expected = lists_in(&engine);
        if !is_killed {
            engine.close().unwrap();
        }
        drop(engine);
        let (before, new) = (files(folder.path()), elements("new", 5000, 4));
        drop(import(folder.path(), "mixed", &new));
        assert!(files(folder.path()) == before);

        import(folder.path(), "mixed", &new).commit(&()).unwrap();
        // A crash just before the manifest is moved leaves every new file beside the old ones.
        let crashed = TempDir::new().unwrap();
        let old = before.into_iter().filter(|(name, _)| !name.ends_with(".seg"));
        for (name, bytes) in files(folder.path()).into_iter().chain(old) {
            fs::write(crashed.path().join(name), bytes).unwrap();
        }
        assert_sound(crashed.path(), &expected);

        expected.insert(b"mixed".to_vec(), new);
        assert_sound(folder.path(), &expected);
    }
}

#[test]
fn an_abandoned_import_leaves_no_new_store_behind() {
    let folder = TempDir::new().unwrap();
    let store = folder.path().join("new");
    drop(import(&store, "jobs", &elements("new", 10, 2)));
    assert!(!store.exists());
}

#[test]
fn a_live_store_is_refused() {
    let (folder, _engine) = running_store();
    let is_refused = |error: Error| error.to_string().contains("in use by another process");
    assert!(is_refused(offline::compact(folder.path(), None, &()).unwrap_err()));
    assert!(is_refused(Import::begin(folder.path(), tiny()).err().unwrap()));
}

#[test]
fn a_backup_stays_as_it_was_while_the_store_moves_on() {
    let (folder, engine) = running_store();
    let expected = lists_in(&engine);
    let backup = engine.backup("first").unwrap();
    assert_eq!(backup, folder.path().join("backups/first"));
    for name in ["first", "", "../up", ".hidden", "a/b"] {
        assert!(matches!(engine.backup(name), Err(Error::Invalid(_))), "{name}");
    }
    for _ in 0..4 {
        engine.transact(|txn| txn.flush(Db::default())).unwrap();
        push(&engine, "later", &elements("later", 1000, 2));
        engine.block_on(engine.checkpoint()).unwrap();
        finish_background_work(&engine);
    }
    assert_sound(&backup, &expected);
    assert_eq!(lists_in(&engine)[&b"later"[..]], elements("later", 1000, 2));
}
