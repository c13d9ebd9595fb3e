//! A script may take half of the memory budget, and the process stays within it.

use forebay_tests::{Reply, Server};

use super::check;
use crate::jobs::{fill, job, number_of};
use crate::memory::{assert_within_budget, full_of_data};

const TOO_LARGE: &str =
    "-ERR script needs more than 16777216 bytes of memory and has changed nothing..";

#[test]
fn the_engine_gives_way_to_a_large_script_whose_effects_still_happen_once() {
    const GROW: &str = "local t = {} for i = 1, 12000 do t[i] = ('x'):rep(1000) .. i end";
    for job_bytes in [900, 20_000] {
        let mut server = full_of_data(job_bytes);
        let mut client = server.client();
        let script = format!(
            "redis.log(redis.LOG_WARNING, 'growing') local runs = redis.call('INCR', 'runs')
            {GROW} return {{runs, #t}}"
        );
        check(&mut client, &script, "[1, 12000]");
        assert_eq!(server.log().matches("growing").count(), 1);
        check(&mut client, &GROW.replace("12000", "24000"), TOO_LARGE);
        check(&mut client, "return redis.call('LRANGE', 'backlog', 0, -1)", TOO_LARGE);
        assert_within_budget(&mut server);
    }
}

#[test]
fn nothing_in_a_script_notices_that_it_starts_with_less_than_its_limit() {
    let server = Server::with_flags("--maxmemory 64mb");
    let mut client = server.client();
    fill(&mut client, "q", 0..600, 10_000);
    for way in [
        "#select(2, pcall(make))",
        "#select(2, xpcall(make, tostring))",
        "#select(2, coroutine.resume(coroutine.create(make)))",
        "#select(2, pcall(coroutine.wrap(make)))",
        "#cjson.encode(('x'):rep(6e6 - 2))",
        "#redis.pcall('LRANGE', 'q', 0, -1) * 10000",
        "#redis.pcall('LPOP', 'q', 600) * 10000",
    ] {
        let script = format!("local function make() return ('x'):rep(6e6) end return {way}");
        check(&mut client, &script, "6000000");
    }
}

#[test]
fn a_large_argument_passes_through_a_script() {
    let mut server = full_of_data(20_000);
    let mut client = server.client();
    let script = b"return redis.call('RPUSH', 'q', ARGV[1])";
    assert_eq!(client.call(&[b"EVAL", &script[..], b"0", &job(7, 9 << 20)]), Reply::Integer(1));
    assert_within_budget(&mut server);
    assert_eq!(number_of(&client.run("LPOP q")), 7);
}

#[test]
fn what_a_command_returns_to_a_script_is_not_bounded_by_max_pop_reply() {
    let server = Server::with_flags("--max-pop-reply 100kb");
    let mut client = server.client();
    for number in 0..500 {
        client.call(&[b"ZADD", &b"due"[..], b"1", &job(number, 1400)]);
    }
    let script = "local jobs = redis.call('ZRANGEBYSCORE', 'due', '-inf', 5)
        redis.call('ZREMRANGEBYRANK', 'due', 0, #jobs - 1)
        redis.call('RPUSH', 'ready', unpack(jobs))
        return #redis.call('LPOP', 'ready', 250)";
    check(&mut client, script, "250");
    client.check("LPOP ready 250", "-..raise max-pop-reply..");
}

#[test]
fn a_script_may_write_more_than_the_budget() {
    let mut server = Server::with_flags("--maxmemory 32mb");
    let mut client = server.client();
    let script = "for n = 1, 3000 do redis.call('RPUSH', 'q', n .. ('x'):rep(20000)) end";
    check(&mut client, script, "nil");
    client.check("LLEN q", "3000");
    assert_within_budget(&mut server);
}

#[test]
fn what_a_script_says_to_subscribers_and_monitors_is_bounded() {
    let mut server = Server::with_flags("--maxmemory 32mb");
    let [mut client, mut listener, mut monitor] = [(); 3].map(|()| server.client());
    listener.run("SUBSCRIBE news");
    let script =
        |call| format!("local s = ('x'):rep(20000) for _ = 1, 3000 do redis.call({call}) end");
    check(&mut client, &script("'PUBLISH', 'nobody', s"), "nil");
    check(&mut client, &script("'PUBLISH', 'news', s"), "-ERR script publishes more than..");
    client.check("PUBLISH news only", "1");
    assert!(listener.read().matches(r#"["message", "news", "only"]"#));

    monitor.check("MONITOR", "OK");
    check(&mut client, &script("'EXISTS', s"), "nil");
    while monitor.try_read().is_ok() {}
    assert_within_budget(&mut server);
}
