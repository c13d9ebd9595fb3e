//! A keyspace that makes a server use every encoding, and a way to compare two servers' data.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use forebay_tests::{Client, Reply, Server, words};

/// The first millisecond of the year 2100.
pub const DEADLINE_MS: i64 = 4_102_444_800_000;
const DATABASES: [u8; 3] = [0, 1, 15];

/// Numbers at both sides of every width that a packed container has, and some that only look so.
const NUMBERS: &str = "0 12 13 127 128 -1 -128 -129 4095 4096 -4096 -4097 32767 32768 -32768 \
    -32769 8388607 8388608 -8388609 2147483647 2147483648 -2147483649 9223372036854775807 \
    -9223372036854775808 9223372036854775808 007 +1 -0 1.5";
/// Likewise for the lengths of strings, and for the sizes that a listpack repeats backwards.
const LENGTHS: [usize; 16] =
    [0, 1, 63, 64, 125, 126, 253, 254, 4095, 4096, 16377, 16378, 16379, 16383, 16384, 70_000];

/// Starts a peer, on a copy of `file` if there is one.
pub fn start_peer(name: &str, file: Option<&Path>) -> Server {
    let mut server = Server::stopped_peer(name, "--appendonly no");
    if let Some(file) = file {
        // Without this, Redis loads a malformed listpack and fails only when it is read.
        server.flags.extend(["--sanitize-dump-payload", "yes"].map(String::from));
        fs::copy(file, server.dir.join("dump.rdb")).unwrap();
    }
    server.launch();
    server
}

/// Has a peer write its RDB file.
pub fn save(server: &Server) -> PathBuf {
    server.client().check("SAVE", "OK");
    server.dir.join("dump.rdb")
}

/// Sends `command` followed by `args`, which must succeed.
pub fn send(client: &mut Client, command: &str, args: impl IntoIterator<Item = Vec<u8>>) {
    let reply = client.call(&words(command).into_iter().chain(args).collect::<Vec<_>>());
    assert!(!reply.is_error(), "{command}: {reply:?}");
}

/// Runs one command a line, each of which must succeed.
pub fn run_all(client: &mut Client, script: &str) {
    script.lines().filter(|line| !line.trim().is_empty()).for_each(|line| send(client, line, []));
}

/// Keys of every type, small enough to stay in packed encodings.
pub fn fill_small(client: &mut Client) {
    run_all(
        client,
        &format!(
            r#"SET text hello
            SET "\x00\xff\r\n key" "\xfe\x00 value"
            SET "" ""
            SET int8 -7
            SET int16 1000
            SET int32 -100000
            SET compressed abcabcabcabcabcabcabcabcabcabcabcabcabcabcabcabc-abcabc
            RPUSH numbers {NUMBERS}
            PEXPIREAT numbers {DEADLINE_MS}
            SADD set16 1 -2 3
            SADD set32 1 100000
            SADD set64 1 -10000000000
            SADD set a b 3 ""
            HSET hash a 1 2 b "" "\xff"
            ZADD scores 1 a -2.5 b inf c -inf d 0.1 5 1e100 e 0 f
            XADD events 1-1 a 1 b 2
            XADD events 1-2 a x b y
            XADD events 2-0 other "\xff" other again
            XADD events 3-0 a gone b gone
            XADD events 18446744073709551615-7 a 3 b 4
            XDEL events 3-0
            XGROUP CREATE events workers 0
            XGROUP CREATE events idle $
            XREADGROUP GROUP workers first COUNT 2 STREAMS events >
            XREADGROUP GROUP workers second COUNT 1 STREAMS events >
            XCLAIM events workers second 0 1-1 RETRYCOUNT 70
            XGROUP CREATECONSUMER events workers third
            XGROUP CREATE empty group $ MKSTREAM
            SELECT 15
            RPUSH numbers elsewhere
            SELECT 0"#
        ),
    );
}

