//! The RDB reader on what real servers write, whole and damaged.

use std::fs;
use std::io::Read;

use forebay_engine::batch::Attempt;
use forebay_engine::{Db, Engine, Options};
use forebay_rdb::{Cause, Error, Event, Loader, Payload, Target, Writer, read_file, unload};
use forebay_tests::{Port, Server, repository, test_seed, wait_until};

use super::sample::{fill, run_all, save, start_peer};

const MUTATIONS: usize = 4000;

type Failure = Box<dyn std::error::Error>;

/// Every event, as text.
fn events(mut file: impl Read) -> Result<Vec<String>, Error> {
    let mut events = Vec::new();
    read_file(&mut file, None, |event| {
        events.push(match event {
            Event::Begin(key) => format!("begin {}", key.name.escape_ascii()),
            Event::Unsupported { name, what, .. } => format!("{} is {what}", name.escape_ascii()),
            Event::Library(_) => "a library".into(),
            _ => format!("{event:?}"),
        });
        Ok::<_, Error>(())
    })?;
    Ok(events)
}

fn check(mut file: &[u8]) -> Result<(), Error> {
    read_file(&mut file, None, |_| Ok(()))
}

fn file_of(server: &Server) -> Vec<u8> {
    fs::read(save(server)).unwrap()
}

/// A file that a real server saved after `fill_small`, and for Redis 8.8 `fill_newest` too. It is
/// kept because a server writes other times and another order of keys in each run.
fn small_file(name: &str) -> Vec<u8> {
    fs::read(repository().join("tests/fixtures/rdb").join(name)).unwrap()
}

#[test]
fn a_pipe_that_gives_few_bytes_at_a_time_reads_the_same() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            let len = buffer.len().min(7);
            self.0.read(&mut buffer[..len])
        }
    }
    let server = start_peer("redis", None);
    fill(&mut server.client());
    let file = file_of(&server);
    assert_eq!(events(Trickle(&file)).unwrap(), events(&file[..]).unwrap());
}

#[test]
fn every_truncation_is_reported_as_one() {
    let file = small_file("redis-8.8-lzf.rdb");
    for len in 6..file.len() {
        let error = check(&file[..len]).unwrap_err();
        assert!(matches!(error.cause, Cause::Truncated), "{len}: {error}");
        assert!(error.offset <= len as u64);
    }
}

/// Up to three changes before the checksum.
fn mutate(file: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut mutant = file.to_vec();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..mutant.len() - 8);
        match rng.u8(..5) {
            0 => mutant[at] ^= 1 << rng.u8(..8),
            1 => mutant[at] = rng.u8(..),
            2 => mutant[at] = rng.choice([0, 0x7f, 0x80, 0x81, 0xc3, 0xf4, 0xff]).unwrap(),
            3 => drop(mutant.remove(at)),
            _ => drop(mutant.splice(at..at, [0x81, rng.u8(..), 0, 0, 0, 0, 0, 0, 1])),
        }
    }
    mutant
}

#[test]
fn mutations_are_refused_and_never_panic() {
    let mut rng = fastrand::Rng::with_seed(test_seed());
    for name in ["redis-6.2.rdb", "redis-8.8.rdb", "redis-8.8-lzf.rdb"] {
        let file = small_file(name);
        let mut refused_by_structure = 0;
        for _ in 0..MUTATIONS {
            let mutant = mutate(&file, &mut rng);
            match check(&mutant) {
                Ok(()) => assert_eq!(mutant, file),
                Err(Error { cause: Cause::Checksum { .. }, .. }) => {}
                Err(_) => refused_by_structure += 1,
            }
        }
        assert!(refused_by_structure > MUTATIONS / 2);
    }
}

/// Anyone who sends RESTORE can make the checksum fit.
#[test]
fn whatever_of_a_mutant_loads_can_be_written_and_read_again() {
    let (file, folder) = (small_file("redis-8.8.rdb"), tempfile::TempDir::new().unwrap());
    let engine = Engine::open(&folder, Options::default()).unwrap();
    let (mut rng, mut loaded) = (fastrand::Rng::with_seed(test_seed()), 0);
    for _ in 0..MUTATIONS {
        let mut mutant = mutate(&file, &mut rng);
        *mutant.last_chunk_mut().unwrap() = [0; 8];
        let rolled_back =
            engine.lock().run(&mut Attempt::default(), |txn| -> Result<(), Failure> {
                let mut loader = Loader::new(txn, true);
                read_file(&mut &mutant[..], None, |event| Ok::<_, Failure>(loader.load(event)?))?;
                let (db, mut names) = (Db::default(), Vec::new());
                txn.scan(db, 0, usize::MAX, |name, _| names.push(name.to_vec()))?;
                let mut writer = Writer::file(Vec::new(), Target::Redis8_8);
                for name in names {
                    unload(txn, db, &name, |event| Ok::<_, Failure>(writer.write(event)?)).unwrap();
                }
                check(&writer.finish()?).unwrap();
                loaded += 1;
                Err("the next mutant needs an empty store".into())
            });
        assert!(rolled_back.is_err());
    }
    assert!(loaded > 50, "{loaded}");
}

