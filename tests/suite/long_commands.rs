//! Transactions and commands whose requests, replies or changes are too large for memory.

use forebay_tests::{Client, Reply, Server, encode, wait_until};

use crate::jobs::{fill, job, number_of, push};
use crate::memory::{assert_within_budget, full_of_data};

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
