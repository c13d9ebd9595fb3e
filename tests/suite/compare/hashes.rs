//! Hash commands.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, float, in_any_order, integer, member, rule, same_len, same_scan};

#[rustfmt::skip]
pub const HASHES: Family = Family {
    key_prefix: "hash",
    slots: &[("field", member), ("integer", integer), ("float", float)],
    rules: &[
        rule(12, "HSET|HMSET <key> { <field> <value>|<integer> }"),
        rule(2, "HSET <key> { { { <field> <integer> } } }"),
        rule(2, "HSETNX <key> <field> <value>"),
        rule(8, "HGET|HEXISTS|HSTRLEN <key> <field>"),
        rule(3, "HMGET <key> { <field> }"),
        rule(8, "HDEL <key> { { <field> } }"),
        rule(2, "HGETDEL <key> FIELDS 2 <field> <field>"),
        rule(4, "HINCRBY <key> <field> <integer>"),
        rule(4, "HINCRBYFLOAT <key> <field> <float>"),
        rule(2, "HLEN <key>"),
        rule(2, "HGETALL|HKEYS|HVALS <key>").agreeing(in_any_order),
        rule(2, "HRANDFIELD <key> [ <count>|-3 [ WITHVALUES ] ]").agreeing(same_len),
        rule(1, "HSCAN <key> 0 COUNT 100000 [ MATCH *1|m?? ] [ NOVALUES ]").agreeing(same_scan).never_mangled(),
    ],
    read_back: &[rule(1, "HGETALL <key>").agreeing(in_any_order)],
};

#[test]
fn hashes_alone() {
    compare(&[&HASHES], TINY);
}
