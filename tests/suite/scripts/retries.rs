//! A short script that meets data on disk is undone and run again, and nobody can tell.

use forebay_tests::{Client, Server, TINY};

use super::check;
use crate::jobs::{fill, number_of};

const QUEUES: u64 = 20;

/// A server whose lists `q0` and so on have three jobs each, all on disk.
fn cold_server() -> Server {
    let mut server = Server::with_flags(TINY);
    for queue in 0..QUEUES {
        fill(&mut server.client(), &format!("q{queue}"), queue * 3..queue * 3 + 3, 20_000);
    }
    server.stop();
    server.launch();
    server
}

#[track_caller]
fn assert_read_off_the_lock(client: &mut Client) {
    assert!(client.info_number("disk_reads_total") > 0);
    assert_eq!(client.info_number("blocking_reads_total"), 0);
}

#[test]
fn a_script_that_is_run_again_has_its_effects_once() {
    const SCRIPT: &str = "redis.call('INCR', 'runs') redis.call('TIME')
        redis.call('PUBLISH', 'news', 'begun') redis.log(redis.LOG_WARNING, 'taking jobs')
        redis.pcall('INCR', 'q0')
        return {redis.call('LPOP', 'q0'), redis.call('LPOP', 'q7')}";
    let server = cold_server();
    let [mut client, mut listener, mut monitor] = [(); 3].map(|()| server.client());
    listener.run("SUBSCRIBE news");
    client.check("CONFIG SET slowlog-log-slower-than 0", "OK");
    monitor.check("MONITOR", "OK");
    let jobs = client.call(&["EVAL", SCRIPT, "0"]);
    assert!(jobs.items().iter().map(number_of).eq([0, 21]));
    client.check("PUBLISH news ended", "1");

    for word in ["EVAL", "INCR", "TIME", "PUBLISH", "INCR", "LPOP", "LPOP", "ended"] {
        let line = monitor.read();
        assert!(line.text().contains(&format!("\"{word}\"")), "{word} in {line}");
    }
    assert!(listener.read().matches(r#"["message", "news", "begun"]"#));
    assert!(listener.read().matches(r#"["message", "news", "ended"]"#));
    // The script, its six commands, and CONFIG SET, MONITOR and PUBLISH.
    client.check("SLOWLOG LEN", "10");
    client.check("GET runs", r#""1""#);
    assert!(client.info("cmdstat_incr").starts_with("calls=2,"));
    assert_eq!(client.info("errorstat_WRONGTYPE"), "count=1");
    assert_eq!(client.info_number("total_error_replies"), 1);
    assert_eq!(server.log().matches("taking jobs").count(), 1);
    assert_read_off_the_lock(&mut client);
}

#[test]
fn nothing_in_a_script_catches_a_miss() {
    let server = cold_server();
    let mut client = server.client();
    let ways = [
        "redis.pcall('LPOP', KEYS[1])",
        "select(2, pcall(redis.call, 'LPOP', KEYS[1]))",
        "select(2, xpcall(function() return redis.call('LPOP', KEYS[1]) end, tostring))",
        "select(2, coroutine.resume(coroutine.create(pop)))",
        "coroutine.wrap(pop)()",
        "(function() repeat local ok, job = pcall(pop) if ok then return job end until false end)()",
    ];
    for (queue, way) in (0..).zip(ways) {
        let script =
            format!("local function pop() return redis.call('LPOP', KEYS[1]) end return {way}");
        let job = client.call(&["EVAL", &script, "1", &format!("q{queue}")]);
        assert_eq!(number_of(&job), queue * 3, "{way}");
    }
    assert_read_off_the_lock(&mut client);
}

#[test]
fn a_transaction_of_scripts_is_run_again_whole() {
    let server = cold_server();
    let mut client = server.client();
    client.check("WATCH runs", "OK");
    client.check("MULTI", "OK");
    for queue in 0..3 {
        let script = "redis.call('INCR', 'runs') return redis.call('LPOP', KEYS[1])";
        client.call(&["EVAL", script, "1", &format!("q{queue}")]);
    }
    client.check("PING", "QUEUED");
    assert!(client.run("EXEC").items()[..3].iter().map(number_of).eq([0, 3, 6]));
    client.check("GET runs", r#""3""#);
    assert!(client.info("cmdstat_eval").starts_with("calls=3,"));
    assert_read_off_the_lock(&mut client);
}

#[test]
fn every_try_draws_the_same_random_numbers() {
    // A try that drew again would soon pick the empty key, which needs no disk.
    const SCRIPT: &str = "if math.random(2) == 1 then return 0 end
        for n = 0, 9 do redis.call('LINDEX', 'q' .. n, 1) end return 1";
    let server = cold_server();
    let has_read = (0..40).any(|_| {
        let mut client = server.client();
        let has_read = client.call(&["EVAL", SCRIPT, "0"]).integer() == 1;
        assert_eq!(client.info_number("disk_reads_total") > 0, has_read);
        has_read
    });
    assert!(has_read);
}

#[test]
fn a_long_script_reads_in_place() {
    let server = cold_server();
    let mut client = server.client();
    let script = "for _ = 1, 2000 do redis.call('INCR', 'n') end return #redis.call('LPOP', 'q0')";
    check(&mut client, script, "20000");
    client.check("GET n", r#""2000""#);
    assert!(client.info_number("blocking_reads_total") > 0);
}
