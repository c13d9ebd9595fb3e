//! HyperLogLogs. The random comparison covers their replies and bytes more widely.

use std::ops::Range;

use fastrand::Rng;
use forebay_tests::{Client, Reply, Server, same_as_redis, test_seed, wait_until, words};

use crate::jobs::push;

const REGISTERS: usize = 1 << 14;
/// With an estimate that is out of date.
const SPARSE_HEADER: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80";

fn add(key: &str, numbers: Range<u64>) -> Vec<Vec<u8>> {
    let elements = numbers.map(|number| number.to_string().into_bytes());
    words(&format!("PFADD {key}")).into_iter().chain(elements).collect()
}

/// Redis and forebay. After each request their replies and their values of `key` are compared.
struct Twins {
    clients: [Client; 2],
    _servers: [Server; 2],
}

impl Twins {
    fn start() -> Twins {
        let servers = [Server::redis(), Server::start()];
        Twins { clients: servers.each_ref().map(Server::client), _servers: servers }
    }

    #[track_caller]
    fn agree(&mut self, request: &[Vec<u8>]) {
        let requests = [request.to_vec(), words("GET key")];
        let [expected, actual] = self.clients.each_mut().map(|client| client.pipeline(&requests));
        assert_eq!(expected, actual, "after {}", request[0].escape_ascii());
    }

    #[track_caller]
    fn set(&mut self, key: &str, value: Vec<u8>) {
        self.agree(&[b"SET".into(), key.into(), value]);
    }
}

#[test]
fn an_application_counts_its_users_beside_its_jobs() {
    same_as_redis(
        r#"
        LPUSH queue:default j1 => 1
        PFADD seen:week-1 u1 u2 u3 => 1
        PFADD seen:week-2 u3 u4 => 1
        PFCOUNT seen:week-1 seen:week-2 => 4
        PFCOUNT seen:week-9 => 0
        ! crash
        PFADD seen:week-2 u4 => 0
        PFMERGE seen:month seen:week-1 seen:week-2 => OK
        PFCOUNT seen:month => 4
        "#,
    );
}

#[test]
fn the_bytes_are_those_of_redis_from_the_first_element_to_many() {
    let (mut twins, mut added) = (Twins::start(), 0);
    while added < 300_000 {
        // One at a time until it has become dense.
        let count = if added < 2000 { 1 } else { added / 4 };
        twins.agree(&add("key", added..added + count));
        if added % 7 == 0 || count > 1 {
            twins.agree(&words("PFCOUNT key"));
        }
        added += count;
    }
}

/// Runs of low ranks, which are often alike and not joined.
fn crowded_runs(rng: &mut Rng, len: usize) -> Vec<u8> {
    let (mut value, mut left) = (SPARSE_HEADER.to_vec(), REGISTERS);
    for _ in 0..len {
        let run = rng.u8(..4);
        value.push([0, 0x80, 0x80, 0x84][rng.usize(..4)] + run);
        left -= usize::from(run) + 1;
    }
    value.extend((0x4000 + left as u16 - 1).to_be_bytes());
    value
}

#[test]
fn runs_are_split_and_joined_as_in_redis() {
    let (mut twins, mut rng) = (Twins::start(), Rng::with_seed(test_seed()));
    for len in [5, 50, 500, 1500, 2900, 2980, 3500] {
        for key in ["key", "other"] {
            twins.set(key, crowded_runs(&mut rng, len));
        }
        for start in (0..300).step_by(10) {
            twins.agree(&add("key", start..start + 10));
        }
        twins.agree(&words("PFMERGE key other"));
        twins.agree(&words("PFCOUNT key"));
    }
}

