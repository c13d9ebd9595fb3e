//! SIGHUP, and the log's level.

use std::fs;

use forebay_tests::{Group, Server, Signal, wait_until};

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

#[test]
fn a_reload_keeps_what_commands_have_done_to_the_default_user() {
    for default in ["", "user default on >first ~* &* +@all\n"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, default).unwrap();
        let flags = format!("--requirepass first --aclfile {}", file.path().display());
        let mut server = Server::with_flags(&flags);
        server.converse(
            "AUTH first => OK\nACL SETUSER default -flushall => OK\nCONFIG SET requirepass second => OK",
        );
        for other in ["", "user other on nopass +ping\n"] {
            fs::write(&file, [default, other].concat()).unwrap();
            reload(&mut server);
            server
                .converse("AUTH first => -WRONGPASS ..\nAUTH second => OK\nFLUSHALL => -NOPERM ..");
        }
    }
}

#[test]
fn an_edit_of_the_default_user_does_not_open_the_server() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut server = Server::with_flags(&format!("--aclfile {}", file.path().display()));
    server.converse("CONFIG SET requirepass word => OK");
    fs::write(&file, "user default on nopass ~* +@all -flushall\n").unwrap();
    reload(&mut server);
    server.converse("PING => -NOAUTH ..\nAUTH word => OK\nFLUSHALL => -NOPERM ..");
}

#[test]
fn a_change_to_the_default_user_after_a_new_password_outlasts_a_restart() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "first").unwrap();
    let mut server = Server::with_flags(&format!("--requirepass-file {}", file.path().display()));
    fs::write(&file, "second").unwrap();
    reload(&mut server);
    server.converse("AUTH second => OK\nACL SETUSER default -flushall => OK");
    server.crash_and_restart();
    server.converse("AUTH second => OK\nFLUSHALL => -NOPERM ..");
}

#[test]
fn a_password_that_a_users_line_hides_is_warned_of() {
    let [password, users] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    fs::write(&password, "first").unwrap();
    let paths = (password.path().display(), users.path().display());
    let mut server =
        Server::with_flags(&format!("--requirepass-file {} --aclfile {}", paths.0, paths.1));
    server.converse("AUTH first => OK\nACL SAVE => OK");
    reload(&mut server);
    assert!(!server.log().contains("requirepass has no effect"));
    fs::write(&password, "second").unwrap();
    reload(&mut server);
    assert!(server.log().contains("requirepass has no effect"));
}

#[test]
fn a_subscriber_whose_line_has_lost_the_channel_is_closed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "user reader on nopass &news +@all\n").unwrap();
    let mut server = Server::with_flags(&format!("--aclfile {}", file.path().display()));
    let mut reader = server.client();
    reader.check("AUTH reader any", "OK");
    reader.run("SUBSCRIBE news");
    fs::write(&file, "user reader on nopass +@all\n").unwrap();
    reload(&mut server);
    reader.expect_closed();
}

#[test]
fn a_script_that_does_not_end_holds_up_no_reload() {
    let mut server = Server::with_flags("--io-threads 1 --busy-reply-threshold 20");
    let (mut runaway, mut other) = (server.client(), server.client());
    runaway.send(r#"EVAL "while true do end" 0"#);
    wait_until("the script", || other.run("LLEN jobs").is_error());
    reload(&mut server);
    other.check("SCRIPT KILL", "OK");
}

#[test]
fn a_member_that_has_not_joined_yet_reloads_its_users() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut group = Group::stopped(3, &format!("--aclfile {}", file.path().display()));
    group.launch(0);
    fs::write(&file, "user late on >word +ping\n").unwrap();
    reload(&mut group.nodes[0]);
    assert!(!group.nodes[0].log().contains("keeping the old"));
}
