//! `forebay-tool backup`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use forebay_tests::{Group, Port, Process, Relay, Server, TINY, stdout_of, wait_until};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair, generate_simple_self_signed};
use tempfile::TempDir;

use super::sample::{Contents, run_all};
use super::{Run, command, filled_server, run, tool};
use crate::jobs::{drain, fill, numbers_in};

const JOB_BYTES: usize = 4000;

fn pull(url: &str, dir: &dyn AsRef<Path>, flags: &str) -> Run {
    tool("backup", &[&url, &dir.as_ref()], flags)
}

/// Pulls a backup, and returns how many files that has copied.
#[track_caller]
fn copied_files(url: &str, dir: &TempDir) -> usize {
    let text = pull(url, dir, "").gives(0, &["holds a verified backup"]).text;
    let (_, files) = text.lines().next().unwrap().rsplit_once(" in ").unwrap();
    files.split(' ').next().unwrap().parse().unwrap()
}

/// A server on a copy of a backup.
fn restore(dir: &TempDir) -> Server {
    let mut server = Server::stopped("");
    stdout_of(Command::new("cp").arg("-aT").arg(dir.path()).arg(&server.dir));
    server.launch();
    server
}

fn jobs_in(dir: &TempDir) -> Vec<u64> {
    numbers_in(&mut restore(dir).client(), "jobs")
}

fn with_jobs(flags: &str, numbers: std::ops::Range<u64>) -> Server {
    let server = Server::with_flags(flags);
    fill(&mut server.client(), "jobs", numbers, JOB_BYTES);
    server
}

fn files_named(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let names = fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut paths =
        Vec::from_iter(names.filter(|it| it.starts_with(prefix)).map(|it| dir.join(it)));
    paths.sort();
    paths
}

fn damage_a_job(dir: &Path) {
    let file = File::options().write(true).open(&files_named(dir, "hot-")[3]).unwrap();
    file.write_all_at(&[0x55; 8192], 16384).unwrap();
}

#[test]
fn a_pulled_backup_has_all_that_the_store_had() {
    let (mut server, dir) = (filled_server(), TempDir::new().unwrap());
    let client = &mut server.client();
    run_all(
        client,
        r##"QCONFIG mail ATTEMPTS 7
        RPUSH mail leased ready
        QPUSH mail RIGHT DELAY 1000000 ELEMENTS delayed
        ACL SETUSER ann on >word +ping
        FUNCTION LOAD "#!lua name=it\nredis.register_function('seven', function() return 7 end)""##,
    );
    let claim = client.run("QCLAIM 1 mail LEFT LEASE 1000000");
    let expected = Contents::of(&server);
    copied_files(&server.url(), &dir);
    server.kill();
    tool("verify", &[&dir.path()], "").gives(0, &["ok"]);

    let mut restored = Server::stopped("");
    restored.dir = dir.path().into();
    restored.launch();
    expected.assert_same(&restored);
    restored.converse(&format!(
        r#"QINFO mail => ["ready", 1, "leased", 1, "delayed", 1, .. "attempts", 7, ..]
        QACK mail {} => 1
        FCALL seven 0 => 7
        AUTH ann word => OK"#,
        claim.items()[0].items()[1].text()
    ));
}

#[test]
fn a_later_backup_copies_only_what_has_changed() {
    let (mut server, dir) = (with_jobs(TINY, 0..1000), TempDir::new().unwrap());
    let all = copied_files(&server.url(), &dir);
    server.crash_and_restart();
    let client = &mut server.client();
    client.check("LPOP jobs 500", "[..]");
    fill(client, "jobs", 1000..1020, JOB_BYTES);
    assert!(copied_files(&server.url(), &dir) < all / 5);
    assert_eq!(jobs_in(&dir), Vec::from_iter(500..1020));
    assert!(files_named(dir.path(), "").len() < all * 3 / 4);
}

