//! Drives the whole command table at large sizes under a small budget, and checks the accounts
//! and that only scripts read the disk under the lock.
//!
//! A command that is added to the table fails here until it has a recipe. The seed chooses the size
//! of the items, the order of the commands, and which of them run in a transaction or a script.

mod recipes;

use std::collections::BTreeSet;

use forebay_tests::{Client, Reply, Server, test_seed, wait_until};

use self::recipes::{RECIPES, WITHOUT_DATA};
use crate::jobs::job;

const MB: u64 = 1 << 20;
const BUDGET_BYTES: u64 = 32 * MB;
const RESIDENT_BYTES_MAX: u64 = BUDGET_BYTES + 16 * MB;
/// A command that held one key whole on top of a full budget would pass the margin of 16 MB.
const KEY_BYTES: u64 = 24 * MB;
const ARGUMENT_BYTES: u64 = 4 * MB;
const KINDS: [&str; 6] = ["list", "hash", "set", "zset", "stream", "text"];
/// What a command may answer instead of succeeding: it has a stated limit, or no use here.
const REFUSALS: [&str; 5] =
    ["raise max-pop-reply", "max-script-memory", "LCS", "not allowed from script", "not tracked"];

const LIBRARY: &str = "#!lua name=jobs
    local function read(keys) return #redis.call('LRANGE', keys[1], 0, 99) end
    redis.register_function{function_name='read', callback=read, flags={'no-writes'}}";

type Request = Vec<Vec<u8>>;

fn recipes() -> impl Iterator<Item = &'static str> {
    RECIPES.lines().filter(|line| !line.is_empty())
}

#[test]
fn every_command_has_a_recipe() {
    // FLUSHALL ends the other test.
    let mut known = BTreeSet::from(["flushall".to_owned()]);
    for recipe in recipes() {
        let driven = recipe.rsplit(" ; ").next().unwrap().to_lowercase();
        let words: Vec<_> = driven.split(' ').take(2).collect();
        known.extend([words[0].to_owned(), words.join("|")]);
    }
    let names = Server::start().client().run("COMMAND LIST");
    let unknown = names.items().iter().map(Reply::text).filter(|name| {
        let container = name.split('|').next().unwrap();
        let is_without_data =
            WITHOUT_DATA.split_whitespace().any(|it| it == container || it == *name);
        !(known.contains(*name) || is_without_data || name.ends_with("|help"))
    });
    assert_eq!(unknown.collect::<Vec<_>>(), [""; 0]);
}

/// The number and the size of the items in each large key.
#[derive(Clone, Copy)]
struct Shape {
    count: u64,
    item_bytes: u64,
}

impl Shape {
    fn item(self, number: u64) -> Vec<u8> {
        job(number, self.item_bytes as usize)
    }

    /// Makes one key of each kind in database 1.
    fn store(self, client: &mut Client) {
        client.check("SELECT 1", "OK");
        let numbers: Vec<u64> = (0..self.count).collect();
        for batch in numbers.chunks((MB / self.item_bytes) as usize) {
            let requests = batch.iter().flat_map(|&number| {
                let id = format!("{}-1", number + 1);
                let starts = ["RPUSH list", "SADD set", "ZADD zset 0"].map(String::from);
                let starts = starts.into_iter();
                let starts =
                    starts.chain([format!("HSET hash {number}"), format!("XADD stream {id} f")]);
                starts.map(move |start| {
                    start.split(' ').map(Vec::from).chain([self.item(number)]).collect::<Request>()
                })
            });
            assert!(!client.pipeline(requests).iter().any(Reply::is_error));
        }
        client.call(&[b"SET", &b"text"[..], &job(0, 2 * ARGUMENT_BYTES as usize)]);
        client.check("XGROUP CREATE stream g 0", "OK");
        while client.run("XREADGROUP GROUP g c COUNT 20 STREAMS stream >") != Reply::NilArray {}
        client.check("SELECT 0", "OK");
    }

    /// The arguments that a word of a recipe stands for.
    fn expand(self, word: &str, reply: &Reply) -> Request {
        let some = ARGUMENT_BYTES / self.item_bytes;
        let spread = (0..some).map(|index| index * self.count / some);
        let text = |text: String| text.into_bytes();
        match word {
            "$all" => vec![text(self.count.to_string())],
            "$one" => vec![self.item(self.count / 2)],
            "$big" => vec![job(self.count, ARGUMENT_BYTES as usize)],
            "$name" => vec![job(self.count, BUDGET_BYTES as usize / 16)],
            "$items" => spread.map(|n| self.item(n)).collect(),
            "$pairs" | "$scored" => {
                spread.flat_map(|n| [text(n.to_string()), self.item(n)]).collect()
            }
            "$fields" => (0..self.count).map(|n| text(n.to_string())).collect(),
            "$ids" => (1..=self.count).map(|n| text(format!("{n}-1"))).collect(),
            "$library" => vec![text(format!("{LIBRARY} --{}", "x".repeat(MB as usize / 2)))],
            "$reply" => vec![reply.bytes().to_vec()],
            "$receipts" => {
                reply.items().iter().map(|job| job.items()[1].bytes().to_vec()).collect()
            }
            word => vec![word.into()],
        }
    }
}

