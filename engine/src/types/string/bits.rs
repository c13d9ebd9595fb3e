//! Counts and finds the bits of a string. They are numbered from the most significant one of its
//! first byte.

use std::ops::{ControlFlow, Range};

use super::extent::Extent;
use super::pieces::{PIECE_BYTES, Pieces};
use crate::error::Result;
use crate::keyspace::Db;
use crate::txn::{Held, Steps, Store, Task, Txn};

/// A search looks at so many bits first. Most end there, and then need no task.
const NEAR_BITS: u64 = 8 * PIECE_BYTES as u64;

impl Txn<'_> {
    /// How many of the bits at `offsets` a string has set.
    pub fn string_count_bits(&mut self, db: Db, key: &[u8], offsets: Range<u64>) -> Result<u64> {
        self.operation(|store| {
            let Some(bits) = Bits::find(store, db, key, offsets)? else {
                return Ok(0);
            };
            let effort = bits.extent.effort();
            store.run_task(&Count(bits), effort)
        })
    }

    /// The first of the `offsets` at which a string has a bit of this value.
    pub fn string_find_bit(
        &mut self,
        db: Db,
        key: &[u8],
        value: bool,
        offsets: Range<u64>,
    ) -> Result<Option<u64>> {
        let near_end = offsets.end.min(offsets.start.saturating_add(NEAR_BITS));
        self.operation(|store| {
            for part in [offsets.start..near_end, near_end..offsets.end] {
                let Some(bits) = Bits::find(store, db, key, part)? else { break };
                let effort = bits.extent.effort();
                if let Some(found) = store.run_task(&Search { bits, value }, effort)? {
                    return Ok(Some(found));
                }
            }
            Ok(None)
        })
    }
}

/// A range of bits that exist, and the bytes that hold them.
#[derive(Clone, PartialEq)]
struct Bits {
    offsets: Range<u64>,
    extent: Extent,
}

impl Bits {
    fn find(store: &mut Store, db: Db, key: &[u8], offsets: Range<u64>) -> Result<Option<Bits>> {
        let Some(string) = Pieces::find(store, db, key)? else {
            return Ok(None);
        };
        let offsets = offsets.start..offsets.end.min(8 * string.len_bytes(store));
        if offsets.is_empty() {
            return Ok(None);
        }
        let extent = string.extent(store, offsets.start / 8..offsets.end.div_ceil(8))?;
        Ok(Some(Bits { offsets, extent }))
    }

    /// The offset of the first bit of the extent's byte with this index.
    fn first_of(&self, index: usize) -> u64 {
        self.offsets.start / 8 * 8 + 8 * index as u64
    }

    /// Which bits of that byte are in the range. Only the two at its ends have others.
    fn mask(&self, index: usize) -> u8 {
        let first = self.first_of(index);
        let before = self.offsets.start.saturating_sub(first);
        let after = (first + 8).saturating_sub(self.offsets.end);
        u8::MAX >> before & u8::MAX << after
    }
}

#[derive(Clone, PartialEq)]
struct Count(Bits);

impl Task for Count {
    type Outcome = u64;

    fn keys(&self) -> Vec<Held> {
        self.0.extent.keys()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<u64> {
        let mut count = 0;
        let add = |start, slice: &[u8]| {
            let masked = |at: usize| u64::from((slice[at] & self.0.mask(start + at)).count_ones());
            count += match slice {
                [] => 0,
                [_] => masked(0),
                [_, inner @ .., _] => masked(0) + count_ones(inner) + masked(slice.len() - 1),
            };
        };
        self.0.extent.for_each(steps, add).await?;
        Ok(count)
    }
}

fn count_ones(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|&word| u64::from_ne_bytes(word));
    let all = words.chain(rest.iter().map(|&byte| byte.into()));
    all.map(|word| u64::from(word.count_ones())).sum()
}

#[derive(Clone, PartialEq)]
struct Search {
    bits: Bits,
    value: bool,
}

impl Task for Search {
    type Outcome = Option<u64>;

    fn keys(&self) -> Vec<Held> {
        self.bits.extent.keys()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Option<u64>> {
        const RUN_BYTES: usize = 64;
        let other = if self.value { 0 } else { u8::MAX };
        let search = |start: usize, slice: &[u8]| {
            let runs = slice.chunks(RUN_BYTES).zip((start..).step_by(RUN_BYTES));
            let mixed = runs.filter(|(run, _)| **run != [other; RUN_BYTES]);
            for (byte, index) in mixed.flat_map(|(run, start)| run.iter().zip(start..)) {
                let found = (byte ^ other) & self.bits.mask(index);
                if found != 0 {
                    let within = u64::from(found.leading_zeros());
                    return ControlFlow::Break(self.bits.first_of(index) + within);
                }
            }
            ControlFlow::Continue(())
        };
        self.bits.extent.visit(steps, search).await
    }
}
