//! How long writes pause when the leader changes, and what it takes to bring a node up to date.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;

use super::members::Members;
use crate::catalog::lists::{churn, fill, single};
use crate::commands::scenario::stage::{BUDGET, RSS_MIB_MAX, Stage, perform};
use crate::load::{Content, Expect, Jobs, Payloads};
use crate::report::{Figure, median};
use crate::resp::{Client, Endpoint};
use crate::servers::{PATIENCE, POLL, Process};
use crate::system::{disk_bytes, pause, peak_rss_bytes, wait_for};

const CHANGES: usize = 7;

/// Ends the leadership of the node of this index.
type Change = fn(&mut Members, usize) -> Result<()>;

pub fn failover(stage: &Stage) -> Result<Vec<Figure>> {
    Members::with(stage, BUDGET, |members| members.form().and_then(|_| change_leaders(members)))
}

pub fn failover_with_backlog(stage: &Stage) -> Result<Vec<Figure>> {
    Members::with(stage, BUDGET, |members| {
        let leader = members.form()?;
        let keys = Jobs::Count(stage.scale.count(1_000_000));
        let backlogs = [
            ("large:", Content::Random, 16 << 10, fill(16 << 10, stage.scale.count(100_000))),
            ("small:", Content::Json, 100, fill(100, stage.scale.count(20_000_000))),
            (
                "keys:",
                Content::Json,
                100,
                single((16, 32), "SET @{n} {value}", Expect::Success, keys),
            ),
        ];
        let mut sessions = Vec::new();
        for (prefix, content, bytes, phase) in backlogs {
            let mut session = members.session(leader, prefix, Payloads::generate(content, bytes));
            perform(&mut session, &phase)?;
            sessions.push(session);
        }
        let mut figures = vec![Figure::mib("disk of a node", disk_bytes(&members.data(leader))?)];
        figures.extend(change_leaders(members)?);
        sessions.iter().try_for_each(|it| it.check_length("LLEN @queue")).map(|()| figures)
    })
}

fn change_leaders(members: &mut Members) -> Result<Vec<Figure>> {
    let changes: [(&str, f64, Change); 3] = [
        ("kill -9", 2000.0, |members, leader| members.nodes[leader].stop(Signal::KILL)),
        ("SIGTERM", 100.0, |members, leader| members.nodes[leader].stop(Signal::TERM)),
        ("RAFT TRANSFER", 100.0, |members, leader| {
            Client::connect(&members.endpoint(leader))?.run("RAFT TRANSFER").map(drop)
        }),
    ];
    let (mut figures, mut peak_bytes) = (Vec::new(), 0);
    for (name, target_ms, change) in changes {
        let mut pauses_ms = Vec::new();
        for _ in 0..CHANGES {
            let leader = members.settle()?;
            peak_bytes = peak_bytes.max(highest_rss_bytes(&members.nodes)?);
            pauses_ms.push(longest_pause(members, leader, change)?.as_secs_f64() * 1e3);
            if members.nodes[leader].has_ended()? {
                members.launch(leader)?;
            }
        }
        let (longest, median) = (pauses_ms.iter().copied().fold(0.0, f64::max), median(pauses_ms));
        figures.extend(median.map(|it| Figure::new(format!("{name}: median pause"), it, "ms")));
        figures.push(Figure::new(format!("{name}: longest"), longest, "ms").at_most(target_ms));
    }
    members.settle()?;
    figures.push(Figure::mib("peak RSS of any node", peak_bytes).at_most(RSS_MIB_MAX));
    Ok(figures)
}

fn highest_rss_bytes(nodes: &[Process]) -> Result<u64> {
    nodes.iter().try_fold(0, |highest, node| Ok(highest.max(peak_rss_bytes(node.id())?)))
}

