//! When an engine gives up its directory.

use forebay_engine::{Db, Engine};

use crate::store::{job, push, small_options};

#[test]
fn the_last_handle_unlocks_the_directory_while_a_snapshot_lives_on() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::open(&dir, small_options()).unwrap();
    push(&engine, b"q", &Vec::from_iter((0..100).map(|number| job(number, 9000)))).unwrap();
    let entries = engine.transact(|txn| txn.list_range(Db::default(), b"q", 0, -1)).unwrap();
    assert!(entries.is_snapshot());
    assert!(Engine::open(&dir, small_options()).is_err());
    drop(engine);
    Engine::open(&dir, small_options()).unwrap();
}
