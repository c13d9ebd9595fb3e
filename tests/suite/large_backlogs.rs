//! Frameworks that make a key for each job work off a backlog ten times what fits in RAM.
//!
//! Each application in `tests/frameworks/backlog` has two commands. `submit` enqueues numbered jobs.
//! `work` runs a worker until all are done, and each prints its number if its data is intact.

use forebay_tests::{Process, Server, wait_for};
use tempfile::TempDir;

use crate::frameworks::command;

const BUDGET_BYTES: u64 = 1 << 20;
const JOB_COUNT: u64 = 1280;

/// Waits for as long as the number of keys changes, and returns what the program printed.
fn run(application: &str, verb: &str, server: &Server) -> String {
    let folder = TempDir::new().unwrap();
    let mut command = command(&format!("backlog/{application}"), verb, server, &folder);
    command.env("JOB_COUNT", JOB_COUNT.to_string());
    command.env("JOB_BYTES", (10 * BUDGET_BYTES / JOB_COUNT).to_string());
    let (mut process, mut client) = (Process::spawn(&mut command), server.client());
    while process.exit_status().is_none() {
        let keys = client.run("DBSIZE").integer();
        wait_for(&format!("{verb} to get on from {keys} keys"), || {
            let has_moved = client.run("DBSIZE").integer().abs_diff(keys) >= 20;
            (has_moved || process.exit_status().is_some()).then_some(())
        });
    }
    assert!(process.wait().success(), "{}", process.log());
    process.log()
}

fn fill_crash_drain(application: &str) {
    let mut server = Server::with_flags(&format!("--maxmemory {BUDGET_BYTES}"));
    assert_eq!(run(application, "submit", &server), "");
    let on_disk = server.client().info_number("keys_on_disk");
    assert!(on_disk >= JOB_COUNT / 10 * 9, "only {on_disk} keys have left RAM");
    server.crash_and_restart();

    let log = run(application, "work", &server);
    let number = |line: &str| line.parse().unwrap_or_else(|_| panic!("the worker said: {line}"));
    let mut done: Vec<u64> = log.lines().map(number).collect();
    done.sort_unstable();
    assert_eq!(done, Vec::from_iter(0..JOB_COUNT));
    let keys = server.client().run("DBSIZE").integer();
    assert!(keys < 10, "{keys} keys are left");
}

#[test]
fn bullmq() {
    fill_crash_drain("bullmq_app.js");
}

#[test]
fn rq() {
    fill_crash_drain("rq_app.py");
}
