//! A full store can be drained, even if background work runs only when a writer waits for it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Job, SimDisk};
use forebay_engine::{Db, End, Engine, Error, Options};

use crate::store::{figure, job, open, push, small_options};

struct Backlog {
    disk: Arc<SimDisk>,
    engine: Engine,
    queues: Vec<VecDeque<Bytes>>,
}

impl Backlog {
    /// Pushes `batch` jobs at a time to each queue in turn, until the disk refuses.
    fn fill(disk_bytes: u64, queues: usize, job_bytes: usize, batch: usize) -> Self {
        let disk = SimDisk::new(1);
        disk.set_capacity(disk_bytes);
        let engine = open(&disk, &small_options()).unwrap();
        let mut queues = vec![VecDeque::new(); queues];
        let mut refusals = 0;
        for turn in 0.. {
            let index = turn % queues.len();
            let jobs =
                Vec::from_iter((0..batch).map(|number| job(turn * batch + number, job_bytes)));
            match push(&engine, &index.to_le_bytes(), &jobs) {
                Ok(_) => queues[index].extend(jobs),
                Err(Error::DiskFull(_)) if refusals == 10 => break,
                Err(Error::DiskFull(_)) => refusals += 1,
                Err(error) => panic!("{error}"),
            }
            while engine.step(Job::Storage).unwrap() {}
            engine.step(Job::Space).unwrap();
        }
        let stored = queues.iter().map(VecDeque::len).sum::<usize>() * job_bytes;
        assert!(stored as u64 > disk_bytes * 2 / 5, "only {stored} bytes fit");
        Self { disk, engine, queues }
    }

    /// Takes one job from each queue in turn, as a reliable worker does.
    fn drain(mut self) {
        let (db, engine) = (Db::default(), &self.engine);
        while self.queues.iter().any(|queue| !queue.is_empty()) {
            for (index, queue) in self.queues.iter_mut().enumerate() {
                let Some(job) = queue.pop_front() else {
                    continue;
                };
                let key = index.to_le_bytes();
                let moved = engine
                    .transact(|txn| txn.list_move(db, &key, End::Left, b"active", End::Right));
                assert!(moved.unwrap() == Some(job.clone()));
                assert_eq!(
                    engine.transact(|txn| txn.list_remove(db, b"active", 1, &job)).unwrap(),
                    1
                );
                engine.step(Job::Space).unwrap();
            }
        }
        engine.block_on(engine.checkpoint()).unwrap();
        engine.step(Job::Space).unwrap();
        assert_eq!(figure(engine, "disk_full"), 0);
        push(engine, b"again", &[job(0, 50_000)]).unwrap();
    }
}

#[test]
fn large_jobs_drain_after_another_program_took_the_rest_and_the_power_failed() {
    let mut backlog = Backlog::fill(4 << 20, 1, 9000, 1);
    backlog.disk.set_capacity(backlog.disk.used_bytes());
    backlog.disk = backlog.disk.after_power_loss();
    backlog.engine = open(&backlog.disk, &small_options()).unwrap();
    backlog.drain();
}

#[test]
fn many_spilled_queues_drain_although_each_pop_rewrites_a_chunk() {
    Backlog::fill(3 << 20, 300, 190, 3).drain();
}

#[test]
fn a_reader_that_stalls_does_not_stop_the_drain() {
    let backlog = Backlog::fill(4 << 20, 1, 9000, 1);
    let jobs = backlog.queues[0].clone();
    let stalled = (backlog.engine)
        .transact(|txn| txn.list_range(Db::default(), &0usize.to_le_bytes(), 0, -1));
    let _engine = backlog.engine.clone();
    backlog.drain();
    let mut lost = 0;
    for (item, job) in stalled.unwrap().zip(jobs) {
        match item {
            Ok(item) => assert!(item.value == job),
            Err(Error::DiskFull(_)) => lost += 1,
            Err(error) => panic!("{error}"),
        }
    }
    assert!(lost > 0);
}

#[test]
fn the_budget_is_kept_while_a_full_store_drains() {
    let disk = SimDisk::new(1);
    let options = Options { disk_bytes: Some(2 << 20), ..small_options() };
    let engine = open(&disk, &options).unwrap();
    let pushed =
        (0..).take_while(|&number| push(&engine, b"q", &[job(number, 3000)]).is_ok()).count();
    for number in 0..pushed {
        let popped = engine.transact(|txn| txn.list_pop(Db::default(), b"q", End::Left));
        assert!(popped.unwrap() == Some(job(number, 3000)));
        engine.step(Job::Space).unwrap();
        assert!(disk.used_bytes() <= 2 << 20);
    }
    assert!(pushed > 200);
}

#[test]
fn the_checkpoint_shrinks_after_its_keys_have_gone() {
    let disk = SimDisk::new(1);
    let engine = open(&disk, &Options { memory_bytes: 8 << 20, ..small_options() }).unwrap();
    let checkpoint_bytes = || {
        engine.block_on(engine.checkpoint()).unwrap();
        figure(&engine, "checkpoint_bytes")
    };
    let (db, keys) = (Db::default(), || (0..2000u32).map(u32::to_le_bytes));
    let value = job(0, 150);
    engine
        .transact(|txn| keys().try_for_each(|key| txn.string_set(db, &key, (&value).into(), None)))
        .unwrap();
    assert!(checkpoint_bytes() > 300_000);
    engine.transact(|txn| keys().try_for_each(|key| txn.delete(db, &key).map(drop))).unwrap();
    while engine.step(Job::Timers).unwrap() {}
    assert!(checkpoint_bytes() < 20_000);
}
