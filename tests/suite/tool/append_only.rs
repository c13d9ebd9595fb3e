//! An import refuses every part of Redis's append-only log, since none is a whole dump.

use std::path::PathBuf;

use forebay_tests::wait_until;

use super::sample::{run_all, save};
use super::*;

const REFUSAL: [&str; 3] = ["nothing was imported", "append-only log", "redis-cli SAVE"];

/// A peer whose log starts with a snapshot of two jobs. Both are done, and a third is waiting.
fn peer_with_stale_snapshot(name: &str, flags: &str) -> Server {
    let mut peer = Server::stopped_peer(name, flags);
    peer.launch();
    let client = &mut peer.client();
    run_all(client, "RPUSH jobs one two\nBGREWRITEAOF");
    wait_until("the log to be rewritten", || {
        client.info("aof_rewrite_in_progress") == "0" && client.info("aof_rewrite_scheduled") == "0"
    });
    run_all(client, "LPOP jobs 2\nRPUSH jobs three");
    peer
}

/// Every file of a peer's log, which before Redis 7 was a single one.
fn log_files(peer: &Server) -> Vec<PathBuf> {
    let folder = peer.dir.join("appendonlydir");
    match folder.exists() {
        true => files(&folder).keys().map(|name| folder.join(name)).collect(),
        false => vec![peer.dir.join("appendonly.aof")],
    }
}

#[test]
fn no_part_of_a_log_is_imported_but_the_dump_that_the_refusal_asks_for_is() {
    for (name, flags) in [
        ("redis-6.2", ""),
        ("redis-7.2", "--aof-use-rdb-preamble no --aof-timestamp-enabled yes"),
        ("redis-7.4", ""),
        ("redis", ""),
        ("valkey", ""),
    ] {
        let (peer, mut server) = (peer_with_stale_snapshot(name, flags), Server::start());
        server.stop();
        let before = files(&server.dir);
        let import = |file: &Path, flags| command("import", &[&server.dir, &file], flags);
        for file in log_files(&peer) {
            let bytes = fs::read(&file).unwrap();
            run(import(&file, ""), b"").gives(1, &REFUSAL);
            run(import(Path::new("-"), "--format rdb"), &bytes).gives(1, &REFUSAL);
            run(import(file.parent().unwrap(), ""), b"").gives(1, &REFUSAL);
        }
        assert!(files(&server.dir) == before, "{name}");

        run(import(&save(&peer), ""), b"").gives(0, &["imported: 1 key"]);
        server.launch();
        server.converse(r#"LRANGE jobs 0 -1 => ["three"]"#);
    }
}

#[test]
fn a_renamed_base_file_is_refused_and_makes_no_store() {
    let peer = peer_with_stale_snapshot("redis", "");
    let base = log_files(&peer).into_iter().find(|file| file.extension().unwrap() == "rdb");
    let (renamed, store) = (peer.dir.join("renamed.rdb"), peer.dir.join("store"));
    fs::copy(base.unwrap(), &renamed).unwrap();
    tool("import", &[&store, &renamed], "").gives(1, &REFUSAL);
    assert!(!store.exists());
}

#[test]
fn a_dump_that_is_older_than_the_log_beside_it_is_not_advised_and_gets_a_warning() {
    for name in ["redis-6.2", "redis"] {
        let peer = peer_with_stale_snapshot(name, "");
        let (dump, store) = (save(&peer), peer.dir.join("store"));
        let fresh = tool("import", &[&store, &dump], "").gives(0, &[]);
        assert!(!fresh.text.contains("out of date"), "{}", fresh.text);

        fs::File::open(&dump).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        tool("import", &[&store, &dump], "--replace").gives(0, &["may be out of date"]);
        tool("inspect", &[&peer.dir], "").gives(1, &["may be out of date", "redis-cli --rdb"]);
    }
}
