//! Workers and the server die at random. Every job must end acknowledged or dead-lettered, exactly
//! once, and no job may be under two live leases.
//!
//! A worker is a connection, and dies by dropping it. The server shares this process's clock, so a
//! lease that was asked for at `t` is live until at least `t` plus its term, however slow the
//! machine is.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use fastrand::Rng;
use forebay_tests::{Client, Reply, Server, TINY, test_seed, wait_for, wait_until, words};

use crate::jobs::{job, number_of, numbers_in};

const JOBS: u64 = 600;
const WORKERS: u64 = 6;
const CRASHES: u64 = 6;
const ATTEMPTS: i64 = 3;

/// Notes a job in the same step that acknowledges it, so that a lost reply leaves no doubt.
const ACKNOWLEDGE: &str = "if redis.call('QACK', 'q', ARGV[1]) == 0 then return 0 end \
                           redis.call('RPUSH', 'done', ARGV[2]) return 1";

/// A lease, as its worker saw it.
#[derive(Debug)]
struct Lease {
    job: u64,
    attempt: i64,
    received_ms: u64,
    /// When it could first have ended.
    live_until_ms: u64,
    acknowledged: bool,
}

fn now_ms() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_millis() as u64
}

/// No worker ever finishes such a job.
fn is_poison(job: u64) -> bool {
    job.is_multiple_of(25)
}

fn connect(port: u16) -> Client {
    wait_for("the server", || Client::connect(port).ok())
}

/// Pushes every job, again if the reply was lost.
fn produce(port: u16, mut rng: Rng) {
    let mut client = connect(port);
    for number in 0..JOBS {
        let delay = ["", "", "DELAY 40"][rng.usize(..3)];
        let mut push = words(&format!("QPUSH q RIGHT {delay} ID {number} BLOCK 0 ELEMENTS"));
        push.push(job(number, [16, 60, 700][rng.usize(..3)]));
        let reply = wait_for("a push", || {
            let reply = client.try_call(&push);
            reply.map_err(|_| client = connect(port)).ok()
        });
        assert!(matches!(reply, Reply::Integer(0 | 1)), "{reply:?}");
    }
}

/// Claims some jobs and treats each in a random way. An error is the end of the connection.
fn work(client: &mut Client, rng: &mut Rng, leases: &mut Vec<Lease>) -> io::Result<()> {
    let death = || Err(io::ErrorKind::ConnectionAborted.into());
    let (term_ms, count) = (rng.u64(40..300), rng.u8(1..4));
    let claim = format!("QCLAIM 1 q LEFT LEASE {term_ms} COUNT {count} BLOCK 50");
    let sent_ms = now_ms();
    let reply = client.try_call(&words(&claim))?;
    let Reply::Array(claimed) = &reply else {
        assert_eq!(reply, Reply::NilArray);
        return Ok(());
    };
    let first = leases.len();
    leases.extend(claimed.iter().map(|claimed| Lease {
        job: number_of(&claimed.items()[2]),
        attempt: claimed.items()[3].integer(),
        received_ms: now_ms(),
        live_until_ms: sent_ms + term_ms,
        acknowledged: false,
    }));
    for (claimed, lease) in claimed.iter().zip(&mut leases[first..]) {
        let (receipt, element) = (claimed.items()[1].text(), claimed.items()[2].bytes());
        let mut call = |args: &[&[u8]]| client.try_call(args).map(|reply| reply.integer() == 1);
        if rng.u8(..5) == 0 {
            let sent_ms = now_ms();
            if call(&[b"QEXTEND", b"q", receipt.as_bytes(), b"300"])? {
                lease.live_until_ms = sent_ms + 300;
            }
        }
        match rng.u8(..40) {
            0..3 => return death(),
            3 => thread::sleep(Duration::from_millis(term_ms)),
            _ => {}
        }
        let accepted = if is_poison(lease.job) || rng.u8(..8) == 0 {
            lease.live_until_ms = lease.live_until_ms.min(now_ms());
            call(&[b"QNACK", b"q", receipt.as_bytes()])?
        } else {
            let script = ACKNOWLEDGE.as_bytes();
            lease.acknowledged = call(&[b"EVAL", script, b"0", receipt.as_bytes(), element])?;
            lease.acknowledged
        };
        assert!(accepted || now_ms() >= lease.live_until_ms, "{lease:?}");
    }
    if rng.u8(..20) == 0 {
        // Dies with a claim on its way. The server may be gone too, which is the same.
        io::Write::write_all(&mut client.socket(), format!("{claim}\r\n").as_bytes())?;
        return death();
    }
    Ok(())
}

