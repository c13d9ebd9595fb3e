//! Stores of every released format open whole. A fixture is never changed; a new format adds one.

use std::fs;

use forebay_tests::{Server, repository};

use super::tool;

fn sorted_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
    lines.sort_unstable();
    lines
}

/// It has every type, shared and compacted data, two checkpoints in one file, and a journal that
/// a crash left behind.
#[test]
fn a_store_of_format_1_opens_whole() {
    let (fixture, mut server) = (repository().join("tests/fixtures/format-1"), Server::stopped(""));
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
    server.converse(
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
    server.stop();
    assert_whole(&server);
}
