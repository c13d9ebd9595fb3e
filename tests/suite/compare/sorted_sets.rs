//! Sorted-set commands.

use fastrand::Rng;
use forebay_tests::TINY;

use super::compare;
use super::family::{Family, decimal, member, one_of, rule, same_len};

fn score(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..20) {
        0 => one_of(rng, "inf -inf 1e300 -1.5e-9 9007199254740993 0.1 1767225600.123456"),
        1..6 => decimal(f64::from(rng.i16(..)) / 64.0),
        _ => decimal(rng.i8(-5..20)),
    }
}

/// Ranges of names mean something only where all scores are equal, as in the key `names`.
#[rustfmt::skip]
pub const SORTED_SETS: Family = Family {
    key_prefix: "sorted",
    slots: &[
        ("member", member),
        ("score", score),
        ("bound", |rng| [one_of(rng, "(  "), score(rng)].concat()),
        ("name", |rng| [one_of(rng, "( ["), member(rng)].concat()),
        ("timeout", |_| decimal(0.001)),
    ],
    rules: &[
        rule(12, "ZADD <key> [ NX|XX ] [ GT|LT ] [ CH ] { <score> <member> }"),
        rule(8, "ZADD <key> { { { <score> <member> } } }"),
        rule(3, "ZADD <key> [ NX|XX ] [ GT|LT ] INCR <score> <member>"),
        rule(3, "ZINCRBY <key> <score> <member>"),
        rule(6, "ZREM <key> { { <member> } }"),
        rule(1, "ZCARD <key>"),
        rule(3, "ZSCORE <key> <member>"),
        rule(2, "ZMSCORE <key> { <member> }"),
        rule(4, "ZRANK|ZREVRANK <key> <member> [ WITHSCORE ]"),
        rule(3, "ZRANGE|ZREVRANGE <key> <index> <index> [ REV ] [ WITHSCORES ]"),
        rule(3, "ZRANGE <key> <bound> <bound> BYSCORE [ REV ] [ LIMIT <count> <index> ] [ WITHSCORES ]"),
        rule(3, "ZRANGEBYSCORE|ZREVRANGEBYSCORE <key> <bound> <bound> [ WITHSCORES ] [ LIMIT <index> <index> ]"),
        rule(2, "ZCOUNT <key> <bound> <bound>"),
        rule(1, "ZRANGESTORE <key> <key> <index> <index> [ BYSCORE ] [ REV ] [ LIMIT <count> <count> ]"),
        rule(1, "ZREMRANGEBYRANK <key> <index> <index>"),
        rule(1, "ZREMRANGEBYSCORE <key> <bound> <bound>"),
        rule(3, "ZPOPMIN|ZPOPMAX <key> [ <count> ]"),
        rule(1, "ZMPOP 2 <key> <key> MIN|MAX [ COUNT <count> ]"),
        rule(1, "BZPOPMIN|BZPOPMAX { <key> } <timeout>"),
        rule(1, "BZMPOP <timeout> 2 <key> <key> MIN|MAX [ COUNT <count> ]"),
        rule(3, "ZUNION|ZINTER|ZDIFF 2 <key> <key> [ WEIGHTS 1|3|inf 2|-1|0 ] [ AGGREGATE SUM|MIN|MAX|COUNT ] [ WITHSCORES ]"),
        rule(1, "ZUNIONSTORE|ZUNIONSTORE|ZINTERSTORE|ZDIFFSTORE <key> 2 <key> <key> [ AGGREGATE SUM|MIN|MAX ]"),
        rule(1, "ZINTERCARD 2 <key> <key> [ LIMIT <count> ]"),
        rule(1, "ZRANDMEMBER <key> [ <count>|-3 [ WITHSCORES ] ]").agreeing(same_len),
        rule(1, "SORT_RO <key> BY nosort [ DESC ] [ LIMIT <index> <index> ]").agreeing(same_len).never_mangled(),
        rule(3, "ZADD names { { 7 <member> } }").never_mangled(),
        rule(2, "ZRANGEBYLEX|ZREVRANGEBYLEX names <name>|<name>|-|+ <name>|<name>|-|+ [ LIMIT <count> <index> ]"),
        rule(1, "ZRANGE names <name>|- <name>|+ BYLEX [ REV ]").never_mangled(),
        rule(1, "ZLEXCOUNT|ZLEXCOUNT|ZLEXCOUNT|ZREMRANGEBYLEX names <name>|- <name>|+"),
    ],
    read_back: &[rule(1, "ZRANGE <key> 0 -1 WITHSCORES"), rule(1, "ZMSCORE <key> m1 m22 m133 4")],
};

#[test]
fn sorted_sets_alone() {
    compare(&[&SORTED_SETS], TINY);
}
