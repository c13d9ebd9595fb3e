//! Conversions, libraries and error messages. Each line is a script to which Redis gives the answer.

use forebay_tests::{Server, same_as_redis};

use super::{agree, check};

fn agree_on_each_line(scripts: &str) {
    let lines = scripts.lines().map(str::trim).filter(|line| !line.is_empty());
    let requests: Vec<_> = lines.map(|script| vec!["EVAL", script, "1", "key", "arg"]).collect();
    agree(2, &requests);
    agree(3, &requests);
}

#[test]
fn results_become_replies() {
    agree_on_each_line(
        r#"
        return
        return {KEYS, ARGV, #KEYS, #ARGV}
        return {1, 2.9, -2.9, 2^53, 2^62, "a\0b", true, false, {}, nil, 7}
        return {function() end, cjson.null, coroutine.create(function() end)}
        return {{ok = "two\r\nlines"}, {err = "MINE went wrong"}, {ok = 1}, {err = false, 5}}
        return {err = ""}
        return {{double = 1.5}, {double = 3}, {double = 1/0}, {double = "1"}, {big_number = "1\r\n2"}}
        return {{map = {a = {1}}}, {set = {a = false}}, {map = 1}}
        return {{verbatim_string = {format = "md", string = "a"}}, {verbatim_string = {format = "txt"}}}
        redis.setresp(3) return {true, false}
        return setmetatable({}, {__index = function() return 1 end})
        return {redis.status_reply("FINE"), redis.status_reply(1), redis.error_reply()}
        return {redis.error_reply("word"), redis.error_reply("-MINE a b\r\n"), redis.error_reply("")}
        "#,
    );
}

#[test]
fn replies_become_values() {
    let calls = [
        "'SET', 'string', 'a'",
        "'GET', 'string'",
        "'GET', 'missing'",
        "'LPOP', 'missing', 1",
        "'RPUSH', 'list', 1, 'b'",
        "'LRANGE', 'list', 0, -1",
        "'LLEN', 'string'",
        "'ZADD', 'zset', 1.5, 'a'",
        "'ZSCORE', 'zset', 'a'",
        "'ZRANGE', 'zset', 0, -1, 'WITHSCORES'",
        "'HSET', 'hash', 'field', 'value'",
        "'HGETALL', 'hash'",
        "'SADD', 'set', 'a'",
        "'SMEMBERS', 'set'",
        "'XADD', 'stream', '1-1', 'field', 'value'",
        "'XREAD', 'STREAMS', 'stream', '0'",
    ];
    let scripts = [2, 3].map(|protocol| {
        calls.map(|call| {
            format!(
                "redis.setresp({protocol}) local reply = redis.pcall({call}) \
                 return {{cjson.encode(reply), reply}}\n"
            )
        })
    });
    agree_on_each_line(&scripts.as_flattened().concat());
}

#[test]
fn numbers_become_arguments() {
    let numbers = "0 -0.0 7 -7 0.1 1/3 1e15 1e17 2^53 2^53+2 2^62 2^63 -2^63 1e21 1e22 1.5e300 1e-5 \
                   1e-7 5e-324 1/0 -1/0 1798761600000*4096+17 123456789.125";
    let script = |number| format!("return {{redis.call('ECHO', {number}), {number} .. ''}}\n");
    let numbers = numbers.split(' ').map(|number| format!("({number})"));
    agree_on_each_line(&numbers.map(script).collect::<String>());
}

#[test]
fn errors_say_what_and_where() {
    agree_on_each_line(
        r#"
        return +
        return missing
        created = 1
        redis.call = nil
        local a = nil; return a.b
        error()
        error("text")
        error("text", 0)
        error(5)
        error({})
        error({err = "MINE went wrong"})
        error(redis.error_reply("MINE went wrong"))
        assert(false, "text")
        return redis.call()
        return redis.call("NOPE")
        return redis.call("GET")
        return redis.call("GET", {})
        return redis.call("MULTI")
        return redis.call("EVAL", "return 1", 0)
        return redis.call("LPOP", "key", -1)
        return {redis.pcall("NOPE"), redis.pcall(), redis.pcall("GET", true), redis.pcall("SUBSCRIBE", "a")}
        return {pcall(redis.call, "NOPE")}
        return {pcall(cjson.decode, "{")}
        return {pcall(function() local value = cjson.decode("{") end)}
        return {pcall(error, {err = "a"})}
        return {pcall(error, {7})}
        return {pcall(function(...) return ... end, 1, 2)}
        return {xpcall(function() redis.call("NOPE") end, function(e) return e.err end)}
        return {xpcall(function() bit.bnot({}) end, function(e) return #e end)}
        return {coroutine.resume(coroutine.create(function() redis.call("NOPE") end))}
        local function deep() return 1 + deep() end return deep()
        for _ in pairs(nil) do end
        local a = unpack(nil)
        local a = string.find("a", "[")
        redis.setresp(4)
        redis.setresp()
        redis.set_repl(9)
        redis.sha1hex()
        redis.log(1)
        redis.log("a", "b")
        redis.log(9, "b")
        math.random(0)
        cjson.encode()
        cjson.encode({[true] = 1})
        cjson.encode({[100] = 1})
        cjson.encode(0/0)
        cjson.encode(tostring)
        local a = {} a[1] = a cjson.encode(a)
        cjson.decode(string.rep("[", 1001))
        cjson.encode_number_precision(15)
        cjson.encode_invalid_numbers("maybe")
        cmsgpack.pack()
        cmsgpack.unpack_one("a", 2)
        struct.pack("i")
        struct.unpack("i", "abcd", 0)
        "#,
    );
}

#[test]
fn libraries_give_the_same_values() {
    agree_on_each_line(
        r#"
        return {redis.sha1hex(""), redis.sha1hex("job"), redis.sha1hex(12), redis.replicate_commands()}
        return {redis.REDIS_VERSION, redis.REDIS_VERSION_NUM, redis.LOG_WARNING, redis.REPL_ALL, _VERSION}
        redis.set_repl(redis.REPL_ALL) return redis.log(redis.LOG_DEBUG, "a", 1, {})
        math.randomseed(42) return {tostring(math.random()), math.random(10), math.random(-5, 500)}
        return {unpack({1, 2, 3}, 2), unpack({1, 2, 3}, 2, 2), unpack({}, 3, 2)}
        return {string.find("a.b", ".", 1, true), ("a,b"):gsub(",", ";"), ("k=v"):match("(.)=(.)")}
        local words = {} for word in ("a b"):gmatch("%a") do table.insert(words, word) end return words
        return loadstring("return ARGV[1], ...")(2)
        return {loadstring("return +", "=name")} and select(2, loadstring("return +", "=name"))
        local pieces = {"return ", "4"} return load(function() return table.remove(pieces, 1) end)()
        local next = coroutine.wrap(function() coroutine.yield(redis.call("PING")) end) return next()
        local names = {} for name in pairs(bit) do names[#names + 1] = name end table.sort(names) return names
        return {type(os.clock()), rawget(_G, "missing") == nil, rawget(_G, "redis") == redis}
        return cjson.encode({id = 1, name = "a", data = {}, opts = {delay = 0.5, tags = {"x"}}})
        local json = cjson.new() json.encode_sparse_array(true) return json.encode({[100] = 1})
        local json = cjson.new() json.encode_number_precision(3) return json.encode({1234, 1/3, 999})
        local json = cjson.new() json.encode_invalid_numbers("null") return {json.encode(1/0), json.encode_invalid_numbers()}
        local json = cjson.new() json.decode_invalid_numbers(false) return {pcall(json.decode, "0x1")}
        local json = cjson.new() json.decode_array_with_array_mt(true) return json.encode(json.decode("[[],{}]"))
        return {cjson.encode_sparse_array()}
        local a = {} a[1] = a return cmsgpack.pack(a)
        return {cmsgpack.unpack_limit(cmsgpack.pack(1, 2, 3), 2)}
        return {cmsgpack.unpack_one(cmsgpack.pack(1, 2, 3), 2)}
        "#,
    );
}

#[test]
fn strings_of_any_bytes_and_length_pass_through() {
    const SCRIPT: &[u8] = b"redis.call('RPUSH', KEYS[1], ARGV[1])
        local packed = cmsgpack.pack({[ARGV[1]] = {ARGV[1]}})
        return {KEYS, ARGV, redis.call('LPOP', KEYS[1], 1), cmsgpack.unpack(packed)[ARGV[1]]}";
    let pieces = [&b"a"[..], b"\0", b"\xff", "é".as_bytes()];
    let texts = pieces.iter().flat_map(|piece| [0, 1, 512, 513, 70_000].map(|n| piece.repeat(n)));
    let request =
        |text: Vec<u8>| vec!["EVAL".into(), SCRIPT.into(), "1".into(), text.clone(), text];
    agree(2, &texts.map(request).collect::<Vec<_>>());
}

#[test]
fn a_command_takes_as_many_values_as_unpack_gives() {
    same_as_redis(
        r#"
        EVAL "local t = {} while pcall(function() unpack(t) end) do t[#t + 1] = 1 end return #t" 0 => 8000
        EVAL "local t = {} for i = 1, 7997 do t[i] = 'm' .. i end return redis.call('SADD', 's', unpack(t))" 0 => 7997
        EVAL "local t = redis.call('SMEMBERS', 's') return redis.call('RPUSH', 'q', unpack(t, 1, #t))" 0 => 7997
        "#,
    );
}

/// Keys with one hash are chained in the order of their arrival, whatever their bytes. So if Lua
/// ignored the byte in which these differ, its values would not change the order of `pairs`.
#[test]
fn every_byte_of_a_string_counts_in_its_hash() {
    const SCRIPT: &str = "local function order(len, at, first)
          local keys, found = {}, {}
          for n = 1, 24 do
            keys[('x'):rep(at - 1) .. string.char(first + n) .. ('x'):rep(len - at)] = n
          end
          for _, n in pairs(keys) do found[#found + 1] = n end
          return table.concat(found, ' ')
        end
        for _, len in ipairs({40, 255, 256, 301}) do
          for at = 1, len do
            if order(len, at, 0) == order(len, at, 101) then return {len, at} end
          end
        end";
    check(&mut Server::start().client(), SCRIPT, "nil");
}
