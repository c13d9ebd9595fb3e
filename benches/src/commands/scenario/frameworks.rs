//! The memory of backlogs with the keys and commands that job frameworks use.

use anyhow::Result;

use super::stage::{BUDGET, Stage, peak_rss, perform, rate, session};
use crate::catalog::lists::single;
use crate::load::{Crew, Expect, Jobs, Order, Phase};
use crate::report::Figure;
use crate::system::rss_bytes;

const ANY: Expect = Expect::Success;

pub fn celery(stage: &Stage) -> Result<Vec<Figure>> {
    queue_of_messages(stage, 1 << 10, Crew::new(16, 32).send("LPUSH @queue {new}", ANY))
}

pub fn sidekiq(stage: &Stage) -> Result<Vec<Figure>> {
    let enqueue = Crew::new(16, 16)
        .send("MULTI", ANY)
        .send("SADD @queues default", ANY)
        .send("LPUSH @queue {new}", ANY)
        .send("EXEC", ANY);
    queue_of_messages(stage, 512, enqueue)
}

/// Frameworks that keep the whole job in the list.
fn queue_of_messages(stage: &Stage, payload_bytes: usize, enqueue: Crew) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, payload_bytes, Order::Queue);
        let jobs = Jobs::Count(stage.scale.count((2 << 30) / payload_bytes as u64));
        let pushed = perform(&mut session, &Phase::new("enqueue", enqueue, jobs))?;
        let work = single((16, 32), "BRPOP @queue 1", Expect::job_at(1), Jobs::Outstanding);
        let popped = perform(&mut session, &work)?;
        session.check_length("LLEN @queue")?;
        Ok(vec![rate("enqueue", &pushed), rate("BRPOP", &popped), peak_rss(server)?])
    })
}

pub fn rq(stage: &Stage) -> Result<Vec<Figure>> {
    let record = "HSET @job:{n} data {value} status queued origin default timeout 180 \
        description tasks.send_report(42) created_at 2026-01-01T00:00:00.000000Z \
        enqueued_at 2026-01-01T00:00:00.000000Z";
    queue_of_records(stage, &["SADD @queues default", record, "LPUSH @queue {n}"])
}

pub fn bullmq(stage: &Stage) -> Result<Vec<Figure>> {
    queue_of_records(
        stage,
        &[
            "INCR @id",
            "HSET @job:{n} name report data {value} opts attempts:3 timestamp 1767225600000 delay 0 priority 0",
            "LPUSH @queue {n}",
            "ZADD @marker 0 0",
            "XADD @events MAXLEN ~ 10000 * event waiting jobId {n}",
        ],
    )
}

/// Frameworks that keep each job in a hash, and its ID in the list.
fn queue_of_records(stage: &Stage, commands: &[&str]) -> Result<Vec<Figure>> {
    // One connection, so that the list holds the IDs in order.
    let enqueue = commands.iter().fold(Crew::new(1, 64), |crew, &command| crew.send(command, ANY));
    let enqueue = Phase::new("enqueue", enqueue, Jobs::Count(stage.scale.count(100_000)));
    let work = Crew::new(1, 64)
        .send("RPOP @queue", Expect::Number)
        .then("HGET @job:{n} data", Expect::VALUE)
        .send("DEL @job:{n}", Expect::Integer(1));
    let work = Phase::new("work", work, Jobs::Again);
    let (ours, redis) = stage.beside_redis(|stage| {
        stage.on_server(BUDGET, |server| {
            let mut session = session(server, 16 << 10, Order::Any);
            perform(&mut session, &enqueue)?;
            perform(&mut session, &work)?;
            server.peak_rss_bytes()
        })
    })?;
    Ok(vec![
        Figure::mib("peak RSS", ours),
        Figure::mib("Redis's peak RSS", redis),
        Figure::new("peak RSS to Redis's", ours as f64 / redis as f64, "x").at_most(0.1),
    ])
}

pub fn bytes_per_key(stage: &Stage) -> Result<Vec<Figure>> {
    const KINDS: [(&str, &str); 5] = [
        ("string", "SET @key:{n} {value}"),
        ("list", "RPUSH @key:{n} {value}"),
        ("hash", "HSET @key:{n} data {value} status queued attempts 0"),
        ("set", "SADD @key:{n} {value}"),
        ("sorted set", "ZADD @key:{n} 1 {value}"),
    ];
    let keys = stage.scale.count(1_000_000);
    let mut figures = Vec::new();
    for (kind, command) in KINDS {
        let (ours, redis) = stage.beside_redis(|stage| {
            // With this budget nothing moves to disk.
            stage.on_server("8gb", |server| {
                let empty_bytes = rss_bytes(server.pid())?;
                let create = single((16, 32), command, ANY, Jobs::Count(keys));
                perform(&mut session(server, 20, Order::Any), &create)?;
                server.settle()?;
                Ok(rss_bytes(server.pid())?.saturating_sub(empty_bytes) as f64 / keys as f64)
            })
        })?;
        figures.push(
            Figure::new(format!("RSS per {kind} with a 20 B value (target: Redis's)"), ours, "B")
                .at_most(redis),
        );
    }
    Ok(figures)
}
