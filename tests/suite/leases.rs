//! Leases, delays, bounds and dead letters, each rule by itself.

use forebay_tests::{Client, Server, wait_until};

/// Claims one job for an hour, checks what it is, and returns its receipt.
fn claim(client: &mut Client, job: &str, attempt: u32) -> String {
    let reply = client.run("QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0");
    let pattern = format!(r#"[["q", "..", "{job}", {attempt}]]"#);
    assert!(reply.matches(&pattern), "{reply:?} is not {pattern}");
    reply.items()[0].items()[1].text().to_owned()
}

#[test]
fn a_receipt_is_good_once_and_for_its_own_queue() {
    let mut server = Server::start();
    let mut client = server.client();
    client.check("RPUSH q a b c", "3");
    let [first, second] = ["a", "b"].map(|job| claim(&mut client, job, 1));
    client.check("LRANGE q 0 -1", r#"["c"]"#);
    client.check(&format!("QACK other {first}"), "0");
    client.check(&format!("QACK q {first} {first} nonsense"), "1");

    server.crash_and_restart();
    let mut client = server.client();
    client.check(
        "QINFO q",
        r#"["ready", 1, "leased", 1, "delayed", 0, "parked", 0, "bytes", 1, ..]"#,
    );
    client.check(&format!("QACK q {first}"), "0");
    client.check(&format!("QEXTEND q {second} 3600000"), "1");
    client.check(&format!("QNACK q {second}"), "1");
    client.check(&format!("QNACK q {second}"), "0");
    let third = claim(&mut client, "b", 2);
    client.check(&format!("QEXTEND q {third} 1"), "1");
    claim_after_return(&mut client, "b", 3);
    client.check(&format!("QACK q {third}"), "0");
}

fn claim_after_return(client: &mut Client, job: &str, attempt: u32) {
    wait_until("the job is back", || client.run("LINDEX q 0").matches(&format!("\"{job}\"")));
    claim(client, job, attempt);
}

#[test]
fn leases_that_run_out_restore_the_order_and_wake_waiters() {
    Server::start().converse(
        r#"
        RPUSH q a b c d => 4
        QCLAIM 2 none q LEFT LEASE 30 COUNT 3 => [["q", "..", "a", 1], ["q", "..", "b", 1], ["q", "..", "c", 1]]
        ! until LRANGE q 0 -1 => ["a", "b", "c", "d"]
        QCLAIM 1 q RIGHT LEASE 30 COUNT 9 => [["q", "..", "d", 1], ["q", "..", "c", 2], ..]
        BRPOP q 0 => ["q", "d"]
        QCLAIM 1 none LEFT LEASE 30 => nil-array
        QCLAIM 1 none LEFT LEASE 30 BLOCK 1 => nil-array
        "#,
    );
}

#[test]
fn claims_wait_in_one_line_with_blocking_pops() {
    Server::start().converse(
        r#"
        first: QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0 => blocks
        second: BLPOP q 0 => blocks
        third: QCLAIM 1 q LEFT LEASE 3600000 BLOCK 0 => blocks
        QINFO q => [.."waiters", 3..]
        RPUSH q a b c => 3
        first: => [["q", "..", "a", 1]]
        second: => ["q", "b"]
        third: => [["q", "..", "c", 1]]
        "#,
    );
}

#[test]
fn a_spent_job_is_parked_until_a_dead_letter_list_can_take_it() {
    Server::start().converse(
        r#"
        QCONFIG q ATTEMPTS 1 => OK
        RPUSH q a b => 2
        QCLAIM 1 q LEFT LEASE 1 COUNT 2 => [..]
        ! until QINFO q => ["ready", 0, "leased", 0, "delayed", 0, "parked", 2, ..]
        SET dead taken => OK
        QCONFIG dead MAXLEN 1 => OK
        QCONFIG q DEADLETTER dead => OK
        ! crash
        QINFO q => [.."parked", 2, .."attempts", 1, "backoff", 0, "deadletter", "dead"]
        DEL dead => 1
        ! until LRANGE dead 0 -1 => ["a"]
        QINFO q => [.."parked", 1, ..]
        LMOVE dead retry LEFT LEFT => "a"
        BLPOP dead 0 => ["dead", "b"]
        QCLAIM 1 retry LEFT LEASE 1000 => [["retry", "..", "a", 1]]
        QCONFIG q DEADLETTER q => -ERR a queue cannot be its own dead-letter key
        "#,
    );
}

#[test]
fn list_commands_cannot_lose_a_held_job() {
    Server::start().converse(
        r#"
        RPUSH q a b => 2
        MULTI => OK
        QCLAIM 1 q LEFT LEASE 1 => QUEUED
        RENAME q elsewhere => QUEUED
        SET q taken => QUEUED
        EXEC => [..]
        ! until QINFO q => ["ready", 0, "leased", 0, "delayed", 0, "parked", 1, ..]
        DEL q => 1
        BLPOP q 0 => ["q", "a"]
        QPUSH q RIGHT DELAY 3600000 ELEMENTS later => 1
        DEL q => 0
        KEYS * => ["elsewhere"]
        SWAPDB 0 1 => OK
        QINFO q => [.."delayed", 0, ..]
        SELECT 1 => OK
        QPURGE q => 1
        QPUSH q RIGHT DELAY 3600000 ELEMENTS later => 1
        FLUSHDB => OK
        QINFO q => [.."delayed", 0, ..]
        "#,
    );
}

#[test]
fn bounds_refuse_pushes_whole_but_never_a_returning_job() {
    Server::start().converse(
        r#"
        QCONFIG q MAXLEN 2 MAXBYTES 10 => OK
        RPUSH q a b c => -FULL the queue is full: its MAXLEN is 2
        RPUSH q 0123456789a => -FULL the queue is full: its MAXBYTES is 10
        EXISTS q => 0
        RPUSH q a b => 2
        RPUSH other x => 1
        LMOVE other q LEFT LEFT => -FULL ..
        LINSERT q BEFORE a x => -FULL ..
        LSET q 0 0123456789 => -FULL ..
        LMOVE q q RIGHT RIGHT => "b"
        LLEN other => 1
        QPUSH q RIGHT BLOCK 1 ELEMENTS c => -FULL ..
        QPUSH q RIGHT BLOCK 0 ELEMENTS c d e => -FULL ..
        producer: QPUSH q RIGHT BLOCK 0 ELEMENTS c => blocks
        QCLAIM 1 q LEFT LEASE 20 => [["q", "..", "a", 1]]
        producer: => 1
        ! until LRANGE q 0 -1 => ["a", "b", "c"]
        producer: QPUSH q RIGHT BLOCK 0 ELEMENTS d => blocks
        QCONFIG q MAXLEN 0 => OK
        producer: => 1
        "#,
    );
}

#[test]
fn a_push_with_an_id_happens_once_also_across_a_crash() {
    Server::start().converse(
        r#"
        QCONFIG q MAXLEN 2 => OK
        QPUSH q RIGHT ID one ELEMENTS a b => 2
        QPUSH q RIGHT ID two ELEMENTS c => -FULL ..
        ! crash
        QPUSH q RIGHT ID one ELEMENTS a b => 0
        LPOP q 2 => ["a", "b"]
        QPUSH q RIGHT ID one ELEMENTS a b => 0
        QPUSH q RIGHT ID two ELEMENTS c => 1
        QPUSH other RIGHT ID one ELEMENTS a => 1
        "#,
    );
}

#[test]
fn delayed_jobs_arrive_in_the_order_in_which_they_are_due() {
    Server::with_flags("--chunk-size 64").converse(
        r#"
        MULTI => OK
        QPUSH q RIGHT DELAY 2300 ELEMENTS far => QUEUED
        QPUSH q RIGHT DELAY 2250 ELEMENTS nearer => QUEUED
        QPUSH q RIGHT DELAY 40 ELEMENTS a b c => QUEUED
        QPUSH q RIGHT DELAY 3600000 ELEMENTS never => QUEUED
        QINFO q => QUEUED
        EXEC => [1, 1, 3, 1, ["ready", 0, "leased", 0, "delayed", 6, ..]]
        ! crash
        ! until LRANGE q 0 -1 => ["a", "b", "c", "nearer", "far"]
        QINFO q => [.."delayed", 1, ..]
        "#,
    );
}

#[test]
fn a_failed_attempt_waits_for_the_backoff_or_its_own_delay() {
    let server = Server::start();
    let mut client = server.client();
    client.check("QCONFIG q BACKOFF 3600000", "OK");
    client.check("RPUSH q a b", "2");
    let [first, second] = ["a", "b"].map(|job| claim(&mut client, job, 1));
    client.check(&format!("QNACK q {first}"), "1");
    client.check(&format!("QNACK q {second} DELAY 5"), "1");
    claim(&mut client, "b", 2);
    client.check(
        "QINFO q",
        r#"["ready", 0, "leased", 1, "delayed", 1, .."pushed", 0, "popped", 0, ..]"#,
    );
    client.check("RPUSH q c d", "2");
    client.check("LPOP q", "\"c\"");
    client.check("QINFO q", r#"[.."pushed", 2, "popped", 1, ..]"#);
}

#[test]
fn bad_arguments_name_their_fault() {
    Server::start().converse(
        r#"
        QCLAIM 1 q LEFT COUNT 1 => -ERR syntax error, QCLAIM needs LEASE
        QCLAIM 1 q LEFT LEASE 0 => -ERR LEASE must be from 1 to ..
        QCLAIM 0 q LEFT LEASE 1 => -ERR numkeys should be greater than 0
        QCLAIM 9223372036854775807 q LEFT LEASE 1 => -ERR syntax error
        QCLAIM 1 q UP LEASE 1 => -ERR syntax error
        QPUSH q LEFT DELAY -1 ELEMENTS a => -ERR DELAY must be from 0 to ..
        QPUSH q LEFT DELAY 1 ELEMENTS => -ERR syntax error
        QNACK q receipt LATER 1 => -ERR syntax error, unknown option 'LATER'
        QCONFIG q MAXLEN -1 => -ERR value is out of range, must be positive
        QCONFIG q COLOUR red => -ERR syntax error, unknown option 'COLOUR'
        SET text a => OK
        QCLAIM 1 text LEFT LEASE 1 => -WRONGTYPE ..
        QPUSH text LEFT DELAY 1 ELEMENTS a => -WRONGTYPE ..
        QINFO text => -WRONGTYPE ..
        "#,
    );
}

#[test]
fn a_push_that_is_refused_writes_none_of_its_large_elements() {
    let server = Server::start();
    let mut client = server.client();
    client.check("QCONFIG q MAXLEN 63", "OK");
    let job = "j".repeat(1 << 20);
    let push: Vec<&str> = ["RPUSH", "q"].into_iter().chain([&*job; 64]).collect();
    assert!(client.call(&push).matches("-FULL .."));
    client.check("RPUSH q small", "1");
    assert!(client.info_number("segments") <= 2, "the empty first one, and one in use");
}
