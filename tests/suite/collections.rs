//! Hashes, sets and sorted sets: what the random comparison cannot see.

use std::collections::BTreeSet;
use std::ops::Range;

use forebay_tests::{Client, Reply, Server, TINY, same_as_redis, words};

/// The commands of a type. It has a value or score for each name if `has_values`.
struct Type {
    add: fn(&str, u64) -> String,
    remove: &'static str,
    scan: &'static str,
    random: &'static str,
    has_values: bool,
}

const TYPES: [Type; 3] = [
    Type {
        add: |name, n| format!("HSET hash {name} {n}"),
        remove: "HDEL hash",
        scan: "HSCAN hash",
        random: "HRANDFIELD hash",
        has_values: true,
    },
    Type {
        add: |name, _| format!("SADD set {name}"),
        remove: "SREM set",
        scan: "SSCAN set",
        random: "SRANDMEMBER set",
        has_values: false,
    },
    Type {
        add: |name, n| format!("ZADD sorted {n} {name}"),
        remove: "ZREM sorted",
        scan: "ZSCAN sorted",
        random: "ZRANDMEMBER sorted",
        has_values: true,
    },
];

/// Runs a command for each number, each of which must answer 1.
fn for_each(client: &mut Client, numbers: Range<u64>, line: impl Fn(u64) -> String) {
    for first in numbers.clone().step_by(500) {
        let batch = first..numbers.end.min(first + 500);
        let replies = client.pipeline(batch.map(|n| words(&line(n))));
        assert_eq!(replies, vec![Reply::Integer(1); replies.len()]);
    }
}

fn numbers_of(names: &[Reply]) -> Vec<u64> {
    let number = |name: &Reply| name.text().trim_start_matches('m').parse().unwrap();
    names.iter().map(number).collect()
}

impl Type {
    fn add(&self, client: &mut Client, numbers: Range<u64>) {
        for_each(client, numbers, |n| (self.add)(&format!("m{n}"), n));
    }

    fn remove(&self, client: &mut Client, numbers: Range<u64>) {
        for_each(client, numbers, |n| format!("{} m{n}", self.remove));
    }
}

/// The pages of a whole scan, with `between` run after each.
fn pages(
    client: &mut Client,
    command: &str,
    count: u64,
    mut between: impl FnMut(&mut Client),
) -> Vec<Vec<Reply>> {
    let (mut pages, mut cursor) = (Vec::new(), 0u64);
    while cursor != 0 || pages.is_empty() {
        let reply = client.run(&format!("{command} {cursor} COUNT {count}"));
        cursor = reply.items()[0].text().parse().unwrap();
        pages.push(reply.items()[1].items().to_vec());
        between(client);
    }
    pages
}

#[test]
fn small_collections_keep_the_order_that_redis_shows() {
    same_as_redis(
        r#"
        HSET h z 1 a 2 m 3 => 3
        HSET h z 4 => 0
        HDEL h a => 1
        HSET h a 5 => 1
        HGETALL h => ["z", "4", "m", "3", "a", "5"]
        HSCAN h 0 COUNT 1 NOVALUES => ["0", ["z", "m", "a"]]
        SADD s 10 -3 2 => 3
        SADD t 7 2 => 2
        SUNION s t => ["-3", "2", "7", "10"]
        SADD s word 5 01 4 => 4
        SMEMBERS s => ["-3", "2", "10", "word", "5", "01", "4"]
        ZADD z 2 b 1.5 c 2 a => 3
        ZSCAN z 0 COUNT 1 => ["0", ["c", "1.5", "a", "2", "b", "2"]]
        "#,
    );
}

#[test]
fn a_write_that_changes_nothing_leaves_a_watch_alone() {
    same_as_redis(
        r#"
        HSET h f 1 => 1
        SADD s a => 1
        ZADD z 1 a => 1
        w: WATCH h s z missing => OK
        HSETNX h f 2 => 0
        HDEL h g => 0
        SADD s a => 0
        SMOVE s missing b => 0
        ZADD z 1 a => 0
        ZADD z GT 0 a => 0
        ZADD missing XX 1 a => 0
        ZREMRANGEBYSCORE z 5 9 => 0
        HINCRBYFLOAT h f nan => -ERR value is not a valid float
        SUNIONSTORE missing nothing => 0
        w: MULTI => OK
        w: EXEC => []
        "#,
    );
}

#[test]
fn sorted_set_waiters_are_served_in_order_by_any_write() {
    same_as_redis(
        r#"
        a: BZPOPMIN z 0 => blocks
        b: BZPOPMAX other z 0 => blocks
        c: BZMPOP 0 1 z MIN COUNT 5 => blocks
        RPUSH z wrong => 1
        DEL z => 1
        ZADD z 1 low 2.5 high => 2
        a: => ["z", "low", "1"]
        b: => ["z", "high", "2.5"]
        SADD s x y => 2
        ZUNIONSTORE z 1 s WEIGHTS 3 => 2
        c: => ["z", [["x", "3"], ["y", "3"]]]
        EXISTS z => 0
        BZPOPMIN z 0.01 => nil-array
        "#,
    );
}

