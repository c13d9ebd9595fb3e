//! `queue`, and what an export keeps of groups, notes and controls.

use serde_json::json;

use super::sample::{run_all, start_peer};
use super::*;
use crate::queues::{claim, work};

fn queue(server: &Server, arguments: &str) -> Run {
    tool("queue", &[&"--url", &server.url()], arguments)
}

/// The queue `q` has a job in each state, and `dead` has one that came from it.
fn busy_server() -> Server {
    let server = Server::with_flags(TINY);
    let client = &mut server.client();
    run_all(
        client,
        r#"CLIENT SETNAME worker-1
        QCONFIG q ATTEMPTS 1 DEADLETTER dead CONCURRENCY 9 RATE 100 60000 MAXHELD 50
        QCONFIG dead MAXLEN 1
        QPUSH q RIGHT GROUP a ELEMENTS buried ready waiting
        RPUSH q parked
        QPUSH q RIGHT GROUP "\xff" ELEMENTS leased behind
        QPUSH q RIGHT DELAY 3600000 ELEMENTS delayed"#,
    );
    work(client, "buried", "QNACK", "REASON timeout");
    work(client, "parked", "QNACK", "REASON again");
    claim(client, "leased");
    server
}

#[test]
fn queues_and_jobs_are_shown_as_text_and_as_json() {
    let server = busy_server();
    queue(&server, "pause q").gives(0, &["paused \"q\""]);
    let table = queue(&server, "list").gives(0, &[]).text;
    let row = table.lines().find(|row| row.ends_with("q (paused)")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace().take(5)), ["1", "1", "1", "1", "2"]);
    let listed = queue(&server, "list --match d* --json").gives(0, &[]).json_lines();
    assert_eq!(
        (listed.len(), &listed[0]["key"], &listed[0]["ready"]),
        (1, &json!("dead"), &json!(1))
    );
    let shown = &queue(&server, "show q --json").gives(0, &[]).json_lines()[0];
    assert_eq!(
        [&shown["paused"], &shown["rate_ms"], &shown["deadletter"]],
        [&json!(1), &json!(60000), &json!("dead")]
    );
    queue(&server, "show q").gives(0, &["concurrency      9\n"]);

    let jobs = queue(&server, "jobs q --json").gives(0, &[]).json_lines();
    let elements = Vec::from_iter(jobs.iter().map(|job| job["element"].as_str().unwrap()));
    assert_eq!(elements, ["ready", "leased", "delayed", "parked", "waiting", "behind"]);
    assert_eq!(
        (&jobs[1]["holder"], &jobs[1]["group"]),
        (&json!("worker-1"), &json!({"base64": "/w=="}))
    );
    queue(&server, "jobs dead").gives(
        0,
        &["ready - attempt=0 pushed=", r#"reason="timeout" origin="q" origin-group="a" "buried""#],
    );
    queue(&server, "jobs q waiting --limit 1 --width 4")
        .gives(0, &["\"wait\"...\nwaiting ... (--limit 0"]);
    assert_eq!(queue(&server, "jobs q --group a --json").json_lines().len(), 2);
}

#[test]
fn jobs_are_cancelled_and_released() {
    let mut server = busy_server();
    let id =
        queue(&server, "jobs q delayed --json").json_lines()[0]["id"].as_str().unwrap().to_owned();
    queue(&server, &format!("cancel q {id} nonsense")).gives(0, &["cancelled 1 job"]);
    queue(&server, &format!("release q {id}")).gives(0, &["released 0 jobs"]);
    let released = queue(&server, "release q --all parked --json").gives(0, &[]).json_lines();
    assert_eq!(released, [json!({"key": "q", "released": 1})]);
    queue(&server, "release q").gives(2, &["<ID>"]);
    queue(&server, "pause q").gives(0, &[]);
    server.client().check("LPOP q", "nil");
    queue(&server, "resume q").gives(0, &["resumed"]);
    server.client().check("LPOP q", "\"parked\"");
    server.stop();
    queue(&server, "list").gives(1, &["cannot reach 127.0.0.1"]);
}

