//! Stream commands.

use std::cell::Cell;

use fastrand::Rng;
use forebay_tests::{Reply, TINY};

use super::compare;
use super::family::{Family, decimal, one_of, rule};

thread_local! {
    /// Rises with each new ID, so that most adds succeed and other commands find their entries.
    static CLOCK: Cell<u64> = const { Cell::new(0) };
}

fn new_id(rng: &mut Rng) -> Vec<u8> {
    let now = CLOCK.replace(CLOCK.get() + rng.u64(..2));
    format!("{now}{}", ["", "-1", "-*", "-*", "-*"][rng.usize(..5)]).into()
}

fn recent_id(rng: &mut Rng) -> Vec<u8> {
    let age_max = [4, 12, 60][rng.usize(..3)];
    let ms = CLOCK.get().saturating_sub(rng.u64(..age_max));
    format!("{ms}{}", ["", "-0", "-0", "-1"][rng.usize(..4)]).into()
}

fn bound(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..12) {
        0 => one_of(rng, "- + (- (0-0 (18446744073709551615"),
        1..4 => [b"(", &*recent_id(rng)].concat(),
        _ => recent_id(rng),
    }
}

#[rustfmt::skip]
pub const STREAMS: Family = Family {
    key_prefix: "stream",
    slots: &[
        ("new-id", new_id),
        ("id", recent_id),
        ("bound", bound),
        ("group", |rng| one_of(rng, "crew crew crew audit")),
        ("consumer", |rng| one_of(rng, "ann bob bobby ")),
        ("references", |rng| one_of(rng, "KEEPREF DELREF ACKED")),
        ("length", |rng| decimal(rng.u8(..40))),
        // Every entry has waited for the first, and none for the second.
        ("idle", |rng| one_of(rng, "0 0 1000000000")),
    ],
    rules: &[
        rule(60, "XADD <key> [ NOMKSTREAM ] <new-id> { <consumer> <value> }"),
        rule(3, "XADD <key> [ KEEPREF|DELREF ] MAXLEN [ = ] <length> <new-id> name <value>"),
        rule(2, "XTRIM <key> MAXLEN <length> [ KEEPREF|DELREF ]"),
        // Short of another length, Redis stops at the end of one of its nodes.
        rule(1, "XTRIM <key> MAXLEN 0 ACKED"),
        rule(2, "XTRIM <key> [ <references> ] MINID [ = ] <id>"),
        rule(1, "XTRIM <key> MAXLEN ~ 100000 [ LIMIT <count> ]"),
        rule(2, "XLEN <key>"),
        rule(5, "XRANGE <key> -|<bound> +|<bound> [ COUNT <index> ]"),
        rule(4, "XREVRANGE <key> +|<bound> -|<bound> [ COUNT <count> ]"),
        rule(4, "XREAD [ COUNT <count> ] [ BLOCK 1 ] STREAMS <key> <key> <id>|$|+ <id>|0"),
        rule(4, "XDEL <key> { <id> }"),
        rule(4, "XDELEX <key> [ <references> ] IDS 2 <id> <id>"),
        rule(1, "XSETID <key> <id>|<new-id> [ ENTRIESADDED <length>|1000 ] [ MAXDELETEDID <id> ]"),
        rule(1, "XCFGSET <key> { IDMP-DURATION|IDMP-MAXSIZE <count> }"),
        rule(8, "XGROUP CREATE <key> <group> 0|$|<id> [ MKSTREAM ] [ ENTRIESREAD <index> ]"),
        rule(2, "XGROUP SETID <key> <group> 0|$|<id> [ ENTRIESREAD <index> ]"),
        rule(1, "XGROUP DESTROY <key> <group>"),
        rule(2, "XGROUP CREATECONSUMER|DELCONSUMER <key> <group> <consumer>"),
        rule(20, "XREADGROUP GROUP <group> <consumer> [ COUNT <count> ] STREAMS <key> >"),
        rule(2, "XREADGROUP GROUP <group> <consumer> NOACK [ BLOCK 1 ] STREAMS <key> >"),
        rule(5, "XREADGROUP GROUP <group> <consumer> [ COUNT <count> ] STREAMS <key> <key> 0|<id>|> >"),
        rule(4, "XREADGROUP GROUP <group> <consumer> COUNT <count> CLAIM <idle> [ NOACK ] STREAMS <key> >")
            .agreeing(timeless),
        rule(6, "XACK <key> <group> { <id> }"),
        rule(5, "XACKDEL <key> <group> [ <references> ] IDS 3 <id> <id> <id>"),
        rule(5, "XNACK <key> <group> SILENT|FAIL|FATAL IDS 2 <id> <id> [ RETRYCOUNT <count> ] [ FORCE ]"),
        rule(3, "XPENDING <key> <group>"),
        rule(5, "XPENDING <key> <group> [ IDLE <idle> ] -|<bound> +|<bound> <index> [ <consumer> ]")
            .agreeing(timeless),
        rule(6, "XCLAIM <key> <group> <consumer> <idle> { <id> } [ RETRYCOUNT <count> ] [ FORCE ] [ JUSTID ]"),
        rule(1, "XCLAIM <key> <group> <consumer> <idle> <id> LASTID <id>"),
        rule(4, "XAUTOCLAIM <key> <group> <consumer> <idle> -|<bound> [ COUNT <count> ] [ JUSTID ]"),
        rule(3, "XINFO STREAM <key> [ FULL [ COUNT <index> ] ]").agreeing(timeless),
        rule(10, "XINFO GROUPS <key>"),
        rule(2, "XINFO CONSUMERS <key> <group>").agreeing(timeless),
    ],
    read_back: &[rule(1, "XINFO STREAM <key> FULL COUNT 0").agreeing(timeless)],
};

/// Equal but for times, and for the figures of Redis's own tree.
fn timeless(expected: &Reply, actual: &Reply) -> bool {
    let [mut expected, mut actual] = [expected.clone(), actual.clone()];
    blank_times(&mut expected);
    blank_times(&mut actual);
    expected == actual
}

fn blank_times(reply: &mut Reply) {
    // The -1 that stands for never is kept.
    let blank = |time: &mut Reply| *time = Reply::Integer(time.integer().min(0));
    let varies = |name: &Reply| {
        let names = "idle inactive seen-time active-time radix-tree-keys radix-tree-nodes";
        names.split(' ').any(|known| *name == Reply::bulk(known))
    };
    match reply {
        Reply::Map(pairs) => pairs
            .iter_mut()
            .for_each(|(name, value)| if varies(name) { blank(value) } else { blank_times(value) }),
        Reply::Array(items) => {
            // A pending entry is an ID, perhaps one more item, a time and a count of deliveries.
            if let [Reply::Bulk(_), time @ Reply::Integer(_), Reply::Integer(_)]
            | [Reply::Bulk(_), _, time @ Reply::Integer(_), Reply::Integer(_)] = &mut items[..]
            {
                blank(time);
            }
            for index in 0..items.len() {
                match index > 0 && varies(&items[index - 1]) {
                    true => blank(&mut items[index]),
                    false => blank_times(&mut items[index]),
                }
            }
        }
        _ => {}
    }
}

#[test]
fn streams_alone() {
    compare(&[&STREAMS], TINY);
}