#[test]
fn files_that_only_have_the_same_names_are_not_taken_for_the_same() {
    let (servers, dir) =
        ([0..500, 1000..1500].map(|it| with_jobs(TINY, it)), TempDir::new().unwrap());
    copied_files(&servers[0].url(), &dir);
    assert!(!pull(&servers[1].url(), &dir, "--replace").gives(0, &[]).text.contains("warning"));
    assert_eq!(jobs_in(&dir), Vec::from_iter(1000..1500));

    let client = &mut servers[1].client();
    let thin_out = "for i = 1, 125 do redis.call('LPOP', 'jobs', 3) redis.call('LMOVE', 'jobs', 'jobs', 'LEFT', 'RIGHT') end";
    assert!(!client.call(&["EVAL", thin_out, "0"]).is_error());
    wait_until("compaction", || {
        client.check("SAVE", "OK");
        client.info_number("compactions_total") > 5
    });
    assert!(!pull(&servers[1].url(), &dir, "").gives(0, &[]).text.contains("warning"));
    assert_eq!(jobs_in(&dir), Vec::from_iter((1003..1500).step_by(4)));
}

#[test]
fn a_server_that_has_lost_its_data_does_not_replace_the_backup_but_a_drained_one_does() {
    let (server, dir) = (with_jobs("", 0..10), TempDir::new().unwrap());
    copied_files(&server.url(), &dir);
    pull(&Server::start().url(), &dir, "").gives(1, &["has lost its data", "--replace"]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..10));
    server.client().check("DEL jobs", "1");
    copied_files(&server.url(), &dir);
    assert!(jobs_in(&dir).is_empty());
}

#[test]
fn backups_of_a_busy_server_are_each_of_one_moment() {
    let (server, dir) = (with_jobs(TINY, 0..300), TempDir::new().unwrap());
    let (client, mut next) = (&mut server.client(), 300);
    for _ in 0..4 {
        let mut tool = Process::spawn(&mut command("backup", &[&server.url(), &dir.path()], ""));
        while tool.exit_status().is_none() {
            let push = crate::jobs::push("jobs", next..next + 10, JOB_BYTES);
            let [multi, pop, exec] = ["MULTI", "LPOP jobs 10", "EXEC"].map(forebay_tests::words);
            client.pipeline([multi, push, pop, exec]);
            next += 10;
        }
        assert!(tool.wait().success() && !tool.log().contains("warning"), "{}", tool.log());
        let jobs = jobs_in(&dir);
        assert_eq!(jobs, Vec::from_iter(jobs[0]..jobs[0] + 300));
    }
}

#[test]
fn a_backup_that_breaks_off_leaves_the_last_one_and_resumes() {
    let (mut server, dir) = (with_jobs(TINY, 0..100), TempDir::new().unwrap());
    let relay = Relay::to(server.port());
    let url = format!("redis://127.0.0.1:{}", relay.port());
    relay.cut_now_and_after(200_000);
    pull(&url, &dir, "").gives(1, &["no new backup", "connection was lost"]);
    let mut early = Server::stopped("");
    early.dir = dir.path().into();
    assert!(early.refusal().contains("only a part of its first backup"));
    copied_files(&url, &dir);

    fill(&mut server.client(), "jobs", 100..1100, JOB_BYTES);
    relay.cut_now_and_after(3_500_000);
    pull(&url, &dir, "").gives(1, &["keeps the files so far"]);
    tool("verify", &[&dir.path()], "").gives(0, &["ok"]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..100));

    server.crash_and_restart();
    let received = files_named(dir.path(), "incoming-hot").len();
    assert!(copied_files(&url, &dir) < received / 2);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..1100));
    assert!(files_named(dir.path(), "incoming-").is_empty());
}

