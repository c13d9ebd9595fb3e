//! What the server's CPU time is, under a real framework and under little load.

use std::process::Command;

use anyhow::{Context, Result};

use super::stage::{Stage, session};
use crate::catalog::lists::churn;
use crate::load::{Jobs, Order};
use crate::report::Figure;
use crate::servers::Server;
use crate::system::{cpu_seconds, run_program};

/// The CPU time for each of `jobs` jobs that `work` does, on the stage's server and on Redis.
fn beside_redis(
    stage: &Stage,
    name: &str,
    (jobs, ratio_max): (u64, f64),
    work: impl Fn(&Server) -> Result<()>,
) -> Result<[Figure; 2]> {
    let (ours, redis) = stage.beside_redis(|stage| {
        stage.on_server("256mb", |server| {
            // The first write has the journal prepare its next file, which is no cost of a job.
            session(server, 100, Order::Any).call("INCR started")?;
            server.settle()?;
            let before = cpu_seconds(server.pid())?;
            work(server)?;
            Ok((cpu_seconds(server.pid())? - before) * 1e6 / jobs as f64)
        })
    })?;
    Ok([
        Figure::new(format!("server CPU, {name}"), ours, "µs/job"),
        Figure::new(format!("to that of Redis, {name}"), ours / redis, "x").at_most(ratio_max),
    ])
}

pub fn real_bullmq(stage: &Stage) -> Result<Vec<Figure>> {
    let jobs = stage.scale.count(50_000);
    let figures = beside_redis(stage, "added and finished", (jobs, 0.5), |server| {
        let mut node = Command::new("node");
        node.args(["-e", include_str!("bullmq_app.js")]);
        node.args([format!("redis://{}", server.endpoint.address), jobs.to_string()]);
        run_program(&mut node).map(drop).context("this needs Node, with bullmq on NODE_PATH")
    });
    Ok(figures?.into())
}

pub fn light_load(stage: &Stage) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for rate in [100, 1000, 5000] {
        // CPU time comes in ticks of 10 ms, so even the lowest rate needs many jobs.
        let jobs = stage.scale.count(3 * rate + 1000);
        let phase = churn((16, 1), "@queue", Jobs::Count(jobs)).at_rate(rate as f64);
        let work = |server: &Server| session(server, 100, Order::Any).run(&phase).map(drop);
        figures.extend(beside_redis(stage, &format!("{rate} jobs/s"), (jobs, 1.0), work)?);
    }
    Ok(figures)
}
