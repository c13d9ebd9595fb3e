//! Streams: what the random comparison with Redis cannot reach, such as waiting, time and size.

use std::ops::Range;

use forebay_tests::{Client, Reply, Server, TINY, same_as_redis, wait_until, words};

use crate::jobs::{job, number_of};
use crate::memory::assert_within_budget;

#[test]
fn a_delivery_to_a_blocked_reader_survives_a_crash() {
    same_as_redis(
        r#"
        XGROUP CREATE s g $ MKSTREAM => OK
        ann: XREADGROUP GROUP g ann BLOCK 0 STREAMS s > => blocks
        XADD s 1 n a => "1-0"
        ann: => [["s", [["1-0", ["n", "a"]]]]]
        XACK s g 1 => 1
        bob: XREADGROUP GROUP g bob BLOCK 0 STREAMS s > => blocks
        XADD s 2 n b => "2-0"
        bob: => [["s", [["2-0", ["n", "b"]]]]]
        XCLAIM s g cy 0 2 => [["2-0", ["n", "b"]]]
        XADD s 3 n c => "3-0"
        ! crash
        XREADGROUP GROUP g ann STREAMS s > => [["s", [["3-0", ["n", "c"]]]]]
        XPENDING s g - + 9 => [["2-0", "cy", .., 2], ["3-0", "ann", .., 1]]
        XINFO GROUPS s => [[.."pending", 2, "last-delivered-id", "3-0", "entries-read", 3, "lag", 0]]
        "#,
    );
}

