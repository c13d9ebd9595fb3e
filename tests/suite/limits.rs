//! What clients may take of the daemon, and what happens past that.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use forebay_tests::{Client, Reply, Server, encode, same_as_redis, wait_until, words};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::jobs::{fill, number_of};
use crate::memory::assert_within_budget;

const MB: usize = 1 << 20;
/// How long the daemon goes on reading a request that it has refused.
const LINGER: Duration = Duration::from_secs(2);

fn assert_resident_below_twice_the_budget(server: &mut Server) {
    let peak = server.process().peak_resident_bytes();
    assert!(peak < 128 * MB as u64, "{peak} bytes were resident");
}

#[test]
fn a_request_past_a_limit_is_refused_with_the_setting_to_raise() {
    for (flags, len, error) in [
        ("--maxmemory 32mb", 17 * MB, "raise maxmemory to accept it"),
        ("--client-query-buffer-limit 1mb", 2 * MB, "raise client-query-buffer-limit to accept it"),
        ("--proto-max-bulk-len 1mb", MB + 1, "invalid bulk length"),
    ] {
        let server = Server::with_flags(flags);
        let mut client = server.client();
        let start = Instant::now();
        let sent = client.socket().write_all(&encode(&["RPUSH", "q", &"x".repeat(len)]));
        assert!(sent.is_ok() || start.elapsed() >= LINGER, "the sender was cut off at once");
        let reply = client.read();
        assert!(reply.matches(&format!("-ERR Protocol error: ..{error}")), "{reply}");
        client.expect_closed();
        assert_eq!(server.client().call(&["RPUSH", "q", &"x".repeat(len / 3)]), Reply::Integer(1));
    }
}

#[test]
fn a_transaction_past_the_limit_is_discarded_whole() {
    let server = Server::with_flags("--client-query-buffer-limit 1mb");
    let (mut client, push) = (server.client(), format!("RPUSH q {}", "x".repeat(MB * 2 / 3)));
    client.check("MULTI", "OK");
    client.check(&push, "QUEUED");
    client.check(
        &push,
        "-ERR transaction is larger than 1048576 bytes; raise client-query-buffer-limit..",
    );
    client.check("EXEC", "-EXECABORT ..");
    client.check("LLEN q", "0");
}

#[test]
fn announced_lengths_take_no_memory() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let mut clients: Vec<Client> = (0..300).map(|_| server.client()).collect();
    for client in &mut clients {
        client.send_bytes(b"PING\r\n*2000000000\r\n$30000000\r\nx");
        assert!(client.read().matches("PONG"));
    }
    assert!(server.client().info_number("used_memory") < 64 * MB as u64);
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn half_sent_requests_are_closed_when_they_crowd_the_budget() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let half =
        [b"*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n$20000000\r\n".to_vec(), vec![b'x'; 10 * MB]].concat();
    let clients: Vec<Client> = (0..16).map(|_| server.client()).collect();
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| client.socket().write_all(&half));
        }
    });
    let mut other = server.client();
    wait_until("all but one to be closed", || {
        other.info_number("client_query_buffer_limit_disconnections") >= 15
    });
    assert_eq!(other.call(&["RPUSH", "q", &"x".repeat(MB)]), Reply::Integer(1));
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn large_requests_that_outgrow_the_budget_together_take_turns() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let job = "x".repeat(8 * MB);
    thread::scope(|scope| {
        for mut client in (0..20).map(|_| server.client()) {
            let job = &job;
            scope.spawn(move || assert!(client.call(&["RPUSH", "q", job]).integer() > 0));
        }
    });
    server.client().check("LLEN q", "20");
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn large_transactions_take_turns_too() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let job = "x".repeat(100_000);
    let mut commands = vec![vec!["RPUSH", "q", &job]; 80];
    commands.insert(0, vec!["MULTI"]);
    commands.push(vec!["EXEC"]);
    thread::scope(|scope| {
        for mut client in (0..20).map(|_| server.client()) {
            let commands = &commands;
            scope.spawn(move || assert_eq!(client.pipeline(commands)[81].items().len(), 80));
        }
    });
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn readers_that_never_read_hold_little() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let (mut producer, job) = (server.client(), "x".repeat(100_000));
    for _ in 0..10 {
        producer.pipeline([["RPUSH", "q", &job]; 100]);
    }
    let mut readers: Vec<Client> = (0..8).map(|_| server.client()).collect();
    readers.iter_mut().for_each(|reader| reader.send_bytes(&b"LRANGE q 0 -1\r\n".repeat(100)));
    assert_eq!(readers[0].read().items().len(), 1000);
    producer.check("LLEN q", "1000");
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn blocked_workers_cost_little_and_are_served_in_order() {
    // So many that the buffers which the store takes meanwhile add little to each.
    const WORKERS: u64 = 2000;
    let server = Server::start();
    let mut producer = server.client();
    let before = producer.info_number("used_memory");
    let block = |position| {
        let mut worker = server.client();
        worker.send("BLPOP q 0");
        producer.wait_for_blocked(position);
        worker
    };
    let workers: Vec<Client> = (1..=WORKERS).map(block).collect();
    let each = producer.info_number("used_memory").saturating_sub(before) / WORKERS;
    assert!(each < 6000, "a worker takes {each} bytes");
    producer.pipeline((0..WORKERS).map(|job| ["RPUSH".into(), "q".into(), job.to_string()]));
    for (job, mut worker) in workers.into_iter().enumerate() {
        assert_eq!(worker.read().items()[1].text(), job.to_string());
    }
}

