//! A store on the simulated disk, for tests that arrange one situation.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Disk, SimDisk};
use forebay_engine::{Db, End, Engine, Options, Result};

use crate::simulation::Time;

pub fn small_options() -> Options {
    Options {
        memory_bytes: 128 << 10,
        offload_bytes: 200,
        segment_bytes: 64 << 10,
        chunk_bytes: 1024,
        ..Options::default()
    }
}

/// Opens it with no threads, and a clock that stands still.
pub fn open(disk: &Arc<SimDisk>, options: &Options) -> Result<Engine> {
    let seed = disk.list().map_or(0, |files| files.iter().map(|file| file.bytes + 1).sum());
    Engine::open_on(Time::default().environment(disk.clone(), seed), options.clone())
}

/// A distinct element that does not compress.
pub fn job(number: usize, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes.into()
}

pub fn push(engine: &Engine, key: &[u8], jobs: &[Bytes]) -> Result<u64> {
    engine.transact(|txn| txn.list_push(Db::default(), key, End::Right, jobs))
}

/// Each element of a list, or the error that stands for it.
pub fn elements(engine: &Engine, key: &[u8]) -> Vec<Result<Bytes>> {
    let entries = engine.transact(|txn| txn.list_range(Db::default(), key, 0, -1));
    entries.unwrap().map(|item| item.map(|item| item.value)).collect()
}

pub fn figure(engine: &Engine, name: &str) -> u64 {
    engine.lock().stats().figure(name).unwrap()
}
