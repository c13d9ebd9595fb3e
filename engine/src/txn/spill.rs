//! Keeps the keys within their share of memory.
//!
//! A clock hand goes round the keys. From each it takes the middle first; a key that was not used
//! since the hand last came by loses its ends too, and is left as its name and a few addresses.

use super::dataset::Dataset;
use crate::budget::MemoryBudget;
use crate::keyspace::{Open, Place, Slot};
use crate::segment::{Pager, Reads};
use crate::sequence::Shape;
use crate::tuning::memory::SPILL_VISITS_MAX;

#[derive(Default)]
pub(super) struct Spiller {
    hand: Place,
}

impl Spiller {
    /// Does a bounded amount of spilling if any is needed, and gives the cache what is left over.
    #[inline]
    pub fn spill(&mut self, dataset: &mut Dataset, memory: &mut MemoryBudget) {
        let mut resident = dataset.keyspace.heap_bytes();
        if memory.should_spill(resident) {
            let (share, step) = (memory.keyspace_share(), memory.spill_step());
            for _ in 0..SPILL_VISITS_MAX {
                if resident + step <= share || memory.is_backlogged(dataset.backlog_bytes()) {
                    break;
                }
                if !self.visit_next(dataset, step) {
                    memory.note_exhausted(resident);
                    break;
                }
                resident = dataset.keyspace.heap_bytes();
            }
        }
        if let Some(limit) = memory.resize_cache(resident) {
            dataset.fetcher.cache.lock().set_limit(limit);
        }
    }

    /// Visits the key under the hand. False if no key has anything to spill.
    fn visit_next(&mut self, dataset: &mut Dataset, step: usize) -> bool {
        let from = |place| dataset.keyspace.next_marked(place, |marks| marks.spillable);
        let Some(place) = from(self.hand).or_else(|| from(Place::default())) else {
            return false;
        };
        self.hand = Place { slot: place.slot + 1, ..place };
        let table = dataset.keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        let in_use = marks.referenced & bit != 0;
        marks.referenced &= !bit;
        if in_use && matches!(table.slot(place.slot), Slot::Closed(_)) {
            return true;
        }
        table.open(place.slot);
        if table.slot(place.slot).as_open().is_spillable() {
            dataset.touch(place);
            let has_more = dataset.change(place, &mut Reads::default(), |open, shape, pager| {
                spill_key(open, in_use, step, shape, pager)
            });
            if has_more {
                // The hand stays, so that one large key gives all it can before others are asked.
                self.hand = place;
                if in_use {
                    dataset.mark_used(place);
                }
                return true;
            }
        }
        if !in_use {
            let table = dataset.keyspace.table_mut(place.table);
            table.close(place.slot);
            table.marks_of(place.slot).0.spillable &= !bit;
        }
        true
    }
}

/// Says whether the key's middle gave a whole step. If not, an idle key leaves RAM altogether.
fn spill_key(open: &mut Open, in_use: bool, step: usize, shape: Shape, pager: &mut Pager) -> bool {
    let (before, from) = (open.heap_bytes(), open.growing_end);
    open.object.parts_mut().iter_mut().for_each(|part| part.spill_middle(from, step, shape, pager));
    let gave_step = open.heap_bytes() + step <= before;
    if !gave_step && !in_use {
        open.object.spill_all(shape, pager);
    }
    gave_step
}
