//! Files that a power cut left torn, or that were damaged later.

use std::fs;
use std::path::PathBuf;

use forebay_tests::Server;

use crate::jobs::{job, numbers_in, push};

const JOB_LEN: usize = 100;
const JOBS: u64 = 20;

/// Each job is pushed in a transaction of its own, to two lists. Then the server is killed.
fn crashed_store(flags: &str) -> Server {
    let mut server = Server::with_flags(&format!("--segment-size 1mb {flags}"));
    let mut client = server.client();
    for number in 0..JOBS {
        client.check("MULTI", "OK");
        client.call(&push("first", number..number + 1, JOB_LEN));
        client.call(&push("second", JOBS + number..JOBS + number + 1, JOB_LEN));
        client.check("EXEC", &format!("[{0}, {0}]", number + 1));
    }
    server.kill();
    server
}

fn files(server: &Server) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(&server.dir).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

/// Applies `damage` to the file that holds a job, given the offset of the middle of that job.
/// Returns the file's name.
fn damage_at(server: &Server, job: &[u8], damage: impl FnOnce(&mut Vec<u8>, usize)) -> String {
    let mut holders = files(server).filter_map(|path| {
        let bytes = fs::read(&path).unwrap();
        let offset = bytes.windows(32).position(|w| job[job.len() / 2..].starts_with(w))?;
        Some((path, bytes, offset))
    });
    let (path, mut bytes, offset) = holders.next().expect("a file holds the job");
    damage(&mut bytes, offset);
    fs::write(&path, bytes).unwrap();
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

#[test]
fn a_torn_zeroed_or_garbage_tail_is_cut_back_to_the_last_whole_transaction() {
    let tears: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at..].fill(0),
        |bytes, at| fastrand::Rng::with_seed(1).fill(&mut bytes[at..]),
    ];
    for flags in ["--appendfsync always", "--appendfsync everysec"] {
        for tear in tears {
            let mut server = crashed_store(flags);
            let file = damage_at(&server, &job(2 * JOBS - 1, JOB_LEN), tear);
            server.launch();
            assert!(server.log().contains(&file), "the cut is not logged");

            // What is written after the cut must not be taken for more of the torn tail.
            server.client().call(&push("first", JOBS - 1..JOBS, JOB_LEN));
            server.crash_and_restart();
            let mut client = server.client();
            assert_eq!(numbers_in(&mut client, "first"), Vec::from_iter(0..JOBS));
            let second = Vec::from_iter(JOBS..2 * JOBS - 1);
            assert_eq!(numbers_in(&mut client, "second"), second);
        }
    }
}

#[test]
fn damage_before_later_synced_writes_stops_the_start_and_is_located() {
    let mut server = crashed_store("");
    let mut place = 0;
    let file = damage_at(&server, &job(3, JOB_LEN), |bytes, at| {
        bytes[at] ^= 1;
        place = at;
    });
    let log = server.refusal();
    assert!(log.contains(&format!("{file} at offset ")), "{log}");
    assert!(log.contains("forebay-tool repair"), "{log}");

    // The refusal destroyed nothing: with the byte put right, all is there.
    let path = server.dir.join(file);
    let mut bytes = fs::read(&path).unwrap();
    bytes[place] ^= 1;
    fs::write(path, bytes).unwrap();
    server.launch();
    let numbers = numbers_in(&mut server.client(), "first");
    assert_eq!(numbers, Vec::from_iter(0..JOBS));
}

#[test]
fn a_damaged_large_element_gets_an_error_and_stays_until_it_is_removed() {
    const LEN: usize = 50_000;
    let mut server = Server::with_flags("--segment-size 1mb");
    server.client().call(&push("q", 0..3, LEN));
    server.stop();
    let file = damage_at(&server, &job(0, LEN), |bytes, at| bytes[at] ^= 1);
    server.launch();
    server.converse(&format!(
        "
        LPOP q => -..{file} at offset ..
        BLPOP q 0 => -..{file} at offset ..
        LLEN q => 3
        LTRIM q 1 -1 => OK
        "
    ));
    assert_eq!(numbers_in(&mut server.client(), "q"), [1, 2]);
}

#[test]
fn the_error_for_a_damaged_chunk_says_how_many_elements_to_trim() {
    const LEN: usize = 100;
    let mut server = Server::start();
    server.client().call(&push("q", 0..1000, LEN));
    server.stop();
    server.launch();
    server.client().call(&["LPOP", "q", "100"]);
    server.stop();
    damage_at(&server, &job(500, LEN), |bytes, at| bytes[at] ^= 1);
    server.launch();
    let mut client = server.client();
    let pops = std::iter::repeat_with(|| client.run("LPOP q"));
    let (popped, error) = pops.enumerate().find(|(_, reply)| reply.is_error()).unwrap();
    let error = format!("{error:?}");
    let count = error.split_once("LTRIM of all ").unwrap().1.split(' ').next().unwrap();
    client.check(&format!("LTRIM q {count} -1"), "OK");
    let next = 100 + popped as u64 + count.parse::<u64>().unwrap();
    assert!((501..600).contains(&next));
    assert_eq!(numbers_in(&mut client, "q"), Vec::from_iter(next..1000));
}

#[test]
fn a_store_with_a_file_missing_or_emptied_does_not_start_as_if_it_had_no_data() {
    let mut server = crashed_store("");
    server.launch();
    server.stop();
    let essential =
        |path: &PathBuf| path.ends_with("MANIFEST") || path.extension().is_some_and(|e| e == "ckp");
    let paths: Vec<_> = files(&server).filter(essential).collect();
    assert_eq!(paths.len(), 2, "{paths:?}");
    for path in paths {
        let (bytes, name) = (fs::read(&path).unwrap(), path.file_name().unwrap());
        fs::write(&path, "").unwrap();
        assert!(server.refusal().contains(name.to_str().unwrap()));
        fs::remove_file(&path).unwrap();
        assert!(server.refusal().contains(name.to_str().unwrap()));
        fs::write(&path, bytes).unwrap();
    }
    server.launch();
    server.client().check("LLEN first", &JOBS.to_string());
}
