//! Members whose disks have altered what was stored.

use std::fs;

use forebay_tests::{Group, Server, stdout_of, wait_until};

use super::members::{check, client_of, fill, job, tool};

/// Flips a bit of a job in a stopped node's files of one kind.
fn damage(server: &Server, kind: &str, job: &[u8]) {
    let paths = fs::read_dir(&server.dir).unwrap().map(|entry| entry.unwrap());
    let paths = paths.filter(|entry| entry.file_name().to_string_lossy().starts_with(kind));
    let found = paths.map(|entry| entry.path()).find_map(|path| {
        let bytes = fs::read(&path).unwrap();
        Some((path, bytes.windows(32).position(|it| it == &job[..32])?, bytes))
    });
    let (path, offset, mut bytes) = found.expect("the job is in such a file");
    bytes[offset + 50] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn damaged_values_are_fetched_from_a_peer_at_a_start_and_for_a_client() {
    let mut group = Group::start("");
    let index = (group.leader() + 1) % 3;
    fill(&mut group[index].client(), 40);
    group.settle(3);
    group[index].client().check("SET later 1", "OK");
    group.settle(3);
    group[index].kill();
    damage(&group[index], "hot", &job(1));
    group.launch(index);
    group.settle(3);

    group[index].stop();
    [3, 5].into_iter().for_each(|number| damage(&group[index], "hot", &job(number)));
    group.launch(index);
    let mut client = client_of(&group, index, 3);
    assert_eq!(client.run("LINDEX jobs 3").bytes(), job(3));
    check(&mut client, 40);
    assert_eq!(client.info_number("records_mended_total"), 2);
    group[index].stop();
    assert!(stdout_of(&mut tool("verify", &group[index])).starts_with("ok"));
}

#[test]
fn the_longest_job_is_mended_within_the_budget() {
    let mut group = Group::start("--maxmemory 128mb");
    let (index, mut job) = (group.leader(), vec![0; 62 << 20]);
    fastrand::fill(&mut job);
    assert_eq!(group[index].client().call(&[&b"RPUSH"[..], b"jobs", &job]).integer(), 1);
    group.settle(3);
    group[index].stop();
    damage(&group[index], "hot", &job);
    group.launch(index);
    assert!(client_of(&group, index, 3).run("LINDEX jobs 0").bytes() == job);
    for node in &mut group.nodes {
        let peak_bytes = node.process().peak_resident_bytes();
        assert!(peak_bytes < 2 * job.len() as u64, "{peak_bytes}");
    }
}

#[test]
fn a_leader_with_a_damaged_chunk_hands_over() {
    let mut group = Group::start("");
    let index = group.leader();
    let pushes = (0..2000).map(|number| [b"RPUSH".to_vec(), b"jobs".to_vec(), job(2 * number)]);
    group[index].client().pipeline(pushes.map(Vec::from));
    group[index].client().check("SAVE", "OK");
    group[index].stop();
    damage(&group[index], "cold", &job(2000));
    group.launch(index);
    client_of(&group, index, 3).check("LINDEX jobs 1000", "-..");
    wait_until("another leader", || group.leader() != index);
    let mut client = group[group.leader()].client();
    assert_eq!(client.run("LINDEX jobs 1000").bytes(), job(2000));
    wait_until("the damage to show", || {
        client.run("RAFT STATUS").to_string().contains("is damaged")
    });
}