#[test]
fn both_ends_of_a_pending_range_are_included_unless_marked() {
    same_as_redis(
        r#"
        XGROUP CREATE s g 0 MKSTREAM => OK
        XADD s 7-1 n a => "7-1"
        XADD s 7-2 n b => "7-2"
        XREADGROUP GROUP g ann STREAMS s > => ..
        XPENDING s g 7-2 7-2 9 => [["7-2", "ann", .., 1]]
        XPENDING s g 7-2 7-2 9 ann => [["7-2", "ann", .., 1]]
        XPENDING s g 7 7 9 => [["7-1", ..], ["7-2", ..]]
        XPENDING s g (7-1 + 9 => [["7-2", "ann", .., 1]]
        XPENDING s g (7-1 (7-2 9 => []
        XPENDING s g 7-2 7-1 9 => []
        "#,
    );
}

#[test]
fn losing_its_stream_fails_a_group_reader_and_leaves_a_plain_one_waiting() {
    for (removal, error) in [
        ("DEL s", "NOGROUP"),
        ("RENAME s t", "NOGROUP"),
        ("PEXPIRE s 1", "NOGROUP"),
        ("FLUSHALL", "NOGROUP"),
        ("SWAPDB 0 1", "NOGROUP"),
        ("XGROUP DESTROY s g", "NOGROUP"),
        ("SET s text", "WRONGTYPE"),
    ] {
        same_as_redis(&format!(
            r#"
            XGROUP CREATE s g $ MKSTREAM => OK
            plain: XREAD BLOCK 0 STREAMS s $ => blocks
            member: XREADGROUP GROUP g ann BLOCK 0 STREAMS s > => blocks
            {removal} => ..
            member: => -{error} ..
            INFO commandstats => ..cmdstat_xreadgroup:..failed_calls=1..
            DEL s => ..
            XADD s 1 n a => "1-0"
            plain: => [["s", [["1-0", ["n", "a"]]]]]
            "#
        ));
    }
}

#[test]
fn lag_is_unknown_only_while_a_deleted_entry_lies_ahead() {
    same_as_redis(
        r#"
        XGROUP CREATE s g 0 MKSTREAM => OK
        XADD s 1 n a => ..
        XADD s 2 n b => ..
        XADD s 3 n c => ..
        XREADGROUP GROUP g ann COUNT 1 STREAMS s > => ..
        XINFO GROUPS s => [[.."entries-read", 1, "lag", 2]]
        XDEL s 2 => 1
        XINFO GROUPS s => [[.."entries-read", 1, "lag", nil]]
        XREADGROUP GROUP g ann STREAMS s > => [["s", [["3-0", ["n", "c"]]]]]
        XINFO GROUPS s => [[.."entries-read", 3, "lag", 0]]
        "#,
    );
}

#[test]
fn members_take_turns_and_every_other_reader_gets_everything() {
    same_as_redis(
        r#"
        XGROUP CREATE s g $ MKSTREAM => OK
        XGROUP CREATE s h $ => OK
        ann: XREADGROUP GROUP g ann BLOCK 0 STREAMS s > => blocks
        bob: XREADGROUP GROUP g bob BLOCK 0 STREAMS s > => blocks
        cy: XREADGROUP GROUP h cy BLOCK 0 NOACK STREAMS s > => blocks
        plain: XREAD BLOCK 0 STREAMS other s + $ => blocks
        XADD s 1 n a => "1-0"
        ann: => [["s", [["1-0", ["n", "a"]]]]]
        cy: => [["s", [["1-0", ["n", "a"]]]]]
        plain: => [["s", [["1-0", ["n", "a"]]]]]
        ! close bob
        ! blocked 0
        XADD s 2 n b => "2-0"
        XPENDING s g => [1, "1-0", "1-0", [["ann", "1"]]]
        XPENDING s h => [0, nil, nil, nil-array]
        "#,
    );
}

#[test]
fn a_claiming_reader_wakes_when_an_entry_is_released_or_has_waited_long_enough() {
    same_as_redis(
        r#"
        XGROUP CREATE s g 0 MKSTREAM => OK
        ann: XREADGROUP GROUP g ann BLOCK 0 STREAMS s > => blocks
        bob: XREADGROUP GROUP g bob BLOCK 0 CLAIM 3600000 STREAMS s > => blocks
        cy: XREADGROUP GROUP g cy BLOCK 0 CLAIM 50 STREAMS s > => blocks
        XADD s 1 n a => "1-0"
        ann: => [["s", [["1-0", ["n", "a"]]]]]
        cy: => [["s", [["1-0", ["n", "a"], .., 1]]]]
        XREADGROUP GROUP g di BLOCK 0 CLAIM 50 STREAMS s > => [["s", [["1-0", ["n", "a"], .., 2]]]]
        XNACK s g SILENT IDS 1 1 => 1
        bob: => [["s", [["1-0", ["n", "a"], .., 2]]]]
        "#,
    );
}

#[test]
fn a_claim_can_backdate_a_delivery() {
    same_as_redis(
        r#"
        XADD s 1 n a => ..
        XADD s 2 n b => ..
        XGROUP CREATE s g $ => OK
        XCLAIM s g ann 0 1 FORCE JUSTID IDLE 7200000 => ["1-0"]
        XCLAIM s g ann 0 2 FORCE JUSTID TIME 1000 => ["2-0"]
        XPENDING s g IDLE 36000000 - + 9 => [["2-0", "ann", .., 1]]
        XREADGROUP GROUP g bob CLAIM 3600000 STREAMS s > => [["s", [["2-0", ..], ["1-0", ..]]]]
        XAUTOCLAIM s g cy 3600000 0 => ["0-0", [], []]
        "#,
    );
}

#[test]
fn a_repeated_add_makes_one_entry_while_it_is_remembered() {
    for mut server in [Server::redis(), Server::with_flags(TINY)] {
        let mut client = server.client();
        let named = client.run("XADD s IDMP p one * n a");
        let unnamed = client.run("XADD s IDMPAUTO p * a 1 b 2");
        server.crash_and_restart();
        let mut client = server.client();
        assert_eq!(client.run("XADD s IDMP p one MAXLEN 0 * n other"), named);
        assert_eq!(client.run("XADD s IDMPAUTO p * b 2 a 1"), unnamed);
        server.converse(
            r#"
            XADD s IDMP q one * n a => ..
            XADD s IDMPAUTO p * a 2 b 1 => ..
            XINFO STREAM s => ["length", 4, .."pids-tracked", 2, "iids-tracked", 4, ..]
            XADD s IDMP p one 5 n a => -ERR ..only with auto-generated IDs

            XCFGSET s IDMP-MAXSIZE 1 => OK
            XADD s IDMP p one * n a => ..
            XADD s IDMP p two * n a => ..
            XADD s IDMP p two * n a => ..
            XADD s IDMP p one * n a => ..
            XINFO STREAM s => ["length", 7, .."pids-tracked", 1, "iids-tracked", 1, ..]

            XCFGSET s IDMP-DURATION 1 => OK
            XADD s IDMP p one * n a => ..
            ! until XINFO STREAM s => [.."pids-tracked", 0, "iids-tracked", 0, ..]
            XADD s IDMP p one * n a => ..
            XLEN s => 9
            "#,
        );
    }
}

/// Adds jobs whose IDs are their numbers, which start at 1.
fn add(client: &mut Client, numbers: Range<u64>, len: fn(u64) -> usize) {
    let numbers: Vec<_> = numbers.collect();
    for batch in numbers.chunks(200) {
        let replies = client.pipeline(batch.iter().map(|&number| {
            let mut args = words(&format!("XADD s {number} job"));
            args.push(job(number, len(number)));
            args
        }));
        assert!(!replies.iter().any(Reply::is_error));
    }
}

/// The numbers of the jobs in some entries, which must be whole and under their own IDs.
fn numbers(entries: &Reply) -> Vec<u64> {
    let number = |entry: &Reply| {
        let number = number_of(&entry.items()[1].items()[1]);
        assert_eq!(entry.items()[0].text(), format!("{number}-0"));
        number
    };
    entries.items().iter().map(number).collect()
}

fn read(client: &mut Client, line: &str) -> Vec<u64> {
    numbers(&client.run(line).items()[0].items()[1])
}

#[test]
fn an_approximate_trim_removes_whole_blocks_within_its_limit() {
    for mut server in [Server::redis(), Server::start()] {
        add(&mut server.client(), 1..1001, |_| 8);
        server.converse(
            "
            XTRIM s MAXLEN ~ 901 => 0
            XTRIM s MAXLEN ~ 750 => 200
            XTRIM s MINID ~ 901 LIMIT 99 => 0
            XTRIM s MINID ~ 901 LIMIT 250 => 200
            XTRIM s MAXLEN ~ 550 ACKED => 50
            XTRIM s MAXLEN ~ 0 => 550
            XINFO STREAM s => [..\"last-generated-id\", \"1000-0\", ..\"entries-added\", 1000, ..]
            ",
        );
    }
}

#[test]
fn groups_read_at_different_places_of_a_stream_that_is_several_times_the_budget() {
    const ENTRIES: u64 = 32_000;
    const BATCH: u64 = 500;
    let mut server = Server::with_flags("--maxmemory 32mb");
    add(&mut server.client(), 1..ENTRIES + 1, |number| [900, 7000][number as usize % 2]);
    assert_within_budget(&mut server);
    server.crash_and_restart();

    let mut client = server.client();
    let groups = [("early", 0), ("late", ENTRIES / 2)];
    for (group, start) in groups {
        client.check(&format!("XGROUP CREATE s {group} {start}"), "OK");
    }
    for done in (0..ENTRIES / 2).step_by(BATCH as usize) {
        for (group, start) in groups {
            let line = format!("XREADGROUP GROUP {group} ann COUNT {BATCH} STREAMS s >");
            let expected = start + done + 1..=start + done + BATCH;
            assert!(read(&mut client, &line).into_iter().eq(expected));
        }
    }
    let whole = numbers(&client.run("XREVRANGE s + -"));
    assert!(whole.into_iter().eq((1..=ENTRIES).rev()));
    assert_within_budget(&mut server);
    server.crash_and_restart();

    let mut client = server.client();
    let claimed = client.run("XAUTOCLAIM s early bob 0 8000 COUNT 100");
    assert!(numbers(&claimed.items()[1]).into_iter().eq(8000..8100));
    server.converse(
        r#"
        XPENDING s early => [16000, "1-0", "16000-0", [["ann", "15900"], ["bob", "100"]]]
        XGROUP DESTROY s early => 1
        XTRIM s MAXLEN 0 ACKED => 16000
        XRANGE s - + COUNT 1 => [["16001-0", ..]]
        "#,
    );
    assert_within_budget(&mut server);
}

#[test]
fn a_read_that_would_pass_the_reply_limit_stops_early_and_loses_nothing() {
    let server = Server::with_flags("--max-pop-reply 16kb");
    let mut client = server.client();
    add(&mut client, 1..201, |_| 1000);
    client.check("XGROUP CREATE s g 0", "OK");
    for rereads in [false, true] {
        let mut seen = Vec::new();
        while seen.len() < 200 {
            let last = seen.last().unwrap_or(&0).to_string();
            let from = if rereads { &last } else { ">" };
            let batch = read(&mut client, &format!("XREADGROUP GROUP g ann STREAMS s {from}"));
            assert!((1..200).contains(&batch.len()));
            seen.extend(batch);
        }
        assert!(seen.into_iter().eq(1..=200));
    }
    let ids: Vec<_> = (1..=50).map(|id: u8| id.to_string()).collect();
    let claim = format!("XCLAIM s g bob 0 {}", ids.join(" "));
    client.check(&claim, "-ERR ..max-pop-reply..");
    client.check("XPENDING s g", r#"[200, "1-0", "200-0", [["ann", "200"]]]"#);
}

#[test]
fn a_full_disk_refuses_adds_and_lets_a_group_drain_the_stream() {
    let server = Server::with_flags("--maxdisk 8mb");
    let mut client = server.client();
    client.check("XGROUP CREATE s g 0 MKSTREAM", "OK");
    let add = |client: &mut Client| client.call(&[&b"XADD"[..], b"s", b"*", b"n", &job(0, 50_000)]);
    let refusal = (0..1000).map(|_| add(&mut client)).find(Reply::is_error);
    assert!(refusal.unwrap().matches("-ERR ..maxdisk.."));
    while let Reply::Array(streams) = client.run("XREADGROUP GROUP g new COUNT 1 STREAMS s >") {
        let id = streams[0].items()[1].items()[0].items()[0].text();
        client.check(&format!("XACKDEL s g ACKED IDS 1 {id}"), "[1]");
    }
    client.check("XLEN s", "0");
    wait_until("room for an add", || !add(&mut client).is_error());
}
