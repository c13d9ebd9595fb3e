//! Commands on keys of any type, and plain SET and GET.

use forebay_tests::Reply;

use super::family::{Family, in_any_order, one_of, rule, same_scan, same_type};

pub const KEYS: Family = Family {
    key_prefix: "plain",
    slots: &[("pattern", |rng| {
        one_of(rng, r"* l* *1 ?ist? *[0-1] *[^2] [lp]*[13] \l* list0 *[ *\")
    })],
    rules: &[
        rule(8, "SET <key> <value> [ NX|XX ] [ GET ] [ KEEPTTL ]"),
        rule(2, "SET <key> <value> EX|EXAT <unix-seconds>"),
        rule(2, "SET <key> <value> PX|PXAT <unix-millis>"),
        rule(4, "GET <key>"),
        rule(2, "DEL|UNLINK <any-key> [ <any-key> ]"),
        rule(2, "EXISTS { <any-key> }"),
        rule(2, "TYPE <any-key>"),
        rule(1, "RENAME|RENAMENX <any-key> <any-key>"),
        rule(2, "COPY <any-key> <any-key> [ DB 0|1|1|16 ] [ REPLACE ]"),
        rule(1, "MOVE <any-key> 0|1|1|16"),
        rule(1, "SELECT 0|0|0|1|16"),
        rule(1, "SWAPDB 0|1|16 0|1"),
        rule(1, "DBSIZE"),
        rule(1, "RANDOMKEY").agreeing(same_type),
        rule(1, "MEMORY USAGE <any-key>").agreeing(same_type),
        rule(1, "OBJECT ENCODING|REFCOUNT <any-key>").agreeing(same_type),
        rule(2, "KEYS <pattern>").agreeing(in_any_order),
        rule(2, "SCAN 0 COUNT 100000 [ MATCH <pattern> ] [ TYPE list|string ]")
            .agreeing(same_scan)
            .never_mangled(),
        rule(1, "EXPIRE|PEXPIRE <any-key> <millis> [ NX|XX ]"),
        // Mangling repeats a command, and which of two equal durations ends later is up to the clock.
        rule(2, "EXPIRE <any-key> <seconds> [ NX|XX|GT|LT ] [ XX|GT ]").never_mangled(),
        rule(1, "EXPIREAT <any-key> <unix-seconds>|<unix-seconds>|1 [ NX|XX|GT|LT ]"),
        rule(1, "PEXPIREAT <any-key> <unix-millis> [ NX|XX|GT|LT ]"),
        rule(2, "PERSIST <any-key>"),
        rule(2, "TTL|EXPIRETIME <any-key>").agreeing(near::<120>),
        rule(2, "PTTL|PEXPIRETIME <any-key>").agreeing(near::<120_000>),
    ],
    read_back: &[
        rule(1, "TYPE <key>"),
        rule(1, "GET <key>"),
        rule(1, "EXPIRETIME <key>").agreeing(near::<120>),
    ],
};

/// The two servers read their clocks at different moments.
fn near<const SLACK: u64>(expected: &Reply, actual: &Reply) -> bool {
    let (expected, actual) = (expected.integer(), actual.integer());
    expected > 0 && actual > 0 && expected.abs_diff(actual) <= SLACK
}
