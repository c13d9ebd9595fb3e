//! Opens a store: loads its checkpoint, replays the journal after it, and clears away what a
//! crash left behind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use event_listener::Event;
use parking_lot::Mutex;

use super::carry_over::CarryOver;
use super::jobs::{Job, Jobs, Schedule, segment_bytes};
use super::loading::{Loader, OnFailure};
use super::membership::{ensure_single, join};
use super::{Environment, Runtime, StateLock};
use crate::budget::MemoryBudget;
use crate::checkpoint::{self, Manifest};
use crate::error::{Error, Result};
use crate::io::{Access, Caching, Mode};
use crate::journal::log::Copies;
use crate::journal::{Journal, Position, Spares, tail};
use crate::keyspace::Keyspace;
use crate::options::Options;
use crate::segment::format::{FIRST_OFFSET, FileHeader, Role};
use crate::segment::liveness::Liveness;
use crate::segment::write::{ColdWriter, Reserve};
use crate::segment::{Directory, Fetcher, FileName, SegmentId};
use crate::tuning::task::RUNNING_MAX;
use crate::txn::{Attempt, Logging, Outlet, State, Store};

type Lengths = BTreeMap<SegmentId, u64>;

/// Why a store is opened.
pub(crate) enum Purpose {
    /// To serve as a single node.
    Single,
    /// The same for a moment, by a replica that is in no group yet.
    Settle,
    /// To follow a group's leader, with the event that tells of changes to the log. Nothing is
    /// replayed before the group says that it is committed.
    Follow(Arc<Event>, Option<Copies>, CarryOver),
}

pub(crate) fn recover(environment: Environment, options: Options) -> Result<Arc<Runtime>> {
    recover_for(Purpose::Single, environment, options)
}

pub(crate) fn recover_for(
    purpose: Purpose,
    environment: Environment,
    options: Options,
) -> Result<Arc<Runtime>> {
    let Environment { disk, clock, seed, threads, access } = environment;
    let directory = Arc::new(Directory::new(disk, seed));
    let (writable, now_ms) = (access == Access::ReadWrite, clock.unix_ms());
    let (threads, segment_bytes) = (threads && writable, segment_bytes(&directory, &options)?);

    let is_single = matches!(purpose, Purpose::Single);
    if is_single {
        ensure_single(&directory, access)?;
    }
    let mut keyspace = Keyspace::new((directory.secret(), directory.secret()));
    let manifest = open_manifest(&directory, writable, &keyspace, now_ms)?;
    let mut liveness = Liveness::default();
    let bytes_max = MemoryBudget::new(options.memory_bytes).loading_share();
    let unloaded =
        checkpoint::load_within(&directory, &manifest, &mut keyspace, &mut liveness, bytes_max)?;
    let (group, carry_over) = match purpose {
        Purpose::Follow(changed, copies, carry_over) => (Some((changed, copies)), carry_over),
        Purpose::Single | Purpose::Settle => (None, CarryOver::default()),
    };
    let (files, unwanted) = check_files(&directory, &manifest, &mut liveness, writable)?;
    let mut dead = Vec::new();
    for (name, bytes) in unwanted.into_iter().filter(|_| writable) {
        match name {
            FileName::Segment(id) if carry_over.has_readers() => dead.push((id, bytes)),
            _ => directory.remove(name)?,
        }
    }

    let schedule = Schedule::default();
    let opener = threads.then(|| schedule.signal(Job::Opener));
    let fetcher = Arc::new(Fetcher::with_pins(directory.clone(), opener, carry_over.segment_pins));
    let reserve = Arc::new(match writable {
        true => Reserve::take_over(directory.clone())?,
        false => Reserve::new(directory.clone()),
    });
    // A store that is open read-only spills only if its disk has temporary files to offer.
    let on_failure = if writable { OnFailure::Wait } else { OnFailure::StopSpilling };
    let mut loader = Loader::new(
        ColdWriter::new(fetcher.clone(), reserve.clone()),
        directory.clone(),
        on_failure,
    );
    let first_cold =
        SegmentId::cold_after(liveness.accounts().keys().chain(dead.iter().map(|it| &it.0)));
    let loaded = (manifest, keyspace, liveness);
    let mut state = State::new(options, segment_bytes, fetcher.clone(), loaded, first_cold);
    if writable {
        let ledger = &mut state.dataset.ledger;
        loader.writer().resume(ledger.cold.resume(&directory, &mut ledger.liveness));
    }
    state.dataset.ledger.unfreed_bytes += dead.iter().map(|(_, bytes)| bytes).sum::<u64>();
    let group = group.map(|(changed, copies)| (changed, copies, carry_over.unmended));
    let log = group.map(|group| join(&mut state, &directory, &files, group)).transpose()?;
    unloaded.map_or(Ok(()), |keys| loader.load_keys(&mut state, keys))?;
    let needs_checkpoint = writable && state.checkpoint.is_renumbered;
    let end = match &log {
        Some(log) => log.tip().end,
        None => {
            let end =
                replay(&mut state, &fetcher, &loader, writable.then_some(first_cold), now_ms)?;
            resume_journal(&mut state, &directory, &files, end, writable).map(|()| end)?
        }
    };
    let is_serving = log.is_none();
    if is_serving {
        state.begin_serving(now_ms);
    }
    if writable && is_serving {
        state.set_logging(Logging::All);
    } else if !writable {
        loader.drain(&mut state)?;
        state.set_read_only();
    }
    let (next_number, taken) = (end.segment_number() + 1, schedule.signal(Job::Space));
    let spares = Spares::new(directory.clone(), reserve, segment_bytes, next_number, taken);
    let runtime = Arc::new(Runtime {
        state: StateLock::new(state),
        journal: match log {
            Some(log) => Journal::of_member(log, spares, fetcher.clone())?,
            None => Journal::new(end, spares, fetcher.clone()),
        },
        gathering: Mutex::default(),
        jobs: Jobs::new(schedule, loader.into_writer(), clock.monotonic()),
        directory,
        fetcher,
        clock,
        threads,
        access,
        is_congested: AtomicBool::new(false),
        lacks_room: AtomicBool::new(false),
        task_turns: Arc::new(async_lock::Semaphore::new(RUNNING_MAX)),
        withholds_commits: AtomicBool::new(false),
        is_serving: AtomicBool::new(is_serving),
        is_lock_borrowed: !is_single,
    });
    runtime.inherit_pins(carry_over.snapshot_pins, dead);
    if writable {
        runtime.measure_disk()?;
    }
    if needs_checkpoint {
        // It spares the next start from moving the same keys to disk again.
        runtime.request_checkpoint();
    }
    Ok(runtime)
}

