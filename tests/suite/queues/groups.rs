//! One job of a group at a time, in order, and groups in turn.

use forebay_tests::{Group, Server, TINY, words};

use super::*;

#[test]
fn groups_take_turns_and_keep_their_order_through_retries_and_a_crash() {
    let mut server = Server::start();
    let client = &mut server.client();
    client.check("QPUSH q RIGHT GROUP a ELEMENTS a1 a2 a3", "3");
    client.check("QPUSH q RIGHT GROUP b ELEMENTS b1 b2", "2");
    client.check("RPUSH q plain", "3");
    let first = claim(client, "a1");
    work(client, "b1", "QACK", "");
    client.check("LRANGE q 0 -1", r#"["plain", "b2"]"#);
    client.check(&format!("QNACK q {first} DELAY 3600000"), "1");

    server.crash_and_restart();
    let client = &mut server.client();
    client.check("QPUSH q RIGHT GROUP a ELEMENTS a4", "1");
    client.check("QINFO q FULL", r#"["ready", 2, "leased", 0, "delayed", 1, .."waiting", 3, ..]"#);
    client.check("QRELEASE q ALL DELAYED", "1");
    for job in ["a1", "plain", "b2", "a2", "a3", "a4"] {
        work(client, job, "QACK", "");
    }
    client.check("QLIST", r#"["0", []]"#);
}

#[test]
fn every_list_command_that_takes_a_head_starts_the_next_job() {
    Server::start().converse(
        r#"
        QPUSH q RIGHT GROUP a ELEMENTS a1 a2 a3 a4 a5 a6 a7 => 7
        QPUSH q RIGHT GROUP b ELEMENTS b1 b2 b3 => 3
        LPOP q => "a1"
        LPOP q 5 => ["b1", "a2"]
        LMOVE q q LEFT RIGHT => "b2"
        LRANGE q 0 -1 => ["a3", "b2"]
        BLMOVE q other LEFT RIGHT 0 => "a3"
        LREM q 0 a4 => 1
        LSET q 1 mended => OK
        LRANGE q 0 -1 => ["b2", "mended"]
        LTRIM q 0 0 => OK
        LRANGE q 0 -1 => ["b2", "a6"]
        # A job that has moved to another list has left its group.
        QPUSH other RIGHT GROUP a ELEMENTS x => 1
        LLEN other => 2
        QPUSH stack LEFT GROUP a ELEMENTS s1 s2 => 2
        LPUSH stack plain => 2
        RPOP stack => "s1"
        LRANGE stack 0 -1 => ["s2", "plain"]
        "#,
    );
}

#[test]
fn a_group_goes_on_when_its_list_is_taken_away() {
    Server::start().converse(
        r#"
        QPUSH q RIGHT GROUP a ELEMENTS a1 a2 a3 a4 a5 a6 a7 => 7
        DEL q => 1
        ! until LRANGE q 0 -1 => ["a2"]
        RENAME q elsewhere => OK
        ! until LRANGE q 0 -1 => ["a3"]
        PEXPIRE q 1 => 1
        ! until LRANGE q 0 -1 => ["a4"]
        SET q taken => OK
        ! until QINFO q => [.."parked", 1, ..]
        DEL q => 1
        ! until LRANGE q 0 -1 => ["a5"]
        QPUSH older RIGHT GROUP b ELEMENTS b1 => 1
        COPY older q REPLACE => 1
        ! crash
        ! until LRANGE q 0 -1 => ["b1", "a6"]
        QPUSH q RIGHT GROUP b ELEMENTS b2 => 1
        QPURGE q => 2
        QPUSH q RIGHT GROUP a ELEMENTS a8 => 1
        LRANGE q 0 -1 => ["b1", "a6"]
        MULTI => OK
        DEL q => QUEUED
        QPURGE q => QUEUED
        EXEC => [1, 1]
        QLIST MATCH q => ["0", []]
        "#,
    );
}

#[test]
fn long_removals_of_heads_stall_no_group() {
    const GROUPS: usize = 3000;
    let mut server = Server::with_flags(TINY);
    let push = |group| format!("QPUSH q RIGHT GROUP {group} ELEMENTS first second third");
    server.client().pipeline((0..GROUPS).map(|group| words(&push(group))));
    server.converse(&format!(
        r#"
        LREM q 0 first => {GROUPS}
        ! until LLEN q => {GROUPS}
        LTRIM q -1 -1 => OK
        ! until QINFO q FULL => ["ready", {GROUPS}, .."waiting", 1, ..]
        LREM q 0 second => 1
        LREM q 0 third => {GROUPS}
        QLIST => ["0", []]
        "#
    ));
}

#[test]
fn a_delayed_or_parked_head_holds_its_group_and_a_dead_one_does_not() {
    let mut server = Server::start();
    server.converse(
        r#"
        QCONFIG q ATTEMPTS 1 => OK
        QPUSH q RIGHT GROUP a DELAY 3600000 ELEMENTS a1 => 1
        QPUSH q RIGHT GROUP a ELEMENTS a2 => 1
        QPUSH q RIGHT GROUP a DELAY 3600000 ELEMENTS a3 => 1
        LLEN q => 0
        QRELEASE q ALL DELAYED => 1
        QCLAIM 1 q LEFT LEASE 1 COUNT 5 => [["q", "..", "a1", 1]]
        ! until QINFO q FULL => ["ready", 0, "leased", 0, "delayed", 0, "parked", 1, .."waiting", 2, ..]
        QCONFIG q DEADLETTER dead => OK
        LRANGE dead 0 -1 => ["a1"]
        LPOP q => "a2"
        QINFO q FULL => ["ready", 0, "leased", 0, "delayed", 1, .."waiting", 0, ..]
        "#,
    );
}

#[test]
fn a_new_leader_keeps_the_order_and_the_pause() {
    let mut group = Group::start("");
    let leader = group.leader();
    let client = &mut group[leader].client();
    client.check("QPUSH q RIGHT GROUP a ELEMENTS a1 a2 a3 a4", "4");
    let receipt = claim(client, "a1");
    client.check("QPAUSE q", "OK");
    group[leader].kill();

    let leader = group.leader();
    let client = &mut group[leader].client();
    client.check("LLEN q", "0");
    client.check(&format!("QACK q {receipt}"), "1");
    client.check("LPOP q", "nil");
    client.check("QRESUME q", "OK");
    work(client, "a2", "QACK", "");
    client.check("DEL q", "1");
    client.check("BLPOP q 0", r#"["q", "a4"]"#);
}

#[test]
fn many_groups_spill_and_drain_in_turns() {
    const GROUPS: usize = 10_000;
    let mut server = Server::with_flags("--maxmemory 1mb");
    let client = &mut server.client();
    let name = |group: usize| group * 7919 % GROUPS;
    for round in 0..2 {
        let push = |group| format!("QPUSH q RIGHT GROUP {} ELEMENTS {round}-{group}", name(group));
        assert!(
            client
                .pipeline((0..GROUPS).map(|it| words(&push(it))))
                .iter()
                .all(|it| it.matches("1"))
        );
    }
    assert!(client.info_number("keyspace_memory_bytes") < 1 << 20);
    server.crash_and_restart();
    let client = &mut server.client();
    let mut jobs = Vec::new();
    while let Reply::Array(claims) = client.run("QCLAIM 1 q LEFT LEASE 3600000 COUNT 200") {
        jobs.extend(claims.iter().map(|claim| claim.items()[2].text().to_owned()));
        let receipts = claims.iter().map(|claim| claim.items()[1].text());
        assert_eq!(
            client.call(&Vec::from_iter(["QACK", "q"].into_iter().chain(receipts))).integer(),
            200
        );
    }
    let expected =
        (0..2).flat_map(|round| (0..GROUPS).map(move |group| format!("{round}-{group}")));
    assert!(jobs.into_iter().eq(expected));
}
