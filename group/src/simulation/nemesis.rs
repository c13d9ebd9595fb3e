//! Makes things go wrong.

use std::sync::atomic::Ordering;

use fastrand::Rng;
use tokio::time::sleep;

use super::cluster::{Cluster, address};
use super::ms;

pub struct Nemesis {
    cluster: Cluster,
    rng: Rng,
}

impl Nemesis {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), rng: cluster.rng() }
    }

    /// Causes one fault and lets it last for a while. It may then overlap with the next.
    pub async fn strike(&mut self) {
        let (cluster, rng) = (&self.cluster, &mut self.rng);
        let (leader, size) = (cluster.latest_leader(), cluster.size());
        let victim =
            leader.as_ref().filter(|_| rng.u8(..4) > 0).map_or(rng.usize(..size), |it| it.index);
        let some = Vec::from_iter((0..size).filter(|&index| index == victim || rng.u8(..3) == 0));
        let sound = leader.clone().filter(|leader| cluster.is_sound(leader));
        match rng.u8(..15) {
            0 | 1 => cluster.machine(victim).stop(false),
            2 => some.iter().for_each(|&index| cluster.machine(index).stop(true)),
            3 => some
                .iter()
                .for_each(|&index| cluster.machine(index).disk.lose_power(rng.u64(..300))),
            4 => {
                // Power goes while it recovers, or while it catches up.
                cluster.machine(victim).stop(true);
                sleep(ms(rng.u64(..1500))).await;
                cluster.machine(victim).disk.lose_power(rng.u64(..150));
                cluster.boot(victim);
            }
            5 => cluster.isolate(&[victim]),
            6 => cluster.isolate(&some),
            7 => {
                let is_outbound = rng.bool();
                for other in (0..size).filter(|_| rng.u8(..4) > 0) {
                    let (from, to) = if is_outbound { (victim, other) } else { (other, victim) };
                    cluster.network.lock().one_way.insert((address(from), address(to)));
                }
            }
            8 => {
                let network = &mut *cluster.network.lock();
                (network.broken_per_mille, network.late_per_mille) = (rng.u32(..60), rng.u32(..60));
            }
            9 => some.iter().for_each(|&index| {
                let disk = &cluster.machine(index).disk;
                disk.set_capacity(disk.used_bytes() + rng.u64(..600 << 10));
            }),
            10 => {
                cluster
                    .machine(victim)
                    .clock
                    .skew_ms
                    .store(rng.i64(-20_000..20_000), Ordering::Relaxed);
                if let Some(leader) = leader {
                    _ = leader.group.hand_over(None).await;
                }
            }
            11 => {
                if let Some(group) = cluster.group(victim) {
                    _ = group.hand_over(None).await;
                }
                // A disk that is full or has lost power fails it.
                _ = cluster.machine(victim).close();
            }
            // A group survives the loss of a minority, so the last loss must have been made good.
            12 | 13 if sound.as_ref().is_some_and(|it| it.group.status().members.len() >= 3) => {
                cluster.machine(victim).wipe();
                if rng.bool() {
                    cluster.machine(victim).disk.lose_power(rng.u64(..1500));
                }
                cluster.boot(victim);
            }
            _ => {
                if let Some(leader) = sound {
                    let members = leader.group.status().members;
                    let outside = (0..size)
                        .find(|&it| members.iter().all(|member| member.address != address(it)));
                    // Either can fail, or take effect although it has been reported to.
                    _ = match outside {
                        Some(index) => leader.group.add(&address(index)).await,
                        None => leader.group.remove(&address(rng.usize(..size))).await,
                    };
                }
            }
        }
        sleep(ms(rng.u64(200..2500))).await;
        if rng.u8(..4) > 0 {
            cluster.heal();
            sleep(ms(rng.u64(..2000))).await;
        }
    }
}
