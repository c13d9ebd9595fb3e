//! Framing, and the commands that concern a connection or the server.

use std::net::Shutdown;

use forebay_tests::{Reply, Server, encode, same_as_redis, wait_until};

#[test]
fn inline_commands_take_quotes_blank_lines_and_either_line_ending() {
    for server in [Server::redis(), Server::start()] {
        let mut client = server.client();
        client
            .send_bytes(b"\r\n  rpush q \"a b\\x41\\n\" 'c\\'d'\t\"\"\n\n*0\r\nLRANGE q 0 -1\r\n");
        assert_eq!(client.read(), Reply::Integer(3));
        let elements = ["a bA\n", "c'd", ""].map(Reply::bulk);
        assert_eq!(client.read().items(), elements);
    }
}

#[test]
fn a_request_may_be_split_at_any_byte() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    let request = [encode(&["ECHO", "0123\r\n6789"]), b"ECHO inline\r\n".into()].concat();
    for split in 1..request.len() {
        client.send_bytes(&request[..split]);
        // A round trip lets the server see the first part alone.
        other.check("PING", "PONG");
        client.send_bytes(&request[split..]);
        assert_eq!(client.read(), Reply::bulk("0123\r\n6789"));
        assert_eq!(client.read(), Reply::bulk("inline"));
    }
}

#[test]
fn a_client_may_send_a_long_pipeline_before_it_reads() {
    let server = Server::start();
    let texts: Vec<_> = (0..20_000).map(|n| format!("{n:01000}")).collect();
    let replies = server.client().pipeline(texts.iter().map(|t| ["ECHO", t]));
    assert!(replies.into_iter().eq(texts.iter().map(Reply::bulk)));
}

#[test]
fn a_client_that_closes_its_sending_side_still_gets_its_replies() {
    let server = Server::start();
    let mut client = server.client();
    client.send_bytes(b"RPUSH q a\r\nLLEN q\r\n*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n$9\r\nhalf");
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.read(), Reply::Integer(1));
    assert_eq!(client.read(), Reply::Integer(1));
    client.expect_closed();
    server.client().check("LLEN q", "1");
}

