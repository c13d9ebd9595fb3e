//! Keeps the keyspace within the memory budget.
//!
//! A clock hand goes round the keys. From each it takes the middle first; a key that was not used
//! since the hand last came by loses its ends too, and is left as its name and a few addresses.

use std::collections::VecDeque;

use super::Txn;
use crate::keyspace::{Place, Slot};

/// Bounds the time that spilling holds the lock.
const VISITS_MAX: usize = 512;
const STEP_BYTES: usize = 256 << 10;

pub(crate) struct Memory {
    budget: usize,
    /// What the process holds beside keys and cached records.
    pub foreign_bytes: Option<usize>,

    /// Keys in the order in which they were opened. The oldest are closed again.
    pub opened: VecDeque<Place>,
    hand: Place,
    /// Whether all that can leave RAM has left, and the keyspace is still over its share.
    pub exhausted: bool,
    /// The least that the keyspace has taken since then.
    floor_bytes: usize,
    cache_limit: usize,
}

impl Memory {
    pub fn new(budget: u64) -> Self {
        let (budget, opened) = (budget as usize, VecDeque::new());
        Self {
            budget,
            foreign_bytes: None,

            opened,
            hand: Place::default(),
            exhausted: false,
            floor_bytes: 0,
            cache_limit: 0,
        }
    }

    pub fn set_budget(&mut self, budget: u64) {
        (self.budget, self.exhausted) = (budget as usize, false);
    }

    /// The cache gets this much, and whatever the keyspace leaves of its share.
    fn cache_share(&self) -> usize {
        (self.budget / 8).min(256 << 20)
    }

    /// The most that may wait for the cold head's writer.
    pub fn unwritten_share(&self) -> usize {
        (self.budget / 16).min(16 << 20)
    }

    pub fn keyspace_share(&self) -> usize {
        let foreign = self.foreign_bytes.unwrap_or((self.budget / 4).min(8 << 20));
        // The last part is for what the allocator has freed but not yet returned.
        let others = foreign + self.cache_share() + self.unwritten_share() + self.budget / 16;
        self.budget.saturating_sub(others).max(self.budget / 8)
    }

    /// Whether memory outside the engine has taken so much that the budget cannot be kept.
    pub fn is_squeezed(&self) -> bool {
        self.keyspace_share() == self.budget / 8
    }

    /// Past this, once nothing is left to spill, no new key is made. Workers get `headroom`.
    pub fn names_limit(&self, headroom: bool) -> usize {
        self.budget / 16 * if headroom { 10 } else { 9 }
    }

    /// Whether writers are ahead of spilling and must wait.
    pub fn is_congested(&self, resident_bytes: usize, backlog_bytes: usize) -> bool {
        backlog_bytes > self.unwritten_share()
            || resident_bytes > self.keyspace_share() + self.unwritten_share() && !self.exhausted
    }
}

impl Txn<'_> {
    /// Does a bounded amount of closing and spilling. Only between transactions.
    pub(crate) fn relieve_memory(&mut self) {
        self.close_idle();
        self.spill();
    }

    /// Closes the keys that were opened longest ago, which needs no disk.
    pub(crate) fn close_idle(&mut self) {
        let memory = &mut self.books.memory;
        let open_max = (memory.budget >> 15).clamp(4, 4096);
        while memory.opened.len() > open_max {
            let Some(place) = memory.opened.pop_front() else {
                break;
            };
            self.keyspace.table_mut(place.table).close(place.slot);
        }
        memory.opened.shrink_to(2 * open_max);
    }

    fn spill(&mut self) {
        let memory = &mut self.books.memory;
        let (share, unwritten_share) = (memory.keyspace_share(), memory.unwritten_share());
        let step = STEP_BYTES.min(share / 16);
        let mut resident = self.keyspace.heap_bytes();
        memory.exhausted &= resident > share;
        memory.floor_bytes = memory.floor_bytes.min(resident);
        // Looking through all keys again is worth it only after some growth.
        if resident > share && (!memory.exhausted || resident > memory.floor_bytes + step / 4) {
            for _ in 0..VISITS_MAX {
                let backlog = self.books.backlog_bytes(self.pager.ledger);
                if resident + step <= share || backlog > unwritten_share || !self.spill_next(step) {
                    break;
                }
                resident = self.keyspace.heap_bytes();
            }
        }

        let memory = &mut self.books.memory;
        // A large cache turns over quickly, so the allocator needs slack beside it.
        let unused = share.saturating_sub(resident + memory.budget / 32);
        let cache_limit = memory.cache_share() + unused;
        if cache_limit.abs_diff(memory.cache_limit) > step {
            memory.cache_limit = cache_limit;
            self.pager.reader.fetcher.cache.lock().set_limit(cache_limit);
        }
    }

    /// Visits the key under the hand. False if no key has anything to spill.
    fn spill_next(&mut self, step: usize) -> bool {
        let from = |place| self.keyspace.next_marked(place, |marks| marks.spillable);
        let Some(place) = from(self.books.memory.hand).or_else(|| from(Place::default())) else {
            self.books.memory.exhausted = true;
            self.books.memory.floor_bytes = self.keyspace.heap_bytes();
            return false;
        };
        self.books.memory.hand = Place { slot: place.slot + 1, ..place };
        let table = self.keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        let in_use = marks.referenced & bit != 0;
        marks.referenced &= !bit;
        if in_use && matches!(table.slot(place.slot), Slot::Closed(_)) {
            return true;
        }
        table.open(place.slot);
        if table.slot(place.slot).as_open().is_spillable() {
            self.touch(place);
            let freed_enough = self.change(place, |open, shape, pager| {
                let (before, from) = (open.heap_bytes(), open.growing_end);
                open.object
                    .parts_mut()
                    .iter_mut()
                    .for_each(|part| part.spill_middle(from, step, shape, pager));
                let freed_enough = open.heap_bytes() + step <= before;
                if !freed_enough && !in_use {
                    open.object
                        .parts_mut()
                        .iter_mut()
                        .for_each(|part| part.spill_all(shape, pager));
                }
                freed_enough
            });
            if freed_enough {
                self.books.memory.hand = place;
                let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
                marks.referenced |= if in_use { bit } else { 0 };
                return true;
            }
        }
        if !in_use {
            let table = self.keyspace.table_mut(place.table);
            table.close(place.slot);
            table.marks_of(place.slot).0.spillable &= !bit;
        }
        true
    }
}
