//! A program that runs in a process group of its own, which is killed when it is dropped.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use crate::system::wait_for;

pub const PATIENCE: Duration = Duration::from_secs(600);
pub const POLL: Duration = Duration::from_millis(1);

/// Addresses on loopback that differ, and that nothing listens on now.
pub fn free_addresses<const N: usize>() -> Result<[SocketAddr; N]> {
    let listeners = (0..N).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let listeners = listeners.collect::<Result<Vec<_>, _>>()?;
    let addresses = listeners.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    Ok(std::array::from_fn(|index| addresses[index]))
}

pub struct Process {
    name: String,
    child: Child,
    /// Apart from the data, whose filesystem may be filled.
    log: NamedTempFile,
    is_stopped: bool,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let output = || log.as_file().try_clone();
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?).process_group(0);
        let child = command.spawn();
        let child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { name: name.into(), child, log, is_stopped: false })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Signals it and its children, such as the one in which Redis rewrites its log.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process_group(Pid::from_child(&self.child), signal)?)
    }

    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        self.signal(signal)?;
        ensure!(wait_for(PATIENCE, POLL, || self.has_ended())?, "{} does not stop", self.name);
        self.is_stopped = true;
        Ok(())
    }

    /// Adds the end of the log to `error` if the program has died.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        if self.is_stopped {
            return error;
        }
        let _ = wait_for(Duration::from_millis(100), POLL, || self.has_ended());
        let Ok(Some(status)) = self.child.try_wait() else {
            return error;
        };
        let log = fs::read(self.log.path()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(8)..].join("\n");
        anyhow!("{error:#}; {} ended with {status}:\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child is reaped, its ID may belong to someone else.
        if matches!(self.has_ended(), Ok(false)) {
            let _ = self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
