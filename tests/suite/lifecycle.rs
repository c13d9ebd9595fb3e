//! Starting and stopping: signals, the directory lock, bad flags and the choice of I/O back end.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs, thread};

use forebay_tests::{Client, Process, Server, Signal, binary, stdout_of, wait_until};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::jobs::{drain, fill};

#[test]
fn each_way_to_stop_exits_with_zero_though_clients_are_waiting() {
    let ways: [fn(&mut Server); 3] = [
        |server| server.process().signal(Signal::TERM),
        |server| server.process().signal(Signal::INT),
        |server| server.converse("SHUTDOWN => closed"),
    ];
    let mut server = Server::with_flags("--appendfsync everysec");
    for (before, stop) in ways.into_iter().enumerate() {
        let [mut idle, mut blocked, mut half_sent] = [(); 3].map(|()| server.client());
        blocked.send("BLPOP empty 0");
        half_sent.send_bytes(b"*3\r\n$5\r\nRPUSH\r\n");
        idle.wait_for_blocked(1);
        idle.check("RPUSH q job", &(before + 1).to_string());
        stop(&mut server);
        assert_eq!(server.process().wait().code(), Some(0));
        server.launch();
    }
    server.client().check("LLEN q", "3");
}

#[test]
fn a_second_server_is_refused_the_same_folder() {
    let (first, mut second) = (Server::start(), Server::stopped(""));
    second.dir.clone_from(&first.dir);
    let log = second.refusal();
    assert!(log.contains(first.dir.to_str().unwrap()), "{log}");
    assert!(log.contains("in use") || log.contains("lock"), "{log}");
    first.client().check("RPUSH q job", "1");
}

#[test]
fn a_missing_folder_is_created_and_a_file_in_its_place_is_named() {
    let mut server = Server::stopped("");
    server.dir.push("new/nested");
    server.launch();
    server.converse("RPUSH q job => 1\n! crash\nLLEN q => 1");
    server.stop();

    server.dir.push("notes.txt");
    fs::write(&server.dir, "mine").unwrap();
    assert!(server.refusal().contains("notes.txt"));
    assert_eq!(fs::read(&server.dir).unwrap(), b"mine");
}

#[test]
fn a_folder_of_redis_is_refused_until_the_advised_import_has_run() {
    for (peer, flags, file) in [
        ("redis", "--appendonly no", "dump.rdb"),
        ("valkey", "--appendonly no --dbfilename jobs&more", "jobs&more"),
        ("redis", "--appendonly yes", "appendonlydir"),
        ("valkey", "--appendonly yes --appenddirname parts", "parts"),
        ("redis-6.2", "--appendonly yes", "appendonly.aof"),
        ("redis-6.2", "--appendonly yes --appendfilename log", "log"),
    ] {
        let (mut redis, mut server) = (Server::stopped_peer(peer, flags), Server::stopped(""));
        redis.launch();
        redis.converse("RPUSH q a b => 2\nSAVE => OK");
        server.dir.clone_from(&redis.dir);
        let count_files = || fs::read_dir(&redis.dir).unwrap().count();
        let files = count_files();
        let log = server.refusal();
        assert!(log.contains(&format!("{} is ", redis.dir.join(file).display())), "{log}");
        assert_eq!(count_files(), files);

        let cli = redis.program().with_file_name("redis-cli");
        let programs = [
            ("redis-cli", format!("{} -p {}", cli.display(), redis.port())),
            ("forebay-tool", binary("forebay-tool").display().to_string()),
        ];
        let scratch = tempfile::tempdir().unwrap();
        for advice in log.split('`').skip(1).step_by(2) {
            let (name, arguments) = advice.split_once(' ').unwrap();
            let (_, program) = programs.iter().find(|(known, _)| *known == name).unwrap();
            let line = format!("{program} {arguments}");
            stdout_of(Command::new("sh").args(["-c", &line]).current_dir(&scratch));
        }
        server.launch();
        server.client().check("LLEN q", "2");
    }
}

