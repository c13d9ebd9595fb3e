//! Decides when to take a checkpoint, and takes it in steps.
//!
//! The order is what makes it safe: the journal is committed and synced, and the cold segments and
//! the checkpoint file are synced, before the manifest names them. Nothing is freed before that.
//!
//! One is taken when a replay of the journal would become slow, when many small elements are
//! unsaved, or when it would free disk space. Writers that get ahead of checkpoints have their
//! replies held back, which is what bounds the time of a restart.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cold;
use super::reclaim::{self, Garbage, Reclaimer};
use crate::budget::DiskPressure;
use crate::checkpoint::{Basis, CheckpointWriter, LastCheckpoint, Manifest, Work};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::segment::{FileName, count};
use crate::tuning::checkpoint::{DEAD_SEGMENTS, REST, SLOTS_PER_STEP, WRITE_BYTES};
use crate::txn::{Logging, State};

/// How many times over a checkpoint is due.
#[inline]
pub(super) fn debt(state: &State) -> u64 {
    state.checkpoint.debt(state.work(), state.journal.segment_bytes())
}

#[inline]
fn has_filled_a_segment(state: &State) -> bool {
    state.unsaved_work().journal_bytes >= state.journal.segment_bytes()
}

/// Whether the checkpoint file is mostly keys that have gone. A key takes no more there than in RAM.
fn is_bloated(state: &State) -> bool {
    let dataset = &state.dataset;
    let needed = dataset.keyspace.heap_bytes() + dataset.ledger.liveness.encoded_bytes();
    state.checkpoint.manifest.checkpoint_bytes
        > 3 * needed as u64 + state.journal.segment_bytes() / 2
}

/// A checkpoint in progress.
struct Run {
    writer: CheckpointWriter,
    manifest: Manifest,
    work: Work,
    garbage: Garbage,
    basis: Basis,
    is_captured: bool,
    /// Captured changes that are not in the file yet.
    unwritten: Vec<u8>,
    /// The latest request that it answers.
    request: u64,
    began: Duration,
}

pub(super) struct Checkpointer {
    run: Option<Run>,
    /// When the last one ended, and how long it took.
    last_ended: Duration,
    last_took: Duration,
}

impl Checkpointer {
    pub fn new(now: Duration) -> Self {
        Self { run: None, last_ended: now, last_took: Duration::ZERO }
    }

    /// What the checkpoint in progress will make unnecessary.
    pub fn garbage(&mut self) -> Option<&mut Garbage> {
        self.run.as_mut().map(|run| &mut run.garbage)
    }

