//! Picks elements of a collection at random.

use bytes::Bytes;
use foldhash::HashMap;

use super::batch::hold;
use super::dictionary::Names;
use crate::error::{Error, Result};
use crate::sequence::Entry;
use crate::txn::{Entries, Txn};

/// How many elements to pick at random.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    /// This many different ones, or all if there are fewer.
    Distinct(u64),
    /// Exactly this many, each picked from all of them.
    Repeating(u64),
}

impl Txn<'_> {
    /// Runs an operation with a source of chance. Its retry gets the same numbers, unless another
    /// operation has taken them, and so finds what was fetched for it.
    pub(super) fn with_chance<T>(
        &mut self,
        operation: impl FnOnce(&mut Self, &mut fastrand::Rng) -> Result<T>,
    ) -> Result<T> {
        let mut random = self.random().clone();
        let outcome = operation(self, &mut random);
        if !matches!(outcome, Err(Error::Retry)) {
            *self.random() = random;
        }
        outcome
    }

    /// Random items, whose tags lack the prefix.
    pub(super) fn sample(&mut self, names: Names, sample: Sample, values: bool) -> Result<Entries> {
        let (Sample::Distinct(count) | Sample::Repeating(count)) = sample;
        if sample == Sample::Distinct(count) && count >= names.len {
            return Ok(self.all_names(names, values));
        }
        let mut allowance = self.allowance();
        allowance.check_count(count)?;
        let copy = |entry: Entry| {
            let name = Bytes::copy_from_slice(&entry.tag[names.prefix_bytes..]);
            let bytes = name.len() as u64 + if values { entry.content.len() } else { 0 };
            ((name, values.then(|| hold(entry))), bytes)
        };
        let items = self.with_chance(|txn, random| {
            let positions = match sample {
                Sample::Distinct(_) => distinct_positions(random, count, names.len),
                Sample::Repeating(_) => (0..count).map(|_| random.u64(..names.len)).collect(),
            };
            txn.map_each(positions, |txn, position| {
                let (item, bytes) = txn.inspect(names.handle, names.part, position, copy)?;
                allowance.spend(bytes)?;
                txn.load_item(item)
            })
        })?;
        Ok(items.into_iter().collect())
    }
}

/// The first `count` of a shuffle of `0..len`. Only the places that were swapped are kept.
fn distinct_positions(random: &mut fastrand::Rng, count: u64, len: u64) -> Vec<u64> {
    let mut swapped = HashMap::default();
    let draw = |next: u64| {
        let (drawn, displaced) = (random.u64(next..len), swapped.remove(&next).unwrap_or(next));
        if drawn == next {
            return displaced;
        }
        swapped.insert(drawn, displaced).unwrap_or(drawn)
    };
    (0..count).map(draw).collect()
}
