//! More keys than the tool holds in memory.

use forebay_tests::words;
use tempfile::TempDir;

use super::*;

/// An import puts the keys after the first 20,000 aside, and adds them in an order of its own.
#[test]
fn keys_that_are_put_aside_arrive_as_if_in_the_order_of_the_file() {
    let line = |key: &str, rest: &str| format!(r#"{{"db":0,"key":"{key}",{rest}}}"#);
    let string =
        |key: &str, value: &str| line(key, &format!(r#""type":"string","value":"{value}""#));
    let large = "x".repeat(20_000);
    let mut kept: Vec<_> = (0..20_100).map(|n| string(&format!("key:{n}"), "v")).collect();
    kept.extend([
        string("empty", ""),
        line("list", r#""type":"list","expires_at_ms":4102444800000,"elements":["a","b"]"#),
        line("hash", r#""type":"hash","fields":[["f","v"]]"#),
        line("set", r#""type":"set","members":["m"]"#),
        line("scores", r#""type":"zset","scores":[["m",1.5],["n",2.5]]"#),
    ]);
    let replaced = [string("twice", "old"), string("grows", "old"), string("shrinks", &large)];
    let replacing = [string("twice", "new"), string("grows", &large), string("shrinks", "new")];
    let (folder, file) =
        (TempDir::new().unwrap(), [&kept[..], &replaced, &replacing].concat().join("\n"));
    let import = |flags, lines: &str| {
        run(command("import", &[&folder.path(), &"-", &"--format=jsonl"], flags), lines.as_bytes())
    };

    let repeated = [&kept[..], &replaced[..2], &replacing[..1]].concat().join("\n");
    import("", &repeated).gives(1, &[r#"key "twice" in database 0 exists"#]);
    import("--replace", &file).gives(0, &["imported: 20111 keys", "replaced: 3 keys"]);
    let exported = tool("export", &[&folder.path(), &"-"], "--format jsonl").gives(0, &[]);
    let mut found = exported.json_lines();
    found.retain(|line| line.get("key").is_some());
    let mut expected: Vec<serde_json::Value> =
        kept.iter().chain(&replacing).map(|line| serde_json::from_str(line).unwrap()).collect();
    for lines in [&mut found, &mut expected] {
        lines.sort_by_cached_key(|line| line["key"].to_string());
    }
    assert_eq!(found.len(), expected.len());
    found.iter().zip(&expected).for_each(|(found, expected)| assert_eq!(found, expected));
}

/// Runs the tool, and asserts that its heap stays well below the size of the store's keys.
#[track_caller]
fn run_bounded(mut command: Command, phrase: &str) {
    const HEAP_KIB_MAX: u64 = 110 << 10;
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let mut words = status.split_whitespace().skip_while(|&word| word != "RssAnon:");
        let heap_kib: u64 = words.nth(1).map_or(0, |kib| kib.parse().unwrap());
        assert!(heap_kib < HEAP_KIB_MAX, "{heap_kib} KiB for {command:?}");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    Run::from(child.wait_with_output().unwrap()).gives(0, &[phrase]);
}

#[test]
fn the_keys_of_a_larger_budget_need_not_fit_in_the_tool() {
    const KEYS: usize = 40_000;
    let mut server = Server::with_flags("--maxmemory 1gb --appendfsync everysec");
    let mut client = server.client();
    let fields = format!("a {0} b {0} c {0} d {0}", "v".repeat(950));
    for first in (0..KEYS).step_by(500) {
        client.pipeline((first..first + 500).map(|n| words(&format!("HSET job:{n} {fields}"))));
    }
    client.check(&format!("RPUSH list first {}", "damaged-".repeat(200)), "2");
    server.stop();
    server.launch();
    server.client().check("DEL job:1 job:39999", "2");
    server.kill();

    let (store, folder) = (&server.dir, TempDir::new().unwrap());
    let names = || Vec::from_iter(fs::read_dir(store).unwrap().map(|it| it.unwrap().file_name()));
    let before = names();
    run_bounded(command("verify", &[store], ""), "ok");
    run_bounded(command("export", &[store, &folder.path().join("out.rdb")], ""), "39999 keys");
    let mut without_scratch = command("inspect", &[store], "");
    without_scratch.env("TMPDIR", folder.path().join("missing"));
    run(without_scratch, b"").gives(0, &["39999 keys"]);
    assert_eq!(names(), before);

    store::overwrite(store, "hot", "damaged-".repeat(200).as_bytes());
    run_bounded(command("repair", &[store], "--discard-originals"), "\"list\"");
    run_bounded(command("compact", &[store], ""), "");
    run_bounded(command("verify", &[store], ""), "ok");
    server.launch();
    let mut client = server.client();
    client.check("DBSIZE", "39999");
    client.check("EXISTS job:0 job:1 job:39998 job:39999", "2");
    client.check("LLEN list", "1");
}
