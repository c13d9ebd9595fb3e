//! Message brokers, each driven by its usual Rust client.

mod nats;
mod rabbitmq;

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::runtime::{Builder, Runtime};

pub use nats::measure as measure_nats;
pub use rabbitmq::measure as measure_rabbitmq;

use super::rates::{Cost, Load};
use crate::servers::Process;
use crate::system::{check_interrupt, pause};

const START_LIMIT: Duration = Duration::from_secs(120);

/// One connection to the node that leads the queue.
trait Producer {
    /// Sends all the jobs, and then waits until each is acknowledged.
    async fn push(&self, jobs: impl Iterator<Item = Vec<u8>>) -> Result<()>;
    /// How many jobs the queue has.
    async fn count(&self) -> Result<u64>;
}

/// One thread, as the load generator has.
fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// Tries something until the nodes are ready for it.
fn once_started<T>(
    runtime: &Runtime,
    nodes: &mut [Process],
    attempt: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let in_time = async { tokio::time::timeout(START_LIMIT / 10, attempt()).await? };
        let error = match runtime.block_on(in_time) {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error,
        };
        for node in nodes.iter_mut() {
            if node.has_ended()? || start.elapsed() > START_LIMIT {
                return Err(node.explain(error));
            }
        }
        pause(Duration::from_millis(200))?;
    }
}

fn drive<P: Producer>(
    runtime: &Runtime,
    nodes: &[Process],
    load: &Load,
    connect: impl AsyncFn() -> Result<P>,
) -> Result<Cost> {
    let ((connections, depth), pushed) = (load.shape, Cell::new(0));
    let producers = runtime.block_on(try_join_all((0..connections).map(|_| connect())))?;
    let job = |_| {
        let (stamp, body) = load.payloads.parts(pushed.replace(pushed.get() + 1));
        [&stamp, body].concat()
    };
    let cost = Load::measure(nodes, || {
        let (before, start) = (pushed.get(), Instant::now());
        runtime.block_on(try_join_all(producers.iter().map(async |producer| {
            while start.elapsed() < load.duration {
                producer.push((0..depth).map(job)).await?;
            }
            check_interrupt()
        })))?;
        Ok(pushed.get() - before)
    })?;
    let held = runtime.block_on(producers[0].count())?;
    ensure!(held == pushed.get(), "it holds {held} of {} jobs", pushed.get());
    Ok(cost)
}