#[test]
fn a_redrive_sends_each_job_home_in_order_as_far_as_there_is_room() {
    const JOBS: usize = 700;
    let mut server = Server::with_flags(TINY);
    let jobs = Vec::from_iter((0..JOBS).map(|number| number.to_string()));
    for key in ["q", "r"] {
        let client = &mut server.client();
        run_all(
            client,
            &format!("QCONFIG {key} ATTEMPTS 1 DEADLETTER dead\nRPUSH {key} {}", jobs.join(" ")),
        );
        let claims = client.run(&format!("QCLAIM 1 {key} LEFT LEASE 3600000 COUNT {JOBS}"));
        client.pipeline(claims.items().iter().map(|it| ["QNACK", key, it.items()[1].text()]));
    }
    server.converse("LPUSH dead stranger => ..\nQCONFIG r MAXLEN 10 => OK");
    queue(&server, "redrive dead --origin q --limit 3").gives(0, &["sent 2 jobs back to \"q\"\n"]);
    let expected = [
        json!({"origin": null, "moved": 0, "left": 1}),
        json!({"origin": "q", "moved": JOBS - 2, "left": 0}),
        json!({"origin": "r", "moved": 10, "left": JOBS - 10}),
    ];
    assert_eq!(queue(&server, "redrive dead --json").gives(0, &[]).json_lines(), expected);
    let returned = server.client().run("LRANGE q 0 -1");
    assert!(returned.items().iter().map(|job| job.text()).eq(jobs.iter().map(String::as_str)));
    server.converse("LRANGE dead 0 1 => [\"stranger\", \"10\"]\nQPAUSE dead => OK");
    queue(&server, "redrive dead").gives(1, &["\"dead\" is paused"]);
}

#[test]
fn json_lines_keep_groups_notes_ids_and_controls() {
    let (mut server, mut copy) = (busy_server(), Server::stopped(""));
    server.client().check("QPAUSE q", "OK");
    // An import counts a ready job's age anew.
    let jobs = |server: &Server| {
        let mut jobs = Vec::from_iter(
            ["q", "dead"]
                .map(|key| queue(server, &format!("jobs {key} --json")).json_lines())
                .concat(),
        );
        jobs.iter_mut()
            .filter(|job| job["state"] == "ready")
            .for_each(|job| job["pushed_ms"] = 0.into());
        jobs
    };
    let expected = jobs(&server);
    server.stop();
    let export = tool("export", &[&server.dir, &"-"], "--format jsonl").gives(0, &[]);
    for flags in ["--format jsonl", "--format jsonl --replace"] {
        run(command("import", &[&copy.dir, &"-"], flags), &export.stdout).gives(0, &[]);
    }
    tool("inspect", &[&copy.dir], "--key q")
        .gives(0, &["0 \"ready\"", "\"behind\" waiting, 0 attempts"]);
    copy.launch();
    assert_eq!(jobs(&copy), expected);
    copy.converse(
        r#"
        QINFO q FULL => [.."paused", 1, "maxbackoff", 0, "concurrency", 9, "rate", 100, "rate-ms", 60000, "dedupe", 0, "maxheld", 50]
        QRESUME q => OK
        QREDRIVE dead q => 1
        LPOP q 5 => ["ready"]
        LPOP q 5 => ["waiting"]
        LPOP q 5 => ["buried"]
        "#,
    );
}

#[test]
fn rdb_puts_waiting_jobs_behind_their_heads() {
    let (mut server, folder) = (busy_server(), tempfile::TempDir::new().unwrap());
    let file = folder.path().join("out.rdb");
    server.stop();
    tool("export", &[&server.dir, &file], "--held-jobs ready").gives(0, &["made ready: 5"]);
    let list = r#"["ready", "leased", "delayed", "parked", "waiting", "behind"]"#;
    start_peer("redis", Some(&file)).client().check("LRANGE q 0 -1", list);
}
