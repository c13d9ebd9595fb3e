//! Strings and counters. The random comparison covers their replies more widely.

use forebay_tests::{Reply, Server, TINY, same_as_redis};

#[test]
fn counters_keep_their_deadline_and_round_as_in_redis() {
    same_as_redis(
        r#"
        SET n 0.1 EXAT 9000000000 => OK
        INCRBYFLOAT n 0.2 => "0.3"
        INCR n => -ERR value is not an integer or out of range
        INCRBYFLOAT n -0.3 => "0"
        INCRBY n 9223372036854775807 => 9223372036854775807
        INCR n => -ERR increment or decrement would overflow
        APPEND n x => 20
        SETRANGE n 0 y => 20
        EXPIRETIME n => 9000000000
        GETSET n 1 => "y223372036854775807x"
        TTL n => -1
        INCRBYFLOAT missing inf => -ERR increment would produce NaN or Infinity
        SETRANGE missing 5 "" => 0
        SETRANGE missing 536870912 x => -ERR string exceeds maximum allowed size ..
        EXISTS missing => 0
        APPEND missing "" => 0
        GET missing => ""
        "#,
    );
}

#[test]
fn bit_fields_overflow_and_grow_as_in_redis() {
    same_as_redis(
        r#"
        BITFIELD_RO h GET u16 #25 => [0]
        BITFIELD h => []
        EXISTS h => 0
        BITFIELD h OVERFLOW FAIL SET u2 14 4 => [nil]
        STRLEN h => 2
        EXPIREAT h 9000000000 => 1
        BITFIELD h OVERFLOW SAT INCRBY u16 #1 65000 INCRBY u16 #1 600 => [65000, 65535]
        BITFIELD h INCRBY u16 #1 2 GET i4 28 SET i1 31 0 => [1, 1, -1]
        BITFIELD h SET i64 3 9223372036854775807 INCRBY i64 3 1 => [0, -9223372036854775808]
        BITFIELD h OVERFLOW SAT SET u8 #9 -1 GET u8 #9 => [0, 255]
        EXPIRETIME h => 9000000000
        BITFIELD h SET u8 4294967296 1 => -ERR bit offset is not an integer or out of range
        BITFIELD h SET u8 #9 1 SET u8 0 x => -ERR value is not an integer or out of range
        BITFIELD h GET u8 #9 GET u8 4294967295 => [255, 0]
        "#,
    );
}

#[test]
fn small_changes_to_a_long_string_write_little() {
    const LEN: usize = 1 << 20;
    const CHANGES: usize = 500;
    let mut server = Server::start();
    let (mut client, mut expected) = (server.client(), vec![b'.'; LEN]);
    client.call(&[b"SET", &b"log"[..], &expected]);
    let before = client.info_number("disk_written_bytes_total");
    let commands = (0..CHANGES).flat_map(|n| {
        let (offset, text) = (n * 7919 % LEN, format!("line {n}"));
        expected.extend(text.bytes());
        expected[offset..][..text.len()].copy_from_slice(text.as_bytes());
        [
            vec!["APPEND".into(), "log".into(), text.clone()],
            vec!["SETRANGE".into(), "log".into(), offset.to_string(), text],
        ]
    });
    client.pipeline(commands);
    let written = client.info_number("disk_written_bytes_total") - before;
    assert!(written < (CHANGES * LEN / 8) as u64, "{written} bytes");
    server.crash_and_restart();
    let mut client = server.client();
    assert!(client.run("GET log") == Reply::bulk(&expected));
    assert_eq!(client.run("GETRANGE log 7900 -2").bytes(), &expected[7900..expected.len() - 1]);
}

#[test]
fn a_gap_may_be_larger_than_the_budget() {
    Server::with_flags(TINY).converse(
        r#"
        SETRANGE s 500000000 x => 500000001
        BITCOUNT s => 4
        "#,
    );
}

#[test]
fn a_long_comparison_is_answered_in_its_place() {
    let (first, second) = ("ab".repeat(600), "b".repeat(1200));
    Server::start().converse(&format!(
        "MSET first {first} second {second} => OK\nLCS first second LEN => 600\nSTRLEN first => 1200"
    ));
}
