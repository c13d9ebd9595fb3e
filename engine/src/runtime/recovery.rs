//! Opens a store: loads its checkpoint, replays the journal after it, and clears away what a
//! crash left behind.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use event_listener::Event;
use parking_lot::Mutex;

use super::{Environment, Shared};
use crate::checkpoint::{self, Manifest};
use crate::error::{Error, Result};
use crate::io::{Access, BLOCK_BYTES, Caching, Mode};
use crate::journal::{Journal, JournalHead, Position, Spares, tail};
use crate::keyspace::Keyspace;
use crate::options::{Options, SEGMENT_BYTES_MIN};
use crate::runtime::jobs::{self, Background, Job, Signals};
use crate::segment::format::{FIRST_OFFSET, FileHeader, Role};
use crate::segment::liveness::Liveness;
use crate::segment::write::{ColdHead, ColdWriter, Reserve};
use crate::segment::{Directory, Fetcher, FileName, Ledger, SegmentId};
use crate::txn::{Attempt, Books, State, Txn};

/// The reserve and the files in use must be a small part of the disk.
const SEGMENTS_PER_DISK_MIN: u64 = 32;
const RESERVE_FILE_SEGMENTS: u64 = 3;

pub(crate) fn recover(environment: Environment, options: Options) -> Result<Arc<Shared>> {
    let Environment { disk, clock, seed, threads, access } = environment;
    let directory = Arc::new(Directory::new(disk, seed));
    let (writable, now_ms) = (access == Access::ReadWrite, clock());
    let capacity = directory.space()?.total_bytes.min(options.disk_bytes.unwrap_or(u64::MAX));
    let segment_bytes =
        options.segment_bytes.min(capacity / SEGMENTS_PER_DISK_MIN).max(SEGMENT_BYTES_MIN);
    let segment_bytes = segment_bytes - segment_bytes % BLOCK_BYTES as u64;

    let mut keyspace = Keyspace::new((directory.secret(), directory.secret()));
    let manifest = open_manifest(&directory, writable, &keyspace, now_ms)?;
    let mut liveness = Liveness::default();
    checkpoint::load(&directory, &manifest, &mut keyspace, &mut liveness, |damage, _| Err(damage))?;
    let files = survey_files(&directory, &manifest, &mut liveness, writable)?;

    let signals = Signals::default();
    let fetcher =
        Arc::new(Fetcher::new(directory.clone(), threads.then(|| signals.of(Job::Opener))));
    let reserve = Arc::new(Reserve::new(directory.clone(), RESERVE_FILE_SEGMENTS * segment_bytes));
    let mut cold = ColdWriter::new(fetcher.clone(), reserve.clone());
    let last_cold =
        liveness.accounts().keys().filter(|id| id.is_cold()).max().map_or(0, |id| id.number());
    let start = manifest.journal_start;
    let ledger = Ledger::new(
        JournalHead::new(start, segment_bytes, options.fsync),
        ColdHead::new(last_cold + 1, segment_bytes),
        liveness,
    );
    let mut state =
        State { keyspace, ledger, books: Books::new(options, manifest, directory.secret()) };

    let tail = tail::read(&directory, start, |commit| {
        let mut attempt = Attempt::default();
        let mut txn = Txn::new(&mut state, &fetcher, &mut attempt, now_ms);
        txn.replay(commit.operations, &commit.at)?;
        if writable {
            txn.relieve_memory();
            write_cold(&mut state, &mut cold)?;
        }
        fetcher.prefetch(&mut attempt.reads.hints);
        fetcher.open_segments();
        Ok(())
    })?;
    state.ledger.liveness.check(&directory)?;
    if let Some(damage) = tail.damage {
        return Err(damage);
    }
    if tail.torn {
        tracing::warn!(
            "cut the journal back to its last whole transaction: what follows {} was torn",
            tail.stopped_at
        );
    } else if tail.end != start {
        tracing::warn!(
            "recovered from an unclean stop: the journal ends in {}, and anything after that is discarded",
            tail.stopped_at
        );
    }

    let last_number = tail.end.segment_number();
    for (&id, &bytes) in files.range(start.segment()..).filter(|(id, _)| !id.is_cold()) {
        if id <= tail.end.segment() {
            state.ledger.liveness.set_journal_bytes(id, bytes);
            state.ledger.work_mut().journal_bytes += if tail.end > start { bytes } else { 0 };
        } else if writable {
            // The sync that names the next segment makes this durable before it matters.
            directory.remove(FileName::Segment(id))?;
        }
    }
    state.ledger.hot = JournalHead::new(tail.end, segment_bytes, state.books.options.fsync);
    let spares = Spares::new(
        directory.clone(),
        reserve,
        segment_bytes,
        last_number + 1,
        signals.of(Job::Space),
    );
    let shared = Arc::new(Shared {
        state: Mutex::new(state),
        journal: Journal::new(tail.end, spares, fetcher.clone()),
        background: Background::new(signals, cold, now_ms),
        directory,
        fetcher,
        clock,
        threads,
        access,
        failure: OnceLock::new(),
        stopped: Event::new(),
        congested: AtomicBool::new(false),
        progress: Event::new(),
    });
    if writable {
        jobs::measure_room(&shared)?;
    } else {
        let limit = shared.state.lock().books.options.memory_bytes / 4;
        shared.fetcher.cache.lock().set_limit(limit as usize);
    }
    Ok(shared)
}

