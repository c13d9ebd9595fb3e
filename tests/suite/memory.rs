//! `--maxmemory` is a budget for the process, not a limit on the backlog.

use forebay_tests::{Reply, Server, wait_until, words};

use crate::jobs::{drain, fill, job, number_of, push};

const BUDGET: &str = "--maxmemory 32mb";
const RESIDENT_BYTES_MAX: u64 = (32 + 16) << 20;
/// A request may have 10 MiB.
pub const NEARLY_LARGEST_BYTES: usize = (10 << 20) - 1000;
const BACKLOG_BYTES: u64 = 4 * (32 << 20);

/// For a server with 32mb.
#[track_caller]
pub fn assert_within_budget(server: &mut Server) {
    let peak = server.process().peak_resident_bytes();
    assert!(peak <= RESIDENT_BYTES_MAX, "{} MiB", peak >> 20);
}

fn fill_crash_and_drain(len: usize) {
    let count = BACKLOG_BYTES / len as u64;
    let mut server = Server::with_flags(BUDGET);
    fill(&mut server.client(), "q", 0..count, len);
    assert_within_budget(&mut server);
    server.crash_and_restart();

    let mut client = server.client();
    let middle = count / 2;
    assert_eq!(number_of(&client.run(&format!("LINDEX q {middle}"))), middle);
    let position = client.call(&[b"LPOS", &b"q"[..], &job(middle, len)]);
    assert_eq!(position.integer(), middle as i64);
    drain(&mut client, "q", 0..count, len);
    assert_within_budget(&mut server);
}

#[test]
fn a_backlog_of_small_jobs_may_be_several_times_the_budget() {
    fill_crash_and_drain(200);
}

#[test]
fn a_backlog_of_large_jobs_may_be_several_times_the_budget() {
    fill_crash_and_drain(16 * 1024);
}

#[test]
fn many_short_lists_may_be_several_times_the_budget() {
    const LISTS: u64 = 8000;
    let numbers = |list: u64| list * 64..(list + 1) * 64;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    for first in (0..LISTS).step_by(20) {
        let lists = first..first + 20;
        let replies = client.pipeline(lists.map(|n| push(&format!("q{n}"), numbers(n), 200)));
        assert_eq!(replies, vec![Reply::Integer(64); 20]);
    }
    for list in (0..LISTS).step_by(37) {
        drain(&mut client, &format!("q{list}"), numbers(list), 200);
    }
    assert_within_budget(&mut server);
}

#[test]
fn requests_that_wait_behind_a_read_from_disk_run_once_and_in_order() {
    const LISTS: u64 = 50;
    const LEN: u64 = 20;
    let mut server = Server::with_flags(BUDGET);
    for list in 0..LISTS {
        fill(&mut server.client(), &format!("q{list}"), list * LEN..(list + 1) * LEN, 3000);
    }
    server.client().check("SAVE", "OK");
    server.crash_and_restart();

    let mut client = server.client();
    for popped in 0..LEN - 2 {
        let requests = |list| [format!("LPOP q{list}"), format!("LINDEX q{list} 1")];
        let replies = client.pipeline((0..LISTS).flat_map(requests).map(|line| words(&line)));
        let expected = (0..LISTS).flat_map(|list| [0, 2].map(|ahead| list * LEN + popped + ahead));
        assert!(replies.iter().map(number_of).eq(expected));
    }
}

#[test]
fn very_long_members_leave_memory_too() {
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    for number in 0..400 {
        let added = client.call(&["SADD".into(), "set".into(), job(number, 200_000)]);
        assert_eq!(added, Reply::Integer(1));
    }
    assert_within_budget(&mut server);
}

#[test]
fn very_long_names_are_checkpointed_within_the_budget() {
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    for number in 0..24 {
        client.call(&[b"SET", &job(number, 500_000)[..], b"value"]);
    }
    client.check("SAVE", "OK");
    assert_eq!(client.run("DBSIZE").integer(), 24);
    assert_within_budget(&mut server);
}

#[test]
fn a_name_that_would_not_fit_with_its_copies_is_refused() {
    let server = Server::with_flags(BUDGET);
    let (mut client, name) = (server.client(), job(0, (2 << 20) + 1));
    for request in [&[b"SADD", &b"key"[..], &name][..], &[b"HSET", b"key", &name, b"value"]] {
        assert!(client.call(request).matches("-..at most 2097152 bytes.."));
    }
    let key = &name[..(512 << 10) + 1];
    assert!(client.call(&[b"SET", key, b"value"]).matches("-..at most 524288 bytes.."));
    client.check("DBSIZE", "0");
}

#[test]
fn a_string_that_has_outgrown_the_budget_is_read_in_ranges() {
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    for number in 0..200 {
        client.call(&["APPEND".into(), "log".into(), job(number, 200_000)]);
    }
    client.check("GET log", "-..raise max-pop-reply and maxmemory");
    client.check("GETRANGE log 0 -1", "-..raise max-pop-reply and maxmemory");
    assert_eq!(number_of(&client.run("GETRANGE log 200000 399999")), 1);
    let joined = (3..78).flat_map(|number| job(number, 200_000)).skip(7).take(14_999_990);
    assert!(client.run("GETRANGE log 600007 15599996").bytes().iter().copied().eq(joined));
    assert_eq!(client.info_number("blocking_reads_total"), 0);
    assert_within_budget(&mut server);
}

