//! Transactions and commands whose requests, replies or changes are too large for memory.

use forebay_tests::{Client, Reply, Server, encode, wait_until, words};

use crate::jobs::{fill, job, number_of, push};
use crate::memory::{NEARLY_LARGEST_BYTES, assert_within_budget, full_of_data};

const BUDGET: &str = "--maxmemory 32mb";

/// Sends requests between MULTI and EXEC, as redis-py does with a pipeline, and returns the reply
/// to EXEC.
fn transact(client: &mut Client, requests: impl Iterator<Item = Vec<u8>>) -> Reply {
    client.send("MULTI");
    let mut count = 0;
    for request in requests {
        client.send_bytes(&request);
        count += 1;
    }
    client.send("EXEC");
    (0..=count).for_each(|_| _ = client.read());
    client.read()
}

#[test]
fn a_transaction_may_push_and_pop_more_than_the_budget() {
    const JOBS: u64 = 60_000;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let pushes = (0..JOBS).map(|number| encode(&push("q", number..number + 1, 900)));
    assert!(transact(&mut client, pushes).items().iter().map(Reply::integer).eq(1..=JOBS as i64));
    assert_within_budget(&mut server);

    server.crash_and_restart();
    let mut client = server.client();
    let pops = (0..JOBS).map(|_| encode(&["LPOP", "q"]));
    assert!(transact(&mut client, pops).items().iter().map(number_of).eq(0..JOBS));
    assert_within_budget(&mut server);
    wait_until("the spool to empty", || client.info_number("client_spool_file_bytes") == 0);
}

#[test]
fn replies_that_fit_neither_memory_nor_the_disk_change_nothing() {
    let server = Server::with_flags(BUDGET);
    let mut client = server.client();
    fill(&mut client, "q", 0..100, 1000);
    client.check("CONFIG SET maxdisk 8mb", "OK");
    wait_until("the disk to be measured", || client.info_number("disk_room_bytes") < 8 << 20);
    // The spooler learns of that with the next tick.
    std::thread::sleep(std::time::Duration::from_millis(300));
    let reads = (0..2000).map(|_| encode(&["LRANGE", "q", "0", "-1"]));
    let reply = transact(&mut client, [encode(&["LPOP", "q"])].into_iter().chain(reads));
    assert!(reply.matches("-EXECABORT..free disk space or raise maxmemory"));
    client.check("LLEN q", "100");
}

#[test]
fn counted_pops_that_nobody_reads_yet_wait_on_disk() {
    const COUNT: u64 = 9000;
    let mut server = full_of_data(900);
    let mut workers = [(); 4].map(|()| server.client());
    for worker in &mut workers {
        worker.send(&format!("LPOP backlog {COUNT}"));
        worker.socket().peek(&mut [0]).unwrap();
    }
    for (first, worker) in (0..).step_by(COUNT as usize).zip(&mut workers) {
        assert!(worker.read().items().iter().map(number_of).eq(first..first + COUNT));
    }
    assert_within_budget(&mut server);
    assert_eq!(server.client().info_number("blocking_reads_total"), 0);
}

/// A command's start, and then the arguments for each number.
fn naming(
    start: &str,
    numbers: impl Iterator<Item = u64>,
    arguments: impl Fn(u64) -> Vec<Vec<u8>>,
) -> Vec<Vec<u8>> {
    start.split(' ').map(Vec::from).chain(numbers.flat_map(arguments)).collect()
}

