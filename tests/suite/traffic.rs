//! The metrics' counters for each list and stream.

use forebay_tests::{Port, TINY, http_get};

use crate::jobs::{drain, fill};
use crate::operations::with_http;

/// What a list has had pushed, popped, acknowledged, retried and dead-lettered; a stream lacks the last.
#[track_caller]
fn assert_counts(port: &Port, noun: &str, name: &str, expected: &[u64]) {
    let page = http_get(port.number(), "/metrics").unwrap();
    let counts = ["pushed", "popped", "acknowledged", "retried", "dead_lettered"].map(|event| {
        let series = format!(r#"forebay_{noun}_{event}_total{{db="0",{noun}="{name}"}} "#);
        page.lines().find_map(|line| line.strip_prefix(&series)?.parse::<u64>().ok())
    });
    assert_eq!(Vec::from_iter(counts.into_iter().flatten()), expected, "{name}");
}

#[test]
fn every_way_in_and_out_of_a_list_counts_also_when_it_ends_up_empty() {
    let (mut server, port) = with_http("");
    server.converse(
        r#"
        worker: BLMOVE jobs active LEFT RIGHT 0 => blocks
        RPUSH jobs a b c => 3
        worker: => "a"
        LREM active 1 a => 1
        EVAL "redis.call('LPUSH', 'jobs', 'd') return redis.call('LPOP', 'jobs')" 0 => "d"
        MULTI => OK
        LINSERT jobs BEFORE c e => QUEUED
        LPOP jobs 5 => QUEUED
        EXEC => [3, ["b", "e", "c"]]
        "#,
    );
    assert_counts(&port, "queue", "jobs", &[5, 5, 0, 0, 0]);
    assert_counts(&port, "queue", "active", &[1, 0, 1, 0, 0]);
}

#[test]
fn leases_count_their_acknowledgements_retries_and_dead_letters() {
    let (mut server, port) = with_http("");
    server.converse(
        "QCONFIG jobs ATTEMPTS 3 DEADLETTER dead => OK
        QPUSH jobs RIGHT DELAY 1 ELEMENTS good bad => ..
        ! until LLEN jobs => 2",
    );
    let client = &mut server.client();
    for verb in ["QACK", "QNACK"] {
        let claim = client.run("QCLAIM 1 jobs LEFT LEASE 600000");
        client.check(&format!("{verb} jobs {}", claim.items()[0].items()[1].text()), "1");
    }
    server.converse(
        "QCLAIM 1 jobs LEFT LEASE 1 => [[..]]
        ! until LLEN jobs => 1
        QCLAIM 1 jobs LEFT LEASE 1 => [[..]]
        ! until LLEN dead => 1",
    );
    assert_counts(&port, "queue", "jobs", &[2, 4, 1, 2, 1]);
    client.check("QREDRIVE dead jobs", "1");
    assert_counts(&port, "queue", "jobs", &[3, 4, 1, 2, 1]);
    assert_counts(&port, "queue", "dead", &[1, 1, 0, 0, 0]);
}

#[test]
fn what_is_undone_or_run_again_does_not_count() {
    let (mut server, port) = with_http(TINY);
    fill(&mut server.client(), "cold", 0..20_000, 40);
    server.converse(
        r#"
        SAVE => OK
        QCONFIG bounded MAXLEN 1 => OK
        RPUSH bounded a b => -FULL ..
        EVAL "for i = 1, 10000 do redis.call('RPUSH', 'many', i) end" 0 => nil
        MULTI => OK
        RPUSH tries a => QUEUED
        LINDEX cold 5000 => QUEUED
        LINDEX cold 10000 => QUEUED
        EXEC => [1, ..]
        "#,
    );
    drain(&mut server.client(), "cold", 0..20_000, 40);
    assert!(server.client().info_number("cache_misses_total") > 0);
    assert_counts(&port, "queue", "bounded", &[]);
    assert_counts(&port, "queue", "many", &[10_000, 0, 0, 0, 0]);
    assert_counts(&port, "queue", "tries", &[1, 0, 0, 0, 0]);
    assert_counts(&port, "queue", "cold", &[20_000, 20_000, 0, 0, 0]);
}

#[test]
fn a_stream_counts_its_entries_also_in_commands_that_leave_the_lock() {
    let (mut server, port) = with_http(TINY);
    server.converse(
        r#"
        XGROUP CREATE events crew 0 MKSTREAM => OK
        worker: XREADGROUP GROUP crew ann BLOCK 0 STREAMS events > => blocks
        XADD events 1 n a => "1-0"
        worker: => [..]
        XADD events 1 n a => -ERR ..
        XCLAIM events crew bob 0 1 JUSTID => ["1-0"]
        XREADGROUP GROUP crew ann CLAIM 0 STREAMS events > => [..]
        XACKDEL events crew IDS 2 1 7 => [1, -1]
        EVAL "for i = 2, 5001 do redis.call('XADD', 'events', i, 'n', 'a') end" 0 => nil
        XREADGROUP GROUP crew ann STREAMS events > => [..]
        XAUTOCLAIM events crew bob 0 0 COUNT 3000 JUSTID => [..]
        "#,
    );
    let ids = String::from_iter((1..=4001).map(|id| format!(" {id}")));
    server.client().check(&format!("XACK events crew{ids}"), "4000");
    assert_counts(&port, "stream", "events", &[5001, 5001, 4001, 3002]);
}

#[test]
fn the_busiest_queues_keep_their_series_among_many_short_lived_keys() {
    let (server, port) = with_http("--metrics-max-queues 3");
    let client = &mut server.client();
    for round in 0..10 {
        let names =
            (0..3000).map(|it| if it % 30 == 0 { "busy".into() } else { format!("{round}:{it}") });
        client.pipeline(names.map(|name| vec!["RPUSH".into(), name, "job".into()]));
    }
    assert_counts(&port, "queue", "busy", &[1000, 0, 0, 0, 0]);
    let series =
        || http_get(port.number(), "/metrics").unwrap().matches("queue_pushed_total{").count();
    assert_eq!(series(), 3);
    client.check("CONFIG SET metrics-max-queues 0", "OK");
    assert_eq!(series(), 0);
}
