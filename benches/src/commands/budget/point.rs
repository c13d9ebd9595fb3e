//! One backlog under one configuration.

use std::path::Path;

use anyhow::Result;
use rustix::process::Signal;
use serde::Serialize;

use crate::catalog::lists::{fill, pop, push};
use crate::commands::sample::Sample;
use crate::load::{Jobs, Ledger, Order, Payloads};
use crate::options::format_bytes;
use crate::report::{format_number, median};
use crate::servers::{Product, Server, Settings};
use crate::system::{MIB, cached_bytes, disk_bytes, written_bytes};

pub struct Backlog {
    pub name: String,
    pub payloads: Payloads,
    pub jobs: u64,
}

impl Backlog {
    pub fn new(payloads: Payloads, bytes: u64) -> Self {
        let size = payloads.mean_bytes() as u64;
        let name = format!("{} MiB of {}", format_number(mib(bytes)), format_bytes(size));
        Self { name, payloads, jobs: bytes.div_ceil(size).max(1) }
    }
}

#[derive(Serialize)]
pub struct Point {
    /// Of the swept flag.
    pub value: String,
    pub rounds: Vec<Reading>,
}

#[derive(Default, Serialize)]
pub struct Reading {
    pub push: Sample,
    pub drain: Sample,
    pub peak_rss_bytes: u64,
    /// This and the disk are read with the whole backlog in the store.
    pub page_cache_bytes: Option<u64>,
    pub disk_bytes: u64,
    /// Over the push and the drain.
    pub written_per_byte_pushed: f64,
    pub restart_seconds: f64,
}

/// A column of the table and a panel of the plots.
pub struct Metric {
    pub title: &'static str,
    /// Whether backlogs differ in it by orders of magnitude.
    pub logarithmic: bool,
    read: fn(&Reading) -> Option<f64>,
}

const fn metric(
    title: &'static str,
    logarithmic: bool,
    read: fn(&Reading) -> Option<f64>,
) -> Metric {
    Metric { title, logarithmic, read }
}

pub const PEAK_RSS: Metric =
    metric("peak RSS MiB", false, |reading| Some(mib(reading.peak_rss_bytes)));
pub const DISK: Metric = metric("disk MiB", false, |reading| Some(mib(reading.disk_bytes)));
/// The rate at which jobs get both in and out.
pub const SPEED: Metric = metric("jobs/s", true, |reading| {
    Some((reading.push.jobs_per_second.recip() + reading.drain.jobs_per_second.recip()).recip())
});
pub const METRICS: [Metric; 9] = [
    metric("push jobs/s", true, |reading| Some(reading.push.jobs_per_second)),
    metric("drain jobs/s", true, |reading| Some(reading.drain.jobs_per_second)),
    metric("restart ms", false, |reading| Some(1e3 * reading.restart_seconds)),
    metric("push p99 ms", false, |reading| Some(reading.push.p99_ms)),
    metric("drain p99 ms", false, |reading| Some(reading.drain.p99_ms)),
    metric("written per byte", false, |reading| Some(reading.written_per_byte_pushed)),
    PEAK_RSS,
    metric("page cache MiB", false, |reading| reading.page_cache_bytes.map(mib)),
    DISK,
];

fn mib(bytes: u64) -> f64 {
    bytes as f64 / MIB as f64
}

impl Point {
    pub fn measure(
        value: &str,
        product: &Product,
        settings: &Settings,
        parent: &Path,
        backlog: &Backlog,
        rounds: usize,
    ) -> Result<Self> {
        let rounds = (0..rounds).map(|_| {
            let mut server = Server::start(product, settings, parent)?;
            take_reading(&mut server, backlog).map_err(|error| server.explain(error))
        });
        Ok(Self { value: value.to_owned(), rounds: rounds.collect::<Result<_>>()? })
    }

    pub fn median(&self, metric: &Metric) -> Option<f64> {
        median(self.rounds.iter().filter_map(metric.read))
    }
}

fn take_reading(server: &mut Server, Backlog { payloads, jobs, .. }: &Backlog) -> Result<Reading> {
    let size = payloads.mean_bytes();
    // About a mebibyte in flight, so that the clients' buffers do not take the budget.
    let in_flight = (MIB as usize / size).clamp(2, 512);
    let shape = (in_flight.min(16), in_flight.div_ceil(16));
    let mut session = server.session(payloads.clone(), Ledger::new(shape.0, Order::Queue));

    server.settle()?;
    let written_before = written_bytes(server.pid())?;
    let pushed = session.run(&push(shape, *jobs))?;
    let (disk_bytes, page_cache_bytes) = (disk_bytes(&server.data)?, cached_bytes(&server.data)?);
    let drained = session.run(&pop(shape, Jobs::Outstanding))?;
    let written = written_bytes(server.pid())? - written_before;

    // The restart gets a backlog of its own: it would have emptied the RAM whose worth the drain shows.
    session.run(&fill(size, *jobs))?;
    server.stop(Signal::KILL)?;
    let restart = server.start_cold(&mut session, "LINDEX @queue 0")?;
    session.check_length("LLEN @queue")?;
    Ok(Reading {
        push: (&pushed).into(),
        drain: (&drained).into(),
        peak_rss_bytes: server.peak_rss_bytes()?,
        page_cache_bytes,
        disk_bytes,
        written_per_byte_pushed: written as f64 / (jobs * size as u64) as f64,
        restart_seconds: restart.as_secs_f64(),
    })
}
