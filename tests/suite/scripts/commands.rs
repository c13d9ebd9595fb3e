//! The script commands, and a script's place among other clients and in the journal.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread;

use forebay_tests::{Server, TINY, same_as_redis, wait_until};

use super::{agree, check, eval};

#[test]
fn scripts_are_cached_by_their_digest() {
    same_as_redis(
        r#"
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => -NOSCRIPT No matching script. Please use EVAL.
        EVALSHA short 0 => -NOSCRIPT ..
        SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        other: EVALSHA E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 0 => 1
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db nope => [1, 0]
        SCRIPT FLUSH LATER => -ERR SCRIPT FLUSH only support SYNC|ASYNC option
        SCRIPT FLUSH ASYNC => OK
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [0]
        EVAL "return 1" 0 => 1
        EVALSHA_RO e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => 1
        EVAL "return 1" 2 a => -ERR Number of keys can't be greater than number of args
        EVAL "return 1" -1 => -ERR Number of keys can't be negative
        SCRIPT KILL => -NOTBUSY ..
        ! restart
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db => [0]
        "#,
    );
}

#[test]
fn the_header_and_the_command_decide_whether_a_script_may_write() {
    let headers = [
        "",
        "#!lua",
        "#!lua\n",
        "#!lua flags=\n",
        "#!lua flags=no-writes\r\n",
        "#!lua flags=allow-oom,allow-stale,no-cluster,allow-cross-slot-keys\n",
        "#!lua flags=fast\n",
        "#!lua name=a\n",
        "#!python\n",
    ];
    let bodies = ["'LLEN', 'q'", "'RPUSH', 'q', 'a'", "'PUBLISH', 'news', 'a'"];
    let mut requests = Vec::new();
    for (header, body) in headers.iter().flat_map(|header| bodies.map(|body| (header, body))) {
        let script = format!("{header}return redis.call({body})");
        let request = |command: &str| vec![command.into(), script.clone(), "0".into()];
        requests.extend(["EVAL", "EVAL_RO"].map(request));
    }
    agree(2, &requests);
}

#[test]
fn blocking_commands_never_wait_in_a_script_or_a_transaction() {
    same_as_redis(
        r#"
        RPUSH jobs first => 1
        EVAL "return redis.call('BLPOP', 'other', KEYS[1], 0)" 1 jobs => ["jobs", "first"]
        EVAL "return redis.call('BLPOP', KEYS[1], 0)" 1 jobs => nil
        EVAL "return redis.call('BLMOVE', KEYS[1], 'doing', 'LEFT', 'LEFT', 0)" 1 jobs => nil
        EVAL "return redis.call('BLMPOP', 0, 1, KEYS[1], 'LEFT')" 1 jobs => nil
        MULTI => OK
        BRPOP jobs 0 => QUEUED
        BRPOPLPUSH jobs doing 0 => QUEUED
        EVAL "return redis.call('BRPOP', KEYS[1], 0)" 1 jobs => QUEUED
        RPUSH jobs second => QUEUED
        EXEC => [nil-array, nil, nil, 1]
        LRANGE jobs 0 -1 => ["second"]
        "#,
    );
}

#[test]
fn waiters_see_only_what_a_script_leaves() {
    same_as_redis(
        r#"
        worker: BLPOP jobs 0 => blocks
        EVAL "redis.call('RPUSH', 'jobs', 'a', 'b') return redis.call('LPOP', 'jobs')" 0 => "a"
        worker: => ["jobs", "b"]
        listener: SUBSCRIBE news => ["subscribe", "news", 1]
        EVAL "return redis.call('PUBLISH', 'news', 'done')" 0 => 1
        listener: => ["message", "news", "done"]
        "#,
    );
}

#[test]
fn an_error_keeps_the_earlier_writes_and_select_stays_in_the_script() {
    same_as_redis(
        r#"
        EVAL "redis.call('RPUSH', 'q', 'a')\nredis.call('GET', 'q')" 0 => -WRONGTYPE .. on @user_script:2.
        EVAL "redis.call('SELECT', 1) return redis.call('RPUSH', 'q', 'b', 'c')" 0 => 2
        LRANGE q 0 -1 => ["a"]
        ! crash
        LRANGE q 0 -1 => ["a"]
        SELECT 1 => OK
        EVAL "return redis.call('LRANGE', 'q', 0, -1)" 0 => ["b", "c"]
        "#,
    );
}

#[test]
fn a_script_reads_cold_data_and_runs_once() {
    let mut server = Server::with_flags(TINY);
    let fill = "for n = 1, 3000 do redis.call('RPUSH', 'q', n .. (' '):rep(n % 200)) end";
    check(&mut server.client(), fill, "nil");
    server.stop();
    server.launch();
    let sum = "redis.log(redis.LOG_WARNING, 'summing\\nnow') local sum = 0
        for _, job in ipairs(redis.call('LRANGE', 'q', 0, 1499)) do sum = sum + job end
        for n = 1, 1500 do sum = sum + redis.call('RPOP', 'q') end
        return sum";
    check(&mut server.client(), sum, "4501500");
    assert_eq!(server.log().matches(r"summing\nnow").count(), 1);
}

#[test]
fn a_crash_never_splits_a_script() {
    const STEP: &str = "local n = redis.call('RPUSH', 'first', 'x')
        for _ = 1, 20 do redis.call('RPUSH', 'middle', ('y'):rep(n % 500)) end
        redis.call('SET', 'last', n)
        return n";
    const COUNTS: &str = "return {redis.call('LLEN', 'first'), redis.call('LLEN', 'middle') / 20,
        redis.call('LLEN', 'middle') % 20, tonumber(redis.call('GET', 'last'))}";
    let mut server = Server::with_flags(TINY);
    let confirmed = AtomicI64::new(0);
    for _ in 0..5 {
        let goal = confirmed.load(Relaxed) + 60;
        thread::scope(|scope| {
            for _ in 0..3 {
                let (mut client, confirmed) = (server.client(), &confirmed);
                scope.spawn(move || {
                    while let Ok(reply) = client.try_call(&["EVAL", STEP, "0"]) {
                        confirmed.fetch_max(reply.integer(), Relaxed);
                    }
                });
            }
            wait_until("the scripts to run", || confirmed.load(Relaxed) >= goal);
            server.kill();
        });
        server.launch();
        let counts = eval(&mut server.client(), COUNTS);
        let steps = counts.items()[0].integer();
        assert!(steps >= confirmed.load(Relaxed), "{counts:?}");
        assert!(counts.matches(&format!("[{steps}, {steps}, 0, {steps}]")), "{counts:?}");
    }
}

#[test]
fn the_cache_is_bounded_and_keeps_loaded_scripts_longest() {
    let server = Server::with_flags("--max-script-memory 2mb");
    let mut client = server.client();
    let loaded = client.call(&["SCRIPT", "LOAD", "return 'loaded'"]);
    for n in 0..700 {
        check(&mut client, &format!("return {n}"), &n.to_string());
    }
    assert_eq!(client.info_number("number_of_cached_scripts"), 501);
    assert_eq!(client.info_number("evicted_scripts"), 200);
    client.check(&format!("EVALSHA {} 0", loaded.text()), r#""loaded""#);

    for n in 0..200 {
        let script = format!("return '{n}{}'", "x".repeat(50_000));
        assert!(!client.call(&["SCRIPT", "LOAD", &script]).is_error());
    }
    assert!(client.info_number("number_of_cached_scripts") <= 10);
    check(&mut client, "return #('x'):rep(100000)", "100000");
}
