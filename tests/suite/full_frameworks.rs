//! The frameworks' own workers drain a full store and lose nothing, while a producer keeps trying.
//!
//! Each application in `tests/frameworks/full` has two commands. `produce` submits numbered jobs
//! until a file `stop` appears, and notes each in the file `accepted` or `refused`. `work` runs a
//! worker, whose jobs note themselves in `done`. Some jobs are scheduled, and some fail once.

use std::collections::BTreeSet;
use std::fs;

use forebay_tests::{Process, Server, wait_for, wait_until};
use tempfile::TempDir;

use crate::frameworks::command;

fn numbers(folder: &TempDir, name: &str) -> BTreeSet<u64> {
    let text = fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    whole_lines.map(|line| line.parse().unwrap()).collect()
}

/// Waits for as long as the worker gets on with `jobs`.
fn await_jobs(folder: &TempDir, worker: &mut Process, jobs: &BTreeSet<u64>) {
    let mut left = jobs.len();
    while left > 0 {
        left = wait_for(&format!("one of the last {left} jobs"), || {
            let log = worker.log();
            assert!(worker.exit_status().is_none() && !log.contains("is full"), "{log}");
            Some(jobs.difference(&numbers(folder, "done")).count()).filter(|&now| now < left)
        });
    }
}

fn drain(application: &str, flags: &str, job_bytes: &str, producers: u32) {
    let server = Server::with_flags(&format!("{flags} --maxmemory 64mb"));
    let folder = TempDir::new().unwrap();
    let start = |verb| {
        let mut command = command(&format!("full/{application}"), verb, &server, &folder);
        Process::spawn(command.env("JOB_BYTES", job_bytes).env("PRODUCERS", producers.to_string()))
    };
    let mut producer = start("produce");
    wait_until("the store to be full", || {
        assert_eq!(producer.exit_status(), None, "{}", producer.log());
        numbers(&folder, "refused").len() >= 20
    });
    let backlog = numbers(&folder, "accepted");
    assert!(backlog.len() >= 100, "only {} jobs fit", backlog.len());

    let mut worker = start("work");
    await_jobs(&folder, &mut worker, &backlog);
    fs::write(folder.path().join("stop"), "").unwrap();
    assert!(producer.wait().success(), "{}", producer.log());
    let accepted = numbers(&folder, "accepted");
    assert!(accepted.len() > backlog.len(), "the producer never got the room that was freed");
    await_jobs(&folder, &mut worker, &accepted);
    assert_eq!(numbers(&folder, "done"), accepted);
}

macro_rules! test_framework {
    ($name:ident, $application:literal) => {
        mod $name {
            #[test]
            fn drains_small_jobs() {
                super::drain($application, "--maxdisk 1500kb", "100", 1);
            }

            #[test]
            fn drains_jobs_of_up_to_a_megabyte() {
                let job_bytes = "100,100000,4000,1000000,20000,100000";
                super::drain($application, "--maxdisk 48mb", job_bytes, 1);
            }
        }
    };
}

test_framework!(celery, "celery_app.py");
test_framework!(rq, "rq_app.py");
test_framework!(bullmq, "bullmq_app.js");
test_framework!(sidekiq, "sidekiq_app.rb");

#[test]
fn celery_retries_beside_many_producers_that_connect_for_each_job() {
    drain("celery_app.py", "--maxdisk 24mb", "60000", 24);
}
