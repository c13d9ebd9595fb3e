//! String and counter commands.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, decimal, float, integer, one_of, rule};

#[rustfmt::skip]
pub const STRINGS: Family = Family {
    key_prefix: "string",
    slots: &[
        ("integer", integer),
        ("float", float),
        ("offset", |rng| {
            let bits = rng.u32(..14);
            decimal(rng.u32(..1 << bits))
        }),
        ("encoding", |rng| match rng.u8(..4) {
            0 => one_of(rng, "i1 u1 i64 u63 u16 i8 u64 i65 u0 I8"),
            _ => format!("{}{}", ["i", "u"][rng.usize(..2)], rng.u8(1..64)).into(),
        }),
        ("bit", |rng| match rng.u8(..8) {
            0 => decimal(rng.u16(..)),
            1..4 => format!("#{}", rng.u8(..4)).into(),
            _ => decimal(rng.u8(..40)),
        }),
        // Redis's own check overflows for the least integers, and saturates them upwards.
        ("operand", |rng| decimal(rng.i64(..) >> rng.u8(1..64))),
        ("text", |rng| (0..rng.u8(..30)).map(|_| rng.u8(b'a'..b'e')).collect()),
    ],
    rules: &[
        rule(5, "SET <key> <integer>|<integer>|<float>|<value> [ IFEQ|IFNE 0|1 ] [ GET ]"),
        rule(2, "SETNX|GETSET <key> <value>|<integer>"),
        rule(1, "SETEX|PSETEX <key> <millis> <integer>"),
        rule(2, "MSET|MSETNX { <key> <value>|<integer> }"),
        rule(2, "MSETEX 2 <key> <value> <key> <integer> [ NX|XX|KEEPTTL ] [ EX <seconds> ]"),
        rule(4, "GET|STRLEN|DIGEST <key>"),
        rule(2, "MGET { <key> }"),
        rule(3, "GETDEL <key>"),
        rule(1, "DELEX <key> [ IFEQ|IFNE|IFDEQ|IFDNE 1|65cd25028f98f158 ]"),
        rule(2, "GETEX <key> [ PERSIST ] [ EX|EXAT <unix-seconds> ]"),
        rule(5, "APPEND <key> <value>"),
        rule(5, "SETRANGE <key> <offset> <value>"),
        rule(5, "GETRANGE|SUBSTR <key> <index>|<offset> <index>|<offset>"),
        rule(3, "INCR|DECR <key>"),
        rule(3, "INCRBY|DECRBY <key> <integer>"),
        rule(3, "INCRBYFLOAT <key>|decimal <float>"),
        rule(4, "INCREX <key>|counter [ BYINT <integer> ] [ LBOUND <integer> ] [ UBOUND <integer> ] [ SATURATE ]"),
        rule(2, "INCREX halves BYFLOAT 0.5|-2.5|inf [ LBOUND -3|-inf ] [ UBOUND 1.5|-4 ] [ SATURATE ]").never_mangled(),
        rule(2, "INCREX <key> [ PERSIST|ENX ] [ EX <seconds> ]"),
        rule(6, "BITFIELD <key> [ OVERFLOW WRAP|SAT|FAIL ] { SET|INCRBY <encoding> <bit> <operand> } [ GET <encoding> <bit> ]").never_mangled(),
        rule(1, "BITFIELD_RO <key> OVERFLOW SAT INCRBY <encoding> <bit> <integer>"),
        rule(3, "BITFIELD|BITFIELD_RO <key> [ OVERFLOW FAIL ] { GET <encoding> <bit> }"),
        rule(1, "MSET left <text> right <text>"),
        rule(2, "LCS left right [ LEN|IDX|IDX ] [ MINMATCHLEN <count> ] [ WITHMATCHLEN ]"),
    ],
    read_back: &[rule(1, "GET <key>")],
};

#[test]
fn strings_alone() {
    compare(&[&STRINGS], TINY);
}