#[test]
fn a_client_past_maxclients_is_told_so() {
    let server = Server::start();
    let mut first = server.client();
    first.check("CONFIG SET maxclients 1", "OK");
    let mut second = server.client();
    assert!(second.read().matches("-ERR max number of clients reached"));
    second.expect_closed();
    assert_eq!(first.info_number("rejected_connections"), 1);
}

#[test]
fn the_store_keeps_its_descriptors_when_clients_want_them_all() {
    let mut server = Server::stopped("--segment-size 64kb");
    let daemon = server.command();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"])
        .arg(daemon.get_program())
        .args(daemon.get_args());
    server.launch_with(&mut limited);
    let mut first = server.client();
    let mut crowd: Vec<Client> = (0..200).map(|_| server.client()).collect();
    assert!(crowd[199].read().matches("-ERR max number of clients reached"));
    let job = "x".repeat(30_000);
    for len in 1..=400 {
        assert_eq!(first.call(&["RPUSH", "q", &job]), Reply::Integer(len));
    }
    first.check("SAVE", "OK");
    assert!(first.run("LRANGE q 0 -1").items().iter().all(|item| !item.is_error()));
    drop(crowd);
    wait_until("the crowd to leave", || first.info_number("connected_clients") == 1);
    server.client().check("LLEN q", "400");
}

#[test]
fn the_idle_timeout_spares_waiters_and_subscribers() {
    same_as_redis(
        r#"
        worker: BLPOP q 0 => blocks
        listener: HELLO 3 => {..}
        listener: SUBSCRIBE a => push[..]
        idle: CONFIG SET timeout 1 => OK
        idle: => closed
        listener: CONFIG SET timeout 0 => OK
        late: PUBLISH a x => 1
        late: RPUSH q job => 1
        worker: => ["q", "job"]
        "#,
    );
}

#[test]
fn large_replies_that_take_turns_may_be_read_in_any_order() {
    let server = Server::with_flags("--maxmemory 32mb");
    let (job, mut producer) = ("x".repeat(6 * MB), server.client());
    (0..10).for_each(|_| assert!(producer.call(&["RPUSH", "q", &job]).integer() > 0));
    let mut workers: Vec<Client> = (0..10).map(|_| server.client()).collect();
    workers.iter_mut().for_each(|worker| worker.send("LPOP q"));
    for worker in workers.iter_mut().rev() {
        assert!(worker.read().bytes() == job.as_bytes());
    }
}

#[test]
fn subscribers_that_do_not_read_share_one_budget() {
    let mut server = Server::with_flags("--maxmemory 64mb");
    let channels: Vec<String> = (0..24).map(|number| format!("channel{number}")).collect();
    let mut subscribers: Vec<Client> = channels.iter().map(|_| server.client()).collect();
    for (subscriber, channel) in subscribers.iter_mut().zip(&channels) {
        subscriber.call(&["SUBSCRIBE", channel]);
    }
    let (message, mut publisher) = ("x".repeat(100_000), server.client());
    for _ in 0..140 {
        publisher.pipeline(channels.iter().map(|channel| ["PUBLISH", channel, &message]));
    }
    assert!(publisher.info_number("client_output_buffer_limit_disconnections") > 0);
    assert_resident_below_twice_the_budget(&mut server);
}

#[test]
fn clients_on_several_threads_all_get_the_lock_after_long_scripts() {
    let server = Server::with_flags("--io-threads 4 --busy-reply-threshold 0");
    let slow_push = "for _ = 1, 2e6 do end return redis.call('RPUSH', 'q', 'x')";
    thread::scope(|scope| {
        for mut client in [(); 8].map(|()| server.client()) {
            scope.spawn(move || {
                for _ in 0..3 {
                    assert!(client.call(&["EVAL", slow_push, "0"]).integer() > 0);
                    assert!(client.run("RPUSH q y").integer() > 1);
                    assert!(!client.run("BLPOP empty 0.001").is_error());
                }
            });
        }
    });
    server.client().check("LLEN q", "48");
}

#[test]
fn connections_are_limited_to_what_fits_in_the_budget() {
    const FITTING: usize = 32 * MB / (5 << 10);
    let open_files = getrlimit(Resource::Nofile);
    if open_files.maximum.is_some_and(|files| files < 2 * FITTING as u64) {
        return eprintln!("skipped: too few open files are allowed");
    }
    setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files }).unwrap();
    let mut server = Server::with_flags("--maxmemory 32mb --io-threads 8");
    let mut first = server.client();
    let block = |number| {
        let mut worker = server.client();
        worker.send(&format!("BLPOP q{number} 0"));
        worker
    };
    let _workers: Vec<Client> = (1..FITTING).map(block).collect();
    first.wait_for_blocked(FITTING as u64 - 1);
    assert!(server.client().read().matches("-ERR max number of clients reached"));
    assert_within_budget(&mut server);
}

