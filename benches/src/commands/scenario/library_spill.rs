//! The engine in this process, on keys, groups and a transaction that are larger than its budget.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Result, ensure};
use forebay_engine::{Db, End, Engine, Options, Push, Txn};

use super::stage::Stage;
use crate::report::Figure;
use crate::system::{MIB, check_interrupt, scratch_folder};

const JOB: &[u8] = &[b'x'; 300];
const JOBS_PER_TRANSACTION: u64 = 64;
const GROUPS: u64 = 10_000;

pub fn run(stage: &Stage) -> Result<Vec<Figure>> {
    ensure!(stage.product.is_forebay(), "only forebay is a library");
    let folder = scratch_folder(&stage.options.dir)?;
    let engine =
        Engine::open(folder.path(), Options { memory_bytes: 64 * MIB, ..Options::default() })?;
    let (db, jobs) = (Db::default(), stage.scale.count(400_000));
    let time = |name, jobs_per_transaction, step: &dyn Fn(&mut Txn, Range<u64>) -> Step| {
        rate(&engine, jobs, jobs_per_transaction, step)
            .map(|rate| Figure::new(name, rate, "jobs/s"))
    };
    let figures = vec![
        time("keys set under random names", JOBS_PER_TRANSACTION, &|txn, numbers| {
            count(numbers, |number| {
                txn.string_set(db, &random_name(number), JOB.into(), None).map(|()| true)
            })
        })?,
        time("those keys read", 1, &|txn, numbers| {
            count(numbers, |number| Ok(txn.string_get(db, &random_name(number))?.is_some()))
        })?,
        time("pushes to 10,000 groups", JOBS_PER_TRANSACTION, &|txn, numbers| {
            count(numbers, |number| {
                let (push, group) =
                    (Push { end: End::Right, delay_ms: 0, id: None }, random_name(number % GROUPS));
                txn.queue_push_with(db, b"grouped", push, Some(&group), [JOB], |_| {})
            })
        })?,
        time("those claimed and acknowledged", JOBS_PER_TRANSACTION, &|txn, numbers| {
            let claims =
                txn.queue_claim(db, b"grouped", End::Left, numbers.end - numbers.start, 60_000)?;
            txn.queue_ack_all(db, b"grouped", claims.iter().map(|claim| claim.receipt))
        })?,
        time("pushes in one transaction", jobs, &|txn, numbers| {
            count(numbers, |_| txn.list_push(db, b"from", End::Right, [JOB]).map(|_| true))
        })?,
        time("moves in one transaction", jobs, &|txn, numbers| {
            txn.never_retry();
            count(numbers, |_| {
                Ok(txn.list_move(db, b"from", End::Left, b"to", End::Right)?.is_some())
            })
        })?,
    ];
    engine.close()?;
    Ok(figures)
}

/// How many jobs a transaction has done.
type Step = forebay_engine::Result<u64>;

/// Does `jobs` jobs on one thread, and returns how many that is in a second.
fn rate(
    engine: &Engine,
    jobs: u64,
    jobs_per_transaction: u64,
    step: &dyn Fn(&mut Txn, Range<u64>) -> Step,
) -> Result<f64> {
    let (start, mut done) = (Instant::now(), 0);
    for first in (0..jobs).step_by(jobs_per_transaction as usize) {
        check_interrupt()?;
        done += engine.transact(|txn| step(txn, first..jobs.min(first + jobs_per_transaction)))?;
    }
    ensure!(done == jobs, "only {done} of {jobs} jobs were done");
    Ok(jobs as f64 / start.elapsed().as_secs_f64())
}

fn count(numbers: Range<u64>, mut job: impl FnMut(u64) -> forebay_engine::Result<bool>) -> Step {
    numbers.map(|number| job(number).map(u64::from)).sum()
}

fn random_name(number: u64) -> Vec<u8> {
    format!("job:{:032x}", fastrand::Rng::with_seed(number).u128(..)).into_bytes()
}
