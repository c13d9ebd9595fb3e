//! Random changes to single keys that are larger than the memory budget, and scripts that walk them.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::stage::{Stage, expect_count, perform, session};
use crate::catalog::delivery::{ADD_ENTRY, CREATE_GROUP};
use crate::catalog::lists::{push, single};
use crate::load::{Crew, Expect, Jobs, Order, Phase, Pick, Session};
use crate::report::Figure;
use crate::resp::Client;
use crate::system::read_bytes;

const SMALL_BUDGET: &str = "32mb";
const JOB_BYTES: usize = 200;
/// How many commands the one client of the rows on random order sends at once.
const DEPTH: usize = 1000;

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64())
}

/// Runs `work` here and on Redis. It returns the seconds of each of its `steps`.
fn within_twice_redis<const N: usize>(
    stage: &Stage,
    (budget, payload_bytes): (&str, usize),
    steps: [&str; N],
    work: impl Fn(&mut Session) -> Result<[f64; N]>,
) -> Result<Vec<Figure>> {
    let (ours, theirs) = stage.beside_redis(|stage| {
        stage.on_server(budget, |server| work(&mut session(server, payload_bytes, Order::Any)))
    })?;
    let figures = steps.iter().zip(ours.into_iter().zip(theirs)).map(|(step, (ours, theirs))| {
        let ratio = Figure::new(format!("{step}, to Redis's time"), ours / theirs, "x");
        [Figure::new(*step, ours, "s"), ratio.at_most(2.0)]
    });
    Ok(figures.flatten().collect())
}

fn time_script(session: &mut Session, source: &str, keys: &str, expected: u64) -> Result<f64> {
    session.load_script(source)?;
    seconds(|| expect_count(session, &format!("EVALSHA {{script}} {keys}"), expected))
}

/// Adds members in an order that is neither theirs nor that of their scores.
fn schedule(session: &mut Session, count: u64) -> Result<f64> {
    let add = "ZADD @schedule {n%86399} {value}";
    let phase = single((1, DEPTH), add, Expect::Integer(1), Jobs::Count(count));
    Ok(perform(session, &phase.picking(Pick::Shuffled))?.usage.seconds)
}

fn add_then_scan(stage: &Stage, budget: &str, count: u64) -> Result<Vec<Figure>> {
    const SCAN: &str = "local cursor, seen = '0', 0
        repeat
            local page = redis.call('ZSCAN', KEYS[1], cursor, 'COUNT', 100)
            cursor, seen = page[1], seen + #page[2] / 2
        until cursor == '0'
        return seen";
    let count = stage.scale.count(count);
    within_twice_redis(stage, (budget, 400), ["ZADD", "ZSCAN"], |session| {
        Ok([schedule(session, count)?, time_script(session, SCAN, "1 @schedule", count)?])
    })
}

pub fn small_schedule(stage: &Stage) -> Result<Vec<Figure>> {
    add_then_scan(stage, "128mb", 600_000)
}

pub fn large_schedule(stage: &Stage) -> Result<Vec<Figure>> {
    add_then_scan(stage, "256mb", 1_000_000)
}

