//! Picks very many elements at random. They are visited in their own order, so that each chunk is
//! read or changed once.

use bytes::{Buf, Bytes};

use super::{Gathered, Output, Sorter, gather};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::sequence::{End, Entry};
use crate::txn::{Held, Item, Name, Steps, Store, Task};
use crate::types::{Sample, batch};

const NUMBER_BYTES: usize = size_of::<u64>();
const SHUFFLE_ROUNDS: u64 = 8;

#[derive(Clone, PartialEq)]
pub(in crate::types) struct Draw {
    pub name: Name,
    pub part: u8,
    /// How much of each tag is left out.
    pub prefix_bytes: usize,
    pub sample: Sample,
    pub values: bool,
    /// Whether the elements are removed. They must be distinct, and not all.
    pub removes: bool,
}

impl Task for Draw {
    type Outcome = Gathered;

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.name.clone())]
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Gathered> {
        let begin = |store: &mut Store, handle| {
            Ok((store.part(handle, self.part).len(), store.random().fork()))
        };
        let (len, mut random) = steps.with(&self.name, begin).await?;
        let (Sample::Distinct(count) | Sample::Repeating(count)) = self.sample;
        // From the right, a removal does not move the positions that are still to come.
        let (mut by_position, seed) = (Sorter::new(End::Right, u64::MAX), random.u64(..));
        for turn in 0..count {
            let position = match self.sample {
                Sample::Distinct(_) => shuffled(turn, len, seed),
                Sample::Repeating(_) => random.u64(..len),
            };
            by_position.push(steps, &position.to_be_bytes(), &[], &turn.to_be_bytes())?;
            by_position.spill_if_full(steps).await?;
        }

        let (mut draws, mut by_turn) = (by_position.finish(steps).await?, Sorter::default());
        while let Some(batch) = draws.next(steps).await? {
            let mut rest = &batch[..];
            while !rest.is_empty() {
                let step = |store: &mut Store, handle| {
                    gather(store, rest, |store, draw| self.take(store, handle, draw))
                };
                let items = match self.removes {
                    true => steps.edit(&self.name, step).await?,
                    false => steps.with(&self.name, step).await?,
                };
                for (draw, item) in rest.iter().zip(&items) {
                    by_turn.push(steps, &draw.value, &item.tag, &item.value)?;
                }
                rest = &rest[items.len()..];
                by_turn.spill_if_full(steps).await?;
            }
        }

        let (mut sorted, mut output) = (by_turn.finish(steps).await?, Output::for_reply(steps));
        while let Some(mut items) = sorted.next(steps).await? {
            items.iter_mut().for_each(|item| item.tag.advance(NUMBER_BYTES));
            output.extend(steps, items).await?;
        }
        Ok(output.finish())
    }
}

impl Draw {
    fn take(&self, store: &mut Store, handle: Handle, draw: &Item) -> Result<(Item, usize)> {
        let position = (&draw.tag[..]).get_u64();
        let copy = |entry: Entry| {
            let tag = Bytes::copy_from_slice(&entry.tag[self.prefix_bytes..]);
            (tag, self.values.then(|| entry.content.into()))
        };
        let copied = batch::inspect(store, handle, self.part, position, copy)?;
        let item = batch::load_item(store, copied)?;
        if self.removes {
            store.remove(handle, self.part, position)?;
        }
        let bytes = item.tag.len() + item.value.len();
        Ok((item, bytes))
    }
}

/// Where a shuffle of `0..len` puts `index`, without keeping the shuffle. A Feistel network permutes
/// the numbers below a power of four, and is applied until the result is in range.
fn shuffled(mut index: u64, len: u64, seed: u64) -> u64 {
    let half_bits = len.ilog2() / 2 + 1;
    let mask = (1 << half_bits) - 1;
    loop {
        let (mut high, mut low) = (index >> half_bits, index & mask);
        for round in 0..SHUFFLE_ROUNDS {
            let mixed = fastrand::Rng::with_seed(seed ^ (low * SHUFFLE_ROUNDS + round)).u64(..);
            (high, low) = (low, high ^ mixed & mask);
        }
        index = high << half_bits | low;
        if index < len {
            return index;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::shuffled;

    #[test]
    fn a_shuffle_is_a_permutation_that_favours_no_place() {
        for len in [1, 2, 5, 64, 1000] {
            let mut all = Vec::from_iter((0..len).map(|index| shuffled(index, len, 7)));
            all.sort_unstable();
            assert!(all.into_iter().eq(0..len));
        }
        let (mut hits, mut random) = ([0; 20], fastrand::Rng::with_seed(1));
        (0..20_000).for_each(|_| hits[shuffled(3, 20, random.u64(..)) as usize] += 1);
        assert!(hits.iter().all(|hits| (850..1150).contains(hits)), "{hits:?}");
    }
}
