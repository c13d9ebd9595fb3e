//! The operations on sorted sets that go by member.

use super::long::FIRST_ARRIVAL;
use super::score::decode;
use super::{Rescored, Rescoring, Scored, SortedSet};
use crate::error::Result;
use crate::keyspace::{Db, Handle};
use crate::sequence::End;
use crate::txn::{Entries, Store, Txn};
use crate::types::bulk::{self, Method};
use crate::types::dictionary::{HASHED, Page, Step};
use crate::types::sample::Sample;

impl Txn<'_> {
    /// Adds members, or changes their scores. A score that is NaN is an error.
    pub fn sorted_set_add<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        rule: Rescoring,
        members: impl IntoIterator<Item = (f64, &'m [u8])>,
    ) -> Result<Rescored> {
        self.operation(|store| {
            let mut tally = Rescored::default();
            let Some(set) = SortedSet::find_for(store, db, key, rule)? else {
                return Ok(tally);
            };
            bulk::each(store, set.handle, rule, members, |_, (is_added, is_changed)| {
                tally.added += u64::from(is_added);
                tally.changed += u64::from(is_changed);
                Ok(())
            })?;
            store.destroy_if_empty(set.handle).map(|()| tally)
        })
    }

    /// Adds to the score of a member, which may be new. Returns the sum, if the rule allows it.
    pub fn sorted_set_increment(
        &mut self,
        db: Db,
        key: &[u8],
        rule: Rescoring,
        increment: f64,
        member: &[u8],
    ) -> Result<Option<f64>> {
        self.operation(|store| {
            let Some(set) = SortedSet::find_for(store, db, key, rule)? else {
                return Ok(None);
            };
            let sum = |old: Option<f64>| old.map_or(increment, |old| old + increment);
            Ok(set.rescore(store, rule, member, sum)?.map(|(_, new)| new))
        })
    }

    /// Removes members, and returns how many there were.
    pub fn sorted_set_remove<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        self.operation(|store| {
            let Some(set) = SortedSet::find(store, db, key)? else {
                return Ok(0);
            };
            let removed = bulk::count_each(store, set.handle, Remove, members)?;
            store.destroy_if_empty(set.handle).map(|()| removed)
        })
    }

    /// How many members a sorted set has. A missing key is an empty one, here and elsewhere.
    pub fn sorted_set_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let set = SortedSet::find(store, db, key)?;
            Ok(set.map_or(0, |set| set.len(store)))
        })
    }

    /// The score of a member.
    pub fn sorted_set_score(&mut self, db: Db, key: &[u8], member: &[u8]) -> Result<Option<f64>> {
        self.operation(|store| {
            SortedSet::find(store, db, key)?.map_or(Ok(None), |set| set.score_of(store, member))
        })
    }

    /// The scores of several members.
    pub fn sorted_set_scores<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<Vec<Option<f64>>> {
        self.operation(|store| match SortedSet::find(store, db, key)? {
            Some(set) => bulk::map_each(store, set.handle, ScoreOf, members),
            None => Ok(members.into_iter().map(|_| None).collect()),
        })
    }

    /// A member's distance from an end, and its score. The lowest scores are at the left.
    pub fn sorted_set_rank(
        &mut self,
        db: Db,
        key: &[u8],
        from: End,
        member: &[u8],
    ) -> Result<Option<(u64, f64)>> {
        self.operation(|store| {
            let Some(set) = SortedSet::find(store, db, key)? else {
                return Ok(None);
            };
            let (place, Some(score)) = set.look_up(store, member)? else {
                return Ok(None);
            };
            let rank = set.rank_of(store, &place, score, member)?;
            Ok(Some((from.position(rank, set.len(store)), score)))
        })
    }

    /// Random members, as items that convert to [`Scored`].
    pub fn sorted_set_sample(&mut self, db: Db, key: &[u8], sample: Sample) -> Result<Entries> {
        self.operation(|store| {
            SortedSet::find(store, db, key)?.map_or_else(
                || Ok(Entries::default()),
                |set| set.ordered_names(store).sample(store, sample, true),
            )
        })
    }

    /// One step of a scan of the members: first the short ones, then the long ones.
    pub fn sorted_set_scan(&mut self, db: Db, key: &[u8], step: Step) -> Result<Page<Scored>> {
        self.operation(|store| {
            let Some(set) = SortedSet::find(store, db, key)? else {
                return Ok(Page::default());
            };
            set.scan(store, step)
        })
    }
}

/// Gives a member a score, and says whether it is new, and whether it had another.
impl Method for Rescoring {
    type Argument<'a> = (f64, &'a [u8]);
    type Outcome = (bool, bool);

    #[inline]
    fn apply(&self, store: &mut Store, set: Handle, scored: (f64, &[u8])) -> Result<(bool, bool)> {
        Ok(match SortedSet::at(set).rescore(store, *self, scored.1, |_| scored.0)? {
            Some((old, new)) => (old.is_none(), old.is_some_and(|old| old != new)),
            None => (false, false),
        })
    }
}

#[derive(Clone, PartialEq)]
struct Remove;

impl Method for Remove {
    type Argument<'a> = &'a [u8];
    type Outcome = bool;

    fn apply(&self, store: &mut Store, set: Handle, member: &[u8]) -> Result<bool> {
        SortedSet::at(set).remove(store, member)
    }
}

#[derive(Clone, PartialEq)]
struct ScoreOf;

impl Method for ScoreOf {
    type Argument<'a> = &'a [u8];
    type Outcome = Option<f64>;

    fn apply(&self, store: &mut Store, set: Handle, member: &[u8]) -> Result<Option<f64>> {
        SortedSet::at(set).score_of(store, member)
    }

    fn edits(&self) -> bool {
        false
    }
}

impl SortedSet {
    pub(in crate::types) fn scan(self, store: &mut Store, step: Step) -> Result<Page<Scored>> {
        let index = self.index(store);
        let is_hashed = index.part == HASHED;
        let mut page = index.scan(store, step, is_hashed, |prefix, item| Scored {
            score: decode(if is_hashed { &item.value } else { prefix }),
            member: item.tag,
        })?;
        if page.cursor == 0 && self.has_long(store) {
            let cursor = step.cursor.max(FIRST_ARRIVAL);
            let long = self.scan_long(store, Step { cursor, ..step })?;
            page.cursor = long.cursor;
            page.items.extend(long.items);
        }
        Ok(page)
    }
}
