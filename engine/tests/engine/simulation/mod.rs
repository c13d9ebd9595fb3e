//! The whole engine under a seeded schedule of clients, background work and faults.
//!
//! Every reply is compared with a plain model's, and what a restart finds must be a prefix of the
//! history that holds every acknowledged write. At the end everything is deleted, and the disk
//! space must return.
//!
//! - `FOREBAY_SIM_SEED=n` replays one seed and prints each action.
//! - `FOREBAY_SIM_SCALE=n` runs `n` times as many seeds.
//! - `FOREBAY_SIM_FIRST=n` starts them at `n`.

macro_rules! trace {
    ($($message:tt)*) => {
        if $crate::simulation::REPLAYED_SEED.is_some() {
            println!($($message)*);
        }
    };
}

mod clients;
mod command;
mod history;
mod life;
mod model;
mod reply;
mod scenario;
mod task;
mod time;
mod verbs;
mod workload;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use scenario::{Scenario, Tally};
pub use time::Time;
use world::World;

static REPLAYED_SEED: LazyLock<Option<u64>> = LazyLock::new(|| setting("FOREBAY_SIM_SEED"));

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

/// How many times as long as usual the random tests are to run.
pub fn scale() -> u64 {
    setting("FOREBAY_SIM_SCALE").unwrap_or(1)
}

fn seeds(count: u64) -> Range<u64> {
    let first = setting("FOREBAY_SIM_FIRST").unwrap_or(0);
    let count = count * scale();
    REPLAYED_SEED.map_or(first..first + count, |seed| seed..seed + 1)
}

fn run(seed: u64, scenario: &Scenario) -> Tally {
    let mut world = World::new(seed, scenario.clone());
    let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
    assert!(outcome.is_ok(), "replay with FOREBAY_SIM_SEED={seed}");
    world.tally
}

/// Runs a batch, and checks that it has reached what `is_thorough` asks for.
fn run_batch(count: u64, scenario: &Scenario, is_thorough: fn(&Tally) -> bool) {
    let mut tally = Tally::default();
    seeds(count).for_each(|seed| tally += run(seed, scenario));
    println!("{tally:?}");
    assert!(REPLAYED_SEED.is_some() || is_thorough(&tally), "the runs reached too little");
}

fn crashing() -> Scenario {
    Scenario { actions: 700, lifetime: Some(250), ..Scenario::default() }
}

#[test]
fn replies_match_the_model() {
    let scenario = Scenario { actions: 1500, ..Scenario::default() };
    run_batch(6, &scenario, |tally| {
        let paths =
            [tally.late_reads, tally.inline_batches, tally.journal_steps, tally.withheld_writes];
        tally.retries > 0 && tally.compactions > 0 && !paths.contains(&0)
    });
}

#[test]
fn crashes_lose_nothing_acknowledged() {
    run_batch(16, &crashing(), |tally| tally.crashes_in_recovery > 0 && tally.compactions > 0);
}

#[test]
fn crashes_amid_long_checkpoints_and_compactions_lose_nothing_acknowledged() {
    let scenario = Scenario { large: true, actions: 2500, lifetime: Some(400), ..crashing() };
    run_batch(2, &scenario, |tally| tally.crashes > 0 && tally.compactions > 0);
}

#[test]
fn a_crash_at_any_call_loses_nothing_acknowledged() {
    for seed in seeds(2) {
        let cut_after =
            |calls| Scenario { actions: 60, power_cut: Some(calls), ..Scenario::default() };
        let crashed = (0..).take_while(|&calls| run(seed, &cut_after(calls)).crashes > 0).count();
        println!("{crashed} crashes");
        assert!(crashed > 30);
    }
}

#[test]
fn failed_reads_writes_and_syncs_lose_nothing_acknowledged() {
    let scenario = Scenario { failures: true, ..crashing() };
    run_batch(12, &scenario, |tally| tally.failures > 0);
}

#[test]
fn a_full_disk_loses_nothing_and_can_be_drained() {
    let scenario = Scenario { actions: 2000, lifetime: Some(1000), small_disk: true, ..crashing() };
    run_batch(4, &scenario, |tally| tally.refusals > 0);
}

#[test]
fn every_type_survives_crashes_and_failures() {
    let scenario = Scenario { every_type: true, failures: true, ..crashing() };
    run_batch(16, &scenario, |tally| {
        tally.crashes > 0 && tally.ignored_errors > 0 && tally.tasks > 0
    });
}

/// In this history a hash is flushed away while a long `hash-set` waits for its task.
#[test]
fn a_task_whose_key_is_made_anew_runs_in_place() {
    run(9065, &Scenario { every_type: true, failures: true, ..crashing() });
}

#[test]
fn queues_keep_their_rules_through_crashes_and_a_full_disk() {
    let scenario = Scenario { every_type: true, mostly_queues: true, failures: true, ..crashing() };
    run_batch(8, &scenario, |tally| tally.crashes > 0 && tally.retries > 0);
    run_batch(2, &Scenario { small_disk: true, failures: false, ..scenario }, |it| it.crashes > 0);
}

#[test]
fn crashes_with_real_threads_lose_nothing_acknowledged() {
    let scenario = Scenario { threads: true, ..crashing() };
    run_batch(6, &scenario, |tally| tally.crashes > 0);
}

#[test]
fn a_full_disk_with_real_threads_keeps_answering() {
    let scenario = Scenario {
        threads: true,
        small_disk: true,
        actions: 1500,
        lifetime: Some(1000),
        ..crashing()
    };
    run_batch(2, &scenario, |tally| tally.checkpoints > 0);
    // Whether a run fills the disk depends on how its threads are scheduled.
    assert!((100..200).any(|seed| run(seed, &scenario).refusals > 0));
}

#[test]
fn replies_match_the_model_on_real_disks() {
    for backend in crate::disk::real_backends() {
        for seed in seeds(2) {
            let dir = tempfile::tempdir().unwrap();
            let directory = Some((dir.path().to_owned(), backend));
            let brief = Scenario { actions: 400, lifetime: Some(25), ..crashing() };
            run(seed, &Scenario { threads: true, directory, ..brief });
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let scenario = Scenario { every_type: true, failures: true, ..crashing() };
    assert_eq!(run(1, &scenario), run(1, &scenario));
}
