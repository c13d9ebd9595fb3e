//! asynq, on go-redis.

use std::process::Command;

use forebay_tests::{Reply, Signal, peer};

use super::application::Application;
use super::deployment::Deployment;

const QUEUES: &[&str] = &["immediate", "scheduled", "retried"];

fn run(mut deployment: Deployment) {
    let mut app = Application::start(&mut Command::new(peer("go/bin/asynq")), &deployment, QUEUES);
    deployment.crash();
    app.wait_for_new_jobs();
    app.stop_producing();
    for queue in QUEUES {
        // A task whose reply is lost keeps its lease. asynq takes up to two minutes to run it
        // again, so it is enough that the task is where asynq will look for it.
        let is_leased = |task: &u64| {
            let lease = ["ZSCORE", &format!("asynq:{{{queue}}}:lease"), &task.to_string()];
            matches!(deployment.client().try_call(&lease), Ok(Reply::Bulk(_)))
        };
        app.drain(queue, |left| left.iter().all(is_leased));
    }
    app.process.signal(Signal::TERM);
    assert_eq!(app.process.wait().code(), Some(0));
}

#[test]
fn runs_its_jobs_across_a_crash() {
    run(Deployment::single());
}

#[test]
fn runs_its_jobs_across_a_failover_through_sentinel() {
    run(Deployment::sentinel(""));
}
