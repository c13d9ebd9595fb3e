//! Lua scripts.

mod codecs;
mod commands;
mod language;
mod memory;
mod retries;
mod runaway;
mod sandbox;

use forebay_tests::{Client, Reply, Server};

fn eval(client: &mut Client, script: &str) -> Reply {
    client.call(&["EVAL", script, "0"])
}

/// Runs a script whose reply must match `pattern`.
#[track_caller]
fn check(client: &mut Client, script: &str, pattern: &str) {
    let reply = eval(client, script);
    assert!(reply.matches(pattern), "{script}\n gave {reply:?}");
}

/// Sends the requests to Redis and to forebay, and reports every reply that differs.
#[track_caller]
fn agree<A: AsRef<[u8]>>(protocol: u8, requests: &[Vec<A>]) {
    let [expected, actual] = [Server::redis(), Server::start()].map(|server| {
        let mut client = server.client();
        client.run(&format!("HELLO {protocol}"));
        let batches = requests.chunks(100);
        batches.flat_map(|batch| client.pipeline(batch)).collect::<Vec<_>>()
    });
    let mut differences = Vec::new();
    for (request, (expected, actual)) in requests.iter().zip(expected.iter().zip(&actual)) {
        if expected != actual {
            let show = |arg: &A| format!("{:.300}", arg.as_ref().escape_ascii().to_string());
            let request = request.iter().map(show).collect::<Vec<_>>().join(" ");
            differences.push(format!("{request}\n    Redis: {expected:?}\n  forebay: {actual:?}"));
        }
    }
    let shown = differences[..differences.len().min(12)].join("\n");
    assert!(shown.is_empty(), "{} differ:\n{shown}", differences.len());
}
