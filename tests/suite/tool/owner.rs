//! A run as root leaves a folder usable by the user who owns it.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;

use forebay_engine::{Db, End, Engine, Options};
use forebay_tests::root_or_skip;
use tempfile::TempDir;

use super::store::overwrite;
use super::*;

const USER: u32 = 65534;
const GROUP: u32 = 65533;

/// A server whose empty folder belongs to [`USER`].
fn users_server() -> Option<Server> {
    let server = root_or_skip().then(|| Server::stopped(TINY))?;
    chown(&server.dir, Some(USER), Some(GROUP)).unwrap();
    Some(server)
}

#[track_caller]
fn assert_all_is_the_users(path: &Path) {
    let metadata = path.symlink_metadata().unwrap();
    assert_eq!((metadata.uid(), metadata.gid()), (USER, GROUP), "{}", path.display());
    for entry in fs::read_dir(path).into_iter().flatten() {
        assert_all_is_the_users(&entry.unwrap().path());
    }
}

#[test]
fn the_owner_can_start_after_a_daemon_of_roots_was_killed() {
    let Some(mut server) = users_server() else { return };
    for (flag, name) in [("--logfile", "log"), ("--unixsocket", "socket")] {
        server.flags.extend([flag.into(), server.dir.join(name).display().to_string()]);
    }
    server.launch();
    sample::fill(&mut server.client());
    server.converse("BACKUP first => \"..first\"\nRPUSH jobs a => 1");
    server.kill();
    assert_all_is_the_users(&server.dir);

    // The checkout may be closed to other users.
    let programs = TempDir::new().unwrap();
    let program = programs.path().join("forebay");
    fs::set_permissions(&programs, PermissionsExt::from_mode(0o755)).unwrap();
    forebay_tests::stdout_of(Command::new("install").arg(server.program()).arg(&program));
    let mut command = Command::new(program);
    server.launch_with(command.args(server.command().get_args()).uid(USER).gid(GROUP));
    server.converse("LPOP jobs => \"a\"\nBACKUP second => \"..second\"");
}

#[test]
fn what_the_library_and_the_tool_make_belongs_to_the_owner() {
    let Some(server) = users_server() else { return };
    let store = server.dir.join("nested/store");
    let engine = Engine::open(&store, Options::default()).unwrap();
    let job = "job-".repeat(1000);
    engine.transact(|txn| txn.list_push(Db::default(), b"q", End::Right, [job.as_str()])).unwrap();
    engine.close().unwrap();
    drop(engine);
    assert_all_is_the_users(&server.dir);

    let line = br#"{"key":"k","type":"string","value":"v"}"#;
    run(command("import", &[&store, &"-"], "--format jsonl"), line).gives(0, &[]);
    assert_all_is_the_users(&server.dir);
    overwrite(&store, "hot", job.as_bytes());
    overwrite(&store, "MANIFEST", b"forebay");
    tool("repair", &[&store], "").gives(0, &["before-repair-1"]);
    assert_all_is_the_users(&server.dir);
    tool("compact", &[&store], "").gives(0, &[]);
    assert_all_is_the_users(&server.dir);
}

/// As on a volume that is root's, and that its user reaches through a group.
#[test]
fn root_does_not_write_to_a_users_store_in_a_shared_folder() {
    let Some(mut server) = users_server() else { return };
    server.launch();
    server.stop();
    chown(&server.dir, Some(0), None).unwrap();
    fs::set_permissions(&server.dir, PermissionsExt::from_mode(0o2770)).unwrap();
    let before = files(&server.dir);
    assert!(server.refusal().contains("the store is user 65534's"));
    tool("compact", &[&server.dir], "").gives(1, &["run as that user"]);
    tool("verify", &[&server.dir], "").gives(0, &["ok"]);
    assert!(files(&server.dir) == before);
}

/// As in a container that has dropped capabilities, on a volume that anyone may write to.
#[test]
fn a_root_that_may_not_give_files_away_still_serves_and_warns() {
    for dropped in ["-chown", "-dac_override,-dac_read_search"] {
        let Some(mut server) = users_server() else { return };
        fs::set_permissions(&server.dir, PermissionsExt::from_mode(0o777)).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--bounding-set", dropped, "--inh-caps", dropped]).arg(server.program());
        command.args(server.command().get_args());
        for len in ["1", "2"] {
            server.launch_with(&mut command);
            server.client().check("RPUSH jobs a", len);
            server.stop();
            assert_eq!(server.log().matches("chown -R").count(), 1, "{}", server.log());
        }
    }
}

#[test]
fn root_neither_follows_nor_gives_away_a_link_in_the_folder() {
    let Some(server) = users_server() else { return };
    let outside = tempfile::NamedTempFile::new().unwrap();
    let lock = server.dir.join("LOCK");
    symlink(&outside, &lock).unwrap();
    assert!(Engine::open(&server.dir, Options::default()).is_err());
    fs::remove_file(&lock).unwrap();
    fs::hard_link(&outside, &lock).unwrap();
    Engine::open(&server.dir, Options::default()).unwrap().close().unwrap();
    assert_eq!(outside.path().metadata().unwrap().uid(), 0);
}
