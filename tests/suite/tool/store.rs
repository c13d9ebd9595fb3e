//! `inspect`, `verify`, `compact` and `repair`, on keys of every type.

use serde_json::json;
use tempfile::TempDir;

use super::sample::{Contents, run_all, send};
use super::*;

/// Overwrites the start of `text` wherever a file whose name starts so has it.
pub fn overwrite(store: &Path, file_prefix: &str, text: &[u8]) {
    let mut places = 0;
    for (name, bytes) in files(store).into_iter().filter(|(name, _)| name.starts_with(file_prefix))
    {
        let mut bytes = bytes.unwrap();
        while let Some(at) = bytes.windows(text.len()).position(|window| window == text) {
            bytes[at..at + 4].fill(b'?');
            places += 1;
        }
        fs::write(store.join(name), bytes).unwrap();
    }
    assert!(places > 0, "no file has {}", text.escape_ascii());
}

#[test]
fn inspect_shows_keys_segments_and_the_journal() {
    let mut server = Server::start();
    let client = &mut server.client();
    send(client, "RPUSH jobs", [vec![b'a'; 5000], b"\x1b[0m\xff".to_vec(), b"last".to_vec()]);
    run_all(
        client,
        "PEXPIRE jobs 10000000\nHSET h f v\nZADD z 1.5 m 2 n\nXADD s 1-1 f v\nLPOP nothing",
    );
    tool("inspect", &[&server.dir], "").gives(1, &["in use by another process"]);
    server.kill();
    let before = files(&server.dir);
    let inspect = |flags| tool("inspect", &[&server.dir], flags);

    inspect("").gives(
        0,
        &["format version  2", "4 keys, 1 with a TTL", "hot-0000000001.seg", "2h 46m  \"jobs\""],
    );
    let overview = &inspect("--json --top 1").json_lines()[0];
    let [largest] = &overview["largest_keys"].as_array().unwrap()[..] else { panic!("{overview}") };
    let sizes =
        ["key", "length", "inline_bytes", "offloaded_bytes"].map(|field| largest[field].clone());
    assert_eq!(sizes, [json!("jobs"), json!(3), json!(9), json!(5000)]);

    assert_eq!(inspect("--key jobs --range -2 -1").text, "1 \"\\x1b[0m\\xff\"\n2 \"last\"\n");
    assert_eq!(inspect("--key h").text, "0 \"f\" \"v\"\n");
    assert_eq!(inspect("--key s").text, "0 1-1 \"f\" \"v\"\n");
    assert_eq!(
        inspect("--key z --range 0 0 --json").json_lines(),
        [json!({"index": 0, "member": "m", "score": 1.5})]
    );
    inspect("--key missing").gives(1, &["no key \"missing\""]);
    inspect("--journal")
        .gives(0, &["key \"jobs\" in database 0: insert at 2 \"last\"", "create zset"]);
    inspect("--segment hot-0000000001.seg --width 3")
        .gives(0, &["value, 5000 bytes, slot 0: \"aaa\"..."]);
    inspect("--segment MANIFEST").gives(1, &["no segment named"]);
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    tool("compact", &[&server.dir], "--dry-run").gives(0, &["would free"]);
    assert!(files(&server.dir) == before);
}

#[test]
fn inspect_shows_the_jobs_that_a_queue_holds() {
    let mut server = Server::start();
    run_all(&mut server.client(), "RPUSH q a\nQCLAIM 1 q LEFT LEASE 10000000");
    server.stop();
    tool("inspect", &[&server.dir], "--key q").gives(0, &["0 \"a\" leased, due ", "1 attempt\n"]);
    let job = &tool("inspect", &[&server.dir], "--key q --json").json_lines()[0];
    assert_eq!([&job["state"], &job["value"]], [&json!("leased"), &json!("a")]);
}

#[test]
fn reading_needs_no_right_to_write() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    let (mut server, folder) = (filled_server(), TempDir::new().unwrap());
    server.kill();
    let (copy, program) = (folder.path().join("copy"), folder.path().join("forebay-tool"));
    let set_mode = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
    let cp =
        |from: &Path, to| forebay_tests::stdout_of(Command::new("cp").arg("-r").args([from, to]));
    cp(&server.dir, &copy);
    cp(&binary("forebay-tool"), &program);
    let before = files(&copy);
    before.keys().for_each(|name| set_mode(&copy.join(name), 0o444).unwrap());
    [&*copy, &program].into_iter().for_each(|path| set_mode(path, 0o555).unwrap());
    set_mode(folder.path(), 0o755).unwrap();
    let unprivileged = |words: &str| {
        let mut command = Command::new(&program);
        command.current_dir(&folder).args(words.split(' '));
        // Root may write whatever the modes say.
        if copy.metadata().unwrap().uid() == 0 {
            command.uid(65534).gid(65534);
        }
        run(command, b"")
    };

    unprivileged("inspect copy").gives(0, &["big-list"]);
    unprivileged("inspect copy --key big-list").gives(0, &[]);
    unprivileged("inspect copy --journal").gives(0, &[]);
    unprivileged("verify copy").gives(0, &["ok"]);
    unprivileged("compact copy --dry-run").gives(0, &["would free"]);
    unprivileged("export copy - --format jsonl").gives(0, &["exported"]);
    unprivileged("repair copy").gives(1, &["Permission denied"]);
    set_mode(&copy, 0).unwrap();
    unprivileged("verify copy").gives(1, &["cannot read the directory copy: Permission denied"]);
    set_mode(&copy, 0o755).unwrap();
    assert!(files(&copy) == before);
}

