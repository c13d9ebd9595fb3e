//! Who waits, for how long, and who is served first.

use std::time::{Duration, Instant};

use forebay_tests::{Server, encode, same_as_redis, words};

#[test]
fn timeouts_are_non_negative_float_seconds() {
    same_as_redis(
        r#"
        BLPOP q -0.5 => -ERR timeout is negative
        BLPOP q soon => -ERR timeout is not a float or out of range
        BLPOP q 1e18 => -ERR timeout is out of range
        BLPOP q 0.01 => nil-array
        # Less than a millisecond must not be rounded to "for ever".
        BRPOP q 0.0001 => nil-array
        BLMPOP 1e-2 1 q LEFT => nil-array
        BLMOVE q r LEFT LEFT .01 => nil-array
        RPUSH q a => 1
        LLEN q => 1
        "#,
    );
}

#[test]
fn a_timeout_never_ends_early_and_zero_never_ends() {
    let server = Server::start();
    let (mut patient, mut hasty) = (server.client(), server.client());
    patient.send("BLPOP q 0");
    let start = Instant::now();
    hasty.check("BLPOP q 0.25", "nil-array");
    assert!(start.elapsed() >= Duration::from_millis(249));
    hasty.wait_for_blocked(1);
    hasty.check("RPUSH q a", "1");
    assert!(patient.read().matches(r#"["q", "a"]"#));
}

#[test]
fn keys_are_checked_in_request_order() {
    same_as_redis(
        r#"
        RPUSH low l1 l2 => 2
        RPUSH high h1 => 1
        BLPOP none high low 0 => ["high", "h1"]
        BLPOP none high low 0 => ["low", "l1"]
        BLMPOP 0 3 none high low RIGHT COUNT 5 => ["low", ["l2"]]
        "#,
    );
}

#[test]
fn waiters_are_served_in_arrival_order() {
    same_as_redis(
        r#"
        first: BLPOP q 0 => blocks
        second: BLMOVE q doing LEFT LEFT 0 => blocks
        third: BLMPOP 0 2 other q LEFT COUNT 2 => blocks
        fourth: BRPOP q q 0 => blocks
        RPUSH q a => 1
        first: => ["q", "a"]
        first: BLPOP q 0 => blocks
        RPUSH q b c d e f => 5
        second: => "b"
        third: => ["q", ["c", "d"]]
        fourth: => ["q", "f"]
        first: => ["q", "e"]
        ! blocked 0
        "#,
    );
}

#[test]
fn a_waiter_whose_keys_fill_at_once_takes_one_element_in_request_order() {
    same_as_redis(
        r#"
        worker: BLPOP a b 0 => blocks
        MULTI => OK
        RPUSH b first => QUEUED
        RPUSH a second => QUEUED
        EXEC => [1, 1]
        worker: => ["a", "second"]
        LLEN b => 1
        "#,
    );
}

#[test]
fn a_blocked_pipeline_sends_earlier_replies_and_holds_later_commands() {
    let server = Server::start();
    let (mut worker, mut other) = (server.client(), server.client());
    let lines = ["SET before 1", "BLPOP q 0", "BLPOP q 0", "SET after 1"];
    worker.send_bytes(&lines.map(|line| encode(&words(line))).concat());
    assert!(worker.read().matches("OK"));
    for job in ["a", "b"] {
        other.wait_for_blocked(1);
        other.check("EXISTS after", "0");
        other.check(&format!("RPUSH q {job}"), "1");
        assert!(worker.read().matches(&format!(r#"["q", "{job}"]"#)));
    }
    assert!(worker.read().matches("OK"));
}

#[test]
fn commands_sent_during_a_wait_do_not_overtake_it() {
    same_as_redis(
        r#"
        worker: BLPOP q 0 => blocks
        worker: RPUSH q own
        LLEN q => 0
        RPUSH q other => 1
        worker: => ["q", "other"]
        worker: => 1
        "#,
    );
}

#[test]
fn a_waiter_that_hung_up_takes_nothing() {
    same_as_redis(
        r#"
        gone: BLMOVE q doing LEFT LEFT 0 => blocks
        chatty: BLPOP q 0 => blocks
        chatty: PING
        worker: BLPOP q 0 => blocks
        ! close gone
        ! close chatty
        ! blocked 1
        RPUSH q a b => 2
        worker: => ["q", "a"]
        LRANGE q 0 -1 => ["b"]
        EXISTS doing => 0
        "#,
    );
}

#[test]
fn a_list_that_appears_by_any_command_wakes_its_waiter() {
    same_as_redis(
        r#"
        RPUSH staged a b c d e f => 6
        worker: BLPOP copied 0 => blocks
        COPY staged copied => 1
        worker: => ["copied", "a"]
        worker: BLPOP moved 0 => blocks
        LMOVE staged moved LEFT LEFT => "a"
        worker: => ["moved", "a"]
        worker: BLPOP renamed 0 => blocks
        RENAMENX staged renamed => 1
        worker: => ["renamed", "b"]
        worker: SELECT 1 => OK
        worker: BLPOP renamed 0 => blocks
        RPUSH renamed g => 5
        MOVE renamed 1 => 1
        worker: => ["renamed", "c"]
        worker: BLPOP copied 0 => blocks
        SWAPDB 0 1 => OK
        worker: => ["copied", "b"]
        "#,
    );
}

#[test]
fn a_served_move_wakes_the_next_waiter_in_a_chain() {
    same_as_redis(
        r#"
        last: BLPOP c 0 => blocks
        middle: BLMOVE b c LEFT LEFT 0 => blocks
        first: BLMOVE a b LEFT LEFT 0 => blocks
        RPUSH a job => 1
        first: => "job"
        middle: => "job"
        last: => ["c", "job"]
        ! crash
        DBSIZE => 0
        "#,
    );
}

#[test]
fn a_waiting_move_to_another_type_fails_and_the_next_waiter_is_served() {
    same_as_redis(
        r#"
        mover: BLMOVE q text LEFT LEFT 0 => blocks
        worker: BLPOP q 0 => blocks
        SET text x => OK
        RPUSH q job => 1
        mover: => -WRONGTYPE ..
        worker: => ["q", "job"]
        "#,
    );
}

#[test]
fn a_key_of_another_type_wakes_no_list_waiter() {
    same_as_redis(
        r#"
        worker: BLPOP q 0 => blocks
        SET q text => OK
        SET other text => OK
        RENAME other q => OK
        FLUSHALL => OK
        MULTI => OK
        RPUSH q fleeting => QUEUED
        SET q text => QUEUED
        EXEC => [1, OK]
        ! blocked 1
        DEL q => 1
        RPUSH q job => 1
        worker: => ["q", "job"]
        "#,
    );
}

#[test]
fn client_unblock_and_kill_end_a_wait() {
    let server = Server::start();
    let (mut worker, mut admin) = (server.client(), server.client());
    let id = worker.run("CLIENT ID").integer();
    admin.check(&format!("CLIENT UNBLOCK {id}"), "0");
    for (mode, reply) in [("TIMEOUT", "nil-array"), ("ERROR", "-UNBLOCKED ..")] {
        worker.send("BLPOP q 0");
        admin.wait_for_blocked(1);
        admin.check(&format!("CLIENT UNBLOCK {id} {mode}"), "1");
        assert!(worker.read().matches(reply));
    }
    worker.send("BLPOP q 0");
    admin.wait_for_blocked(1);
    admin.check(&format!("CLIENT KILL ID {id}"), "1");
    admin.check("RPUSH q job", "1");
    worker.expect_closed();
    admin.check("LLEN q", "1");
}

#[test]
fn a_restart_brings_back_neither_popped_elements_nor_waits() {
    same_as_redis(
        r#"
        served: BLPOP q 0 => blocks
        waiting: BLMOVE idle doing LEFT LEFT 0 => blocks
        RPUSH q a b c d => 4
        served: => ["q", "a"]
        RPOP q => "d"
        LMOVE q doing LEFT LEFT => "b"
        ! crash
        ! blocked 0
        RPUSH idle e => 1
        LRANGE idle 0 -1 => ["e"]
        LRANGE q 0 -1 => ["c"]
        LRANGE doing 0 -1 => ["b"]
        "#,
    );
}
