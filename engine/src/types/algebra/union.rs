//! Merges the repeats among the members of a union's operands.

use bytes::{Buf, Bytes};
use foldhash::HashMap;

use super::Aggregate;
use super::collector::{Collector, Few};
use crate::error::Result;
use crate::txn::Steps;
use crate::types::bulk::Sorter;
use crate::types::sorted_set::Scored;

/// A few members are merged as they come, and keep that order. Many are sorted by name, so that
/// repeats meet. Either way a member's scores are folded in the order of the operands.
pub(super) struct Union {
    aggregate: Aggregate,
    few: Few,
    places: HashMap<Bytes, usize>,
    many: Option<Sorter>,
}

/// Sorting by a hash first tells most members apart by their first bytes.
const HASH_BYTES: usize = size_of::<u32>();

impl Union {
    pub fn new(aggregate: Aggregate) -> Self {
        Self { aggregate, few: Few::default(), places: HashMap::default(), many: None }
    }

    pub async fn add(&mut self, steps: &mut Steps<'_>, mut members: Vec<Scored>) -> Result<()> {
        if self.many.is_none() {
            for scored in members {
                let next = self.few.members.len();
                match *self.places.entry(scored.member.clone()).or_insert(next) {
                    place if place == next => self.few.push(scored),
                    place => {
                        let total = &mut self.few.members[place].score;
                        *total = self.aggregate.fold(*total, scored.score);
                    }
                }
            }
            if !self.few.is_outgrown(steps) {
                return Ok(());
            }
            (members, self.places) = (std::mem::take(&mut self.few).members, HashMap::default());
        }
        let sorter = self.many.get_or_insert_default();
        for Scored { member, score } in members {
            sorter.push(
                steps,
                &crc32c::crc32c(&member).to_be_bytes(),
                &member,
                &score.to_be_bytes(),
            )?;
        }
        sorter.spill_if_full(steps).await
    }

    pub async fn finish(self, steps: &mut Steps<'_>, collector: &mut Collector) -> Result<()> {
        let Some(sorter) = self.many else {
            return collector.add(steps, self.few.members).await;
        };
        let (mut sorted, mut last) = (sorter.finish(steps).await?, None::<Scored>);
        while let Some(items) = sorted.next(steps).await? {
            let mut members = Vec::with_capacity(items.len());
            for mut item in items {
                let (member, score) = (item.tag.slice(HASH_BYTES..), item.value.get_f64());
                match last.as_mut().filter(|last| last.member == member) {
                    Some(last) => last.score = self.aggregate.fold(last.score, score),
                    None => members.extend(last.replace(Scored { member, score })),
                }
            }
            collector.add(steps, members).await?;
        }
        collector.add(steps, last.into_iter().collect()).await
    }
}
