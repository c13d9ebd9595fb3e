//! A sorted set is the part [`ORDERED`], whose tags are a score and then a member. A small one is
//! searched for a member; a larger one also has a hashed dictionary from members to scores.

mod members;
mod range;
mod reconcile;
mod score;

use std::cmp::Ordering;

pub use range::{Edge, Selection, Span};
pub(crate) use reconcile::both_entries;
pub(super) use reconcile::describe;
pub use score::Scored;

use super::dictionary::{Dictionary, HASHED, LISTED, Spot, hashed, outgrows_listing};
use super::{batch, dictionary};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::sequence::{Content, End};
use crate::txn::{Growth, Store, StoredValue};
use score::{SCORE_BYTES, decode, encode, ordered};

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

/// An open key that is a sorted set.
#[derive(Clone, Copy)]
pub(super) struct SortedSet {
    handle: Handle,
}

impl SortedSet {
    #[inline]
    fn find(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Self>> {
        Ok(store.find_as(db, key, Kind::SortedSet)?.map(|handle| Self { handle }))
    }

    /// The key to which about `bytes` are to be added, made if it is missing and there is room.
    #[inline]
    pub(super) fn find_or_create(
        store: &mut Store,
        db: Db,
        key: &[u8],
        growth: Growth,
        bytes: u64,
    ) -> Result<Self> {
        store.find_or_create(db, key, Kind::SortedSet, growth, bytes).map(|handle| Self { handle })
    }

    /// The key must be open, and a sorted set.
    pub(super) fn at(handle: Handle) -> Self {
        Self { handle }
    }

    #[inline]
    fn len(self, store: &Store) -> u64 {
        store.part(self.handle, ORDERED).len()
    }

    /// The part in which members are found by name.
    #[inline]
    fn index(self, store: &Store) -> Dictionary {
        let mut names = Dictionary::of(store, self.handle);
        if names.part == ORDERED {
            names.prefix_bytes = SCORE_BYTES;
        }
        names
    }

    pub(super) fn score_of(self, store: &mut Store, member: &[u8]) -> Result<Option<f64>> {
        Ok(look_up(store, self.index(store), member)?.1)
    }

    /// Gives the ordered part a dictionary if it needs one. It must have none.
    fn index_if_large(self, store: &mut Store, member_bytes: usize) -> Result<()> {
        let len = self.len(store);
        if !outgrows_listing(len, member_bytes as u64) {
            return Ok(());
        }
        let tags = batch::collect(store, self.handle, ORDERED, 0..len, End::Left, |it| {
            Ok(it.tag.to_vec())
        })?;
        let halves = tags.iter().map(|tag| tag.split_at(SCORE_BYTES));
        dictionary::fill_hashed(
            store,
            self.handle,
            halves.map(|(score, member)| (member, score.into())),
        )
    }

    /// Fills an empty sorted set with distinct members that are in order.
    pub(super) fn fill(self, store: &mut Store, members: &[Scored]) -> Result<()> {
        for Scored { member, score } in members {
            store.push(self.handle, ORDERED, End::Right, &ordered(*score, member), b"".into())?;
        }
        let longest = members.iter().map(|scored| scored.member.len()).max();
        self.index_if_large(store, longest.unwrap_or(0))
    }

    /// Gives a member what `score` makes of its old score, unless the rule forbids that.
    fn rescore(
        self,
        store: &mut Store,
        rule: Rescoring,
        member: &[u8],
        score: impl FnOnce(Option<f64>) -> f64,
    ) -> Result<Option<Change>> {
        let index = self.index(store);
        let (spot, old) = look_up(store, index, member)?;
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
            let rank = rank_of(store, index, position, old, member)?;
            store.remove(self.handle, ORDERED, rank)?;
        }
        store.admit(Growth::Note, member.len() as u64)?;
        store.put(self.handle, ORDERED, &ordered(new, member), b"".into())?;
        match index.part {
            ORDERED => self.index_if_large(store, member.len())?,
            _ => index.write(store, spot, member, (&encode(new)).into())?,
        }
        Ok(Some((old, new)))
    }

    fn find_for(
        store: &mut Store,
        db: Db,
        key: &[u8],
        rule: Rescoring,
    ) -> Result<Option<SortedSet>> {
        match rule.must_exist {
            Some(true) => SortedSet::find(store, db, key),
            _ => SortedSet::find_or_create(store, db, key, Growth::Note, 0).map(Some),
        }
    }

    /// Removes members from the dictionary, in its order.
    fn unindex(self, store: &mut Store, ranks: std::ops::Range<u64>) -> Result<()> {
        let mut tags = batch::collect(store, self.handle, ORDERED, ranks, End::Left, |entry| {
            Ok(hashed(&entry.tag[SCORE_BYTES..]))
        })?;
        tags.sort_unstable();
        batch::for_each(store, tags, |store, tag| store.unset(self.handle, HASHED, &tag).map(drop))
    }

    /// The ordered part, with whole tags.
    pub(super) fn ordered_names(self, store: &Store) -> Dictionary {
        Dictionary { part: ORDERED, prefix_bytes: 0, ..Dictionary::of(store, self.handle) }
    }
}

/// A member's spot in the index, and its score.
#[inline]
fn look_up(store: &mut Store, index: Dictionary, member: &[u8]) -> Result<(Spot, Option<f64>)> {
    // A score is offloaded, and so must be loaded, only if `offload_bytes` is below its size.
    let (spot, score) = index.find(store, member, |entry| match entry.content {
        _ if index.part == ORDERED => Ok(decode(entry.tag)),
        Content::Inline(score) => Ok(decode(score)),
        offloaded => Err(StoredValue::from(offloaded)),
    })?;
    let score = score.map(|score| score.or_else(|held| store.load(held).map(|it| decode(&it))));
    Ok((spot, score.transpose()?))
}

/// The rank of a member that is at `position` in the index.
fn rank_of(
    store: &mut Store,
    index: Dictionary,
    position: u64,
    score: f64,
    member: &[u8],
) -> Result<u64> {
    if index.part == ORDERED {
        return Ok(position);
    }
    store.seek(index.handle, ORDERED, &ordered(score, member))?.or(Err(Error::IndexOutOfRange))
}
