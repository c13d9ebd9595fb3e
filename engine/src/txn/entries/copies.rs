//! Lets the ranges of a sequence that has not changed share one copy of it.
//!
//! A copy takes kilobytes, for the packs and the roots. Many clients may read one long list, and one
//! transaction may ask for thousands of its pages.

use std::sync::{Arc, Weak};

use crate::sequence::Sequence;
use crate::tuning::read::SHARED_COPIES;

/// The latest copies, for as long as any range uses them.
#[derive(Default)]
pub(in crate::txn) struct Copies {
    latest: [Weak<Sequence>; SHARED_COPIES],
    next: usize,
}

impl Copies {
    /// A copy of `sequence`, and how much memory that has taken now.
    pub fn of(&mut self, sequence: &Sequence) -> (Arc<Sequence>, usize) {
        let mut known = self.latest.iter().filter_map(Weak::upgrade);
        if let Some(copy) = known.find(|copy| copy.is_copy_of(sequence)) {
            return (copy, 0);
        }
        let copy = Arc::new(sequence.clone());
        self.latest[self.next] = Arc::downgrade(&copy);
        self.next = (self.next + 1) % SHARED_COPIES;
        let roots_bytes = size_of_val(sequence.pieces().1);
        (copy, size_of::<Sequence>() + sequence.packed_bytes() + roots_bytes)
    }
}