#[test]
fn a_range_larger_than_the_budget_is_streamed_from_a_snapshot() {
    let mut server = Server::with_flags(BUDGET);
    let (mut reader, mut writer) = (server.client(), server.client());
    fill(&mut writer, "q", 0..64_000, 1000);
    reader.send("LRANGE q 0 -1");
    reader.socket().peek(&mut [0]).unwrap();
    writer.check("DEL q", "1");
    writer.check("SAVE", "OK");
    assert!(reader.read().items().iter().map(number_of).eq(0..64_000));
    assert_within_budget(&mut server);
}

#[test]
fn key_names_beyond_the_budget_move_to_disk() {
    const NAMES: usize = 100_000;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let name = |n: usize| format!("{n:01000}");
    let strings = (0..NAMES).step_by(97).map(|n| format!("string:{n}")).collect::<Vec<_>>();
    client.pipeline(strings.iter().map(|key| ["SET", key, key]));
    for first in (0..NAMES).step_by(200) {
        let pushes = (first..first + 200).map(|n| ["RPUSH".into(), name(n), n.to_string()]);
        assert_eq!(client.pipeline(pushes), vec![Reply::Integer(1); 200]);
    }
    assert_within_budget(&mut server);

    server.crash_and_restart();
    let mut client = server.client();
    assert_eq!(client.run("DBSIZE"), Reply::Integer((NAMES + strings.len()) as i64));
    let values = client.call(&[&["MGET".into()], &strings[..]].concat());
    assert!(values.items().iter().map(Reply::text).eq(&strings));
    for n in (0..NAMES).step_by(97) {
        assert_eq!(client.call(&["LPOP", &name(n)]).text(), n.to_string());
    }
    assert_within_budget(&mut server);
}

#[test]
fn many_small_keys_give_way_to_wide_reads_and_large_elements() {
    const KEYS: u64 = 120_000;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let name =
        |n: u64| format!("result-{:032x}", fastrand::Rng::with_seed(n).u128(..)).into_bytes();
    for first in (0..KEYS).step_by(1000) {
        let set = |n| ["SETEX".into(), name(n), "86400".into(), job(n, 200)];
        client.pipeline((first..first + 1000).map(set));
    }
    for first in 0..3 {
        let some = || (first..KEYS).step_by(40);
        let values =
            client.call(&Vec::from_iter(["MGET".into()].into_iter().chain(some().map(name))));
        assert!(values.items().iter().map(number_of).eq(some()));
    }
    assert_eq!(client.info_number("blocking_reads_total"), 0);
    for (first, command) in (3..).zip(["EXISTS", "TOUCH", "DEL"]) {
        let names = (first..KEYS).step_by(40).map(name);
        let count = client.call(&Vec::from_iter([command.into()].into_iter().chain(names)));
        assert_eq!(count.integer() as u64, KEYS / 40, "{command}");
        assert_eq!(client.info_number("blocking_reads_total"), 0, "{command}");
    }
    assert_eq!(client.call(&push("q", 0..1, NEARLY_LARGEST_BYTES)).integer(), 1);
    assert_within_budget(&mut server);
}

#[test]
fn large_elements_are_compacted_within_the_budget() {
    let (mut server, len) =
        (Server::with_flags("--maxmemory 32mb --segment-size 32mb"), NEARLY_LARGEST_BYTES);
    let mut client = server.client();
    for number in 0..5 {
        assert_eq!(
            client.call(&push("large", number..number + 1, len)).integer() as u64,
            number + 1
        );
        // These share its segment, and leave that sparse.
        fill(&mut client, "small", 0..1000, 20_000);
    }
    fill(&mut client, "backlog", 0..20_000, 900);
    client.check("DEL small", "1");
    wait_until("the compactions", || {
        client.check("SAVE", "OK");
        client.info_number("compactions_total") >= 2
    });
    assert_within_budget(&mut server);
    drain(&mut client, "large", 0..5, len);
}

#[test]
fn lowering_the_budget_of_a_running_server_moves_data_to_disk() {
    let mut server = Server::with_flags("--maxmemory 256mb");
    let mut client = server.client();
    fill(&mut client, "q", 0..300_000, 200);
    assert!(client.info_number("used_memory") > 50 << 20);
    client.check("CONFIG SET maxmemory 32mb", "OK");
    wait_until("memory to be freed", || server.process().resident_bytes() <= RESIDENT_BYTES_MAX);
    drain(&mut client, "q", 0..300_000, 200);
}

/// A server at 32mb whose keys or cache take all that they may.
pub fn full_of_data(job_bytes: usize) -> Server {
    let server = Server::with_flags(BUDGET);
    fill(&mut server.client(), "backlog", 0..(36 << 20) / job_bytes as u64, job_bytes);
    server
}

#[test]
fn the_engine_gives_way_to_the_largest_elements() {
    for job_bytes in [900, 20_000] {
        let (mut server, request) =
            (full_of_data(job_bytes), push("q", 0..1, NEARLY_LARGEST_BYTES));
        std::thread::scope(|scope| {
            for mut client in [(); 3].map(|()| server.client()) {
                let request = &request;
                scope.spawn(move || {
                    (0..2).for_each(|_| assert!(client.call(request).integer() > 0))
                });
            }
        });
        assert_within_budget(&mut server);
        assert_eq!(number_of(&server.client().run("LINDEX q 5")), 0);
    }
}

#[test]
fn the_daemon_has_no_huge_pages() {
    let mut server = Server::start();
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process().id()));
    assert!(status.unwrap().contains("THP_enabled:\t0"));
}
