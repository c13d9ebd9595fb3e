//! The worker in `examples/spring`.

use forebay_tests::{Process, Server, Signal, wait_until};

use super::java;

fn start(server: &Server, lease_ms: u64) -> Process {
    let mut command = java("example");
    command.arg(format!("-Durl={}", server.url())).arg(format!("-Dlease-ms={lease_ms}"));
    Process::spawn(command.args(["-Dthreads=2", "example.Application"]))
}

#[track_caller]
fn wait_for_jobs(worker: &mut Process, event: &str, count: usize) {
    wait_until(&format!("{count} jobs to have {event}"), || {
        assert_eq!(worker.exit_status(), None);
        worker.log().matches(&format!("{event} '")).count() >= count
    });
}

#[test]
fn it_finishes_every_job_across_a_crash() {
    const JOBS: usize = 60;
    let mut server = Server::start();
    let mut client = server.client();
    client.pipeline((0..JOBS).map(|it| ["RPUSH".into(), "jobs".into(), format!("job-{it} 30")]));
    let mut worker = start(&server, 1500);
    wait_for_jobs(&mut worker, "finished", 5);
    server.crash_and_restart();
    let mut client = server.client();
    let drained = r#"["ready", 0, "leased", 0, "delayed", 0, "parked", 0, ..]"#;
    wait_until("the queue to drain", || client.run("QINFO jobs").matches(drained));
    let log = worker.log();
    assert!((0..JOBS).all(|number| log.contains(&format!("finished 'job-{number}'"))));
}

#[test]
fn it_gives_a_failed_job_back_without_waiting_for_its_lease() {
    let server = Server::start();
    let (mut client, _worker) = (server.client(), start(&server, 3_600_000));
    client.check("QCONFIG jobs ATTEMPTS 2 DEADLETTER jobs:dead", "OK");
    client.check("RPUSH jobs poison", "1");
    client.check("BLPOP jobs:dead 0", r#"["jobs:dead", "poison"]"#);
}

#[test]
fn once_stopped_it_finishes_its_jobs_under_heartbeats_and_takes_no_more() {
    let server = Server::start();
    let mut client = server.client();
    // Each takes longer than a lease lasts, and a heartbeat may be six seconds late.
    client.check(r#"RPUSH jobs "a 10000" "b 10000" "c 10000""#, "3");
    let mut worker = start(&server, 9000);
    wait_for_jobs(&mut worker, "started", 2);
    worker.signal(Signal::TERM);
    worker.wait();
    assert_eq!(worker.log().matches("finished").count(), 2);
    client.check("LRANGE jobs 0 -1", r#"["c 10000"]"#);
    client.check("QINFO jobs", r#"["ready", 1, "leased", 0, ..]"#);
}