/// Applies the journal that follows the checkpoint, and returns its end. The cold segments from
/// `first_own` on are this start's, and may be freed by it.
fn replay(
    state: &mut State,
    fetcher: &Arc<Fetcher>,
    outlet: &Loader,
    first_own: Option<SegmentId>,
    now_ms: u64,
) -> Result<Position> {
    let start = state.checkpoint.manifest.journal_start;
    let tail = tail::read(&fetcher.directory, start, |commit| {
        let mut attempt = Attempt::default();
        Store::new(state, fetcher, &mut attempt, now_ms, Some(outlet))
            .replay(commit.operations, &commit.at)?;
        state.make_room(&[], outlet)?;
        first_own.map_or(Ok(()), |first| outlet.reclaim(state, fetcher, first))?;
        fetcher.prefetch(&mut attempt.reads.hints);
        fetcher.open_segments();
        Ok(())
    })?;
    state.dataset.ledger.liveness.check(&fetcher.directory)?;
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
    Ok(tail.end)
}

/// Accounts for the journal's files up to `end`, and removes those after it.
fn resume_journal(
    state: &mut State,
    directory: &Directory,
    files: &Lengths,
    end: Position,
    writable: bool,
) -> Result<()> {
    let (start, mut replayed_bytes) = (state.checkpoint.manifest.journal_start, 0);
    for (&id, &bytes) in files.range(start.segment()..).filter(|(id, _)| !id.is_cold()) {
        if id <= end.segment() {
            state.dataset.ledger.liveness.set_journal_bytes(id, bytes);
            replayed_bytes += if end > start { bytes } else { 0 };
        } else if writable {
            // The removal needs no sync of its own: the directory is synced for the next segment,
            // before anything is written that the old file could be taken to continue.
            directory.remove(FileName::Segment(id))?;
        }
    }
    state.journal.resume(end, replayed_bytes);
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

/// Whether a crash while a store is being made can leave this file without a manifest.
pub(crate) fn precedes_first_manifest(name: FileName) -> bool {
    matches!(name, FileName::Draft(_)) || name == FileName::Segment(SegmentId::hot(0))
}

/// Reads the manifest, or makes the first one in a directory that holds no store.
pub(crate) fn open_manifest(
    directory: &Directory,
    writable: bool,
    empty: &Keyspace,
    now_ms: u64,
) -> Result<Manifest> {
    let names: Vec<FileName> = directory.list()?.into_iter().map(|(name, _)| name).collect();
    if names.contains(&FileName::Manifest) {
        if writable {
            // A killed process may have left its last rename unsynced.
            directory.sync()?;
        }
        return Manifest::read(directory);
    }
    if !names.iter().copied().all(precedes_first_manifest) {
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
    let manifest = Manifest { journal_start, ..Manifest::first(now_ms, empty.map) };
    manifest.publish(directory).map(|()| manifest)
}

/// Checks that every segment with live records exists, and syncs the journal so that what a replay
/// reads stays true. Returns the lengths of the segments, and of the files that nothing refers to.
fn check_files(
    directory: &Directory,
    manifest: &Manifest,
    liveness: &mut Liveness,
    writable: bool,
) -> Result<(Lengths, Vec<(FileName, u64)>)> {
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
            FileName::Manifest | FileName::Reserve | FileName::Identity | FileName::Plan => {}
            _ => unwanted.push((name, bytes)),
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
    Ok((segments, unwanted))
}
