//! A server process on loopback, with a data folder of its own. Both go when it is dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::{Product, Settings};
use crate::load::{Ledger, Payloads, Session};
use crate::resp::{Client, Endpoint};
use crate::system::{self, wait_for};

const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(1);

pub struct Server {
    product: Product,
    settings: Settings,
    child: Child,
    pub endpoint: Endpoint,
    pub data: PathBuf,
    log: tempfile::NamedTempFile,
    /// The highest RSS of the processes before this one.
    earlier_peak_bytes: u64,
    is_stopped: bool,
    _folder: TempDir,
}

impl Server {
    /// Starts a server with an empty store under `parent`, and waits until it answers.
    pub fn start(product: &Product, settings: &Settings, parent: &Path) -> Result<Self> {
        let folder = system::scratch_folder(parent)?;
        let data = folder.path().to_owned();
        // Apart from the data, whose filesystem may be filled.
        let log = tempfile::NamedTempFile::new()?;
        let (child, endpoint) = spawn(product, settings, &data, log.as_file())?;
        let (product, settings) = (product.clone(), settings.clone());
        let mut server = Self {
            product,
            settings,
            child,
            endpoint,
            data,
            log,
            earlier_peak_bytes: 0,
            is_stopped: false,
            _folder: folder,
        };
        server.await_answer().map_err(|error| server.explain(error))?;
        Ok(server)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn session(&self, payloads: Payloads, ledger: Ledger) -> Session {
        Session::new(self.endpoint.clone(), "b:", payloads, ledger)
    }

    /// The highest RSS since the first start.
    pub fn peak_rss_bytes(&self) -> Result<u64> {
        Ok(self.earlier_peak_bytes.max(system::peak_rss_bytes(self.pid())?))
    }

    /// Signals the server and its children, such as the one in which Redis rewrites its log.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    /// Ends the server by `signal`. Its data stays.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.earlier_peak_bytes = self.peak_rss_bytes()?;
        self.signal(signal)?;
        let ended = wait_for(PATIENCE, POLL, || Ok(self.child.try_wait()?.is_some()))?;
        ensure!(ended, "{} does not stop", self.product.name);
        self.is_stopped = true;
        Ok(())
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
        (self.child, self.endpoint) =
            spawn(&self.product, &self.settings, &self.data, self.log.as_file())?;
        self.is_stopped = false;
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
        if self.is_stopped {
            return error;
        }
        let grace = Duration::from_millis(100);
        let _ = wait_for(grace, POLL, || Ok(self.child.try_wait()?.is_some()));
        let Ok(Some(status)) = self.child.try_wait() else {
            return error;
        };
        let log = fs::read(self.log.path()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(8)..].join("\n");
        anyhow!("{error:#}; {} ended with {status}:\n{tail}", self.product.name)
    }

    fn await_answer(&mut self) -> Result<()> {
        let mut client = None;
        wait_for(PATIENCE, POLL, || {
            ensure!(self.child.try_wait()?.is_none(), "the server did not start");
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

fn spawn(
    product: &Product,
    settings: &Settings,
    data: &Path,
    log: &File,
) -> Result<(Child, Endpoint)> {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let mut command = product.command(settings, address.port(), data);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).process_group(0);
    let child =
        command.spawn().with_context(|| format!("cannot run {}", product.binary.display()))?;
    let endpoint = Endpoint { address, password: None, pid: Some(child.id()) };
    Ok((child, endpoint))
}

impl Drop for Server {
    fn drop(&mut self) {
        // Once the child is reaped, its ID may belong to someone else.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
