//! What the packages rely on. `packaging/check` installs them, which takes too long for this suite.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use forebay_tests::{PATIENCE, Server, binary, repository, stdout_of};

#[test]
fn the_manual_page_and_the_completions_list_the_settings() {
    let print = |flags: &str| stdout_of(Command::new(binary("forebay")).args(flags.split(' ')));
    let page = print("--man");
    assert!(page.contains(".TH forebay 1") && page.contains("FOREBAY_MAXMEMORY"), "{page}");
    for shell in ["bash", "zsh", "fish"] {
        assert!(print(&format!("--completions {shell}")).contains("appendfsync"));
    }
}

#[test]
fn the_packaged_settings_are_valid_also_with_their_examples() {
    let text = std::fs::read_to_string(repository().join("packaging/forebay.conf")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("forebay.conf");
    let text = text.replace("# max", "max").replace("# unixsocketperm", "unixsocketperm");
    std::fs::write(&file, text).unwrap();
    let mut server = Server::stopped("");
    server.launch_with(server.command().env("FOREBAY_CONFIG", file));
    server.converse(r#"CONFIG GET maxmemory => ["maxmemory", "268435456"]"#);
    assert!(!server.log().contains("ignoring"), "{}", server.log());
}

#[test]
fn the_service_manager_is_told_when_the_daemon_is_ready() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    manager.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut server = Server::stopped("");
    server.launch_with(server.command().env("NOTIFY_SOCKET", path));
    let mut message = [0; 64];
    let len = manager.recv(&mut message).unwrap();
    assert_eq!(message[..len].trim_ascii(), b"READY=1");
}
