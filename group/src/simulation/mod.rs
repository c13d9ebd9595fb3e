//! A whole group in one thread: the real openraft and engine, on simulated disks, a simulated network
//! and paused time.
//!
//! `FOREBAY_SEEDS=100..200 cargo test -p forebay-group any_seed -- --nocapture` runs other seeds. Tokio
//! wakes the receivers of a watch channel in a random order, which follows from the seed too only under
//! `RUSTFLAGS="--cfg tokio_unstable"`.

#![allow(clippy::unwrap_used)]

mod catching_up;
mod check;
mod clients;
mod cluster;
mod failover;
mod formation;
mod machine;
mod nemesis;
mod network;
mod protocol;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;

use self::clients::Clients;
use self::cluster::Cluster;
use self::nemesis::Nemesis;

/// Safeguards that a test switches off, to show that the simulation would notice their loss.
#[derive(Default)]
pub(crate) struct Sabotage {
    is_unchained: AtomicBool,
    skips_read_checks: AtomicBool,
}

impl Sabotage {
    pub fn is_unchained(&self) -> bool {
        self.is_unchained.load(Ordering::Relaxed)
    }

    pub fn skips_read_checks(&self) -> bool {
        self.skips_read_checks.load(Ordering::Relaxed)
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Runs a test in which time passes only while every task waits.
fn simulate<T>(seed: u64, test: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(crate::raft::seeded(seed, test))
}

/// Lets clients work through `faults` of every kind, and checks what they saw and what is left.
/// Returns how many leaders there were after the first, and how many transactions were acknowledged.
async fn endure(seed: u64, faults: usize) -> Result<(usize, usize), String> {
    let cluster = Cluster::start(seed, if seed % 4 == 3 { 5 } else { 3 });
    let (clients, mut nemesis) = (Clients::start(&cluster, seed % 5 == 2), Nemesis::new(&cluster));
    for _ in 0..faults {
        nemesis.strike().await;
        cluster.check_failures()?;
    }
    cluster.heal();
    sleep(ms(500)).await;
    let history = clients.stop().await;
    check::all(&cluster, &history).await?;
    Ok((history.terms.len().saturating_sub(1), history.acknowledged))
}

#[test]
fn any_seed_loses_nothing_and_shows_nothing_stale() {
    let seeds = std::env::var("FOREBAY_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let (mut failovers, mut acknowledged) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let outcome = simulate(seed, endure(seed, 20));
        let (leaders, transactions) =
            outcome.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        (failovers, acknowledged) = (failovers + leaders, acknowledged + transactions);
        println!("seed {seed}: {failovers} failovers and {acknowledged} transactions so far");
    }
    assert!(failovers > 0 && acknowledged > 100);
}