    /// Says whether it did anything. After a full disk it goes on where it stopped.
    pub fn step(&mut self, runtime: &Runtime, reclaimer: &mut Reclaimer) -> Result<bool> {
        let request = runtime.jobs.requests.latest();
        let stepped = self.advance(runtime, reclaimer, request);
        if let Err(error) = &stepped {
            runtime.jobs.lacks_space.store(true, Ordering::Relaxed);
            runtime.answer_checkpoint(request, Err(error.clone()));
        }
        match stepped {
            // Saying that nothing was done gives the turn to the reclaimer, which may make room.
            Err(Error::DiskFull(_)) => {
                runtime.journal.spares.drop_recycled(0)?;
                runtime.review(&mut runtime.state());
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn advance(
        &mut self,
        runtime: &Runtime,
        reclaimer: &mut Reclaimer,
        request: u64,
    ) -> Result<bool> {
        let Some(run) = &mut self.run else {
            if !runtime.jobs.requests.is_answered(request) || self.is_due(runtime, reclaimer) {
                self.run = Some(Run::begin(runtime, reclaimer, request)?);
            }
            return Ok(self.run.is_some());
        };
        if !run.is_captured {
            return run.capture(runtime).map(|()| true);
        }
        if !run.publish(runtime)? {
            return Ok(false);
        }
        self.run.take().map_or(Ok(()), |run| self.finish(run, runtime, reclaimer))?;
        Ok(true)
    }

    /// Frees what a published checkpoint has made unnecessary.
    fn finish(&mut self, run: Run, runtime: &Runtime, reclaimer: &mut Reclaimer) -> Result<()> {
        let Run { manifest, work, garbage, basis, request, began, .. } = run;
        runtime.jobs.lacks_space.store(false, Ordering::Relaxed);
        runtime.jobs.is_checkpointing.store(false, Ordering::Relaxed);
        self.last_ended = runtime.clock.monotonic();
        self.last_took = self.last_ended - began;
        let number = manifest.checkpoint_number;
        let (old, logging) = runtime.update(|state| {
            let copied_bytes = state.dataset.end_capture();
            state.memory.note_capture(copied_bytes as usize);
            if let Some((log, published)) = runtime.journal.log().zip(manifest.log.as_ref()) {
                log.note_checkpoint(published);
            }
            state.review_log();
            let new = LastCheckpoint { manifest, work, is_renumbered: false, basis: Some(basis) };
            let old = std::mem::replace(&mut state.checkpoint, new);
            (old.manifest, state.logging())
        });
        if old.checkpoint_number != number {
            runtime.journal.spares.reserve.discard(FileName::Checkpoint(old.checkpoint_number))?;
        }
        runtime.jobs.gauge.next_checkpoint_bytes.store(0, Ordering::Relaxed);
        count(&runtime.directory.counters.checkpoints, 1);
        // An import shares its segments with the store that it will replace.
        if logging != Logging::Values {
            reclaimer.accept(garbage);
        }
        reclaimer.free(runtime)?;
        runtime.answer_checkpoint(request, Ok(()));
        Ok(())
    }

    fn is_due(&self, runtime: &Runtime, reclaimer: &Reclaimer) -> bool {
        let mut state = runtime.state();
        state.review_log();
        let (debt, rested) = (debt(&state), runtime.clock.monotonic() - self.last_ended);
        // Compaction shares this thread. It gets as much time as the last checkpoint took, or
        // checkpoints that are always due would starve it.
        if reclaimer.is_compacting() && debt <= 1 && rested < self.last_took {
            return false;
        }
        let (dead_bytes, segment_bytes) =
            (reclaim::dead_bytes(&state), state.journal.segment_bytes());
        let is_space_wanted = match state.disk_pressure() {
            // Dead files are wanted at once only if the journal is about to reuse them. While a
            // queue is just being drained, a checkpoint's syncs would slow the pops for nothing.
            DiskPressure::Ordinary => {
                dead_bytes >= DEAD_SEGMENTS * segment_bytes && has_filled_a_segment(&state)
            }
            _ => dead_bytes >= segment_bytes,
        };
        let would_free =
            || dead_bytes > 0 || is_bloated(&state) || !reclaimer.choose_sparse(&state).is_empty();
        debt >= 1 || is_space_wanted || rested >= REST && would_free()
    }
}

impl Run {
    fn begin(runtime: &Runtime, reclaimer: &Reclaimer, request: u64) -> Result<Self> {
        let (directory, reserve) = (&runtime.directory, &runtime.journal.spares.reserve);
        let (last, segment_bytes, wants_full) = {
            let state = runtime.state();
            (
                state.checkpoint.manifest.clone(),
                state.journal.segment_bytes(),
                state.checkpoint.is_renumbered
                    || is_bloated(&state)
                    || state.disk.wants_full_checkpoint(state.work()),
            )
        };
        // Changes are appended to the last file until it has about doubled.
        let may_extend = last.checkpoint_number > 0
            && !wants_full
            && last.checkpoint_bytes < 2 * last.full_bytes + segment_bytes / 4;
        let resumed = if may_extend { CheckpointWriter::resume(directory, &last)? } else { None };
        let full = resumed.is_none();
        let create = || CheckpointWriter::create(directory, last.checkpoint_number + 1);
        let writer = resumed.map_or_else(|| reserve.spend_on(create), Ok)?;
        runtime.jobs.is_checkpointing.store(true, Ordering::Relaxed);

        Ok(runtime.update(|state| {
            let journal_start = runtime.seal_batch(state);
            state.review_log();
            cold::seal(state);
            let garbage = reclaimer.collect(state);
            let log = state.journal.member().map(|member| member.outline());
            let basis = Basis::new(&state.dataset.ledger, directory);
            state.dataset.begin_capture(full);
            let manifest = Manifest {
                checkpoint_number: writer.number,
                full_bytes: if full { 0 } else { last.full_bytes },
                journal_start,
                time_ms: runtime.clock.unix_ms(),
                spaces: state.dataset.keyspace.map,
                checkpoint_bytes: 0,
                log,
            };
            let (work, began, unwritten) = (state.work(), runtime.clock.monotonic(), Vec::new());
            Self {
                writer,
                manifest,
                work,
                garbage,
                basis,
                is_captured: false,
                unwritten,
                request,
                began,
            }
        }))
    }

    fn capture(&mut self, runtime: &Runtime) -> Result<()> {
        if self.unwritten.len() >= WRITE_BYTES {
            runtime.journal.spares.reserve.spend_on(|| self.writer.append(&self.unwritten))?;
            let written = &runtime.jobs.gauge.next_checkpoint_bytes;
            written.fetch_add(self.unwritten.len() as u64, Ordering::Relaxed);
            self.unwritten.clear();
        }
        self.is_captured = runtime
            .update(|state| state.dataset.advance_capture(SLOTS_PER_STEP, &mut self.unwritten))?;
        // A lock that is taken again at once would starve the clients.
        std::thread::yield_now();
        Ok(())
    }

    /// False while some of the transactions that it holds are not committed. It can be repeated.
    fn publish(&mut self, runtime: &Runtime) -> Result<bool> {
        let (journal, reserve) = (&runtime.journal, &runtime.journal.spares.reserve);
        if self.manifest.checkpoint_bytes == 0 {
            self.basis.add_written(&runtime.state().dataset.ledger);
            cold::sync(runtime)?;
            self.manifest.checkpoint_bytes =
                reserve.spend_on(|| self.writer.finish(&self.unwritten, &self.manifest))?;
        }
        if self.manifest.full_bytes == 0 {
            self.manifest.full_bytes = self.manifest.checkpoint_bytes;
        }
        if journal.synced() < self.manifest.journal_start {
            runtime.flush(true)?;
        }
        // The flag is set before the look, so that a commit in between wakes this job.
        runtime.jobs.awaits_commit.store(true, Ordering::SeqCst);
        if journal.committed() < self.manifest.journal_start {
            return Ok(false);
        }
        runtime.jobs.awaits_commit.store(false, Ordering::SeqCst);
        runtime.health().check()?;
        reserve.spend_on(|| self.manifest.publish(&runtime.directory)).map(|()| true)
    }
}
