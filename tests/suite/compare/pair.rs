//! Redis and forebay side by side, given the same commands.

use std::collections::BTreeMap;
use std::thread;

use fastrand::Rng;
use forebay_tests::{Client, Reply, Server, test_seed, words};

use super::family::{Call, Family, Generator, equal};
use crate::following;
use crate::tool::sample::Contents;

const ROUNDS: usize = 4;
const BATCHES_PER_ROUND: usize = 120;
const BAD_INSTANCES_PER_RULE: usize = 3;
const HISTORY_SHOWN: usize = 25;

/// Compares the replies to seeded random commands, with forebay started with `flags`.
///
/// Rounds alternate between RESP2 and RESP3. After each, forebay is killed or stopped and started
/// again, and all data is compared. `FOREBAY_TEST_SEED` chooses other commands.
pub fn compare(families: &'static [&'static Family], flags: &str) {
    let mut generator = generator(families, flags);
    let (redis, mut forebay) = (Server::redis(), Server::with_flags(flags));
    let mut wording = BTreeMap::new();
    for round in 0..ROUNDS {
        let mut pair = Pair::connect(&redis, &forebay, 2 + round % 2);
        for _ in 0..BATCHES_PER_ROUND {
            let len = generator.rng.usize(1..20);
            let calls: Vec<_> = (0..len).map(|_| generator.call()).collect();
            match generator.rng.u8(..8) {
                0 => pair.transaction(&calls[..len.min(5)]),
                _ => pair.pipeline(&calls),
            }
        }
        wording.append(&mut pair.wording);
        if round == 1 {
            forebay.stop();
        } else {
            forebay.kill();
        }
        forebay.launch();
        let mut pair = Pair::connect(&redis, &forebay, 3);
        for select in ["SELECT 0", "SELECT 1"] {
            pair.pipeline(&[exact(select), exact("DBSIZE")]);
            pair.pipeline(&generator.read_back());
        }
    }
    assert_same_wording(wording);
}

/// Sends seeded random commands to the peer `name` alone, and compares the data of a forebay that
/// follows it with that of a real replica. forebay is killed in some rounds, in the midst of its work.
pub fn compare_following(families: &'static [&'static Family], name: &str, flags: &str) {
    let (mut generator, source) = (generator(families, name), following::source(name, ""));
    let (mut client, mut follower) = (source.client(), following::follower(source.port(), flags));
    let replica = following::source(name, &format!("--replicaof 127.0.0.1 {}", source.port()));
    let catch_up = |client: &mut Client, follower: &Server| {
        client.check("PUBLISH rounds next", "0");
        following::catch_up(&source, follower);
        client.check("WAIT 2 0", "2");
    };
    catch_up(&mut client, &follower);
    for round in 0..5 * ROUNDS {
        let mut calls = Vec::from_iter((0..200).map(|_| generator.call()));
        calls.retain(|call| name == "redis" || !depends_on_release(call));
        client.pipeline(calls.iter().map(|call| &call.args));
        if round % 7 == 3 {
            follower.crash_and_restart();
        }
        catch_up(&mut client, &follower);
        Contents::replicated_by(&replica).assert_same(&follower);
    }
}

/// Compares the replies to every command with bad arguments in every place.
pub fn compare_refusals(families: &'static [&'static Family]) {
    let mut generator = generator(families, "");
    let (redis, forebay) = (Server::redis(), Server::start());
    let mut pair = Pair::connect(&redis, &forebay, 2);
    for family in families {
        for rule in family.rules.iter().filter(|rule| rule.mangled) {
            for _ in 0..BAD_INSTANCES_PER_RULE {
                // Which of two faults is reported first depends on what the keys hold.
                pair.pipeline(&[(); 10].map(|()| generator.call()));
                pair.pipeline(&generator.bad_calls(family, rule));
            }
        }
    }
    assert_same_wording(std::mem::take(&mut pair.wording));
}

