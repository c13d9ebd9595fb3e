//! Every sync in the engine is needed, and a crash test notices when it is missing.
//!
//! The most is unsynced just before a sync takes effect, so one short history that passes through
//! every kind of sync is crashed at each of them.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::simulation::{Job, Operation, SimDisk, SyncSite};
use forebay_engine::{Db, End, Engine, Options, Result};

use crate::store::{job, open, push, small_options};

/// How many ways each power cut is tried.
const DRAWS: usize = 24;

fn options() -> Options {
    Options { chunk_bytes: 128, ..small_options() }
}

/// Runs the history until the disk fails. Gives the list as acknowledged, and as it may also be.
fn run(disk: &Arc<SimDisk>) -> [Vec<Bytes>; 2] {
    let [mut acknowledged, mut tried] = [Vec::new(), Vec::new()];
    let mut history = || -> Result<()> {
        let engine = open(disk, &options())?;
        for round in 0..3 {
            let jobs = [30, 30, 30, 30, 30, 30, 300, 40_000].map(|len| job(round, len));
            tried.extend(jobs.clone());
            push(&engine, b"q", &jobs)?;
            acknowledged.clone_from(&tried);
            tried.pop();
            engine.transact(|txn| txn.list_pop(Db::default(), b"q", End::Right))?;
            acknowledged.clone_from(&tried);
            // Filling the segment with what is dead at once makes it sparse.
            push(&engine, b"filler", &[job(0, 60_000)])?;
            engine.transact(|txn| txn.delete(Db::default(), b"filler"))?;
            engine.block_on(engine.checkpoint())?;
            while engine.step(Job::Storage)? {}
        }
        Ok(())
    };
    assert_eq!(history().is_err(), disk.is_down());
    [acknowledged, tried]
}

fn read(engine: &Engine) -> Result<Vec<Bytes>> {
    let entries = engine.transact(|txn| txn.list_range(Db::default(), b"q", 0, -1))?;
    entries.map(|item| item.map(|item| item.value)).collect()
}

fn survives_power_loss(disk: &SimDisk, allowed: &[Vec<Bytes>]) -> bool {
    (0..DRAWS).all(|_| {
        let found = open(&disk.after_power_loss(), &options()).and_then(|engine| read(&engine));
        found.is_ok_and(|found| allowed.contains(&found))
    })
}

/// Crashes at each sync in turn, and gives the disk of the run that had none left to crash at.
fn crash_everywhere(missing: Option<SyncSite>) -> Option<Arc<SimDisk>> {
    for syncs in 0.. {
        let disk = SimDisk::new(syncs);
        let missing = missing.clone();
        disk.ignore_syncs(move |site| Some(site) == missing.as_ref());
        disk.lose_power_at(Operation::Sync, syncs);
        let allowed = run(&disk);
        // What a start after `kill -9` shows must survive a power cut too.
        let restarted = disk.after_kill();
        let shown = read(&open(&restarted, &options()).ok()?).ok()?;
        let is_safe = allowed.contains(&shown)
            && survives_power_loss(&disk, &allowed)
            && survives_power_loss(&restarted, &[shown]);
        if !is_safe || !disk.is_down() {
            return is_safe.then_some(restarted);
        }
    }
    None
}

#[test]
fn removing_any_sync_loses_data() {
    let sites =
        crash_everywhere(None).expect("data was lost with every sync in place").sync_sites();
    // Journal, spare file and its name, cold segment, compaction, checkpoint, three for the
    // manifest, the first segment, and two in recovery.
    assert_eq!(sites.len(), 12, "{sites:#?}");
    for site in sites {
        assert!(crash_everywhere(Some(site.clone())).is_none(), "nothing missed {site}");
    }
}
