//! Hands out idle slots in sweeps through the order of a part of the index.
//!
//! Keys that belong in the same chunk then leave together, and the chunk is rewritten once for all
//! of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A slot under the two halves of its place, which as one number would need padding.
type Stop = Reverse<((u32, u32), u32)>;

#[derive(Default)]
pub(super) struct Elevator {
    /// Those that this sweep will still pass, and those that must wait for the next.
    ahead: BinaryHeap<Stop>,
    behind: Vec<Stop>,
    position: u64,
}

impl Elevator {
    pub fn len(&self) -> usize {
        self.ahead.len() + self.behind.len()
    }

    pub fn push(&mut self, place: u64, slot: u32) {
        let stop = Reverse((((place >> u32::BITS) as u32, place as u32), slot));
        if place >= self.position {
            self.ahead.reserve_exact(growth(self.ahead.len(), self.ahead.capacity()));
            self.ahead.push(stop);
        } else {
            self.behind.reserve_exact(growth(self.behind.len(), self.behind.capacity()));
            self.behind.push(stop);
        }
    }

    /// The next slot, with its place.
    pub fn pop(&mut self) -> Option<(u64, u32)> {
        if self.ahead.is_empty() {
            (self.ahead, self.position) = (std::mem::take(&mut self.behind).into(), 0);
        }
        let Reverse(((high, low), slot)) = self.ahead.pop()?;
        self.position = u64::from(high) << u32::BITS | u64::from(low);
        let len = self.ahead.len();
        if len + len / 2 < self.ahead.capacity() {
            self.ahead.shrink_to(len + len / 8);
        }
        Some((self.position, slot))
    }

    pub fn heap_bytes(&self) -> usize {
        (self.ahead.capacity() + self.behind.capacity()) * size_of::<Stop>()
    }
}

/// By how much a line grows for a push. Doubling would take the keys far over their share at once.
fn growth(len: usize, capacity: usize) -> usize {
    if len < capacity { 0 } else { len / 8 + 1 }
}
