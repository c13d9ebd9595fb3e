//! Far more keys than fit in the memory budget.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};

use super::stage::{BUDGET, Stage, crash, disk_when_drained, peak_rss, perform, rate, session};
use crate::catalog::jobs::{self, Framework};
use crate::catalog::lists::single;
use crate::load::{Expect, Jobs, Measurement, Order, Phase, Session};
use crate::report::Figure;
use crate::resp::Client;
use crate::servers::{Family, Fsync, Server};
use crate::system::{disk_bytes, wait_for, written_bytes};

const JOB_BYTES: usize = 100;

/// What became of a framework's backlog on one server.
struct Cycle {
    figures: Vec<Figure>,
    /// Of adding jobs, and of working them off.
    phases: [Measurement; 2],
}

/// The server's CPU time for each job. Unlike a rate, it changes little on a busy machine.
fn cpu(name: &str, measurement: &Measurement) -> Figure {
    let seconds = measurement.usage.server_cpu.unwrap_or_default() / measurement.jobs as f64;
    Figure::new(format!("{name}, server CPU"), seconds * 1e6, "µs/job")
}

pub fn bullmq(stage: &Stage) -> Result<Vec<Figure>> {
    beside_peers(stage, &jobs::bullmq(), Some(1.0))
}

pub fn rq(stage: &Stage) -> Result<Vec<Figure>> {
    beside_peers(stage, &jobs::rq(), None)
}

fn beside_peers(
    stage: &Stage,
    framework: &Framework,
    to_redis: Option<f64>,
) -> Result<Vec<Figure>> {
    let Cycle { mut figures, phases } = fill_kill_drain(stage, framework, [None; 2])?;
    // A slow peer would take days. With a smaller backlog its rates are, if anything, better.
    let limits = phases.each_ref().map(|it| Some(Duration::from_secs_f64(it.usage.seconds + 1.0)));
    // Under `everysec` Kvrocks does not sync at all.
    let peers = [("redis", stage.fsync, to_redis), ("kvrocks", Fsync::Everysec, Some(2.0))];
    for (name, fsync, target) in peers.into_iter().filter(|_| stage.product.is_forebay()) {
        let cycle = stage.options.product(name).and_then(|product| {
            eprintln!("  on {name}");
            fill_kill_drain(&Stage { product: &product, fsync, ..*stage }, framework, limits)
        });
        let Ok(peer) = cycle.inspect_err(|error| eprintln!("  leaving out {name}: {error:#}"))
        else {
            continue;
        };
        for (phase, (ours, theirs)) in ["add", "work"].iter().zip(phases.iter().zip(peer.phases)) {
            figures.push(rate(&format!("{phase} on {name}"), &theirs));
            let ratio = ours.rate() / theirs.rate();
            let ratio = Figure::new(format!("{phase} rate to that of {name}"), ratio, "x");
            figures.push(target.into_iter().fold(ratio, Figure::at_least));
            figures.push(cpu(&format!("{phase} on {name}"), &theirs));
        }
    }
    Ok(figures)
}

fn fill_kill_drain(
    stage: &Stage,
    framework: &Framework,
    [add_limit, work_limit]: [Option<Duration>; 2],
) -> Result<Cycle> {
    stage.on_server(BUDGET, |server| {
        let (mut session, added) = add_jobs(stage, server, framework, 20_000_000, add_limit)?;
        let mut figures = vec![
            rate("add", &added),
            cpu("add", &added),
            Figure::mib("disk when full", disk_bytes(&server.data)?),
            crash(server, &mut session, &format!("LINDEX {} 0", framework.waiting))?,
        ];
        let length = format!("LLEN {}", framework.waiting);
        session.check_length(&length)?;
        load_script(stage, &mut session, framework)?;
        let work = Phase::new("work", framework.work.clone(), Jobs::Outstanding);
        let worked = perform(&mut session, &Phase { time_limit: work_limit, ..work })?;
        session.check_length(&length)?;
        if session.ledger.outstanding() > 0 {
            return Ok(Cycle { figures, phases: [added, worked] });
        }
        // A counter, a marker and a stream of events may stay.
        let keys = Client::connect(&server.endpoint)?.count("DBSIZE")?;
        ensure!(keys <= 3, "{keys} keys are left");
        figures.extend([rate("work", &worked), cpu("work", &worked)]);
        figures.extend([disk_when_drained(server)?, peak_rss(server)?]);
        Ok(Cycle { figures, phases: [added, worked] })
    })
}

