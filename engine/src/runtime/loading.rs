//! Keeps a store within its memory while it is opened, when there are no threads to do that yet.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::checkpoint::{Buckets, Unloaded};
use crate::error::{Error, Result};
use crate::keyspace::Slot;
use crate::options::Options;
use crate::segment::write::ColdWriter;
use crate::segment::{Fetcher, Pager, Reader, Reads};
use crate::txn::{Outlet, State};

/// Writes what is spilled while a checkpoint is loaded and the journal is replayed.
pub(crate) struct Loader {
    writer: Mutex<ColdWriter>,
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
    pub fn new(writer: ColdWriter, on_failure: OnFailure) -> Self {
        Self { writer: Mutex::new(writer), on_failure }
    }

    pub fn writer(&mut self) -> &mut ColdWriter {
        self.writer.get_mut()
    }

    pub fn into_writer(self) -> ColdWriter {
        self.writer.into_inner()
    }

    /// Loads more keys than fit, and moves them to disk as they come. They take the lowest free
    /// slots, so that the tables stay as small as the budget.
    pub fn load_keys(
        &self,
        state: &mut State,
        fetcher: &Arc<Fetcher>,
        keys: Unloaded,
    ) -> Result<()> {
        tracing::info!("the checkpoint holds more keys than fit in memory: moving them to disk");
        state.checkpoint.is_renumbered = true;
        let mut added_bytes = 0;
        let mut insert = |state: &mut State, table, key: Slot, flags| {
            added_bytes += key.heap_bytes();
            let table = state.dataset.keyspace.table_mut(table);
            table.insert(table.vacancy(), key, flags);
            if added_bytes >= state.memory.spill_step() / 4 {
                added_bytes = 0;
                state.make_room(&[], self)?;
            }
            Ok(())
        };
        let Options { memory_bytes, chunk_bytes, .. } = state.options;
        let (mut buckets, mut is_disk_full) =
            (Buckets::new(memory_bytes as usize, chunk_bytes), false);
        keys.for_each(|table, key, flags| {
            // Buckets that cannot be written would only hold each key in memory a second time.
            if is_disk_full {
                return insert(state, table, key, flags);
            }
            let reader = Reader { fetcher, reads: &mut Reads::default() };
            buckets.add(
                table,
                &key,
                flags,
                &mut Pager { reader, ledger: &mut state.dataset.ledger },
            );
            if state.memory.is_backlogged(2 * state.dataset.backlog_bytes()) {
                self.drain(state)?;
                is_disk_full = state.dataset.backlog_bytes() > 0;
            }
            Ok(())
        })?;
        buckets.for_each(fetcher, |table, key, flags| insert(state, table, key, flags))
    }
}

impl Outlet for Loader {
    fn drain(&self, state: &mut State) -> Result<()> {
        while state.may_write() && state.dataset.ledger.cold.spilled_bytes > 0 {
            let head = &mut state.dataset.ledger.cold;
            let batch = head.peek(head.end());
            match self.writer.lock().write(&batch, 0) {
                Ok(()) => head.mark_written(batch.len()),
                Err(error) if self.on_failure == OnFailure::StopSpilling => {
                    tracing::warn!(
                        "keeping all keys in memory, for lack of a place on disk: {error}"
                    );
                    state.set_read_only();
                }
                Err(Error::DiskFull(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
