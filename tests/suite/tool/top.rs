//! `top`, printing one table.

use super::sample::run_all;
use super::*;

#[test]
fn one_table_shows_every_kind_of_queue_and_its_waiters() {
    let server = Server::with_flags("--requirepass secret --maxmemory 64mb --maxdisk 1gb");
    let (client, waiter) = (&mut server.client(), &mut server.client());
    run_all(
        client,
        r#"AUTH secret
        RPUSH jobs a b c d
        QCLAIM 1 jobs LEFT LEASE 1000000
        RPUSH "\x1b[2J" a
        XADD events 1-1 f v
        XADD events 2-1 f v
        XGROUP CREATE events crew 0
        ZADD scheduled 1 a 2 b 3 c 4 d
        QPUSH later RIGHT GROUP g DELAY 1000000 ELEMENTS a b c
        QPAUSE paused
        SET other x"#,
    );
    waiter.check("AUTH secret", "OK");
    waiter.send("BLPOP empty 0");
    client.wait_for_blocked(1);

    let table = tool("top", &[&server.url()], "--password secret --queue empty --interval 10ms");
    let table =
        table.gives(0, &["1 blocked", "of 64.0 MiB", "of 1.0 GiB", "spilled chunks 0 B"]).text;
    let rows: Vec<Vec<_>> =
        table.lines().skip(5).map(|row| row.split_whitespace().collect()).collect();
    // The age is left out, and is the fifth cell.
    let rows: Vec<_> =
        rows.iter().map(|row| [&row[..4], &row[row.len() - 8..]].concat().join(" ")).collect();
    let expected = [
        "scheduled 4 - - - - - - - - - -",
        "jobs 3 0 0 0 1 0 0 0 - 3 B",
        "events 2 0 - - - 0 - - - - -",
        r"\x1b[2J 1 0 0 0 0 0 0 0 - 1 B",
        "empty 0 0 0 1 0 0 0 0 - 0 B",
        "later 0 0 0 0 0 1 0 2 - 0 B",
        "paused 0 0 0 0 0 0 0 0 yes 0 B",
    ];
    assert_eq!(rows, expected, "{table}");
}

#[test]
fn a_failure_is_said_once() {
    let mut server = Server::with_flags("--requirepass secret");
    let url = server.url();
    let says_once = |flags, cause| {
        let text = tool("top", &[&url], flags).gives(1, &["cannot", "127.0.0.1"]).text;
        assert_eq!(text.matches(cause).count(), 1, "{text}");
    };
    says_once("", "NOAUTH");
    says_once("--password wrong", "WRONGPASS");
    server.stop();
    says_once("", "refused");
}
