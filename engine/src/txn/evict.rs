//! Moves idle keys from their slots to their table's index.
//!
//! Like spilling, this changes no contents and is not journaled. Keys leave in batches, in the
//! order of the index, so that those which share a chunk share its read and its write.

use super::dataset::Dataset;
use super::pinned::Pinned;
use crate::budget::MemoryBudget;
use crate::error::{Error, Result};
use crate::keyspace::index::{self, KEYS};
use crate::keyspace::{Flags, Kind, Marks, Object, Open, Place, Slot, Table};
use crate::segment::Reads;
use crate::sequence::End;
use crate::tuning::memory::{DELETED_DIVISOR, INDEX_RESIDENT_DIVISOR, TOMBSTONES_PER_STEP};

#[derive(Default)]
pub(super) struct Evictor {
    /// The keys that have been chosen, and wait for the chunks that they belong in.
    batch: Vec<Place>,
}

impl Evictor {
    pub fn is_busy(&self) -> bool {
        !self.batch.is_empty()
    }

    /// Chooses up to `count` keys of the table whose idle ones take the most memory.
    pub fn choose_idle(&mut self, dataset: &mut Dataset, count: usize) {
        let tables = (0..).zip(&dataset.keyspace.tables);
        if let Some((table, _)) = tables.max_by_key(|(_, table)| table.idle_bytes()) {
            self.choose(dataset, table, count);
        }
    }

    /// Chooses keys of a table whose index is much larger than it need be, since only evicting a
    /// tombstone takes its entry off the disk. Says whether there is such a table.
    pub fn choose_deleted(&mut self, dataset: &mut Dataset, count: usize) -> bool {
        let is_bloated = |table: &Table| {
            table.deleted_len() > 0
                && table.deleted_len() >= table.index_len(KEYS) / DELETED_DIVISOR
        };
        let keyspace = &mut dataset.keyspace;
        let Some(table) = keyspace.map.into_iter().find(|&it| is_bloated(keyspace.table(it)))
        else {
            return false;
        };
        let (slots, mut from) = (keyspace.table_mut(table), 0);
        for _ in 0..TOMBSTONES_PER_STEP {
            let Some(slot) = slots.next_marked(from, Marks::hidden_and_busy) else {
                self.choose(dataset, table, count);
                break;
            };
            let (marks, bit) = slots.marks_of(slot);
            marks.referenced &= !bit;
            slots.set_idle(slot);
            from = slot + 1;
        }
        true
    }

    fn choose(&mut self, dataset: &mut Dataset, table: u16, count: usize) {
        let slots = dataset.keyspace.table_mut(table);
        let idle = std::iter::from_fn(|| slots.next_idle()).take(count);
        self.batch.extend(idle.map(|slot| Place { table, slot }));
    }

    /// Evicts the chosen keys. After [`Error::Retry`] some are left for the next call. After any
    /// other error, those that it concerns stay in RAM.
    pub fn evict(
        &mut self,
        dataset: &mut Dataset,
        memory: &MemoryBudget,
        pinned: &Pinned,
        reads: &mut Reads,
    ) -> Result<()> {
        let Some(&Place { table, .. }) = self.batch.first() else {
            return Ok(());
        };
        let mut outcome = Ok(());
        self.batch.retain(|&place| match evict_key(dataset, place, pinned, reads) {
            Ok(()) => false,
            Err(Error::Retry) => true,
            Err(error) => {
                dataset.keyspace.table_mut(table).wake(place.slot);
                outcome = Err(error);
                false
            }
        });
        if self.is_busy() {
            return outcome.and(Err(Error::Retry));
        }
        lower_index(dataset, table);
        shrink_index(dataset, table, memory.keyspace_share() / INDEX_RESIDENT_DIVISOR, reads);
        outcome
    }
}

fn evict_key(
    dataset: &mut Dataset,
    place: Place,
    pinned: &Pinned,
    reads: &mut Reads,
) -> Result<()> {
    let table = dataset.keyspace.table_mut(place.table);
    if !table.is_idle(place.slot) {
        return Ok(());
    }
    if table.is_marked(place.slot, |marks| marks.referenced) || pinned.contains(place) {
        table.wake(place.slot);
        return Ok(());
    }
    let (content, mut flags) = (table.slot(place.slot), table.flags(place.slot));
    let is_redundant = content.is_tombstone() && !flags.contains(Flags::STORED);
    if flags.contains(Flags::CLEAN) || is_redundant {
        dataset.vacate(place);
        return Ok(());
    }
    let index = ensure_index(dataset, place.table);
    let content = dataset.vacate(place);
    let written = dataset.change(index, reads, |open, shape, pager| {
        index::write_back(&mut open.object, &content, &mut flags, shape, pager)
    });
    if written.is_err() {
        let table = dataset.keyspace.table_mut(place.table);
        table.insert(place.slot, content, flags);
        table.set_idle(place.slot);
    }
    written
}

/// The slot of a table's index, ready for a change.
fn ensure_index(dataset: &mut Dataset, table: u16) -> Place {
    let slots = dataset.keyspace.table(table);
    let (existing, vacancy) = (slots.index_slot(), slots.vacancy());
    let place = Place { table, slot: existing.unwrap_or(vacancy) };
    dataset.touch(place);
    if existing.is_none() {
        let index = Slot::Open(Open::new(&[], Object::new(Kind::Hash)));
        dataset.keyspace.table_mut(table).insert(place.slot, index, Flags::INDEX);
    }
    dataset.mark_used(place);
    place
}

/// Moves an index to a much lower slot if one is free. It was made when its table was at its
/// largest, and would keep the table from shrinking when the budget does.
fn lower_index(dataset: &mut Dataset, table: u16) {
    let slots = dataset.keyspace.table(table);
    let vacancy = Place { table, slot: slots.vacancy() };
    if let Some(slot) = slots.index_slot().filter(|&slot| vacancy.slot < slot / 2) {
        let index = dataset.vacate(Place { table, slot });
        dataset.touch(vacancy);
        dataset.keyspace.table_mut(table).insert(vacancy.slot, index, Flags::INDEX);
        dataset.mark_used(vacancy);
    }
}

/// Spills the chunks that the sweep has left behind, or drops an index that has become empty.
fn shrink_index(dataset: &mut Dataset, table: u16, part_bytes_max: usize, reads: &mut Reads) {
    let slots = dataset.keyspace.table(table);
    let Some(index) = slots.index_slot().map(|slot| Place { table, slot }) else {
        return;
    };
    if slots.slot(index.slot).as_open().object.parts().iter().all(|part| part.is_empty()) {
        dataset.vacate(index);
    } else if slots.is_marked(index.slot, |marks| marks.dirty) {
        dataset.touch(index);
        dataset.change(index, reads, |open, shape, pager| {
            for part in open.object.parts_mut() {
                part.spill_middle(End::Left, usize::MAX, shape, pager);
                if part.heap_bytes() > part_bytes_max {
                    part.spill_edited(pager);
                }
            }
        });
    }
}
