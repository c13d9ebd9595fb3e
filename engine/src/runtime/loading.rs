//! Keeps a store within its memory and its disk while it is opened, when there are no threads to do that yet.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::Unloaded;
use crate::error::{Error, Result};
use crate::keyspace::{Flags, Slot, TagSorter, Tagged, index};
use crate::segment::write::{ColdWriter, Compaction};
use crate::segment::{Directory, Fetcher, FileName, SegmentId};
use crate::tuning::memory::{SORT_RUN, SORT_RUNS_HELD};
use crate::txn::{BulkLoad, Outlet, State};

/// Writes what is spilled while a checkpoint is loaded and the journal is replayed.
pub(crate) struct Loader {
    writer: Mutex<ColdWriter>,
    directory: Arc<Directory>,
    on_failure: OnFailure,
}

/// What a [`Loader`] does about chunks that it cannot write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnFailure {
    /// If the disk is full they wait in RAM, for the cold writer's thread. Other errors end the work.
    Wait,
    /// They stay in RAM, and nothing more is spilled.
    StopSpilling,
}

impl Loader {
    pub fn new(writer: ColdWriter, directory: Arc<Directory>, on_failure: OnFailure) -> Self {
        Self { writer: Mutex::new(writer), directory, on_failure }
    }

    pub fn writer(&mut self) -> &mut ColdWriter {
        self.writer.get_mut()
    }

    pub fn into_writer(self) -> ColdWriter {
        self.writer.into_inner()
    }

    /// Loads more keys than fit: sorts them, and moves them to the indexes in that order. Those for
    /// which the disk has no room stay in RAM.
    pub fn load_keys(&self, state: &mut State, mut unloaded: Unloaded) -> Result<()> {
        tracing::info!("the checkpoint holds more keys than fit in memory: moving them to disk");
        let budget = state.options.memory_bytes;
        let mut keys = TagSorter::new(&self.directory, budget);
        let sorted = unloaded.for_each(|table, key, flags| {
            let (tag, contents) =
                (&index::key_tag(key.key()), key.after_name().unwrap_or_default());
            keys.add(Tagged { table, tag, flags: flags.bits(), contents })
        });
        if !self.has_written(state, sorted)? {
            // In their old slots they need no full checkpoint, for which there is no room either.
            drop(keys);
            return unloaded.load_all(&mut state.dataset.keyspace);
        }
        state.checkpoint.is_renumbered = true;
        state.memory.set_budget(budget - (SORT_RUNS_HELD * SORT_RUN.of(budget as usize)) as u64);
        let (mut load, mut has_room) = (BulkLoad::begin(state), true);
        keys.for_each(|Tagged { table, tag, flags, contents }| {
            let key = Slot::join(index::name_in(tag).unwrap_or_default(), contents);
            let flags = Flags::from_bits_retain(flags);
            has_room &=
                state.may_write() && !state.memory.is_backlogged(state.dataset.backlog_bytes());
            if has_room {
                load.store(state, table, (key, flags), self)?;
                let collected = load.collect(state);
                has_room = self.has_written(state, collected)?;
            } else {
                // The sorter's file holds the room that a checkpoint will need for these.
                state.dataset.keyspace.add(table, key, flags);
            }
            Ok(())
        })?;
        load.finish(state, self)?;
        state.memory.set_budget(budget);
        Ok(())
    }

    /// Frees what this start has written and then replaced, which is in the cold segments from
    /// `first` on. No checkpoint refers to those, so none has to be taken first. It looks whenever
    /// a file has been finished, and only between transactions.
    pub fn reclaim(&self, state: &mut State, fetcher: &Fetcher, first: SegmentId) -> Result<()> {
        let mut writer = self.writer.lock();
        let Some(&(last, _)) = writer.finished.last() else { return Ok(()) };
        let liveness = &mut state.dataset.ledger.liveness;
        writer.account_finished(liveness);
        let own = liveness.accounts().range(first..).take_while(|(id, _)| **id <= last);
        let sparse = own.filter(|(id, it)| id.is_cold() && it.live_bytes < it.held_bytes / 2);
        for (id, account) in Vec::from_iter(sparse.map(|(&id, it)| (id, it.clone()))) {
            if account.live_slots == 0 {
                liveness.replace(id, None);
                self.directory.remove(FileName::Segment(id))?;
                fetcher.handles.close(id);
                continue;
            }
            // The original is untouched by a failure, and the reclaimer will come to it.
            let Ok(mut compaction) = Compaction::begin(fetcher, id, account) else { break };
            match std::iter::repeat_with(|| compaction.step(fetcher, 0)).find_map(Result::transpose)
            {
                Some(Ok(it)) => liveness.set_compacted(id, it.file_bytes, it.held_bytes),
                _ => return compaction.abandon(fetcher),
            }
        }
        Ok(())
    }

    /// Says whether a write succeeded, unless its failure ends the work.
    fn has_written(&self, state: &mut State, outcome: Result<()>) -> Result<bool> {
        match outcome {
            Ok(()) => return Ok(true),
            Err(error @ Error::Damaged(_)) => return Err(error),
            Err(error) if self.on_failure == OnFailure::StopSpilling => {
                tracing::warn!("keeping all keys in memory, for lack of a place on disk: {error}");
                state.set_read_only();
            }
            Err(Error::DiskFull(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(false)
    }
}

impl Outlet for Loader {
    fn drain(&self, state: &mut State) -> Result<()> {
        while state.may_write() && state.dataset.ledger.cold.spilled_bytes > 0 {
            let head = &state.dataset.ledger.cold;
            let batch = head.peek(head.end());
            let written = self.writer.lock().write(&batch, 0);
            if !self.has_written(state, written)? {
                break;
            }
            state.dataset.ledger.cold.mark_written(batch.len());
        }
        Ok(())
    }

    /// What evictions leave dead of older chunks is freed only by a checkpoint, so they must not take
    /// its room.
    fn has_room_to_evict(&self, state: &State) -> Result<bool> {
        let checkpoint_bytes =
            state.checkpoint.manifest.checkpoint_bytes + state.unsaved_work().dirty_bytes;
        let kept_bytes = checkpoint_bytes.min(state.dataset.keyspace.heap_bytes() as u64)
            + state.dataset.backlog_bytes() as u64;
        Ok(self.on_failure == OnFailure::StopSpilling
            || self.directory.space()?.free_bytes > kept_bytes)
    }
}
