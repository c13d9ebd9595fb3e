//! Disk space comes back, and a full server can always be drained.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use forebay_tests::{Client, Filesystem, Reply, Server, binary, stdout_of, wait_for, wait_until};

use crate::jobs::{drain, fill, number_of, numbers_in, push};

const MIB: u64 = 1 << 20;
const JOB_LEN: usize = 50_000;
const SMALL_SEGMENTS: &str = "--segment-size 1mb --maxmemory 32mb";
/// What a store with such segments may keep besides its data: open segments and its reserve.
const OVERHEAD_BYTES: u64 = 24 * MIB;

fn disk_bytes(server: &Server) -> u64 {
    let entries = fs::read_dir(&server.dir).unwrap();
    // A file may be removed between the listing and the question.
    let files = entries.filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.blocks() * 512).sum()
}

fn wait_for_disk_bytes(server: &Server, at_most: u64) {
    wait_until("disk space to come back", || disk_bytes(server) <= at_most);
}

#[test]
fn space_comes_back_however_a_backlog_ends() {
    const JOBS: u64 = 1000;
    let endings: [fn(&mut Client); 5] = [
        |client| drain(client, "q", 0..JOBS, JOB_LEN),
        |client| client.check("DEL q", "1"),
        |client| client.check("PEXPIRE q 1", "1"),
        |client| client.check("FLUSHALL", "OK"),
        |client| client.check("LTRIM q -1 -1", "OK"),
    ];
    let server = Server::with_flags(SMALL_SEGMENTS);
    let mut client = server.client();
    for end in endings {
        fill(&mut client, "q", 0..JOBS, JOB_LEN);
        assert!(disk_bytes(&server) >= JOBS * JOB_LEN as u64);
        end(&mut client);
        wait_for_disk_bytes(&server, OVERHEAD_BYTES);
    }
}

#[test]
fn segments_that_a_few_jobs_pin_are_compacted() {
    let mut server = Server::with_flags(SMALL_SEGMENTS);
    let mut client = server.client();
    fill(&mut client, "q", 0..2000, JOB_LEN);
    for _ in 0..200 {
        client.run("LMOVE q kept LEFT RIGHT");
        client.check("LTRIM q 9 -1", "OK");
    }
    wait_for_disk_bytes(&server, 200 * JOB_LEN as u64 * 13 / 10 + OVERHEAD_BYTES);
    server.crash_and_restart();
    let kept = numbers_in(&mut server.client(), "kept");
    assert_eq!(kept, Vec::from_iter((0..2000).step_by(10)));
}

/// Fills the server until it refuses, restarts it, drains it as workers would, and pushes again.
fn fill_up_and_drain(server: &mut Server, capacity: u64, job_len: usize) {
    let batch = (JOB_LEN / job_len) as u64;
    let mut client = server.client();
    let mut pushed = 0;
    let refusal = loop {
        let (request, held) = (push("q", pushed..pushed + batch, job_len), pushed * job_len as u64);
        // A journal that awaits its checkpoint can fill the disk early, but only for a while.
        let reply = wait_for("half of the disk to hold jobs", || {
            Some(client.call(&request)).filter(|reply| !reply.is_error() || held > capacity / 2)
        });
        match reply {
            Reply::Integer(_) => pushed += batch,
            refusal => break refusal,
        }
        assert!(pushed * job_len as u64 <= capacity, "no push was refused");
    };
    assert!(refusal.matches("-..disk.."), "{refusal}");
    assert!(disk_bytes(server) <= capacity);

    server.crash_and_restart();
    let mut client = server.client();
    client.check("LLEN q", &pushed.to_string());
    let one_by_one = pushed.min(1500);
    for number in 0..one_by_one {
        let job = client.run("LMOVE q doing LEFT RIGHT");
        assert_eq!(number_of(&job), number);
        let removed = client.call(&[b"LREM", &b"doing"[..], b"1", job.bytes()]);
        assert_eq!(removed, Reply::Integer(1));
    }
    drain(&mut client, "q", one_by_one..pushed, job_len);
    wait_until("pushes to resume", || {
        client.call(&push("q", 0..batch, job_len)) == Reply::Integer(batch as i64)
    });
}

#[test]
fn at_maxdisk_large_jobs_are_refused_until_workers_make_room() {
    let mut server = Server::with_flags("--maxdisk 64mb --maxmemory 32mb");
    fill_up_and_drain(&mut server, 64 * MIB, JOB_LEN);
}

#[test]
fn at_maxdisk_small_jobs_are_refused_until_workers_make_room() {
    let mut server = Server::with_flags("--maxdisk 64mb --maxmemory 32mb");
    fill_up_and_drain(&mut server, 64 * MIB, 200);
}

