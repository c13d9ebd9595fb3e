//! Records that pass their checksums and still hold nonsense must not make the readers panic.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;
use forebay_engine::simulation::{BLOCK_BYTES, Caching, Disk, Mode, SimDisk};
use forebay_engine::{Db, End, Engine, Kind, Options, Result};

use crate::simulation::scale;
use crate::store::{job, open, small_options};

const HEADER_BYTES: usize = 16;
const SALT: Range<usize> = 24..32;

fn options() -> Options {
    Options {
        memory_bytes: 16 << 10,
        chunk_bytes: 128,
        offload_bytes: 40,
        compression: 0,
        ..small_options()
    }
}

/// A killed store whose checkpoints and journal both hold every kind of change.
fn busy_store() -> Arc<SimDisk> {
    let disk = SimDisk::new(1);
    let engine = open(&disk, &options()).unwrap();
    let (db, other) = (Db::default(), Db::new(1).unwrap());
    for round in 0..4 {
        let jobs = Vec::from_iter((0..30).map(|number| job(number, [3, 20, 50][number % 3])));
        let changed = engine.transact(|txn| {
            txn.list_push(db, b"a", End::Right, &jobs)?;
            txn.list_move(db, b"a", End::Left, b"b", End::Right)?;
            txn.list_set(db, b"a", 9, (&jobs[2]).into())?;
            txn.copy(db, b"a", other, b"c", true)?;
            txn.list_trim(db, b"a", 3, -5)?;
            txn.rename(db, b"b", other, b"d", true)?;
            txn.string_set(db, b"s", (&jobs[5]).into(), Some(u64::MAX))?;
            txn.flush(Db::new(2).unwrap())?;
            txn.swap(other, Db::new(2).unwrap())
        });
        changed.unwrap();
        if round < 2 {
            engine.block_on(engine.checkpoint()).unwrap();
        }
    }
    disk.after_kill()
}

fn header_crc(file: &[u8], offset: usize) -> [u8; 4] {
    let message =
        [&file[SALT], &(offset as u64).to_le_bytes(), &file[offset..offset + 12]].concat();
    crc32c::crc32c(&message).to_le_bytes()
}

/// The payloads of a file's records.
fn payloads(file: &[u8]) -> Vec<Range<usize>> {
    let offsets = (BLOCK_BYTES..file.len().saturating_sub(HEADER_BYTES)).step_by(8);
    let starts = offsets
        .filter(|&at| file[at] != 0 && file[at + 12..at + HEADER_BYTES] == header_crc(file, at));
    let payload = |at: usize| {
        let len = u32::from_le_bytes(*file[at + 4..].first_chunk().unwrap());
        at + HEADER_BYTES..at + HEADER_BYTES + len as usize
    };
    starts.map(payload).filter(|payload| !payload.is_empty()).collect()
}

/// Changes a few bytes of a payload, and makes the checksums right again.
fn forge(file: &mut [u8], payload: Range<usize>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..3) {
        let at = rng.usize(payload.clone());
        let old = file[at];
        let choices = [0, 0xff, rng.u8(..), rng.u8(..16), old.wrapping_add(1), old.wrapping_sub(1)];
        file[at] = choices[rng.usize(..choices.len())];
    }
    let (at, crc) = (payload.start - HEADER_BYTES, crc32c::crc32c(&file[payload]));
    file[at + 8..at + 12].copy_from_slice(&crc.to_le_bytes());
    let crc = header_crc(file, at);
    file[at + 12..at + HEADER_BYTES].copy_from_slice(&crc);
}

fn read_everything(engine: &Engine) -> Result<()> {
    for db in Db::all() {
        engine.transact(|txn| {
            let mut keys = Vec::new();
            crate::each_key(txn, db, |key, kind| keys.push((key.to_vec(), kind)))?;
            for (key, kind) in keys {
                match kind {
                    Kind::List => _ = txn.list_range(db, &key, 0, 999)?.count(),
                    Kind::String => _ = txn.string_get(db, &key)?,
                    _ => {}
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn forged_records_are_refused_or_read_without_a_panic() {
    let disk = busy_store();
    let files = disk.list().unwrap().into_iter().map(|file| {
        let bytes = disk.contents(&file.name).unwrap();
        (file.name, payloads(&bytes), bytes)
    });
    let files = Vec::from_iter(files.filter(|(_, payloads, _)| !payloads.is_empty()));
    let (mut refused, mut panics) = (0, Vec::new());
    for seed in 0..400 * scale() {
        let mut rng = Rng::with_seed(seed);
        let (name, payloads, mut bytes) = files[rng.usize(..files.len())].clone();
        // Long records have the most structure.
        let candidates = rng.choose_multiple(payloads, 4);
        forge(&mut bytes, candidates.into_iter().max_by_key(Range::len).unwrap(), &mut rng);
        let forged = disk.after_kill();
        forged.open(&name, Mode::Write(Caching::Buffered)).unwrap().write(0, &bytes).unwrap();
        let run = || open(&forged, &options()).and_then(|engine| read_everything(&engine));
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok(outcome) => refused += u64::from(outcome.is_err()),
            Err(_) => panics.push((seed, name)),
        }
    }
    println!("{refused} refused");
    assert!(refused > 0 && panics.is_empty(), "{panics:?}");
}
