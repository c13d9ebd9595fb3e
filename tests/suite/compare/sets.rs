//! Set commands, and SORT.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, in_any_order, member, rule, same_len, same_scan};

#[rustfmt::skip]
pub const SETS: Family = Family {
    key_prefix: "set",
    slots: &[("member", member)],
    rules: &[
        rule(12, "SADD <key> { <member> }"),
        rule(4, "SADD <key> { { { <member> } } }"),
        rule(8, "SREM <key> { { <member> } }"),
        rule(4, "SMOVE <key> <key> <member>"),
        rule(4, "SISMEMBER <key> <member>"),
        rule(2, "SMISMEMBER <key> { <member> }"),
        rule(2, "SCARD <key>"),
        rule(2, "SMEMBERS <key>").agreeing(in_any_order),
        rule(1, "SPOP <key> 0|-1|100000").agreeing(in_any_order).never_mangled(),
        rule(2, "SRANDMEMBER <key> [ <count>|-3 ]").agreeing(same_len),
        rule(4, "SUNION|SINTER|SDIFF { <key> }").agreeing(in_any_order),
        rule(2, "SUNIONSTORE|SUNIONSTORE|SINTERSTORE|SDIFFSTORE <key> <key> [ <key> ]"),
        rule(2, "SINTERCARD 2 <key> <key> [ LIMIT <count> ]"),
        rule(1, "SSCAN <key> 0 COUNT 100000 [ MATCH *1|m?? ]").agreeing(same_scan).never_mangled(),
        rule(1, "SADD numbers { <index> }").never_mangled(),
        rule(1, "SORT|SORT_RO numbers [ BY string*|set*|hash*->m1 ] [ LIMIT <index> <index> ] [ GET #|string*|hash*->m2 ] [ ASC|DESC ] [ STORE <key> ]").never_mangled(),
    ],
    read_back: &[rule(1, "SMEMBERS <key>").agreeing(in_any_order)],
};

#[test]
fn sets_alone() {
    compare(&[&SETS], TINY);
}
