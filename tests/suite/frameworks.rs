//! Real job frameworks run their jobs to the end, with nothing changed but the URL.
//!
//! Each application in `tests/frameworks` has three commands. `submit` enqueues jobs of every kind.
//! `work` runs a worker with one slot. `report` waits until all jobs have ended, and prints their
//! outcomes as the framework sees them.
//!
//! One job, the gate, holds the worker until the test lets it go on. At that moment some jobs are
//! done, one is running and others wait, and that is when the server is killed. No pop is in flight
//! then: a framework that fetches with BRPOP loses the job whose reply is lost, on any server.

use std::fs;
use std::process::Command;

use forebay_tests::{
    Group, Process, Relay, Server, binary, peer, repository, stdout_of, wait_until, words,
};
use tempfile::TempDir;

use crate::following::cutover::cutover;
use crate::following::{follower, source};
use crate::tool::sample::Contents;

struct Framework {
    application: &'static str,
    report: &'static [&'static str],
}

const CELERY: Framework = Framework {
    application: "celery_app.py",
    report: &[
        "result: 144",
        "chord: 285",
        "countdown: True",
        "retries: 2",
        "failure: ValueError('no luck')",
        "late ack: 'redelivered'",
        "large: True",
        "remote control: answered",
    ],
};

const RQ: Framework = Framework {
    application: "rq_app.py",
    report: &[
        "result: 144",
        "large: 100000",
        "retries: 3",
        "dependent: 145",
        "scheduled: True",
        "failure: ValueError: no luck",
        "left: 0",
        "workers: 1",
    ],
};

const BULLMQ: Framework = Framework {
    application: "bullmq_app.js",
    report: &[
        "result: 144",
        "flow: 14",
        "delay: true",
        "retries: 2",
        "failure: no luck after 2",
        "large: true",
        "order: priority-1,priority-3,priority-5",
        "progress events: 4",
        "completed: 12, left: 0",
        "workers: 1",
    ],
};

const SIDEKIQ: Framework = Framework {
    application: "sidekiq_app.rb",
    report: &[
        "large: 200000",
        "result: 12",
        "retries: 2",
        "scheduled: true",
        "dead: no luck",
        "left: 0",
        "workers: 1",
    ],
};

/// Runs an application in `folder`.
pub fn command(application: &str, verb: &str, server: &Server, folder: &TempDir) -> Command {
    let mut command = match application.rsplit_once('.') {
        Some((_, "py")) => Command::new(peer("python/bin/python")),
        Some((_, "js")) => Command::new("node"),
        _ => Command::new("ruby"),
    };
    command
        .arg(repository().join("tests/frameworks").join(application))
        .arg(verb)
        .current_dir(folder)
        .env("REDIS_URL", server.url())
        .env("NODE_PATH", peer("node/node_modules"))
        // The colon keeps the system's gems on the path.
        .env("GEM_PATH", format!("{}:", peer("gems").display()));
    command
}

impl Framework {
    fn submit(&self, server: &Server) {
        stdout_of(&mut command(self.application, "submit", server, &TempDir::new().unwrap()));
    }

    fn finish(&self, server: &mut Server, at_the_gate: fn(&mut Server)) {
        let folder = TempDir::new().unwrap();
        let commands =
            ["work", "report"].map(|verb| command(self.application, verb, server, &folder));
        self.work_and_report(commands, &folder, || at_the_gate(server));
    }

    fn work_and_report(
        &self,
        [mut work, mut report]: [Command; 2],
        folder: &TempDir,
        at_the_gate: impl FnOnce(),
    ) {
        let mut worker = Process::spawn(&mut work);
        wait_until("the worker to reach the gate", || {
            assert_eq!(worker.exit_status(), None);
            folder.path().join("gate-reached").exists()
        });
        at_the_gate();
        fs::write(folder.path().join("gate-open"), "").unwrap();

        let mut report = Process::spawn(&mut report);
        assert!(report.wait().success());
        assert_eq!(report.log().lines().collect::<Vec<_>>(), self.report);
    }