#[test]
fn commands_that_name_very_many_members_leave_the_lock_and_answer_as_redis_does() {
    const MEMBERS: u64 = 12_000;
    let (mut server, redis) = (Server::with_flags(BUDGET), Server::redis());
    let member = |number: u64| vec![job(number, 40)];
    let numbered = |number: u64| vec![(number % 97).to_string().into_bytes(), job(number, 40)];
    let field = |number: u64| vec![job(number % (MEMBERS + 50), 40), job(number, 60)];
    let id = |number: u64| vec![format!("{}-1", number + 1).into_bytes()];
    // Scattered, with repeats, and with some that are not there.
    let some = |count: u64| (0..count).map(|index| index * 7919 % (MEMBERS + 100) / 3 * 3);

    let mut setup = vec![
        naming("SADD set", 0..MEMBERS, member),
        naming("ZADD zset", 0..MEMBERS, numbered),
        naming("HSET hash", 0..2 * MEMBERS, field),
    ];
    setup.extend(
        (0..MEMBERS).map(|n| naming("XADD stream", n..n + 1, |n| [id(n), field(n)].concat())),
    );
    let reading = ["XGROUP CREATE stream g 0", "XREADGROUP GROUP g c STREAMS stream >"];
    setup.extend(reading.map(|line| naming(line, 0..0, member)));
    assert_eq!(server.client().pipeline(setup.clone()), redis.client().pipeline(setup));

    let requests = [
        naming("SMISMEMBER set", some(9000), member),
        naming("SREM set", some(2000), member),
        naming("SADD set", some(9000), member),
        naming("ZADD zset CH", some(9000), |number| numbered(number + 1)),
        naming("ZREM zset", some(2000), member),
        naming("ZMSCORE zset", some(9000), member),
        naming("HSET hash", some(9000).map(|number| number * 2), field),
        naming("HGETDEL hash FIELDS 2000", some(2000), member),
        naming("HMGET hash", some(9000), member),
        naming("HDEL hash", 0..2 * MEMBERS, member),
        naming("EXISTS hash", 0..0, member),
        naming("XCLAIM stream g d 0", some(2000), id),
        naming("XNACK stream g FAIL IDS 1500", some(1500), id),
        naming("XREADGROUP GROUP g c STREAMS stream 0", 0..0, id),
        naming("XACKDEL stream g DELREF IDS 1800", some(1800), id),
        naming("XDEL stream", some(3000), id),
        naming("XACK stream g", some(9000), id),
        naming("XPENDING stream g", 0..0, id),
    ];
    for request in requests {
        server.client().check("SAVE", "OK");
        server.crash_and_restart();
        let (mut client, name) = (server.client(), String::from_utf8_lossy(&request[0]));
        assert!(client.call(&request) == redis.client().call(&request), "{name}");
        assert_eq!(client.info_number("blocking_reads_total"), 0, "{name}");
    }
}

/// Adds `count` members of 40 bytes with a command such as `SADD s`.
fn add_members(client: &mut Client, start: &str, count: u64) {
    let score = |number: u64| start.starts_with('Z').then(|| number.to_string().into_bytes());
    let member = |number| score(number).into_iter().chain([job(number, 40)]).collect();
    for first in (0..count).step_by(500) {
        assert_eq!(client.call(&naming(start, first..first + 500, member)).integer(), 500);
    }
}

#[test]
fn a_transaction_that_changes_keys_and_then_goes_through_them_reads_off_the_lock() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    add_members(&mut server.client(), "SADD s", 20_000);
    add_members(&mut server.client(), "ZADD z", 10_000);
    for (lines, count) in [
        (["SADD s new", "SORT s ALPHA STORE sorted"], 20_001),
        (["ZADD z 1 newer", "ZUNIONSTORE both 2 z s"], 20_002),
    ] {
        server.client().check("SAVE", "OK");
        server.crash_and_restart();
        let mut client = server.client();
        let replies = transact(&mut client, lines.iter().map(|line| encode(&words(line))));
        assert_eq!(replies.items()[1].integer(), count);
        assert_eq!(client.info_number("blocking_reads_total"), 0, "{lines:?}");
    }
}

#[test]
fn a_key_that_is_edited_off_the_lock_keeps_its_slot_beside_a_free_one() {
    let server = Server::with_flags(BUDGET);
    let mut client = server.client();
    client.check("SET first 1", "OK");
    add_members(&mut client, "ZADD z", 30_000);
    client.check("DEL first", "1");
    client.check("ZREMRANGEBYSCORE z 100 3000", "2901");
    client.check("ZCARD z", "27099");
}

#[test]
fn a_transaction_may_have_any_number_of_short_ranges() {
    const RANGES: usize = 40_000;
    let mut server = Server::with_flags(BUDGET);
    fill(&mut server.client(), "q", 0..400, 1500);
    server.crash_and_restart();
    let requests = [encode(&["LRANGE", "q", "0", "1"]), encode(&["KEYS", "q"])];
    let replies = transact(&mut server.client(), requests.into_iter().cycle().take(2 * RANGES));
    assert_eq!(replies.items().len(), 2 * RANGES);
    for pair in replies.items().chunks(2) {
        assert!(
            pair[0].items().iter().map(number_of).eq(0..2) && pair[1].items() == [Reply::bulk("q")]
        );
    }
    assert_within_budget(&mut server);
}

#[test]
fn clients_that_each_need_much_memory_do_not_wait_for_each_other_in_a_circle() {
    const COUNT: usize = 8000;
    let mut server = Server::with_flags(BUDGET);
    let (mut client, mut readers) = (server.client(), [(); 8].map(|()| server.client()));
    let entry = |number| naming("XADD x * f", number..number + 1, |it| vec![job(it, 900)]);
    (0..64).for_each(|batch| _ = client.pipeline((batch * 1000..(batch + 1) * 1000).map(entry)));
    client.check("XGROUP CREATE x g 0", "OK");
    std::thread::scope(|scope| {
        for reader in &mut readers {
            scope.spawn(|| {
                let reply = reader.run(&format!("XREADGROUP GROUP g c COUNT {COUNT} STREAMS x >"));
                assert_eq!(reply.items()[0].items()[1].items().len(), COUNT);
            });
        }
    });
    assert_within_budget(&mut server);
}

