//! Work that is much larger than the memory budget, and must succeed within it.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;

use super::keys::add_jobs;
use super::neighbour::longest_wait;
use super::stage::{BUDGET, RSS_MIB_MAX, Stage, expect_count, peak_rss, perform, session};
use crate::catalog::delivery::{ADD_ENTRY, CREATE_GROUP};
use crate::catalog::jobs;
use crate::catalog::lists::{drain, fill, pop, push, single};
use crate::load::{Crew, Expect, Jobs, Order, Phase, Session};
use crate::report::Figure;
use crate::resp::Client;
use crate::servers::{Server, Settings};
use crate::system::{MIB, rss_bytes, wait_for};

const SMALL_BUDGET: &str = "32mb";
const SMALL_RSS_MIB_MAX: f64 = RSS_MIB_MAX - 32.0;
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(50);

/// Runs `work` on a new server with payloads of this size, and reports the peak and what another
/// client felt of it.
fn peak_of(
    stage: &Stage,
    payload_bytes: usize,
    work: impl FnOnce(&Server, &mut Session) -> Result<()>,
) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, payload_bytes, Order::Queue);
        Ok(vec![longest_wait(server, || work(server, &mut session))?, peak_rss(server)?])
    })
}

/// The same for a long script, during which all others wait.
fn peak_of_script(
    stage: &Stage,
    payload_bytes: usize,
    work: impl FnOnce(&mut Session) -> Result<()>,
) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        work(&mut session(server, payload_bytes, Order::Queue))?;
        Ok(vec![peak_rss(server)?])
    })
}

pub fn script_moves(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of_script(stage, 700, |session| {
        perform(session, &fill(700, stage.scale.count(300_000)))?;
        session.call("RENAME @queue @working")?;
        session
            .load_script("while redis.call('LMOVE', KEYS[1], KEYS[2], 'RIGHT', 'LEFT') do end")?;
        session.call("EVALSHA {script} 2 @working @queue")?;
        session.check_length("LLEN @queue")?;
        perform(session, &drain(700)).map(drop)
    })
}

pub fn script_counts(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of_script(stage, 100, |session| {
        let count = stage.scale.count(3_000_000);
        session.load_script("for _ = 1, tonumber(ARGV[1]) do redis.call('INCR', KEYS[1]) end")?;
        session.call(&format!("EVALSHA {{script}} 1 @counter {count}"))?;
        expect_count(session, "GET @counter", count)
    })
}

pub fn bullmq_adds(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let bullmq = jobs::bullmq();
        let wait = longest_wait(server, || {
            let (session, _) = add_jobs(stage, server, &bullmq, 2_000_000, None)?;
            session.check_length(&format!("LLEN {}", bullmq.waiting))
        })?;
        Ok(vec![wait, peak_rss(server)?])
    })
}

pub fn woken_workers(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 800_000, |server, session| {
        let count = stage.scale.count(300);
        perform(session, &push((1, 1), count))?;
        session.call("RENAME @queue @later")?;
        let mut workers = Vec::new();
        for _ in 0..count {
            let mut worker = Client::connect(&server.endpoint)?;
            worker.send(&["BLPOP", &session.expand("@queue"), "0"])?;
            workers.push(worker);
        }
        let mut client = Client::connect(&server.endpoint)?;
        let are_blocked = || Ok(client.info("blocked_clients")? == Some(count.to_string()));
        ensure!(wait_for(PATIENCE, POLL, are_blocked)?, "the workers do not block");
        session.call("RENAME @later @queue")?;
        // A server that is short of memory may answer them in any order, so all read at once.
        let jobs = std::thread::scope(|scope| {
            let readers = workers.iter_mut().map(|worker| scope.spawn(|| worker.receive()));
            Vec::from_iter(readers).into_iter().flat_map(|it| it.join()).collect::<Result<Vec<_>>>()
        })?;
        for job in jobs.iter().filter_map(|reply| reply.last()) {
            let mut seen = session.ledger.new_consumer();
            session.ledger.take(session.payloads.verify(job)?, &mut seen)?;
        }
        session.check_length("LLEN @queue")
    })
}

pub fn exec_of_pops(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 80_000, |_, session| {
        let count = stage.scale.count(3000) as usize;
        perform(session, &push((1, 8), count as u64))?;
        let begun = Crew::new(1, 1).send("MULTI", Expect::Success);
        let queued = (0..count).fold(begun, |crew, _| crew.send("LPOP @queue", Expect::Success));
        let crew = queued.send("EXEC", Expect::Take { first: 0, count, receipt: None });
        perform(session, &Phase::new("EXEC", crew, Jobs::Count(1)))?;
        session.check_length("LLEN @queue")
    })
}

pub fn unread_pipeline(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 700, |server, session| {
        perform(session, &fill(700, stage.scale.count(1_000_000)))?;
        let (mut client, count) =
            (Client::connect(&server.endpoint)?, session.ledger.outstanding());
        let (queue, mut seen) = (session.expand("@queue"), session.ledger.new_consumer());
        (0..count).try_for_each(|_| client.send(&["LPOP", &queue]))?;
        for _ in 0..count {
            session
                .ledger
                .take(session.payloads.verify(&client.receive()?.concat())?, &mut seen)?;
        }
        session.check_length("LLEN @queue")
    })
}

