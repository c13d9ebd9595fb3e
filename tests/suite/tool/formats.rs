//! Stores of every released format open whole. A fixture is never changed; a new format adds one.

use std::fs;

use forebay_tests::{Server, repository};

use super::tool;

fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}

/// The fixture has no faults and all its contents, before and after a daemon answers `dialogue`.
fn assert_opens_whole(name: &str, dialogue: &str) {
    let (fixture, mut server) =
        (repository().join("tests/fixtures").join(name), Server::stopped(""));
    for file in fs::read_dir(fixture.join("store")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), server.dir.join(file.file_name())).unwrap();
    }
    let expected = fs::read(fixture.join("contents.jsonl")).unwrap();
    let assert_whole = |server: &Server| {
        tool("verify", &[&server.dir], "").gives(0, &["no faults"]);
        let exported = tool("export", &[&server.dir, &"-"], "--format jsonl").gives(0, &[]);
        assert!(sorted_lines(&exported.stdout) == sorted_lines(&expected));
    };
    assert_whole(&server);
    server.launch();
    server.converse(dialogue);
    server.stop();
    assert_whole(&server);
}

/// It has every type, shared and compacted data, two checkpoints in one file, and a journal that
/// a crash left behind.
#[test]
fn a_store_of_format_1_opens_whole() {
    assert_opens_whole(
        "format-1",
        r#"
        LLEN list => 301
        LINDEX list 100 => "changed"
        LINDEX list -2 => "after-checkpoint"
        LINDEX renamed 0 => "small-27"
        HGET large-hash f149 => "149"
        ZSCORE large-zset m149 => "37.25"
        XPENDING stream crew => [2, "1-0", "3-0", [["w", "2"]]]
        QINFO queue => ["ready", 1, "leased", 1, "delayed", 1, "parked", 1, ..]
        SELECT 3 => OK
        GET moved => "x"
        "#,
    );
}

/// It has keys on disk, slots and tombstones over them, and a journal that a crash left behind,
/// with a transaction that wrote its operations ahead.
#[test]
fn a_store_of_format_2_opens_whole() {
    assert_opens_whole(
        "format-2",
        r#"
        GET k0 => "0"
        PEXPIRETIME k200 => 4102444800000
        PEXPIRETIME k100 => -1
        EXISTS k1 k3 k4 => 0
        GET k2 => "changed"
        GET renamed => "3"
        LLEN passing => 2
        LINDEX list 299 => "element-299"
        ZSCORE scores patched => "75.5"
        XPENDING stream crew => [1, "1-0", "1-0", [["w", "1"]]]
        QINFO queue => ["ready", 1, "leased", 1, ..]
        "#,
    );
}
