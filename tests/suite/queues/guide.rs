//! The programs of docs/queues.md that use groups, rates and dead letters.

use std::process::Command;

use forebay_tests::{Server, peer, repository, stdout_of};

fn run(server: &Server, script: &str) -> String {
    let mut command = Command::new(peer("python/bin/python"));
    stdout_of(command.arg("-B").arg(repository().join("examples").join(script)).arg(server.url()))
}

#[test]
fn each_customers_jobs_are_done_in_order() {
    let printed = run(&Server::start(), "ordered_by_customer.py");
    for (customer, count) in [("acme", 20), ("globex", 2), ("initech", 2)] {
        let done = printed
            .lines()
            .filter_map(|line| line.strip_prefix("finished ")?.strip_prefix(customer));
        assert_eq!(Vec::from_iter(done), Vec::from_iter((1..=count).map(|n| format!("-{n}"))));
    }
    assert_eq!(printed.matches("failed acme-3").count(), 1);
}

#[test]
fn a_rate_spreads_the_calls_of_all_workers() {
    let printed = run(&Server::start(), "rate_limited.py");
    let time = |line: &str| line.rsplit(' ').nth(1).unwrap().parse::<u64>().unwrap();
    let mut times_ms = Vec::from_iter(printed.lines().map(time));
    times_ms.sort_unstable();
    // The times are taken after each claim, so they can only be later than the rate allows.
    assert!(times_ms.len() == 15 && times_ms[5] >= 500 && times_ms[10] >= 1000, "{printed}");
}

#[test]
fn a_poison_job_is_set_aside_mended_and_sent_back() {
    let expected = "done: {\"to\": \"ann\"}\n\
        attempt 1 failed: {\"too\": \"bob\"}\n\
        attempt 2 failed: {\"too\": \"bob\"}\n\
        attempt 3 failed: {\"too\": \"bob\"}\n\
        dead letter from mail: KeyError('to')\n\
        sent back 1\n\
        done: {\"to\": \"bob\"}\n";
    assert_eq!(run(&Server::start(), "poison_job.py"), expected);
}