#[test]
fn commands_that_name_very_many_keys_stay_within_the_budget() {
    const KEYS: u64 = 300_000;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let name = |number: u64| vec![format!("key:{number}").into_bytes()];
    for first in (0..KEYS).step_by(1000) {
        client.call(&naming("MSET", first..first + 1000, |it| [name(it), name(it)].concat()));
    }
    let values = client.call(&naming("MGET", 0..KEYS / 2, name));
    assert!(values.items().iter().map(Reply::bytes).eq((0..KEYS / 2).flat_map(name)));

    let refusal = "-ERR the keys that are watched or waited for may take at most 8388608 bytes..";
    assert!(client.call(&naming("WATCH", 0..KEYS, name)).matches(refusal));
    let wait = naming("BLPOP", (KEYS..KEYS + 50_000).chain([0]), |it| vec![it.to_string().into()]);
    assert!(client.call(&wait).matches(refusal));
    for _ in 0..3 {
        assert!(client.call(&naming("WATCH", 0..10_000, name)).matches("OK"));
        client.check("UNWATCH", "OK");
    }
    assert_within_budget(&mut server);
}

/// A server with a list `backlog` that has filled its disk, after `prepare`.
fn with_full_disk(prepare: impl FnOnce(&mut Client)) -> (Server, Client) {
    let server = Server::with_flags(&format!("{BUDGET} --maxdisk 100mb"));
    let mut client = server.client();
    prepare(&mut client);
    while matches!(client.call(&push("backlog", 0..4, 50_000)), Reply::Integer(_)) {}
    (server, client)
}

#[test]
fn a_script_cannot_go_on_after_a_full_disk_has_refused_a_part_of_it() {
    const SCRIPT: &str = "local job = string.rep('x', 700)
        for _ = 1, 100000 do redis.pcall('RPUSH', 'q', job) end
        return redis.pcall('DEL', 'backlog')";
    let (mut server, mut client) = with_full_disk(|_| {});
    assert!(client.call(&["EVAL", SCRIPT, "0"]).matches("-ERR the disk budget.."));
    client.check("EXISTS q", "0");
    client.check("EXISTS backlog", "1");
    assert_within_budget(&mut server);
}

#[test]
fn long_reads_and_removals_work_on_a_full_disk() {
    let (_server, mut client) = with_full_disk(|client| {
        add_members(client, "SADD s", 20_000);
        add_members(client, "SADD t", 30_000);
        add_members(client, "ZADD z", 20_000);
    });
    assert_eq!(client.run("SUNION s t").items().len(), 30_000);
    assert_eq!(client.run("SPOP t 10000").items().len(), 10_000);
    assert_eq!(client.run("ZPOPMIN z 10000").items().len(), 20_000);
}

#[test]
fn what_is_built_off_the_lock_is_not_stored_in_the_workers_room() {
    let (_server, mut client) = with_full_disk(|client| add_members(client, "SADD s", 20_000));
    for command in ["SORT s ALPHA STORE copy", "SUNIONSTORE copy s", "ZUNIONSTORE copy 1 s"] {
        client.check(command, "-ERR the disk budget..");
    }
    client.check("EXISTS copy", "0");
    client.check("DEL backlog", "1");
    wait_until("there is room", || client.run("SUNIONSTORE copy s").matches("20000"));
}

#[test]
fn large_elements_are_sorted_within_the_budget_up_to_a_limit() {
    const LIMIT_BYTES: usize = 2 << 20;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    (0..12).rev().for_each(|number| _ = client.call(&push("q", number..number + 1, LIMIT_BYTES)));
    assert_eq!(client.run("SORT q ALPHA").items().len(), 12);
    client.check("SORT q ALPHA STORE sorted", "12");
    client.call(&push("q", 12..13, 4 * LIMIT_BYTES));
    client
        .check("SORT q ALPHA", "-ERR an element that has to be sorted may have at most 2097152..");
    assert_within_budget(&mut server);
}

#[test]
fn a_transaction_may_have_several_elements_of_nearly_half_the_budget() {
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let pushes = (0..4).map(|number| encode(&push("q", number..number + 1, NEARLY_LARGEST_BYTES)));
    assert!(transact(&mut client, pushes).items().iter().map(Reply::integer).eq(1..=4));
    assert_within_budget(&mut server);
}