#[test]
fn verify_checks_large_values_in_many_files() {
    let mut server = Server::with_flags("--segment-size 1mb");
    for n in 0..10 {
        let value = [format!("value-{n}").into_bytes(), vec![0; 1_100_000]].concat();
        send(&mut server.client(), "RPUSH jobs", [value]);
    }
    server.stop();
    overwrite(&server.dir, "hot", b"value-7");
    tool("verify", &[&server.dir], "").gives(3, &["at index 7", "1 fault found"]);
}

#[test]
fn a_wrong_folder_is_named_and_left_alone() {
    let folder = TempDir::new().unwrap();
    for subcommand in ["inspect", "verify", "compact", "repair"] {
        tool(subcommand, &[&folder.path()], "").gives(1, &["is no forebay store"]);
        tool(subcommand, &[&folder.path().join("missing")], "")
            .gives(1, &["missing", "No such file"]);
        tool(subcommand, &[], "").gives(2, &["<DIR>"]);
    }
    assert!(files(folder.path()).is_empty());
    tool("completions", &[], "bash").gives(0, &["--skip-unsupported"]);
    tool("man", &[&folder.path()], "").gives(0, &[]);
    assert!(files(folder.path()).contains_key("forebay-tool-repair.1"));
}

#[test]
fn compaction_keeps_every_type() {
    let mut server = filled_server();
    let expected = Contents::of(&server);
    server.kill();
    let size =
        |store: &Path| files(store).into_values().flatten().map(|bytes| bytes.len()).sum::<usize>();
    let before = size(&server.dir);
    let run = tool("compact", &[&server.dir], "--level 9");
    let after = size(&server.dir);
    run.gives(0, &[&format!("({before} bytes)"), &format!("({after} bytes)")]);
    assert!(after < before);
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    tool("repair", &[&server.dir], "").gives(0, &["nothing was changed"]);
    server.launch();
    expected.assert_same(&server);
}

