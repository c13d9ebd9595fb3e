//! Unions, intersections and differences of sets and sorted sets.
//!
//! These walk whole operands, so they read cold data in place instead of starting over at each
//! miss. A result is built in memory, and must fit
//! [`Options::reply_bytes`](crate::Options::reply_bytes).

use bytes::Bytes;
use foldhash::HashMap;

use super::dictionary::{Dictionary, LISTED_MAX};
use super::set::as_integer;
use super::sorted_set::{Scored, SortedSet};
use super::{Allowance, keys, set};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::txn::{Entries, Item, Store, Txn};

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

#[derive(Clone, Copy)]
struct Operand {
    handle: Handle,
    is_scored: bool,
    weight: f64,
}

impl Txn<'_> {
    /// The members of a combination: for a set as items' tags, and for a sorted set as items that
    /// convert to [`Scored`].
    pub fn combine(&mut self, db: Db, combination: &Combination) -> Result<Entries> {
        self.operation(|store| {
            let operands = operands(store, db, combination)?;
            if let (Kind::Set, [only]) = (combination.kind, &operands[..]) {
                return Ok(Dictionary::of(store, only.handle).entries(store, false));
            }
            let members = compute(store, &operands, combination)?.into_iter();
            let item = |scored: Scored| match combination.kind {
                Kind::SortedSet => scored.into(),
                _ => Item { tag: scored.member, value: Bytes::new() },
            };
            Ok(members.map(item).collect())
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
            let (operands, mut count) = (operands(store, db, combination)?, 0);
            if combination.operator == Operator::Union {
                count = unite(store, &operands, combination.aggregate)?.len() as u64;
            } else {
                filter(store, &operands, combination, |_, _| {
                    count += 1;
                    Ok(count < count_max)
                })?;
            }
            Ok(count.min(count_max))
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
            let operands = operands(store, db, combination)?;
            let members = compute(store, &operands, combination)?;
            store_members(store, db, destination, combination.kind, &members)
        })
    }
}

impl Operand {
    fn len(self, store: &Store) -> u64 {
        match self.is_scored {
            true => SortedSet::at(self.handle).len(store),
            false => Dictionary::of(store, self.handle).len,
        }
    }

    fn walk(self, store: &mut Store) -> impl Iterator<Item = Result<Scored>> + use<> {
        let (names, convert): (_, fn(Item) -> Scored) = match self.is_scored {
            true => (SortedSet::at(self.handle).ordered_names(store), Scored::from),
            false => {
                (Dictionary::of(store, self.handle), |item| Scored { member: item.tag, score: 1.0 })
            }
        };
        names.entries(store, self.is_scored).map(move |item| item.map(convert))
    }

    fn probe(self, store: &mut Store, member: &[u8]) -> Result<Option<f64>> {
        if self.is_scored {
            return SortedSet::at(self.handle).score_of(store, member);
        }
        let spot = Dictionary::of(store, self.handle).locate(store, member)?;
        Ok(spot.is_ok().then_some(1.0))
    }
}

/// The keys that exist, in the order in which to use them. There are none if a missing key makes
/// the result empty.
fn operands(store: &mut Store, db: Db, combination: &Combination) -> Result<Vec<Operand>> {
    let (mut operands, mut is_empty) = (Vec::new(), false);
    for (index, &(key, weight)) in combination.operands.iter().enumerate() {
        let Some(handle) = store.find(db.into(), key)? else {
            is_empty |= combination.operator == Operator::Intersection
                || combination.operator == Operator::Difference && index == 0;
            continue;
        };
        let is_scored = match store.kind_of(handle) {
            Kind::Set => false,
            Kind::SortedSet if combination.kind == Kind::SortedSet => true,
            _ => return Err(Error::WrongType),
        };
        operands.push(Operand { handle, is_scored, weight });
    }
    match (combination.operator, combination.kind) {
        _ if is_empty => operands.clear(),
        (Operator::Difference, _) | (Operator::Union, Kind::Set) => {}
        // The smallest comes first, since an intersection walks that one and probes the others.
        // Redis adds scores in this order too, so sums are rounded as they are there.
        _ => operands.sort_by_key(|operand| operand.len(store)),
    }
    store.never_retry();
    Ok(operands)
}

fn unite(store: &mut Store, operands: &[Operand], aggregate: Aggregate) -> Result<Vec<Scored>> {
    let (mut members, mut allowance) = (Vec::<Scored>::new(), Allowance::new(store));
    let mut places = HashMap::default();
    for &operand in operands {
        for scored in operand.walk(store) {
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
    store: &mut Store,
    operands: &[Operand],
    combination: &Combination,
    mut keep: impl FnMut(&[u8], f64) -> Result<bool>,
) -> Result<()> {
    let Some((&first, others)) = operands.split_first() else {
        return Ok(());
    };
    let (aggregate, intersects) =
        (combination.aggregate, combination.operator == Operator::Intersection);
    'members: for scored in first.walk(store) {
        let Scored { member, score } = scored?;
        let mut total = nan_as_zero(aggregate.weigh(score, first.weight));
        for &other in others {
            match other.probe(store, &member)? {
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
fn compute(
    store: &mut Store,
    operands: &[Operand],
    combination: &Combination,
) -> Result<Vec<Scored>> {
    let (mut members, mut allowance) = (Vec::new(), Allowance::new(store));
    if combination.operator == Operator::Union {
        members = unite(store, operands, combination.aggregate)?;
    } else {
        filter(store, operands, combination, |member, score| {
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
