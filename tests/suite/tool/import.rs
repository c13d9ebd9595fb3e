//! What real servers and people write, into a store.

use forebay_engine::Kind;
use forebay_rdb::{Event, Key, Target, Writer};
use forebay_tests::{Process, wait_until};
use tempfile::TempDir;

use super::sample::{Contents, DEADLINE_MS, fill, fill_newest, run_all, save, send, start_peer};
use super::*;

fn import_lines(server: &Server, flags: &str, lines: &str) -> Run {
    run(command("import", &[&server.dir, &"-", &"--format=jsonl"], flags), lines.as_bytes())
}

#[test]
fn the_files_of_every_release_give_the_same_keys() {
    for name in ["redis-6.2", "redis-7.2", "redis-7.4", "redis", "valkey"] {
        let peer = start_peer(name, None);
        fill(&mut peer.client());
        if name == "redis" {
            fill_newest(&mut peer.client());
        }
        let mut server = Server::stopped("");
        tool("import", &[&server.dir, &save(&peer)], "").gives(0, &["imported: 2"]);
        tool("verify", &[&server.dir], "").gives(0, &["ok"]);
        server.launch();
        Contents::of(&peer).assert_same(&server);
        server.client().check("PEXPIRETIME numbers", &DEADLINE_MS.to_string());
    }
}

