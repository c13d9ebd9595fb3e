//! QJOBS and QLIST.

use std::collections::BTreeSet;

use forebay_tests::{Server, TINY, words};

use super::*;

#[test]
fn each_job_shows_what_applies_to_it() {
    let mut server = Server::start();
    let client = &mut server.client();
    client.check("CLIENT SETNAME worker-7", "OK");
    client.check("QCONFIG q ATTEMPTS 1", "OK");
    client.check("RPUSH q parked", "1");
    client.check("QPUSH q RIGHT GROUP g ELEMENTS leased waiting", "2");
    client.check("RPUSH q ready", "3");
    work(client, "parked", "QNACK", "REASON \"no such user\"");
    let receipt = claim(client, "leased");
    server.crash_and_restart();
    server.converse(&format!(
        r#"
        QJOBS q READY => ["0", [["element", "ready", "attempt", 0, "pushed-ms", ..0]]]
        QJOBS q LEASED => ["0", [["id", "{receipt}", "element", "leased", "attempt", 1, "pushed-ms", .., "due-ms", .., "group", "g", "holder", "worker-7"]]]
        QJOBS q PARKED NOELEMENTS => ["0", [["id", "..", "attempt", 1, "pushed-ms", .., "parked-ms", .., "reason", "no such user"]]]
        QJOBS q WAITING => ["0", [["id", "..", "element", "waiting", "attempt", 0, "pushed-ms", ..0, "group", "g"]]]
        QJOBS q DELAYED => ["0", []]
        QJOBS none READY => ["0", []]
        QCONFIG q DEADLETTER dead => OK
        QEXTEND q {receipt} 1 => 1
        ! until LLEN dead => 2
        QJOBS dead READY => ["0", [["element", "parked", .."reason", "no such user", "origin", "q"], ["element", "leased", "attempt", 0, .."reason", "lease expired", "origin", "q", "origin-group", "g"]]]
        QJOBS dead READY GROUP g COUNT 1 => ["0", [["element", "leased", ..]]]
        LRANGE dead 0 -1 => ["parked", "leased"]
        "#
    ));
}

#[test]
fn a_long_reason_is_cut_between_characters() {
    let server = Server::start();
    let client = &mut server.client();
    client.check("RPUSH q job", "1");
    let (receipt, reason) = (claim(client, "job"), "€".repeat(1000));
    assert_eq!(client.call(&["QNACK", "q", &receipt, "REASON", &reason]).integer(), 1);
    assert_eq!(listed(client, "READY", "reason"), ["€".repeat(170)]);
}

#[test]
fn pages_show_each_spilled_job_once_while_others_go() {
    const JOBS: usize = 1500;
    let server = Server::with_flags(TINY);
    let client = &mut server.client();
    let delay_ms = |n: usize| 3_600_000 + n * 7919 % JOBS * 100_000;
    client.pipeline((0..JOBS).flat_map(|n| {
        let delayed = format!("QPUSH q RIGHT DELAY {} ELEMENTS {n}", delay_ms(n));
        [delayed, format!("QPUSH q RIGHT GROUP g{} ELEMENTS {n}", n % 3)].map(|it| words(&it))
    }));
    let numbers = |step| (0..JOBS).step_by(step).map(|n| n.to_string());
    assert!(
        listed(client, "WAITING GROUP g0 COUNT 7", "element").into_iter().eq(numbers(3).skip(1))
    );
    assert_eq!(listed(client, "WAITING", "element").len(), JOBS - 3);
    assert_eq!(listed(client, "READY COUNT 1", "element"), ["0", "1", "2"]);

    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    while cursor != "0" || seen.is_empty() {
        let page = client.run(&format!("QJOBS q DELAYED COUNT 100 CURSOR {cursor}"));
        for job in page.items()[1].items() {
            assert!(seen.insert(field(job, "element").text().to_owned()));
            client.check(&format!("QCANCEL q {}", field(job, "id").text()), "1");
        }
        cursor = page.items()[0].text().to_owned();
    }
    assert_eq!(seen, numbers(1).collect());
}

#[test]
fn every_queue_is_listed_once_with_or_without_a_list() {
    let mut server = Server::with_flags(TINY);
    server.converse(
        r#"
        RPUSH plain a => 1
        QPUSH both RIGHT GROUP g ELEMENTS a b => 2
        QPUSH delayed RIGHT DELAY 3600000 ELEMENTS a => 1
        QCONFIG policy MAXLEN 1 => OK
        QPAUSE paused => OK
        QPUSH remembered RIGHT ID x ELEMENTS a => 1
        QPUSH drained RIGHT ID x ELEMENTS a => 1
        LPOP drained => "a"
        ZADD scores 1 a => 1
        SET text a => OK
        QLIST MATCH p[al]* => ["0", ["paused", "plain"]]
        "#,
    );
    let client = &mut server.client();
    for arguments in ["QLIST", "QLIST COUNT 1"] {
        let mut names =
            Vec::from_iter(pages(client, arguments).iter().map(|it| it.text().to_owned()));
        names.sort();
        assert_eq!(names, ["both", "delayed", "paused", "plain", "policy", "remembered"]);
    }
}
