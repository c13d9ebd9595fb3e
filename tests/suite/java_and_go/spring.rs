//! Spring Data Redis on each of its drivers.

use forebay_tests::Signal;

use super::application::Application;
use super::deployment::Deployment;
use super::java;

const QUEUES: &[&str] = &["polling", "blocking", "pool", "stream", "timers"];
const EXPIRY_EVENTS: [&str; 2] = ["--notify-keyspace-events", "Ex"];

fn run(driver: &str, mut deployment: Deployment) {
    let mut command = java("frameworks");
    let mut app = Application::start(command.args(["apps.SpringApp", driver]), &deployment, QUEUES);
    if let Deployment::Single(server) = &mut deployment {
        // Spring has turned the events on with CONFIG SET, but does that only when it starts.
        server.flags.extend(EXPIRY_EVENTS.map(String::from));
    }
    deployment.crash();
    app.wait_for_new_jobs();
    let (last_unsure_timer, outages) = (app.last_sent("timers"), deployment.outages());
    app.wait_for_new_jobs();
    app.stop_producing();

    // A plain pop loses the job whose reply is lost, and each of these lists has one consumer.
    app.drain("polling", |left| left.len() <= deployment.outages());
    app.drain("blocking", |left| left.len() <= deployment.outages());
    app.drain("pool", <[u64]>::is_empty);
    app.drain("stream", <[u64]>::is_empty);
    // An event reaches only those who are subscribed at that moment.
    app.drain("timers", |left| {
        left.iter().all(|&timer| timer <= last_unsure_timer) || deployment.outages() > outages
    });
    stop_gracefully(app, &deployment);
}

/// Each of the pool's two workers finishes the job that it has, and takes no other.
fn stop_gracefully(mut app: Application, deployment: &Deployment) {
    deployment.client().run("RPUSH pool long-1 long-2 long-3");
    app.wait_for_line("started pool long-1");
    app.wait_for_line("started pool long-2");
    app.process.signal(Signal::TERM);
    app.process.wait();
    assert_eq!(app.process.log().matches("done pool long-").count(), 2);
    let mut client = deployment.client();
    client.check("LRANGE pool 0 -1", r#"["long-3"]"#);
    client.check("EXISTS pool:0 pool:1", "0");
}

#[test]
fn lettuce_runs_its_jobs_across_a_crash() {
    run("lettuce", Deployment::single());
}

#[test]
fn lettuce_runs_its_jobs_across_a_failover_through_sentinel() {
    run("lettuce", Deployment::sentinel(&EXPIRY_EVENTS.join(" ")));
}

#[test]
fn jedis_runs_its_jobs_across_a_crash() {
    run("jedis", Deployment::single());
}

#[test]
fn jedis_runs_its_jobs_across_a_failover_through_sentinel() {
    run("jedis", Deployment::sentinel(&EXPIRY_EVENTS.join(" ")));
}
