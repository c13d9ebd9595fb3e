//! Phases on the list `@queue` that many workloads and scenarios share.

use crate::load::{Crew, Expect, Jobs, Phase};
use crate::options::Scale;

/// Connections and pipeline depth.
pub type Shape = (usize, usize);

/// A phase whose job is one command, after which it is named.
pub fn single((connections, depth): Shape, command: &str, expect: Expect, jobs: Jobs) -> Phase {
    let name = command.split(' ').next().unwrap_or_default();
    Phase::new(name, Crew::new(connections, depth).send(command, expect), jobs)
}

/// A phase that ends after `count` jobs or a second, both scaled.
pub fn brief(scale: Scale, shape: Shape, command: &str, expect: Expect, count: u64) -> Phase {
    single(shape, command, expect, Jobs::Count(scale.count(count))).within(scale.seconds(1.0))
}

pub fn push(shape: Shape, count: u64) -> Phase {
    single(shape, "RPUSH @queue {new}", Expect::Success, Jobs::Count(count))
}

pub fn pop(shape: Shape, jobs: Jobs) -> Phase {
    single(shape, "LPOP @queue", Expect::JOB, jobs)
}

/// [`push`] for at most a second, then [`pop`] of all that was pushed.
pub fn push_then_pop(scale: Scale, shape: Shape, count: u64) -> [Phase; 2] {
    [push(shape, scale.count(count)).within(scale.seconds(1.0)), pop(shape, Jobs::Outstanding)]
}

/// How many payloads of this size one command of [`fill`] or [`drain`] carries.
fn bulk_count(payload_bytes: usize) -> usize {
    ((64 << 10) / payload_bytes).clamp(1, 100)
}

/// Quickly pushes `count` jobs or a few more. With one producer, a job's ID is its index.
pub fn fill(payload_bytes: usize, count: u64) -> Phase {
    let bulk = bulk_count(payload_bytes);
    let command = format!("RPUSH @queue{}", " {new}".repeat(bulk));
    let depth = ((2 << 20) / (bulk * payload_bytes)).clamp(1, 64);
    single((1, depth), &command, Expect::Success, Jobs::Count(count.div_ceil(bulk as u64)))
}

/// Quickly takes all that [`fill`] pushed.
pub fn drain(payload_bytes: usize) -> Phase {
    let count = bulk_count(payload_bytes);
    let expect = Expect::Take { first: 0, count, receipt: None };
    single((4, 8), &format!("LPOP @queue {count}"), expect, Jobs::Outstanding)
}

/// The reliable queue: a job moves to a second list, and leaves it when it is done.
pub fn move_then_remove((connections, depth): Shape, jobs: Jobs) -> Phase {
    let crew = Crew::new(connections, depth)
        .send("LMOVE @queue @working LEFT RIGHT", Expect::JOB)
        .then("LREM @working 1 {value}", Expect::Integer(1));
    Phase::new("LMOVE+LREM", crew, jobs)
}

/// Each job pushes and then pops, so the list keeps its length.
pub fn churn((connections, depth): Shape, key: &str, jobs: Jobs) -> Phase {
    let crew = Crew::new(connections, depth)
        .send(format!("RPUSH {key} {{new}}"), Expect::Success)
        .then(format!("LPOP {key}"), Expect::JOB);
    Phase::new("RPUSH+LPOP", crew, jobs)
}

/// A backlog that lasts for all rounds, and the jobs of one round.
pub fn shared_backlog(scale: Scale, payload_bytes: usize, count: u64) -> (Phase, Jobs) {
    let rounds = scale.rounds as u64;
    let share = scale.count(count).div_ceil(rounds);
    (fill(payload_bytes, share * rounds), Jobs::Count(share))
}