/// The longest time between two acknowledgements to a client of a follower, around a change of a
/// leader that is under full load.
fn longest_pause(members: &mut Members, leader: usize, change: Change) -> Result<Duration> {
    let (follower, is_over) = (members.endpoint((leader + 1) % 3), AtomicBool::new(false));
    let mut load = members.session(leader, "load:", Payloads::generate(Content::Json, 100));
    load.call("DEL @queue @probes")?;
    std::thread::scope(|scope| {
        // It ends with an error when its connections are closed.
        scope.spawn(|| load.run_until(&churn((16, 32), "@queue", Jobs::Count(u64::MAX)), &is_over));
        let probing = scope.spawn(|| probe(&follower, &is_over));
        let changed = pause(Duration::from_millis(500)).and_then(|()| change(members, leader));
        let changed = changed.and_then(|()| pause(Duration::from_millis(300)));
        is_over.store(true, Ordering::Relaxed);
        changed.and(probing.join().map_err(|_| anyhow!("the probe has panicked"))?)
    })
}

/// Pushes one job at a time until one is acknowledged after `is_over`, and checks that all are kept.
fn probe(endpoint: &Endpoint, is_over: &AtomicBool) -> Result<Duration> {
    let (mut client, mut acknowledged) = (None, Vec::new());
    let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
    for number in (0u64..).map(|number| number.to_string()) {
        ensure!(last.elapsed() < Duration::from_secs(30), "the group takes no writes");
        let is_last = is_over.load(Ordering::Relaxed);
        let connected = client.take().map_or_else(|| Client::connect(endpoint), Ok);
        match connected
            .and_then(|mut it| Ok((it.count(&format!("RPUSH load:probes {number}"))?, it)))
        {
            Ok((len, connected)) => {
                (longest, last) = (longest.max(last.elapsed()), Instant::now());
                client = Some(connected);
                acknowledged.push((len as usize - 1, number));
            }
            Err(_) => std::thread::sleep(POLL),
        }
        if is_last && client.is_some() {
            break;
        }
    }
    let kept = client.context("it is connected")?.run("LRANGE load:probes 0 -1")?;
    let is_kept = |(index, number): &(usize, String)| kept.get(*index) == Some(number);
    ensure!(acknowledged.iter().all(is_kept), "an acknowledged job was lost");
    Ok(longest)
}

/// The store is a single node's, which founds the group with it. Files are copied as they are, so what
/// the jobs hold makes no difference.
pub fn snapshot(stage: &Stage) -> Result<Vec<Figure>> {
    const JOB_BYTES: usize = 16 << 10;
    Members::with(stage, BUDGET, |members| {
        let mut alone = Process::spawn(&stage.product.name, &mut members.single_command(0))?;
        wait_for(PATIENCE, POLL, || {
            Ok(alone.has_ended()? || Client::connect(&members.endpoint(0)).is_ok())
        })?;
        let mut session = members.session(0, "b:", Payloads::from_lines(&[b'x'; JOB_BYTES])?);
        let jobs = stage.scale.count(10_000_000_000 / JOB_BYTES as u64);
        perform(&mut session, &fill(JOB_BYTES, jobs)).map_err(|error| alone.explain(error))?;
        alone.stop(Signal::TERM)?;

        let start = Instant::now();
        members.form()?;
        let mut figures = vec![
            Figure::mib("store", disk_bytes(&members.data(0))?),
            Figure::new("until both have it", start.elapsed().as_secs_f64(), "s"),
        ];
        for (name, nodes) in [("sender", &members.nodes[..1]), ("receivers", &members.nodes[1..])] {
            let peak_bytes = highest_rss_bytes(nodes)?;
            figures.push(
                Figure::mib(format!("peak RSS of the {name}"), peak_bytes).at_most(RSS_MIB_MAX),
            );
        }
        members.nodes[0].stop(Signal::TERM)?;
        session.endpoint = members.endpoint(1);
        session.run(&single((4, 4), "LPOP @queue", Expect::JOB, Jobs::Count(jobs.min(1000))))?;
        session.check_length("LLEN @queue").map(|()| figures)
    })
}
