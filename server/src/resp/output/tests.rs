use super::*;
use crate::resp::{Failure, Reply};

/// Sends the output to a socket that takes `step` bytes at a time.
fn encode(reply: Reply, protocol: Protocol, step: usize) -> String {
    let mut output = Output::default();
    output.push(reply, protocol);
    let (expected_len, mut wire) = (output.bytes(), Vec::new());
    while !output.is_empty() {
        let before = wire.len();
        wire.extend(output.slices().iter().flat_map(|slice| slice.iter()).take(step));
        output.advance(wire.len() - before);
    }
    assert_eq!(wire.len(), expected_len);
    String::from_utf8(wire).unwrap()
}

#[test]
fn each_protocol_gets_its_own_framing() {
    type Case = (fn() -> Reply, &'static str, &'static str);
    let cases: [Case; 8] = [
        (|| Reply::Nil, "$-1 ", "_ "),
        (|| Reply::NilArray, "*-1 ", "_ "),
        (|| Reply::Double(1.5), "$3 1.5 ", ",1.5 "),
        (|| Reply::Boolean(true), ":1 ", "#t "),
        (|| Reply::text("hi".into()), "$2 hi ", "=6 txt:hi "),
        (|| Reply::Set(vec![1i64.into()]), "*1 :1 ", "~1 :1 "),
        (|| Reply::map([("k", 1i64)]), "*2 $1 k :1 ", "%1 $1 k :1 "),
        (|| Reply::Pairs(vec![("k".into(), 1i64.into())]), "*2 $1 k :1 ", "*1 *2 $1 k :1 "),
    ];
    for (reply, resp2, resp3) in cases {
        assert_eq!(encode(reply(), Protocol::Resp2, 3), resp2.replace(' ', "\r\n"));
        assert_eq!(encode(reply(), Protocol::Resp3, 3), resp3.replace(' ', "\r\n"));
    }
}

#[test]
fn an_error_stays_on_one_line() {
    assert_eq!(encode(Failure::err("a\r\n+OK").into(), Protocol::Resp2, 99), "-ERR a  +OK\r\n");
}

#[test]
fn large_values_keep_their_place_across_partial_writes() {
    let large = "x".repeat(SHARED_VALUE_BYTES_MIN);
    let expected = format!("*200\r\n{}", format!("${}\r\n{large}\r\n", large.len()).repeat(200));
    for step in [1000, usize::MAX] {
        assert!(encode(Reply::array(vec![large.clone(); 200]), Protocol::Resp2, step) == expected);
    }
}
