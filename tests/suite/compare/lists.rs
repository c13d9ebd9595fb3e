//! List commands.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, decimal, rule};

pub const LISTS: Family = Family {
    key_prefix: "list",
    slots: &[("signed-count", |rng| decimal(rng.i32(-3..=3))), ("timeout", |_| decimal(0.001))],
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
        rule(6, "LPOS <key> <value> [ RANK <signed-count> ] [ COUNT <count> ] [ MAXLEN <index> ]"),
        rule(6, "LMOVE <key> <key> LEFT|RIGHT LEFT|RIGHT"),
        rule(2, "RPOPLPUSH <key> <key>"),
        rule(2, "BLPOP|BRPOP { <key> } <timeout>"),
        rule(2, "BLMPOP <timeout> 2 <key> <key> LEFT|RIGHT [ COUNT <count> ]"),
        rule(2, "BLMOVE <key> <key> LEFT|RIGHT LEFT|RIGHT <timeout>"),
        rule(1, "BRPOPLPUSH <key> <key> <timeout>"),
    ],
    read_back: &[rule(1, "LRANGE <key> 0 -1")],
};

#[test]
fn lists_alone() {
    compare(&[&LISTS], TINY);
}

/// Lists of a thousand elements or so, which with tiny chunks are trees of several levels.
const LONG_LISTS: Family = Family {
    key_prefix: "long",
    slots: &[
        ("job", |rng| format!("{:030}", rng.u32(..400)).into()),
        ("far", |rng| decimal(rng.i32(-1000..1000))),
        ("near-head", |rng| decimal(rng.u32(..80))),
        ("near-tail", |rng| decimal(rng.i32(-80..0))),
    ],
    rules: &[
        rule(14, "LPUSH|RPUSH <key> { { { <job> } } }"),
        rule(4, "LPUSH|RPUSH <key> <value>"),
        rule(6, "LPOP|RPOP <key> <near-head>"),
        rule(4, "LTRIM <key> <near-head> <near-tail>").never_mangled(),
        rule(1, "LRANGE <key> <far> <far>"),
        rule(30, "LINDEX <key> <far>"),
        rule(10, "LSET <key> <far> <job>|<value>").never_mangled(),
        rule(2, "LINSERT <key> BEFORE|AFTER <job> <job>|<value>"),
        rule(2, "LREM <key> 0|1|-2 <job>|<value>"),
        rule(1, "LPOS <key> <job> RANK 1|3|-2 [ COUNT 0 ]"),
        rule(6, "LMOVE <key> <key> LEFT|RIGHT LEFT|RIGHT"),
        rule(1, "COPY <key> <key> REPLACE"),
    ],
    read_back: LISTS.read_back,
};

#[test]
fn long_lists() {
    compare(&[&LONG_LISTS], TINY);
}
