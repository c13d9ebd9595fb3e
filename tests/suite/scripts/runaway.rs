//! Scripts that do not end, or that take more than they may.

use forebay_tests::{Client, Server, encode, wait_until};

use super::{check, eval};

const IMPATIENT: &str = "--busy-reply-threshold 10 --io-threads 1";

/// Starts a script and returns another client, which gets BUSY.
fn occupy(server: &Server, runner: &mut Client, script: &str) -> Client {
    runner.send_bytes(&encode(&["EVAL", script, "0"]));
    wait_for_busy(server)
}

fn wait_for_busy(server: &Server) -> Client {
    let mut other = server.client();
    wait_until("BUSY", || other.run("LLEN q").matches("-BUSY .."));
    other
}

#[test]
fn nothing_in_a_script_can_withstand_script_kill() {
    let server = Server::with_flags(IMPATIENT);
    let mut runner = server.client();
    for script in [
        "spin()",
        "while true do redis.pcall('LLEN', 'q') end",
        "while true do pcall(spin) end",
        "while true do pcall(pcall, spin) end",
        "while true do xpcall(spin, spin) end",
        "while true do xpcall(error, spin) end",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "while true do load(spin) end",
        "table.sort({1, 2}, spin)",
        "string.find(('a'):rep(200), ('a*'):rep(20) .. 'b')",
        "while true do pcall(string.gsub, ('a'):rep(200), ('a-'):rep(20) .. 'b', '') end",
        "local function tree(n) if n > 0 then for _ = 1, 2 do coroutine.wrap(tree)(n - 1) end end end tree(60)",
    ] {
        let script = format!("local function spin() while true do end end {script}");
        let mut other = occupy(&server, &mut runner, &script);
        other.check("SCRIPT KILL", "OK");
        let reply = runner.read();
        assert!(reply.matches("-ERR Script killed by user with SCRIPT KILL.."), "{reply:?}");
        check(&mut other, "return 1", "1");
    }
}

#[test]
fn a_plain_search_that_nearly_matches_everywhere_ends() {
    let script = "local half = ('a'):rep(4e6) return {string.find(half .. half .. 'b', half .. 'b', 1, true)}";
    check(&mut Server::start().client(), script, "[4000001, 8000001]");
}

#[test]
fn shutdown_nosave_discards_the_unit_of_a_script_that_has_written_and_nothing_else() {
    const SCRIPT: &str = "redis.call('LPOP', 'q') redis.call('SET', 'half', 1)
        redis.log(redis.LOG_WARNING, 'half is written') while true do end";
    for is_in_transaction in [false, true] {
        let mut server = Server::with_flags(IMPATIENT);
        let mut runner = server.client();
        runner.check("RPUSH q a b", "2");
        let mut other = if is_in_transaction {
            runner.check("MULTI", "OK");
            runner.check("RPUSH q before", "QUEUED");
            eval(&mut runner, SCRIPT);
            runner.check("RPUSH q after", "QUEUED");
            runner.send("EXEC");
            wait_for_busy(&server)
        } else {
            occupy(&server, &mut runner, SCRIPT)
        };
        // BUSY can come before the first write.
        wait_until("the writes", || server.log().contains("half is written"));
        other.check("SCRIPT KILL", "-UNKILLABLE ..");
        other.check("SHUTDOWN", "-BUSY ..");
        other.send("SHUTDOWN NOSAVE");
        assert!(server.process().wait().success());
        server.launch();
        server.converse(
            r#"
            LRANGE q 0 -1 => ["a", "b"]
            EXISTS half => 0
            "#,
        );
    }
}

#[test]
fn sigterm_ends_a_runaway_script() {
    let mut server = Server::with_flags(IMPATIENT);
    let mut runner = server.client();
    occupy(&server, &mut runner, "redis.call('SET', 'half', 1) while true do end");
    server.stop();
    server.launch();
    server.client().check("EXISTS half", "0");
}

#[test]
fn a_script_that_runs_out_of_memory_changes_nothing() {
    let server = Server::with_flags("--max-script-memory 2mb");
    let mut client = server.client();
    client.call(&["SET", "large", &"x".repeat(3 << 20)]);
    for hog in [
        "local all = {} while true do all[#all + 1] = {} end",
        "local text = 'x' while true do text = text .. text end",
        "return ('x'):rep(1e9)",
        "return redis.call('GET', 'large')",
        "return wide",
        "local all = {} for n = 1, 99 do all[n] = ('x'):rep(50000) end redis.pcall('EXISTS', unpack(all))",
        "return cjson.encode(wide)",
        "return cmsgpack.pack(wide)",
        "local json = cjson.new() json.encode_sparse_array(false, 0) return json.encode({[2^30] = 1})",
        "return cjson.decode('[' .. ('[],'):rep(100000) .. '1]')",
        "local all, text = {}, ('\\144'):rep(4000) while true do all[#all + 1] = {cmsgpack.unpack(text)} end",
        "local text = ('x'):rep(100000) local all = {} for n = 1, 99 do all[n] = text end return struct.pack(('s'):rep(99), unpack(all))",
    ] {
        let script = format!(
            "local wide = {{('x'):rep(500)}} for _ = 1, 30 do wide = {{wide, wide, wide, wide}} end
             redis.call('RPUSH', 'q', 'a') {hog}"
        );
        check(&mut client, &script, "-ERR .. raise max-script-memory..");
        check(&mut client, "return redis.call('LLEN', 'q')", "0");
        assert!(client.info_number("used_memory_lua") < 1 << 20);
    }
}

#[test]
fn a_large_argument_is_freed_after_its_script() {
    let server = Server::start();
    let mut client = server.client();
    let reply = client.call(&["EVAL", "return #ARGV[1]", "0", &"x".repeat(3 << 20)]);
    assert_eq!(reply.integer(), 3 << 20);
    assert!(client.info_number("used_memory_lua") < 1 << 20);
}
