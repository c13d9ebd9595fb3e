//! The harness tells replies apart and fails when it should. Every other test relies on that.

use forebay_tests::{Reply, Server, words};

#[test]
fn patterns_match_whole_replies() {
    let reply = Reply::Array(vec![Reply::bulk("a\r\n"), Reply::Integer(12), Reply::Nil]);
    for pattern in [r#"["a\r\n", 12, nil]"#, "[.., 12, ..]", "..", "[..nil]"] {
        assert!(reply.matches(pattern), "{pattern}");
    }
    for pattern in ["[", "[.., 1, ..]", "[.., nil-array]", "..nil..12..", ""] {
        assert!(!reply.matches(pattern), "{pattern}");
    }
}

#[test]
fn quotes_group_and_escape() {
    let expected: [&[u8]; 4] = [b"SET", b"a b", b"", b"\xff\r\n\"\\"];
    assert_eq!(words(r#"SET  "a b" "" "\xff\r\n\"\\""#), expected);
}

#[test]
fn a_conversation_keeps_connections_and_reply_types_apart() {
    Server::redis().converse(
        r#"
        LPOP q => nil
        LPOP q 1 => nil-array
        worker: BLPOP q 0 => blocks
        RPUSH q a b => 2
        worker: => ["q", "a"]
        ! crash
        HELLO 3 => {.."proto": 3..}
        LPOP q 5 => ["b"]
        LPOP q => null
        QUIT => OK
        => closed
        "#,
    );
}

#[test]
#[should_panic(expected = "got: nil-array")]
fn a_conversation_fails_on_the_wrong_kind_of_nil() {
    Server::redis().converse("LPOP q 1 => nil");
}
