//! Who may connect, and how: passwords, the HTTP guard, the Unix socket and private files.

use std::fs;
use std::io::{BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use forebay_tests::{Reply, Server, same_as_redis};

#[test]
fn nothing_runs_before_the_password_is_given() {
    same_as_redis(
        r#"
        admin: AUTH x => -ERR AUTH <password> called without any password ..
        admin: CONFIG SET requirepass hunter2 => OK
        admin: PING => PONG
        RPUSH q a => -NOAUTH Authentication required.
        HELLO 3 => -NOAUTH HELLO must be called ..
        AUTH hunter => -WRONGPASS ..
        AUTH root hunter2 => -WRONGPASS ..
        AUTH hunter2 => OK
        LLEN q => 0
        RESET => RESET
        LLEN q => -NOAUTH ..
        HELLO 3 AUTH default hunter2 => {.."proto": 3..}
        LLEN q => 0
        "#,
    );
}

#[test]
fn requests_are_small_until_the_password_is_given() {
    let server = Server::with_flags("--requirepass hunter2");
    for (request, cause) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let mut client = server.client();
        client.send_bytes(request.as_bytes());
        assert!(
            client.read().matches(&format!("-ERR Protocol error: unauthenticated {cause} length"))
        );
        client.expect_closed();
    }
    let large = "x".repeat(100_000);
    let replies = server.client().pipeline([vec!["AUTH", "hunter2"], vec!["RPUSH", "q", &large]]);
    assert_eq!(replies[1], Reply::Integer(1));
}

#[test]
fn the_password_comes_from_a_file_or_a_variable_and_is_never_shown() {
    let secrets = tempfile::tempdir().unwrap();
    let file = secrets.path().join("password");
    fs::write(&file, "\u{feff}hunter2\r\n").unwrap();
    for (variable, value) in
        [("FOREBAY_REQUIREPASS", "hunter2"), ("FOREBAY_REQUIREPASS_FILE", file.to_str().unwrap())]
    {
        let mut server = Server::stopped("--slowlog-log-slower-than 0 --loglevel debug");
        server.launch_with(server.command().env(variable, value));
        server.converse(
            r#"
            watcher: PING => -NOAUTH ..
            watcher: AUTH hunter2 => OK
            watcher: MONITOR => OK
            AUTH hunter2 => OK
            watcher: => ..] "AUTH" "(redacted)"
            HELLO 2 AUTH default hunter2 => [..]
            watcher: => ..] "HELLO" "2" "AUTH" "(redacted)" "(redacted)"
            CONFIG SET requirepass hunter2 => OK
            CONFIG SET MasterAuth hunter2 => OK
            CONFIG SET timeout 77 tls-key-file-pass hunter2 requirpass hunter2 => -ERR ..
            "#,
        );
        let mut client = server.client();
        client.check("AUTH hunter2", "OK");
        let replies = ["SLOWLOG GET -1", "CONFIG GET *", "INFO everything"]
            .map(|line| client.run(line).to_string());
        assert!(replies[0].contains(r#""requirepass", "(redacted)""#));
        assert!(replies[0].contains(r#""timeout", "77", "tls-key-file-pass", "(redacted)""#));
        assert!(!(replies.concat() + &server.log()).contains("hunter2"));
    }
}

#[test]
fn an_http_request_is_dropped_before_its_body_runs() {
    let server = Server::start();
    let mut post = server.client();
    post.send_bytes(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nRPUSH q a\r\n");
    post.expect_closed();
    let mut put = server.client();
    put.send_bytes(b"PUT / HTTP/1.1\r\nhost: localhost\r\n\r\nRPUSH q a\r\n");
    assert!(put.read().is_error());
    put.expect_closed();
    server.client().check("LLEN q", "0");
    assert_eq!(server.log().matches("HTTP request").count(), 1);
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[test]
fn the_unix_socket_survives_a_crash_and_goes_with_a_clean_stop() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("forebay.sock");
    let flags = format!("--unixsocket {} --unixsocketperm 770", path.display());
    let mut server = Server::with_flags(&flags);
    server.crash_and_restart();
    assert_eq!(mode(&path), 0o770);
    let mut intruder = Server::stopped(&flags);
    intruder.flags.extend(["--port".into(), "0".into()]);
    assert!(intruder.refusal().contains("cannot listen on"));

    let mut socket = BufReader::new(UnixStream::connect(&path).unwrap());
    socket.get_mut().write_all(b"CLIENT INFO\r\n").unwrap();
    assert!(Reply::read(&mut socket).unwrap().text().contains(" flags=U "));
    server.stop();
    assert!(!path.exists());
}

#[test]
fn data_files_are_private_and_no_command_moves_them() {
    let mut server = Server::stopped("");
    server.dir.push("store");
    server.launch();
    server.converse(
        "
        RPUSH q a => 1
        SAVE => OK
        CONFIG SET dir elsewhere => -ERR .. can't set immutable config
        CONFIG SET logfile elsewhere => -ERR .. can't set immutable config
        CONFIG SET dbfilename elsewhere => -ERR Unknown option ..
        ",
    );
    server.stop();
    assert_eq!(mode(&server.dir), 0o700);
    for entry in fs::read_dir(&server.dir).unwrap() {
        assert_eq!(mode(&entry.unwrap().path()) & 0o077, 0);
    }
}
