//! Pauses, limits on claims, and the bounds and times of pushes.

use forebay_tests::Server;

use super::*;

#[test]
fn a_paused_list_seems_empty_to_all_who_take_until_it_is_resumed() {
    Server::start().converse(
        r#"
        QPAUSE q => OK
        RPUSH q a b c => 3
        ! crash
        LPOP q => nil
        RPOP q 2 => nil-array
        LMPOP 1 q LEFT => nil-array
        RPOPLPUSH q other => nil
        QCLAIM 1 q LEFT LEASE 1000 => nil-array
        EVAL "return redis.call('LPOP', KEYS[1])" 1 q => nil
        RPUSH second x => 1
        BLPOP q second 0 => ["second", "x"]
        one: BLPOP q 0 => blocks
        two: BLMOVE q other LEFT LEFT 0 => blocks
        three: QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0 => blocks
        RPUSH q d => 4
        QINFO q FULL => ["ready", 4, .."waiters", 3, .."paused", 1, ..]
        QRESUME q => OK
        one: => ["q", "a"]
        two: => "b"
        three: => [["q", "..", "c", 1]]
        QRESUME none => OK
        QLIST MATCH none => ["0", []]
        "#,
    );
}

#[test]
fn concurrency_holds_claims_back_until_a_lease_ends() {
    let server = Server::start();
    let (client, worker) = (&mut server.client(), &mut server.client());
    client.check("QCONFIG q CONCURRENCY 2", "OK");
    client.check("RPUSH q a b c d", "4");
    let first = claim(client, "a");
    client.check("QCLAIM 1 q LEFT LEASE 3600000 COUNT 9", r#"[["q", "..", "b", 1]]"#);
    worker.send("QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0");
    client.wait_for_blocked(1);
    client.check(&format!("QACK q {first}"), "1");
    assert!(worker.read().matches(r#"[["q", "..", "c", 1]]"#));
    worker.send("QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0");
    client.wait_for_blocked(1);
    client.check("QCONFIG q CONCURRENCY 0", "OK");
    assert!(worker.read().matches(r#"[["q", "..", "d", 1]]"#));
}

#[test]
fn a_rate_outlives_a_crash_and_wakes_those_that_it_held_back() {
    Server::start().converse(
        r#"
        QCONFIG q RATE 2 3600000 => OK
        RPUSH q a b c d e f => 6
        QCLAIM 1 q LEFT LEASE 3600000 COUNT 3 => [["q", "..", "a", 1], ["q", "..", "b", 1]]
        ! crash
        QCLAIM 1 q LEFT LEASE 3600000 => nil-array
        RPOP q => "f"
        QCONFIG q RATE 1 100 => OK
        QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0 COUNT 3 => [["q", "..", "c", 1]]
        QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0 COUNT 3 => [["q", "..", "d", 1]]
        QCONFIG q RATE 0 0 => OK
        QCLAIM 1 q LEFT LEASE 3600000 => [["q", "..", "e", 1]]
        "#,
    );
}

#[test]
fn backoff_doubles_with_jitter_up_to_its_maximum() {
    const HOUR_MS: i64 = 3_600_000;
    let server = Server::start();
    let client = &mut server.client();
    client.check(&format!("QCONFIG q BACKOFF {HOUR_MS} MAXBACKOFF {}", 5 * HOUR_MS), "OK");
    client.check("RPUSH q job", "1");
    let now_ms =
        |client: &mut Client| client.run("TIME").items()[0].text().parse::<i64>().unwrap() * 1000;
    for hours in [1, 2, 4, 5, 5] {
        let before_ms = now_ms(client);
        work(client, "job", "QNACK", "");
        let due_ms = field(&pages(client, "QJOBS q DELAYED")[0], "due-ms").integer();
        let range = before_ms + hours * HOUR_MS / 2..now_ms(client) + 1000 + hours * HOUR_MS;
        assert!(range.contains(&due_ms), "{due_ms} after {hours} hours");
        client.check("QRELEASE q ALL DELAYED", "1");
    }
}

#[test]
fn maxheld_bounds_delayed_and_waiting_jobs() {
    Server::start().converse(
        r#"
        QCONFIG q MAXHELD 2 MAXLEN 1 => OK
        QPUSH q RIGHT GROUP a ELEMENTS a1 a2 a3 a4 => -FULL the queue is full: its MAXHELD is 2
        QPUSH q RIGHT GROUP a BLOCK 0 ELEMENTS a1 a2 a3 a4 => -FULL ..
        QPUSH q RIGHT GROUP a ELEMENTS a1 a2 => 2
        QPUSH q RIGHT GROUP b ELEMENTS b1 => -FULL the queue is full: its MAXLEN is 1
        QPUSH q RIGHT DELAY 3600000 ELEMENTS later => 1
        producer: QPUSH q RIGHT DELAY 3600000 BLOCK 0 WITHIDS ELEMENTS last => blocks
        LPOP q => "a1"
        producer: => ["..-.."]
        QINFO q => ["ready", 1, "leased", 0, "delayed", 2, ..]
        "#,
    );
}

#[test]
fn a_push_can_name_its_time_and_how_long_its_id_lasts() {
    Server::start().converse(
        r#"
        QPUSH q RIGHT AT 1 WITHIDS ELEMENTS past => [nil]
        QPUSH q RIGHT AT 4102444800000 ELEMENTS future => 1
        QJOBS q DELAYED => ["0", [["id", "..", "element", "future", .."due-ms", 4102444800000]]]
        QCONFIG q DEDUPE 3600000 => OK
        QPUSH q RIGHT ID long ELEMENTS a => 1
        QCONFIG q DEDUPE 1 => OK
        QPUSH q RIGHT ID short ELEMENTS b => 1
        ! until QPUSH q RIGHT ID short ELEMENTS b => 1
        QPUSH q RIGHT ID long WITHIDS ELEMENTS a => []
        "#,
    );
}

#[test]
fn rules_are_shown_and_a_bad_one_is_named_and_changes_nothing() {
    Server::start().converse(
        r#"
        QCONFIG q MAXBACKOFF 1 CONCURRENCY 2 RATE 3 4 DEDUPE 5 MAXHELD 6 => OK
        QCONFIG q MAXLEN 7 CONCURRENCY -1 => -ERR CONCURRENCY must be a number from 0 on
        QCONFIG q MAXHELD 9 DEADLETTER q => -ERR a queue cannot be its own dead-letter key
        QCONFIG q RATE 5 => -ERR syntax error, the period of RATE needs a value
        QCONFIG q RATE 5 0 => -ERR the period of RATE must be a number from 1 to ..
        QCONFIG q DEDUPE soon => -ERR DEDUPE must be a number from 0 to ..
        QINFO q => [.."maxlen", 0, .."deadletter", nil]
        QINFO q FULL => [.."deadletter", nil, "waiting", 0, "paused", 0, "maxbackoff", 1, "concurrency", 2, "rate", 3, "rate-ms", 4, "dedupe", 5, "maxheld", 6]
        QINFO q MORE => -ERR syntax error, unknown option 'MORE'
        QPUSH q RIGHT AT -1 ELEMENTS a => -ERR AT must be a number from 0 to ..
        QPUSH q RIGHT AT 1 DELAY 1 ELEMENTS a => -ERR syntax error, DELAY and AT exclude each other
        QPUSH q RIGHT GROUP "" ELEMENTS a => -ERR GROUP must have from 1 to 255 bytes
        QNACK q receipt REASON => -ERR syntax error, REASON needs a value
        QJOBS q LOST => -ERR syntax error, 'LOST' is not READY, ..
        QJOBS q READY COUNT 0 => -ERR COUNT must be a number from 1 on
        QJOBS q READY CURSOR x => -ERR CURSOR must be ..
        QLIST LIKE q => -ERR syntax error, unknown option 'LIKE'
        QRELEASE q ALL WAITING => -ERR syntax error, ALL needs ..
        QREDRIVE dead q COUNT 1001 => -ERR COUNT must be a number from 1 to 1000
        "#,
    );
}
