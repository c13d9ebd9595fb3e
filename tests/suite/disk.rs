//! Disk space comes back, and a full server can always be drained.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use forebay_tests::{Client, Reply, Server, stdout_of, wait_for, wait_until};
use tempfile::TempDir;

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

/// A small ext4 filesystem in a file.
struct Filesystem {
    mount_point: PathBuf,
    _folder: TempDir,
}

impl Filesystem {
    const BYTES: u64 = 160 * MIB;

    /// Only root may mount, and in most containers not even root.
    fn mount() -> Option<Self> {
        let folder = TempDir::new().unwrap();
        if folder.path().metadata().unwrap().uid() != 0 || !fs::exists("/dev/loop-control").unwrap()
        {
            eprintln!("not run: mounting a filesystem needs root and loop devices");
            return None;
        }
        let (image, mount_point) = (folder.path().join("image"), folder.path().join("mount"));
        fs::File::create(&image).unwrap().set_len(Self::BYTES).unwrap();
        fs::create_dir(&mount_point).unwrap();
        stdout_of(Command::new("mkfs.ext4").args(["-q", "-b4096", "-m0"]).arg(&image));
        stdout_of(Command::new("mount").arg("-oloop").args([&image, &mount_point]));
        Some(Self { mount_point, _folder: folder })
    }

    fn start_server(&self) -> Server {
        let mut server = Server::stopped("--maxmemory 32mb");
        server.dir = self.mount_point.join("store");
        server.launch();
        server
    }
}

impl Drop for Filesystem {
    fn drop(&mut self) {
        // Lazily, because the kernel closes the files of a killed process's rings in its own time.
        stdout_of(Command::new("umount").arg("--lazy").arg(&self.mount_point));
    }
}

#[test]
fn on_a_full_filesystem_pushes_are_refused_until_workers_make_room() {
    if let Some(filesystem) = Filesystem::mount() {
        fill_up_and_drain(&mut filesystem.start_server(), Filesystem::BYTES, JOB_LEN);
    }
}

#[test]
fn a_filesystem_that_another_program_filled_can_be_drained() {
    let Some(filesystem) = Filesystem::mount() else {
        return;
    };
    let mut server = filesystem.start_server();
    fill(&mut server.client(), "q", 0..500, JOB_LEN);
    let hog = filesystem.mount_point.join("hog");
    fs::write(&hog, vec![1; Filesystem::BYTES as usize]).unwrap_err();

    server.crash_and_restart();
    let mut client = server.client();
    drain(&mut client, "q", 0..500, JOB_LEN);
    fs::remove_file(hog).unwrap();
    wait_until("pushes to resume", || client.call(&push("q", 0..1, JOB_LEN)) == Reply::Integer(1));
}