pub fn delete_consumer(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 100, |_, session| {
        let (batches, batch) = (stage.scale.count(6000), 100);
        session.call(CREATE_GROUP)?;
        perform(
            session,
            &single((4, 32), ADD_ENTRY, Expect::Success, Jobs::Count(batches * batch)),
        )?;
        let read = format!("XREADGROUP GROUP workers gone COUNT {batch} STREAMS @stream >");
        perform(session, &single((1, 4), &read, Expect::Success, Jobs::Count(batches)))?;
        expect_count(session, "XGROUP DELCONSUMER @stream workers gone", batches * batch)
    })
}

pub fn remove_by_score(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 400, |_, session| {
        let count = stage.scale.count(300_000);
        let add = "ZADD @schedule {n} {value}";
        perform(session, &single((4, 32), add, Expect::Integer(1), Jobs::Count(count + 1)))?;
        expect_count(session, "ZREMRANGEBYSCORE @schedule (0 +inf", count)?;
        expect_count(session, "ZCARD @schedule", 1)
    })
}

pub fn huge_elements(stage: &Stage) -> Result<Vec<Figure>> {
    peak_of(stage, 20_000_000, |_, session| {
        perform(session, &push((2, 1), stage.scale.count(50)))?;
        perform(session, &pop((2, 1), Jobs::Outstanding))?;
        session.check_length("LLEN @queue")
    })
}

pub fn many_workers(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(SMALL_BUDGET, |server| {
        let mut session = session(server, 500_000, Order::Queue);
        perform(&mut session, &push((1, 4), stage.scale.count(2000)))?;
        let pops = pop((500, 1), Jobs::Outstanding);
        let wait = longest_wait(server, || perform(&mut session, &pops).map(drop))?;
        session.check_length("LLEN @queue")?;
        Ok(vec![wait, peak_rss(server)?.at_most(SMALL_RSS_MIB_MAX)])
    })
}

/// Fills a server of 1gb with small keys, all of which must outlast `shrink`.
fn with_large_budget(
    stage: &Stage,
    shrink: impl FnOnce(&mut Server, &mut Session) -> Result<Vec<Figure>>,
) -> Result<Vec<Figure>> {
    stage.on_server("1gb", |server| {
        let (mut session, keys) = (session(server, 100, Order::Any), stage.scale.count(3_000_000));
        let each_key = |command, expect| single((16, 32), command, expect, Jobs::Count(keys));
        perform(&mut session, &each_key("HSET @job:{n} data {value}", Expect::Integer(1)))?;
        let figures = shrink(server, &mut session)?;
        expect_count(&session, "DBSIZE", keys)?;
        perform(&mut session, &each_key("HGET @job:{n} data", Expect::VALUE))?;
        Ok(figures)
    })
}

pub fn smaller_start(stage: &Stage) -> Result<Vec<Figure>> {
    with_large_budget(stage, |server, session| {
        server.stop(Signal::KILL)?;
        server.reconfigure(Settings::new(stage.fsync, BUDGET));
        let time = server.start_cold(session, "HGET @job:0 data")?;
        server.settle()?;
        Ok(vec![Figure::new("first answer", time.as_secs_f64(), "s"), peak_rss(server)?])
    })
}

pub fn smaller_budget(stage: &Stage) -> Result<Vec<Figure>> {
    with_large_budget(stage, |server, session| {
        session.call(&format!("CONFIG SET maxmemory {BUDGET}"))?;
        let rss = || rss_bytes(server.pid());
        wait_for(Duration::from_secs(60), POLL, || Ok(rss()? <= RSS_MIB_MAX as u64 * MIB))?;
        Ok(vec![Figure::mib("RSS within 60 s", rss()?).at_most(RSS_MIB_MAX)])
    })
}

pub fn leases_on_a_full_disk(stage: &Stage) -> Result<Vec<Figure>> {
    let Some(mount) = stage.mount(600 * MIB)? else {
        return Ok(Vec::new());
    };
    let settings = Settings::new(stage.fsync, SMALL_BUDGET);
    let mut server = Server::start(stage.product, &settings, &mount.path)?;
    expire_leases(stage, &server).map_err(|error| server.explain(error))
}

fn expire_leases(stage: &Stage, server: &Server) -> Result<Vec<Figure>> {
    let mut session = session(server, 700, Order::Any);
    perform(&mut session, &fill(700, stage.scale.count(200_000)))?;
    let (count, lease) = (session.ledger.outstanding(), stage.scale.seconds(20.0));
    let claim = format!("QCLAIM 1 @queue LEFT LEASE {}", lease.as_millis().max(1000));
    perform(&mut session, &single((16, 32), &claim, Expect::Success, Jobs::Count(count)))?;

    // Whatever the store frees is taken at once, until well after the last lease has ended.
    let path = server.data.join("another-program");
    let (mut other, block) = (File::create(&path)?, vec![0; 64 << 10]);
    let mut take_all = || loop {
        match other.write_all(&block) {
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(false),
            outcome => outcome?,
        }
    };
    wait_for(lease + Duration::from_secs(5), POLL, &mut take_all)?;
    drop(other);
    std::fs::remove_file(path)?;

    let are_back = wait_for(PATIENCE, POLL, || Ok(session.check_length("LLEN @queue").is_ok()))?;
    ensure!(are_back, "the jobs do not return to their queue");
    perform(&mut session, &drain(700))?;
    Ok(vec![peak_rss(server)?.at_most(SMALL_RSS_MIB_MAX)])
}
