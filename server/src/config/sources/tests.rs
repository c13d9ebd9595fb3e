use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use super::flags::VARIABLE_PREFIX;
use super::*;

fn load_with(file: impl AsRef<[u8]>, flags: &[&str]) -> Result<Loaded, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("forebay.conf");
    fs::write(&path, file).unwrap();
    let arguments = [&["forebay", path.to_str().unwrap()], flags].concat();
    let arguments = join_lists(arguments.into_iter().map(OsString::from));
    load(&command_line().get_matches_from(arguments)).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let file = "\u{feff}# it's a comment\r\n\r\n  PORT 7000\r\nrequirepass \"a b\"\r\n\
                    bind 10.0.0.1 -::1\r\n";
    let config = load_with(file, &[]).unwrap().config;
    assert_eq!(
        (config.port, config.password.as_deref(), config.bind.len()),
        (7000, Some("a b"), 2)
    );
}

#[test]
fn flags_override_the_file() {
    let flags = ["--port", "1", "--port", "2", "--slowlog-log-slower-than", "-1"];
    let config = load_with("port 7000\nmaxmemory 64mb", &flags).unwrap().config;
    assert_eq!((config.port, config.slowlog_micros, config.memory_budget()), (2, -1, 64 << 20));
}

#[test]
fn inert_directives_are_reported() {
    let loaded = load_with("appendonly yes\nsave 60 1\nhz 10\ncluster-enabled no", &[]).unwrap();
    let directives = loaded.ignored.iter().filter(|name| !name.starts_with(VARIABLE_PREFIX));
    assert_eq!(directives.collect::<Vec<_>>(), ["save", "hz"]);
}

#[test]
fn protective_unknown_and_malformed_directives_stop_the_start() {
    for (file, expected) in [
        ("\nrename-command FLUSHALL \"\"", "line 2: rename-command is not supported"),
        ("min-replicas-to-write 1", "a group always writes to a majority"),
        ("requirpass hunter2", "unknown directive \"requirpass\""),
        ("requirepass hunter2 more", "takes one value"),
        ("requirepass", "needs a value"),
        ("requirepass=hunter2", "line 1: expected a directive, a space and a value"),
        ("requirepass:hunter2 more", "expected a directive"),
        ("masterauth=hunter2 more", "expected a directive"),
        ("hunter2", "expected a directive"),
        ("maxmemory lots", "maxmemory: argument must be a memory value"),
    ] {
        let error = load_with(file, &[]).err().unwrap();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn only_comments_may_be_in_another_encoding() {
    assert_eq!(load_with(b"# caf\xe9\nport 7000", &[]).unwrap().config.port, 7000);
    let error = load_with(b"# caf\xe9\nrequirepass caf\xe9", &[]).err().unwrap();
    assert!(error.contains("line 2: not UTF-8 text"), "{error}");
}

#[test]
fn a_pattern_includes_its_visible_files_in_order() {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("b.conf", "port 2"),
        ("a.conf", "port 1\ntimeout 9"),
        (".c.conf", "wrong"),
        ("d.conf.old", "wrong"),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    fs::write(dir.path().join(OsString::from_vec(b"caf\xe9".into())), "wrong").unwrap();
    let include = |name| load_with(format!("include {}/{name}", dir.path().display()), &[]);
    let config = include("*.conf").unwrap().config;
    assert_eq!((config.port, config.idle_seconds), (2, 9));
    assert_eq!(include("*.none").unwrap().config.port, 6379);
    assert!(include("missing.conf").err().unwrap().contains("cannot read"));
}

#[test]
fn the_weakest_values_of_redis_are_taken() {
    let loaded = load_with("appendfsync No\nloglevel nothing", &[]).unwrap();
    assert_eq!(loaded.config.fsync, forebay_engine::Fsync::EverySecond);
    assert_eq!(loaded.config.log_level, tracing::Level::ERROR);
    assert_eq!(loaded.substituted, ["appendfsync no is read as everysec, which is safer"]);
}

#[test]
fn a_password_may_start_with_a_hyphen_but_is_never_the_next_flag() {
    for password in ["-abc", "--hunter2"] {
        let config = load_with("", &["--requirepass", password, "--port", "1"]).unwrap().config;
        assert_eq!((config.password.as_deref(), config.port), (Some(password), 1));
    }
    let error = load_with("", &["--requirepass", "--port=1"]).err().unwrap();
    assert_eq!(error, "--requirepass needs a value");
}

#[test]
fn optional_addresses_need_no_quotes_in_flags() {
    for (flags, expected) in [
        (&["--bind", "127.0.0.1", "-::1"][..], "127.0.0.1 -::1"),
        (&["--bind", "-::1 127.0.0.1"], "-::1 127.0.0.1"),
        (&["--bind=-::1", "-10.0.0.1"], "-::1 -10.0.0.1"),
    ] {
        let config = load_with("", &[flags, &["--port", "1"]].concat()).unwrap().config;
        let shown = Setting::find("bind").unwrap().describe(&config);
        assert_eq!((shown.as_str(), config.port), (expected, 1));
    }
}

#[test]
fn every_default_reads_back() {
    let mut config = Config::default();
    for setting in SETTINGS {
        let shown = (setting.get)(&config);
        assert_eq!((setting.set)(&mut config, &shown), Ok(()), "{}", setting.name);
        assert_eq!((setting.get)(&config), shown);
    }
}
