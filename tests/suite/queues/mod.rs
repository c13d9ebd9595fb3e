//! Queues that keep groups in order, and that an operator can look into and steer.

mod controls;
mod groups;
mod guide;
mod listing;
mod steering;

use forebay_tests::{Client, Reply};

/// Claims the next job of `q` for an hour, checks what it is, and returns its receipt.
#[track_caller]
pub fn claim(client: &mut Client, job: &str) -> String {
    let reply = client.run("QCLAIM 1 q LEFT LEASE 3600000");
    assert!(reply.matches(&format!(r#"[["q", "..", "{job}", ..]]"#)), "{reply:?} is not {job}");
    reply.items()[0].items()[1].text().to_owned()
}

/// Claims the next job of `q`, and ends its lease with a command and its options.
#[track_caller]
pub fn work(client: &mut Client, job: &str, command: &str, options: &str) {
    let receipt = claim(client, job);
    client.check(&format!("{command} q {receipt} {options}"), "1");
}

/// A field of a map, as RESP2 has it.
#[track_caller]
fn field<'r>(map: &'r Reply, name: &str) -> &'r Reply {
    let pair = map.items().chunks(2).find(|pair| pair[0].text() == name);
    &pair.unwrap_or_else(|| panic!("no {name} in {map:?}"))[1]
}

/// All that `QJOBS` or `QLIST` gives, from its first page to its last.
fn pages(client: &mut Client, command: &str) -> Vec<Reply> {
    let (mut cursor, mut found) = ("0".to_owned(), Vec::new());
    loop {
        let page = client.run(&format!("{command} CURSOR {cursor}"));
        found.extend_from_slice(page.items()[1].items());
        cursor = page.items()[0].text().to_owned();
        if cursor == "0" {
            return found;
        }
    }
}

/// One field of each job that `QJOBS q` gives with these arguments.
fn listed(client: &mut Client, arguments: &str, name: &str) -> Vec<String> {
    let jobs = pages(client, &format!("QJOBS q {arguments}"));
    jobs.iter().map(|job| field(job, name).text().to_owned()).collect()
}
