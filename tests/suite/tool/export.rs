//! A store into files that real servers, or another store, take.

use tempfile::TempDir;

use super::sample::{Contents, DEADLINE_MS, fill, run_all, start_peer};
use super::*;

#[test]
fn redis_8_8_loads_an_exact_copy() {
    let (mut server, folder) = (filled_server(), TempDir::new().unwrap());
    let (expected, file) = (Contents::of(&server), folder.path().join("out.rdb"));
    server.kill();
    let before = files(&server.dir);
    tool("export", &[&server.dir, &file], "")
        .gives(0, &["2 released entries", "idempotent", "--redis 8.8"]);
    assert_eq!(
        tool("export", &[&server.dir, &file], "--redis 8.8").gives(0, &[]).text,
        "exported: 24 keys\n"
    );
    assert!(files(&server.dir) == before);
    let redis = start_peer("redis", Some(&file));
    expected.assert_same(&redis);
    redis.client().check("PEXPIRETIME numbers", &DEADLINE_MS.to_string());
}

#[test]
fn every_release_from_7_2_loads_the_default_form() {
    let (mut server, folder) = (Server::with_flags(TINY), TempDir::new().unwrap());
    fill(&mut server.client());
    // Releases disagree on one size of value in streams, which these are built to have.
    for (names, trim) in
        [(["redis-7.2", "redis-7.4"], "PING"), (["redis", "valkey"], "XTRIM big-events MAXLEN 690")]
    {
        run_all(&mut server.client(), trim);
        let (expected, file) = (Contents::of(&server), folder.path().join("out.rdb"));
        server.stop();
        let run = tool("export", &[&server.dir, &file], "").gives(0, &[]);
        assert_eq!(run.text.contains("warning"), trim == "PING");
        names.iter().for_each(|name| expected.assert_same(&start_peer(name, Some(&file))));
        server.launch();
    }
}

#[test]
fn json_lines_carry_everything_through_a_pipe() {
    let mut server = filled_server();
    let expected = Contents::of(&server);
    server.stop();
    let export = tool("export", &[&server.dir, &"-"], "--format jsonl").gives(0, &[]);
    let lines = export.json_lines();
    assert!(lines.iter().filter(|line| line["key"] == "big-list").count() > 3);
    let text = serde_json::json!({"db": 0, "key": "text", "type": "string", "value": "hello"});
    assert!(lines.contains(&text));

    let mut copy = Server::stopped("");
    run(command("import", &[&copy.dir, &"-"], "--format jsonl"), &export.stdout).gives(0, &[]);
    copy.launch();
    expected.assert_same(&copy);
    copy.client().check("PEXPIRETIME numbers", &DEADLINE_MS.to_string());

    let chosen =
        tool("export", &[&server.dir, &"-"], "--format jsonl --match set?? --match text --db 0");
    let mut keys: Vec<_> = chosen
        .json_lines()
        .iter()
        .filter_map(|line| Some(line["key"].as_str()?.to_owned()))
        .collect();
    keys.sort();
    assert_eq!(keys, ["set16", "set32", "set64", "text"]);
}

/// A stopped store with a job in each state, and the receipt of the leased one.
fn store_with_held_jobs() -> (Server, String) {
    let mut server = Server::with_flags(TINY);
    let client = &mut server.client();
    run_all(client, "QCONFIG jobs ATTEMPTS 2 MAXLEN 4\nRPUSH jobs parked leased retried ready");
    let mut claim =
        || client.run("QCLAIM 1 jobs LEFT LEASE 1000000").items()[0].items()[1].text().to_owned();
    let give_back = |receipt: String| server.client().check(&format!("QNACK jobs {receipt}"), "1");
    give_back(claim());
    give_back(claim());
    let leased = claim();
    give_back(claim());
    run_all(client, "QPUSH jobs RIGHT DELAY 1000000 ELEMENTS delayed");
    server.stop();
    (server, leased)
}

#[test]
fn json_lines_keep_held_jobs_attempts_and_policies() {
    let (server, receipt) = store_with_held_jobs();
    let (mut copy, folder) = (Server::stopped(""), TempDir::new().unwrap());
    let file = folder.path().join("out.jsonl");
    tool("export", &[&server.dir, &file], "").gives(0, &[]);
    tool("import", &[&copy.dir, &file], "").gives(0, &[]);
    tool("import", &[&copy.dir, &file], "--replace").gives(0, &["replaced: 2 keys"]);
    copy.launch();
    copy.converse(&format!(
        r#"QINFO jobs => ["ready", 2, "leased", 1, "delayed", 1, "parked", 1, .. "maxlen", 4, .. "attempts", 2, ..]
        QACK jobs {receipt} => 1
        QCLAIM 1 jobs LEFT LEASE 1000 COUNT 2 => [["jobs", "..", "retried", 2], ["jobs", "..", "ready", 1]]"#
    ));
}

#[test]
fn rdb_never_drops_held_jobs_unasked() {
    let ((server, _), folder) = (store_with_held_jobs(), TempDir::new().unwrap());
    let file = folder.path().join("out.rdb");
    tool("export", &[&server.dir, &file], "")
        .gives(1, &[r#"key "jobs""#, "3 leased, delayed or parked jobs"]);
    assert!(files(folder.path()).is_empty());
    for (choice, note, list) in [
        ("drop", "left out: 3", r#"["retried", "ready"]"#),
        ("ready", "made ready: 3", r#"["retried", "ready", "leased", "delayed", "parked"]"#),
    ] {
        tool("export", &[&server.dir, &file], &format!("--held-jobs {choice}"))
            .gives(0, &[note, "policy of 1 queue"]);
        start_peer("redis", Some(&file)).client().check("LRANGE jobs 0 -1", list);
    }
}

#[test]
fn an_export_takes_no_name_of_any_store() {
    let (mut source, mut other, folder) =
        (filled_server(), filled_server(), TempDir::new().unwrap());
    source.stop();
    other.stop();
    let export = |file: &Path| tool("export", &[&source.dir, &file], "--format jsonl");
    for (number, store) in [&source.dir, &other.dir].into_iter().enumerate() {
        let (before, link) = (files(store), folder.path().join(number.to_string()));
        std::os::unix::fs::symlink(store.join("MANIFEST"), &link).unwrap();
        let checkpoint = before.keys().find(|name| name.ends_with(".ckp")).unwrap();
        let names = ["MANIFEST", checkpoint, "hot-0000099999.seg", "reserve", "import.tmp"];
        for file in names.map(|name| store.join(name)).iter().chain([&link]) {
            export(file).gives(1, &["belongs to the store"]);
        }
        assert!(files(store) == before);
    }
    export(&source.dir.join("keys.jsonl")).gives(0, &[]);
    export(&folder.path().join("MANIFEST")).gives(0, &[]);
}
