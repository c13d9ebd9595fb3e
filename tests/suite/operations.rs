//! Configuration sources, logs, the slow log, metrics and health checks.

use std::fs;

use forebay_tests::{Port, Reply, Server, http, http_get, same_as_redis};

/// A stopped server whose configuration file has this text.
fn with_file(text: &str, flags: &str) -> Server {
    let mut server = Server::stopped(flags);
    let file = server.dir.join("forebay.conf");
    fs::write(&file, text).unwrap();
    server.dir.push("store");
    server.flags.insert(0, file.to_str().unwrap().into());
    server
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let mut server =
        with_file("maxclients 11\ntimeout 1000\nslowlog-max-len 11\nsave 60 1\n", "--timeout 3000");
    server.launch_with(
        server.command().env("FOREBAY_SLOWLOG_MAX_LEN", "22").env("FOREBAY_TIMEOUT", "2000"),
    );
    server.converse(
        r#"
        CONFIG GET maxclients => ["maxclients", "11"]
        CONFIG GET slowlog-max-len => ["slowlog-max-len", "22"]
        CONFIG GET timeout => ["timeout", "3000"]
        "#,
    );
    assert!(server.log().contains(r#"means nothing here directive="save""#));
}

#[test]
fn accidental_variables_change_nothing() {
    let mut server = with_file("requirepass hunter2", "");
    let variables = [("FOREBAY_REQUIREPASS", ""), ("FOREBAY_MAX_MEMORY", "1gb")];
    server.launch_with(server.command().envs(variables));
    server.client().check("PING", "-NOAUTH ..");
    assert!(server.log().contains("FOREBAY_MAX_MEMORY"));
}

#[test]
fn a_directive_whose_loss_would_weaken_security_stops_the_start() {
    let server = with_file("maxclients 11\ntls-key-file-pass hunter2\n", "");
    let log = server.refusal();
    assert!(log.contains("forebay.conf line 2: tls-key-file-pass is not supported"), "{log}");
    assert!(!log.contains("hunter2") && !server.dir.exists());
}

#[test]
fn every_directive_of_every_redis_release_is_known() {
    for name in ["redis-6.2", "redis-7.2", "redis-7.4", "redis", "valkey"] {
        let mut peer = Server::stopped_peer(name, "--appendfsync everysec");
        peer.launch();
        let settings = peer.client().run("CONFIG GET *");
        // Valkey's log formats are others than ours.
        let is_given = |pair: &&[Reply]| pair[1] != Reply::Nil && pair[0].text() != "log-format";
        let given = settings.items().chunks(2).filter(is_given);
        let text: String = given.map(|pair| format!("{} {}\n", pair[0].text(), pair[1])).collect();
        with_file(&text, "").launch();
    }
}

#[test]
fn settings_that_cannot_differ_are_shown_and_kept() {
    Server::start().converse(
        r#"
        CONFIG GET appendonly save => ["appendonly", "yes", "save", ""]
        CONFIG SET maxmemory-policy noeviction => OK
        CONFIG SET maxmemory-policy allkeys-lru => -ERR CONFIG SET failed ..
        CONFIG SET appendonly no => -ERR CONFIG SET failed ..
        "#,
    );
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let mut server = Server::with_flags("--log-format json");
    server.stop();
    let lines: Vec<serde_json::Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    assert!(lines.iter().any(|line| line["message"] == "stopping" && line["cause"] == "SIGTERM"));
}

#[test]
fn the_slow_log_keeps_the_newest_commands_shortened() {
    same_as_redis(&format!(
        r#"
        CLIENT SETNAME producer => OK
        CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 2 => OK
        RPUSH q {} => 1
        SLOWLOG GET 1 => [[1, .., ["RPUSH", "q", "{}... (2 more bytes)"], "127.0.0.1:..", "producer"..]]
        RPUSH q {} => 41
        SLOWLOG GET 1 => [[.."e", "... (11 more arguments)"], ..]]
        SLOWLOG LEN => 2
        CONFIG SET slowlog-log-slower-than -1 => OK
        SLOWLOG RESET => OK
        SLOWLOG GET => []
        "#,
        "x".repeat(130),
        "x".repeat(128),
        "e ".repeat(40),
    ));
}

pub fn with_http(flags: &str) -> (Server, Port) {
    let port = Port::reserve();
    (Server::with_flags(&format!("--http-port {} {flags}", port.number())), port)
}

#[test]
fn the_http_port_answers_health_checks_and_nothing_unknown() {
    let (_server, port) = with_http("--requirepass hunter2");
    for (request, status) in [
        ("GET /healthz", 200),
        ("HEAD /readyz?verbose", 200),
        ("GET /", 404),
        ("POST /metrics", 405),
        ("no such thing", 400),
    ] {
        assert_eq!(http(port.number(), request).unwrap().status, status, "{request}");
    }
}

#[test]
fn metrics_name_only_the_longest_queues_and_escape_their_names() {
    let (mut server, port) = with_http("--metrics-max-queues 2");
    server.converse(
        r#"
        RPUSH mail a bb ccc => 3
        RPUSH short a => 1
        SELECT 2 => OK
        RPUSH "a\"\n\xff" a b => 2
        "#,
    );
    let mut worker = server.client();
    worker.send("BLPOP empty 0");
    server.client().wait_for_blocked(1);
    let page = http_get(port.number(), "/metrics").unwrap();
    for line in [
        r#"forebay_queue_length{db="0",queue="mail"} 3"#,
        r#"forebay_queue_bytes{db="0",queue="mail"} 6"#,
        r#"forebay_queue_length{db="2",queue="a\\\"\\n\\xff"} 2"#,
        "forebay_queues 3",
        "forebay_queued_jobs 6",
        "forebay_blocked_clients 1",
        r#"forebay_command_seconds_bucket{command="rpush",le="+Inf"} 3"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in\n{page}");
    }
    assert!(!page.contains(r#"_length{db="0",queue="short"}"#));
}

#[test]
fn a_stream_has_metrics_for_its_groups() {
    let (mut server, port) = with_http("--metrics-max-queues 1");
    server.converse(
        r#"
        XGROUP CREATE tasks "a\"b" 0 MKSTREAM => OK
        XADD tasks 1 n a => ..
        XADD tasks 2 n b => ..
        XADD tasks 3 n c => ..
        XADD short 1 n a => ..
        XREADGROUP GROUP "a\"b" ann COUNT 1 STREAMS tasks > => ..
        "#,
    );
    let page = http_get(port.number(), "/metrics").unwrap();
    for line in [
        r#"forebay_stream_length{db="0",stream="tasks"} 3"#,
        r#"forebay_group_lag{db="0",stream="tasks",group="a\\\"b"} 2"#,
        r#"forebay_group_pending{db="0",stream="tasks",group="a\\\"b"} 1"#,
    ] {
        assert!(page.lines().any(|found| found == line), "{line}\n{page}");
    }
    assert!(!page.contains(r#"_length{db="0",stream="short"}"#));
}

#[test]
fn a_queue_with_only_held_jobs_has_metrics() {
    let (mut server, port) = with_http("--metrics-max-queues 1");
    server.converse(
        "
        RPUSH plain a => 1
        RPUSH mail a => 1
        QCLAIM 1 mail LEFT LEASE 600000 => [..]
        QPUSH mail RIGHT DELAY 600000 ELEMENTS b c => ..
        ",
    );
    let page = http_get(port.number(), "/metrics").unwrap();
    for (metric, value) in [("length", 0), ("leased", 1), ("delayed", 2)] {
        let line = format!(r#"forebay_queue_{metric}{{db="0",queue="mail"}} {value}"#);
        assert!(page.lines().any(|found| found == line), "{line}");
    }
}

#[test]
fn the_room_that_an_empty_store_shows_is_what_it_takes() {
    let server = Server::with_flags("--maxdisk 64mb --segment-size 1mb --compression-level 0");
    let (mut client, job) = (server.client(), vec![b'x'; 64 << 10]);
    client.check("SET first write", "OK");
    let (room_bytes, mut taken_bytes) = (client.info_number("disk_room_bytes"), 0);
    while !client.call(&[&b"RPUSH"[..], b"jobs", &job]).is_error() {
        taken_bytes += job.len() as u64;
    }
    assert!(room_bytes.abs_diff(taken_bytes) < room_bytes / 20, "{room_bytes} {taken_bytes}");
}