#[test]
fn repair_names_the_lost_element_and_keeps_the_original() {
    let mut server = Server::start();
    send(
        &mut server.client(),
        "RPUSH jobs",
        ["one", "two", "six"].map(|word| word.repeat(1000).into_bytes()),
    );
    server.stop();
    overwrite(&server.dir, "hot", &"two".repeat(1000).into_bytes());
    let damaged = files(&server.dir);
    let loss = "1 of the elements of key \"jobs\" in database 0, at index 1";
    tool("verify", &[&server.dir], "").gives(3, &["hot-0000000001.seg at offset", loss]);
    let fault = &tool("verify", &[&server.dir], "--json").json_lines()[0];
    assert_eq!([&fault["key"], &fault["first"]], [&json!("jobs"), &json!(1)]);
    tool("export", &[&server.dir, &"-"], "--format jsonl")
        .gives(3, &["key \"jobs\"", "forebay-tool repair"]);
    tool("compact", &[&server.dir], "").gives(3, &["forebay-tool repair"]);

    tool("repair", &[&server.dir], "").gives(0, &[loss, "before-repair-1"]);
    assert!(
        files(&server.dir.join("before-repair-1"))["hot-0000000001.seg"]
            == damaged["hot-0000000001.seg"]
    );
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    server.launch();
    server.converse(r#"LRANGE jobs 0 -1 => ["oneone..", "sixsix.."]"#);
}

/// Keys whose chunks are on disk as plain text.
fn spilled_store(fill: impl Fn(usize) -> String, then: &str) -> Server {
    let mut server = Server::with_flags(&format!("{TINY} --compression-level 0"));
    let client = &mut server.client();
    (0..300).for_each(|n| run_all(client, &fill(n)));
    run_all(client, then);
    server.stop();
    server
}

#[test]
fn a_repair_that_was_cut_short_finds_each_value_once() {
    let mut server = spilled_store(|n| format!("RPUSH victim job-{n:03}"), "");
    overwrite(&server.dir, "checkpoint", b"victim");
    // A folder in the place of its checkpoint stops a repair once it has written its chunks.
    let last = files(&server.dir).into_keys().rfind(|name| name.ends_with(".ckp")).unwrap();
    let number: u64 = last.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap();
    let obstacle = server.dir.join(format!("checkpoint-{:010}.ckp", number + 1));
    let whole = Server::stopped("");
    forebay_tests::stdout_of(Command::new("cp").arg("-aT").args([&server.dir, &whole.dir]));
    fs::create_dir(&obstacle).unwrap();
    for _ in 0..2 {
        tool("repair", &[&server.dir], "").gives(1, &["checkpoint-"]);
    }
    fs::remove_dir(&obstacle).unwrap();
    fs::create_dir_all(server.dir.join("before-repair.tmp/MANIFEST")).unwrap();

    let [resumed, expected] = [&server.dir, &whole.dir].map(|store| {
        tool("repair", &[store], "").gives(0, &["lost+found"]);
        tool("export", &[store, &"-"], "--format jsonl").gives(0, &["job-150"]).text
    });
    assert_eq!(resumed, expected);
    assert!(files(&server.dir).keys().all(|name| !name.ends_with("repair.tmp")));
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    server.launch();
}

#[test]
fn a_sorted_set_is_restored_from_its_index() {
    let mut server = spilled_store(|n| format!("ZADD z {n} member-{n:03}"), "");
    let ordered_entry = [&(150f64.to_bits() | 1 << 63).to_be_bytes()[..], b"member-150"].concat();
    overwrite(&server.dir, "cold", &ordered_entry);
    tool("repair", &[&server.dir], "").gives(0, &["restored from an index", "no data was lost"]);
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    server.launch();
    server.converse("ZCARD z => 300\nZRANK z member-150 => 150\nZREMRANGEBYRANK z 0 -1 => 300");
}

#[test]
fn a_group_that_lost_consumers_can_still_be_worked() {
    let fill = |n| {
        format!(
            "XADD s {}-1 f v\nXGROUP CREATECONSUMER s g consumer-{n:03}\nXREADGROUP GROUP g consumer-{n:03} STREAMS s >",
            n + 1
        )
    };
    let mut server = spilled_store(
        |n| {
            if n == 0 { "XGROUP CREATE s g 0 MKSTREAM".into() } else { fill(n) }
        },
        "",
    );
    overwrite(&server.dir, "cold", b"consumer-150");
    tool("repair", &[&server.dir], "").gives(0, &["of the consumers of key \"s\""]);
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    server.launch();
    let client = &mut server.client();
    let claimed = client.run("XAUTOCLAIM s g rescuer 0 0 COUNT 1000 JUSTID");
    assert_eq!(claimed.items()[1].items().len(), 299);
    client.check("XPENDING s g", r#"[299, "2-1", "300-1", [["rescuer", "299"]]]"#);
}

#[test]
fn leases_that_survive_a_repair_still_run_out() {
    let mut server =
        spilled_store(|n| format!("RPUSH q job-{n:03}"), "QCLAIM 1 q LEFT LEASE 4000 COUNT 300");
    overwrite(&server.dir, "cold", b"job-150");
    let faults = tool("repair", &[&server.dir], "--json").gives(0, &[]).json_lines();
    let lost = faults.iter().filter(|fault| fault["effect"] == "entries");
    let lost: u64 = lost
        .map(|fault| fault["last"].as_u64().unwrap() - fault["first"].as_u64().unwrap() + 1)
        .sum();
    assert!((1..40).contains(&lost));
    server.launch();
    server
        .converse(&format!("! until LLEN q => {}\nQINFO q => [.. \"leased\", 0, ..]", 300 - lost));
}

#[test]
fn repair_guesses_only_when_it_is_told_to() {
    let mut server = Server::start();
    server.client().check("RPUSH jobs job?-1", "1");
    server.stop();
    let mut damaged = files(&server.dir).into_iter().filter(|(name, _)| name.ends_with(".ckp"));
    let (name, Some(mut bytes)) = damaged.next().unwrap() else { panic!("not a file") };
    let at = bytes.windows(4).position(|window| window == b"job?").unwrap();
    bytes[at] ^= 1;
    fs::write(server.dir.join(name), bytes).unwrap();

    tool("repair", &[&server.dir], "").gives(0, &["cost data", "`repair --guess`"]);
    tool("inspect", &[&server.dir], "--key jobs").gives(1, &["no key"]);
    let original = server.dir.join("before-repair-1");
    let guessed = tool("repair", &[&original], "--guess").gives(0, &["guessed 1 byte"]);
    assert!(!guessed.text.contains("no data was lost"));
    tool("inspect", &[&original], "--key jobs").gives(0, &["job?-1"]);
}

#[test]
fn another_programs_manifest_does_not_make_a_store() {
    for text in [String::new(), "include *.py\n".into(), "include *.py\n".repeat(1000)] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("MANIFEST"), text).unwrap();
        let before = files(folder.path());
        for (subcommand, flags) in [
            ("repair", "--discard-originals"),
            ("compact", ""),
            ("verify", ""),
            ("import", "- --format jsonl"),
        ] {
            tool(subcommand, &[&folder.path()], flags).gives(1, &["is no forebay store"]);
            assert_eq!(files(folder.path()), before);
        }
    }
}
