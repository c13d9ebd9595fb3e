//! Changes of the leader, and the safeguards that make them safe.

use std::sync::atomic::{AtomicBool, Ordering};

use forebay_engine::simulation::Disk;
use forebay_engine::{Db, End, Error};
use tokio::time::{Instant, sleep, timeout};

use super::clients::{Clients, JOBS, value};
use super::cluster::{Cluster, Leader, address};
use super::{Sabotage, check, ms, simulate};
use crate::Leadership;

async fn successor(cluster: &Cluster, old: &Leader) -> Leader {
    let newer = || cluster.latest_leader().filter(|leader| leader.term > old.term);
    cluster.wait("a new leader", newer).await.unwrap()
}

#[test]
fn writes_go_on_within_two_seconds_of_the_leaders_death() {
    simulate(1, async {
        let cluster = Cluster::start(1, 3);
        for round in 0..10 {
            let leader = cluster.settled().await.unwrap();
            leader.push(10 * round..10 * round + 9).await.unwrap();
            cluster.machine(leader.index).stop(true);
            let died = Instant::now();
            successor(&cluster, &leader).await.push(10 * round + 9..10 * round + 10).await.unwrap();
            assert!(died.elapsed() < ms(2000), "{:?}", died.elapsed());
            cluster.heal();
        }
        assert_eq!(check::same_contents(&cluster).await.unwrap(), Vec::from_iter(0..100));
    });
}

#[test]
fn a_handover_is_quick_and_lets_every_reply_leave() {
    simulate(2, async {
        let cluster = Cluster::start(2, 3);
        let leader = cluster.settled().await.unwrap();
        let (target, began) = (address((leader.index + 1) % 3), Instant::now());
        // The push has run and is not committed yet when the handover begins.
        let (pushed, handed) =
            tokio::join!(biased; leader.push(0..1), leader.group.hand_over(Some(&target)));
        pushed.unwrap();
        handed.unwrap();
        let next = successor(&cluster, &leader).await;
        next.push(1..2).await.unwrap();
        assert!(began.elapsed() < ms(100), "{:?}", began.elapsed());
        assert_eq!(address(next.index), target);
        assert!(matches!(leader.push(2..3).await, Err(Error::Closed | Error::NotLeader)));
        assert_eq!(check::same_contents(&cluster).await.unwrap(), [0, 1]);
    });
}

#[test]
fn a_leader_never_hands_over_to_a_member_that_is_down() {
    simulate(3, async {
        let cluster = Cluster::start(3, 3);
        let leader = cluster.settled().await.unwrap();
        let target = (leader.index + 1) % 3;
        leader.push(0..1).await.unwrap();
        // It has all of the log, so only asking it shows that it is of no use.
        check::same_contents(&cluster).await.unwrap();
        cluster.machine(target).stop(true);
        let leadership = leader.group.leadership();
        assert!(leader.group.hand_over(Some(&address(target))).await.is_err());
        assert!(!leadership.has_changed().unwrap());

        let began = Instant::now();
        leader.group.hand_over(None).await.unwrap();
        successor(&cluster, &leader).await.push(1..2).await.unwrap();
        assert!(began.elapsed() < ms(100), "{:?}", began.elapsed());
    });
}

