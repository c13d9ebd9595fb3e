//! Disk space that comes back, and a disk that is full.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::stage::{BUDGET, Stage, await_shrinking, crash, peak_rss, perform, rate, session};
use crate::catalog::lists::{move_then_remove, pop, push, single};
use crate::load::{Crew, Expect, Jobs, Order, Phase, Session};
use crate::report::Figure;
use crate::resp::{Client, ErrorReply};
use crate::servers::{Server, Settings};
use crate::system::{MIB, check_interrupt, wait_for};

/// A store in which every tenth job is in `@behind` and the others in `@queue`.
pub struct Striped {
    pub session: Session,
    stripes: u64,
}

impl Striped {
    const JOB_BYTES: u64 = 32 << 10;

    pub fn fill(stage: &Stage, server: &Server) -> Result<Self> {
        let mut session = session(server, Self::JOB_BYTES as usize, Order::Queue);
        let stripes = stage.scale.count(10_000);
        let crew = Crew::new(4, 2)
            .send(format!("RPUSH @queue{}", " {new}".repeat(9)), Expect::Success)
            .send("RPUSH @behind {new}", Expect::Success);
        perform(&mut session, &Phase::new("RPUSH", crew, Jobs::Count(stripes)))?;
        Ok(Self { session, stripes })
    }

    /// The bytes of the jobs in `@behind`.
    pub fn live_bytes(&self) -> u64 {
        self.stripes * Self::JOB_BYTES
    }

    /// Takes the jobs in `@behind`, which must be all that the store holds.
    pub fn drain_behind(&mut self) -> Result<()> {
        let jobs = Jobs::Count(self.stripes);
        perform(&mut self.session, &single((16, 4), "LPOP @behind", Expect::JOB, jobs))?;
        ensure!(self.session.call("DBSIZE")? == ["0"], "the drained store is not empty");
        Ok(())
    }

    /// The most disk that the store should take once `@queue` is gone.
    pub fn bound_bytes(&self) -> u64 {
        self.live_bytes() * 13 / 10 + 128 * MIB
    }
}

pub fn sparse(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut store = Striped::fill(stage, server)?;
        perform(&mut store.session, &pop((16, 4), Jobs::Count(9 * store.stripes)))?;
        let start = Instant::now();
        let bytes = await_shrinking(server, store.bound_bytes(), Duration::from_secs(30))?;
        let waited = start.elapsed();
        store.drain_behind()?;
        Ok(vec![
            Figure::mib("live jobs", store.live_bytes()),
            Figure::mib("disk within 30 s", bytes).at_most(store.bound_bytes() as f64 / MIB as f64),
            Figure::new("time waited for that", waited.as_secs_f64(), "s"),
            peak_rss(server)?,
        ])
    })
}

pub fn full(stage: &Stage) -> Result<Vec<Figure>> {
    // Much smaller, and the store's fixed reserve would be all that is measured.
    let capacity = stage.scale.count(600).max(300) * MIB;
    let Some(mount) = stage.mount(capacity)? else {
        return Ok(Vec::new());
    };
    let mut server =
        Server::start(stage.product, &Settings::new(stage.fsync, BUDGET), &mount.path)?;
    fill_up_and_drain(&mut server, capacity).map_err(|error| server.explain(error))
}

fn fill_up_and_drain(server: &mut Server, capacity: u64) -> Result<Vec<Figure>> {
    const JOB_BYTES: u64 = 50_000;
    let mut session = session(server, JOB_BYTES as usize, Order::Queue);
    while try_push(&mut session, 8)? {
        check_interrupt()?;
        ensure!(session.ledger.outstanding() * JOB_BYTES <= capacity, "no push is ever refused");
    }
    let share = 100.0 * (session.ledger.outstanding() * JOB_BYTES) as f64 / capacity as f64;
    let restart = crash(server, &mut session, "LINDEX @queue 0")?;
    session.check_length("LLEN @queue")?;
    let drained = perform(&mut session, &move_then_remove((16, 4), Jobs::Outstanding))?;
    session.check_length("DBSIZE")?;

    let start = Instant::now();
    let resumed =
        wait_for(Duration::from_secs(30), Duration::from_millis(50), || try_push(&mut session, 1))?;
    ensure!(resumed, "pushes are still refused 30 s after the drain");
    let waited = start.elapsed();
    session.run(&push((4, 4), 100))?;
    Ok(vec![
        Figure::new("share of the filesystem that held jobs", share, "%").at_least(50.0),
        restart,
        rate("LMOVE+LREM of all", &drained),
        Figure::new("until pushes resumed", waited.as_secs_f64(), "s"),
        peak_rss(server)?,
    ])
}

/// Pushes `count` jobs in one command, and says whether the server accepted them.
fn try_push(session: &mut Session, count: u64) -> Result<bool> {
    let mut words = vec![b"RPUSH".to_vec(), session.expand("@queue").into_bytes()];
    words.extend((0..count).map(|_| session.payloads.to_vec(session.ledger.issue(0))));
    match Client::connect(&session.endpoint)?.call(&words) {
        Err(error) if error.is::<ErrorReply>() => {
            eprintln!("  {error}");
            session.ledger.withdraw(0, count);
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}
