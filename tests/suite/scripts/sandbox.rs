//! What a script cannot reach, spoil or crash.

use std::io::{BufRead, BufReader};

use forebay_tests::Server;

use super::{check, eval};

#[test]
fn files_bytecode_and_the_interpreter_are_out_of_reach() {
    let server = Server::start();
    let mut client = server.client();
    for name in
        "io debug package require module dofile loadfile print getfenv setfenv newproxy".split(' ')
    {
        let refusal = "-ERR .. nonexistent global variable ..";
        check(&mut client, &format!("return {name}"), refusal);
        check(&mut client, &format!("return loadstring('return {name}')()"), refusal);
    }
    check(
        &mut client,
        "local all = {} for name in pairs(os) do all[#all + 1] = name end return all",
        r#"["clock"]"#,
    );

    let dump = "string.dump(function() return 1 end)";
    check(&mut client, &format!("return loadstring({dump}) == nil"), "1");
    let reader = format!(
        "local all = {{{dump}}} return load(function() return table.remove(all) end) == nil"
    );
    check(&mut client, &reader, "1");
    let bytecode = eval(&mut client, &format!("return {dump}"));
    let reply = client.call(&[b"EVAL", bytecode.bytes(), b"0"]);
    assert!(reply.matches("-ERR Error compiling script .."), "{reply:?}");
}

#[test]
fn one_script_cannot_spoil_the_next() {
    let server = Server::start();
    let mut client = server.client();
    for write in [
        "left = 1",
        "_G.type = nil",
        "redis.call = nil",
        "cjson.encode = nil",
        "string.rep = nil",
        "rawset(_G, 'left', 1)",
        "rawset(math, 'pi', 3)",
        "setmetatable(_G, nil)",
        "getmetatable(_G).__index = {}",
        "getmetatable('').__index = {}",
        "getmetatable('').__index.rep = nil",
        "select(2, pairs(string)).rep = nil",
        "for _, library in pairs(_G) do if library == bit then library.band = nil end end",
    ] {
        check(&mut client, write, "-ERR ..Attempt to modify a readonly table ..");
    }
    let meddle = "table.insert(_G, 'left') table.insert(bit, 5, 'left') ARGV[1] = 'left'
        cjson.encode_number_precision(1) redis.setresp(3) math.randomseed(1)
        collectgarbage('stop') collectgarbage('setpause', 1e6)";
    check(&mut client, meddle, "nil");
    let inspect = "return {next(_G) == nil, bit[5] == nil, #ARGV, cjson.encode(1.25),
        redis.call('GET', 'missing') == false, collectgarbage('setpause', 200)}";
    check(&mut client, inspect, r#"[1, 1, 0, "1.25", 1, 200]"#);
}

#[test]
fn extreme_calls_get_an_answer() {
    let server = Server::start();
    let mut client = server.client();
    let too_many = "-ERR ..too many results to unpack..";
    for (script, pattern) in [
        ("return {unpack({}, -2^31, 2^31 - 1)}", too_many),
        ("return {unpack({}, 0, 2^31 - 1)}", too_many),
        ("return {unpack({}, 2^31, 2^31 + 1)}", too_many),
        ("return {unpack({}, '-2', '2147483647')}", too_many),
        ("return {unpack({}, 0/0, 2^31 - 1)}", too_many),
        ("return ('a'):rep(3e5):find(('a?'):rep(3e5))", "-ERR ..pattern too complex.."),
        ("return ('a'):rep(3e5):find(('a'):rep(3e5))", "1"),
        ("return bit.tohex(255, -2^31)", r#""000000FF""#),
        ("return struct.pack('c2147483648', 'a')", "-ERR ..integral size overflow.."),
        ("return struct.unpack('dc0', struct.pack('d', -1))", "-ERR ..data string too short.."),
        ("return struct.unpack('!8d', 'a', -1)", "-ERR ..data string too short.."),
        ("return cmsgpack.unpack(('\\145'):rep(1e6))", "-ERR ..Too many nested.."),
        ("return cmsgpack.unpack('\\221\\255\\255\\255\\255')", "-ERR ..Missing bytes.."),
        ("return cmsgpack.unpack(('\\144'):rep(1e5))", "-ERR ..too many.."),
        ("cjson.decode_max_depth(1e9) return cjson.decode(('{\"a\":'):rep(1e6))", "-ERR ..too many nested.."),
        ("cjson.encode_max_depth(1e9) local a = {} a.a = a return cjson.encode(a)", "-ERR ..excessive nesting.."),
        ("local function deep() return (('a'):gsub('a', deep)) end deep()", "-ERR ..stack overflow.."),
        ("local function deep() return assert(pcall(deep)) end deep()", "-ERR ..stack overflow.."),
        ("return select(2, loadstring(('('):rep(1e5)))", r#""..too many syntax levels..""#),
        // With the collector at its most eager, the name is the only string that nothing else holds.
        (
            "collectgarbage('setpause', 0) collectgarbage('setstepmul', 1e6)
             for n = 1, 200 do loadstring('local a, b = \"x\", \"y\" return a + b', '=name\\0' .. n) end
             return select(2, pcall(loadstring('local a = {} + 1', '=name\\0')))",
            r#""name:1: attempt to perform arithmetic..""#,
        ),
    ] {
        check(&mut client, script, pattern);
    }
}

/// Lua passes at most 8192 values in one call, and mlua holds at most as many at once.
#[test]
fn calls_with_thousands_of_values_succeed_or_fail_cleanly() {
    let server = Server::start();
    let mut client = server.client();
    let script = "local calls = {
          function(...) return redis.call('EXISTS', ...) end,
          function(...) return cmsgpack.pack({{{}}}, ...) end,
          function(...) return cmsgpack.unpack(('\\145\\144'):rep(select('#', ...))) end,
          function(...) return struct.unpack(('c'):rep(select('#', ...)), ('a'):rep(9000)) end,
          function(...) return cjson.new(...) end,
        }
        local words = {}
        for n = 1, 8000 do words[n] = 'word' .. n end
        local function widen(call, count, ...)
          if count == 8000 then call(...) elseif count > 8150 then pcall(call, ...) end
          if count < 8200 then return widen(call, count + 1, 'more', ...) end
        end
        for _, call in ipairs(calls) do widen(call, 7990, unpack(words, 1, 7990)) end
        return 'survived'";
    check(&mut client, script, r#""survived""#);
}

#[test]
fn a_reply_that_contains_itself_ends_in_an_error() {
    let server = Server::start();
    let mut client = server.client();
    client.send(r#"EVAL "local a = {} a[1] = a return a" 0"#);
    let mut lines = BufReader::new(client.socket()).lines().map(Result::unwrap);
    let innermost = lines.find(|line| line != "*1");
    assert_eq!(innermost.unwrap(), "-ERR reached lua stack limit");
}
