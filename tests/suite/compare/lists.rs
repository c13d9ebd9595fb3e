//! List commands.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, decimal, rule};

pub const LISTS: Family = Family {
    key_prefix: "list",
    slots: &[
        ("signed-count", |rng| decimal(rng.i32(-3..=3))),
        ("timeout", |_| decimal(0.001)),
    ],
    rules: &[
        rule(30, "LPUSH|RPUSH <key> { <value> }"),
        rule(3, "LPUSHX|RPUSHX <key> { <value> }"),
        rule(8, "LPOP|RPOP <key> [ <count> ]"),
        rule(2, "LMPOP 2 <key> <key> LEFT|RIGHT [ COUNT <count> ]"),
        rule(1, "LMPOP <count> { <key> } LEFT|RIGHT"),
        rule(3, "LLEN <key>"),
        rule(8, "LRANGE <key> <index> <index>"),
        rule(5, "LINDEX <key> <index>"),
        // Redis cuts this index to 32 bits when the list is short.
        rule(5, "LSET <key> <signed-count>|<count>|-40|1x <value>").never_mangled(),
        rule(6, "LINSERT <key> BEFORE|AFTER <value> <value>"),
        rule(6, "LREM <key> <signed-count> <value>"),
        rule(2, "LTRIM <key> <count> -1|-2|-9"),
        rule(1, "LTRIM <key> <index> <index>"),
        rule(
            6,
            "LPOS <key> <value> [ RANK <signed-count> ] [ COUNT <count> ] [ MAXLEN <index> ]",
        ),
        rule(6, "LMOVE <key> <key> LEFT|RIGHT LEFT|RIGHT"),
        rule(2, "RPOPLPUSH <key> <key>"),
        rule(2, "BLPOP|BRPOP { <key> } <timeout>"),
        rule(
            2,
            "BLMPOP <timeout> 2 <key> <key> LEFT|RIGHT [ COUNT <count> ]",
        ),
        rule(2, "BLMOVE <key> <key> LEFT|RIGHT LEFT|RIGHT <timeout>"),
        rule(1, "BRPOPLPUSH <key> <key> <timeout>"),
    ],
    read_back: &[rule(1, "LRANGE <key> 0 -1")],
};

#[test]
fn lists_alone() {
    compare(&[&LISTS], TINY);
}
