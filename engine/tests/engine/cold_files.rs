//! The cold segments follow the amount of data, and not the number of checkpoints.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Disk, SimDisk};
use forebay_engine::{Db, End, Engine, Options};

use crate::store::{elements, job, open, push, small_options};

const SEGMENT_BYTES: usize = 1 << 20;
const JOB_BYTES: usize = 150;
const JOBS_PER_CHECKPOINT: usize = 8;

fn options() -> Options {
    Options { segment_bytes: SEGMENT_BYTES as u64, ..small_options() }
}

fn jobs(count: usize) -> Vec<Bytes> {
    (0..count).map(|number| job(number, JOB_BYTES)).collect()
}

fn push_and_save(engine: &Engine, jobs: &[Bytes]) {
    push(engine, b"jobs", jobs).unwrap();
    engine.block_on(engine.checkpoint()).unwrap();
}

fn cold_files(disk: &Arc<SimDisk>) -> usize {
    disk.list().unwrap().iter().filter(|file| file.name.starts_with("cold-")).count()
}

fn held(engine: &Engine) -> Vec<Bytes> {
    elements(engine, b"jobs").into_iter().map(Result::unwrap).collect()
}

#[test]
fn small_checkpoints_share_files_also_across_restarts() {
    for checkpoints_per_run in [200, 1] {
        let (disk, jobs) = (SimDisk::new(1), jobs(200 * JOBS_PER_CHECKPOINT));
        for run in jobs.chunks(checkpoints_per_run * JOBS_PER_CHECKPOINT) {
            let engine = open(&disk, &options()).unwrap();
            run.chunks(JOBS_PER_CHECKPOINT).for_each(|jobs| push_and_save(&engine, jobs));
            engine.close().unwrap();
        }
        let most_files = 2 * jobs.len() * JOB_BYTES / (SEGMENT_BYTES / 16);
        assert!((1..=most_files).contains(&cold_files(&disk)), "{} files", cold_files(&disk));
        assert_eq!(held(&open(&disk, &options()).unwrap()), jobs);
    }
}

#[test]
fn a_small_segment_is_removed_once_it_is_drained() {
    let (disk, jobs) = (SimDisk::new(1), jobs(10 * JOBS_PER_CHECKPOINT));
    let engine = open(&disk, &options()).unwrap();
    jobs.chunks(JOBS_PER_CHECKPOINT).for_each(|jobs| push_and_save(&engine, jobs));
    assert_eq!(cold_files(&disk), 1);
    for job in jobs {
        let popped = engine.transact(|txn| txn.list_pop(Db::default(), b"jobs", End::Left));
        assert_eq!(popped.unwrap(), Some(job));
    }
    engine.block_on(engine.checkpoint()).unwrap();
    assert_eq!(cold_files(&disk), 0);
}

#[test]
fn a_backup_keeps_its_bytes_while_a_segment_that_it_shares_grows() {
    let (folder, jobs) = (tempfile::tempdir().unwrap(), jobs(40));
    let engine = Engine::open(folder.path(), options()).unwrap();
    push_and_save(&engine, &jobs[..20]);
    let backup = engine.backup("before").unwrap();
    let read = |store: &std::path::Path| std::fs::read(store.join("cold-0000000001.seg")).unwrap();
    let shared = read(&backup);
    push_and_save(&engine, &jobs[20..]);
    assert!(read(folder.path()) != shared && read(&backup) == shared);
    assert_eq!(held(&engine), jobs);
    assert_eq!(held(&Engine::open(&backup, options()).unwrap()), jobs[..20]);
}