/// Each set of flags gets commands of its own.
fn generator(families: &'static [&'static Family], flags: &str) -> Generator {
    let rng = Rng::with_seed(flags.bytes().map(u64::from).sum::<u64>() ^ (test_seed() << 32));
    Generator { rng, families }
}

/// Commands that both servers refused, but in other words, by command name and Redis's error.
type Wording = BTreeMap<(Vec<u8>, Reply), String>;

#[track_caller]
fn assert_same_wording(wording: Wording) {
    let differences: Vec<_> = wording.into_values().collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn exact(line: &str) -> Call {
    Call { args: words(line), agreement: equal }
}

fn show(call: &Call) -> String {
    let show_arg = |arg: &Vec<u8>| match arg.len() {
        0 => "\"\"".to_owned(),
        1..=20 => arg.escape_ascii().to_string(),
        len => format!("<{len} bytes to {:02x}>", arg[len - 1]),
    };
    call.args.iter().map(show_arg).collect::<Vec<_>>().join(" ")
}

struct Pair {
    redis: Client,
    forebay: Client,
    history: Vec<String>,
    /// These leave the data the same, so the run goes on and reports them all at its end.
    wording: Wording,
}

impl Pair {
    fn connect(redis: &Server, forebay: &Server, protocol: usize) -> Self {
        let [redis, forebay] = [redis, forebay].map(|server| {
            let mut client = server.client();
            client.check(&format!("HELLO {protocol}"), r#".."proto".."#);
            client
        });
        Self {
            redis,
            forebay,
            history: vec![format!("(start of forebay) HELLO {protocol}")],
            wording: BTreeMap::new(),
        }
    }

    fn send(&mut self, calls: &[Call]) -> Vec<(Reply, Reply)> {
        let [expected, actual] = [&mut self.redis, &mut self.forebay]
            .map(|client| client.pipeline(calls.iter().map(|call| &call.args)));
        expected.into_iter().zip(actual).collect()
    }

    fn pipeline(&mut self, calls: &[Call]) {
        for (call, (expected, actual)) in calls.iter().zip(self.send(calls)) {
            self.check(call, &expected, &actual);
        }
    }

    fn transaction(&mut self, calls: &[Call]) {
        self.pipeline(&[exact("MULTI")]);
        self.pipeline(calls);
        let exec = [exact("EXEC")];
        match self.send(&exec).remove(0) {
            (Reply::Array(expected), Reply::Array(actual)) if expected.len() == actual.len() => {
                self.history.push("EXEC".to_owned());
                for (call, (expected, actual)) in calls.iter().zip(expected.iter().zip(&actual)) {
                    self.check(call, expected, actual);
                }
            }
            (expected, actual) => self.check(&exec[0], &expected, &actual),
        }
    }

    fn check(&mut self, call: &Call, expected: &Reply, actual: &Reply) {
        let command = show(call);
        let difference = || format!("{command}\n    Redis: {expected:?}\n  forebay: {actual:?}");
        match (expected.is_error(), actual.is_error()) {
            _ if expected == actual => {}
            (true, true) => {
                let kind = (call.args[0].to_ascii_uppercase(), expected.clone());
                self.wording.insert(kind, difference());
            }
            (false, false) if (call.agreement)(expected, actual) => {}
            _ => panic!("{}", difference()),
        }
        let reply = format!("{expected:?}");
        self.history.push(format!("{command:.200} => {reply:.100}"));
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        if thread::panicking() {
            let recent = &self.history[self.history.len().saturating_sub(HISTORY_SHOWN)..];
            eprintln!("--- the commands before\n{}", recent.join("\n"));
        }
    }
}

/// Other releases would wait for ever on some timeouts and IDs, and sort by some that are no numbers.
fn depends_on_release(call: &Call) -> bool {
    let is_pop = matches!(call.args[0].to_ascii_lowercase()[..], [b'b', b'l' | b'r' | b'z', ..]);
    is_pop
        || call.args.iter().any(|arg| matches!(&arg.to_ascii_lowercase()[..], b"block" | b"sort"))
}
