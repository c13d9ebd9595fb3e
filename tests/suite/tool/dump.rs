//! DUMP and RESTORE.

use forebay_tests::{Client, Reply, same_as_redis, words};

use super::sample::{Contents, fill, fill_newest, run_all, send, start_peer};
use super::*;

/// Calls `carry` with each key, while `from` has its database selected.
fn each_key(from: &Server, mut carry: impl FnMut(&mut Client, u8, Vec<u8>)) {
    let client = &mut from.client();
    for db in [0, 15] {
        client.check(&format!("SELECT {db}"), "OK");
        client.run("KEYS *").items().iter().for_each(|key| carry(client, db, key.bytes().to_vec()));
    }
}

fn restore(client: &mut Client, arguments: &str, payload: &[u8], options: &str) -> Reply {
    client.call(
        &[words(&format!("RESTORE {arguments}")), vec![payload.to_vec()], words(options)].concat(),
    )
}

#[test]
fn migrate_moves_every_type_in() {
    for name in ["redis-6.2", "redis", "valkey"] {
        let (peer, mut server) = (start_peer(name, None), Server::with_flags(TINY));
        fill(&mut peer.client());
        if name == "redis" {
            fill_newest(&mut peer.client());
        }
        let expected = Contents::of(&peer);
        each_key(&peer, |client, db, key| {
            send(
                client,
                &format!(r#"MIGRATE 127.0.0.1 {} "" {db} 100000 KEYS"#, server.port()),
                [key],
            );
        });
        server.crash_and_restart();
        expected.assert_same(&server);
    }
}

#[test]
fn redis_restores_what_is_dumped() {
    let (server, redis) = (filled_server(), start_peer("redis", None));
    let target = &mut redis.client();
    each_key(&server, |client, db, key| {
        let ttl = client.call(&[b"PTTL".to_vec(), key.clone()]).integer().max(0);
        let payload = client.call(&[b"DUMP".to_vec(), key.clone()]).bytes().to_vec();
        send(target, &format!("SELECT {db}"), []);
        send(target, "RESTORE", [key, ttl.to_string().into_bytes(), payload]);
    });
    Contents::of(&server).assert_same(&redis);

    let payload = server.client().run("DUMP big-list");
    let reply = restore(&mut start_peer("redis-7.2", None).client(), "list 0", payload.bytes(), "");
    assert!(reply.matches("OK"), "{reply}");
}

#[test]
fn restore_answers_as_redis_does() {
    let server = Server::start();
    server.client().check("SET k v", "OK");
    let payload = server.client().run("DUMP k").to_string();
    same_as_redis(&format!(
        r#"DUMP missing => nil
        RESTORE k 0 {payload} => OK
        RESTORE k 0 {payload} => -BUSYKEY Target key name already exists.
        RESTORE k 0 garbage REPLACE => -ERR DUMP payload version or checksum are wrong
        RESTORE k -1 {payload} REPLACE => -ERR Invalid TTL value, must be >= 0
        RESTORE k x {payload} REPLACE => -ERR value is not an integer or out of range
        RESTORE k 0 {payload} IDLETIME -1 => -ERR Invalid IDLETIME value, must be >= 0
        RESTORE k 0 {payload} FREQ 256 => -ERR Invalid FREQ value, must be >= 0 and <= 255
        RESTORE k 0 {payload} FREQ 1 IDLETIME 1 => -ERR syntax error
        RESTORE k 0 {payload} IDLETIME => -ERR syntax error
        RESTORE k 4102444800000 {payload} REPLACE ABSTTL FREQ 5 => OK
        PEXPIRETIME k => 4102444800000
        RESTORE k 0 {payload} REPLACE => OK
        PTTL k => -1
        GET k => "v"
        RESTORE k 1 {payload} REPLACE ABSTTL => OK
        EXISTS k => 0"#
    ));
}

#[test]
fn a_refused_payload_changes_nothing() {
    let (redis, server) = (start_peer("redis", None), Server::start());
    run_all(&mut redis.client(), "HSET h a 1 b 2\nHEXPIRE h 10000 FIELDS 1 b");
    let client = &mut server.client();
    client.check("SET h old", "OK");
    let reply = restore(client, "h 0", redis.client().run("DUMP h").bytes(), "REPLACE");
    assert!(reply.matches("-ERR the payload is a hash with expiring fields.."), "{reply}");
    client.check("GET h", r#""old""#);
}

#[test]
fn a_restored_list_wakes_its_waiter() {
    let server = Server::start();
    let (client, waiter) = (&mut server.client(), &mut server.client());
    client.check("RPUSH source job", "1");
    let payload = client.run("DUMP source");
    waiter.send("BLPOP target 0");
    client.wait_for_blocked(1);
    assert!(restore(client, "target 0", payload.bytes(), "").matches("OK"));
    assert!(waiter.read().matches(r#"["target", "job"]"#));
}

#[test]
fn a_dump_may_pass_the_reply_budget() {
    let server = Server::with_flags("--max-pop-reply 1mb");
    let client = &mut server.client();
    send(client, "RPUSH big", vec![vec![0; 600_000]; 3]);
    assert!(client.run("DUMP big").bytes().len() > 1_800_000);
    assert_eq!(client.run(r#"EVAL "return redis.call('DUMP', 'big')" 0"#), client.run("DUMP big"));
}

#[test]
fn a_payload_may_not_unpack_to_more_than_a_request() {
    let (redis, server) =
        (start_peer("redis", None), Server::with_flags("--client-query-buffer-limit 1mb"));
    let (source, client) = (&mut redis.client(), &mut server.client());
    send(source, "SET string", [vec![0; 2_000_000]]);
    send(source, "RPUSH list", vec![vec![0; 2000]; 1000]);
    send(source, "RPUSH fits", vec![vec![0; 2000]; 400]);
    for (key, expected) in
        [("string", "-ERR ..unpacks.."), ("list", "-ERR ..unpacks.."), ("fits", "OK")]
    {
        let reply =
            restore(client, &format!("{key} 0"), source.run(&format!("DUMP {key}")).bytes(), "");
        assert!(reply.matches(expected), "{key}: {reply}");
    }
    client.check("KEYS *", r#"["fits"]"#);
}

#[test]
fn a_checksum_of_zero_is_not_checked() {
    let server = Server::start();
    let client = &mut server.client();
    client.check("SET k v", "OK");
    let mut payload = client.run("DUMP k").bytes().to_vec();
    *payload.last_chunk_mut().unwrap() = [0; 8];
    assert!(restore(client, "copy 0", &payload, "").matches("OK"));
    client.check("GET copy", r#""v""#);
}
