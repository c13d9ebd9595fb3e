//! Backlogs far larger than the memory budget.

use anyhow::{Context, Result, ensure};

use super::stage::{BUDGET, Stage, crash, disk_when_drained, peak_rss, perform, rate, session};
use crate::catalog::delivery::{ADD_ENTRY, CREATE_GROUP, read_then_acknowledge};
use crate::catalog::lists::{churn, drain, fill, single};
use crate::load::{Expect, Jobs, Order, Pick};
use crate::report::{Figure, median};
use crate::system::{MIB, cached_bytes, disk_bytes, rss_bytes};

struct Cycle {
    figures: Vec<Figure>,
    push_rate: f64,
    pop_rate: f64,
}

pub fn large_jobs(stage: &Stage) -> Result<Vec<Figure>> {
    Ok(fill_kill_drain(stage, 16 << 10, 250_000)?.figures)
}

pub fn small_jobs(stage: &Stage) -> Result<Vec<Figure>> {
    Ok(fill_kill_drain(stage, 100, 20_000_000)?.figures)
}

pub fn huge(stage: &Stage) -> Result<Vec<Figure>> {
    let small = fill_kill_drain(stage, 100, 20_000_000)?;
    let Cycle { mut figures, push_rate, pop_rate } = fill_kill_drain(stage, 100, 200_000_000)?;
    figures.extend([
        Figure::new("push rate to the small run's", push_rate / small.push_rate, "x").at_least(0.8),
        Figure::new("pop rate to the small run's", pop_rate / small.pop_rate, "x").at_least(0.8),
    ]);
    Ok(figures)
}

fn fill_kill_drain(stage: &Stage, payload_bytes: usize, count: u64) -> Result<Cycle> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, payload_bytes, Order::Queue);
        let pushed = perform(&mut session, &fill(payload_bytes, stage.scale.count(count)))?;
        let mut figures =
            vec![rate("push", &pushed), Figure::mib("disk when full", disk_bytes(&server.data)?)];
        figures.extend(
            cached_bytes(&server.data)?.map(|bytes| Figure::mib("page cache when full", bytes)),
        );
        figures.push(crash(server, &mut session, "LINDEX @queue 0")?);
        let popped = perform(&mut session, &drain(payload_bytes))?;
        session.check_length("LLEN @queue")?;
        let disk = disk_when_drained(server)?;
        figures.extend([rate("pop", &popped), peak_rss(server)?, disk]);
        Ok(Cycle { figures, push_rate: pushed.rate(), pop_rate: popped.rate() })
    })
}

pub fn many_lists(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Any);
        let lists = stage.scale.count(100_000);
        let (key, jobs) = (format!("@queue:{{n%{lists}}}"), Jobs::Count(200 * lists));
        let push = single((16, 32), &format!("RPUSH {key} {{new}}"), Expect::Success, jobs);
        let pop = single((16, 32), &format!("LPOP {key}"), Expect::JOB, jobs);
        let pushed = perform(&mut session, &push.picking(Pick::Shuffled))?;
        let popped = perform(&mut session, &pop.picking(Pick::Shuffled))?;
        Ok(vec![rate("push", &pushed), rate("pop", &popped), peak_rss(server)?])
    })
}

pub fn stream(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 1 << 10, Order::Queue);
        session.call(CREATE_GROUP)?;
        let jobs = Jobs::Count(stage.scale.count(4 << 20));
        let added = perform(&mut session, &single((16, 32), ADD_ENTRY, Expect::Success, jobs))?;
        let restart = crash(server, &mut session, "XRANGE @stream - + COUNT 1")?;
        session.check_length("XLEN @stream")?;
        let read = perform(&mut session, &read_then_acknowledge((16, 32)))?;
        Ok(vec![rate("XADD", &added), restart, rate("XREADGROUP+XACK", &read), peak_rss(server)?])
    })
}

pub fn delayed(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Any);
        let count = stage.scale.count(10_000_000);
        // Each is due at a random time in the day that starts an hour from now.
        let command = "QPUSH @queue RIGHT DELAY {n+3600000} ELEMENTS {new}";
        let push = single((16, 32), command, Expect::Success, Jobs::Count(count));
        let pushed = perform(&mut session, &push.picking(Pick::Below(86_400_000)))?;
        let restart = crash(server, &mut session, "QINFO @queue")?;
        let info = session.call("QINFO @queue")?;
        let held = info.iter().skip_while(|word| *word != "delayed").nth(1);
        let held = held.context("QINFO has no count of delayed jobs")?;
        ensure!(*held == count.to_string(), "{held} of {count} delayed jobs are left");
        Ok(vec![rate("QPUSH", &pushed), restart, peak_rss(server)?])
    })
}

pub fn soak(stage: &Stage) -> Result<Vec<Figure>> {
    const WINDOWS: usize = 40;
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Queue);
        perform(&mut session, &fill(100, stage.scale.count(1_000_000)))?;
        let window = churn((16, 32), "@queue", Jobs::Count(u64::MAX))
            .within(stage.scale.seconds(600.0 / WINDOWS as f64));
        let mut windows = Vec::new();
        for index in 1..=WINDOWS {
            let rate = session.run(&window)?.rate();
            let [rss, disk] = [rss_bytes(server.pid())?, disk_bytes(&server.data)?]
                .map(|bytes| bytes as f64 / MIB as f64);
            eprintln!(
                "  {index}/{WINDOWS}: {rate:.0} jobs/s, RSS {rss:.0} MiB, disk {disk:.0} MiB"
            );
            windows.push([rate, rss, disk]);
        }
        session.check_length("LLEN @queue")?;

        // The first quarter is the warm-up.
        let quarter = |index: usize, column: usize| {
            let windows = &windows[index * WINDOWS / 4..][..WINDOWS / 4];
            median(windows.iter().map(|window| window[column])).unwrap_or(f64::NAN)
        };
        let drift = |name, column| {
            Figure::new(
                format!("{name}, last quarter to second"),
                quarter(3, column) / quarter(1, column),
                "x",
            )
        };
        Ok(vec![
            Figure::new("rate in the last quarter", quarter(3, 0), "jobs/s"),
            Figure::new("disk in the last quarter", quarter(3, 2), "MiB"),
            drift("rate", 0).at_least(0.9),
            drift("RSS", 1).at_most(1.1),
            drift("disk", 2).at_most(1.25),
            peak_rss(server)?,
        ])
    })
}
