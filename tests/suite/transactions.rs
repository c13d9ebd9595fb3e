//! MULTI, EXEC and WATCH.

use std::thread;
use std::time::Duration;

use forebay_tests::{Server, same_as_redis};

#[test]
fn nothing_happens_before_exec() {
    same_as_redis(
        r#"
        MULTI => OK
        RPUSH q a => QUEUED
        other: LLEN q => 0
        MULTI => -ERR MULTI calls can not be nested
        EXEC => [1]
        EXEC => -ERR EXEC without MULTI
        MULTI => OK
        RPUSH q discarded => QUEUED
        DISCARD => OK
        MULTI => OK
        RPUSH q unfinished => QUEUED
        ! crash
        LRANGE q 0 -1 => ["a"]
        "#,
    );
}

#[test]
fn a_command_refused_when_queued_aborts_the_transaction() {
    same_as_redis(
        "
        MULTI => OK
        RPUSH q a => QUEUED
        RPUSH q => -ERR wrong number of arguments for 'rpush' command
        EXEC => -EXECABORT Transaction discarded because of previous errors.
        EXISTS q => 0
        ",
    );
}

#[test]
fn a_command_that_fails_when_run_does_not_stop_the_others() {
    same_as_redis(
        r#"
        MULTI => OK
        RPUSH q a => QUEUED
        GET q => QUEUED
        RPUSH q b => QUEUED
        EXEC => [1, -WRONGTYPE .., 2]
        ! crash
        LRANGE q 0 -1 => ["a", "b"]
        "#,
    );
}

#[test]
fn a_range_shows_the_list_as_it_was_at_its_place_in_the_transaction() {
    same_as_redis(
        r#"
        RPUSH q a b => 2
        MULTI => OK
        LRANGE q 0 -1 => QUEUED
        LSET q 0 z => QUEUED
        LRANGE q 0 -1 => QUEUED
        DEL q => QUEUED
        EXEC => [["a", "b"], OK, ["z", "b"], 1]
        "#,
    );
}

#[test]
fn blocking_commands_never_wait_inside_a_transaction() {
    same_as_redis(
        r#"
        MULTI => OK
        BRPOP q 0 => QUEUED
        BLMPOP 0 1 q LEFT => QUEUED
        BRPOPLPUSH q doing 0 => QUEUED
        RPUSH q a => QUEUED
        BLPOP q 0 => QUEUED
        EXEC => [nil-array, nil-array, nil, 1, ["q", "a"]]
        "#,
    );
}

#[test]
fn waiters_are_served_only_after_the_whole_transaction() {
    same_as_redis(
        r#"
        worker: BLPOP q 0 => blocks
        MULTI => OK
        LPUSH q a => QUEUED
        LPUSH q b => QUEUED
        LLEN q => QUEUED
        EXEC => [1, 2, 2]
        worker: => ["q", "b"]
        "#,
    );
}

fn watched_change(change: &str, outcome: &str) -> String {
    format!(
        "FLUSHALL => OK
        RPUSH q a b => 2
        RPUSH source c => 1
        WATCH q => OK
        other: {change}
        MULTI => OK
        EXEC => {outcome}
        "
    )
}

#[test]
fn any_change_to_a_watched_key_aborts_the_transaction() {
    let changes = [
        "RPUSH q c => 3",
        r#"LPOP q => "a""#,
        "LSET q 0 a => OK",
        r#"LMOVE source q LEFT LEFT => "c""#,
        "EXPIRE q 1000 => 1",
        "DEL q => 1",
        "RENAME q r => OK",
        "RENAME source q => OK",
        "COPY source q REPLACE => 1",
        "MOVE q 1 => 1",
        "SWAPDB 0 1 => OK",
        "FLUSHDB => OK",
    ];
    same_as_redis(&changes.map(|c| watched_change(c, "nil-array")).concat());
}

#[test]
fn a_command_that_changes_nothing_leaves_a_watch_intact() {
    let commands = [
        "LLEN q => 2",
        "LREM q 0 absent => 0",
        "LINSERT q BEFORE absent c => -1",
        "LSET q 9 c => -ERR index out of range",
        "PERSIST q => 0",
        "RPUSH source d => 2",
        "SWAPDB 1 2 => OK",
    ];
    same_as_redis(&commands.map(|c| watched_change(c, "[]")).concat());
}

#[test]
fn a_watched_key_that_came_and_went_aborts_the_transaction() {
    same_as_redis(
        r#"
        WATCH q => OK
        other: RPUSH q a => 1
        other: LPOP q => "a"
        MULTI => OK
        EXEC => nil-array
        WATCH q => OK
        other: RPUSH q a => 1
        UNWATCH => OK
        MULTI => OK
        EXEC => []
        "#,
    );
}

#[test]
fn a_watched_key_that_expires_untouched_aborts_the_transaction() {
    for server in [Server::redis(), Server::start()] {
        let mut client = server.client();
        // The watch must begin while the key lives, however slow the machine is.
        let ttl_ms = (4..16).map(|power| 1 << power).find(|ttl_ms| {
            client.check("UNWATCH", "OK");
            client.check(&format!("SET k v PX {ttl_ms}"), "OK");
            client.check("WATCH k", "OK");
            client.run("EXISTS k").integer() == 1
        });
        client.check("MULTI", "OK");
        client.check("SET k again", "QUEUED");
        thread::sleep(Duration::from_millis(ttl_ms.unwrap() + 2));
        client.check("EXEC", "nil-array");
        client.check("EXISTS k", "0");
    }
}