#[test]
fn a_snapshot_can_be_piped_from_a_running_redis() {
    let (redis, mut server) = (start_peer("redis", None), Server::stopped(""));
    run_all(&mut redis.client(), "CONFIG SET repl-diskless-sync-delay 0\nRPUSH jobs a");
    let mut cli = Command::new(forebay_tests::peer("redis/bin/redis-cli"));
    cli.args(["-u", &redis.url(), "--rdb", "-"]);
    let snapshot = run(cli, b"").gives(0, &[]).stdout;
    run(command("import", &[&server.dir, &"-"], "--format rdb"), &snapshot).gives(0, &[]);
    server.launch();
    server.client().check("LPOP jobs", r#""a""#);
}

#[test]
fn collections_that_outgrow_a_sorted_run_arrive_whole() {
    const MEMBERS: usize = 14_000;
    let peer = start_peer("redis", None);
    for start in (0..MEMBERS).step_by(1000) {
        let name = |n: usize| format!("{n:01000}").into_bytes();
        let scored =
            (start..start + 1000).flat_map(|n| [(n % 100).to_string().into_bytes(), name(n)]);
        send(&mut peer.client(), "ZADD scores", scored);
        send(
            &mut peer.client(),
            "HSET hash",
            (start..start + 1000).flat_map(|n| [name(n), vec![n as u8]]),
        );
    }
    let mut server = Server::stopped("");
    tool("import", &[&server.dir, &save(&peer)], "").gives(0, &["imported: 2 keys"]);
    server.launch();
    Contents::of(&peer).assert_same(&server);
    server.client().check(&format!("ZSCORE scores {:01000}", 1234), r#""34""#);
}

#[test]
fn a_failed_import_leaves_every_byte_as_it_was() {
    let peer = start_peer("redis", None);
    fill(&mut peer.client());
    run_all(&mut peer.client(), "SELECT 15\nHSET expiring f v\nHEXPIRE expiring 10000 FIELDS 1 f");
    let (file, scratch) = (save(&peer), TempDir::new().unwrap());
    let mut server = Server::start();
    run_all(&mut server.client(), "RPUSH mine a\nSET text old\nSELECT 15\nSET expiring old");
    tool("import", &[&server.dir, &file], "").gives(1, &["in use by another process"]);
    server.kill();
    let before = files(&server.dir);

    let import = |file: &Path, flags| tool("import", &[&server.dir, &file], flags);
    import(&file, "--skip-unsupported")
        .gives(1, &[r#"key "text" in database 0 exists"#, "--replace"]);
    import(&file, "--replace")
        .gives(1, &[r#"key "expiring" in database 15 is a hash with expiring"#]);
    let (mut bytes, damaged) = (fs::read(&file).unwrap(), scratch.path().join("damaged.rdb"));
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&damaged, &bytes).unwrap();
    import(&damaged, "--replace --skip-unsupported").gives(1, &["damaged.rdb", "checksum"]);
    fs::write(&damaged, &bytes[..bytes.len() / 2]).unwrap();
    import(&damaged, "--replace").gives(1, &["truncated"]);
    import(&damaged, "--format jsonl").gives(1, &["line 1: not JSON Lines"]);
    import(&scratch.path().join("dump.txt"), "").gives(1, &["--format"]);
    assert!(files(&server.dir) == before);

    import(&file, "--replace --skip-unsupported")
        .gives(0, &["replaced: 1 key", "skipped as unsupported: 1 key"]);
    server.launch();
    server.converse(
        r#"LRANGE mine 0 -1 => ["a"]
        GET text => "hello"
        SELECT 15 => OK
        GET expiring => "old""#,
    );
}

#[test]
fn a_killed_import_leaves_the_store_as_it_was() {
    let mut server = Server::start();
    server.client().check("RPUSH mine a", "1");
    server.stop();
    let line = kill_an_import(&server);

    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    import_lines(&server, "", &line).gives(0, &["imported: 1 key"]);
    assert!(!server.dir.join("import.tmp").exists());
    server.launch();
    server.converse("LLEN mine => 1\nLLEN new => 1");
}

#[test]
fn a_killed_first_import_does_not_let_the_daemon_start_empty_beside_the_dump() {
    let mut server = Server::stopped("");
    let dump = server.dir.join("dump.rdb");
    fs::write(&dump, "REDIS0009").unwrap();
    kill_an_import(&server);
    assert!(server.refusal().contains("dump.rdb is a dump"));
    // An import that fails removes what the killed one left, but for the empty store.
    import_lines(&server, "", "no JSON").gives(1, &["nothing was imported"]);
    assert!(server.refusal().contains("dump.rdb is a dump"));

    // One write makes it a store in use, even before its first checkpoint.
    fs::remove_file(&dump).unwrap();
    server.launch();
    server.client().check("RPUSH mine a", "1");
    server.kill();
    fs::write(&dump, "REDIS0009").unwrap();
    server.launch();
    server.client().check("LLEN mine", "1");
}

/// Returns a line of what it was importing.
fn kill_an_import(server: &Server) -> String {
    let mut import = command("import", &[&server.dir, &"-"], "--format jsonl");
    let mut child = import.stdin(Stdio::piped()).spawn().unwrap();
    let line = format!(
        "{{\"key\":\"new\",\"type\":\"list\",\"elements\":[\"{}\"]}}\n",
        "x".repeat(100_000)
    );
    child.stdin.as_mut().unwrap().write_all(line.repeat(100).as_bytes()).unwrap();
    wait_until("the import's files", || server.dir.join("import.tmp").exists());
    child.kill().unwrap();
    child.wait().unwrap();
    line
}

#[test]
fn keys_can_be_chosen_by_pattern_and_database() {
    let lines = r#"{"key":"jobs:a","type":"list","elements":["1"]}
        {"key":"other","type":"string","value":"2"}
        {"db":3,"key":"jobs:b","type":"set","members":["3"]}
        {"key":"jobs:gone","type":"string","value":"4","expires_at_ms":1}"#;
    let mut server = Server::stopped("");
    import_lines(&server, "--match jobs:* --db 0", lines)
        .gives(0, &["imported: 1 key", "expired: 1 key"]);
    server.launch();
    server.converse("KEYS * => [\"jobs:a\"]\nSELECT 3 => OK\nDBSIZE => 0");
}

#[test]
fn lines_as_editors_save_them_read_like_clean_ones() {
    let clean = "{\"key\":\"q\",\"type\":\"list\",\"elements\":[\"é\"]}\n\
                 {\"key\":\"q\",\"type\":\"list\",\"elements\":[{\"base64\":\"/wA=\"}]}\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("\n  \n{}", clean.replace('\n', "\n\r\n\t\n").trim_end()).into_bytes(),
        utf16,
    ];
    for bytes in saved {
        let (mut server, folder) = (Server::stopped(""), TempDir::new().unwrap());
        let file = folder.path().join("KEYS.JSONL");
        fs::write(&file, bytes).unwrap();
        tool("import", &[&server.dir, &file], "").gives(0, &["imported: 1 key"]);
        server.launch();
        server.converse(r#"LRANGE q 0 -1 => ["\xc3\xa9", "\xff\x00"]"#);
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let server = Server::stopped("");
    import_lines(&server, "", "\n").gives(1, &["it is empty"]);
    for (line, cause) in [
        (r#"{"key":"k","type":"list","elements":["a""#, "truncated"),
        (r#"{"key":"k","type":"list","elemnts":["a"]}"#, "unknown field `elemnts`"),
        (r#"{"key":"k","type":"list","elements":[1]}"#, "expected a string"),
        (r#"{"key":"k","type":"list","members":["a"]}"#, r#"a list has no "members""#),
        (r#"{"key":"k","type":"list","fields":[["a","b"]]}"#, "a list cannot hold this"),
        (r#"{"key":"k","elements":["a"]}"#, r#""type" is missing"#),
        (r#"{"key":"k","type":"bitmap"}"#, "unknown variant `bitmap`"),
        (r#"{"key":{"base64":"?"},"type":"string","value":""}"#, "bad base64"),
        (r#"{"db":16,"key":"k","type":"string","value":""}"#, "no database 16"),
        (r#"{"key":"first","type":"string","value":"again"}"#, "only one value"),
        (r#"{"key":"k","type":"set","members":["a","a"]}"#, "twice"),
        (r#"{"key":"k","type":"zset","scores":[["a","nan"]]}"#, "not a number"),
        (
            r#"{"key":"k","type":"stream","entries":[{"id":"1-1","fields":[]}]}"#,
            "1-1 lacks a field",
        ),
        (r#"{"key":"k","type":"stream","owned":["1-1"]}"#, "must come first"),
        (r#"{"forebay":"begin","version":1}"#, "truncated"),
        ("{}\r{}", "LF or CRLF"),
        (r#"[{"key":"k"}]"#, "not JSON Lines"),
    ] {
        let lines = format!("{{\"key\":\"first\",\"type\":\"string\",\"value\":\"\"}}\n{line}\n");
        import_lines(&server, "", &lines).gives(1, &["line 2", cause]);
        assert!(files(&server.dir).is_empty());
    }
}

#[test]
fn memory_does_not_follow_the_size_of_a_list() {
    const LINES: usize = 3000;
    let (server, folder) = (Server::stopped(""), TempDir::new().unwrap());
    let pipe = folder.path().join("pipe.jsonl");
    forebay_tests::stdout_of(Command::new("mkfifo").arg(&pipe));
    let mut import = Process::spawn(&mut command("import", &[&server.dir, &pipe], ""));
    let mut input = fs::File::options().write(true).open(&pipe).unwrap();
    let line =
        format!("{{\"key\":\"q\",\"type\":\"list\",\"elements\":[\"{}\"]}}\n", "x".repeat(65_536));
    (0..LINES).for_each(|_| input.write_all(line.as_bytes()).unwrap());
    assert!(import.peak_resident_bytes() < (LINES * line.len() / 2) as u64);
    drop(input);
    assert!(import.wait().success());
    tool("inspect", &[&server.dir], "--json").gives(0, &[&format!(r#""length":{LINES}"#)]);
}

#[test]
fn memory_does_not_follow_the_size_of_a_hash() {
    const FIELDS: usize = 30;
    let value = vec![b'x'; 12 << 20];
    let (server, folder) = (Server::stopped(""), TempDir::new().unwrap());
    let pipe = folder.path().join("pipe.rdb");
    forebay_tests::stdout_of(Command::new("mkfifo").arg(&pipe));
    let mut import = Process::spawn(&mut command("import", &[&server.dir, &pipe], ""));
    let mut writer = Writer::file(fs::File::create(&pipe).unwrap(), Target::Redis7_2);
    let mut write = |kind, name, events: &[Event]| {
        let key = Key { db: 0, name, kind, deadline_ms: None, len: events.len() as u64, bytes: 0 };
        let events = [&[Event::Begin(key)], events, &[Event::End]].concat();
        events.into_iter().for_each(|event| writer.write(event).unwrap());
    };
    let names: Vec<_> = (0..FIELDS).map(usize::to_le_bytes).collect();
    write(Kind::Hash, b"h", &Vec::from_iter(names.iter().map(|name| Event::Field(name, &value))));
    // Once the pipe has taken this, the hash is in the store.
    write(Kind::List, b"after", &[Event::Element(&value); 2]);
    assert!(import.peak_resident_bytes() < (FIELDS * value.len() / 2) as u64);
    writer.finish().unwrap();
    assert!(import.wait().success());
    tool("inspect", &[&server.dir], "--json").gives(0, &[&format!(r#""length":{FIELDS}"#)]);
}

#[test]
fn small_hashes_keep_their_order_and_refuse_a_repeated_field() {
    let mut server = Server::stopped("");
    let hash =
        |key: &str, fields: &str| format!(r#"{{"key":"{key}","type":"hash","fields":[{fields}]}}"#);
    import_lines(&server, "", &hash("h", r#"["a","1"],["b","2"],["a","3"]"#)).gives(1, &["twice"]);
    let long = format!(r#"["a","1"],["b","{}"]"#, "x".repeat(2000));
    let lines = [hash("h", r#"["z","1"],["a",""],["m","3"]"#), hash("long", &long)];
    import_lines(&server, "", &lines.join("\n")).gives(0, &["imported: 2 keys"]);
    tool("inspect", &[&server.dir], "--json").gives(0, &[r#""offloaded_bytes":2000"#]);
    server.launch();
    server.converse(r#"HGETALL h => ["z", "1", "a", "", "m", "3"]"#);
}

#[test]
fn delayed_jobs_that_look_alike_are_all_kept() {
    let mut server = Server::stopped("");
    let job = |element| {
        serde_json::json!({
            "state": "delayed", "receipt": "0".repeat(32), "due_ms": DEADLINE_MS, "end": "right",
            "pushed_ms": 1, "attempts": 0, "element": element,
        })
    };
    let jobs = ["a", "b", "c"].map(job);
    let line = serde_json::json!({"key": "q", "type": "queue", "jobs": jobs});
    import_lines(&server, "", &line.to_string()).gives(0, &[]);
    server.launch();
    server.converse("QPURGE q => 3");
}

#[test]
fn a_whole_number_may_have_a_fraction_of_zero() {
    let mut server = Server::stopped("");
    let line = |db| {
        format!(
            r#"{{"db":{db},"key":"k","type":"string","value":"v","expires_at_ms":4.1024448e12}}"#
        )
    };
    import_lines(&server, "", &line("0.5")).gives(1, &["line 1"]);
    import_lines(&server, "", &line("0.0")).gives(0, &["imported: 1 key"]);
    server.launch();
    server.converse("PEXPIRETIME k => 4102444800000");
}

#[test]
fn function_libraries_pass_through_both_formats() {
    for name in ["all.rdb", "all.jsonl"] {
        let (mut first, mut second) = (Server::start(), Server::stopped(""));
        let code = "#!lua name=jobs\nredis.register_function('seven', function() return 7 end)";
        assert!(!first.client().call(&["FUNCTION", "LOAD", code]).is_error());
        first.stop();
        let folder = TempDir::new().unwrap();
        let file = folder.path().join(name);
        tool("export", &[&first.dir, &file], "").gives(0, &[]);
        tool("import", &[&second.dir, &file], "").gives(0, &[]);
        second.launch();
        second.converse("FCALL seven 0 => 7");
    }
}
