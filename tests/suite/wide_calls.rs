//! Scripts pass as many arguments as `unpack` gives.

use forebay_tests::{Server, same_as_redis};

#[test]
fn a_broker_passes_the_largest_batch_that_it_finds_by_doubling() {
    same_as_redis(
        r#"
        EVAL "local function ids(n) local t = {} for i = 1, n do t[i] = 'm' .. i end return t end local n = 999 while pcall(function() unpack(ids(2 * n)) end) do n = 2 * n end return n" 0 => 7992
        EVAL "local t = {} for i = 1, 7992 do t[i] = 'm' .. i end return redis.call('SADD', KEYS[1], unpack(t))" 1 unacked => 7992
        EVAL "local t = redis.call('SMEMBERS', KEYS[1]) return redis.call('RPUSH', KEYS[2], unpack(t, 1, #t))" 2 unacked jobs => 7992
        "#,
    );
}

#[test]
fn every_library_takes_and_gives_the_most_values() {
    const TABLES: &str = "local t, n, nested = {}, {}, {} \
        for i = 1, 7999 do t[i], n[i], nested[i] = 'm' .. i, i, {i} end";
    let calls = [
        ("redis.call('SADD', 's', unpack(t))", "7999"),
        ("redis.pcall('RPUSH', 'q', unpack(n))", "7999"),
        ("#redis.call('SMISMEMBER', 's', unpack(t))", "7999"),
        ("#redis.call('MGET', unpack(t))", "7999"),
        ("redis.pcall('GET', unpack(t))", "-ERR Wrong number of args.."),
        ("redis.pcall('DEL', unpack(nested))", "-ERR Lua redis lib command arguments.."),
        ("select(2, pcall(redis.call, 'EXISTS', 's', unpack(t)))", "1"),
        ("coroutine.wrap(function() return redis.call('SREM', 's', unpack(t)) end)()", "7999"),
        ("redis.log(redis.LOG_DEBUG, unpack(t))", "nil"),
        ("redis.status_reply(unpack(t))", "-ERR wrong number or type of arguments"),
        ("bit.bor(unpack(n))", "8191"),
        ("math.max(unpack(n))", "7999"),
        ("#string.format(string.rep('%.1s', #t), unpack(t))", "7999"),
        ("#struct.pack(string.rep('c1', #t), unpack(t))", "7999"),
        ("select('#', struct.unpack(string.rep('c1', 7997), string.rep('a', 7997)))", "7998"),
        ("#cmsgpack.pack(unpack(nested, 1, 3999))", "15614"),
        ("select('#', cmsgpack.unpack(string.rep(cmsgpack.pack('a'), 7999)))", "7999"),
    ];
    let lines = calls.map(|(call, reply)| format!("EVAL \"{TABLES} return {call}\" 0 => {reply}"));
    same_as_redis(&lines.join("\n"));
    Server::with_flags("--maxmemory 32mb").converse(&lines.join("\n"));
}
