//! The task that reads, weighs, sorts and looks up the elements.

use std::ops::Range;

use bytes::Bytes;

use super::Order;
use super::pattern::Pattern;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::tuning::task::STEP_BYTES;
use crate::txn::{Held, Item, Name, Steps, Store, Task};
use crate::types::bulk::{Gathered, Output, Sorter, Walk, gather};
use crate::types::sorted_set::{Scored, ordinal};
use crate::types::stamp;

/// The tag of an item whose pattern named nothing.
const MISSING: Bytes = Bytes::from_static(&[0]);

#[derive(Clone, PartialEq)]
pub(super) struct Sort {
    pub db: Db,
    pub name: Name,
    pub kind: Kind,
    /// The part that has the elements, its length, and how much of a set's tags comes before them.
    pub part: u8,
    pub len: u64,
    pub prefix_bytes: usize,
    pub order: Order,
    pub by: Option<Pattern>,
    pub from: End,
    /// Which elements are wanted, by their distance from that end.
    pub picked: Range<u64>,
    pub gets: Vec<Pattern>,
    /// Whether the items are to be the elements of a list.
    pub stores: bool,
}

impl Task for Sort {
    type Outcome = Gathered;

    const READS_WHOLE_KEYS: bool = true;

    fn keys(&self) -> Vec<Held> {
        let patterns = self.by.iter().chain(&self.gets).filter_map(|it| it.keys(self.db));
        patterns.chain([Held::Key(self.name.clone())]).collect()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Gathered> {
        let mut output = match self.stores {
            // The transaction that ends the task pushes those that are still in memory.
            true => Output::new(STEP_BYTES.min(steps.buffer_bytes())),
            false => Output::for_reply(steps),
        };
        let Range { start, end } = self.picked;
        let (positions, from) = match (self.order, self.from) {
            (Order::Stored, End::Left) => (start..end, End::Left),
            (Order::Stored, End::Right) => (self.len - end..self.len - start, End::Right),
            _ => (0..self.len, End::Left),
        };
        let mut walk = Walk { name: &self.name, part: self.part, positions, from };
        let mut sorter = Sorter::new(self.from, end);
        while !walk.positions.is_empty() {
            let items = walk.items(steps).await?.into_iter();
            let elements = Vec::from_iter(items.map(|item| self.element(item)));
            match self.order {
                Order::Stored => self.emit(steps, &elements, &mut output).await?,
                _ => self.weigh(steps, &elements, &mut sorter).await?,
            }
        }
        let (mut sorted, mut skip) = (sorter.finish(steps).await?, start as usize);
        while let Some(records) = sorted.next(steps).await? {
            let skipped = skip.min(records.len());
            skip -= skipped;
            let records = records.into_iter().skip(skipped);
            let elements = Vec::from_iter(records.map(|record| self.sorted_element(record)));
            self.emit(steps, &elements, &mut output).await?;
        }
        Ok(output.finish())
    }
}

impl Sort {
    fn element(&self, item: Item) -> Bytes {
        match self.kind {
            Kind::List => item.value,
            Kind::Set => item.tag.slice(self.prefix_bytes..),
            _ => Scored::from(item).member,
        }
    }

    /// Adds elements to the sorter. A record's tag ends with its element, unless that is compared
    /// as the text of another key.
    async fn weigh(
        &self,
        steps: &mut Steps<'_>,
        mut elements: &[Bytes],
        sorter: &mut Sorter,
    ) -> Result<()> {
        let by = self.by.as_ref().unwrap_or(&Pattern::Element);
        while !elements.is_empty() {
            let look_up = |store: &mut Store| {
                gather(store, elements, |store, element| self.look_up(store, by, element))
            };
            let weights = steps.run(look_up).await?;
            for (element, weight) in elements.iter().zip(&weights) {
                if let Order::Numeric(parse) = self.order {
                    let number = weight.as_deref().map_or(Some(0.0), parse).ok_or_else(|| {
                        Error::invalid("One or more scores can't be converted into double")
                    })?;
                    sorter.push(steps, &ordinal(number).to_be_bytes(), element, &[])?;
                } else if self.by.is_some() {
                    let text = weight.as_deref().unwrap_or_default();
                    sorter.push(steps, &[weight.is_some().into()], text, element)?;
                } else {
                    sorter.push(steps, &[], element, &[])?;
                }
            }
            elements = &elements[weights.len()..];
            sorter.spill_if_full(steps).await?;
        }
        Ok(())
    }

    fn sorted_element(&self, record: Item) -> Bytes {
        match self.order {
            Order::Numeric(_) => record.tag.slice(size_of::<u64>()..),
            _ if self.by.is_some() => record.value,
            _ => record.tag,
        }
    }

    fn look_up(
        &self,
        store: &mut Store,
        pattern: &Pattern,
        element: &Bytes,
    ) -> Result<(Option<Bytes>, usize)> {
        let found = pattern.look_up(store, self.db, element)?;
        let bytes = found.as_ref().map_or(0, Bytes::len);
        Ok((found, bytes))
    }

    /// Adds to the output what each pattern names for each element.
    async fn emit(
        &self,
        steps: &mut Steps<'_>,
        elements: &[Bytes],
        output: &mut Output,
    ) -> Result<()> {
        let (patterns, mut done) = (self.gets.len(), 0);
        while done < elements.len() * patterns {
            let look_up = |store: &mut Store| {
                let turns = (done..elements.len() * patterns).take(store.step_len() as usize);
                let values = gather(store, &Vec::from_iter(turns), |store, turn| {
                    self.look_up(store, &self.gets[turn % patterns], &elements[turn / patterns])
                })?;
                Ok((values, store.now_ms()))
            };
            let (values, now_ms) = steps.run(look_up).await?;
            let stamp = self.stores.then(|| Bytes::copy_from_slice(&stamp(now_ms)));
            let item = |value: Option<Bytes>| Item {
                tag: stamp.clone().or(value.is_none().then_some(MISSING)).unwrap_or_default(),
                value: value.unwrap_or_default(),
            };
            done += values.len();
            output.extend(steps, values.into_iter().map(item).collect()).await?;
        }
        Ok(())
    }
}
