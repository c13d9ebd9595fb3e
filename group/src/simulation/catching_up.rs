//! Nodes that are behind, and what the others keep for them.

use forebay_engine::{Db, End, Error, Txn};
use tokio::time::sleep;

use super::clients::JOBS;
use super::cluster::{Cluster, Leader, address};
use super::{check, ms, simulate};

/// A group with its leader and one follower.
async fn group(seed: u64) -> (Cluster, Leader, usize) {
    let cluster = Cluster::start(seed, 3);
    let leader = cluster.settled().await.unwrap();
    let follower = (leader.index + 1) % 3;
    (cluster, leader, follower)
}

fn carried_bytes(cluster: &Cluster) -> u64 {
    cluster.network.lock().carried_bytes
}

/// Pushes and pops until `bytes` have gone through the journal.
async fn churn(leader: &Leader, bytes: usize) {
    for _ in 0..bytes >> 15 {
        let pass = |txn: &mut Txn| {
            txn.list_push(Db::default(), b"passing", End::Right, [&[7; 1 << 15]])?;
            txn.list_pop(Db::default(), b"passing", End::Left)
        };
        leader.engine.transact_async(pass).await.unwrap();
    }
}

#[test]
fn a_node_that_was_away_gets_only_what_it_has_missed_even_from_a_restarted_leader() {
    simulate(1, async {
        let (cluster, leader, away) = group(1).await;
        leader.push(0..1000).await.unwrap();
        check::same_contents(&cluster).await.unwrap();
        let (stored, missed) = (carried_bytes(&cluster) / 2, 1000..1150);
        sleep(ms(500)).await;
        cluster.machine(away).close().unwrap();
        leader.push(missed).await.unwrap();
        for index in (0..3).filter(|&index| index != away) {
            cluster.machine(index).close().unwrap();
        }
        let before = carried_bytes(&cluster);
        cluster.heal();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..1150));
        assert!(carried_bytes(&cluster) - before < stored / 2);
    });
}

#[test]
fn the_log_for_an_absent_node_has_a_bound() {
    simulate(2, async {
        let (cluster, leader, away) = group(2).await;
        leader.push(0..20).await.unwrap();
        cluster.machine(away).stop(true);
        let segment_bytes = cluster.machine(leader.index).options.segment_bytes;
        sleep(ms(6000)).await;
        churn(&leader, 200 * segment_bytes as usize).await;
        assert!(cluster.machine(leader.index).disk.used_bytes() < 100 * segment_bytes);
        cluster.heal();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..20));
        churn(&leader, 40 * segment_bytes as usize).await;
        sleep(ms(60_000)).await;
        assert!(cluster.machine(leader.index).disk.used_bytes() < 20 * segment_bytes);
    });
}

#[test]
fn a_snapshot_goes_on_where_a_power_cut_has_broken_it_off() {
    simulate(3, async {
        let (cluster, leader, wiped) = group(3).await;
        leader.push(0..2000).await.unwrap();
        sleep(ms(1000)).await;
        let (stored, before) = (carried_bytes(&cluster) / 2, carried_bytes(&cluster));
        cluster.machine(wiped).wipe();
        let mut cuts = 0;
        // No single life is long enough for the whole copy, and the last few end within the install.
        loop {
            cluster.machine(wiped).disk.lose_power(150 + 7 * cuts);
            cluster.boot(wiped);
            let has_log =
                || cluster.group(wiped).is_some_and(|it| it.replica().progress().is_some());
            let is_down =
                || cluster.machine(wiped).disk.is_down() || cluster.group(wiped).is_none();
            cluster
                .wait("the copy's end", || (has_log() || is_down()).then_some(()))
                .await
                .unwrap();
            if has_log() {
                break;
            }
            cluster.machine(wiped).stop(true);
            cuts += 1;
        }
        cluster.heal();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..2000));
        assert!(cuts >= 3, "{cuts}");
        // Each cut wastes what was on its way. Starting anew each time would take many times as much.
        let carried = carried_bytes(&cluster) - before;
        assert!(carried < 3 * stored, "{carried} bytes for {stored}, with {cuts} cuts");
        let files = forebay_engine::simulation::Disk::list(&*cluster.machine(wiped).disk).unwrap();
        assert!(files.iter().all(|file| !file.name.starts_with("incoming")));
    });
}

#[test]
fn each_node_writes_a_large_job_once() {
    simulate(4, async {
        let (cluster, leader, _) = group(4).await;
        let written = |index| {
            let engine = cluster.group(index).unwrap().replica().engine().unwrap();
            engine.stats().figure("disk_written_bytes_total").unwrap()
        };
        let (before, job) = ([0, 1, 2].map(written), vec![7; 1 << 20]);
        for _ in 0..8 {
            leader
                .engine
                .transact_async(|txn| txn.list_push(Db::default(), b"large", End::Right, [&job]))
                .await
                .unwrap();
        }
        check::same_contents(&cluster).await.unwrap();
        for (index, before) in before.into_iter().enumerate() {
            let share = (written(index) - before) as f64 / f64::from(8 << 20);
            assert!((1.0..1.3).contains(&share), "{share}");
        }
    });
}