    fn run(&self, at_the_gate: fn(&mut Server)) {
        let mut server = Server::start();
        self.submit(&server);
        self.finish(&mut server, at_the_gate);
    }

    /// The leader is killed for good at the gate. The application knows the URL of one follower, or
    /// else all members as Sentinels.
    fn run_across_a_failover(&self, uses_sentinel: bool) {
        let (mut group, folder) = (Group::start(""), TempDir::new().unwrap());
        let leader = group.leader();
        let ports =
            Vec::from_iter((0..3).map(|it| group.sentinel_port((leader + it) % 3).to_string()));
        let [mut submit, work, report] = ["submit", "work", "report"].map(|verb| {
            let mut command = command(self.application, verb, &group[(leader + 1) % 3], &folder);
            if uses_sentinel {
                command.env("SENTINEL_PORTS", ports.join(",")).env("REDIS_URL", "redis://mymaster");
            }
            command
        });
        stdout_of(&mut submit);
        self.work_and_report([work, report], &folder, || {
            group[leader].kill();
            group.leader();
        });
    }

    /// The application starts on Redis. At the gate forebay takes over, and gets Redis's address.
    fn run_across_a_cutover(&self) {
        let (old, folder) = (source("redis", ""), TempDir::new().unwrap());
        let (new, relay) = (follower(old.port(), ""), Relay::to(old.port()));
        let [mut submit, work, report] = ["submit", "work", "report"].map(|verb| {
            let mut command = command(self.application, verb, &old, &folder);
            command.env("REDIS_URL", format!("redis://127.0.0.1:{}", relay.port()));
            command
        });
        stdout_of(&mut submit);
        let take_over = || {
            stdout_of(&mut cutover(old.port(), new.port()));
            // A key may expire between the two readings.
            wait_until("the same data", || {
                let difference = Contents::replicated_by(&old).difference(&new);
                difference.inspect(|difference| eprintln!("{difference}")).is_none()
            });
        };
        self.work_and_report([work, report], &folder, || {
            relay.repoint_after(take_over, new.port())
        });
    }

    fn run_after(&self, move_data: fn(&Server) -> Server) {
        let redis = Server::redis();
        self.submit(&redis);
        self.finish(&mut move_data(&redis), |_| {});
    }
}

fn import_a_dump(redis: &Server) -> Server {
    redis.client().check("SAVE", "OK");
    let mut server = Server::stopped("");
    let mut tool = Command::new(binary("forebay-tool"));
    stdout_of(tool.arg("import").arg(&server.dir).arg(redis.dir.join("dump.rdb")));
    server.launch();
    server
}

fn migrate(redis: &Server) -> Server {
    let (server, mut client) = (Server::start(), redis.client());
    let mut command =
        words(&format!(r#"MIGRATE 127.0.0.1 {} "" 0 60000 COPY REPLACE KEYS"#, server.port()));
    let keys = client.run("KEYS *");
    command.extend(keys.items().iter().map(|key| key.bytes().to_vec()));
    assert_eq!(client.call(&command).to_string(), "OK");
    server
}

macro_rules! test_framework {
    ($name:ident, $framework:ident, $move_data:ident) => {
        mod $name {
            use super::*;

            #[test]
            fn runs_its_jobs() {
                $framework.run(|_| {});
            }

            #[test]
            fn runs_its_jobs_across_a_crash() {
                $framework.run(Server::crash_and_restart);
            }

            #[test]
            fn runs_its_jobs_across_a_failover() {
                $framework.run_across_a_failover(false);
            }

            #[test]
            fn runs_its_jobs_across_a_failover_through_sentinel() {
                $framework.run_across_a_failover(true);
            }

            #[test]
            fn runs_its_jobs_across_a_cutover_from_redis() {
                $framework.run_across_a_cutover();
            }

            #[test]
            fn runs_jobs_that_were_moved_from_redis() {
                $framework.run_after($move_data);
            }
        }
    };
}

test_framework!(celery, CELERY, import_a_dump);
test_framework!(rq, RQ, migrate);
test_framework!(bullmq, BULLMQ, import_a_dump);
test_framework!(sidekiq, SIDEKIQ, migrate);
