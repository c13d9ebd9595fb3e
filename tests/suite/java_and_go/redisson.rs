//! Redisson's blocking and delayed queues.

use super::application::Application;
use super::deployment::Deployment;
use super::java;

const QUEUES: &[&str] = &["blocking", "delayed"];

#[test]
fn runs_its_jobs_across_a_crash() {
    let mut deployment = Deployment::single();
    let mut app =
        Application::start(java("frameworks").arg("apps.RedissonApp"), &deployment, QUEUES);
    deployment.crash();
    app.wait_for_new_jobs();
    app.stop_producing();
    for queue in QUEUES {
        // `take` is a BLPOP, which loses the job whose reply is lost.
        app.drain(queue, |left| left.len() <= 1);
    }
}
