//! Databases, expiry and scanning.

use std::collections::BTreeSet;

use forebay_tests::{Server, same_as_redis, wait_until};

#[test]
fn object_describes_a_key_and_invents_no_frequency() {
    Server::start().converse(
        r#"
        RPUSH q a => 1
        OBJECT ENCODING q => "quicklist"
        OBJECT REFCOUNT q => 1
        OBJECT FREQ q => -ERR ..not tracked..
        OBJECT IDLETIME missing => nil
        "#,
    );
}

#[test]
fn sixteen_databases_are_kept_apart() {
    same_as_redis(
        r#"
        RPUSH q zero => 1
        SELECT 15 => OK
        RPUSH q fifteen => 1
        SELECT 16 => -ERR DB index is out of range
        SWAPDB 15 3 => OK
        ! crash
        SELECT 3 => OK
        LRANGE q 0 -1 => ["fifteen"]
        FLUSHDB => OK
        ! restart
        LRANGE q 0 -1 => ["zero"]
        SELECT 3 => OK
        DBSIZE => 0
        "#,
    );
}

#[test]
fn a_copy_outlives_its_original() {
    let large = "x".repeat(100_000);
    same_as_redis(&format!(
        r#"
        RPUSH q small {large} => 2
        EXPIREAT q 9000000000 => 1
        COPY q copy => 1
        LSET q 0 changed => OK
        DEL q => 1
        SAVE => OK
        ! crash
        EXPIRETIME copy => 9000000000
        LRANGE copy 0 -1 => ["small", "{large}"]
        "#
    ));
}

#[test]
fn an_expired_list_is_gone_for_every_command_and_a_new_one_starts_empty() {
    same_as_redis(
        r#"
        RPUSH q old => 1
        PEXPIRE q 1 => 1
        ! sleep 3
        KEYS * => []
        RANDOMKEY => nil
        RENAME q r => -ERR no such key
        RPUSHX q new => 0
        RPUSH q new => 1
        ! crash
        LRANGE q 0 -1 => ["new"]
        TTL q => -1
        "#,
    );
}

#[test]
fn a_restart_judges_deadlines_by_the_last_word_on_each_key() {
    same_as_redis(
        r#"
        MULTI => OK
        RPUSH expiring a => QUEUED
        PEXPIRE expiring 20 => QUEUED
        RPUSH expiring b => QUEUED
        RPUSH spared a => QUEUED
        PEXPIRE spared 20 => QUEUED
        PERSIST spared => QUEUED
        EXEC => [1, 1, 2, 1, 1, 1]
        ! crash
        ! sleep 21
        KEYS * => ["spared"]
        "#,
    );
}

#[test]
fn keys_that_nobody_reads_expire_by_themselves() {
    let server = Server::start();
    let mut client = server.client();
    let keys: Vec<_> = (0..500).map(|n| format!("key{n}")).collect();
    client.pipeline(keys.iter().map(|key| ["SET", key, "x", "PX", "20"]));
    wait_until("the keys to expire", || client.info_number("expired_keys") == 500);
    client.check("DBSIZE", "0");
}

#[test]
fn a_scan_meets_every_lasting_key_while_others_come_and_go() {
    let server = Server::start();
    let mut client = server.client();
    let lasting: BTreeSet<_> = (0..300).map(|n| format!("lasting:{n}")).collect();
    client.pipeline(lasting.iter().map(|key| ["RPUSH", key, "x"]));
    let passing: Vec<_> = (0..2000).map(|n| format!("passing:{n}")).collect();

    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for step in 0.. {
        let reply = client.run(&format!("SCAN {cursor} MATCH lasting:* COUNT 20"));
        seen.extend(reply.items()[1].items().iter().map(|k| k.text().to_owned()));
        cursor = reply.items()[0].text().to_owned();
        match step {
            _ if cursor == "0" => break,
            2 | 12 => client.pipeline(passing.iter().map(|key| ["RPUSH", key, "x"])),
            7 | 30 => client.pipeline(passing.iter().map(|key| ["DEL", key])),
            _ => continue,
        };
    }
    assert_eq!(seen, lasting);
}

#[test]
fn any_number_of_flushes_fits_one_transaction() {
    Server::start().converse(
        r#"
        EVAL "for i = 1, 70000 do redis.call('SET', 'k', i) redis.call('FLUSHDB') end" 0 => nil
        EVAL "for i = 1, 2000 do redis.call('SET', i, i) if i % 10 == 0 then redis.call('FLUSHDB') end end" 0 => nil
        SET last 1 => OK
        ! crash
        KEYS * => ["last"]
        "#,
    );
}
