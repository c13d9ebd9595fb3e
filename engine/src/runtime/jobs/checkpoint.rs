//! Decides when to take a checkpoint, and takes it in steps.
//!
//! The order is what makes it safe: the journal, the cold segments and the checkpoint file are
//! all synced before the manifest names them, and nothing is freed before that.

use std::sync::atomic::Ordering;

use super::reclaim::{Garbage, Need, Reclaimer};
use super::{Job, cold};
use crate::checkpoint::{CheckpointWriter, Manifest};
use crate::error::{Error, Result};
use crate::runtime::Shared;
use crate::segment::{FileName, Ledger, Work, count};
use crate::txn::{Attempt, Books, State, Txn};

/// A checkpoint is due once a replay would take about this long.
const REPLAY_NANOS: u64 = 250_000_000;
/// ... or once it would have to write this many segments' worth, which the disk's reserve covers.
const DIRTY_SEGMENTS: u64 = 2;
/// Writers wait while this many checkpoints' worth of work is outstanding.
pub(super) const DEBT_MAX: u64 = 3;
const SLOTS_PER_STEP: usize = 64;
const WRITE_BYTES: usize = 256 << 10;
/// How long dead space may wait for a checkpoint while there is little of it.
const PATIENCE_MS: u64 = 1000;
const PROMPT_SEGMENTS: u64 = 4;
const SEGMENTS_PER_RELUCTANCE: u64 = 1024;

/// How many times over a checkpoint is due. Loading a large checkpoint takes long anyway, so the
/// journal after one may be longer too.
#[inline]
pub(super) fn debt(ledger: &Ledger, books: &Books) -> u64 {
    let (work, full_bytes) = (ledger.work().since(books.checkpointed), books.manifest.full_bytes);
    // Each full segment of journal must be given back before the next is filled.
    if work.journal_bytes >= ledger.hot.segment_bytes && books.room.is_critical(ledger) {
        return DEBT_MAX;
    }
    let dirty_limit = (DIRTY_SEGMENTS * ledger.hot.segment_bytes).max(full_bytes);
    (work.replay_nanos / REPLAY_NANOS.max(2 * full_bytes)).max(work.dirty_bytes / dirty_limit)
}

struct Run {
    writer: CheckpointWriter,
    manifest: Manifest,
    work: Work,
    garbage: Garbage,
    captured: bool,
    /// Changes that a full disk has held up.
    unwritten: Vec<u8>,
    request: u64,
}

#[derive(Default)]
pub(super) struct Checkpointer {
    run: Option<Run>,
    /// How long the last one took.
    last_took_ms: u64,
}

