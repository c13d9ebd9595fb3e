//! CLIENT TRACKING.

use std::collections::BTreeSet;

use forebay_tests::{Reply, Server, same_as_redis};

use crate::memory::assert_within_budget;

#[test]
fn a_reader_is_told_once_of_each_key_that_it_has_read() {
    same_as_redis(
        r#"
        cache: HELLO 3 => {..}
        cache: CLIENT TRACKING ON => OK
        cache: MGET a b => [null, null]
        SET unread 1 => OK
        SET a 1 => OK
        cache: => push["invalidate", ["a"]]
        SET a 2 => OK
        RENAME a b => OK
        cache: => push["invalidate", ["b"]]
        cache: LLEN b => -WRONGTYPE ..
        PEXPIRE b 100000 => 1
        cache: => push["invalidate", ["b"]]
        cache: EVAL "return redis.call('GET', 'b')" 0 => "2"
        DEL b => 1
        cache: => push["invalidate", ["b"]]
        FLUSHDB => OK
        cache: => push["invalidate", null]
        "#,
    );
}

#[test]
fn replies_about_held_jobs_are_never_left_in_a_cache() {
    Server::start().converse(
        r#"
        cache: HELLO 3 => {..}
        cache: CLIENT TRACKING ON NOLOOP => OK
        cache: QINFO q => {..}
        cache: => push["invalidate", ["q"]]
        cache: QJOBS q DELAYED => ["0", []]
        cache: => push["invalidate", ["q"]]
        "#,
    );
}

#[test]
fn changes_by_timers_waiters_and_swaps_are_told_too() {
    Server::start().converse(
        r#"
        cache: HELLO 3 => {..}
        cache: CLIENT TRACKING ON BCAST NOLOOP => OK
        cache: SET k 1 PX 1 => OK
        cache: => push["invalidate", ["k"]]
        cache: QPUSH later RIGHT DELAY 1 ELEMENTS a => 1
        cache: => push["invalidate", ["later"]]
        worker: BLMOVE q busy LEFT LEFT 0 => blocks
        cache: RPUSH q a => 1
        cache: => push["invalidate", ["busy", "q"]]
        SWAPDB 0 1 => OK
        cache: => push["invalidate", null]
        "#,
    );
}

#[test]
fn a_client_chooses_its_keys_by_prefix_or_by_command() {
    same_as_redis(
        r#"
        wide: HELLO 3 => {..}
        wide: CLIENT TRACKING ON BCAST PREFIX user: => OK
        wide: CLIENT TRACKING ON BCAST PREFIX user:1 => -ERR Prefix 'user:1' overlaps ..
        picky: HELLO 3 => {..}
        picky: CLIENT TRACKING ON OPTIN => OK
        picky: GET a => null
        picky: CLIENT CACHING YES => OK
        picky: MULTI => OK
        picky: PTTL b => QUEUED
        picky: EXEC => [-2]
        picky: GET user:1 => null
        MSET a 1 user:1 1 b 1 => OK
        wide: => push["invalidate", ["user:1"]]
        picky: => push["invalidate", ["b"]]
        picky: PING => PONG
        "#,
    );
}

#[test]
fn a_resp2_client_is_told_through_a_subscriber() {
    for server in [Server::redis(), Server::start()] {
        let (mut client, mut subscriber) = (server.client(), server.client());
        let id = subscriber.run("CLIENT ID").integer();
        subscriber.run("SUBSCRIBE __redis__:invalidate");
        client.check(&format!("CLIENT TRACKING ON REDIRECT {id}"), "OK");
        client.check("GET a", "nil");
        client.check("SET a 1", "OK");
        assert!(subscriber.read().matches(r#"["message", "__redis__:invalidate", ["a"]]"#));
    }
}

#[test]
fn a_lower_limit_on_the_table_takes_effect_at_once() {
    Server::start().converse(
        r#"
        cache: HELLO 3 => {..}
        cache: CLIENT TRACKING ON => OK
        cache: MGET a b => [null, null]
        CONFIG SET tracking-table-max-keys 1 => OK
        cache: => push["invalidate", ["a"]]
        cache: GET c => null
        cache: => push["invalidate", ["b"]]
        "#,
    );
}

#[test]
fn keys_that_do_not_fit_in_memory_are_reported_as_changed() {
    let mut server = Server::with_flags("--maxmemory 32mb");
    let (mut cache, mut cached) = (server.client(), BTreeSet::new());
    cache.run("HELLO 3");
    cache.check("CLIENT TRACKING ON", "OK");
    for round in 0..300 {
        let keys = Vec::from_iter((0..50).map(|n| format!("{:04000}", round * 50 + n)));
        cache.send(&format!("EXISTS {}", keys.join(" ")));
        cache.send("PING");
        assert!(cache.read().matches("0"));
        cached.extend(keys);
        while let Reply::Push(parts) = cache.read() {
            assert!(parts[1].items().iter().all(|key| cached.remove(key.text())));
        }
    }
    assert_eq!(server.client().info_number("tracking_total_keys"), cached.len() as u64);
    assert_within_budget(&mut server);
}

#[test]
fn prefixes_are_refused_before_they_outgrow_memory() {
    let server = Server::with_flags("--maxmemory 32mb");
    let mut clients = [(); 50].map(|()| server.client());
    let line = format!("CLIENT TRACKING ON BCAST PREFIX {}", "x".repeat(60_000));
    let refused = clients.iter_mut().position(|it| it.run(&line).matches("-ERR ..maxmemory.."));
    clients[0].check("CLIENT TRACKING OFF", "OK");
    clients[refused.unwrap()].check(&line, "OK");
}

#[test]
fn a_key_that_was_missing_is_stale_once_a_source_is_copied() {
    let mut source = Server::stopped_peer("redis", "--repl-diskless-sync-delay 0");
    source.launch();
    source.client().check("SET a 1", "OK");
    Server::start().converse(&format!(
        r#"
        cache: HELLO 3 => {{..}}
        cache: CLIENT TRACKING ON => OK
        cache: GET a => null
        REPLICAOF 127.0.0.1 {} => OK
        cache: => push["invalidate", null]
        "#,
        source.port()
    ));
}
