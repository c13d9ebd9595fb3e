//! Pub/sub and MONITOR.

use forebay_tests::{Reply, Server, same_as_redis};

#[test]
fn a_message_reaches_each_channel_and_pattern_that_it_matches() {
    same_as_redis(
        r#"
        sub: SUBSCRIBE jobs.done other => ["subscribe", "jobs.done", 1]
        sub: => ["subscribe", "other", 2]
        sub: PSUBSCRIBE jobs.* => ["psubscribe", "jobs.*", 3]
        PUBLISH jobs.done "a\r\n" => 2
        sub: => ["message", "jobs.done", "a\r\n"]
        sub: => ["pmessage", "jobs.*", "jobs.done", "a\r\n"]
        PUBLISH nobody x => 0
        PUBSUB CHANNELS j* => ["jobs.done"]
        PUBSUB NUMSUB other nobody => ["other", 1, "nobody", 0]
        PUBSUB NUMPAT => 1
        sub: PUNSUBSCRIBE => ["punsubscribe", "jobs.*", 2]
        sub: PUNSUBSCRIBE => ["punsubscribe", nil, 2]
        ! close sub
        ! until PUBSUB CHANNELS => []
        "#,
    );
}

#[test]
fn a_resp2_subscriber_is_limited_until_it_leaves() {
    same_as_redis(
        r#"
        SUBSCRIBE a => ["subscribe", "a", 1]
        LLEN q => -ERR Can't execute 'llen': only ..
        PING => ["pong", ""]
        UNSUBSCRIBE => ["unsubscribe", "a", 0]
        LLEN q => 0
        SUBSCRIBE a => ["subscribe", "a", 1]
        RESET => RESET
        PUBLISH a x => 0
        "#,
    );
}

#[test]
fn a_resp3_subscriber_runs_commands_and_hears_itself_after_the_reply() {
    same_as_redis(
        r#"
        sub: HELLO 3 => {..}
        sub: SUBSCRIBE a => push["subscribe", "a", 1]
        sub: PUBLISH a own => 1
        sub: => push["message", "a", "own"]
        sub: BLPOP q 0 => blocks
        PUBLISH a meanwhile => 1
        sub: => push["message", "a", "meanwhile"]
        "#,
    );
}

#[test]
fn shard_channels_have_names_of_their_own() {
    same_as_redis(
        r#"
        sub: SSUBSCRIBE a => ["ssubscribe", "a", 1]
        PUBLISH a x => 0
        SPUBLISH a y => 1
        sub: => ["smessage", "a", "y"]
        PUBSUB SHARDNUMSUB a => ["a", 1]
        "#,
    );
}

#[test]
fn a_transaction_publishes_only_if_it_runs() {
    same_as_redis(
        r#"
        sub: SUBSCRIBE a => ["subscribe", "a", 1]
        WATCH q => OK
        other: RPUSH q x => 1
        MULTI => OK
        PUBLISH a lost => QUEUED
        EXEC => nil-array
        MULTI => OK
        PUBLISH a kept => QUEUED
        EXEC => [1]
        sub: => ["message", "a", "kept"]
        "#,
    );
}

#[test]
fn a_message_never_announces_a_write_that_a_crash_takes_back() {
    let mut server = Server::start();
    for round in 1..=5 {
        let (mut subscriber, mut producer) = (server.client(), server.client());
        subscriber.run("SUBSCRIBE pushed");
        producer.send_bytes(b"MULTI\r\nPUBLISH pushed x\r\nRPUSH q job\r\nEXEC\r\n");
        subscriber.read();
        server.crash_and_restart();
        assert_eq!(server.client().run("LLEN q"), Reply::Integer(round));
    }
}

#[test]
fn a_subscriber_that_falls_behind_is_closed_and_the_others_miss_nothing() {
    let server = Server::with_flags("--max-subscriber-buffer 1mb");
    let (mut stalled, mut reader, mut publisher) =
        (server.client(), server.client(), server.client());
    stalled.run("SUBSCRIBE a");
    reader.run("SUBSCRIBE a");
    let payload = "x".repeat(256 * 1024);
    let dropped = (0..1000).any(|_| {
        let receivers = publisher.call(&["PUBLISH", "a", &payload]).integer();
        assert!(reader.read().items()[2].text() == payload);
        receivers == 1
    });
    assert!(dropped);
    assert_eq!(publisher.info_number("client_output_buffer_limit_disconnections"), 1);
}

#[test]
fn monitor_shows_commands_in_order_with_their_bytes_escaped() {
    same_as_redis(
        r#"
        watcher: MONITOR => OK
        SELECT 3 => OK
        watcher: => .. 127.0.0.1:..] "SELECT" "3"
        CONFIG GET databases => ["databases", "16"]
        MULTI => OK
        RPUSH q "a\r\n\xff" => QUEUED
        EXEC => [1]
        watcher: => .. "MULTI"
        watcher: => .. [3 127.0.0.1:..] "RPUSH" "q" "a\r\n\xff"
        watcher: => .. "EXEC"
        "#,
    );
}
