//! Moves idle keys from their slots to their table's index.
//!
//! Like spilling, this changes no contents and is not journaled. Keys leave in batches, in the
//! order of the index, so that those which share a chunk share its read and its write. The deadlines
//! have an order of their own, so a key with one waits in its slot for a second turn, in that order.
//!
//! The key with a table's first deadline is always in RAM, so the timers need look only there.
//! Evictions leave dead chunks behind, so they wait while the disk is tight or compaction is far
//! behind. While nothing can be written, unchanged keys are dropped out of turn, which keeps reads
//! within the memory budget.

use std::ops::ControlFlow;

use super::dataset::Dataset;
use super::pinned::Pinned;
use crate::budget::MemoryBudget;
use crate::error::{Error, Result};
use crate::keyspace::index::{self, DeadlineChange, KEYS};
use crate::keyspace::{Flags, Kind, Marks, Object, Open, Place, Quota, Slot, Table, Turn};
use crate::segment::{Pager, Reads};
use crate::sequence::{End, Shape};
use crate::tuning::memory::{DELETED_DIVISOR, INDEX_RESIDENT_DIVISOR, TOMBSTONES_PER_STEP};

#[derive(Default)]
pub(super) struct Evictor {
    /// The keys that have been chosen, and wait for the chunks that they belong in.
    batch: Vec<Turn>,
    table: u16,
    written_bytes: u64,
    /// During a [`BulkLoad`](super::BulkLoad), the changes to deadlines, with their tables.
    pub deferred: Option<Vec<(u16, DeadlineChange)>>,
}

impl Evictor {
    /// A running total of the keys that it has written, and of the nodes that it has replaced.
    #[inline]
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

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
        (self.table, self.batch) =
            (table, dataset.keyspace.table_mut(table).next_turns(Quota::new(count)));
    }

    /// Gives the chosen keys their turns. After [`Error::Retry`] some are left for the next call. After any
    /// other error, those that it concerns stay in RAM.
    pub fn evict(
        &mut self,
        dataset: &mut Dataset,
        memory: &MemoryBudget,
        pinned: &Pinned,
        reads: &mut Reads,
    ) -> Result<()> {
        if !self.is_busy() {
            return Ok(());
        }
        let (table, thawed_bytes, mut outcome) =
            (self.table, dataset.ledger.thawed().bytes, Ok(()));
        for turn @ Turn { slot, deadline } in std::mem::take(&mut self.batch) {
            let next = self.take_turn(dataset, Place { table, slot }, deadline, pinned, reads);
            let slots = dataset.keyspace.table_mut(table);
            match next {
                Ok(deadline) => slots.queue(Turn { slot, deadline }),
                Err(Error::Retry) => self.batch.push(turn),
                Err(error) => {
                    slots.wake(slot);
                    slots.queue(turn);
                    outcome = Err(error);
                }
            }
        }
        self.written_bytes += dataset.ledger.thawed().bytes - thawed_bytes;
        if self.is_busy() {
            return outcome.and(Err(Error::Retry));
        }
        lower_index(dataset, table);
        shrink_index(dataset, table, memory.keyspace_share() / INDEX_RESIDENT_DIVISOR, reads);
        outcome
    }

    /// Writes a key's entry, or the change to a `deadline`, if the key is still idle. It leaves its
    /// slot if that was all. Otherwise this returns the deadline that its next turn is for, if any.
    pub fn take_turn(
        &mut self,
        dataset: &mut Dataset,
        place: Place,
        deadline: Option<u64>,
        pinned: &Pinned,
        reads: &mut Reads,
    ) -> Result<Option<u64>> {
        let (table, slot) = (dataset.keyspace.table_mut(place.table), place.slot);
        if !table.is_idle(slot)
            || deadline.is_some() && !table.is_marked(slot, |marks| marks.awaits_deadline)
        {
            return Ok(None);
        }
        if table.is_marked(slot, |marks| marks.referenced) || pinned.contains(place) {
            table.wake(slot);
            return Ok(None);
        }
        let (content, old_flags) = (table.slot(slot), table.flags(slot));
        let is_redundant = content.is_tombstone() && !old_flags.contains(Flags::STORED);
        if old_flags.contains(Flags::CLEAN) || is_redundant {
            dataset.vacate(place);
            return Ok(None);
        }
        let key = Slot::join(content.key(), content.after_name().unwrap_or_default());
        let (index, mut flags) = (ensure_index(dataset, place.table), old_flags);
        let next = dataset.change(index, reads, |open, shape, pager| {
            self.write((place.table, &mut open.object), (&key, &mut flags), deadline, shape, pager)
        });
        self.written_bytes += next.as_ref().map_or(0, |_| key.heap_bytes() as u64);
        if let Ok(ControlFlow::Break(())) = next {
            dataset.vacate(place);
        } else if next.is_ok() || flags != old_flags {
            // An undo of the change to the index restores the slot too, which cancels its next turn.
            dataset.preserve(place);
            let table = dataset.keyspace.table_mut(place.table);
            table.set_flags(slot, flags);
            table.set_idle(slot);
        }
        next.map(|next| next.continue_value().flatten())
    }

    /// Breaks once the index says all that the key does. While deadlines are deferred, that takes
    /// one turn.
    fn write(
        &mut self,
        (table, index): (u16, &mut Object),
        (key, flags): (&Slot, &mut Flags),
        mut due: Option<u64>,
        shape: Shape,
        pager: &mut Pager,
    ) -> Result<ControlFlow<(), Option<u64>>> {
        loop {
            let is_done = if let Some(deadline) = due.take() {
                let change = DeadlineChange::new(deadline, key.key(), *flags);
                match &mut self.deferred {
                    Some(changes) => changes.push((table, change)),
                    None => change.apply(index, shape, pager)?,
                }
                flags.toggle(Flags::STORED_DEADLINE);
                flags.contains(Flags::STORED_DEADLINE)
            } else {
                due = index::write_back(index, key, flags, shape, pager)?;
                due.is_none()
            };
            if is_done {
                return Ok(ControlFlow::Break(()));
            } else if self.deferred.is_none() {
                return Ok(ControlFlow::Continue(due));
            }
        }
    }
}

/// The slot of a table's index, ready for a change.
pub(super) fn ensure_index(dataset: &mut Dataset, table: u16) -> Place {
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
pub(super) fn shrink_index(
    dataset: &mut Dataset,
    table: u16,
    part_bytes_max: usize,
    reads: &mut Reads,
) {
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
