//! Replies stay within the memory budget, and nobody reads the disk under the lock for them.

use forebay_tests::{Client, Reply, Server, encode, words};

use crate::jobs::{fill, job, number_of};
use crate::memory::assert_within_budget;

const MB: usize = 1 << 20;

/// A server with 32mb that has nothing in memory of what `prepare` wrote under a larger budget.
fn cold_server(prepare: impl FnOnce(&mut Client)) -> Server {
    let mut server = Server::with_flags("--maxmemory 32mb");
    let mut client = server.client();
    client.check("CONFIG SET maxmemory 256mb", "OK");
    prepare(&mut client);
    client.check("SAVE", "OK");
    server.crash_and_restart();
    server
}

#[track_caller]
fn assert_frugal(server: &mut Server) {
    assert_eq!(server.client().info_number("blocking_reads_total"), 0);
    assert_within_budget(server);
}

fn send_each(server: &Server, count: u64, line: &str) -> Vec<Client> {
    let mut clients = Vec::from_iter((0..count).map(|_| server.client()));
    clients.iter_mut().for_each(|client| client.send(line));
    clients
}

#[test]
fn workers_that_are_woken_onto_cold_jobs_get_them_in_their_order() {
    const WORKERS: u64 = 100;
    let wakings = ["RENAME cold q", "EVAL \"return redis.call('RENAME', 'cold', 'q')\" 0"];
    for waking in wakings {
        let mut server = cold_server(|client| fill(client, "cold", 0..WORKERS + 1, 600_000));
        let mut client = server.client();
        let block = |count| {
            let mut worker = server.client();
            worker.send("BLPOP q 0");
            client.wait_for_blocked(count);
            worker
        };
        let mut workers = Vec::from_iter((1..=WORKERS).map(block));
        let replies = client.pipeline([waking, "LPOP q"].map(words));
        assert_eq!(number_of(&replies[1]), WORKERS);
        for (number, worker) in workers.iter_mut().enumerate().rev() {
            assert_eq!(number_of(&worker.read().items()[1]), number as u64);
        }
        assert_frugal(&mut server);
    }
}

#[test]
fn workers_that_race_for_cold_jobs_get_one_each() {
    const WORKERS: u64 = 200;
    let mut server = cold_server(|client| fill(client, "q", 0..WORKERS, 300_000));
    let mut workers = send_each(&server, WORKERS, "LPOP q");
    let mut numbers = Vec::from_iter(workers.iter_mut().map(|worker| number_of(&worker.read())));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..WORKERS));
    assert_frugal(&mut server);
}

#[test]
fn a_transaction_fetches_for_all_its_pops_together() {
    for (count, len, other) in [(700, 60_000, "PING"), (8000, 200, "CLIENT SETNAME worker")] {
        let mut server = cold_server(|client| fill(client, "q", 0..count, len));
        let pops = (0..count).map(|_| "LPOP q");
        let lines = ["MULTI", other].into_iter().chain(pops).chain(["EXEC"]);
        let replies = server.client().pipeline(lines.map(words));
        assert!(replies.last().unwrap().items()[1..].iter().map(number_of).eq(0..count));
        assert_frugal(&mut server);
    }
}

#[test]
fn a_value_may_be_most_of_the_budget_and_its_readers_need_not_read() {
    let value = job(7, 20 * MB);
    let mut server = cold_server(|client| {
        client.call(&[b"SET", &b"string"[..], &value]);
        client.call(&[b"HSET", &b"hash"[..], b"field", &value]);
        client.call(&[b"RPUSH", &b"list"[..], &value]);
        client.call(&[b"XADD", &b"stream"[..], b"1-1", b"empty", b"", b"job", &value]);
    });
    let bulk = || Reply::bulk(&value);
    let fields = vec![Reply::bulk("empty"), Reply::bulk(""), Reply::bulk("job"), bulk()];
    let entry = Reply::Array(vec![Reply::bulk("1-1"), Reply::Array(fields)]);
    let cases = [
        ("GET string", bulk()),
        ("HGETALL hash", Reply::Array(vec![Reply::bulk("field"), bulk()])),
        ("XRANGE stream - +", Reply::Array(vec![entry])),
        ("LRANGE list 0 -1", Reply::Array(vec![bulk()])),
        ("LPOP list", bulk()),
    ];
    let start = |(line, expected)| {
        let reader = send_each(&server, 1, line).remove(0);
        reader.socket().peek(&mut [0]).unwrap();
        (reader, expected)
    };
    let readers = cases.map(start);
    let mut client = server.client();
    client.check("FLUSHALL", "OK");
    client.check("SAVE", "OK");
    for (mut reader, expected) in readers {
        assert!(reader.read() == expected);
    }
    assert_frugal(&mut server);
}

