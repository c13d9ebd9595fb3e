//! More keys than the tool holds in memory.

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
