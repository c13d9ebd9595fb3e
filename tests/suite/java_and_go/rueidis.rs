//! rueidis with its defaults, which include client-side caching.

use std::process::Command;

use forebay_tests::peer;

use super::application::Application;
use super::deployment::Deployment;

#[test]
fn runs_its_jobs_and_keeps_its_cache_fresh_across_a_crash() {
    let mut deployment = Deployment::single();
    let mut command = Command::new(peer("go/bin/rueidis"));
    let mut app = Application::start(&mut command, &deployment, &["jobs"]);
    app.wait_for_line("cached setting nothing");
    change_setting(&mut app, &deployment, ["created", "changed"]);
    deployment.crash();
    // The first may only be seen because the cache was dropped with the connection.
    change_setting(&mut app, &deployment, ["restarted", "tracked-again"]);
    app.wait_for_new_jobs();
    app.stop_producing();
    app.drain("jobs", <[u64]>::is_empty);
}

fn change_setting(app: &mut Application, deployment: &Deployment, values: [&str; 2]) {
    for value in values {
        deployment.client().check(&format!("SET setting {value}"), "OK");
        app.wait_for_line(&format!("cached setting {value}"));
    }
}
