//! Reads ahead the keys whose names follow one that is being used, and their contents.
//!
//! Workers take jobs in the order of their IDs. Without this each job would wait for its own read,
//! and all the workers of a queue with it.

use std::ops::{ControlFlow, Range};

use super::Store;
use crate::keyspace::index::{self, KEYS, StoredKey};
use crate::keyspace::{Flags, Handle, Place, Slot, Table, group_of, order_of};
use crate::segment::{Address, Reader, Reads};
use crate::sequence::{End, ReadPlan, Sequence};
use crate::tuning::memory::{NEIGHBOURS_AHEAD, NEIGHBOURS_PER_READ};
use crate::tuning::read::INDEX_AHEAD_BYTES;

/// Tells when keys are used in the order of their names: two in a row from the same group of
/// neighbours are seldom chance.
#[derive(Default)]
pub(super) struct Neighbours {
    /// The groups of the last key that came from an index, and of the last that was opened
    /// with its contents on disk.
    loaded_group: u32,
    opened_group: u32,
    /// The group of the last stored key that was changed, and how many in a row were of it.
    changed: (u32, u32),
    /// How many of the next keys of that group have had their contents asked for.
    hinted_keys: usize,
    /// Whether the search has come to another leaf since it last read ahead.
    has_moved: bool,
}

impl Neighbours {
    /// Notes a key that came from an index, and says whether to read ahead from its leaf.
    pub fn note_load(&mut self, order: u64, is_in_new_leaf: bool) -> bool {
        self.has_moved |= is_in_new_leaf;
        std::mem::replace(&mut self.loaded_group, group_of(order)) == group_of(order)
            && std::mem::take(&mut self.has_moved)
    }

    /// Notes the first change to a key from an index, and says whether to count a read for its
    /// replay. Neighbours share one.
    pub fn note_change(&mut self, name: &[u8]) -> bool {
        let (group, (last_group, count)) = (group_of(order_of(name)), self.changed);
        self.changed = (group, if group == last_group { count.wrapping_add(1) } else { 0 });
        self.changed.1.is_multiple_of(NEIGHBOURS_PER_READ)
    }

    /// Notes a key whose contents are on disk, and says whether to ask for those of the next ones.
    /// That is done when half of the last lot is used, so that no worker has to wait.
    fn note_opening(&mut self, group: u32) -> bool {
        let is_in_order = std::mem::replace(&mut self.opened_group, group) == group;
        let is_due = is_in_order && self.hinted_keys <= NEIGHBOURS_AHEAD / 2;
        self.hinted_keys = match (is_in_order, is_due) {
            (false, _) => 0,
            (true, false) => self.hinted_keys - 1,
            (true, true) => NEIGHBOURS_AHEAD,
        };
        is_due
    }
}

/// Reads ahead the leaves of a part of an index that hold these positions.
pub(super) fn hint_leaves(part: &Sequence, positions: Range<u64>, reader: &mut Reader) {
    let (from, skip, count_max) = (End::Left, positions.start, positions.end - positions.start);
    let bytes_max = INDEX_AHEAD_BYTES.min(reader.fetcher.cache.lock().window_bytes() as u64);
    let plan = ReadPlan { from, skip, count_max, bytes_max, values: false, needed: false };
    part.plan_reads(plan, reader);
}

/// The one chunk that a closed key has left on disk, if it is in this group of names.
fn chunk_in_group(content: &Slot, group: u32) -> Option<Address> {
    content.sole_chunk().filter(|_| group_of(order_of(content.key())) == group)
}

impl Store<'_> {
    /// Makes a key ready for use.
    #[inline]
    pub(super) fn open(&mut self, Handle { place, .. }: Handle) {
        if self.keyspace().slot(place).sole_chunk().is_some() {
            self.hint_neighbours(place);
        }
        self.state.dataset.open(place);
    }

    #[cold]
    fn hint_neighbours(&mut self, place: Place) {
        let (dataset, fetcher) = (&mut self.state.dataset, self.reader.fetcher);
        let table = dataset.keyspace.table(place.table);
        let name = table.slot(place.slot).key();
        let group = group_of(order_of(name));
        if !dataset.neighbours.note_opening(group) {
            return;
        }
        let hints = &mut self.reader.reads.hints;
        if table.flags(place.slot).contains(Flags::STORED) {
            // A chunk of the index that is not at hand just ends the list.
            let reader = &mut Reader { fetcher, reads: &mut Reads::default() };
            _ = stored_after(table, name, reader, |key| {
                hints.extend(key.sole_chunk().filter(|_| group_of(key.order) == group));
            });
        } else {
            let slots = (place.slot + 1..table.slot_limit()).take(NEIGHBOURS_AHEAD);
            let contents = slots.filter(|&slot| table.is_occupied(slot)).map(|it| table.slot(it));
            hints.extend(contents.filter_map(|content| chunk_in_group(content, group)));
        }
    }
}

/// Shows the keys that follow a name in a table's index, and are only there.
fn stored_after(
    table: &Table,
    name: &[u8],
    reader: &mut Reader,
    mut visit: impl FnMut(StoredKey),
) -> Option<()> {
    let keys = table.index()?.part(KEYS);
    let start = keys.seek(&index::key_tag(name), reader).ok()?.ok()? + 1;
    let positions = start..keys.len().min(start + NEIGHBOURS_AHEAD as u64);
    let visited = keys.visit(positions, End::Left, reader, |_, entry, _| {
        // The entry of a key that is in RAM may be outdated.
        let stored = StoredKey::decode(entry).filter(|key| table.find(key.name).is_none());
        stored.into_iter().for_each(&mut visit);
        Ok(ControlFlow::Continue(()))
    });
    visited.ok()?
}
