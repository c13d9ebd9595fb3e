//! `forebay-bench` against the daemon. Nothing here looks at a speed.

use std::process::Command;

use forebay_tests::{Server, binary, stdout_of};

#[test]
fn every_workload_verifies_its_replies_and_leaves_only_the_users_keys() {
    let server = Server::with_flags("--requirepass hunter2");
    let mut client = server.client();
    client.check("AUTH hunter2", "OK");
    client.check("RPUSH queue mine", "1");
    let mut load = Command::new(binary("forebay-bench"));
    // The larger crowds may need more descriptors than this machine allows.
    let rows =
        "headline,frameworks,sizes,patterns,latency,delivery,types,push-50,brpop-50,qclaim-50";
    load.args(["load", rows, "--scale", "0.001", "--rounds", "1", "--server"]);
    load.arg(format!("127.0.0.1:{}", server.port())).env("FOREBAY_BENCH_PASSWORD", "hunter2");
    let table = stdout_of(&mut load);
    assert!(["pipelined", "lease", "script-job"].iter().all(|row| table.contains(row)), "{table}");
    client.check("KEYS *", r#"["queue"]"#);
    client.check("LRANGE queue 0 -1", r#"["mine"]"#);
}
