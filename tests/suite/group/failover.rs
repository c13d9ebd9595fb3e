//! Leaders that die, freeze or are stopped.

use std::collections::BTreeSet;

use forebay_tests::{Filesystem, Group, Reply, Signal, TINY, wait_until};

use super::members::client_of;
use super::{Load, ports};

#[test]
fn no_acknowledged_push_is_lost_when_leaders_are_killed() {
    let mut group = Group::start(TINY);
    let load = Load::push(&ports(&group));
    for _ in 0..3 {
        load.wait_for_progress();
        let leader = group.leader();
        group[leader].kill();
        group.leader();
        load.wait_for_progress();
        group.launch(leader);
    }
    load.check_pushes(&mut group[0].client());
}

#[test]
fn a_rolling_restart_loses_no_job_even_of_a_plain_pop() {
    let mut group = Group::start("");
    let producers = Load::push(&ports(&group));
    let workers = Load::start(&ports(&group), |_| ["BRPOP", "jobs", "1"].map(String::from).into());
    for index in [0, 1, 2, group.leader()] {
        workers.wait_for_progress();
        group[index].stop();
        workers.wait_for_progress();
        group.launch(index);
        wait_until("the node to be back", || {
            !group.node_client(index).info("raft_leader").is_empty()
        });
    }
    let (pushes, pops) = (producers.stop(), workers.stop());
    let popped = pops.iter().filter_map(|pop| match &pop.items()[1] {
        Reply::Array(key_and_job) => key_and_job.get(1),
        _ => None,
    });
    let left = group[0].client().run("LRANGE jobs 0 -1");
    let mut found = Vec::from_iter(popped.chain(left.items()).map(Reply::text));
    found.sort_unstable();
    // Nothing has run without its reply, and so there is no job but those acknowledged.
    let pushed = BTreeSet::from_iter(pushes.iter().map(|push| push.items()[0].text()));
    assert_eq!(found, Vec::from_iter(pushed));
}

#[test]
fn a_leader_that_was_frozen_shows_nothing_stale() {
    let mut group = Group::start("");
    let old = group.leader();
    let [mut reader, mut writer, mut asker] = [(); 3].map(|()| group[old].client());
    [&mut reader, &mut writer, &mut asker]
        .into_iter()
        .for_each(|client| client.check("SET key old", "OK"));
    group[old].process().signal(Signal::STOP);
    wait_until("a write to another leader", || {
        group[(old + 1) % 3]
            .client()
            .try_call(&["SET", "key", "new"])
            .is_ok_and(|it| it.matches("OK"))
    });
    reader.send("GET key");
    asker.send("ROLE");
    group[old].process().signal(Signal::CONT);
    reader.expect_closed();
    asker.expect_closed();
    assert!(writer.try_call(&["SET", "key", "lost"]).is_err());
    group.settle(3);
    group[old].client().check("GET key", "\"new\"");
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    let Some(disk) = Filesystem::on_disk("mkfs.ext4 -q", 256 << 20) else { return };
    let mut group = Group::stopped(3, "");
    group[0].dir = disk.path().join("store");
    (0..3).for_each(|index| group.launch(index));
    let mut client = client_of(&group, 0, 3);
    client.check("SET key old", "OK");
    disk.while_frozen(|| {
        client.send("SET unanswered 1");
        wait_until("another leader", || group.leader() != 0);
        client.expect_closed();
        let mut client = group[group.leader()].client();
        client.check("SET key new GET", "\"old\"");
        assert!(client.run("RAFT STATUS").to_string().contains("its disk does not answer"));
    });
    client_of(&group, 0, 3).check("GET key", "\"new\"");
}

#[test]
fn without_a_majority_a_write_is_not_answered() {
    let mut group = Group::start("");
    let leader = group.leader();
    let mut client = group[leader].client();
    client.check("SET key old", "OK");
    [1, 2].into_iter().for_each(|step| group[(leader + step) % 3].kill());
    client.send("SET key new");
    client.expect_closed();
    group[leader].client().check("GET key", "-LOADING the group has no leader..");
    group[leader].stop();
    (0..3).for_each(|index| group.launch(index));
    group.settle(3);
    assert!(["old", "new"].contains(&group[0].client().run("GET key").text()));
}

#[test]
fn a_transfer_goes_to_the_member_that_is_named() {
    let group = Group::start("");
    let target = (group.leader() + 1) % 3;
    let mut client = group[(target + 1) % 3].client();
    client.check("RAFT TRANSFER 127.0.0.1:1", "-ERR 127.0.0.1:1 is not a voter..");
    client.check("RAFT TRANSFER nowhere", "-ERR ..");
    client.check(&format!("RAFT TRANSFER {}", group.address(target)), "OK");
    client.expect_closed();
    assert_eq!(group.settle(3), target);
}

#[test]
fn a_transfer_waits_for_clients_that_are_slow_to_read_their_jobs() {
    let group = Group::start("");
    let (leader, job) = (group.leader(), vec![7; 24 << 20]);
    let mut producer = group[leader].client();
    let workers = [leader, (leader + 1) % 3].map(|index| {
        let mut worker = group[index].client();
        worker.send("BRPOP jobs 0");
        producer.wait_for_blocked(1);
        assert_eq!(producer.call(&[&b"RPUSH"[..], b"jobs", &job]).integer(), 1);
        producer.wait_for_blocked(0);
        worker
    });
    producer.check("RAFT TRANSFER", "OK");
    // Longer than a connection may wait for a majority.
    std::thread::sleep(std::time::Duration::from_secs(4));
    for mut worker in workers {
        assert!(worker.read().items()[1].bytes() == job);
        worker.expect_closed();
    }
}

#[test]
fn a_script_that_never_ends_keeps_no_node_from_following() {
    let mut group = Group::start("--busy-reply-threshold 10");
    let old = group.leader();
    let (mut runner, mut watcher) = (group[old].client(), group[old].client());
    let script = "redis.call('SET', 'key', 1) while true do end";
    runner.send_bytes(&forebay_tests::encode(&["EVAL", script, "0"]));
    wait_until("the script to run", || watcher.run("GET key").matches("-BUSY .."));
    group[old].process().signal(Signal::STOP);
    wait_until("another leader", || {
        let leader = group.node_client((old + 1) % 3).info("raft_leader");
        !leader.is_empty() && leader != group.address(old)
    });
    group[old].process().signal(Signal::CONT);
    runner.expect_closed();
    group.settle(3);
    group[old].client().check("GET key", "nil");
}