#[test]
fn many_large_values_may_be_asked_for_at_once() {
    const COUNT: u64 = 300;
    let names = || (0..COUNT).map(|number| format!(" {number}")).collect::<String>();
    let mut server = cold_server(|client| {
        for number in 0..COUNT {
            let (name, value) = (number.to_string(), job(number, 150_000));
            client.call(&[b"SET", name.as_bytes(), &value]);
            client.call(&[b"HSET", &b"hash"[..], name.as_bytes(), &value]);
        }
    });
    let mut client = server.client();
    for line in [format!("MGET{}", names()), format!("HMGET hash{}", names())] {
        assert!(client.run(&line).items().iter().map(number_of).eq(0..COUNT));
    }
    assert_frugal(&mut server);
}

#[test]
fn counted_pops_and_claims_of_many_workers_share_the_budget() {
    let mut server = cold_server(|client| fill(client, "q", 0..800, 100_000));
    let mut poppers = send_each(&server, 4, "LPOP q 100");
    let mut claimers = send_each(&server, 4, "QCLAIM 1 q LEFT LEASE 600000 COUNT 100");
    let mut numbers = Vec::new();
    for (popper, claimer) in poppers.iter_mut().zip(&mut claimers) {
        numbers.extend(popper.read().items().iter().map(number_of));
        numbers.extend(claimer.read().items().iter().map(|claim| number_of(&claim.items()[2])));
    }
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..800));
    assert_frugal(&mut server);
}

#[test]
fn deep_pipelines_of_many_workers_share_the_budget() {
    const WORKERS: u64 = 100;
    const DEPTH: u64 = 20;
    let mut server = cold_server(|client| {
        (0..WORKERS).for_each(|list| fill(client, &format!("q{list}"), 0..DEPTH, 40_000))
    });
    let start = |list| {
        let mut worker = server.client();
        worker.send_bytes(&encode(&["LPOP", &format!("q{list}")]).repeat(DEPTH as usize));
        worker
    };
    for mut worker in Vec::from_iter((0..WORKERS).map(start)) {
        assert!((0..DEPTH).all(|number| number_of(&worker.read()) == number));
    }
    assert_frugal(&mut server);
}

#[test]
fn a_dump_is_made_from_a_snapshot_as_it_is_sent() {
    let keys = ["list", "hash", "string", "stream"];
    let mut expected = Vec::new();
    let mut server = cold_server(|client| {
        fill(client, "list", 0..20_000, 100);
        fill(client, "list", 0..10, 3 * MB);
        client.call(&[b"HSET", &b"hash"[..], b"small", b"1", b"large", &job(1, 3 * MB)]);
        client.call(&[b"SET", &b"string"[..], &job(2, 3 * MB)]);
        let add =
            |number| [b"XADD".into(), "stream".into(), "*".into(), "f".into(), job(number, 900)];
        client.pipeline((0..1000).map(add));
        client.check("XGROUP CREATE stream group 0", "OK");
        client.run("XREADGROUP GROUP group worker COUNT 700 STREAMS stream >");
        let in_place = |key| client.run(&format!("EVAL \"return redis.call('DUMP', '{key}')\" 0"));
        expected.extend(keys.map(in_place));
    });
    let mut client = server.client();
    let lines = keys.iter().map(|key| format!("DUMP {key}")).chain(["FLUSHALL".into()]);
    assert!(client.pipeline(lines.map(|line| words(&line)))[..keys.len()] == expected);
    assert_frugal(&mut server);
}

#[test]
fn the_names_of_keys_on_disk_are_listed_as_they_were() {
    const COUNT: usize = 2000;
    let name = |number: usize| format!("{number:01000}");
    let server = Server::with_flags("--maxmemory 1mb");
    let mut client = server.client();
    for first in (0..COUNT).step_by(200) {
        client.pipeline((first..first + 200).map(|n| ["SET".into(), name(n), "x".into()]));
    }
    let changes = [["DEL".into(), name(0)], ["INCR".into(), name(COUNT)], ["GET".into(), name(1)]];
    client.pipeline(changes);
    let blocking_reads = client.info_number("blocking_reads_total");
    let replies = client.pipeline(["KEYS *", "SET later x"].map(words));
    let mut numbers =
        Vec::from_iter(replies[0].items().iter().map(|it| it.text().parse::<usize>().unwrap()));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(1..=COUNT));
    assert_eq!(client.info_number("blocking_reads_total"), blocking_reads);
}
