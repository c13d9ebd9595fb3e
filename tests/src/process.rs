//! Child processes that end with the test that started them.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::wait_for;

const LOG_LINES_SHOWN: usize = 60;
/// What the daemon takes a debug build to have resident of its code and libraries.
const RELEASE_CODE_BYTES: u64 = 11 << 20;

/// Runs a command to its end and returns what it printed. The command must succeed.
#[track_caller]
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?} ended with {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

/// A background process whose output is captured. Dropping it kills it and its children.
pub struct Process {
    child: Child,
    description: String,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command` in a process group of its own.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log file");
        let output = || log.as_file().try_clone().expect("a handle to the log");
        let child = command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { child, description: format!("{command:?}"), log }
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything written so far to standard output and standard error.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.log.path()).expect("the log is readable");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Sends a signal to the process alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process exists");
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the process is our child")
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.exit_status())
    }

    /// Ends the process and its children as `kill -9` does.
    pub fn kill(&mut self) {
        if self.exit_status().is_none() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL)
                .expect("the process leads its group");
            self.child.wait().expect("the process is our child");
        }
    }

    /// The most memory that the process has had resident. The code of a debug build is several times
    /// that of a release, so only as much of it counts.
    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    /// The memory that the process has resident now, counted like its peak.
    pub fn resident_bytes(&self) -> u64 {
        self.memory_bytes("VmRSS:")
    }

    fn memory_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()));
        let status = status.expect("the process is running");
        let bytes = |field: &str| {
            let number = status.lines().find_map(|line| line.strip_prefix(field));
            let number = number.and_then(|number| number.strip_suffix("kB")?.trim().parse().ok());
            number.map(|kibibytes: u64| kibibytes * 1024).expect("the kernel reports the field")
        };
        let excess = bytes("RssFile:").saturating_sub(RELEASE_CODE_BYTES);
        bytes(field) - if cfg!(debug_assertions) { excess } else { 0 }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- log of {}\n{}", self.description, tail.join("\n"));
        }
    }
}
