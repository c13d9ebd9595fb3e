//! What timers cost while they wait, and how soon they catch up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::stage::{BUDGET, Stage, expect_count, peak_rss, perform, session};
use crate::catalog::lists::single;
use crate::load::{Crew, Expect, Jobs, Order, Phase};
use crate::report::Figure;
use crate::system::{cpu_seconds, pause, wait_for};

pub fn overdue(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let (mut session, count) = (session(server, 100, Order::Any), stage.scale.count(1_000_000));
        let delay = stage.scale.seconds(15.0).max(Duration::from_secs(1));
        let push = format!("QPUSH @queue RIGHT DELAY {} ELEMENTS {{new}}", delay.as_millis());
        perform(&mut session, &single((4, 128), &push, Expect::Integer(1), Jobs::Count(count)))?;
        expect_count(&session, "LLEN @queue", 0)?;
        server.stop(Signal::TERM)?;
        pause(delay)?;

        let first = server.start_cold(&mut session, "BLMOVE @queue @queue LEFT LEFT 0")?;
        let (start, poll) = (Instant::now(), Duration::from_millis(10));
        let are_ready = || Ok(session.check_length("LLEN @queue").is_ok());
        ensure!(wait_for(Duration::from_secs(60), poll, are_ready)?, "some jobs stay delayed");
        Ok(vec![
            Figure::new("from the start to the first job", first.as_secs_f64() * 1e3, "ms")
                .at_most(100.0),
            Figure::new("from then to the last", start.elapsed().as_secs_f64(), "s"),
            peak_rss(server)?,
        ])
    })
}

pub fn parked(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Any);
        session.call("SET @dead not-a-list")?;
        let park = Crew::new(4, 32)
            .send("QCONFIG @queue:{n} ATTEMPTS 1 DEADLETTER @dead", Expect::Success)
            .send("RPUSH @queue:{n} {value}", Expect::Integer(1))
            .send("QCLAIM 1 @queue:{n} LEFT LEASE 1", Expect::Success);
        let count = stage.scale.count(10_000);
        perform(&mut session, &Phase::new("park", park, Jobs::Count(count)))?;
        server.settle()?;

        let (before, window) = (cpu_seconds(server.pid())?, stage.scale.seconds(10.0));
        pause(window)?;
        let share = (cpu_seconds(server.pid())? - before) / window.as_secs_f64();
        session.call("DEL @dead")?;
        let have_moved = || Ok(expect_count(&session, "LLEN @dead", count).is_ok());
        let (patience, poll) = (Duration::from_secs(60), Duration::from_millis(10));
        ensure!(wait_for(patience, poll, have_moved)?, "some jobs stay parked");
        Ok(vec![Figure::new("CPU while idle", 100.0 * share, "% of a core").at_most(1.0)])
    })
}
