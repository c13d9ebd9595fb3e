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
        if place >= self.position { self.ahead.push(stop) } else { self.behind.push(stop) }
    }

    /// The next slot, with its place.
    pub fn pop(&mut self) -> Option<(u64, u32)> {
        if self.ahead.is_empty() {
            (self.ahead, self.position) = (std::mem::take(&mut self.behind).into(), 0);
        }
        let Reverse(((high, low), slot)) = self.ahead.pop()?;
        self.position = u64::from(high) << u32::BITS | u64::from(low);
        if self.ahead.len() < self.ahead.capacity() / 2 {
            self.ahead.shrink_to_fit();
        }
        Some((self.position, slot))
    }

    pub fn heap_bytes(&self) -> usize {
        (self.ahead.capacity() + self.behind.capacity()) * size_of::<Stop>()
    }
}
