//! The programs of docs/queues.md, run against the daemon.

use std::process::Command;

use forebay_tests::{
    Client, Process, Reply, Server, Signal, peer, repository, stdout_of, wait_until,
};

fn example(server: &Server, line: &str) -> Command {
    let mut words = line.split(' ');
    let script = repository().join("examples").join(words.next().unwrap());
    let mut command = Command::new(peer("python/bin/python"));
    command.arg("-B").arg(script).arg(server.url()).args(words);
    command
}

fn start(server: &Server, line: &str) -> Process {
    Process::spawn(&mut example(server, line))
}

fn job(name: &str, seconds: f64) -> String {
    format!(r#"{{"name": "{name}", "seconds": {seconds}}}"#)
}

#[track_caller]
fn wait_for_line(process: &mut Process, text: &str) {
    wait_until(text, || {
        assert_eq!(process.exit_status(), None);
        process.log().contains(text)
    });
}

#[track_caller]
fn wait_for_reply(client: &mut Client, line: &str, pattern: &str) {
    wait_until(pattern, || client.run(line).matches(pattern));
}

#[track_caller]
fn stop(process: &mut Process) {
    process.signal(Signal::TERM);
    assert_eq!(process.wait().code(), Some(0));
}

#[test]
fn a_queue_keeps_the_order_and_a_stack_reverses_it() {
    let server = Server::start();
    let printed = stdout_of(&mut example(&server, "queue_and_stack.py"));
    let expected = "queue: 'first'\nqueue: 'second'\nqueue: 'third'\n\
                    stack: 'third'\nstack: 'second'\nstack: 'first'\n";
    assert_eq!(printed, expected);
}

#[test]
fn a_capped_log_keeps_the_newest() {
    let mut server = Server::start();
    stdout_of(&mut example(&server, "capped_log.py"));
    server.converse(
        r#"
        LRANGE recent 0 -1 => ["event 249", .."event 150"]
        XRANGE events - + => [["..", ["text", "event 150"]], .."event 249"]]]
        XLEN events => 100
        "#,
    );
}

#[test]
fn the_sweep_requeues_the_job_of_a_dead_worker() {
    let server = Server::start();
    let mut client = server.client();
    client.call(&["RPUSH", "jobs", &job("endless", 1e6)]);
    let mut doomed = start(&server, "reliable_queue.py work --timeout-ms 600");
    wait_for_line(&mut doomed, "started 'endless'");
    doomed.kill();
    let mut sweep = start(&server, "reliable_queue.py sweep --timeout-ms 200");
    wait_for_line(&mut sweep, "requeued 1");
    client.check("LPOP jobs", "..endless..");
    client.check("KEYS *", "[]");
    stop(&mut sweep);

    client.call(&["RPUSH", "jobs", "not json", &job("quick", 0.0)]);
    let mut worker = start(&server, "reliable_queue.py work --timeout-ms 600");
    wait_for_line(&mut worker, "finished 'quick'");
    stop(&mut worker);
    client.check("LRANGE jobs:failed 0 -1", r#"["not json"]"#);
    client.check("KEYS jobs:active:*", "[]");
}

#[test]
fn a_group_reclaims_from_the_dead_and_gives_up_on_poison() {
    let server = Server::start();
    let mut client = server.client();
    let add = |client: &mut Client, id, job: &str| client.call(&["XADD", "tasks", id, "job", job]);
    add(&mut client, "1", &job("orphan", 0.0));
    add(&mut client, "2", "not json");
    client.check("XGROUP CREATE tasks crew 0", "OK");
    client.check("XREADGROUP GROUP crew dead COUNT 1 STREAMS tasks >", "..orphan..");
    let mut member = start(&server, "consumer_group.py --idle-ms 300");
    wait_for_reply(&mut client, "XLEN tasks", "0");
    stop(&mut member);
    assert_eq!(member.log().matches("finished 'orphan'").count(), 1);
    assert_eq!(member.log().matches("failed 'not json'").count(), 3);
    client.check("LRANGE tasks:dead 0 -1", r#"["not json"]"#);
    client.check(
        "XINFO GROUPS tasks",
        r#"[["name", "crew", "consumers", 1, "pending", 0, .."lag", 0]]"#,
    );
}

#[test]
fn a_leased_queue_holds_its_producer_back_and_outlives_a_crash() {
    const JOBS: usize = 40;
    let mut server = Server::start();
    let line = format!("leased_producer.py --jobs {JOBS} --seconds 0.01");
    let mut producer = start(&server, &line);
    wait_for_line(&mut producer, "the queue is full");
    server.client().check("LLEN jobs", "10");

    let mut worker = start(&server, "leased_worker.py --lease-ms 1500");
    wait_for_line(&mut worker, "finished");
    server.crash_and_restart();
    assert_eq!(producer.wait().code(), Some(0));
    let mut client = server.client();
    // The queue may still be full.
    client.check("QPUSH jobs RIGHT BLOCK 0 ELEMENTS poison", "1");
    let drained = r#"["ready", 0, "leased", 0, "delayed", 0, "parked", 0, ..]"#;
    wait_for_reply(&mut client, "QINFO jobs", drained);
    stop(&mut worker);
    client.check("LRANGE jobs:dead 0 -1", r#"["poison"]"#);
    let log = worker.log();
    let is_done = |number| log.contains(&format!("finished 'job-{number}'"));
    assert!((0..JOBS).all(is_done));
}

#[test]
fn a_stopped_worker_finishes_its_jobs_under_heartbeats_and_takes_no_more() {
    let server = Server::start();
    let mut client = server.client();
    // Each takes longer than a lease lasts, and a heartbeat may be six seconds late.
    let jobs = ["a", "b", "c"].map(|name| job(name, 10.0));
    client.call(&["RPUSH", "jobs", &jobs[0], &jobs[1], &jobs[2]]);
    let mut worker = start(&server, "leased_worker.py --threads 2 --lease-ms 9000");
    wait_for_line(&mut worker, "started 'b'");
    stop(&mut worker);
    assert_eq!(worker.log().matches("finished").count(), 2);
    let left = Reply::Array(vec![Reply::bulk(&jobs[2])]);
    assert_eq!(client.run("LRANGE jobs 0 -1"), left);
    client.check("QINFO jobs", r#"["ready", 1, "leased", 0, ..]"#);
}

#[test]
fn the_job_of_a_killed_worker_returns() {
    let server = Server::start();
    let mut client = server.client();
    client.call(&["RPUSH", "jobs", &job("endless", 1e6)]);
    let mut worker = start(&server, "leased_worker.py --threads 1 --lease-ms 600");
    wait_for_line(&mut worker, "started");
    worker.kill();
    client.check("BLPOP jobs 0", "..endless..");
}

#[test]
fn the_backlog_of_lists_and_groups_is_shown() {
    let mut server = Server::start();
    server.converse(
        r#"
        RPUSH jobs a b c => 3
        QCLAIM 1 jobs LEFT LEASE 3600000 => ..
        XGROUP CREATE tasks crew 0 MKSTREAM => OK
        XADD tasks 1 job a => "1-0"
        "#,
    );
    let mut watcher = start(&server, "watch_backlog.py jobs tasks");
    wait_for_line(&mut watcher, "tasks 'crew': lag 1, pending 0");
    stop(&mut watcher);
    let line = "jobs: ready 2, leased 1, delayed 0, parked 0, oldest ";
    assert!(watcher.log().starts_with(line));
}