#[test]
fn a_killed_tool_leaves_the_old_backup_or_the_new() {
    let (server, dir) = (with_jobs(TINY, 0..500), TempDir::new().unwrap());
    copied_files(&server.url(), &dir);
    // These files are there while it receives, while it verifies, and while it puts the new one in place.
    for (first, sign) in [(500, "incoming-hot"), (1000, "draft-"), (1500, "group.install")] {
        server.client().check("DEL jobs", "1");
        fill(&mut server.client(), "jobs", first..first + 500, JOB_BYTES);
        let mut tool = Process::spawn(&mut command("backup", &[&server.url(), &dir.path()], ""));
        while tool.exit_status().is_none() && files_named(dir.path(), sign).is_empty() {}
        tool.kill();
        let jobs = jobs_in(&dir);
        assert!([first - 500, first].iter().any(|&it| jobs == Vec::from_iter(it..it + 500)));
        copied_files(&server.url(), &dir);
        assert_eq!(jobs_in(&dir), Vec::from_iter(first..first + 500));
    }
}

#[test]
fn damage_in_the_directory_is_mended_and_damage_on_the_server_is_not_taken_over() {
    let (server, dir) = (with_jobs(TINY, 0..300), TempDir::new().unwrap());
    copied_files(&server.url(), &dir);
    damage_a_job(dir.path());
    pull(&server.url(), &dir, "").gives(0, &["fetched again"]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..300));

    let other = with_jobs(TINY, 1000..1300);
    damage_a_job(&other.dir);
    pull(&other.url(), &dir, "--replace")
        .gives(3, &["fails its checksum", "as the server sends them"]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..300));
}

#[test]
fn a_store_that_is_no_backup_is_overwritten_only_on_request() {
    let (server, mut restored) = (with_jobs("", 0..10), Server::stopped(""));
    pull(&server.url(), &server.dir, "--replace").gives(1, &["in use by another process"]);
    pull(&server.url(), &restored.dir, "").gives(0, &[]);
    restored.launch();
    restored.client().check("DEL jobs", "1");
    restored.stop();
    pull(&server.url(), &restored.dir, "").gives(1, &["opened for writing", "--replace"]);
    pull(&server.url(), &restored.dir, "--replace").gives(0, &[]);
    restored.launch();
    drain(&mut restored.client(), "jobs", 0..10, JOB_BYTES);

    let folder = TempDir::new().unwrap();
    pull(&Server::redis().url(), &folder, "").gives(1, &["no forebay"]);
}

#[test]
fn clients_that_stop_reading_keep_no_space_from_a_full_store_and_give_up_their_turns() {
    let flags = "--maxdisk 64mb --segment-size 1mb";
    let (server, dir) = (with_jobs(flags, 0..8000), TempDir::new().unwrap());
    let mut stalled = [(); 4].map(|()| server.client());
    for client in &mut stalled {
        client.check("BACKUPS PULL", "[..]");
    }
    pull(&server.url(), &dir, "").gives(1, &["4 backups are being sent"]);
    let client = &mut server.client();
    for first in [0, 8000, 16_000] {
        drain(client, "jobs", first..first + 8000, JOB_BYTES);
        fill(client, "jobs", first + 8000..first + 16_000, JOB_BYTES);
    }
    drop(stalled);
    wait_until("a turn", || pull(&server.url(), &dir, "").code == Some(0));
    assert_eq!(jobs_in(&dir), Vec::from_iter(24_000..32_000));
}