/// [`fill_small`], and keys that outgrow the packed encodings.
pub fn fill(client: &mut Client) {
    fill_small(client);
    let mut rng = fastrand::Rng::with_seed(4);
    let mut values = words(NUMBERS);
    for len in LENGTHS {
        values.push((0..len).map(|_| rng.u8(..)).collect());
        values.push((0..len).map(|at| b"a job, and a job"[at % 16]).collect());
    }
    values.extend((0..700).map(|n| format!(r#"{{"job":{n},"args":[]}}"#).into_bytes()));
    let numbered = || {
        let pair = |(n, value): (usize, &Vec<u8>)| [n.to_string().into_bytes(), value.clone()];
        values.iter().enumerate().map(pair)
    };
    send(client, "SET big", [values.concat()]);
    send(client, "RPUSH big-list", values.clone());
    send(client, "SADD big-set", values.clone());
    send(client, "HSET big-hash", numbered().flatten());
    send(client, "ZADD big-scores", numbered().flatten());
    for (n, [number, value]) in numbered().enumerate() {
        let command = format!("XADD big-events {}-{}", 1 + n / 3 * 5000, n % 3);
        send(client, &command, [b"n".to_vec(), number, b"body".to_vec(), value]);
    }
    run_all(
        client,
        "XTRIM big-events MAXLEN 750
        XGROUP CREATE big-events workers 0
        XREADGROUP GROUP workers only COUNT 300 STREAMS big-events >",
    );
}

/// Stream state that only Redis 8.8 has.
pub fn fill_newest(client: &mut Client) {
    run_all(
        client,
        "XNACK events workers FAIL IDS 2 2-0 1-2
        XADD once 1-1 a 1
        XCFGSET once IDMP-DURATION 86400 IDMP-MAXSIZE 50
        XADD once IDMP producer one * a 2
        XADD once IDMP producer one * a 2
        XADD once IDMP other two * a 3",
    );
}

/// What a server holds, under names such as `0/events/groups/1/name`.
pub struct Contents(BTreeMap<String, Reply>);

impl Contents {
    /// Reads every key by ordinary commands.
    pub fn of(server: &Server) -> Self {
        let (mut contents, mut client) = (Self(BTreeMap::new()), server.client());
        for db in DATABASES {
            client.check(&format!("SELECT {db}"), "OK");
            let mut keys = client.run("KEYS *").items().to_vec();
            keys.sort();
            for key in &keys {
                contents.add_key(&mut client, format!("{db}/{}", key.bytes().escape_ascii()), key);
            }
            contents.0.insert(format!("{db}"), Reply::Array(keys));
        }
        contents
    }

    fn add_key(&mut self, client: &mut Client, path: String, key: &Reply) {
        let mut ask = |before: &str, after: &str| {
            client.call(&[words(before), vec![key.bytes().to_vec()], words(after)].concat())
        };
        let sorted = |reply: Reply, width| {
            let mut rows: Vec<_> = reply.items().chunks(width).map(<[_]>::to_vec).collect();
            rows.sort();
            Reply::Array(rows.concat())
        };
        let kind = ask("TYPE", "");
        let value = match kind.to_string().as_str() {
            "string" => ask("GET", ""),
            "list" => ask("LRANGE", "0 -1"),
            "set" => sorted(ask("SMEMBERS", ""), 1),
            "hash" => sorted(ask("HGETALL", ""), 2),
            "zset" => {
                // Releases print the same score with different digits.
                let exact = |score: &Reply| score.text().parse::<f64>().unwrap().to_string();
                let pairs = ask("ZRANGE", "0 -1 WITHSCORES");
                let pair = |pair: &[Reply]| [pair[0].clone(), Reply::bulk(exact(&pair[1]))];
                Reply::Array(pairs.items().chunks(2).flat_map(pair).collect())
            }
            _ => {
                self.add_info(&path, &ask("XINFO STREAM", "FULL COUNT 0"));
                ask("XRANGE", "- +")
            }
        };
        let expires = Reply::Boolean(ask("PTTL", "").integer() > 0);
        self.0.insert(path, Reply::Array(vec![kind, expires, value]));
    }

    fn add_info(&mut self, path: &str, info: &Reply) {
        for pair in info.items().chunks(2) {
            let path = format!("{path}/{}", pair[0].text());
            match pair[0].text() {
                "radix-tree-keys" | "radix-tree-nodes" => {}
                "groups" | "consumers" => {
                    for (index, info) in pair[1].items().iter().enumerate() {
                        self.add_info(&format!("{path}/{index}"), info);
                    }
                    self.0.insert(path, Reply::Integer(pair[1].items().len() as i64));
                }
                _ => drop(self.0.insert(path, pair[1].clone())),
            }
        }
    }

    /// Without what a peer does not tell its replicas: when consumers last read, how many adds were
    /// repeated, and before Redis 8 how much a group has read.
    pub fn replicated_by(source: &Server) -> Self {
        let untold = ["/seen-time", "/active-time", "/iids-duplicates", "/entries-read", "/lag"];
        let count = if source.client().info("redis_version").starts_with('8') { 3 } else { 5 };
        let mut contents = Self::of(source);
        contents.0.retain(|path, _| !untold[..count].iter().any(|end| path.ends_with(end)));
        contents
    }

    /// The first difference from another server, in all that the releases of both can report.
    pub fn difference(&self, server: &Server) -> Option<String> {
        Self::of(server).0.into_iter().find_map(|(path, got)| {
            let expected = self.0.get(&path).filter(|&expected| *expected != got)?;
            let [expected, got] = [expected, &got].map(Reply::to_string);
            Some(format!("{path}\nexpected: {expected:.600}\n     got: {got:.600}"))
        })
    }

    #[track_caller]
    pub fn assert_same(&self, server: &Server) {
        if let Some(difference) = self.difference(server) {
            panic!("{difference}");
        }
    }
}