fn load_script(stage: &Stage, session: &mut Session, framework: &Framework) -> Result<()> {
    // Kvrocks refuses to trim a stream roughly.
    let trim = if stage.product.family == Family::Kvrocks { "'='" } else { "'~'" };
    framework.script.map_or(Ok(()), |script| session.load_script(&script.replace("'~'", trim)))
}

/// Adds `count` jobs at scale 1, and returns their session and what adding them took.
pub fn add_jobs(
    stage: &Stage,
    server: &Server,
    framework: &Framework,
    count: u64,
    time_limit: Option<Duration>,
) -> Result<(Session, Measurement)> {
    let mut session = session(server, JOB_BYTES, Order::Any);
    load_script(stage, &mut session, framework)?;
    let add = Phase::new("add", framework.add.clone(), Jobs::Count(stage.scale.count(count)));
    let added = perform(&mut session, &Phase { time_limit, ..add })?;
    Ok((session, added))
}

pub fn expiring(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let (mut session, tenth) = (session(server, 16, Order::Any), stage.scale.count(10_000_000));
        let mut write = |first: u64, count: u64, ttl: Duration| {
            let set = format!("SET @key:{{n+{first}}} {{value}} PX {}", ttl.as_millis());
            perform(&mut session, &single((16, 128), &set, Expect::Success, Jobs::Count(count)))
        };
        // The keys must outlive the fill and not much more, so a trial shows how long that takes.
        let now = || SystemTime::UNIX_EPOCH.elapsed();
        let trial_rate = write(0, tenth.div_ceil(3), Duration::from_secs(86_400))?.rate();
        Client::connect(&server.endpoint)?.run("FLUSHDB")?;
        let lifetime = Duration::from_secs_f64(2.0 * (10 * tenth) as f64 / trial_rate + 5.0);
        let deadline = now()? + lifetime;
        let tenths = (0..10).map(|index| write(index * tenth, tenth, lifetime));
        let tenths = tenths.collect::<Result<Vec<_>>>()?;
        let (second, last) = (&tenths[1], &tenths[9]);
        let mut figures = vec![
            Figure::new("SET in the second tenth", second.rate(), "keys/s"),
            Figure::new("last tenth's rate to the second's", last.rate() / second.rate(), "x")
                .at_least(0.5),
            cpu("the second tenth", second),
            cpu("the last tenth", last),
            Figure::mib("disk when full", disk_bytes(&server.data)?),
            crash(server, &mut session, "GET @key:0")?,
        ];
        let mut client = Client::connect(&server.endpoint)?;
        let keys = client.count("DBSIZE")?;
        ensure!(keys == 10 * tenth || now()? >= deadline, "{keys} of {} keys are left", 10 * tenth);

        eprintln!("  waiting {:.0?} for the first to expire", deadline.saturating_sub(now()?));
        let (patience, poll) =
            (4 * lifetime + stage.scale.seconds(60.0), Duration::from_millis(200));
        let have_expired = wait_for(patience, poll, || Ok(client.count("DBSIZE")? == 0))?;
        ensure!(have_expired, "{} keys do not expire", client.count("DBSIZE")?);
        let took = now()?.saturating_sub(deadline).as_secs_f64();
        figures.extend([
            Figure::new("from the first deadline until all had gone", took, "s"),
            disk_when_drained(server)?,
            peak_rss(server)?,
        ]);
        Ok(figures)
    })
}

pub fn random_names(stage: &Stage) -> Result<Vec<Figure>> {
    const UUID_BYTES: usize = 36;
    stage.on_server(BUDGET, |server| {
        let (mut session, keys) =
            (session(server, JOB_BYTES, Order::Any), stage.scale.count(20_000_000));
        let set = single((16, 32), "SET @{uuid} {value}", Expect::Success, Jobs::Count(keys));
        let stored = perform(&mut session, &set)?;
        server.settle()?;
        let key_bytes = session.expand("@").len() + UUID_BYTES + JOB_BYTES;
        let ratio = written_bytes(server.pid())? as f64 / (keys * key_bytes as u64) as f64;
        let get = single((16, 32), "GET @{uuid}", Expect::VALUE, Jobs::Count(keys.div_ceil(20)));
        let read = perform(&mut session, &get)?;
        Ok(vec![
            rate("SET", &stored),
            cpu("SET", &stored),
            rate("GET", &read),
            Figure::new("bytes written for each byte stored", ratio, "x").at_most(10.0),
            peak_rss(server)?,
        ])
    })
}
