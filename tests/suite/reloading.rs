//! SIGHUP, and the log's level.

use std::fs;

use forebay_tests::{Server, Signal, wait_until};

/// Sends the signal, and waits until it has been dealt with.
pub fn reload(server: &mut Server) {
    let count = |server: &Server| server.log().matches("reloaded").count();
    let before = count(server);
    server.process().signal(Signal::HUP);
    wait_until("the reload", || count(server) > before);
}

#[test]
fn the_password_changes_with_its_file_and_only_then() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "first\n").unwrap();
    let mut server = Server::with_flags(&format!("--requirepass-file {}", file.path().display()));
    for text in ["second\r\n", ""] {
        fs::write(&file, text).unwrap();
        reload(&mut server);
        server.converse("AUTH first => -WRONGPASS ..\nAUTH second => OK");
    }
    assert!(server.log().contains("keeping the old password"));
    fs::write(&file, "second").unwrap();
    server.converse("AUTH second => OK\nCONFIG SET requirepass third => OK");
    reload(&mut server);
    server.converse("AUTH third => OK");
}

#[test]
fn users_change_with_their_lines_and_only_then() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "user edited on >old +ping\nuser gone on nopass +ping\n").unwrap();
    let mut server = Server::with_flags(&format!("--aclfile {}", file.path().display()));
    server.converse("ACL SETUSER added on >word +ping => OK");
    let mut gone = server.client();
    gone.check("AUTH gone any", "OK");
    for text in ["user edited on >new +ping\n", "user edited nonsense\n"] {
        fs::write(&file, text).unwrap();
        reload(&mut server);
        server.converse(
            "AUTH edited old => -WRONGPASS ..\nAUTH edited new => OK\nAUTH added word => OK",
        );
    }
    gone.expect_closed();
    assert!(server.log().contains("keeping the old users"));
}

#[test]
fn a_rotated_log_goes_on_in_a_new_file_at_its_new_level() {
    let folder = tempfile::tempdir().unwrap();
    let (file, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
    let mut server =
        Server::with_flags(&format!("--logfile {} --loglevel warning", file.display()));
    fs::rename(&file, &rotated).unwrap();
    server.client().check("CONFIG SET loglevel notice", "OK");
    server.process().signal(Signal::HUP);
    wait_until("a new log", || fs::read_to_string(&file).is_ok_and(|log| log.contains("reloaded")));
    assert!(!fs::read_to_string(rotated).unwrap().contains("INFO"));
}
