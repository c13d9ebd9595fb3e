//! A server process on loopback, with a data folder of its own. Both go when it is dropped.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use super::process::{PATIENCE, POLL};
use super::{Process, Product, Settings, free_addresses};
use crate::load::{Ledger, Payloads, Session};
use crate::resp::{Client, Endpoint};
use crate::system::{self, wait_for};

pub struct Server {
    product: Product,
    settings: Settings,
    process: Process,
    pub endpoint: Endpoint,
    pub data: PathBuf,
    /// The highest RSS of the processes before this one.
    earlier_peak_bytes: u64,
    _folder: TempDir,
}

impl Server {
    /// Starts a server with an empty store under `parent`, and waits until it answers.
    pub fn start(product: &Product, settings: &Settings, parent: &Path) -> Result<Self> {
        let folder = system::scratch_folder(parent)?;
        let data = folder.path().to_owned();
        let (process, endpoint) = spawn(product, settings, &data)?;
        let (product, settings) = (product.clone(), settings.clone());
        let mut server = Self {
            product,
            settings,
            process,
            endpoint,
            data,
            earlier_peak_bytes: 0,
            _folder: folder,
        };
        server.await_answer().map_err(|error| server.explain(error))?;
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn session(&self, payloads: Payloads, ledger: Ledger) -> Session {
        Session::new(self.endpoint.clone(), "b:", payloads, ledger)
    }

    /// The highest RSS since the first start.
    pub fn peak_rss_bytes(&self) -> Result<u64> {
        Ok(self.earlier_peak_bytes.max(system::peak_rss_bytes(self.pid())?))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Ends the server by `signal`. Its data stays.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.earlier_peak_bytes = self.peak_rss_bytes()?;
        self.process.stop(signal)
    }

    /// Has the stopped server start with other settings, and with no peak of RSS so far.
    pub fn reconfigure(&mut self, settings: Settings) {
        (self.settings, self.earlier_peak_bytes) = (settings, 0);
    }

    /// Starts the stopped server with nothing in the page cache, and points `session` at it.
    /// Returns the time from that start to the answer to `first_command`.
    pub fn start_cold(&mut self, session: &mut Session, first_command: &str) -> Result<Duration> {
        system::evict(&self.data)?;

        let start = Instant::now();
        (self.process, self.endpoint) = spawn(&self.product, &self.settings, &self.data)?;
        self.await_answer()?;
        session.endpoint = self.endpoint.clone();
        session.call(first_command)?;
        Ok(start.elapsed())
    }

    /// Waits a little for background work, such as a log rewrite or a compaction, to end.
    pub fn settle(&self) -> Result<()> {
        let mut client = Client::connect(&self.endpoint)?;
        let mut cpu_before = f64::NEG_INFINITY;
        wait_for(Duration::from_secs(5), Duration::from_millis(100), || {
            let cpu = system::cpu_seconds(self.pid())?;
            let is_idle = cpu - std::mem::replace(&mut cpu_before, cpu) < 0.015;
            Ok(is_idle && client.info("aof_rewrite_in_progress")?.as_deref() != Some("1"))
        })?;
        Ok(())
    }

    /// Adds the end of the log to `error` if the server has died.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        self.process.explain(error)
    }

    fn await_answer(&mut self) -> Result<()> {
        let mut client = None;
        wait_for(PATIENCE, POLL, || {
            ensure!(!self.process.has_ended()?, "the server did not start");
            // Redis refuses even the PING of a connection until it has loaded its data.
            client = Client::connect(&self.endpoint).ok();
            Ok(client.is_some())
        })?;
        let pid = client.context("the server does not answer")?.info("process_id")?;
        let is_ours = pid.is_none_or(|pid| pid == self.pid().to_string());
        ensure!(is_ours, "another server took port {}", self.endpoint.address.port());
        Ok(())
    }
}

fn spawn(product: &Product, settings: &Settings, data: &Path) -> Result<(Process, Endpoint)> {
    let [address] = free_addresses()?;
    let process =
        Process::spawn(&product.name, &mut product.command(settings, address.port(), data))?;
    let endpoint = Endpoint { address, password: None, pid: Some(process.id()) };
    Ok((process, endpoint))
}