#[test]
fn sort_orders_by_other_keys_and_fetches_from_them() {
    same_as_redis(
        r#"
        RPUSH ids 3 10 2 => 3
        MSET weight:3 1 weight:10 -1 => OK
        HSET job:2 name two => 1
        SORT ids => ["2", "3", "10"]
        SORT ids ALPHA DESC LIMIT 1 5 => ["2", "10"]
        SORT ids BY weight:* GET # GET job:*->name => ["10", nil, "2", "two", "3", nil]
        SORT ids BY nosort DESC LIMIT 0 2 => ["2", "10"]
        SORT ids GET job:*->name STORE names => 3
        LRANGE names 0 -1 => ["two", "", ""]
        SORT names => -ERR One or more scores can't be converted into double
        SORT missing STORE names => 0
        EXISTS names => 0
        SORT job:2 => -WRONGTYPE ..
        SORT_RO ids STORE names => -ERR syntax error
        "#,
    );
}

#[test]
fn a_scan_returns_what_stays_while_the_rest_changes() {
    const STAYING: u64 = 600;
    let server = Server::with_flags(TINY);
    let mut client = server.client();
    for kind in TYPES {
        let mut passing = STAYING..STAYING + 600;
        kind.add(&mut client, 0..passing.end);
        let pages = pages(&mut client, kind.scan, 25, |client| {
            kind.remove(client, passing.start..passing.start + 20);
            kind.add(client, passing.end..passing.end + 15);
            passing = passing.start + 20..passing.end + 15;
        });
        assert!(pages.len() > 20);
        let mut numbers = numbers_of(&pages.concat());
        if kind.has_values {
            assert!(numbers.chunks(2).all(|pair| pair[0] == pair[1]));
        }
        numbers.retain(|&n| n < STAYING);
        assert_eq!(BTreeSet::from_iter(numbers), (0..STAYING).collect());
    }
}

#[test]
fn a_scan_of_keys_returns_those_that_are_overwritten_meanwhile() {
    let server = Server::start();
    let mut client = server.client();
    for_each(&mut client, 0..40, |n| format!("SADD m{n} x"));
    let mut overwrites = (0..40).map(|n| match n % 3 {
        0 => format!("SET m{} x", 39 - n),
        1 => format!("SUNIONSTORE m{} m20", 39 - n),
        _ => format!("COPY m20 m{} REPLACE", 39 - n),
    });
    let mut removals = 0..;
    let pages = pages(&mut client, "SCAN", 4, |client| {
        client.check(&format!("DEL m{}", removals.next().unwrap()), "1");
        assert!(!client.run(&overwrites.next().unwrap()).is_error());
    });
    let seen = BTreeSet::from_iter(numbers_of(&pages.concat()));
    assert!((20..40).all(|n| seen.contains(&n)), "{seen:?}");
}

#[test]
fn random_picks_reach_every_member_and_repeat_only_when_asked() {
    let server = Server::with_flags(TINY);
    let mut client = server.client();
    for kind in TYPES {
        for added in [0..20, 20..200] {
            let len = added.end;
            kind.add(&mut client, added);
            let mut pick = |count: i64| {
                let reply = client.run(&format!("{} {count}", kind.random));
                assert_eq!(reply.items().len() as u64, count.unsigned_abs());
                BTreeSet::from_iter(numbers_of(reply.items()))
            };
            assert_eq!(pick(-30 * len as i64), (0..len).collect());
            let halves = [(); 30].map(|()| pick(len as i64 / 2));
            assert!(halves.iter().all(|half| half.len() as u64 == len / 2));
            assert_eq!(BTreeSet::from_iter(halves.into_iter().flatten()), (0..len).collect());
        }
        client.check(&format!("{} -1000000000000", kind.random), "-ERR at most ..");
    }
}

#[test]
fn collections_on_disk_are_read_combined_and_drained() {
    const LEN: u64 = 5000;
    let mut server = Server::with_flags(TINY);
    TYPES.iter().for_each(|kind| kind.add(&mut server.client(), 0..LEN));
    // After a clean restart nothing is in RAM.
    server.stop();
    server.launch();
    let mut client = server.client();
    let mut numbers = |line: &str| numbers_of(client.run(line).items());
    assert_eq!(numbers("HMGET hash m4000 m17 m2500"), [4000, 17, 2500]);
    assert_eq!(numbers("ZRANGE sorted (2000 2003 BYSCORE"), [2001, 2002, 2003]);
    let mut popped: Vec<_> = (0..4).flat_map(|_| numbers("SPOP set 700")).collect();
    popped.sort_unstable();
    assert_eq!(numbers("ZDIFF 2 sorted set"), popped);
    popped.extend(numbers("SPOP set 100000"));
    popped.sort_unstable();
    assert!(popped.into_iter().eq(0..LEN));
    assert_eq!(numbers("HGETALL hash").len() as u64, 2 * LEN);
    server.converse(
        r#"
        ! restart
        ZREMRANGEBYSCORE sorted -inf (1000 => 1000
        ZREMRANGEBYRANK sorted 10 509 => 500
        ! restart
        ZREMRANGEBYRANK sorted 200 -1 => 3300
        ZPOPMAX sorted => ["m1699", "1699"]
        ! crash
        ZMSCORE sorted m999 m1009 m1010 m1510 m1699 m4999 => [nil, "1009", nil, "1510", nil, nil]
        ZRANK sorted m1510 => 10
        ZREMRANGEBYRANK sorted 3 -1 => 196
        ZSCAN sorted 0 => ["0", ["m1000", "1000", "m1001", "1001", "m1002", "1002"]]
        EXISTS set => 0
        "#,
    );
}
