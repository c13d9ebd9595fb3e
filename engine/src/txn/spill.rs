//! Moves the contents of keys to disk while the keys are over their share of memory.
//!
//! A clock hand goes round the keys. From each it takes the middle first. A key that was not used
//! since the hand last came by loses its ends too, and is left idle: a name and a few addresses,
//! which can be evicted in their turn.

use super::dataset::Dataset;
use super::pinned::Pinned;
use crate::budget::MemoryBudget;
use crate::keyspace::{Flags, Place, RecentSeries, Slot, order_of};
use crate::segment::Reads;
use crate::tuning::memory::{SPILL_VISITS_MAX, STORED_INLINE_BYTES_MAX};

pub(super) struct Spiller {
    hand: Place,
    /// Of the names that became idle.
    recent_series: RecentSeries,
    /// Without the right to write, only the keys that the index has too can leave.
    pub may_write: bool,
}

impl Spiller {
    pub fn new() -> Self {
        Self { hand: Place::default(), recent_series: RecentSeries::default(), may_write: true }
    }

    /// Does a bounded amount of spilling, and says whether there was any to do.
    pub fn spill(
        &mut self,
        dataset: &mut Dataset,
        memory: &mut MemoryBudget,
        pinned: &Pinned,
    ) -> bool {
        let (share, step) = (memory.keyspace_share(), memory.spill_step());
        let may_write = self.may_write;
        let is_wanted = |dataset: &Dataset, memory: &MemoryBudget| {
            dataset.keyspace.heap_bytes() + step > share
                && !(may_write && memory.is_backlogged(dataset.backlog_bytes()))
        };
        let mut has_spilled = false;
        for place in pinned.iter().filter(|_| self.may_write) {
            while is_wanted(dataset, memory) && spill_middle(dataset, place, step) {
                has_spilled = true;
            }
        }
        for _ in 0..SPILL_VISITS_MAX {
            if !is_wanted(dataset, memory) {
                break;
            }
            let Some(place) = self.advance(dataset, pinned) else {
                memory.note_exhausted(Some(dataset.keyspace.heap_bytes()));
                break;
            };
            memory.note_exhausted(None);
            self.visit(dataset, place, step);
            has_spilled = true;
        }
        has_spilled
    }

    /// Moves the hand past the next key that may have something to give.
    fn advance(&mut self, dataset: &Dataset, pinned: &Pinned) -> Option<Place> {
        let after = |place: Place| Place { slot: place.slot + 1, ..place };
        let next = |place| dataset.keyspace.next_marked(place, |marks| marks.spillable);
        let from = |place| {
            std::iter::successors(next(place), |&it| next(after(it)))
                .find(|&it| !pinned.contains(it))
        };
        let place = from(self.hand).or_else(|| from(Place::default()))?;
        self.hand = after(place);
        Some(place)
    }

    /// Takes about `step` bytes from a key, or all that it has if it is not in use.
    pub fn visit(&mut self, dataset: &mut Dataset, place: Place, step: usize) {
        let may_evict = dataset.keyspace.may_evict(place.table);
        let table = dataset.keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        let in_use = marks.referenced & bit != 0;
        marks.referenced &= !bit;
        // Such a tombstone hides nothing, and need not wait in line for the index.
        if table.slot(place.slot).is_tombstone()
            && !table.flags(place.slot).contains(Flags::STORED)
            && !in_use
        {
            return drop(dataset.vacate(place));
        }
        let is_clean = table.flags(place.slot).contains(Flags::CLEAN);
        if self.may_write && !is_clean {
            if spill_middle(dataset, place, step) {
                // The hand stays, so that one large key gives all it can before others are asked.
                self.hand = place;
                if in_use {
                    dataset.mark_used(place);
                }
                return;
            }
            if !in_use && !self.stays_whole(dataset, place) {
                spill_all(dataset, place);
            }
        }
        if !in_use {
            let table = dataset.keyspace.table_mut(place.table);
            table.close(place.slot);
            table.marks_of(place.slot).0.spillable &= !bit;
            if may_evict && (self.may_write || is_clean) {
                table.set_idle(place.slot);
            }
        }
    }

    /// Whether a key keeps its contents with it in the index. A small one does if it leaves with
    /// its neighbours: they compress together, and come back in one read. A key that would land
    /// among strangers does not, since its chunk will be rewritten for each of those.
    fn stays_whole(&mut self, dataset: &Dataset, place: Place) -> bool {
        let table = dataset.keyspace.table(place.table);
        let content = table.slot(place.slot);
        if content.is_tombstone() {
            return true;
        }
        // Until names alone overflow, they are better off in RAM without their contents.
        let is_small = matches!(content, Slot::Closed(it) if it.len() <= STORED_INLINE_BYTES_MAX);
        is_small && table.index_slot().is_some() && self.recent_series.note(order_of(content.key()))
    }
}

/// Says whether the middles of a key's sequences gave a whole step. A closed key has none in RAM.
fn spill_middle(dataset: &mut Dataset, place: Place, step: usize) -> bool {
    let table = dataset.keyspace.table(place.table);
    if !table.is_occupied(place.slot)
        || table.flags(place.slot).contains(Flags::CLEAN)
        || !matches!(table.slot(place.slot), Slot::Open(open) if open.is_spillable())
    {
        return false;
    }
    dataset.touch(place);
    dataset.change(place, &mut Reads::default(), |open, shape, pager| {
        let (before, from) = (open.heap_bytes(), open.growing_end);
        let parts = open.object.parts_mut().iter_mut();
        parts.for_each(|part| part.spill_middle(from, step, shape, pager));
        open.heap_bytes() + step <= before
    })
}

fn spill_all(dataset: &mut Dataset, place: Place) {
    let table = dataset.keyspace.table_mut(place.table);
    table.open(place.slot);
    if table.slot(place.slot).as_open().is_spillable() {
        dataset.touch(place);
        dataset.change(place, &mut Reads::default(), |open, shape, pager| {
            open.object.spill_all(shape, pager);
        });
    }
}
