//! A sorted set is the part [`ORDERED`], whose tags are a score and then a member. A small one is
//! searched for a member; a larger one also has a hashed dictionary from members to scores.

mod range;
mod reconcile;
mod score;

use std::cmp::Ordering;

pub use range::{Edge, Selection, Span};
pub(crate) use reconcile::both_entries;
pub(super) use reconcile::describe;
pub use score::Scored;
use score::{SCORE_BYTES, decode, encode, ordered};

use super::dictionary::{HASHED, LISTED, Names, Page, Spot, Step, hashed, outgrows_listing};
use super::sample::Sample;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::{Content, End};
use crate::txn::{Entries, Growth, Held, Txn};

const ORDERED: u8 = LISTED;

/// When a member may be given a score. The default is always.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rescoring {
    /// Whether the member must be there already, or must not.
    pub must_exist: Option<bool>,
    /// How a new score must compare with the old one, if there is one.
    pub must_be: Option<Ordering>,
}

/// What came of giving scores to members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Rescored {
    /// How many members are new.
    pub added: u64,
    /// How many others have a different score now.
    pub changed: u64,
}

/// A member's score before, if any, and after.
type Change = (Option<f64>, f64);

impl Txn<'_> {
    /// The part in which members are found by name.
    #[inline]
    fn index(&self, set: Handle) -> Names {
        let mut names = self.names(set);
        if names.part == ORDERED {
            names.prefix_bytes = SCORE_BYTES;
        }
        names
    }

    /// A member's spot in the index, and its score.
    #[inline]
    fn look_up(&mut self, index: Names, member: &[u8]) -> Result<(Spot, Option<f64>)> {
        // A score is in the value log only under a threshold of a few bytes.
        let (spot, score) = self.find_name(index, member, |entry| match entry.content {
            _ if index.part == ORDERED => Ok(decode(entry.tag)),
            Content::Inline(score) => Ok(decode(score)),
            offloaded => Err(Held::from(offloaded)),
        })?;
        let score = score.map(|score| score.or_else(|held| self.load(held).map(|it| decode(&it))));
        Ok((spot, score.transpose()?))
    }

    pub(super) fn score_of(&mut self, set: Handle, member: &[u8]) -> Result<Option<f64>> {
        Ok(self.look_up(self.index(set), member)?.1)
    }

    /// The rank of a member that is at `position` in the index.
    fn rank_of(&mut self, index: Names, position: u64, score: f64, member: &[u8]) -> Result<u64> {
        if index.part == ORDERED {
            return Ok(position);
        }
        self.seek(index.handle, ORDERED, &ordered(score, member))?.or(Err(Error::IndexOutOfRange))
    }

    /// Gives the ordered part a dictionary if it needs one. It must have none.
    fn index_if_large(&mut self, set: Handle, member_bytes: usize) -> Result<()> {
        let len = self.part(set, ORDERED).len();
        if !outgrows_listing(len, member_bytes as u64) {
            return Ok(());
        }
        let tags = self.gather(set, ORDERED, 0..len, End::Left, |it| Ok(it.tag.to_vec()))?;
        let halves = tags.iter().map(|tag| tag.split_at(SCORE_BYTES));
        self.fill_hashed(set, halves.map(|(score, member)| (member, score.into())))
    }

    /// Fills an empty sorted set with distinct members that are in order.
    pub(super) fn fill_sorted_set(&mut self, set: Handle, members: &[Scored]) -> Result<()> {
        for Scored { member, score } in members {
            self.push(set, ORDERED, End::Right, &ordered(*score, member), b"".into())?;
        }
        let longest = members.iter().map(|scored| scored.member.len()).max();
        self.index_if_large(set, longest.unwrap_or(0))
    }

    /// Gives a member what `score` makes of its old score, unless the rule forbids that.
    fn rescore(
        &mut self,
        set: Handle,
        rule: Rescoring,
        member: &[u8],
        score: impl FnOnce(Option<f64>) -> f64,
    ) -> Result<Option<Change>> {
        let index = self.index(set);
        let (spot, old) = self.look_up(index, member)?;
        if rule.must_exist.is_some_and(|must| must != old.is_some()) {
            return Ok(None);
        }
        let new = score(old);
        if new.is_nan() {
            return Err(Error::invalid("resulting score is not a number (NaN)"));
        }
        if let (Ok(position), Some(old)) = (spot, old) {
            if rule.must_be.is_some_and(|must| new.partial_cmp(&old) != Some(must)) {
                return Ok(None);
            } else if new == old {
                return Ok(Some((Some(old), new)));
            }
            let rank = self.rank_of(index, position, old, member)?;
            self.remove(set, ORDERED, rank)?;
        }
        self.admit(Growth::Note, member.len() as u64)?;
        self.put(set, ORDERED, &ordered(new, member), b"".into())?;
        match index.part {
            ORDERED => self.index_if_large(set, member.len())?,
            _ => self.write_name(index, spot, member, (&encode(new)).into())?,
        }
        Ok(Some((old, new)))
    }

    fn find_for(&mut self, db: Db, key: &[u8], rule: Rescoring) -> Result<Option<Handle>> {
        match rule.must_exist {
            Some(true) => self.find_as(db, key, Kind::SortedSet),
            _ => self.find_or_create(db, key, Kind::SortedSet, Growth::Note, 0).map(Some),
        }
    }

    /// Adds members, or changes their scores. A score that is NaN is an error.
    pub fn sorted_set_add<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        rule: Rescoring,
        members: impl IntoIterator<Item = (f64, &'m [u8])>,
    ) -> Result<Rescored> {
        let mut tally = Rescored::default();
        let Some(set) = self.find_for(db, key, rule)? else {
            return Ok(tally);
        };
        self.for_each(members, |txn, (score, member)| {
            match txn.rescore(set, rule, member, |_| score)? {
                Some((None, _)) => tally.added += 1,
                Some((Some(old), new)) if old != new => tally.changed += 1,
                _ => {}
            }
            Ok(())
        })?;
        self.destroy_if_empty(set).map(|()| tally)
    }

    /// Adds to the score of a member, which may be new. Returns the sum, unless the rule forbids it.
    pub fn sorted_set_increment(
        &mut self,
        db: Db,
        key: &[u8],
        rule: Rescoring,
        increment: f64,
        member: &[u8],
    ) -> Result<Option<f64>> {
        let Some(set) = self.find_for(db, key, rule)? else {
            return Ok(None);
        };
        let sum = |old: Option<f64>| old.map_or(increment, |old| old + increment);
        Ok(self.rescore(set, rule, member, sum)?.map(|(_, new)| new))
    }

    /// Removes members, and returns how many there were.
    pub fn sorted_set_remove<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<u64> {
        let Some(set) = self.find_as(db, key, Kind::SortedSet)? else {
            return Ok(0);
        };
        let removed = self.count_each(members, |txn, member| {
            let index = txn.index(set);
            let (Ok(position), Some(score)) = txn.look_up(index, member)? else {
                return Ok(false);
            };
            if index.part == HASHED {
                txn.unset(set, ORDERED, &ordered(score, member))?;
            }
            txn.remove(set, index.part, position).map(|_| true)
        })?;
        self.destroy_if_empty(set).map(|()| removed)
    }

    /// Removes members from the dictionary, in its order.
    fn unindex(&mut self, set: Handle, ranks: std::ops::Range<u64>) -> Result<()> {
        let mut tags = self.gather(set, ORDERED, ranks, End::Left, |entry| {
            Ok(hashed(&entry.tag[SCORE_BYTES..]))
        })?;
        tags.sort_unstable();
        self.for_each(tags, |txn, tag| txn.unset(set, HASHED, &tag).map(drop))
    }

    /// How many members a sorted set has. A missing key is an empty one, here and elsewhere.
    pub fn sorted_set_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        let set = self.find_as(db, key, Kind::SortedSet)?;
        Ok(set.map_or(0, |set| self.part(set, ORDERED).len()))
    }

    /// The score of a member.
    pub fn sorted_set_score(&mut self, db: Db, key: &[u8], member: &[u8]) -> Result<Option<f64>> {
        self.find_as(db, key, Kind::SortedSet)?.map_or(Ok(None), |set| self.score_of(set, member))
    }

    /// The scores of several members.
    pub fn sorted_set_scores<'m>(
        &mut self,
        db: Db,
        key: &[u8],
        members: impl IntoIterator<Item = &'m [u8]>,
    ) -> Result<Vec<Option<f64>>> {
        let set = self.find_as(db, key, Kind::SortedSet)?;
        self.map_each(members, |txn, member| set.map_or(Ok(None), |set| txn.score_of(set, member)))
    }

    /// A member's distance from an end, and its score. The lowest scores are at the left.
    pub fn sorted_set_rank(
        &mut self,
        db: Db,
        key: &[u8],
        from: End,
        member: &[u8],
    ) -> Result<Option<(u64, f64)>> {
        let Some(set) = self.find_as(db, key, Kind::SortedSet)? else {
            return Ok(None);
        };
        let index = self.index(set);
        let (Ok(position), Some(score)) = self.look_up(index, member)? else {
            return Ok(None);
        };
        let rank = self.rank_of(index, position, score, member)?;
        Ok(Some((from.position(rank, index.len), score)))
    }

    /// The ordered part, with whole tags.
    pub(super) fn ordered_names(&self, set: Handle) -> Names {
        Names { part: ORDERED, prefix_bytes: 0, ..self.names(set) }
    }

    /// Random members, as items that convert to [`Scored`].
    pub fn sorted_set_sample(&mut self, db: Db, key: &[u8], sample: Sample) -> Result<Entries> {
        self.find_as(db, key, Kind::SortedSet)?.map_or_else(
            || Ok(Entries::default()),
            |set| self.sample(self.ordered_names(set), sample, false),
        )
    }

    /// One step of a scan of the members.
    pub fn sorted_set_scan(&mut self, db: Db, key: &[u8], step: Step) -> Result<Page<Scored>> {
        let Some(set) = self.find_as(db, key, Kind::SortedSet)? else {
            return Ok(Page::default());
        };
        let index = self.index(set);
        let is_hashed = index.part == HASHED;
        self.scan_names(index, step, is_hashed, |prefix, item| Scored {
            score: decode(if is_hashed { &item.value } else { prefix }),
            member: item.tag,
        })
    }
}
