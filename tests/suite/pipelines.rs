//! Clients that send a whole pipeline before they read a reply.

use forebay_tests::{Client, Reply, Server, Signal, encode, wait_until};

use crate::jobs::{fill, job, number_of, push};
use crate::memory::assert_within_budget;

const MB: usize = 1 << 20;
/// Together far more than the sockets' buffers take.
const JOBS: u64 = 1500;
const JOB_BYTES: usize = 20_000;

/// A server at 32mb with the jobs in `q`, and a client that has asked for all of them.
fn popping(flags: &str) -> (Server, Client) {
    let server = Server::with_flags(&format!("--maxmemory 32mb {flags}"));
    let mut client = server.client();
    fill(&mut client, "q", 0..JOBS, JOB_BYTES);
    client.send_bytes(&encode(&["LPOP", "q"]).repeat(JOBS as usize));
    (server, client)
}

/// Sends a megabyte that does not compress for each number.
fn send_noise(client: &mut Client, count: u64) {
    (0..count)
        .for_each(|number| client.send_bytes(&encode(&push("noise", number..number + 1, MB))));
}

/// Reads jobs in order, and returns how many came and the reply after them.
fn read_jobs(client: &mut Client) -> (u64, Option<Reply>) {
    let mut count = 0;
    loop {
        match client.try_read() {
            Ok(reply @ Reply::Bulk(_)) => assert_eq!(number_of(&reply), count),
            other => return (count, other.ok()),
        }
        count += 1;
    }
}

#[test]
fn what_is_sent_ahead_waits_on_disk_and_runs_in_order() {
    let (mut server, mut client) = popping("");
    let mut observer = server.client();
    send_noise(&mut client, 60);
    assert!(observer.info_number("client_spool_file_bytes") > 30 * MB as u64);
    assert!(observer.run("LLEN q").integer() > JOBS as i64 / 2, "pops ran ahead of the reader");

    assert_eq!(read_jobs(&mut client), (JOBS, Some(Reply::Integer(1))));
    (2..=60).for_each(|len| assert_eq!(client.read(), Reply::Integer(len)));
    (0..60).for_each(|number| assert_eq!(number_of(&client.run("LPOP noise")), number));
    wait_until("the file to go", || observer.info_number("client_spool_file_bytes") == 0);
    assert_within_budget(&mut server);
}

#[test]
fn a_client_that_leaves_gives_back_its_part_of_the_file() {
    let (server, mut client) = popping("");
    let mut observer = server.client();
    send_noise(&mut client, 30);
    assert!(observer.info_number("client_spool_file_bytes") > 0);
    drop(client);
    wait_until("the file to go", || observer.info_number("client_spool_file_bytes") == 0);
}

#[test]
fn a_pipeline_of_pops_drains_a_full_store() {
    const NAME_BYTES: usize = 10_000;
    let mut server = Server::with_flags("--maxmemory 32mb --maxdisk 48mb");
    let (mut client, name) = (server.client(), "q".repeat(NAME_BYTES));
    let mut stored = 0;
    while !client.call(&push(&name, stored..stored + 10, JOB_BYTES)).is_error() {
        stored += 10;
    }
    // The long name makes the requests take more than the memory budget, as millions would.
    let count = 50 * MB / NAME_BYTES;
    let replies = client.pipeline(vec![["LPOP", &name]; count]);
    let (jobs, rest) = replies.split_at(stored as usize);
    assert!(jobs.iter().map(number_of).eq(0..stored));
    assert!(rest.iter().all(|reply| reply.matches("nil")));
    assert_within_budget(&mut server);
}

#[test]
fn past_the_limit_every_request_is_answered_and_no_job_is_lost() {
    let (server, mut client) = popping("--client-query-buffer-limit 2mb");
    send_noise(&mut client, 30);
    let (delivered, refusal) = read_jobs(&mut client);
    assert!(refusal.unwrap().matches("-ERR not run: ..client-query-buffer-limit.."));
    (delivered + 1..JOBS + 30).for_each(|_| assert!(client.read().matches("-ERR not run: ..")));
    client.expect_closed();
    server.client().check("LLEN q", &(JOBS - delivered).to_string());
}

#[test]
fn a_client_that_goes_on_sending_after_a_protocol_error_gets_its_jobs() {
    let (_server, mut client) = popping("");
    client.send_bytes(b"*x\r\n");
    client.send_bytes(&job(0, 30 * MB));
    let (delivered, error) = read_jobs(&mut client);
    assert_eq!(delivered, JOBS);
    assert!(error.unwrap().matches("-ERR Protocol error.."));
}

#[test]
fn a_client_that_is_still_sending_at_a_stop_gets_the_jobs_that_were_popped() {
    let (mut server, mut client) = popping("");
    send_noise(&mut client, 20);
    server.process().signal(Signal::TERM);
    send_noise(&mut client, 20);
    let (delivered, _) = read_jobs(&mut client);
    drop(client);
    assert!(server.process().wait().success());
    server.launch();
    server.client().check("LLEN q", &(JOBS - delivered).to_string());
}
