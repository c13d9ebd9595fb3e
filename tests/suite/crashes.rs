//! The server is ended under load, and what it had told its clients must still be true.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use forebay_tests::{Client, Reply, Server, TINY, encode, wait_until, words};

use crate::jobs::{number_of, numbers_in, push};

const LANES: usize = 4;
const ROUNDS: u64 = 5;
const PUSHES_IN_FLIGHT: u64 = 8;

/// One producer and one worker. Jobs go from `todo` through `doing` to being finished, in order,
/// so the lists must always hold one run of consecutive numbers between them.
#[derive(Default)]
struct Lane {
    name: usize,
    /// Each is the number after the last job of which the server confirmed that step.
    pushed: AtomicU64,
    moved: AtomicU64,
    finished: AtomicU64,
}

impl Lane {
    fn key(&self, list: &str) -> String {
        format!("{list}:{}", self.name)
    }

    fn produce(&self, mut client: Client) -> io::Result<()> {
        loop {
            let first = self.pushed.load(Relaxed);
            let numbers = first..first + PUSHES_IN_FLIGHT;
            let request = |n: u64| {
                let len = [10, 100, 60, 900, 100, 20_000, 30][n as usize % 7];
                encode(&push(&self.key("todo"), n..n + 1, len))
            };
            let requests: Vec<_> = numbers.clone().flat_map(request).collect();
            client.socket().write_all(&requests)?;
            for number in numbers {
                assert!(client.try_read()?.integer() > 0);
                self.pushed.store(number + 1, Relaxed);
            }
        }
    }

    /// Leaves a few jobs in `doing`, and finishes each in a transaction that also notes it.
    fn work(&self, mut client: Client) -> io::Result<()> {
        let (todo, doing, last) = (self.key("todo"), self.key("doing"), self.key("last"));
        let mut run = |line: &str| client.try_call(&words(line));
        loop {
            let number = number_of(&run(&format!("BLMOVE {todo} {doing} LEFT RIGHT 0"))?);
            assert_eq!(number, self.moved.fetch_add(1, Relaxed));
            let oldest = self.finished.load(Relaxed);
            if oldest + 3 < number {
                run("MULTI")?;
                run(&format!("LPOP {doing}"))?;
                run(&format!("SET {last} {oldest}"))?;
                assert_eq!(number_of(&run("EXEC")?.items()[0]), oldest);
                self.finished.store(oldest + 1, Relaxed);
            }
        }
    }

    /// A step that was sent but not confirmed may have happened or not, but not by half.
    fn check_and_catch_up(&self, client: &mut Client) {
        let finished = match client.call(&["GET", &self.key("last")]) {
            Reply::Nil => 0,
            last => last.text().parse::<u64>().unwrap() + 1,
        };
        let doing = numbers_in(client, &self.key("doing"));
        let todo = numbers_in(client, &self.key("todo"));
        let moved = finished + doing.len() as u64;
        let pushed = moved + todo.len() as u64;
        assert_eq!(doing, Vec::from_iter(finished..moved));
        assert_eq!(todo, Vec::from_iter(moved..pushed));
        for (step, counter, found, in_flight) in [
            ("pushed", &self.pushed, pushed, PUSHES_IN_FLIGHT),
            ("moved", &self.moved, moved, 1),
            ("finished", &self.finished, finished, 1),
        ] {
            let confirmed = counter.swap(found, Relaxed);
            assert!(
                (confirmed..=confirmed + in_flight).contains(&found),
                "{confirmed} jobs were {step} before the restart and {found} after it"
            );
        }
    }
}

fn end_under_load(flags: &str, end: fn(&mut Server)) {
    let mut server = Server::with_flags(flags);
    let lanes: [Lane; LANES] = std::array::from_fn(|name| Lane { name, ..Lane::default() });
    let progress = || lanes.iter().map(|l| l.moved.load(Relaxed)).sum::<u64>();
    for round in 0..ROUNDS {
        let goal = progress() + 20 + 70 * round;
        thread::scope(|scope| {
            let mut threads = Vec::new();
            for lane in &lanes {
                let (producer, worker) = (server.client(), server.client());
                threads.push(scope.spawn(|| lane.produce(producer)));
                threads.push(scope.spawn(|| lane.work(worker)));
            }
            let stopped_early = || threads.iter().any(|thread| thread.is_finished());
            wait_until("progress", || progress() >= goal || stopped_early());
            let stopped_early = stopped_early();
            end(&mut server);
            assert!(!stopped_early, "a client failed or lost its connection");
        });
        server.launch();
        for lane in &lanes {
            lane.check_and_catch_up(&mut server.client());
        }
    }
}

#[test]
fn kill_loses_nothing() {
    end_under_load("", Server::kill);
}

#[test]
fn kill_loses_nothing_under_everysec() {
    end_under_load("--appendfsync everysec", Server::kill);
}

#[test]
fn kill_loses_nothing_with_tiny_limits() {
    end_under_load(TINY, Server::kill);
}

#[test]
fn kill_loses_nothing_with_tiny_limits_the_thread_pool_and_everysec() {
    let flags = format!("{TINY} --io-backend threads --appendfsync everysec");
    end_under_load(&flags, Server::kill);
}

#[test]
fn sigterm_under_load_exits_cleanly_and_loses_nothing() {
    end_under_load(TINY, Server::stop);
}