#[test]
fn files_of_redis_are_told_from_others_by_their_contents_or_configured_names() {
    let mut server = Server::stopped("");
    let conf = server.dir.join("redis.conf");
    fs::write(&conf, "dbfilename jobs.db\nappenddirname parts").unwrap();
    server.flags.push(conf.display().to_string());
    for (name, contents, what) in [
        ("jobs.db", &b""[..], "a dump"),
        ("parts", b"", "an append-only log"),
        ("rewritten", b"REDIS0009\xfa\x0caof-preamble\xc0\x01", "an append-only log"),
    ] {
        fs::write(server.dir.join(name), contents).unwrap();
        let log = server.refusal();
        assert!(log.contains(&format!("{name} is {what}")), "{log}");
        fs::remove_file(server.dir.join(name)).unwrap();
    }
    fs::write(server.dir.join("notes"), "REDIS was here").unwrap();
    stdout_of(Command::new("mkfifo").arg(server.dir.join("pipe")));
    server.launch();
}

#[test]
fn a_file_that_a_peer_has_rewritten_starts() {
    for name in ["redis-6.2", "redis-7.2", "redis-7.4", "redis", "valkey"] {
        let (mut peer, mut server) = (Server::stopped_peer(name, ""), Server::stopped(""));
        let (conf, mut command) = (peer.dir.join("redis.conf"), Command::new(peer.program()));
        fs::write(&conf, "").unwrap();

        let flags = peer.command();
        peer.launch_with(command.arg(&conf).args(flags.get_args()));
        peer.converse(
            r#"CONFIG SET notify-keyspace-events Ex => OK
        CONFIG SET client-output-buffer-limit "pubsub 1mb 0 0" => OK
        ACL SETUSER worker on >secret ~jobs +@list => OK
        CONFIG REWRITE => OK"#,
        );
        server.flags.push(conf.display().to_string());
        server.launch();
        server.converse(
            r#"CONFIG GET notify-keyspace-events => [.., "xE"]
        AUTH worker secret => OK
        RPUSH jobs a => 1
        RPUSH other a => -NOPERM .."#,
        );
    }
}

#[test]
fn a_bad_flag_is_named() {
    for flags in [
        "--maxmemory lots",
        "--maxmemory 1kb",
        "--appendfsync never",
        "--io-backend tape",
        "--nonsense 1",
    ] {
        let log = Server::stopped(flags).refusal();
        let name = flags.trim_start_matches('-').split(' ').next().unwrap();
        assert!(log.contains(name), "{flags}: {log}");
    }
}

#[test]
fn every_save_command_takes_a_checkpoint_that_lastsave_reports() {
    let server = Server::start();
    let mut client = server.client();
    for (save, reply) in [
        ("SAVE", "OK"),
        ("BGSAVE", "Background saving started"),
        ("BGREWRITEAOF", "Background append only file rewriting .."),
    ] {
        let before = client.run("LASTSAVE").integer();
        wait_until("the next second", || {
            client.run("TIME").items()[0].text().parse::<i64>().unwrap() > before
        });
        client.run("RPUSH q job");
        client.check(save, reply);
        wait_until("a checkpoint", || client.run("LASTSAVE").integer() > before);
    }
}

/// Runs `action` on a thread that, like a process in Docker, may not set up an io_uring. Processes
/// that it starts inherit the ban, and other threads do not have it.
fn without_io_uring(action: impl FnOnce() + Send) {
    let filter = SeccompFilter::new(
        BTreeMap::from([(libc::SYS_io_uring_setup, vec![])]),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM.unsigned_abs()),
        env::consts::ARCH.try_into().unwrap(),
    );
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            action();
        });
    });
}

#[test]
fn the_thread_pool_takes_over_where_io_uring_is_forbidden() {
    let mut server = Server::start();
    fill(&mut server.client(), "q", 0..50, 20_000);
    server.kill();
    without_io_uring(|| server.launch());
    let mut client = server.client();
    assert_eq!(client.info("io_backend"), "threads");
    assert!(server.log().contains("thread pool"), "{}", server.log());
    drain(&mut client, "q", 0..50, 20_000);
}

#[test]
fn insisting_on_a_forbidden_io_uring_stops_the_start() {
    let server = Server::stopped("--io-backend io_uring");
    without_io_uring(|| assert!(server.refusal().contains("io_uring")));
}

#[test]
fn io_uring_is_the_default_wherever_it_can_be_had() {
    let insisting = Server::stopped("--io-backend io_uring");
    let mut process = Process::spawn(&mut insisting.command());
    wait_until("the server to listen or give up", || {
        Client::connect(insisting.port()).is_ok() || process.exit_status().is_some()
    });
    if process.exit_status().is_some() {
        return forebay_tests::skip("io_uring");
    }
    let server = Server::start();
    assert_eq!(server.client().info("io_backend"), "io_uring");
    assert!(server.log().contains("io_uring"), "{}", server.log());
}