#[test]
fn a_user_with_the_right_pulls_through_tls() {
    let (files, dir, port) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Port::reserve());
    let [(cert, key), (own_cert, own_key)] = ["server", "client"].map(|name| {
        let made = generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let path = |kind| files.path().join(format!("{name}.{kind}")).display().to_string();
        fs::write(path("crt"), made.cert.pem()).unwrap();
        fs::write(path("key"), made.signing_key.serialize_pem()).unwrap();
        (path("crt"), path("key"))
    });
    let port = port.number();
    let flags = format!(
        "--tls-port {port} --tls-cert-file {cert} --tls-key-file {key} --tls-ca-cert-file {own_cert}"
    );
    let server = with_jobs(&flags, 0..1000);
    run_all(
        &mut server.client(),
        "ACL SETUSER keeper on >word +backups|pull\nACL SETUSER worker on >word ~* +@all -@admin",
    );
    let tls = format!("--cacert {cert} --cert {own_cert} --key {own_key}");
    let pull_as = |user: &str, password: &str, flags: &str| {
        let url = format!("rediss://{user}@127.0.0.1:{port}");
        let mut command = command("backup", &[&url, &dir.path()], flags);
        command.env("FOREBAY_REQUIREPASS", password);
        run(command, b"")
    };
    pull_as("keeper", "word", &format!("--cacert {cert}")).gives(1, &["cannot reach"]);
    pull_as("keeper", "wrong", &tls).gives(1, &["cannot reach"]);
    pull_as("worker", "word", &tls).gives(1, &["NOPERM"]);
    pull(&server.url(), &dir, &tls).gives(1, &["rediss://"]);
    pull_as("keeper", "word", &tls).gives(0, &[]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..1000));

    let url = format!("rediss://127.0.0.1:{port}");
    tool("queue", &[], &format!("list --url {url} {tls}")).gives(0, &["jobs"]);
    tool("top", &[&url], &format!("--interval 1ms {tls}")).gives(0, &["jobs"]);
    let old = Server::redis();
    tool("cutover", &[&old.url(), &url], &tls).gives(1, &["follows no server"]);
}

#[test]
fn a_server_that_shows_an_authoritys_certificate_gets_the_command_for_another() {
    let (files, dir, port) = (TempDir::new().unwrap(), TempDir::new().unwrap(), Port::reserve());
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (key, file) = (KeyPair::generate().unwrap(), files.path().join("both.pem"));
    fs::write(&file, params.self_signed(&key).unwrap().pem() + &key.serialize_pem()).unwrap();
    let (port, file) = (port.number(), file.display());
    let _server = Server::with_flags(&format!(
        "--tls-port {port} --tls-cert-file {file} --tls-key-file {file} --tls-auth-clients no"
    ));
    pull(&format!("rediss://127.0.0.1:{port}"), &dir, &format!("--cacert {file}"))
        .gives(1, &["basicConstraints=CA:FALSE"]);
}

#[test]
fn an_empty_variable_leaves_the_password_of_the_url() {
    let (server, dir) = (Server::with_flags("--requirepass word"), TempDir::new().unwrap());
    let url = format!("redis://:word@127.0.0.1:{}", server.port());
    let mut command = command("backup", &[&url, &dir.path()], "");
    command.env("FOREBAY_REQUIREPASS", "");
    run(command, b"").gives(0, &[]);
}

#[test]
fn another_store_does_not_replace_the_backup_however_much_it_has_written() {
    let (first, other, dir) =
        (with_jobs("", 0..10), with_jobs("", 10..2000), TempDir::new().unwrap());
    pull(&first.url(), &dir, "").gives(0, &[]);
    pull(&other.url(), &dir, "").gives(1, &["another store", "--replace"]);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..10));
    // A restored server is the same store.
    pull(&restore(&dir).url(), &dir, "").gives(0, &[]);
    pull(&other.url(), &dir, "--replace").gives(0, &[]);
    pull(&other.url(), &dir, "").gives(0, &[]);
}

#[test]
fn any_node_of_a_group_gives_a_single_nodes_store() {
    let (mut group, dir) = (Group::start(""), TempDir::new().unwrap());
    let leader = group.leader();
    let follower = (leader + 1) % 3;
    fill(&mut group[follower].client(), "jobs", 0..1000, JOB_BYTES);
    copied_files(&group[follower].url(), &dir);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..1000));

    group[leader].kill();
    pull(&group[follower].url(), &group[leader].dir, "--replace").gives(1, &[]);
    fill(&mut group[group.leader()].client(), "jobs", 1000..1010, JOB_BYTES);
    copied_files(&group[follower].url(), &dir);
    assert_eq!(jobs_in(&dir), Vec::from_iter(0..1010));
}
