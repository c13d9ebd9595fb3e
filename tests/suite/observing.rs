//! What an operator uses to hold a server still and look into it: pauses, idle times, sizes and latency.

use std::thread::sleep;
use std::time::{Duration, Instant};

use forebay_tests::{Client, Reply, Server, TINY, same_as_redis, wait_until};

#[test]
fn a_pause_of_writes_holds_back_writers_and_no_reader() {
    same_as_redis(
        r#"
        CLIENT PAUSE 600000 WRITE => OK
        pusher: RPUSH q a => blocks
        script: EVAL "return 1" 0 => blocks
        block: MULTI => OK
        block: LLEN q => QUEUED
        block: EXEC => [0]
        EVAL_RO "return redis.call('LLEN', 'q')" 0 => 0
        CLIENT UNPAUSE => OK
        pusher: => 1
        script: => 1
        CLIENT PAUSE 20 ALL => OK
        LLEN q => 1
        "#,
    );
}

#[test]
fn a_pause_holds_back_expiry_and_the_timers_of_queues() {
    Server::start().converse(
        r#"
        MULTI => OK
        SET k v PX 1 => QUEUED
        QPUSH q RIGHT DELAY 1 ELEMENTS a => QUEUED
        CLIENT PAUSE 600000 WRITE => QUEUED
        EXEC => [OK, 1, OK]
        ! sleep 150
        GET k => nil
        LLEN q => 0
        DBSIZE => 1
        CLIENT UNPAUSE => OK
        ! until LLEN q => 1
        ! until INFO stats => "..expired_keys:1\r\n.."
        "#,
    );
}

#[test]
fn a_script_sweeps_the_lists_that_nobody_has_used() {
    // The new list is made by the script itself, since time stands still in there.
    Server::start().converse(
        r#"
        LPUSH old.reply r1 => 1
        ! sleep 3200
        quiet: CLIENT NO-TOUCH ON => OK
        quiet: LRANGE old.reply 0 -1 => ["r1"]
        TTL old.reply => -1
        EVAL "redis.call('LPUSH', 'new.reply', 'r2') local gone = {} for _, k in ipairs(redis.call('KEYS', '*.reply')) do if redis.call('OBJECT', 'IDLETIME', k) >= 2 then redis.call('DEL', k) gone[#gone + 1] = k end end return gone" 0 => ["old.reply"]
        KEYS * => ["new.reply"]
        "#,
    );
}

fn names(prefix: &str) -> Vec<String> {
    (0..3000).map(|n| format!("{prefix}{n:0200}")).collect()
}

fn set_all(client: &mut Client, keys: &[String]) {
    for keys in keys.chunks(200) {
        assert!(
            client
                .pipeline(keys.iter().map(|key| ["SET", key, "v"]))
                .iter()
                .all(|it| it.matches("OK"))
        );
    }
}

fn idle_times(client: &mut Client, keys: &[String]) -> Vec<u64> {
    let replies = client.pipeline(keys.iter().map(|key| ["OBJECT", "IDLETIME", key]));
    replies.iter().map(|reply| reply.integer() as u64).collect()
}

#[test]
fn the_idle_time_of_a_key_on_disk_grows_and_is_never_too_high() {
    let mut server = Server::with_flags(TINY);
    let (mut client, keys) = (server.client(), names("a"));
    set_all(&mut client, &keys);
    assert!(client.info_number("keys_on_disk") > 0);
    sleep(Duration::from_millis(2100));
    let sample = &keys[..100];
    assert!(!idle_times(&mut client, sample).contains(&0));

    let before_use = Instant::now();
    client.pipeline(sample.iter().map(|key| ["GET", key]));
    set_all(&mut client, &names("b"));
    for crashes in [false, true] {
        if crashes {
            server.crash_and_restart();
        }
        let longest = idle_times(&mut server.client(), sample).into_iter().max().unwrap();
        assert!(longest <= before_use.elapsed().as_secs(), "{longest}");
    }
}

