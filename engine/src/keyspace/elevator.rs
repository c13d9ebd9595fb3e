//! Hands out idle slots in sweeps through the order of the keys on disk.
//!
//! Keys that belong in the same chunk then leave together, and the chunk is rewritten once for all
//! of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::order::ORDER_BITS;

/// A slot, under the top half of its key's order.
type Stop = Reverse<(u32, u32)>;

#[derive(Default)]
pub(super) struct Elevator {
    /// Those that this sweep will still pass, and those that must wait for the next.
    ahead: BinaryHeap<Stop>,
    behind: Vec<Stop>,
    position: u32,
}

impl Elevator {
    pub fn push(&mut self, order: u64, slot: u32) {
        let place = (order >> (ORDER_BITS - u32::BITS)) as u32;
        if place >= self.position {
            self.ahead.push(Reverse((place, slot)));
        } else {
            self.behind.push(Reverse((place, slot)));
        }
    }

    pub fn pop(&mut self) -> Option<u32> {
        if self.ahead.is_empty() {
            (self.ahead, self.position) = (std::mem::take(&mut self.behind).into(), 0);
        }
        let Reverse((place, slot)) = self.ahead.pop()?;
        self.position = place;
        if self.ahead.len() < self.ahead.capacity() / 2 {
            self.ahead.shrink_to_fit();
        }
        Some(slot)
    }

    pub fn heap_bytes(&self) -> usize {
        (self.ahead.capacity() + self.behind.capacity()) * size_of::<Stop>()
    }
}
