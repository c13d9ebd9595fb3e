//! Nodes that join, leave, lose their disks, or are the last one left.

use std::process::Command;

use forebay_tests::{Client, Filesystem, Group, Server, binary, stdout_of};

pub(super) fn tool(verb: &str, server: &Server) -> Command {
    let mut command = Command::new(binary("forebay-tool"));
    command.arg(verb).arg(&server.dir);
    command
}

/// Jobs that do not compress, small and large ones in turn.
pub(super) fn job(number: usize) -> Vec<u8> {
    let mut job = vec![0; if number.is_multiple_of(2) { 100 } else { 16 << 10 }];
    fastrand::Rng::with_seed(number as u64).fill(&mut job);
    job
}

pub(super) fn fill(client: &mut Client, jobs: usize) {
    let pushes = (0..jobs).map(|number| vec![b"RPUSH".to_vec(), b"jobs".to_vec(), job(number)]);
    assert_eq!(client.pipeline(pushes).last().unwrap().integer(), jobs as i64);
}

pub(super) fn check(client: &mut Client, jobs: usize) {
    let list = client.run("LRANGE jobs 0 -1");
    assert!(list.items().iter().map(|it| it.bytes().to_vec()).eq((0..jobs).map(job)));
}

/// A client of a member that is made the leader, so that its own store answers.
pub(super) fn client_of(group: &Group, index: usize, size: usize) -> Client {
    group.settle(size);
    group[index].client().check(&format!("RAFT TRANSFER {}", group.address(index)), "OK");
    assert_eq!(group.settle(size), index);
    group[index].client()
}

#[test]
fn a_wiped_node_gets_a_store_larger_than_its_memory_and_rejoins() {
    let mut group = Group::start("--maxmemory 32mb");
    let wiped = (group.leader() + 1) % 3;
    fill(&mut group[wiped].client(), 12_000);
    group.wipe(wiped);
    group.launch(wiped);
    wait_for_replacement(&group, wiped);
    for node in &mut group.nodes {
        let peak_bytes = node.process().peak_resident_bytes();
        assert!(peak_bytes < (32 + 16) << 20, "{peak_bytes}");
    }
    check(&mut client_of(&group, wiped, 3), 12_000);
    for node in &mut group.nodes {
        node.stop();
        assert!(stdout_of(&mut tool("verify", node)).starts_with("ok"));
    }
}

#[test]
fn the_longest_jobs_reach_a_follower_in_every_way_within_the_budget() {
    let mut group = Group::start("--maxmemory 64mb");
    let (leader, job) = (group.leader(), vec![7; 30 << 20]);
    let (follower, mut client) = ((leader + 1) % 3, group[leader].client());
    let mut push =
        || (0..3).for_each(|_| _ = client.call(&[&b"RPUSH"[..], b"jobs", &job]).integer());
    let check_memory = |group: &mut Group| {
        wait_for_replacement(group, follower);
        for node in &mut group.nodes {
            let peak_bytes = node.process().peak_resident_bytes();
            assert!(peak_bytes < (64 + 16) << 20, "{peak_bytes}");
        }
    };
    push();
    check_memory(&mut group);
    group[follower].stop();
    push();
    group.launch(follower);
    check_memory(&mut group);
    group.wipe(follower);
    group.launch(follower);
    check_memory(&mut group);
    assert!(client_of(&group, follower, 3).run("LINDEX jobs 5").bytes() == job);
}

fn wait_for_replacement(group: &Group, index: usize) {
    let has_vote = || group.node_client(index).info("raft_role") == "follower";
    forebay_tests::wait_until("the node to have a vote", has_vote);
    group.settle(3);
}

#[test]
fn a_script_that_outgrows_memory_reaches_the_followers() {
    let group = Group::start("--maxmemory 32mb");
    let script = "for i = 1, 60000 do redis.call('RPUSH', 'jobs', string.rep('x', 700) .. i) end";
    let leader = group.leader();
    assert!(!group[leader].client().call(&["EVAL", script, "0"]).is_error());
    let mut client = client_of(&group, (leader + 1) % 3, 3);
    client.check("LLEN jobs", "60000");
    assert!(client.run("LINDEX jobs 41233").text().ends_with("x41234"));
}

#[test]
fn a_member_is_added_and_another_removed() {
    let mut group = Group::start("");
    fill(&mut group[0].client(), 100);
    let (leader, new) = (group.leader(), group.grow());
    let (add, mut client) = (format!("RAFT ADD {}", group.address(new)), group[leader].client());
    client.check(&add, "-ERR cannot add ..");
    group.launch(new);
    client.check(&add, "OK");
    group.settle(4);
    client.check(&format!("RAFT REMOVE {}", group.address(leader)), "-ERR ..");
    let old = (leader + 1) % 3;
    client.check(&format!("RAFT REMOVE {}", group.address(old)), "OK");
    group[old].stop();
    check(&mut client_of(&group, new, 3), 100);
}

#[test]
fn the_last_node_left_is_detached_and_founds_a_new_group() {
    let mut group = Group::start("");
    fill(&mut group[0].client(), 100);
    group[0].client().check("WAIT 2 0", "2");
    (0..2).for_each(|index| group.wipe(index));
    group[2].kill();

    let mut alone = Server::stopped("");
    alone.dir.clone_from(&group[2].dir);
    assert!(alone.refusal().contains("forebay-tool detach"));
    assert!(!tool("compact", &alone).output().unwrap().status.success());
    stdout_of(&mut tool("detach", &alone));
    assert!(!tool("detach", &alone).output().unwrap().status.success());
    alone.launch();
    check(&mut alone.client(), 100);
    alone.kill();

    (0..3).for_each(|index| group.launch(index));
    check(&mut client_of(&group, 0, 3), 100);
}

#[test]
fn a_backup_of_the_leader_is_a_single_nodes_store() {
    let group = Group::start("");
    let mut client = group[0].client();
    fill(&mut client, 100);
    let mut alone = Server::stopped("");
    alone.dir = client.run("BACKUP nightly").text().into();
    alone.launch();
    check(&mut alone.client(), 100);
}

#[test]
fn a_node_that_was_away_from_a_full_group_catches_up() {
    let disks = [(); 3].map(|()| Filesystem::on_disk("mkfs.ext4 -q -m 0", 64 << 20));
    let [Some(_), Some(_), Some(_)] = &disks else { return };
    let mut group = Group::stopped(3, "");
    for (index, disk) in disks.iter().flatten().enumerate() {
        group[index].dir = disk.path().join("store");
        group.launch(index);
    }
    let leader = group.settle(3);
    let (away, mut client) = ((leader + 1) % 3, group[leader].client());
    let push = [&b"RPUSH"[..], b"jobs", &job(1)];
    while !client.call(&push).is_error() {}
    group[away].stop();
    // More goes through than the disks have room for, so no log is left for it.
    for _ in 0..1500 {
        client.run("LPOP jobs");
        client.call(&push);
    }
    let len = client.run("LLEN jobs").integer();
    assert!(len > 2000, "{len}");
    group.launch(away);
    let mut client = client_of(&group, away, 3);
    assert_eq!(client.run("LLEN jobs").integer(), len);
    assert_eq!(client.run("LINDEX jobs -1").bytes(), job(1));
    assert!(group[away].log().contains("dropping this node's outdated store"));
}
