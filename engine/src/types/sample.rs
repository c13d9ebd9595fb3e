//! Picks elements of a collection at random.

use bytes::Bytes;
use foldhash::HashMap;

use super::batch::held_value;
use super::dictionary::Dictionary;
use super::{Allowance, batch, bulk};
use crate::error::{Error, Result};
use crate::sequence::Entry;
use crate::tuning::task::REPEATS_MAX;
use crate::txn::{Entries, Store};

/// How many elements to pick at random.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    /// This many different ones, or all if there are fewer.
    Distinct(u64),
    /// Exactly this many, each picked from all of them.
    Repeating(u64),
}

impl Dictionary {
    /// Random items, whose tags lack the prefix.
    pub(super) fn sample(self, store: &mut Store, sample: Sample, values: bool) -> Result<Entries> {
        let (Sample::Distinct(count) | Sample::Repeating(count)) = sample;
        if sample == Sample::Distinct(count) && count >= self.len {
            return Ok(self.entries(store, values));
        }
        if count > self.len.max(REPEATS_MAX) {
            return Err(Error::invalid(format!("at most {REPEATS_MAX} picks may repeat")));
        } else if !bulk::is_quick(store, self.handle, self.part, count)? {
            return self.draw(store, sample, values, false);
        }
        let mut allowance = Allowance::new(store);
        let copy = |entry: Entry| {
            let name = Bytes::copy_from_slice(&entry.tag[self.prefix_bytes..]);
            let bytes = name.len() as u64 + if values { entry.content.len() } else { 0 };
            ((name, values.then(|| held_value(entry))), bytes)
        };
        let items = with_rng(store, |store, random| {
            let positions = match sample {
                Sample::Distinct(_) => distinct_positions(random, count, self.len),
                Sample::Repeating(_) => (0..count).map(|_| random.u64(..self.len)).collect(),
            };
            batch::map_each(store, positions, |store, position| {
                let (item, bytes) = batch::inspect(store, self.handle, self.part, position, copy)?;
                allowance.spend(bytes)?;
                batch::load_item(store, item)
            })
        })?;
        Ok(items.into_iter().collect())
    }

    /// Picks, and with `removes` removes, more elements than one transaction should.
    pub(super) fn draw(
        self,
        store: &mut Store,
        sample: Sample,
        values: bool,
        removes: bool,
    ) -> Result<Entries> {
        let (name, Self { part, prefix_bytes, .. }) = (store.name(self.handle), self);
        let task = bulk::Draw { name, part, prefix_bytes, sample, values, removes };
        store.run_task(&task, u64::MAX)?.into_entries(store)
    }
}

/// Runs an operation with a random number generator. A miss does not advance the generator, so
/// unless another operation has used it since, the retry picks the same entries and finds them
/// fetched.
pub(super) fn with_rng<T>(
    store: &mut Store,
    operation: impl FnOnce(&mut Store, &mut fastrand::Rng) -> Result<T>,
) -> Result<T> {
    let mut random = store.random().clone();
    let outcome = operation(store, &mut random);
    if !matches!(outcome, Err(Error::Retry)) {
        *store.random() = random;
    }
    outcome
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
