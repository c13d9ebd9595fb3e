//! Fills the indexes of keys while no dead chunk can be freed: during an import, or a start whose
//! keys do not fit.
//!
//! Each chunk must then be written about once. The caller brings the keys in the order of the index.
//! Their deadlines have another order, so the changes to those are sorted, and applied at the end.
//! No checkpoint that is taken in between may be used, and no eviction may be undone.

use super::evict::{ensure_index, shrink_index};
use super::pinned::Pinned;
use super::{Outlet, State};
use crate::error::Result;
use crate::keyspace::index::DeadlineChange;
use crate::keyspace::{Flags, Slot, TagSorter, Tagged};
use crate::segment::Reads;

pub(crate) struct BulkLoad {
    deadlines: TagSorter,
    behind: WriteBehind,
}

impl BulkLoad {
    /// From now on the evictor leaves its changes to deadlines for [`BulkLoad::collect`].
    pub fn begin(state: &mut State) -> Self {
        state.evictor.deferred = Some(Vec::new());
        let directory = &state.dataset.fetcher.directory;
        let deadlines = TagSorter::new(directory, state.options.memory_bytes);
        Self { deadlines, behind: WriteBehind::default() }
    }

    /// Puts a key of a checkpoint straight into its table's index.
    pub fn store(
        &mut self,
        state: &mut State,
        table: u16,
        (key, flags): (Slot, Flags),
        outlet: &dyn Outlet,
    ) -> Result<()> {
        let State { dataset, spiller, evictor, .. } = state;
        let place = dataset.keyspace.add(table, key, flags);
        spiller.visit(dataset, place, usize::MAX);
        evictor.take_turn(dataset, place, None, &Pinned::default(), &mut Reads::in_place())?;
        self.behind.write(state, table, outlet)
    }

    /// Takes over the changes that evictions have left. After an error it has them all the same,
    /// but in memory.
    pub fn collect(&mut self, state: &mut State) -> Result<()> {
        let changes = state.evictor.deferred.iter_mut().flat_map(|changes| changes.drain(..));
        let mut outcome = Ok(());
        for (table, DeadlineChange { tag, is_added }) in changes {
            let change = Tagged { table, tag: &tag, flags: is_added.into(), contents: &[] };
            outcome = outcome.and(self.deadlines.add(change));
        }
        outcome
    }

    /// Applies the changes that it has collected, which must be all.
    pub fn finish(mut self, state: &mut State, outlet: &dyn Outlet) -> Result<()> {
        assert!(state.evictor.deferred.take().is_some_and(|left| left.is_empty()));
        self.deadlines.for_each(|Tagged { table, tag, flags, .. }| {
            let change = DeadlineChange { tag: tag.into(), is_added: flags == 1 };
            let index = ensure_index(&mut state.dataset, table);
            state.dataset.change(index, &mut Reads::in_place(), |open, shape, pager| {
                change.apply(&mut open.object, shape, pager)
            })?;
            self.behind.write(state, table, outlet)
        })
    }
}

/// Writes out the chunks of an index that the work has passed, once they take some memory.
#[derive(Default)]
struct WriteBehind {
    /// What of the index stayed in RAM the last time. Writing again would not free that.
    kept_bytes: usize,
}

impl WriteBehind {
    fn write(&mut self, state: &mut State, table: u16, outlet: &dyn Outlet) -> Result<()> {
        let index_bytes = |state: &State| {
            let slots = state.dataset.keyspace.table(table);
            slots.index_slot().map_or(0, |slot| slots.slot(slot).heap_bytes())
        };
        if index_bytes(state) > self.kept_bytes + state.memory.unwritten_share() / 2 {
            shrink_index(&mut state.dataset, table, 0, &mut Reads::default());
            self.kept_bytes = index_bytes(state);
        }
        state.fit_cache();
        match state.memory.is_backlogged(2 * state.dataset.backlog_bytes()) {
            true => outlet.drain(state),
            false => Ok(()),
        }
    }
}