#[test]
fn a_malformed_or_oversized_request_costs_only_its_connection() {
    let endless = "1".repeat(64 * 1024 + 1);
    let cases = [
        ("*x\r\n", "invalid multibulk length"),
        ("*99999999999\r\n", "invalid multibulk length"),
        ("*1\r\n:1\r\n", "expected '$', got ':'"),
        ("*1\r\n$-1\r\n", "invalid bulk length"),
        ("*1\r\n$4x\r\n", "invalid bulk length"),
        ("*1\r\n$99999999999\r\n", "invalid bulk length"),
        ("ECHO \"open\r\n", "unbalanced quotes in request"),
        (&endless, "too big inline request"),
        (&format!("*{endless}"), "too big mbulk count string"),
    ];
    for server in [Server::redis(), Server::start()] {
        let mut bystander = server.client();
        for (request, cause) in cases {
            let mut client = server.client();
            client.send_bytes(format!("RPUSH q before\r\n{request}").as_bytes());
            assert_eq!(client.read(), Reply::Integer(1));
            let error = client.read();
            let expected = format!("-ERR Protocol error: {cause}..");
            assert!(error.matches(&expected), "{error}");
            client.expect_closed();
            bystander.check("LPOP q", r#""before""#);
        }
    }
}

#[test]
fn an_error_that_quotes_the_request_stays_one_line() {
    same_as_redis(
        r#"
        "no\r\n+OK" "a\r\nb" => -ERR unknown command 'no  +OK', with args beginning with..
        CLIENT "no\r\n+OK" => -ERR unknown subcommand 'no  +OK'..
        PING => PONG
        "#,
    );
}

#[test]
fn hello_switches_the_protocol_and_reset_undoes_everything() {
    same_as_redis(
        r#"
        HELLO 4 => -NOPROTO ..
        HELLO => ["server", .., "version", "8.8.0", "proto", 2, "id", .., "modules", [..]]
        HELLO 3 SETNAME worker => {"server": .., "proto": 3, .., "role": "master", ..}
        CLIENT GETNAME => "worker"
        CONFIG GET bind => {"bind": "127.0.0.1"}
        INFO keyspace => verbatim("txt:..")
        SELECT 2 => OK
        SET k v => OK
        MULTI => OK
        RESET => RESET
        GET k => nil
        CLIENT GETNAME => nil
        QUIT => OK
        => closed
        "#,
    );
}

#[test]
fn client_reply_silences_replies_but_not_effects() {
    same_as_redis(
        "
        CLIENT REPLY SKIP
        RPUSH q a
        RPUSH q b => 2
        CLIENT REPLY OFF
        RPUSH q c
        NONSENSE
        CLIENT REPLY ON => OK
        LLEN q => 3
        ",
    );
}

#[test]
fn client_list_describes_each_connection() {
    same_as_redis(
        r#"
        worker: CLIENT SETNAME "a b" => -ERR Client names cannot contain spaces..
        worker: CLIENT SETNAME mailer => OK
        worker: CLIENT SETINFO LIB-NAME ours => OK
        worker: SELECT 4 => OK
        worker: CLIENT INFO => "id=.. addr=127.0.0.1:.. name=mailer .. db=4 ..lib-name=ours..\n"
        worker: BLPOP q 0 => blocks
        CLIENT LIST => "..name=mailer .. flags=b db=4 .. cmd=blpop .."
        CLIENT KILL TYPE normal => ..
        worker: => closed
        PING => PONG
        "#,
    );
}

#[test]
fn command_tells_arity_and_keys() {
    same_as_redis(
        r#"
        COMMAND INFO lmove nonsense => [["lmove", 5, [write..], 1, 2, 1, ..], nil]
        COMMAND GETKEYS BLMPOP 0 2 a b LEFT => ["a", "b"]
        COMMAND GETKEYS BLPOP a b 0 => ["a", "b"]
        "#,
    );
}

#[test]
fn info_has_the_fields_that_tools_and_frameworks_read() {
    let server = Server::start();
    let mut client = server.client();
    client.check("CONFIG RESETSTAT", "OK");
    client.check("RPUSH q a", "1");
    client.check("RPUSH q b", "2");
    client.check("SET k v EX 1000", "OK");
    for (field, start) in [
        ("redis_version", "8.8."),
        ("forebay_version", env!("CARGO_PKG_VERSION")),
        ("role", "master"),
        ("loading", "0"),
        ("aof_enabled", "1"),
        ("maxmemory_policy", "noeviction"),
        ("cmdstat_rpush", "calls=2,usec="),
        ("db0", "keys=2,expires=1,"),
    ] {
        let value = client.info(field);
        assert!(value.starts_with(start), "{field}:{value}");
    }
    assert!(client.info_number("used_memory") > 0);
    assert_eq!(client.info_number("tcp_port"), u64::from(server.port()));
    wait_until("only this client to be connected", || client.info_number("connected_clients") == 1);
}

#[test]
fn sizes_are_read_as_redis_reads_them() {
    same_as_redis(
        r#"
        CONFIG SET maxmemory 100m => OK
        CONFIG GET maxmemory => ["maxmemory", "100000000"]
        CONFIG SET MAXMEMORY 1GB => OK
        CONFIG GET maxmemor? => ["maxmemory", "1073741824"]
        CONFIG SET maxmemory 64mb appendfsync sometimes => -ERR CONFIG SET failed ..
        CONFIG SET maxmemory lots => -ERR CONFIG SET failed ..
        CONFIG SET nonsense 1 => -ERR Unknown option ..
        CONFIG GET maxmemory => ["maxmemory", "1073741824"]
        "#,
    );
}

#[test]
fn the_defaults_are_durable_and_local() {
    Server::start().converse(
        r#"
        CONFIG GET appendfsync => ["appendfsync", "always"]
        CONFIG GET bind => ["bind", "127.0.0.1"]
        "#,
    );
}