#[test]
fn a_node_that_is_elected_and_cannot_read_its_log_makes_way() {
    simulate(7, async {
        let cluster = Cluster::start(7, 3);
        let leader = cluster.settled().await.unwrap();
        let [damaged, behind] = [1, 2].map(|step| (leader.index + step) % 3);
        cluster.machine(behind).stop(true);
        leader.push(0..8).await.unwrap();
        sleep(ms(500)).await;
        cluster.machine(leader.index).stop(true);
        cluster.machine(damaged).close().unwrap();
        let (disk, job) = (cluster.machine(damaged).disk.clone(), value(3));
        for file in disk.list().unwrap().iter().filter(|file| file.name.starts_with("hot")) {
            let found =
                disk.contents(&file.name).unwrap().windows(job.len()).position(|it| it == job);
            found.inspect(|&offset| disk.flip(&file.name, offset as u64, 1).unwrap());
        }
        [damaged, behind].into_iter().for_each(|index| cluster.boot(index));
        sleep(ms(4000)).await;
        assert!(cluster.leaders().is_empty());
        cluster.boot(leader.index);
        // The damaged node stops meanwhile, since nothing is mended in the simulation.
        sleep(ms(10_000)).await;
        let next = cluster.latest_leader().unwrap();
        next.push(8..9).await.unwrap();
        let len = next.engine.transact_async(|txn| txn.list_len(Db::default(), JOBS));
        assert_eq!(len.await.unwrap(), 9);
    });
}

#[test]
fn without_a_majority_no_node_claims_a_leader_or_answers() {
    simulate(4, async {
        let cluster = Cluster::start(4, 5);
        let leader = cluster.settled().await.unwrap();
        let side = [leader.index, (leader.index + 1) % 5];
        cluster.isolate(&side);
        let read = leader.engine.transact_async(|txn| txn.list_len(Db::default(), JOBS));
        assert!(timeout(ms(4000), read).await.is_err());
        for group in side.map(|index| cluster.group(index).unwrap()) {
            assert!(*group.leadership().borrow() == Leadership::Unknown);
        }
    });
}

#[test]
fn a_lease_outlasts_the_election_in_which_it_ran_out() {
    simulate(5, async {
        let (cluster, db) = (Cluster::start(5, 3), Db::default());
        let leader = cluster.settled().await.unwrap();
        leader.push(0..2).await.unwrap();
        let claim = |txn: &mut forebay_engine::Txn| txn.queue_claim(db, JOBS, End::Left, 2, 100);
        let claims = leader.engine.transact_async(claim).await.unwrap();
        cluster.machine(leader.index).stop(true);
        let engine = successor(&cluster, &leader).await.engine;
        sleep(ms(1000)).await;
        assert!(engine.transact_async(claim).await.unwrap().is_empty());
        assert!(
            engine.transact_async(|txn| txn.queue_ack(db, JOBS, claims[0].receipt)).await.unwrap()
        );
        sleep(ms(5000)).await;
        assert_eq!(engine.transact_async(claim).await.unwrap()[0].job, claims[1].job);
    });
}

/// Cuts the leader off for a while under load, some times over, with one safeguard on or off.
fn outages(outage_ms: u64, safeguard: Option<fn(&Sabotage) -> &AtomicBool>) -> Result<(), String> {
    simulate(6, async {
        let cluster = Cluster::start(6, 3);
        for group in (0..3).filter_map(|index| cluster.group(index)) {
            safeguard.inspect(|it| it(&group.node.sabotage).store(true, Ordering::Relaxed));
        }
        let clients = Clients::start(&cluster, outage_ms >= 1000);
        for _ in 0..6 {
            let leader = cluster.settled().await?;
            // With every node on its own there is no election, so the same leader may go on.
            let apart = if outage_ms < 1000 { vec![0, 1] } else { vec![leader.index] };
            apart.into_iter().for_each(|index| cluster.isolate(&[index]));
            sleep(ms(outage_ms)).await;
            cluster.network.lock().heal();
            sleep(ms(1000)).await;
        }
        check::all(&cluster, &clients.stop().await).await
    })
}

#[test]
fn a_leader_whose_lease_has_lapsed_leaves_no_hole_in_the_log() {
    outages(800, None).unwrap();
    let fault = outages(800, Some(|it| &it.is_unchained)).unwrap_err();
    assert!(fault.contains("was accepted as"), "{fault}");
}

#[test]
fn a_deposed_leader_answers_no_reads() {
    outages(2500, None).unwrap();
    let fault = outages(2500, Some(|it| &it.skips_read_checks)).unwrap_err();
    assert!(fault.contains("not linearizable"), "{fault}");
}