fn work_until(finished: &AtomicBool, port: u16, mut rng: Rng) -> Vec<Lease> {
    let (mut client, mut leases) = (connect(port), Vec::new());
    while !finished.load(Ordering::Relaxed) {
        if work(&mut client, &mut rng, &mut leases).is_err() {
            client = connect(port);
        }
    }
    leases
}

fn wait_for_settled(server: &Server, count: u64) {
    let mut client = server.client();
    let mut len = |key| client.call(&["LLEN", key]).integer() as u64;
    wait_until("jobs to settle", || len("done") + len("dead") >= count);
}

/// Sets its flag even if the test fails, so that the workers end.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn kill_at_random(flags: &str) {
    let (mut rng, mut server) = (Rng::with_seed(test_seed()), Server::with_flags(flags));
    let policy = format!("QCONFIG q MAXLEN 40 ATTEMPTS {ATTEMPTS} BACKOFF 10 DEADLETTER dead");
    server.client().check(&policy, "OK");
    let (port, finished) = (server.port(), &AtomicBool::new(false));
    let leases: Vec<Lease> = thread::scope(|scope| {
        let finish = Finish(finished);
        let producer_rng = rng.fork();
        scope.spawn(move || produce(port, producer_rng));
        let rngs = (0..WORKERS).map(|_| rng.fork());
        let workers = rngs.map(|rng| scope.spawn(move || work_until(finished, port, rng)));
        let workers: Vec<_> = workers.collect();
        let share = JOBS / CRASHES;
        for crash in 0..CRASHES {
            wait_for_settled(&server, crash * share + rng.u64(..share));
            server.crash_and_restart();
        }
        wait_for_settled(&server, JOBS);
        drop(finish);
        let outcomes = workers.into_iter().map(|worker| worker.join().unwrap());
        outcomes.flatten().collect()
    });

    let mut client = server.client();
    let drained = r#"["ready", 0, "leased", 0, "delayed", 0, "parked", 0, ..]"#;
    client.check("QINFO q", drained);
    let [done, dead] = ["done", "dead"].map(|key| numbers_in(&mut client, key));
    let mut settled = [&done[..], &dead].concat();
    settled.sort_unstable();
    assert_eq!(settled, (0..JOBS).collect::<Vec<_>>());
    assert!(!done.is_empty() && !done.iter().copied().any(is_poison));
    check_leases(&leases, &done);
}

fn check_leases(leases: &[Lease], done: &[u64]) {
    let mut by_attempt = BTreeMap::new();
    for lease in leases {
        assert!((1..=ATTEMPTS).contains(&lease.attempt), "{lease:?}");
        assert!(!lease.acknowledged || done.contains(&lease.job), "{lease:?}");
        let twin = by_attempt.insert((lease.job, lease.attempt), lease);
        assert!(twin.is_none(), "{twin:?} and {lease:?} are one attempt");
    }
    let successive = by_attempt.values().zip(by_attempt.values().skip(1));
    let mut retries = 0;
    for (earlier, later) in successive.filter(|(earlier, later)| earlier.job == later.job) {
        let had_ended = !earlier.acknowledged && later.received_ms >= earlier.live_until_ms;
        assert!(had_ended, "{later:?} was granted during {earlier:?}");
        retries += 1;
    }
    assert!(retries > 0);
}

#[test]
fn no_job_is_lost_or_leased_twice() {
    kill_at_random("");
}

#[test]
fn no_job_is_lost_or_leased_twice_with_tiny_limits_and_everysec() {
    kill_at_random(&format!("{TINY} --appendfsync everysec"));
}
