//! Unions, intersections and differences of sets and sorted sets.

mod collector;
mod combine;
mod union;

use self::collector::{Members, Outcome, Purpose, item};
use self::combine::{Combine, Operand};
use super::bulk::effort;
use super::dictionary::Dictionary;
use super::sorted_set::{Scored, SortedSet};
use super::{keys, set};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::txn::{Entries, Store, Txn};

/// Which members of several collections make the result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    /// Those in any.
    Union,
    /// Those in all.
    Intersection,
    /// Those in the first and in no other.
    Difference,
}

/// How a member's weighted scores make its score in the result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Aggregate {
    /// Their sum.
    #[default]
    Sum,
    /// The lowest.
    Min,
    /// The highest.
    Max,
    /// The sum of the weights alone.
    Count,
}

/// A collection computed from others.
#[derive(Debug, Clone, PartialEq)]
pub struct Combination<'a> {
    /// [`Kind::Set`] or [`Kind::SortedSet`]. A sorted set may also be computed from sets, whose
    /// members have the score 1.
    pub kind: Kind,
    /// Which members it has.
    pub operator: Operator,
    /// The keys, each with a weight by which its scores are multiplied.
    pub operands: Vec<(&'a [u8], f64)>,
    /// Which scores it has.
    pub aggregate: Aggregate,
}

impl<'a> Combination<'a> {
    /// One that sums scores as they are.
    pub fn new(kind: Kind, operator: Operator, keys: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self {
            kind,
            operator,
            operands: keys.into_iter().map(|key| (key, 1.0)).collect(),
            aggregate: Aggregate::default(),
        }
    }
}

impl Aggregate {
    fn weigh(self, score: f64, weight: f64) -> f64 {
        if self == Self::Count { weight } else { score * weight }
    }

    fn fold(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => nan_as_zero(total + score),
            Self::Min if score < total => score,
            Self::Max if score > total => score,
            Self::Min | Self::Max => total,
        }
    }
}

/// As in Redis, the sum of opposite infinities is 0, and so is infinity times a weight of 0.
fn nan_as_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

impl Txn<'_> {
    /// The members of a combination: for a set as items' tags, and for a sorted set as items that
    /// convert to [`Scored`].
    pub fn combine(&mut self, db: Db, combination: &Combination) -> Result<Entries> {
        self.operation(|store| {
            let (task, entries) = plan(store, db, combination, Purpose::Reply)?;
            if let (Kind::Set, [only]) = (task.kind, &task.operands[..]) {
                let set = store.named(&only.name)?;
                return Ok(Dictionary::of(store, set).entries(store, false));
            }
            match store.run_task(&task, entries)?.members {
                Members::Few(few) => Ok(few.into_iter().map(|it| item(task.kind, it)).collect()),
                Members::Reply(gathered) => gathered.into_entries(store),
                Members::Key(_) => unreachable!("no key was asked for"),
            }
        })
    }

    /// How many members a combination has, counted up to `count_max`.
    pub fn count_combined(
        &mut self,
        db: Db,
        combination: &Combination,
        count_max: u64,
    ) -> Result<u64> {
        self.operation(|store| {
            let (task, entries) = plan(store, db, combination, Purpose::Count(count_max))?;
            // A low limit is often reached among the first members, which needs no task.
            if count_max <= store.full_step_len() && entries > store.quick_len() {
                let trial = Combine { walked_max: store.full_step_len(), ..task.clone() };
                let entries = trial.walked_max * trial.operands.len() as u64;
                if store.run_task(&trial, entries)?.count >= count_max {
                    return Ok(count_max);
                }
            }
            Ok(store.run_task(&task, entries)?.count.min(count_max))
        })
    }

    /// Replaces `destination` with a combination, and returns how many members that has.
    pub fn store_combined(
        &mut self,
        db: Db,
        destination: &[u8],
        combination: &Combination,
    ) -> Result<u64> {
        self.operation(|store| {
            let (task, entries) =
                plan(store, db, combination, Purpose::Store(store.offload_bytes()))?;
            let Outcome { count, members } = store.run_task(&task, entries)?;
            match members {
                Members::Few(few) => store_members(store, db, destination, task.kind, &few),
                Members::Key(name) => {
                    let built = store.named(&name)?;
                    store.replace_key(built, db.into(), destination).map(|_| count)
                }
                Members::Reply(_) => unreachable!("no reply was asked for"),
            }
        })
    }
}

/// The task for a combination, and about how many entries it goes through.
fn plan(
    store: &mut Store,
    db: Db,
    combination: &Combination,
    purpose: Purpose,
) -> Result<(Combine, u64)> {
    let Combination { kind, operator, aggregate, .. } = *combination;
    let (mut operands, mut is_empty) = (Vec::new(), false);
    for (index, &(key, weight)) in combination.operands.iter().enumerate() {
        let Some(handle) = store.find(db.into(), key)? else {
            is_empty |= operator == Operator::Intersection
                || operator == Operator::Difference && index == 0;
            continue;
        };
        let (is_scored, Dictionary { part, len, .. }) = match store.kind_of(handle) {
            Kind::Set => (false, Dictionary::of(store, handle)),
            Kind::SortedSet if kind == Kind::SortedSet => {
                (true, SortedSet::at(handle).ordered_names(store))
            }
            _ => return Err(Error::WrongType),
        };
        let (name, effort) = (store.name(handle), effort(store, handle, part, len)?);
        operands.push(Operand { name, is_scored, weight, len, effort });
    }
    match (operator, kind) {
        _ if is_empty => operands.clear(),
        (Operator::Difference, _) | (Operator::Union, Kind::Set) => {}
        // The smallest comes first, since an intersection walks that one and probes the others.
        // Redis adds scores in this order too, so sums are rounded as they are there.
        _ => operands.sort_by_key(|operand| operand.len),
    }
    let task = Combine { kind, operator, aggregate, operands, purpose, walked_max: u64::MAX };
    let (walked, probed) = task.split();
    let effort: u64 = walked.iter().map(|operand| operand.effort).sum();
    let entries = effort.saturating_mul(probed.len().max(1) as u64);
    Ok((task, entries))
}

/// Replaces a key with a set or sorted set of distinct members that are in order.
pub(super) fn store_members(
    store: &mut Store,
    db: Db,
    key: &[u8],
    kind: Kind,
    members: &[Scored],
) -> Result<u64> {
    keys::delete(store, db, key)?;
    if members.is_empty() {
        return Ok(0);
    }
    let names = members.iter().map(|scored| &scored.member[..]);
    match kind {
        Kind::SortedSet => {
            let set = SortedSet::find_or_create(store, db, key)?;
            set.fill(store, members)?;
        }
        _ => {
            let set = store.find_or_create(db, key, Kind::Set)?;
            set::fill(store, set, names)?;
        }
    }
    Ok(members.len() as u64)
}
