//! A running application, and what its output says of its jobs.
//!
//! For each of its queues an application sends jobs with rising numbers, and prints
//! `sent QUEUE NUMBER` once the server has acknowledged one and `done QUEUE NUMBER` once it has run.
//! It keeps a backlog on the server. When the file `enough` appears it sends no more, and prints
//! `closed QUEUE producer`.
//!
//! Unlike in `frameworks.rs`, commands are in flight when the server dies. So a job may run twice,
//! and each test says what its way of fetching may lose.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use forebay_tests::{Process, wait_until};
use tempfile::TempDir;

use super::deployment::Deployment;

/// How many jobs show that a queue is working.
const SOME_JOBS: usize = 10;

pub struct Application {
    pub process: Process,
    queues: &'static [&'static str],
    folder: TempDir,
}

impl Application {
    /// Starts the application, and waits until all its queues are working.
    pub fn start(
        command: &mut Command,
        deployment: &Deployment,
        queues: &'static [&'static str],
    ) -> Self {
        let folder = TempDir::new().unwrap();
        deployment.announce(command);
        let process = Process::spawn(command.current_dir(&folder));
        let mut application = Self { process, queues, folder };
        application.wait_for_new_jobs();
        application
    }

    /// Waits until each queue has done some jobs that were sent after this call.
    pub fn wait_for_new_jobs(&mut self) {
        let before = self.process.log();
        for queue in self.queues {
            // The job after the last one printed may have been sent already.
            let first_new = jobs(&before, "sent", queue).last().map_or(0, |last| last + 2);
            self.wait_for_log(&format!("new jobs of '{queue}' to be done"), |log| {
                jobs(log, "done", queue).range(first_new..).count() >= SOME_JOBS
            });
        }
    }

    pub fn stop_producing(&mut self) {
        fs::write(self.folder.path().join("enough"), "").unwrap();
        for queue in self.queues {
            self.wait_for_line(&format!("closed {queue} producer"));
        }
    }

    /// Waits until the acknowledged jobs that have not run are only such as `may_remain` allows.
    pub fn drain(&mut self, queue: &str, mut may_remain: impl FnMut(&[u64]) -> bool) {
        let mut shown = Vec::new();
        self.wait_for_log(&format!("the acknowledged jobs of '{queue}' to be done"), |log| {
            let left = Vec::from_iter(&jobs(log, "sent", queue) - &jobs(log, "done", queue));
            if left != shown {
                println!("left in '{queue}': {left:?}");
                shown.clone_from(&left);
            }
            may_remain(&left)
        });
    }

    /// The number of the job that was acknowledged last.
    pub fn last_sent(&self, queue: &str) -> u64 {
        jobs(&self.process.log(), "sent", queue).pop_last().unwrap()
    }

    pub fn wait_for_line(&mut self, line: &str) {
        self.wait_for_log(line, |log| log.lines().any(|it| it == line));
    }

    fn wait_for_log(&mut self, what: &str, mut condition: impl FnMut(&str) -> bool) {
        wait_until(what, || {
            assert_eq!(self.process.exit_status(), None);
            condition(&self.process.log())
        });
    }
}

fn jobs(log: &str, event: &str, queue: &str) -> BTreeSet<u64> {
    let prefix = format!("{event} {queue} ");
    // The last line may be only partly written.
    let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    lines.filter_map(|line| line.strip_prefix(&prefix)?.parse().ok()).collect()
}