#[test]
fn a_follower_that_the_log_does_not_fit_in_says_so() {
    simulate(6, async {
        let (cluster, leader, small) = group(6).await;
        cluster.machine(small).close().unwrap();
        sleep(ms(6000)).await;
        leader.push(0..600).await.unwrap();
        let used_bytes = cluster.machine(small).disk.used_bytes();
        cluster.machine(small).disk.set_capacity(used_bytes + (200 << 10));
        cluster.boot(small);
        let problem = || leader.group.status().members.swap_remove(small).problem;
        let is_full = || problem().filter(|it| it.contains("too full"));
        cluster.wait("word of the full disk", is_full).await.unwrap();
        cluster.machine(small).close().unwrap();
        cluster.heal();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..600));
    });
}

#[test]
fn a_snapshot_takes_the_room_of_the_old_store_if_that_is_enough() {
    simulate(7, async {
        let (cluster, leader, away) = group(7).await;
        leader.push(0..1500).await.unwrap();
        check::same_contents(&cluster).await.unwrap();
        let id = cluster.group(away).unwrap().status().node;
        cluster.machine(away).close().unwrap();
        sleep(ms(6000)).await;
        leader.push(1500..4500).await.unwrap();
        let segment_bytes = cluster.machine(leader.index).options.segment_bytes;
        churn(&leader, 100 * segment_bytes as usize).await;

        let (disk, before) = (cluster.machine(away).disk.clone(), carried_bytes(&cluster));
        let used_bytes = disk.used_bytes();
        disk.set_capacity(used_bytes + (200 << 10));
        cluster.boot(away);
        let problem = || leader.group.status().members.swap_remove(away).problem;
        let is_full = || problem().filter(|it| it.contains("too full"));
        cluster.wait("word of the full disk", is_full).await.unwrap();
        assert!(cluster.group(away).unwrap().replica().progress().is_some());
        assert!(carried_bytes(&cluster) - before < 1 << 20);

        let replica = leader.group.replica();
        disk.set_capacity(replica.snapshot().unwrap().bytes().unwrap() + used_bytes / 2);
        let has_none = || cluster.group(away)?.replica().progress().is_none().then_some(());
        cluster.wait("the old store's end", has_none).await.unwrap();
        disk.set_capacity(1 << 40);
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..4500));
        assert_eq!(cluster.group(away).unwrap().status().node, id);
    });
}

#[test]
fn a_node_that_has_dropped_its_store_does_not_elect_a_member_that_was_removed() {
    simulate(8, async {
        let (cluster, leader, away) = group(8).await;
        let (removed, added) = ((away + 1) % 3, cluster.grow());
        cluster.machine(removed).stop(false);
        leader.group.remove(&address(removed)).await.unwrap();
        cluster.boot(added);
        leader.group.add(&address(added)).await.unwrap();
        cluster.settled().await.unwrap();
        leader.push(0..1500).await.unwrap();
        sleep(ms(500)).await;
        cluster.machine(away).close().unwrap();
        sleep(ms(6000)).await;
        let segment_bytes = cluster.machine(leader.index).options.segment_bytes;
        churn(&leader, 100 * segment_bytes as usize).await;

        let disk = cluster.machine(away).disk.clone();
        disk.set_capacity(disk.used_bytes() + (200 << 10));
        cluster.boot(away);
        let has_none = || cluster.group(away)?.replica().progress().is_none().then_some(());
        cluster.wait("the old store's end", has_none).await.unwrap();
        cluster.isolate(&[away, removed]);
        cluster.machine(away).stop(true);
        cluster.machine(away).disk.set_capacity(1 << 40);
        [away, removed].into_iter().for_each(|index| cluster.boot(index));
        sleep(ms(20_000)).await;
        assert!(cluster.leaders().iter().all(|it| it.index != removed));

        cluster.machine(removed).wipe();
        cluster.heal();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..1500));
    });
}

#[test]
fn the_smallest_disk_decides_what_is_admitted_and_can_be_drained() {
    simulate(5, async {
        let (cluster, leader, small) = group(5).await;
        cluster.machine(small).disk.set_capacity(12 << 20);
        sleep(ms(1000)).await;
        let mut pushed = 0;
        let refusal = loop {
            match leader.push(pushed..pushed + 1).await {
                Ok(()) => pushed += 1,
                Err(error) => break error,
            }
        };
        assert!(matches!(refusal, Error::DiskFull(_)) && pushed > 2000, "{refusal} after {pushed}");
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..pushed));
        for _ in 0..pushed.div_ceil(20) {
            let pop = |txn: &mut Txn| {
                (0..20).try_for_each(|_| txn.list_pop(Db::default(), JOBS, End::Left).map(drop))
            };
            leader.engine.transact_async(pop).await.unwrap();
        }
        sleep(ms(1000)).await;
        leader.push(0..100).await.unwrap();
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..100));
    });
}
