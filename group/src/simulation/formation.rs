//! How a group forms, and gains and loses members.

use forebay_engine::{Db, End, Engine, Fsync};
use tokio::time::sleep;

use super::clients::{JOBS, value};
use super::cluster::{Cluster, address};
use super::{check, ms, simulate};
use crate::Role;

/// Gives a machine the store of a single node that was killed.
fn fill_alone(cluster: &Cluster, index: usize, jobs: u64) {
    let mut machine = cluster.machine(index);
    let engine = Engine::open_on(machine.environment(), machine.options.clone()).unwrap();
    for job in 0..jobs {
        engine
            .transact(|txn| txn.list_push(Db::default(), JOBS, End::Right, [&value(job)]))
            .unwrap();
    }
    drop(engine);
    machine.stop(true);
}

#[test]
fn one_member_may_bring_a_store() {
    simulate(1, async {
        let cluster = Cluster::new(1, 3);
        fill_alone(&cluster, 2, 300);
        cluster.heal();
        cluster.settled().await.unwrap().push(300..310).await.unwrap();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..310));
    });
}

#[test]
fn two_members_with_data_are_refused_and_keep_it() {
    simulate(2, async {
        let cluster = Cluster::new(2, 3);
        (0..2).for_each(|index| fill_alone(&cluster, index, 5));
        cluster.heal();
        let fault = cluster.settled().await.err().unwrap();
        assert!(fault.contains("only one member may bring data"), "{fault}");
        for index in 0..2 {
            let mut machine = cluster.machine(index);
            machine.stop(true);
            let engine = Engine::open_on(machine.environment(), machine.options.clone()).unwrap();
            assert_eq!(engine.transact(|txn| txn.list_len(Db::default(), JOBS)).unwrap(), 5);
        }
    });
}

#[test]
fn wiped_nodes_form_no_second_group_beside_a_survivor() {
    simulate(3, async {
        let cluster = Cluster::start(3, 3);
        cluster.settled().await.unwrap().push(0..5).await.unwrap();
        cluster.machine(2).stop(true);
        for index in 0..2 {
            cluster.machine(index).wipe();
            cluster.boot(index);
        }
        sleep(ms(5000)).await;
        cluster.boot(2);
        sleep(ms(5000)).await;
        assert!(cluster.leaders().is_empty());
        assert!((0..2).all(|index| cluster.group(index).unwrap().status().group.is_none()));
    });
}

#[test]
fn the_next_disk_can_be_replaced_as_soon_as_the_last_node_has_its_vote() {
    simulate(8, async {
        let cluster = Cluster::start(8, 3);
        cluster.settled().await.unwrap().push(0..5).await.unwrap();
        for index in (0..3).cycle().take(9) {
            cluster.machine(index).wipe();
            cluster.boot(index);
            let group = cluster.group(index).unwrap();
            let has_vote = || matches!(group.status().role, Role::Follower | Role::Leader);
            cluster.wait("its vote", || has_vote().then_some(())).await.unwrap();
        }
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..5));
    });
}

#[test]
fn a_node_of_another_group_is_refused_with_the_cause() {
    simulate(4, async {
        let (cluster, other) = (Cluster::start(4, 3), Cluster::start(5, 3));
        let leader = cluster.settled().await.unwrap();
        other.settled().await.unwrap().push(100..105).await.unwrap();
        let index = (leader.index + 1) % 3;
        other.machine(index).stop(true);
        cluster.machine(index).stop(true);
        cluster.machine(index).disk = other.machine(index).disk.clone();
        cluster.boot(index);
        sleep(ms(5000)).await;
        leader.push(0..5).await.unwrap();
        assert_eq!(
            leader.group.status().members[index].problem.as_deref(),
            Some("it is in another group")
        );
        assert_ne!(cluster.group(index).unwrap().status().group, leader.group.status().group);
    });
}

#[test]
fn a_copy_of_another_members_directory_is_refused() {
    simulate(9, async {
        let cluster = Cluster::start(9, 3);
        cluster.settled().await.unwrap();
        cluster.machine(2).stop(true);
        let copy = cluster.machine(1).disk.after_power_loss();
        cluster.machine(2).disk = copy;
        cluster.boot(2);
        sleep(ms(100)).await;
        let fault = cluster.check_failures().unwrap_err();
        assert!(fault.contains("belongs to the member at node-1"), "{fault}");
    });
}

#[test]
fn a_group_grows_and_shrinks() {
    simulate(6, async {
        let cluster = Cluster::new(6, 1);
        fill_alone(&cluster, 0, 10);
        cluster.heal();
        let first = cluster.settled().await.unwrap();
        sleep(ms(5000)).await;
        assert_eq!(cluster.leaders().len(), 1);
        first.push(10..50).await.unwrap();
        for _ in 0..2 {
            let index = cluster.grow();
            assert!(first.group.add(&address(index)).await.is_err());
            cluster.boot(index);
            first.group.add(&address(index)).await.unwrap();
            assert_eq!(first.group.status().members[index].role, Role::Learner);
            assert!(first.group.add(&address(index)).await.is_err());
            cluster.settled().await.unwrap();
        }
        assert!(first.group.remove(&address(0)).await.is_err());
        first.group.hand_over(None).await.unwrap();
        cluster.settled().await.unwrap();
        // Its settings still name it as the only member.
        cluster.machine(0).wipe();
        cluster.heal();
        let leader = cluster.settled().await.unwrap();
        assert_eq!(cluster.group(0).unwrap().status().group, leader.group.status().group);
        leader.group.remove(&address(0)).await.unwrap();
        leader.push(50..60).await.unwrap();
        assert_eq!(leader.group.status().members.len(), 2);
        sleep(ms(1000)).await;
        assert_eq!(cluster.group(0).unwrap().status().role, Role::Joining);
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..60));
    });
}

#[test]
fn a_member_is_opened_neither_alone_nor_without_syncs() {
    simulate(7, async {
        let cluster = Cluster::start(7, 3);
        let leader = cluster.settled().await.unwrap();
        let mut machine = cluster.machine(leader.index);
        let lax = forebay_engine::Options { fsync: Fsync::EverySecond, ..machine.options.clone() };
        assert!(leader.engine.reconfigure(&lax).is_err());
        machine.stop(true);
        let alone = Engine::open_on(machine.environment(), machine.options.clone());
        assert!(alone.err().unwrap().to_string().contains("belongs to a member of a group"));
        machine.options = lax;
        assert!(machine.start(&cluster.network).unwrap_err().to_string().contains("appendfsync"));
    });
}