#[test]
fn foreign_files_are_named() {
    let message = |file: &[u8]| check(file).unwrap_err().to_string();
    assert_eq!(message(b""), "at byte 0: not an RDB file: it is empty");
    assert!(message(b"\x1f\x8b\x08\0\0\0\0\0\0\x03").contains("gzip"));
    assert!(message(b"*2\r\n$6\r\nSELECT\r\n").contains("append-only log"));
    assert!(message(b"{\"key\":\"a\"}").ends_with(r#"it starts with "{\"key\":\"a""#));
    assert!(message(b"REDIS0099\xff").contains("version 99"));
    assert!(message(b"REDIS0011\xff\0\0\0\0\0\0\0\0*1\r\n").contains("at byte 18: data follows"));
    assert_eq!(
        message(b"REDIS0011\x00\x01k\x81\x10\0\0\0\0\0\0\0"),
        "at byte 21, in key \"k\": a string of 1152921504606846976 bytes is too large to \
         hold in memory, or its length is damaged"
    );
}

#[test]
fn expiring_fields_are_unsupported_unless_none_is_left() {
    for peer in ["redis-7.4", "redis", "valkey"] {
        let server = start_peer(peer, None);
        let long = "x".repeat(100);
        for (key, value) in [("packed", "v"), ("table", &long)] {
            let script = format!(
                "HSET {key} a {value} b {value}
                HEXPIRE {key} 100000 FIELDS 1 b
                COPY {key} {key}-persisted
                HPERSIST {key}-persisted FIELDS 1 b"
            );
            run_all(&mut server.client(), &script);
        }
        let events = events(&file_of(&server)[..]).unwrap();
        let mut refused: Vec<_> = events.iter().filter(|event| event.contains(" is ")).collect();
        refused.sort();
        let expected =
            ["packed", "table"].map(|key| format!("{key} is a hash with expiring fields"));
        assert_eq!(refused, [&expected[0], &expected[1]], "{peer}");
        assert_eq!(events.iter().filter(|event| *event == "End").count(), 2);
    }
}

#[test]
fn what_is_no_plain_key_is_passed_over() {
    let mut server = Server::stopped_peer("redis", "--appendonly no --cluster-enabled yes");
    let bus = Port::reserve();
    server.flags.extend(["--cluster-port".into(), bus.number().to_string()]);
    server.launch();
    let client = &mut server.client();
    client.check("CLUSTER ADDSLOTSRANGE 0 16383", "OK");
    wait_until("the cluster", || !client.run("SET kept 1").is_error());
    run_all(
        client,
        r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function() end)"
        ARSET sparse 0 text 1 3.5 "a string that is too long to be a small one"
        ARINSERT sparse 7
        VADD vectors VALUES 2 0.5 1.5 element"##,
    );
    for policy in ["allkeys-lru", "allkeys-lfu"] {
        client.check(&format!("CONFIG SET maxmemory-policy {policy}"), "OK");
        let mut events = events(&file_of(&server)[..]).unwrap();
        events.sort();
        let expected = [
            "Element([49])",
            "End",
            "a library",
            "begin kept",
            "sparse is an array",
            "vectors is a value of the module type vectorset",
        ];
        assert_eq!(events, expected);
    }
}

#[test]
fn a_payload_is_checked_before_it_is_read() {
    for peer in ["redis-6.2", "redis", "valkey"] {
        let server = start_peer(peer, None);
        let client = &mut server.client();
        client.check("RPUSH list a 7", "2");
        let mut payload = client.run("DUMP list").bytes().to_vec();
        let mut elements = Vec::new();
        let read = Payload::new(&payload).unwrap().read(u64::MAX, |event| {
            if let Event::Element(element) = event {
                elements.push(element.to_vec());
            }
            Ok::<_, Error>(())
        });
        read.unwrap();
        assert_eq!(elements, [b"a", b"7"]);
        payload[3] ^= 1;
        assert!(matches!(Payload::new(&payload).unwrap_err().cause, Cause::Checksum { .. }));
    }
}
