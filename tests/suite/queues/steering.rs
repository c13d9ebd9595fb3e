//! QCANCEL, QRELEASE and QREDRIVE.

use std::fs;

use forebay_tests::{Server, repository};

use super::*;

#[test]
fn an_id_cancels_its_job_once_wherever_it_is_held() {
    let mut server = Server::start();
    let client = &mut server.client();
    client.check("QCONFIG q ATTEMPTS 1", "OK");
    let pushed = client.run("QPUSH q RIGHT GROUP g WITHIDS ELEMENTS parked leased waiting last");
    assert!(pushed.matches(r#"[nil, "..", "..", ".."]"#));
    let delayed = client.run("QPUSH q RIGHT GROUP h DELAY 3600000 WITHIDS ELEMENTS soon later");
    let id = |reply: &Reply, index: usize| reply.items()[index].text().to_owned();
    work(client, "parked", "QNACK", "");

    server.crash_and_restart();
    let client = &mut server.client();
    let parked = listed(client, "PARKED", "id").remove(0);
    client.check(&format!("QCANCEL other {parked}"), "0");
    client
        .check(&format!("QCANCEL q {parked} {parked} nonsense {parked}0 {}", id(&pushed, 2)), "2");
    let leased = claim(client, "leased");
    client.check(&format!("QCANCEL q {} {leased}", id(&pushed, 1)), "1");
    client.check(&format!("QACK q {leased}"), "0");
    client.check("LRANGE q 0 -1", r#"["last"]"#);
    // The second job keeps its ID when its turn comes, and is then delayed itself.
    client.check(&format!("QRELEASE q {}", id(&delayed, 1)), "0");
    client.check(&format!("QCANCEL q {} {}", id(&delayed, 0), id(&delayed, 1)), "2");
    client.check(
        "QINFO q FULL",
        r#"["ready", 1, "leased", 0, "delayed", 0, "parked", 0, .."waiting", 0, ..]"#,
    );
}

#[test]
fn a_released_job_gets_its_attempt_and_its_place_back() {
    let server = Server::start();
    let client = &mut server.client();
    client.check("QCONFIG q ATTEMPTS 1", "OK");
    client.check("RPUSH q a b c d", "4");
    let receipt = claim(client, "a");
    client.check(&format!("QRELEASE q {receipt} {receipt} nonsense"), "1");
    client.check("QCLAIM 1 q LEFT LEASE 3600000 COUNT 3", r#"[["q", "..", "a", 1], ..]"#);
    client.check("QRELEASE q ALL LEASED", "3");
    client.check("LRANGE q 0 -1", r#"["a", "b", "c", "d"]"#);
    work(client, "a", "QNACK", "");
    client.check("QRELEASE q ALL PARKED", "1");
    client.check("QCLAIM 1 q LEFT LEASE 3600000", r#"[["q", "..", "a", 1]]"#);

    let worker = &mut server.client();
    let id = client.run("QPUSH later RIGHT DELAY 3600000 WITHIDS ELEMENTS e");
    worker.send("BLPOP later 0");
    client.wait_for_blocked(1);
    client.check(&format!("QRELEASE later {}", id.items()[0].text()), "1");
    assert!(worker.read().matches(r#"["later", "e"]"#));
}

#[test]
fn dead_letters_go_back_to_their_own_queue_and_group() {
    Server::start().converse(
        r#"
        QCONFIG q ATTEMPTS 1 DEADLETTER dead => OK
        QCONFIG r ATTEMPTS 1 DEADLETTER dead => OK
        RPUSH dead stranger => 1
        QPUSH q RIGHT GROUP g ELEMENTS g1 g2 => 2
        RPUSH q plain => 2
        RPUSH r other => 1
        QCLAIM 1 q LEFT LEASE 1 COUNT 2 => [..]
        ! until LLEN dead => 3
        QCLAIM 1 r LEFT LEASE 1 => [..]
        ! until LRANGE dead 0 -1 => ["stranger", "g1", "plain", "other"]
        LSET dead 1 mended => OK
        QCONFIG q MAXLEN 1 => OK
        QREDRIVE dead q COUNT 1 => 0
        QREDRIVE dead q => 1
        QREDRIVE dead q => -FULL ..
        LPOP q => "g2"
        QCONFIG q MAXLEN 0 => OK
        QREDRIVE dead q START 1 => 1
        QJOBS q READY => ["0", [["element", "mended", "attempt", 0, "pushed-ms", ..0, "group", "g"], ["element", "plain", "attempt", 0, "pushed-ms", ..0]]]
        LRANGE dead 0 -1 => ["stranger", "other"]
        "#,
    );
}

#[test]
fn the_held_jobs_of_the_first_format_have_ids_too() {
    let mut server = Server::stopped("");
    let fixture = repository().join("tests/fixtures/format-1/store");
    for file in fs::read_dir(fixture).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), server.dir.join(file.file_name())).unwrap();
    }
    server.launch();
    let client = &mut server.client();
    for state in ["PARKED", "DELAYED", "LEASED"] {
        let jobs = pages(client, &format!("QJOBS queue {state}"));
        client.check(&format!("QCANCEL queue {}", field(&jobs[0], "id").text()), "1");
    }
    client.check("QINFO queue", r#"["ready", 1, "leased", 0, "delayed", 0, "parked", 0, ..]"#);
}

#[test]
fn thousands_of_jobs_are_released_and_cancelled_in_steps_or_in_a_transaction() {
    const JOBS: usize = 2500;
    let mut server = Server::start();
    let client = &mut server.client();
    let jobs = Vec::from_iter((0..JOBS).map(|number| number.to_string()));
    let (elements, count) = (jobs.join(" "), &JOBS.to_string());
    let delay = |client: &mut Client| {
        let ids = client.run(&format!("QPUSH q RIGHT DELAY 3600000 WITHIDS ELEMENTS {elements}"));
        Vec::from_iter(ids.items().iter().map(Reply::text)).join(" ")
    };
    let ids = delay(client);
    client.check(&format!("QCANCEL q {ids} {ids}"), count);
    let ids = delay(client);
    client.check(&format!("QRELEASE q {ids}"), count);
    client.check("DEL q", "1");

    delay(client);
    // What follows in a pipeline waits for the last step.
    let replies = client.pipeline([vec!["QRELEASE", "q", "ALL", "DELAYED"], vec!["LLEN", "q"]]);
    assert!(replies.iter().all(|reply| reply.matches(count)), "{replies:?}");
    client.check(&format!("QCLAIM 1 q LEFT LEASE 3600000 COUNT {JOBS}"), "[..]");
    client.check(r#"EVAL "return redis.call('QRELEASE', 'q', 'ALL', 'LEASED')" 0"#, count);
    client.check(&format!("QCLAIM 1 q LEFT LEASE 3600000 COUNT {JOBS}"), "[..]");
    client.check("MULTI", "OK");
    client.check("QRELEASE q ALL LEASED", "QUEUED");
    client.check("EXEC", &format!("[{JOBS}]"));
    client.check(&format!("QCLAIM 1 q LEFT LEASE 3600000 COUNT {JOBS}"), "[..]");
    client.check("QRELEASE q ALL LEASED", count);

    server.crash_and_restart();
    let ready = server.client().run("LRANGE q 0 -1");
    assert_eq!(Vec::from_iter(ready.items().iter().map(Reply::text)), jobs);
}
