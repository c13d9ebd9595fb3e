//! Backups beside the store.

use std::fs;
use std::path::Path;
use std::process::Command;

use forebay_tests::{Server, TINY, http_get, wait_until};

use super::sample::{Contents, fill, run_all};
use super::{filled_server, tool};
use crate::jobs;
use crate::operations::with_http;

#[test]
fn a_backup_is_a_store_of_its_moment() {
    let mut server = filled_server();
    let (expected, client) = (Contents::of(&server), &mut server.client());
    let path = client.run("BACKUP nightly");
    assert_eq!(Path::new(path.text()), server.dir.join("backups/nightly"));
    client.check("BACKUP nightly", "-ERR the backup ..exists");
    client.check("BACKUP ../outside", "-ERR a backup's name is..");
    run_all(client, "FLUSHALL\nSAVE");
    fill(client);
    run_all(client, "FLUSHALL\nSAVE\nBACKUP");
    tool("verify", &[&path.text()], "").gives(0, &["ok"]);

    let mut restored = Server::stopped("");
    forebay_tests::stdout_of(Command::new("cp").arg("-aT").arg(path.text()).arg(&restored.dir));
    server.kill();
    restored.launch();
    expected.assert_same(&restored);
}

#[test]
fn backups_of_any_name_are_listed_and_removed() {
    Server::start().converse(
        r#"
        BACKUPS LIST => []
        BACKUP remove => "..backups/remove"
        BACKUP LIST => "..backups/LIST"
        BACKUP pull => "..backups/pull"
        BACKUP @before-resync => -ERR a backup's name is..
        BACKUPS REMOVE pull => 1
        BACKUPS REMOVE pull => 0
        BACKUPS REMOVE ../backups => -ERR a backup's name is..
        BACKUPS PULL nonsense => -ERR 'nonsense' is no ID of a file
        ! crash
        BACKUPS LIST => [["name", "LIST", "created-ms", .., "bytes", .., "kept-bytes", ..], ["name", "remove", ..]]
        ACL SETUSER worker on nopass ~* +@all -@admin => OK
        AUTH worker any => OK
        BACKUPS LIST => -NOPERM ..
        BACKUPS REMOVE LIST => -NOPERM ..
        BACKUPS PULL => -NOPERM ..
        "#,
    );
}

#[test]
fn the_space_that_backups_keep_is_what_the_store_has_dropped() {
    const DATA_BYTES: u64 = 4_000_000;
    let (server, port) = with_http(TINY);
    let client = &mut server.client();
    jobs::fill(client, "jobs", 0..1000, 4000);
    run_all(client, "BACKUP first\nBACKUP second");
    assert_eq!(client.info_number("backups"), 2);
    assert!(client.info_number("backups_kept_bytes") < DATA_BYTES / 4);

    jobs::drain(client, "jobs", 0..1000, 4000);
    wait_until("the store to drop its files", || {
        client.check("SAVE", "OK");
        client.info_number("backups_kept_bytes") > DATA_BYTES * 3 / 4
    });
    assert!(client.info_number("backups_kept_bytes") < DATA_BYTES * 3 / 2);
    let page = http_get(port.number(), "/metrics").unwrap();
    assert!(
        page.contains("\nforebay_backups 2\n")
            && !page.contains("\nforebay_backups_kept_bytes 0\n")
    );

    // The two share their files, so only the removal of the last frees them.
    let kept_by_first =
        || server.client().run("BACKUPS LIST").items()[0].items()[7].integer() as u64;
    assert!(kept_by_first() < DATA_BYTES / 4);
    client.check("BACKUPS REMOVE second", "1");
    assert!(kept_by_first() > DATA_BYTES * 3 / 4);
    client.check("BACKUPS REMOVE first", "1");
    assert_eq!(["backups", "backups_kept_bytes"].map(|it| client.info_number(it)), [0, 0]);
    assert_eq!(server.log().matches("reading through").count(), 1, "{}", server.log());
}

#[test]
fn a_backup_in_use_stays_and_what_a_crash_has_left_goes() {
    let (mut server, mut restored) = (Server::start(), Server::stopped(""));
    restored.dir = server.client().run("BACKUP used").text().into();
    restored.launch();
    server.client().check("BACKUPS REMOVE used", "-ERR cannot remove..in use by another process..");

    let left = [".unfinished", ".removed-old"].map(|name| server.dir.join("backups").join(name));
    left.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    assert_eq!(server.client().run("BACKUPS LIST").items().len(), 1);
    server.crash_and_restart();
    assert!(!left.iter().any(|folder| folder.exists()));
}