impl Checkpointer {
    /// Says whether it did anything. After a full disk it goes on where it stopped.
    pub fn step(&mut self, shared: &Shared, reclaimer: &mut Reclaimer) -> Result<bool> {
        let request = shared.background.requests.load(Ordering::SeqCst);
        let stepped = self.advance(shared, reclaimer, request);
        if let Err(error) = &stepped {
            shared.background.starved.store(true, Ordering::Relaxed);
            answer(shared, request, Err(error.clone()));
        }
        match stepped {
            // Freeing space is then what helps.
            Err(Error::DiskFull(_)) => {
                shared.journal.spares.shed(0)?;
                drop(shared.lock());
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn advance(
        &mut self,
        shared: &Shared,
        reclaimer: &mut Reclaimer,
        request: u64,
    ) -> Result<bool> {
        let Some(run) = &mut self.run else {
            if request > shared.background.answered.lock().0
                || is_due(shared, reclaimer, self.last_took_ms)
            {
                self.run = Some(begin(shared, reclaimer, request)?);
            }
            return Ok(self.run.is_some());
        };
        if !run.captured {
            return run.capture(shared).map(|()| true);
        }
        run.publish(shared)?;
        let Some(Run { manifest, work, garbage, request, .. }) = self.run.take() else {
            return Ok(true);
        };
        shared.background.starved.store(false, Ordering::Relaxed);
        shared.background.checkpointing.store(false, Ordering::Relaxed);
        let number = manifest.checkpoint_number;
        self.last_took_ms = (shared.clock)().saturating_sub(manifest.time_ms);
        let old = shared.lock().between(&mut Attempt::default(), |txn| {
            (txn.books.checkpointed, txn.books.capture) = (work, None);
            std::mem::replace(&mut txn.books.manifest, manifest)
        });
        if old.checkpoint_number != number {
            shared.directory.remove(FileName::Checkpoint(old.checkpoint_number))?;
        }
        count(&shared.directory.counters.checkpoints, 1);
        if !shared.state.lock().books.is_importing {
            reclaimer.accept(garbage);
        }
        reclaimer.free(shared)?;
        answer(shared, request, Ok(()));
        Ok(true)
    }
}

fn answer(shared: &Shared, request: u64, outcome: Result<()>) {
    let mut answered = shared.background.answered.lock();
    if request > answered.0 {
        *answered = (request, outcome);
        shared.background.answers.notify(usize::MAX);
    }
}

/// Whether the checkpoint file is mostly keys that have gone. A key takes no more there than in RAM.
fn is_bloated(state: &State) -> bool {
    let needed = state.keyspace.heap_bytes() + state.ledger.liveness.encoded_bytes();
    state.books.manifest.checkpoint_bytes > 3 * needed as u64 + state.ledger.hot.segment_bytes / 2
}

fn is_due(shared: &Shared, reclaimer: &Reclaimer, last_took_ms: u64) -> bool {
    let state = shared.state.lock();
    let (ledger, books) = (&state.ledger, &state.books);
    let debt = debt(ledger, books);
    let rested_ms = (shared.clock)().abs_diff(books.manifest.time_ms + last_took_ms);
    // Compaction shares this thread, and gets its turn even if checkpoints are always due.
    if reclaimer.is_compacting() && debt <= 1 && rested_ms < last_took_ms {
        return false;
    }
    // Each checkpoint may leave a small cold segment, so a store with many takes fewer.
    let reluctance = 1 + ledger.liveness.accounts().len() as u64 / SEGMENTS_PER_RELUCTANCE;
    let need = Need::of(&books.room, ledger);
    let prompt_segments = if need == Need::Ordinary { PROMPT_SEGMENTS * reluctance } else { 1 };
    let dead_bytes = reclaimer.dead_bytes(ledger);
    let would_free = || {
        dead_bytes > 0 || is_bloated(&state) || !reclaimer.choose_sparse(ledger, need).is_empty()
    };
    // Dead files are wanted soon if the journal can reuse them. A drain alone is left in peace.
    let is_writing =
        ledger.work().since(books.checkpointed).journal_bytes >= ledger.hot.segment_bytes;
    debt >= 1
        || dead_bytes >= prompt_segments * ledger.hot.segment_bytes
            && (is_writing || need != Need::Ordinary)
        || rested_ms >= PATIENCE_MS * reluctance && would_free()
}

fn begin(shared: &Shared, reclaimer: &Reclaimer, request: u64) -> Result<Run> {
    let (last, segment_bytes, is_bloated) = {
        let state = shared.state.lock();
        (state.books.manifest.clone(), state.ledger.hot.segment_bytes, is_bloated(&state))
    };
    let may_extend = last.checkpoint_number > 0
        && !is_bloated
        && last.checkpoint_bytes < 2 * last.full_bytes + segment_bytes / 4;
    let resumed =
        if may_extend { CheckpointWriter::resume(&shared.directory, &last)? } else { None };
    let full = resumed.is_none();
    let create = || CheckpointWriter::create(&shared.directory, last.checkpoint_number + 1);
    let writer = resumed.map_or_else(|| shared.journal.spares.reserve.spend_on(create), Ok)?;
    shared.background.checkpointing.store(true, Ordering::Relaxed);

    let cut = |txn: &mut Txn| {
        let ledger = &mut *txn.pager.ledger;
        let journal_start = ledger.hot.seal(shared.journal.synced(), true, &mut ledger.liveness);
        let need = Need::of(&txn.books.room, ledger);
        ledger.cold.roll();
        let garbage = reclaimer.collect(ledger, std::mem::take(&mut txn.books.pin), need);
        let work = ledger.work();
        txn.begin_capture(full);
        let manifest = Manifest {
            checkpoint_number: writer.number,
            full_bytes: if full { 0 } else { last.full_bytes },
            journal_start,
            time_ms: txn.now_ms(),
            spaces: txn.keyspace.map,
            checkpoint_bytes: 0,
        };
        (manifest, work, garbage)
    };
    let (manifest, work, garbage) = shared.lock().between(&mut Attempt::default(), cut);
    shared.background.wake(Job::Journal);
    Ok(Run { writer, manifest, work, garbage, captured: false, unwritten: Vec::new(), request })
}

impl Run {
    fn capture(&mut self, shared: &Shared) -> Result<()> {
        if self.unwritten.len() >= WRITE_BYTES {
            shared.journal.spares.reserve.spend_on(|| self.writer.append(&self.unwritten))?;
            self.unwritten.clear();
        }
        shared.lock().between(&mut Attempt::default(), |txn| {
            self.captured = txn.capture_some(SLOTS_PER_STEP);
            txn.books
                .capture
                .iter_mut()
                .for_each(|capture| self.unwritten.append(&mut capture.changes.bytes));
        });
        // A lock that is taken again at once would starve the clients.
        std::thread::yield_now();
        Ok(())
    }

    fn publish(&mut self, shared: &Shared) -> Result<()> {
        let reserve = &shared.journal.spares.reserve;
        let cold_limit = shared.state.lock().ledger.cold.roll();
        cold::finish_before(shared, cold_limit)?;
        if self.manifest.checkpoint_bytes == 0 {
            self.manifest.checkpoint_bytes =
                reserve.spend_on(|| self.writer.finish(&self.unwritten, &self.manifest))?;
        }
        if self.manifest.full_bytes == 0 {
            self.manifest.full_bytes = self.manifest.checkpoint_bytes;
        }
        if shared.journal.synced() < self.manifest.journal_start {
            shared.flush(true)?;
        }
        shared.check()?;
        reserve.spend_on(|| self.manifest.publish(&shared.directory))
    }
}