/// Runs a recipe on fresh keys, and returns its last reply.
fn drive(client: &mut Client, recipe: &str, shape: Shape, way: u32) -> Reply {
    let mut setup =
        vec!["UNWATCH".to_owned(), "SELECT 2".into(), "FLUSHDB".into(), "SELECT 0".into()];
    setup.extend(["FLUSHDB".into(), "SELECT 1".into()]);
    let keys = recipe.split(' ').filter(|word| KINDS.contains(&word.trim_end_matches('2')));
    setup.extend(keys.map(|key| format!("COPY {} {key} DB 0", key.trim_end_matches('2'))));
    setup.push("SELECT 0".into());
    let replies = client.pipeline(setup.iter().map(|line| line.split(' ').collect::<Vec<_>>()));
    assert!(!replies.iter().any(Reply::is_error), "{replies:?}");

    let mut reply = Reply::Nil;
    let is_plain = recipe.contains("EVAL") || recipe.contains(" ; ") || recipe.starts_with("WATCH");
    for step in recipe.split(" ; ") {
        let request: Request =
            step.split(' ').flat_map(|word| shape.expand(word, &reply)).collect();
        reply = if way == 0 && !is_plain {
            let replies = client.pipeline([vec!["MULTI".into()], request, vec!["EXEC".into()]]);
            if replies[2].is_error() { replies[2].clone() } else { replies[2].items()[0].clone() }
        } else if way == 1 && !is_plain && request.len() < 7000 {
            let start = ["EVAL", "return redis.call(unpack(ARGV))", "0"].map(Vec::from);
            client.call(&[&start[..], &request].concat())
        } else {
            client.call(&request)
        };
    }
    reply
}

#[test]
fn no_command_goes_round_the_accounts() {
    let seed = test_seed();
    let mut random = fastrand::Rng::with_seed(seed);
    // Few large items keep the usual run short. Other seeds also try many small ones.
    let item_bytes = [30_000, 3000, 600][seed as usize % 3];
    let shape = Shape { count: KEY_BYTES / item_bytes, item_bytes };
    let mut server = Server::with_flags(&format!("--maxmemory {BUDGET_BYTES}"));
    let (mut client, mut observer) = (server.client(), server.client());
    shape.store(&mut client);

    let mut order: Vec<_> = recipes().collect();
    random.shuffle(&mut order);
    let mut faults = Vec::new();
    for recipe in order {
        wait_until("memory to settle", || server.process().resident_bytes() <= RESIDENT_BYTES_MAX);
        // This has the kernel forget the peak, so that a fault is put down to its own command.
        std::fs::write(format!("/proc/{}/clear_refs", server.process().id()), "5").unwrap();
        let (way, earlier_reads) = (random.u32(..4), observer.info_number("blocking_reads_total"));
        let reply = drive(&mut client, recipe, shape, way);
        let mut report = |fault: String| faults.push(format!("{recipe} (way {way}): {fault}"));
        if let Reply::Error(line) = &reply
            && !REFUSALS.iter().any(|refusal| line.contains(refusal))
        {
            report(line.clone());
        }
        let peak = server.process().peak_resident_bytes();
        if peak > RESIDENT_BYTES_MAX {
            report(format!("{} MiB were resident", peak / MB));
        }
        let reads = observer.info_number("blocking_reads_total") - earlier_reads;
        if reads > 0 && way != 1 && !recipe.contains("EVAL") && !recipe.contains("FCALL") {
            report(format!("{reads} reads held up other clients"));
        }
        let accounts = ["keyspace_memory_bytes", "cache_bytes", "unwritten_bytes"];
        let held: u64 = accounts.iter().map(|name| observer.info_number(name)).sum();
        if held > BUDGET_BYTES {
            report(format!("the engine accounts for {} MiB", held / MB));
        }
    }
    assert!(faults.is_empty(), "with seed {seed}:\n{}", faults.join("\n"));

    client.check("FLUSHALL", "OK");
    client.check("FUNCTION FLUSH", "OK");
    for account in
        ["release_backlog_keys", "offloaded_bytes", "spilled_bytes", "client_request_bytes"]
    {
        wait_until(&format!("{account} to reach 0"), || observer.info_number(account) == 0);
    }
}
