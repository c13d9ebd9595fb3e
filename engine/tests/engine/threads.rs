//! Writers on many threads, who share each other's commits.

use std::thread;

use forebay_engine::simulation::{Environment, Operation, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Fsync, Options};

use crate::simulation::{Time, scale};
use crate::store::{elements, job, open, push, small_options};

const WORKERS: usize = 4;
/// How many jobs each worker keeps in its list.
const BACKLOG: usize = 30;

fn job_of(worker: usize, number: usize) -> bytes::Bytes {
    job(number * WORKERS + worker, [50, 150, 3000][number % 3])
}

/// Slides a window of jobs along until the engine fails. Gives how many were acknowledged.
fn work(engine: &Engine, worker: usize) -> usize {
    let (db, key) = (Db::default(), [worker as u8]);
    for number in 0..BACKLOG {
        if push(engine, &key, &[job_of(worker, number)]).is_err() {
            return number;
        }
    }
    for number in BACKLOG.. {
        let slid = engine.transact(|txn| {
            txn.list_push(db, &key, End::Right, [&job_of(worker, number)])?;
            txn.list_pop(db, &key, End::Left)
        });
        match slid {
            Ok(popped) => assert!(popped == Some(job_of(worker, number - BACKLOG))),
            Err(Error::Io(_)) => return number,
            Err(error) => panic!("{error}"),
        }
    }
    unreachable!("the power goes")
}

#[test]
fn a_crash_keeps_what_any_thread_was_promised() {
    for seed in 0..12 * scale() {
        let fsync = [Fsync::Always, Fsync::EverySecond][seed as usize % 2];
        let options = Options { fsync, ..small_options() };
        let disk = SimDisk::new(seed);
        let environment =
            Environment { threads: true, ..Time::default().environment(disk.clone(), !seed) };
        let engine = Engine::open_on(environment, options.clone()).unwrap();
        disk.lose_power_at(Operation::Write, fastrand::Rng::with_seed(seed).u64(..800));
        let acknowledged = thread::scope(|scope| {
            let engine = &engine;
            let workers: [_; WORKERS] =
                std::array::from_fn(|worker| scope.spawn(move || work(engine, worker)));
            workers.map(|worker| worker.join().unwrap())
        });
        drop(engine);

        let found =
            if fsync == Fsync::Always { disk.after_power_loss() } else { disk.after_kill() };
        let engine = open(&found, &options).unwrap();
        for (worker, count) in acknowledged.into_iter().enumerate() {
            let jobs =
                Vec::from_iter(elements(&engine, &[worker as u8]).into_iter().map(Result::unwrap));
            let window = |end: usize| {
                Vec::from_iter(
                    (end.saturating_sub(BACKLOG)..end).map(|number| job_of(worker, number)),
                )
            };
            assert!(jobs == window(count) || jobs == window(count + 1), "seed {seed}");
        }
        // Under `everysec` a power cut loses writes, and must not be taken for damage.
        open(&disk.after_power_loss(), &options).unwrap();
    }
}