#[test]
fn more_long_replies_than_fit_take_turns() {
    const READERS: usize = 900;
    let folder = tempfile::tempdir().unwrap();
    // The buffers of TCP would take the whole replies.
    let path = folder.path().join("socket");
    let mut server =
        Server::with_flags(&format!("--maxmemory 32mb --unixsocket {}", path.display()));
    let mut producer = server.client();
    fill(&mut producer, "q", 0..100_000, 100);
    let ask = |_| {
        let mut reader = UnixStream::connect(&path).unwrap();
        reader.write_all(b"LRANGE q 0 -1\r\n").unwrap();
        reader
    };
    let readers: Vec<UnixStream> = (0..READERS).map(ask).collect();
    producer.check("LLEN q", "100000");
    for reader in &readers {
        let mut header = [0; 9];
        (&*reader).read_exact(&mut header).unwrap();
        assert_eq!(&header, b"*100000\r\n");
    }
    assert_within_budget(&mut server);
}

#[test]
fn clients_that_wait_for_their_next_long_reply_leave_room_for_it() {
    const READERS: usize = 700;
    let server = Server::with_flags("--maxmemory 32mb");
    fill(&mut server.client(), "q", 0..600, 500);
    let mut readers: Vec<Client> = (0..READERS).map(|_| server.client()).collect();
    let requests = encode(&["LRANGE", "q", "0", "-1"]).repeat(2);
    readers.iter_mut().for_each(|reader| reader.send_bytes(&requests));
    thread::scope(|scope| {
        for reader in &mut readers {
            scope.spawn(move || (0..2).for_each(|_| assert_eq!(reader.read().items().len(), 600)));
        }
    });
}

/// A server whose list `q` is on disk, and a transaction that asks for many ranges of it.
fn with_cold_ranges(count: u64, len: u64) -> (Server, Vec<u8>) {
    let mut server = Server::with_flags("--maxmemory 32mb");
    fill(&mut server.client(), "q", 0..100_000, 300);
    server.stop();
    server.launch();
    let range = |number: u64| {
        let start = 9000 + number * 40;
        format!("LRANGE q {start} {}\r\n", start + len - 1)
    };
    let ranges: String = (0..count).map(range).collect();
    (server, format!("MULTI\r\n{ranges}EXEC\r\n").into_bytes())
}

fn wait_for_transactions(client: &mut Client, count: usize) {
    let line = format!("cmdstat_exec:calls={count},");
    wait_until("each EXEC has run", || client.run("INFO commandstats").text().contains(&line));
}

#[test]
fn the_snapshots_of_all_transactions_share_one_budget() {
    let (mut server, transaction) = with_cold_ranges(1500, 1);
    let mut clients: Vec<Client> = (0..16).map(|_| server.client()).collect();
    // Their sockets cannot take this first reply, so all the others wait behind it.
    let transaction = [b"MULTI\r\nLRANGE q 0 -1\r\n", &transaction[b"MULTI\r\n".len()..]].concat();
    clients.iter_mut().for_each(|client| client.send_bytes(&transaction));
    wait_for_transactions(&mut server.client(), clients.len());
    assert_within_budget(&mut server);
}

#[test]
fn a_transaction_reads_thousands_of_pages_of_a_list_off_the_lock() {
    const RANGES: u64 = 2000;
    let (server, transaction) = with_cold_ranges(RANGES, 3);
    let mut client = server.client();
    let before = client.info_number("blocking_reads_total");
    client.send_bytes(&transaction);
    (0..=RANGES).for_each(|_| _ = client.read());
    for (number, page) in (0..).zip(client.read().items()) {
        assert!(page.items().iter().map(number_of).eq((9000 + number * 40..).take(3)));
    }
    assert_eq!(client.info_number("blocking_reads_total"), before);
}

#[test]
fn subscriptions_are_limited_to_what_fits_in_the_budget() {
    const NAME_BYTES: usize = 50;
    const FITTING: usize = 16 * MB / (500 + NAME_BYTES);
    let mut server = Server::with_flags("--maxmemory 32mb");
    let mut client = server.client();
    let line = |verb: &str, number: usize| format!("{verb} {number:0NAME_BYTES$}");
    let replies = client.pipeline((0..FITTING).map(|number| words(&line("SUBSCRIBE", number))));
    assert_eq!(replies[FITTING - 1].items()[2].integer(), FITTING as i64);
    client.check(&line("SUBSCRIBE", FITTING), "-ERR subscriptions may take at most 16777216..");
    for (verb, number, count) in [
        ("SUBSCRIBE", 0, FITTING),
        ("UNSUBSCRIBE", 0, FITTING - 1),
        ("SUBSCRIBE", FITTING, FITTING),
    ] {
        assert_eq!(client.run(&line(verb, number)).items()[2].integer(), count as i64);
    }
    assert_within_budget(&mut server);
}