#[test]
fn raising_maxdisk_lets_pushes_resume() {
    let server = Server::with_flags(&format!("{SMALL_SEGMENTS} --maxdisk 32mb"));
    let mut client = server.client();
    let refused = (0..1000).find(|&n| client.call(&push("q", n..n + 1, JOB_LEN)).is_error());
    let count = refused.expect("a push is refused");
    client.check("CONFIG SET maxdisk 0", "OK");
    wait_until("pushes to resume", || {
        !client.call(&push("q", count..count + 1, JOB_LEN)).is_error()
    });
    drain(&mut client, "q", 0..count + 1, JOB_LEN);
}

#[test]
fn a_full_store_refuses_a_script_or_a_block_whole_and_logs_that_once() {
    let server = Server::start();
    let mut client = server.client();
    client.check("CONFIG SET maxdisk 8mb", "OK");
    let refused = (0..200).find(|&n| client.call(&push("q", n..n + 1, JOB_LEN)).is_error());
    assert!(refused.is_some_and(|count| count * JOB_LEN as u64 > 5 * MIB), "{refused:?}");
    wait_for_disk_bytes(&server, 8 * MIB);

    let add = "redis.call('INCR', 'id') return redis.call('RPUSH', 'q', string.rep('x', 500000))";
    assert!(client.call(&["EVAL", add, "0"]).matches("-..maxdisk.."));
    client.check("MULTI", "OK");
    client.check("INCR id", "QUEUED");
    client.call(&push("q", 0..10, JOB_LEN));
    client.check("EXEC", "-EXECABORT..maxdisk..");
    client.check("EXISTS id", "0");

    client.check("FLUSHALL", "OK");
    fill(&mut client, "q", 0..10, JOB_LEN);
    wait_until("the log to say that there is room", || server.log().contains("has room again"));
    assert_eq!(server.log().matches("is full").count(), 1);
}

const EXT4: &str = "mkfs.ext4 -q -b4096 -m0";
const EXT4_BYTES: u64 = 160 * MIB;

#[test]
fn on_a_full_filesystem_pushes_are_refused_until_workers_make_room() {
    let Some(filesystem) = Filesystem::on_disk(EXT4, EXT4_BYTES) else { return };
    fill_up_and_drain(&mut filesystem.start_server("--maxmemory 32mb"), EXT4_BYTES, JOB_LEN);
}

#[test]
fn a_filesystem_that_workers_have_filled_with_results_restarts_and_can_be_compacted() {
    let Some(filesystem) = Filesystem::on_disk(EXT4, 48 * MIB) else { return };
    let mut server = filesystem.start_server("--maxmemory 1gb");
    let mut client = server.client();
    fill(&mut client, "q", 0..20_000, 20);
    let finish = "for _ = 1, 100 do \
        redis.call('HSET', redis.call('LPOP', 'q'), 'result', string.rep(ARGV[1], 1000)) end";
    let results = ["r", "results"].into_iter().cycle().take(200);
    let mut replies = results.map(|result| client.call(&["EVAL", finish, "0", result]));
    assert!(replies.any(|reply| reply.matches("-..disk is full..")));
    let left = client.run("LLEN q").to_string();

    server.kill();
    stdout_of(Command::new(binary("forebay-tool")).arg("compact").arg(&server.dir));
    server.launch();
    let mut client = server.client();
    client.check("LLEN q", &left);
    client.check("FLUSHALL", "OK");
    wait_until("pushes to resume", || !client.call(&push("q", 0..1, JOB_LEN)).is_error());
}

#[test]
fn a_filesystem_that_is_full_of_keys_in_the_index_can_be_compacted() {
    let Some(filesystem) = Filesystem::on_disk(EXT4, 80 * MIB) else { return };
    let mut server = filesystem.start_server("--maxmemory 32mb --compression-level 0");
    let mut client = server.client();
    let add = "for _ = 1, 200 do \
        redis.call('SET', 'job:' .. redis.call('INCR', 'id'), string.rep('v', 150)) end";
    while !client.call(&["EVAL", add, "0"]).is_error() {}
    client.check("DEL job:1500", "1");
    let keys = client.run("DBSIZE").to_string();

    server.stop();
    stdout_of(Command::new(binary("forebay-tool")).arg("compact").arg(&server.dir));
    server.launch();
    server.client().check("DBSIZE", &keys);
}

