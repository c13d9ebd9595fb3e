//! Function libraries.

use forebay_tests::{Group, Server, same_as_redis, wait_until};

const LIBRARY: &str = "#!lua name=jobs
local function push(keys, args) return redis.call('RPUSH', keys[1], cjson.encode(args)) end
redis.register_function('push', push)
redis.register_function{function_name='peek', flags={'no-writes'},
    callback=function(keys) return redis.call('LINDEX', keys[1], 0) end}";

#[test]
fn a_library_is_loaded_called_replaced_and_deleted() {
    same_as_redis(
        r##"
        FUNCTION LOAD "#!lua name=a\nredis.register_function('f', function(keys, args) return {keys[1], args[1]} end)" => "a"
        FCALL F 1 k v => ["k", "v"]
        FCALL f 2 k => -ERR Number of keys can't be greater than number of args
        FUNCTION LIST => [["library_name", "a", "engine", "LUA", "functions", [["name", "f", "description", nil, "flags", []]]]]
        FUNCTION LOAD "#!lua name=a\nredis.register_function('g', function() end)" => -ERR Library 'a' already exists
        FUNCTION LOAD "#!lua name=b\nredis.register_function('f', function() end)" => -ERR Function f already exists
        FUNCTION LOAD "#!ruby name=a\n" => -ERR Engine 'ruby' not found
        FUNCTION LOAD REPLACE "#!lua name=a\nnot lua" => -ERR Error compiling function: ..
        FCALL f 0 => []
        FUNCTION LOAD REPLACE "#!lua name=a\nredis.register_function('g', function() return 2 end)" => "a"
        FCALL f 0 => -ERR Function not found
        FLUSHALL => OK
        FCALL g 0 => 2
        FUNCTION DELETE a => OK
        FCALL g 0 => -ERR Function not found
        "##,
    );
}

#[test]
fn only_a_function_that_says_so_runs_as_read_only_and_then_cannot_write() {
    same_as_redis(
        r##"
        FUNCTION LOAD "#!lua name=a\nlocal function f() return redis.call('INCR', 'n') end redis.register_function('plain', f) redis.register_function{function_name='liar', callback=f, flags={'no-writes'}}" => "a"
        FCALL_RO plain 0 => -ERR Can not execute a script with write flag using *_ro command.
        FCALL liar 0 => -ERR Write commands are not allowed from read-only scripts..
        FCALL plain 0 => 1
        "##,
    );
}

#[test]
fn a_librarys_own_code_can_only_register_and_log() {
    same_as_redis(
        r##"
        FUNCTION LOAD "#!lua name=a\nredis.call('SET', 'k', 1)" => -ERR ..nonexistent global variable 'call'..
        FUNCTION LOAD "#!lua name=a\nlocal n = math.random()" => -ERR ..nonexistent global variable 'math'..
        FUNCTION LOAD "#!lua name=a\nleak = 1" => -ERR ..readonly table..
        FUNCTION LOAD "#!lua name=a\nwhile true do end" => -ERR ..
        EVAL "return math.floor(1.5)" 0 => 1
        FUNCTION LIST => []
        "##,
    );
}

#[test]
fn libraries_survive_a_crash_and_so_does_their_removal() {
    let mut server = Server::start();
    assert!(server.client().call(&["FUNCTION", "LOAD", LIBRARY]).matches(r#""jobs""#));
    server.converse(
        r#"
        ! crash
        FCALL push 1 q a => 1
        ! restart
        FCALL_RO peek 1 q => "[\"a\"]"
        FUNCTION FLUSH => OK
        ! crash
        FCALL push 1 q a => -ERR Function not found
        "#,
    );
}

#[test]
fn libraries_survive_a_failover() {
    let mut group = Group::start("");
    let leader = group.leader();
    assert!(group[leader].client().call(&["FUNCTION", "LOAD", LIBRARY]).matches(r#""jobs""#));
    group[leader].kill();
    wait_until("the next leader to run the function", || {
        let reply = group[group.leader()].client().try_call(&["FCALL_RO", "peek", "1", "q"]);
        reply.is_ok_and(|it| it.matches("nil"))
    });
}

#[test]
fn a_dump_goes_from_redis_to_forebay_and_back() {
    let servers = [Server::redis(), Server::start()];
    let [mut redis, mut forebay] = servers.each_ref().map(Server::client);
    redis.call(&["FUNCTION", "LOAD", LIBRARY]);
    let dump = redis.run("FUNCTION DUMP");
    let restore = [b"FUNCTION", &b"RESTORE"[..], dump.bytes()];
    assert!(forebay.call(&restore).matches("OK"));
    assert!(forebay.call(&restore).matches("-ERR Library jobs already exists"));
    forebay.check("FCALL push 1 q a", "1");

    redis.check("FUNCTION FLUSH", "OK");
    let dump = forebay.run("FUNCTION DUMP");
    assert!(redis.call(&[b"FUNCTION", &b"RESTORE"[..], dump.bytes()]).matches("OK"));
    redis.check("FCALL push 1 q a", "1");
}

#[test]
fn a_library_goes_with_a_transaction_that_is_rolled_back() {
    let server = Server::with_flags("--maxdisk 8mb");
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    client.check("MULTI", "OK");
    client.call(&["FUNCTION", "LOAD", LIBRARY]);
    client.check("FCALL push 1 q a", "QUEUED");
    client.call(&[b"SET", &b"k"[..], &Vec::from_iter((0..9 << 20).map(|_| random.u8(..)))]);
    client.check("EXEC", "-EXECABORT ..");
    client.check("FCALL push 1 q a", "-ERR Function not found");
}
