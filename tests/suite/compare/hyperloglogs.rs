//! HyperLogLog commands, and the bytes that they leave.

use forebay_tests::TINY;

use super::family::{Family, rule};
use super::{compare, compare_refusals};

#[rustfmt::skip]
pub const HYPERLOGLOGS: Family = Family {
    key_prefix: "hll",
    slots: &[("element", |rng| (0..rng.u8(..20)).map(|_| rng.u8(..)).collect())],
    rules: &[
        rule(30, "PFADD <key> [ { <element>|<element>|<value> } ]"),
        rule(30, "PFADD <key> { { { <element> } } }"),
        rule(20, "PFCOUNT <key>"),
        rule(6, "PFCOUNT { <key> }"),
        rule(6, "PFMERGE <key> [ <key> ] [ <key> ]"),
        rule(30, "GET <key>"),
        rule(4, "PFDEBUG ENCODING|DECODE <key>"),
        rule(1, "PFDEBUG TODENSE|GETREG <key>"),
        rule(6, "DEL <key>"),
        rule(1, "SETNX|RPUSH <key> <value>"),
        rule(2, "EXPIREAT <key> <unix-seconds>"),
    ],
    read_back: &[rule(1, "GET <key>"), rule(1, "EXPIRETIME <key>")],
};

#[test]
fn hyperloglogs_alone() {
    compare(&[&HYPERLOGLOGS], "");
}

#[test]
fn hyperloglogs_with_tiny_limits() {
    compare(&[&HYPERLOGLOGS], TINY);
}

#[test]
fn hyperloglogs_with_bad_arguments() {
    compare_refusals(&[&HYPERLOGLOGS]);
}