pub fn delete_hashes(stage: &Stage) -> Result<Vec<Figure>> {
    const DELETE: &str = "local deleted = 0
        for _, id in ipairs(redis.call('LRANGE', KEYS[1], 0, -1)) do
            assert(#redis.call('HGETALL', KEYS[2] .. id) == 4)
            deleted = deleted + redis.call('DEL', KEYS[2] .. id)
        end
        return deleted";
    let count = stage.scale.count(300_000);
    within_twice_redis(stage, ("256mb", 900), ["script"], |session| {
        let add = Crew::new(4, 64)
            .send("HSET @job:{n} name report data {value}", Expect::Integer(2))
            .send("LPUSH @wait {n}", Expect::Success);
        perform(session, &Phase::new("add", add, Jobs::Count(count)))?;
        Ok([time_script(session, DELETE, "2 @wait @job:", count)?])
    })
}

pub fn due_jobs(stage: &Stage) -> Result<Vec<Figure>> {
    const MOVE: &str = "local due = redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', '+inf')
        redis.call('ZREMRANGEBYRANK', KEYS[1], 0, #due - 1)
        for first = 1, #due, 100 do
            redis.call('RPUSH', KEYS[2], unpack(due, first, math.min(first + 99, #due)))
        end
        return redis.call('LLEN', KEYS[2])";
    let count = stage.scale.count(100_000);
    within_twice_redis(stage, ("1gb", 1400), ["script"], |session| {
        schedule(session, count)?;
        Ok([time_script(session, MOVE, "2 @schedule @queue", count)?])
    })
}

/// Runs `work` in order and at random, each on a new server. It returns the seconds that count.
fn within_four_times_in_order(
    stage: &Stage,
    work: impl Fn(&mut Session, bool) -> Result<f64>,
) -> Result<Vec<Figure>> {
    let time = |is_random| {
        stage.on_server(SMALL_BUDGET, |it| work(&mut session(it, JOB_BYTES, Order::Any), is_random))
    };
    let (in_order, at_random) = (time(false)?, time(true)?);
    Ok(vec![
        Figure::new("in order", in_order, "s"),
        Figure::new("at random", at_random, "s"),
        Figure::new("at random to in order", at_random / in_order, "x").at_most(4.0),
    ])
}

/// Takes every job with `take`, whose reply has `[receipt_at, values for each job]`, and then times
/// their acknowledgement.
fn acknowledge_all(
    session: &Session,
    (take, [receipt_at, stride]): (&str, [usize; 2]),
    acknowledge: &str,
    is_random: bool,
) -> Result<f64> {
    let (mut client, mut receipts) = (Client::connect(&session.endpoint)?, Vec::new());
    while (receipts.len() as u64) < session.ledger.outstanding() {
        let values = client.run(&session.expand(take))?;
        ensure!(!values.is_empty(), "only {} jobs were delivered", receipts.len());
        receipts.extend(values.into_iter().skip(receipt_at).step_by(stride));
    }
    if is_random {
        fastrand::Rng::with_seed(1).shuffle(&mut receipts);
    }
    let acknowledge = session.expand(acknowledge);
    seconds(|| {
        for batch in receipts.chunks(DEPTH) {
            let words = |receipt| Vec::from_iter(acknowledge.split(' ').chain([receipt]));
            client.send_all(batch.iter().map(String::as_str).map(words))?;
            for receipt in batch {
                ensure!(client.receive()? == [b"1"], "{receipt} was not acknowledged");
            }
        }
        Ok(())
    })
}

pub fn lease_acks(stage: &Stage) -> Result<Vec<Figure>> {
    within_four_times_in_order(stage, |session, is_random| {
        perform(session, &push((4, 64), stage.scale.count(300_000)))?;
        let claim = ("QCLAIM 1 @queue LEFT LEASE 3600000 COUNT 100", [1, 4]);
        acknowledge_all(session, claim, "QACK @queue", is_random)
    })
}

pub fn stream_acks(stage: &Stage) -> Result<Vec<Figure>> {
    within_four_times_in_order(stage, |session, is_random| {
        session.call(CREATE_GROUP)?;
        let count = Jobs::Count(stage.scale.count(300_000));
        perform(session, &single((4, 64), ADD_ENTRY, Expect::Success, count))?;
        let read = ("XREADGROUP GROUP workers worker COUNT 100 STREAMS @stream >", [1, 3]);
        acknowledge_all(session, read, "XACK @stream workers", is_random)
    })
}

pub fn push_ids(stage: &Stage) -> Result<Vec<Figure>> {
    within_four_times_in_order(stage, |session, is_random| {
        let id = if is_random { "{uuid}" } else { "00000000-0000-0000-0000-{n+100000000000}" };
        let push = format!("QPUSH @queue RIGHT ID {id} ELEMENTS {{new}}");
        let count = Jobs::Count(stage.scale.count(300_000));
        Ok(perform(session, &single((1, DEPTH), &push, Expect::Integer(1), count))?.usage.seconds)
    })
}

pub fn large_members(stage: &Stage) -> Result<Vec<Figure>> {
    const MEMBER_BYTES: usize = 100_000;
    stage.on_server(SMALL_BUDGET, |server| {
        let (mut session, count) =
            (session(server, MEMBER_BYTES, Order::Any), stage.scale.count(5000));
        let each = |command, expect| single((1, 1), command, expect, Jobs::Count(count));
        perform(&mut session, &each("ZADD @schedule {n} {value}", Expect::Integer(1)))?;
        server.settle()?;
        let before = read_bytes(server.pid())?;
        perform(&mut session, &each("ZPOPMIN @schedule", Expect::VALUE))?;
        let ratio =
            (read_bytes(server.pid())? - before) as f64 / count as f64 / MEMBER_BYTES as f64;
        Ok(vec![Figure::new("bytes read for each byte popped", ratio, "x").at_most(1.5)])
    })
}