#[test]
fn forged_and_corrupt_values_are_answered_as_in_redis() {
    let sparse = |runs: &[u8]| [SPARSE_HEADER, runs].concat();
    let dense =
        |group: [u8; 3]| [b"HYLL\0", &SPARSE_HEADER[5..], &group.repeat(REGISTERS / 4)].concat();
    let values = [
        b"12".to_vec(),
        SPARSE_HEADER[..15].to_vec(),
        [b"HYLL\x02", &sparse(b"\x7f\xff")[5..]].concat(),
        [b"HYLX", &sparse(b"\x7f\xff")[4..]].concat(),
        [dense([0; 3]), vec![0]].concat(),
        sparse(b""),
        sparse(b"\x40"),
        sparse(b"\x7f\xfe"),
        sparse(b"\x7f\xff\x80"),
        sparse(b"\x7f\xff\x00"),
        sparse(&b"\x7f\xff".repeat(300_000)),
        sparse(b"\x7f\xfe\xfc"),
        // Every rank is too high; is the highest; is that or a low one.
        dense([0xff; 3]),
        dense([0xf3, 0x3c, 0xcf]),
        dense([0x73, 0x30, 0xcf]),
    ];
    let mut twins = Twins::start();
    for value in values {
        let commands = "PFCOUNT key, PFCOUNT key none, PFMERGE key, PFMERGE other key, PFADD key, \
            PFADD key a, PFDEBUG TODENSE key, PFDEBUG ENCODING key, PFDEBUG what key";
        for command in commands.split(", ") {
            twins.set("key", value.clone());
            twins.agree(&words(command));
        }
    }
}

#[test]
fn adding_to_a_dense_value_writes_little_and_survives_a_crash() {
    // The zeros with which segments are prepared count as written too.
    let mut server = Server::with_flags("--segment-size 256kb");
    let mut client = server.client();
    client.call(&add("key", 0..5000));
    let before = client.info_number("disk_written_bytes_total");
    let replies = client.pipeline((5000..10_000).map(|number| add("key", number..number + 1)));
    let changes = replies.iter().map(Reply::integer).sum::<i64>() as u64;
    let written = client.info_number("disk_written_bytes_total") - before;
    assert!(changes > 3000 && written < changes * 1500, "{written} bytes for {changes} changes");
    let (count, value) = (client.run("PFCOUNT key"), client.run("GET key"));
    assert!(count.integer().abs_diff(10_000) < 200, "{count:?}");
    server.crash_and_restart();
    assert_eq!(server.client().run("GET key"), value);
}

#[test]
fn many_keys_on_disk_are_counted_without_holding_up_others() {
    const KEYS: u64 = 100;
    let mut server = Server::with_flags("--maxmemory 32mb");
    let keys: Vec<_> = (0..KEYS).map(|day| format!("day:{day}")).collect();
    let mut client = server.client();
    for (day, key) in (0..).zip(&keys) {
        client.call(&add(key, day * 100..day * 100 + 2000));
        client.call(&add(key, 0..day % 2 * 8));
    }
    client.call(&add("all", 0..KEYS * 100 + 1900));
    server.stop();
    server.launch();
    let mut client = server.client();
    assert_eq!(client.run(&format!("PFCOUNT {}", keys.join(" "))), client.run("PFCOUNT all"));
    assert_eq!(client.info_number("blocking_reads_total"), 0);
}

#[test]
fn counting_works_on_a_full_disk_and_in_a_read_only_script() {
    let server = Server::start();
    let mut client = server.client();
    client.check("PFADD small a b c", "1");
    client.check(r#"EVAL_RO "return redis.call('PFCOUNT', 'small')" 0"#, "3");
    client.check("PFADD small d", "1");
    client.call(&add("large", 0..5000));
    let count = client.run("PFCOUNT large none");
    client.call(&push("q", 0..200, 50_000));
    client.check("CONFIG SET maxdisk 8mb", "OK");
    wait_until("the disk to be full", || client.call(&push("q", 0..1, 50_000)).is_error());
    client.check("PFCOUNT small", "4");
    assert_eq!(client.run("PFCOUNT large"), count);
}