#[test]
fn memory_usage_counts_what_is_on_disk() {
    const BYTES: i64 = 2 << 20;
    let mut server = Server::with_flags("--maxmemory 8mb");
    let (mut client, value) = (server.client(), "x".repeat(BYTES as usize / 16));
    for field in (0..16).map(|n| n.to_string()) {
        client.call(&["RPUSH", "list", &value]);
        client.call(&["APPEND", "string", &value]);
        client.call(&["HSET", "hash", &field, &value]);
        client.call(&["XADD", "stream", "*", &field, &value]);
    }
    server.crash_and_restart();
    for key in ["list", "string", "hash", "stream"] {
        let usage = server.client().call(&["MEMORY", "USAGE", key]).integer();
        assert!((BYTES..BYTES * 11 / 10).contains(&usage), "{key}: {usage}");
    }
    server.converse(
        r#"
        MEMORY STATS => [.."keys.count", 4, ..]
        MEMORY DOCTOR => ".. of a budget of 8388608. .."
        "#,
    );
}

#[test]
fn a_slow_command_is_a_latency_spike() {
    same_as_redis(
        r#"
        CONFIG SET latency-monitor-threshold 5 => OK
        EVAL "local start = os.clock() while os.clock() - start < 0.05 do end" 0 => nil
        CONFIG SET latency-monitor-threshold 0 => OK
        LATENCY LATEST => [..["command", ..]]
        LATENCY HISTORY command => [[..]]
        LATENCY HISTOGRAM eval => ["eval", ["calls", 1, "histogram_usec", [.., 1]]]
        LATENCY RESET command => 1
        LATENCY HISTORY command => []
        "#,
    );
}

#[test]
fn info_and_client_info_have_the_fields_that_tools_read() {
    const INFO: &str = "redis_version redis_build_id redis_mode run_id process_id uptime_in_seconds role \
        connected_clients blocked_clients tracking_clients maxclients used_memory used_memory_rss \
        used_memory_peak used_memory_lua used_memory_dataset used_memory_overhead maxmemory \
        total_system_memory mem_fragmentation_ratio loading rdb_changes_since_last_save \
        rdb_last_save_time rdb_last_bgsave_status aof_enabled total_connections_received \
        total_commands_processed total_net_input_bytes total_net_output_bytes rejected_connections \
        expired_keys evicted_keys pubsub_channels connected_slaves master_repl_offset used_cpu_sys \
        used_cpu_user cluster_enabled cmdstat_get latency_percentiles_usec_get db0";
    const CLIENT: &str =
        "id age idle db sub psub multi qbuf qbuf-free argv-mem obl oll omem tot-mem";
    for server in [Server::redis(), Server::start()] {
        let mut client = server.client();
        ["SET a 1", "GET a", "MGET a b c"].into_iter().for_each(|line| _ = client.run(line));
        INFO.split(' ').for_each(|field| assert!(!client.info(field).is_empty(), "{field}"));
        assert_eq!(["keyspace_hits", "keyspace_misses"].map(|it| client.info_number(it)), [2, 2]);
        let line = format!(" {}", client.run("CLIENT INFO").text());
        CLIENT
            .split(' ')
            .for_each(|field| assert!(line.contains(&format!(" {field}=")), "{field}"));
    }
}

#[test]
fn a_subscriber_is_closed_past_the_hard_limit_or_long_past_the_soft_one() {
    let payload = "x".repeat(128 << 10);
    for limits in ["pubsub 1mb 0 0", "pubsub 0 1mb 0"] {
        let server = Server::with_flags("--maxmemory 1gb");
        let (mut stalled, mut publisher) = (server.client(), server.client());
        publisher.check(&format!("CONFIG SET client-output-buffer-limit \"{limits}\""), "OK");
        stalled.run("SUBSCRIBE a");
        // This is more than a socket holds, and less than the default limit.
        (0..160).for_each(|_| _ = publisher.call(&["PUBLISH", "a", &payload]));
        wait_until(limits, || publisher.run("PUBLISH a x") == Reply::Integer(0));
        assert_eq!(publisher.info_number("client_output_buffer_limit_disconnections"), 1);
    }
}
