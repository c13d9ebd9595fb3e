//! Unions, intersections and differences of sets and sorted sets.
//!
//! These walk whole operands, so they read cold data in place instead of starting over at each
//! miss. A result is built in memory, and must fit
//! [`Options::reply_bytes`](crate::Options::reply_bytes).

use bytes::Bytes;
use foldhash::HashMap;

use super::dictionary::LISTED_MAX;
use super::set::as_integer;
use super::sorted_set::Scored;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::txn::{Entries, Growth, Item, Txn};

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

/// Opposite infinities cancel, and so does a weight of zero.
fn nan_as_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy)]
struct Operand {
    handle: Handle,
    is_scored: bool,
    weight: f64,
}

impl Txn<'_> {
    /// The keys that exist, in the order to use them. None if the result is plainly empty.
    fn operands(&mut self, db: Db, combination: &Combination) -> Result<Vec<Operand>> {
        let (mut operands, mut is_empty) = (Vec::new(), false);
        for (index, &(key, weight)) in combination.operands.iter().enumerate() {
            let Some(handle) = self.find(db.into(), key) else {
                is_empty |= combination.operator == Operator::Intersection
                    || combination.operator == Operator::Difference && index == 0;
                continue;
            };
            let is_scored = match self.kind_of(handle) {
                Kind::Set => false,
                Kind::SortedSet if combination.kind == Kind::SortedSet => true,
                _ => return Err(Error::WrongType),
            };
            operands.push(Operand { handle, is_scored, weight });
        }
        match (combination.operator, combination.kind) {
            _ if is_empty => operands.clear(),
            (Operator::Difference, _) | (Operator::Union, Kind::Set) => {}
            // An intersection walks the smallest. Sums are rounded in this order too.
            _ => operands.sort_by_key(|operand| self.names(operand.handle).len),
        }
        self.never_retry();
        Ok(operands)
    }

    fn walk(&mut self, operand: Operand) -> impl Iterator<Item = Result<Scored>> + use<> {
        let (names, convert): (_, fn(Item) -> Scored) = match operand.is_scored {
            true => (self.ordered_names(operand.handle), Scored::from),
            false => (self.names(operand.handle), |item| Scored { member: item.tag, score: 1.0 }),
        };
        self.all_names(names, false).map(move |item| item.map(convert))
    }

    fn probe(&mut self, operand: Operand, member: &[u8]) -> Result<Option<f64>> {
        if operand.is_scored {
            return self.score_of(operand.handle, member);
        }
        let spot = self.locate(self.names(operand.handle), member)?;
        Ok(spot.is_ok().then_some(1.0))
    }

    fn unite(&mut self, operands: &[Operand], aggregate: Aggregate) -> Result<Vec<Scored>> {
        let (mut members, mut allowance) = (Vec::<Scored>::new(), self.allowance());
        let mut places = HashMap::default();
        for &operand in operands {
            for scored in self.walk(operand) {
                let Scored { member, score } = scored?;
                let score = nan_as_zero(aggregate.weigh(score, operand.weight));
                if let Some(known) = places.get(&member).and_then(|&at| members.get_mut(at)) {
                    let known: &mut Scored = known;
                    known.score = aggregate.fold(known.score, score);
                } else {
                    allowance.spend(member.len() as u64)?;
                    places.insert(member.clone(), members.len());
                    members.push(Scored { member, score });
                }
            }
        }
        Ok(members)
    }

    /// Shows `keep` the members of an intersection or difference, until it says no.
    fn filter(
        &mut self,
        operands: &[Operand],
        combination: &Combination,
        mut keep: impl FnMut(&[u8], f64) -> Result<bool>,
    ) -> Result<()> {
        let Some((&first, others)) = operands.split_first() else {
            return Ok(());
        };
        let (aggregate, intersects) =
            (combination.aggregate, combination.operator == Operator::Intersection);
        'members: for scored in self.walk(first) {
            let Scored { member, score } = scored?;
            let mut total = nan_as_zero(aggregate.weigh(score, first.weight));
            for &other in others {
                match self.probe(other, &member)? {
                    Some(score) if intersects => {
                        total = aggregate.fold(total, aggregate.weigh(score, other.weight));
                    }
                    None if !intersects => {}
                    _ => continue 'members,
                }
            }
            if !keep(&member, total)? {
                break;
            }
        }
        Ok(())
    }

    /// The members of a combination, in the order in which a key would hold them if it is small.
    fn compute(&mut self, operands: &[Operand], combination: &Combination) -> Result<Vec<Scored>> {
        let (mut members, mut allowance) = (Vec::new(), self.allowance());
        if combination.operator == Operator::Union {
            members = self.unite(operands, combination.aggregate)?;
        } else {
            self.filter(operands, combination, |member, score| {
                allowance.spend(member.len() as u64)?;
                // A copy, so that a sparse result does not hold on to every chunk.
                let member = Bytes::copy_from_slice(member);
                members.push(Scored { member, score });
                Ok(true)
            })?;
        }
        if combination.kind == Kind::SortedSet {
            members.sort_unstable_by(|a, b| {
                let by_score = (a.score + 0.0).total_cmp(&(b.score + 0.0));
                by_score.then_with(|| a.member.cmp(&b.member))
            });
        } else if members.len() as u64 <= LISTED_MAX
            && members.iter().all(|it| as_integer(&it.member).is_some())
        {
            members.sort_by_cached_key(|it| as_integer(&it.member));
        }
        Ok(members)
    }

    /// The members of a combination: for a set as items' tags, and for a sorted set as items that
    /// convert to [`Scored`].
    pub fn combine(&mut self, db: Db, combination: &Combination) -> Result<Entries> {
        let operands = self.operands(db, combination)?;
        if let (Kind::Set, [only]) = (combination.kind, &operands[..]) {
            return Ok(self.all_names(self.names(only.handle), false));
        }
        let members = self.compute(&operands, combination)?.into_iter();
        let item = |scored: Scored| match combination.kind {
            Kind::SortedSet => scored.into(),
            _ => Item { tag: scored.member, value: Bytes::new() },
        };
        Ok(members.map(item).collect())
    }

    /// How many members a combination has, counted up to `count_max`.
    pub fn count_combined(
        &mut self,
        db: Db,
        combination: &Combination,
        count_max: u64,
    ) -> Result<u64> {
        let (operands, mut count) = (self.operands(db, combination)?, 0);
        if combination.operator == Operator::Union {
            count = self.unite(&operands, combination.aggregate)?.len() as u64;
        } else {
            self.filter(&operands, combination, |_, _| {
                count += 1;
                Ok(count < count_max)
            })?;
        }
        Ok(count.min(count_max))
    }

    /// Replaces `destination` with a combination, and returns how many members that has.
    pub fn store_combined(
        &mut self,
        db: Db,
        destination: &[u8],
        combination: &Combination,
    ) -> Result<u64> {
        let operands = self.operands(db, combination)?;
        let members = self.compute(&operands, combination)?;
        self.store_members(db, destination, combination.kind, &members)
    }

    /// Replaces a key with a set or sorted set of distinct members that are in order.
    pub(super) fn store_members(
        &mut self,
        db: Db,
        key: &[u8],
        kind: Kind,
        members: &[Scored],
    ) -> Result<u64> {
        self.delete(db, key)?;
        if members.is_empty() {
            return Ok(0);
        }
        let names = members.iter().map(|scored| &scored.member[..]);
        let bytes = names.clone().map(|name| name.len() as u64).sum();
        match kind {
            Kind::SortedSet => {
                let set = self.find_or_create(db, key, kind, Growth::Note, bytes)?;
                self.fill_sorted_set(set, members)?;
            }
            _ => {
                let set = self.find_or_create(db, key, Kind::Set, Growth::Note, bytes)?;
                self.fill_set(set, names)?;
            }
        }
        Ok(members.len() as u64)
    }
}