/// Writes what a replay has spilled. On a full disk it stays in RAM.
pub(crate) fn write_cold(state: &mut State, writer: &mut ColdWriter) -> Result<()> {
    while state.ledger.cold.spilled_bytes as usize > state.books.memory.unwritten_share() / 2 {
        let batch = state.ledger.cold.peek(SegmentId(u64::MAX));
        match writer.write(&batch, 0) {
            Err(Error::DiskFull(_)) => break,
            outcome => outcome?,
        }
        state.ledger.cold.mark_written(batch.len());
    }
    Ok(())
}

/// Makes an empty segment, which gives the journal a place to start from.
pub(crate) fn start_journal(directory: &Directory, number: u32) -> Result<Position> {
    let id = SegmentId::hot(number);
    directory.with_draft(|draft| {
        let file = directory.open(draft, Mode::Create(Caching::Direct))?;
        FileHeader::new(Role::Journal, id.0, directory.secret()).write(&file)?;
        file.sync()?;
        directory.rename(draft, FileName::Segment(id))
    })?;
    Ok(Position::new(number, FIRST_OFFSET))
}

/// Reads the manifest, or makes the first one in a directory that holds no store.
pub(crate) fn open_manifest(
    directory: &Directory,
    writable: bool,
    empty: &Keyspace,
    now_ms: u64,
) -> Result<Manifest> {
    let first = SegmentId::hot(0);
    let names: Vec<FileName> = directory.list()?.into_iter().map(|(name, _)| name).collect();
    if names.contains(&FileName::Manifest) {
        if writable {
            // A killed process may have left its last rename unsynced.
            directory.sync()?;
        }
        return Manifest::read(directory);
    }
    if names
        .iter()
        .any(|name| !matches!(name, FileName::Draft(_)) && *name != FileName::Segment(first))
    {
        return Err(directory.locate(FileName::Manifest, 0).damaged("the file is missing"));
    }
    if !writable {
        return Err(Error::invalid(format!(
            "{} holds no forebay store",
            directory.disk.path().display()
        )));
    }
    names.into_iter().try_for_each(|name| directory.remove(name))?;
    let journal_start = start_journal(directory, 0)?;
    let manifest = Manifest {
        checkpoint_number: 0,
        checkpoint_bytes: 0,
        full_bytes: 0,
        journal_start,
        time_ms: now_ms,
        spaces: empty.map,
    };
    manifest.publish(directory).map(|()| manifest)
}

/// Checks that every segment with live records exists, syncs the journal so that what a replay
/// reads stays true, and removes the files that nothing refers to. Returns the segments' lengths.
pub(crate) fn survey_files(
    directory: &Directory,
    manifest: &Manifest,
    liveness: &mut Liveness,
    writable: bool,
) -> Result<BTreeMap<SegmentId, u64>> {
    let (mut segments, mut unwanted) = (BTreeMap::new(), Vec::new());
    for (name, bytes) in directory.list()? {
        match name {
            FileName::Segment(id) if !id.is_cold() && id >= manifest.journal_start.segment() => {
                segments.insert(id, bytes);
                if writable {
                    directory.open(name, Mode::Write(Caching::Direct))?.sync()?;
                }
            }
            FileName::Segment(id) if liveness.accounts().contains_key(&id) => {
                _ = segments.insert(id, bytes)
            }
            FileName::Checkpoint(number) if number == manifest.checkpoint_number => {}
            FileName::Manifest | FileName::Reserve => {}
            _ => unwanted.push(name),
        }
    }
    if let Some((&id, _)) = liveness
        .accounts()
        .iter()
        .find(|(id, account)| account.live_slots > 0 && !segments.contains_key(id))
    {
        return Err(directory.locate(FileName::Segment(id), 0).damaged("the file is missing"));
    }
    segments.iter().for_each(|(&id, &bytes)| liveness.set_file_bytes(id, bytes));
    unwanted.into_iter().filter(|_| writable).try_for_each(|name| directory.remove(name))?;
    Ok(segments)
}
