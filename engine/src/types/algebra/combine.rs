//! The task that computes a combination.
//!
//! Operands are walked in the order of their indexes. An intersection or difference probes the
//! others for each member of the first, which therefore goes through their indexes in order too.

use super::collector::{Collector, Outcome, Purpose};
use super::union::Union;
use super::{Aggregate, Operator, nan_as_zero};
use crate::error::Result;
use crate::keyspace::{Handle, Kind};
use crate::txn::{Held, Item, Name, Steps, Store, Task};
use crate::types::bulk::gather;
use crate::types::dictionary::{Dictionary, Page, Step};
use crate::types::sorted_set::{Scored, SortedSet};

#[derive(Clone, PartialEq)]
pub(super) struct Operand {
    pub name: Name,
    pub is_scored: bool,
    pub weight: f64,
    pub len: u64,
    /// What walking it costs.
    pub effort: u64,
}

impl Operand {
    fn page(&self, store: &mut Store, handle: Handle, step: Step) -> Result<Page<Scored>> {
        if self.is_scored {
            return SortedSet::at(handle).scan(store, step);
        }
        let scored = |_: &[u8], item: Item| Scored { member: item.tag, score: 1.0 };
        Dictionary::of(store, handle).scan(store, step, false, scored)
    }

    fn probe(&self, store: &mut Store, handle: Handle, member: &[u8]) -> Result<Option<f64>> {
        if self.is_scored {
            return SortedSet::at(handle).score_of(store, member);
        }
        Ok(Dictionary::of(store, handle).locate(store, member)?.is_ok().then_some(1.0))
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Combine {
    pub kind: Kind,
    pub operator: Operator,
    pub aggregate: Aggregate,
    /// The keys that exist, in the order in which to use them.
    pub operands: Vec<Operand>,
    pub purpose: Purpose,
    /// It stops once it has walked this many members.
    pub walked_max: u64,
}

impl Task for Combine {
    type Outcome = Outcome;

    const READS_WHOLE_KEYS: bool = true;

    fn keys(&self) -> Vec<Held> {
        self.operands.iter().map(|operand| Held::Key(operand.name.clone())).collect()
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<Outcome> {
        let mut collector = Collector::new(steps, self.kind, self.purpose);
        let mut union = (self.operator == Operator::Union).then(|| Union::new(self.aggregate));
        let (walked, probed) = self.split();
        let mut left = self.walked_max;
        for operand in walked {
            let mut cursor = Some(0);
            while let Some(start) = cursor.filter(|_| left > 0 && !collector.is_complete()) {
                let read = |store: &mut Store, handle| {
                    let count = store.step_len().min(left);
                    operand.page(store, handle, Step { cursor: start, count, filter: &|_| true })
                };
                let Page { cursor: next, items: mut members } =
                    steps.with(&operand.name, read).await?;
                cursor = (next != 0).then_some(next);
                left = left.saturating_sub(members.len() as u64);
                for Scored { score, .. } in &mut members {
                    *score = nan_as_zero(self.aggregate.weigh(*score, operand.weight));
                }
                for other in probed {
                    members = self.filter(steps, other, members).await?;
                }
                match &mut union {
                    Some(union) => union.add(steps, members).await?,
                    None => collector.add(steps, members).await?,
                }
            }
        }
        if let Some(union) = union {
            union.finish(steps, &mut collector).await?;
        }
        collector.finish(steps).await
    }
}

impl Combine {
    /// The operands that are walked, and those that are probed.
    pub fn split(&self) -> (&[Operand], &[Operand]) {
        let len = self.operands.len();
        self.operands.split_at(if self.operator == Operator::Union { len } else { len.min(1) })
    }

    /// Those of some members that another operand lets through, with their scores so far.
    async fn filter(
        &self,
        steps: &mut Steps<'_>,
        other: &Operand,
        members: Vec<Scored>,
    ) -> Result<Vec<Scored>> {
        let mut scores = Vec::with_capacity(members.len());
        while scores.len() < members.len() {
            let probe = |store: &mut Store, handle| {
                gather(store, &members[scores.len()..], |store, scored| {
                    Ok((other.probe(store, handle, &scored.member)?, scored.member.len()))
                })
            };
            let found = steps.with(&other.name, probe).await?;
            scores.extend(found);
        }
        let (aggregate, intersects) = (self.aggregate, self.operator == Operator::Intersection);
        let pass = |(scored, found): (Scored, Option<f64>)| match found {
            Some(score) if intersects => {
                let score = aggregate.fold(scored.score, aggregate.weigh(score, other.weight));
                Some(Scored { score, ..scored })
            }
            None if !intersects => Some(scored),
            _ => None,
        };
        Ok(members.into_iter().zip(scores).filter_map(pass).collect())
    }
}
