//! What a client with a small queue feels of the work that others cause.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::disk::Striped;
use super::stage::{BUDGET, Stage, await_shrinking, crash, perform, session};
use crate::catalog::lists::{churn, fill, single};
use crate::load::{Expect, Jobs, Measurement, Order, Phase, Pick, Session};
use crate::report::Figure;
use crate::resp::Client;
use crate::servers::Server;
use crate::system::{MIB, pause};

/// How long each state is watched at least.
fn window(stage: &Stage) -> Duration {
    stage.scale.seconds(4.0).max(Duration::from_millis(200))
}

/// Measures a queue with 1,000 jobs a second for as long as `activity` takes.
fn probe(server: &Server, activity: impl FnOnce() -> Result<()>) -> Result<Measurement> {
    watch(server, &neighbour(8).at_rate(1000.0), activity)
}

fn neighbour(connections: usize) -> Phase {
    churn((connections, 1), "@neighbour", Jobs::Count(u64::MAX))
}

fn watch(
    server: &Server,
    phase: &Phase,
    activity: impl FnOnce() -> Result<()>,
) -> Result<Measurement> {
    let (mut session, stop) = (session(server, 100, Order::Queue), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let prober = scope.spawn(|| session.run_until(phase, &stop));
        // Let it connect, so that it sees the activity's first moment.
        let outcome = pause(Duration::from_millis(20)).and_then(|()| activity());
        stop.store(true, Ordering::Relaxed);
        let measured = prober.join().map_err(|_| anyhow!("the second client panicked"))?;
        outcome.and(measured)
    })
}

pub fn longest_wait(server: &Server, activity: impl FnOnce() -> Result<()>) -> Result<Figure> {
    // At a fixed rate, short waits on a busy server would add up to a long delay.
    let wait_ms = watch(server, &neighbour(1), activity)?.latency_ms(100.0);
    Ok(Figure::new("second client's longest wait", wait_ms, "ms").at_most(50.0))
}

fn contrast(without: &Measurement, during: &Measurement) -> Vec<Figure> {
    vec![
        Figure::new("p99 without", without.latency_ms(99.0), "ms"),
        Figure::new("p99 during", during.latency_ms(99.0), "ms"),
        Figure::new("longest wait during", during.latency_ms(100.0), "ms"),
        Figure::new("watched for", during.usage.seconds, "s"),
        Figure::new(
            "p99 during to without",
            during.latency_ms(99.0) / without.latency_ms(99.0),
            "x",
        )
        .at_most(2.0),
    ]
}

/// Probes the settled server, and then again during `activity`.
fn disturb(
    stage: &Stage,
    server: &Server,
    activity: impl FnOnce() -> Result<()>,
) -> Result<Vec<Figure>> {
    server.settle()?;
    let without = probe(server, || pause(window(stage)))?;
    Ok(contrast(&without, &probe(server, activity)?))
}

/// Repeats `step` until the window is over.
fn repeat(stage: &Stage, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < window(stage) {
        step()?;
    }
    Ok(())
}

pub fn checkpoints(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Any);
        let lists = stage.scale.count(100_000);
        let push = |shape, count| {
            single(shape, "RPUSH @queue:{n} {new} {new}", Expect::Success, Jobs::Count(count))
        };
        perform(&mut session, &push((16, 32), lists))?;
        session.call("SAVE")?;
        server.settle()?;

        // A third client writes in both states, so that each checkpoint has something to save.
        let writes = push((8, 1), 1000).picking(Pick::Below(lists)).at_rate(2000.0);
        let mut watch = |command| {
            probe(server, || {
                repeat(stage, || session.run(&writes).and_then(|_| session.call(command)).map(drop))
            })
        };
        Ok(contrast(&watch("PING")?, &watch("SAVE")?))
    })
}

pub fn compaction(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let store = Striped::fill(stage, server)?;
        disturb(stage, server, || delete_queue(server, &store.session, store.bound_bytes()))
    })
}

pub fn huge_delete(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Queue);
        perform(&mut session, &fill(100, stage.scale.count(20_000_000)))?;
        disturb(stage, server, || delete_queue(server, &session, 128 * MIB))
    })
}

/// Deletes `@queue` and waits for its space to come back.
fn delete_queue(server: &Server, session: &Session, bound_bytes: u64) -> Result<()> {
    session.call("DEL @queue")?;
    // Long enough for a percentile, however soon the work is done.
    pause(Duration::from_secs(1))?;
    await_shrinking(server, bound_bytes, Duration::from_secs(30)).map(drop)
}

pub fn cold_remove(stage: &Stage) -> Result<Vec<Figure>> {
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 100, Order::Queue);
        perform(&mut session, &fill(100, stage.scale.count(5_000_000)))?;
        crash(server, &mut session, "PING")?;
        disturb(stage, server, || repeat(stage, || session.call("LREM @queue 0 absent").map(drop)))
    })
}

pub fn stalled_clients(stage: &Stage) -> Result<Vec<Figure>> {
    let large_value = b"*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n$16000000\r\n";
    let unfinished: [&[u8]; 6] = [
        b"*3\r\n$5\r\nRPUSH\r\n$1\r\nq\r\n$100\r\nhalf",
        &[&large_value[..], &vec![b'x'; MIB as usize]].concat(),
        b"*1000000\r\n$5\r\nRPUSH\r\n",
        b"*1\r\n$500000000\r\n",
        b"*2\r\n$-7\r\nnonsense\r\n",
        &[b'x'; 60_000],
    ];
    stage.on_server(BUDGET, |server| {
        let mut session = session(server, 1 << 10, Order::Queue);
        perform(&mut session, &fill(1 << 10, stage.scale.count(500 << 10)))?;
        let mut sockets = Vec::new();
        let during = probe(server, || {
            for _ in 0..8 {
                let mut reader = Client::connect(&server.endpoint)?;
                reader.send(&["LRANGE", &session.expand("@queue"), "0", "-1"])?;
                sockets.push(reader.into_socket());
            }
            for request in unfinished.iter().cycle().take(600) {
                let mut socket = Client::connect(&server.endpoint)?.into_socket();
                socket.set_write_timeout(Some(Duration::from_millis(50)))?;
                // The server is entitled to hang up on these, or to stop reading them.
                let _ = socket.write_all(request);
                sockets.push(socket);
            }
            pause(window(stage))
        })?;
        Ok(vec![
            Figure::mib("peak RSS", server.peak_rss_bytes()?).at_most(128.0),
            Figure::new("second client's p99", during.latency_ms(99.0), "ms"),
            Figure::new("second client's longest wait", during.latency_ms(100.0), "ms")
                .at_most(100.0),
        ])
    })
}
