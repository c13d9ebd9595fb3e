//! Following a live Redis or Valkey, and taking over from it.

pub mod cutover;
mod limits;
mod link;

use std::process::Command;

use forebay_tests::{Server, TINY, peer, stdout_of, wait_until};

use crate::tool::sample::{self, Contents};

/// Starts a peer that sends its dump without delay and keeps enough history for a restart.
pub fn source(name: &str, flags: &str) -> Server {
    let usual = "--appendonly no --repl-diskless-sync-delay 0 --repl-backlog-size 32mb";
    let mut server = Server::stopped_peer(name, &format!("{usual} {flags}"));
    server.launch();
    server
}

/// Starts a forebay, and tells it to follow whatever listens on `port`.
pub fn follower(port: u16, flags: &str) -> Server {
    let server = Server::with_flags(flags);
    server.client().check(&format!("REPLICAOF 127.0.0.1 {port}"), "OK");
    server
}

/// Waits until the follower has all that the source has now.
#[track_caller]
pub fn catch_up(source: &Server, follower: &Server) {
    let (mut source, mut follower) = (source.client(), follower.client());
    wait_until("the follower to catch up", || {
        assert_eq!(follower.info("master_link_stopped"), "0");
        let offset = source.info_number("master_repl_offset");
        follower.info("master_link_status") == "up"
            && follower.info("master_replid") == source.info("master_replid")
            && follower.info_number("slave_repl_offset") >= offset
    });
}

#[track_caller]
pub fn assert_copied(source: &Server, follower: &Server) {
    catch_up(source, follower);
    Contents::replicated_by(source).assert_same(follower);
}

/// Waits until following has stopped, and returns why.
fn stop_cause(follower: &Server) -> String {
    let mut client = follower.client();
    wait_until("following to stop", || client.info("master_link_stopped") == "1");
    client.info("master_link_error")
}

#[test]
fn every_release_is_followed_through_its_dump_and_its_commands() {
    for name in ["redis-6.2", "redis-7.2", "redis-7.4", "redis", "valkey"] {
        let source = source(name, "");
        let fill = || {
            sample::fill(&mut source.client());
            if name == "redis" {
                sample::fill_newest(&mut source.client());
            }
        };
        fill();
        let follower = follower(source.port(), "--maxmemory 16mb");
        assert_copied(&source, &follower);
        source.client().check("FLUSHALL", "OK");
        fill();
        assert_copied(&source, &follower);
    }
}

#[test]
fn a_follower_serves_reads_and_takes_writes_only_once_promoted() {
    let source = source("redis", "");
    source.client().check("RPUSH jobs a b", "2");
    let mut follower = follower(source.port(), "");
    catch_up(&source, &follower);
    follower.converse(
        r#"
        LRANGE jobs 0 -1 => ["a", "b"]
        ROLE => ["slave", "127.0.0.1", .., "connected", ..]
        LPOP jobs => -READONLY ..
        BLPOP jobs 0 => -READONLY ..
        QCLAIM 1 jobs LEFT LEASE 1000 => -READONLY ..
        EVAL "return redis.call('lpop', 'jobs')" 0 => -READONLY ..
        EVAL "return redis.call('llen', 'jobs')" 0 => 2
        ! crash
        FLUSHALL => -READONLY ..
        REPLICAOF NO ONE => OK
        LPOP jobs => "a"
        ! crash
        ROLE => ["master", ..]
        LPOP jobs => "b"
        "#,
    );
    source.client().check("LLEN jobs", "2");
}

#[test]
fn what_the_source_has_waited_for_survives_the_loss_of_both() {
    let mut source = source("redis", "");
    let mut follower = follower(source.port(), "--appendfsync everysec");
    catch_up(&source, &follower);
    let mut client = source.client();
    for count in 1..=50 {
        client.check("RPUSH jobs job", &count.to_string());
        client.check("WAIT 1 0", "1");
    }
    follower.kill();
    source.kill();
    follower.launch();
    follower.converse("REPLICAOF NO ONE => OK\nLLEN jobs => 50");
}

#[test]
fn only_the_source_expires_keys_until_the_promotion() {
    let mut source = source("redis", "");
    let mut follower = follower(source.port(), "");
    catch_up(&source, &follower);
    source.converse(
        "SET kept v PX 100000 => OK
        SET gone v PX 1 => OK

        ! until EXISTS gone => 0
        MULTI => OK
        SET late v PX 200 => QUEUED
        PERSIST late => QUEUED
        EXEC => [OK, 1]",
    );
    assert_copied(&source, &follower);
    follower.converse(
        "DBSIZE => 2
        REPLICAOF NO ONE => OK
        PEXPIRE kept 1 => 1
        ! until DBSIZE => 1",
    );
}

#[test]
fn functions_come_with_the_dump_and_after_it() {
    let load = |name| {
        format!(
            r##"FUNCTION LOAD "#!lua name={name}\nredis.register_function('{name}', function() return 7 end)""##
        )
    };
    let source = source("redis", "");
    source.client().check(&load("early"), r#""early""#);
    let mut follower = follower(source.port(), "");
    catch_up(&source, &follower);
    source.client().check(&load("late"), r#""late""#);
    catch_up(&source, &follower);
    follower.converse("REPLICAOF NO ONE => OK\nFCALL early 0 => 7\nFCALL late 0 => 7");
}

#[test]
fn redis_cli_fetches_a_dump_that_redis_loads() {
    let server = Server::with_flags(TINY);
    sample::fill(&mut server.client());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("dump.rdb");
    let mut cli = Command::new(peer("redis/bin/redis-cli"));
    stdout_of(cli.args(["-p", &server.port().to_string(), "--rdb"]).arg(&file));
    Contents::of(&server).assert_same(&sample::start_peer("redis", Some(&file)));
}

#[test]
fn a_dump_that_would_lose_held_jobs_is_refused_with_their_key() {
    Server::start().converse(
        r#"QPUSH jobs RIGHT DELAY 600000 ELEMENTS a => ..
        SET jobs text => OK
        REPLCONF rdb-only 1 => OK
        SYNC => -ERR cannot send a dump: key "jobs".."#,
    );
}