#[test]
fn a_filesystem_that_another_program_filled_can_be_drained() {
    let Some(filesystem) = Filesystem::on_disk(EXT4, EXT4_BYTES) else { return };
    let mut server = filesystem.start_server("--maxmemory 32mb");
    fill(&mut server.client(), "q", 0..500, JOB_LEN);
    let filler = filesystem.fill(&mut server);

    server.crash_and_restart();
    let mut client = server.client();
    drain(&mut client, "q", 0..500, JOB_LEN);
    fs::remove_file(filler).unwrap();
    wait_until("pushes to resume", || client.call(&push("q", 0..1, JOB_LEN)) == Reply::Integer(1));
}

fn inode(path: &Path) -> u64 {
    path.metadata().unwrap().ino()
}

/// The newest journal file. It is the spare one, which is written next.
fn next_journal_file(server: &Server) -> PathBuf {
    let names = fs::read_dir(&server.dir).unwrap().map(|entry| entry.unwrap().file_name());
    server.dir.join(names.filter(|name| name.to_string_lossy().starts_with("hot-")).max().unwrap())
}

/// Has `copy` copy the first journal file on XFS, waits until that file has been recycled, and
/// drains a queue on a full disk. That needs the file to have blocks of its own.
fn drain_after_a_copy(copy: impl FnOnce(&Server, &Path)) {
    const JOBS: u64 = 800;
    let Some(filesystem) = Filesystem::on_disk("mkfs.xfs -q -m reflink=1", 320 * MIB) else {
        return;
    };
    let mut server = filesystem.start_server(SMALL_SEGMENTS);
    let mut client = server.client();
    fill(&mut client, "q", 0..JOBS, 20);
    fill(&mut client, "backlog", 0..10, JOB_LEN);
    let first = server.dir.join("hot-0000000001.seg");
    let copied = inode(&first);
    copy(&server, &first);

    fill(&mut client, "backlog", 0..15, JOB_LEN);
    server.converse("DEL backlog => 1\nSAVE => OK");
    let recycled = wait_for("the copied file to be recycled", || {
        fill(&mut client, "backlog", 0..1, JOB_LEN);
        Some(next_journal_file(&server)).filter(|file| inode(file) == copied)
    });
    let extents = stdout_of(Command::new("filefrag").arg("-v").arg(recycled));
    assert!(!extents.contains("shared"), "{extents}");

    filesystem.fill(&mut server);
    // Each pop takes a block of the journal, so together they pass through that file.
    for number in 0..JOBS {
        assert_eq!(number_of(&client.run("LPOP q")), number);
    }
}

#[test]
fn a_backup_on_xfs_does_not_keep_a_full_disk_from_being_drained() {
    drain_after_a_copy(|server, _| server.client().check("BACKUP kept", r#""..kept""#));
}

#[test]
fn a_reflink_copy_on_xfs_does_not_keep_a_full_disk_from_being_drained() {
    drain_after_a_copy(|server, file| {
        let copy = server.dir.with_file_name("copy");
        stdout_of(Command::new("cp").arg("--reflink=always").args([file, &copy]));
    });
}

/// On btrfs every overwrite takes new space, so the journal must write each block only once.
#[test]
fn a_full_btrfs_can_be_drained() {
    const JOBS: u64 = 800;
    let Some(filesystem) = Filesystem::on_disk("mkfs.btrfs -q", 400 * MIB) else { return };
    let mut server = filesystem.start_server(SMALL_SEGMENTS);
    let mut client = server.client();
    fill(&mut client, "q", 0..JOBS, 20);
    fill(&mut client, "backlog", 0..10, JOB_LEN);
    client.check("BACKUP kept", r#""..kept""#);
    fill(&mut client, "backlog", 0..15, JOB_LEN);
    server.converse("DEL backlog => 1\nSAVE => OK");
    // btrfs numbers its files in the order in which they are made.
    let spare = next_journal_file(&server);
    let newest = inode(&spare);
    let next = wait_for("another journal file", || {
        fill(&mut client, "backlog", 0..1, JOB_LEN);
        Some(next_journal_file(&server)).filter(|next| *next != spare)
    });
    assert!(inode(&next) > newest, "an older file was recycled");

    filesystem.fill(&mut server);
    for number in 0..JOBS {
        assert_eq!(number_of(&client.run("LPOP q")), number);
    }
}

/// ramfs also lacks `fallocate` and direct I/O.
#[test]
fn a_filesystem_that_reports_no_size_takes_pushes() {
    for flags in ["-t tmpfs -o size=0", "-t ramfs"] {
        let Some(filesystem) = Filesystem::in_memory(flags) else { return };
        let mut server = filesystem.start_server("--segment-size 4mb");
        fill(&mut server.client(), "q", 0..200, JOB_LEN);
        assert_eq!(next_journal_file(&server).metadata().unwrap().len(), 4 * MIB);
        server.crash_and_restart();
        drain(&mut server.client(), "q", 0..200, JOB_LEN);
    }
}
