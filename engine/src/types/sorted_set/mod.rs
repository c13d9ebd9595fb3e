//! A sorted set is the part [`ORDERED`], whose tags are a score and then a member, and an [`index`]
//! from members to scores. [`long`] members are stored in a form of their own.

mod bulk;
mod cut;
mod index;
mod long;
mod members;
mod range;
mod reconcile;
mod score;

use std::cmp::Ordering;

pub(crate) use bulk::{append_sorted, sorted_entries};
pub use range::{Edge, Selection, Span};
pub(super) use reconcile::describe;
pub use score::Scored;
pub(super) use score::ordinal;

use super::dictionary::{Dictionary, HASHED, LISTED, outgrows_listing};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind};
use crate::txn::{OwnedEntry, Store, Value};
use index::Place;
use long::{Digest, digest, is_long, long_tag};
use score::{encode, ordered};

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

    #[inline]
    pub(super) fn find_or_create(store: &mut Store, db: Db, key: &[u8]) -> Result<Self> {
        store.find_or_create(db, key, Kind::SortedSet).map(|handle| Self { handle })
    }

    /// The key must be open, and a sorted set.
    pub(super) fn at(handle: Handle) -> Self {
        Self { handle }
    }

    #[inline]
    pub(super) fn len(self, store: &Store) -> u64 {
        store.part(self.handle, ORDERED).len()
    }

    pub(super) fn score_of(self, store: &mut Store, member: &[u8]) -> Result<Option<f64>> {
        Ok(self.look_up(store, member)?.1)
    }

    /// Gives the ordered part an index if it needs one. It must have none.
    fn index_if_large(self, store: &mut Store, member_bytes: usize) -> Result<()> {
        let len = self.len(store);
        let needs_index = outgrows_listing(len, member_bytes as u64) || self.has_long(store);
        if needs_index { self.index_ranks(store, 0..len) } else { Ok(()) }
    }

    /// Fills an empty sorted set with distinct members that are in order.
    pub(super) fn fill(self, store: &mut Store, members: &[Scored]) -> Result<()> {
        let mut digests = foldhash::HashSet::default();
        for (rank, Scored { member, score }) in (0..).zip(members) {
            let digest = is_long(member, store.offload_bytes()).then(|| digest(member));
            let digest = digest.filter(|digest| digests.insert(*digest));
            self.insert(store, rank, *score, member, digest.as_ref())?;
        }
        let longest = members.iter().map(|scored| scored.member.len()).max();
        self.index_if_large(store, longest.unwrap_or(0))
    }

    /// Adds a member to the ordered part: as a long one if it comes with a digest.
    #[inline]
    fn insert(
        self,
        store: &mut Store,
        rank: u64,
        score: f64,
        member: &[u8],
        digest: Option<&Digest>,
    ) -> Result<()> {
        match digest.map(|digest| long_tag(score, member, digest)) {
            Some(tag) => store.insert(self.handle, ORDERED, rank, &tag, Value::offloaded(member)),
            None => {
                store.note_added(self.handle, member);
                store.insert(self.handle, ORDERED, rank, &ordered(score, member), b"".into())
            }
        }
    }

    /// Gives a member what `score` makes of its old score, unless the rule forbids that.
    fn rescore(
        self,
        store: &mut Store,
        rule: Rescoring,
        member: &[u8],
        score: impl FnOnce(Option<f64>) -> f64,
    ) -> Result<Option<Change>> {
        let (place, old) = self.look_up(store, member)?;
        if rule.must_exist.is_some_and(|must| must != old.is_some()) {
            return Ok(None);
        }
        let new = score(old);
        if new.is_nan() {
            return Err(Error::invalid("resulting score is not a number (NaN)"));
        }
        let was_indexed = match place {
            Place::Short(index, _) => index.part == HASHED,
            Place::Long(..) => self.index(store).part == HASHED,
        };
        let mut stored = None;
        if let Some(old) = old {
            if rule.must_be.is_some_and(|must| new.partial_cmp(&old) != Some(must)) {
                return Ok(None);
            } else if new == old {
                return Ok(Some((Some(old), new)));
            }
            let rank = self.rank_of(store, &place, old, member)?;
            let removed = store.remove(self.handle, ORDERED, rank)?;
            stored = matches!(place, Place::Long(..)).then(|| OwnedEntry::from(removed).value);
        }
        let (Ok(rank) | Err(rank)) = self.seek(store, new, member)?;
        match (&place, stored) {
            (Place::Short(..), _) => self.insert(store, rank, new, member, None)?,
            (Place::Long(digest, _), None) => {
                self.insert(store, rank, new, member, Some(digest))?
            }
            // It keeps its address, and so its turn in a scan.
            (Place::Long(digest, _), Some(stored)) => {
                let tag = long_tag(new, member, digest);
                store.insert(self.handle, ORDERED, rank, &tag, stored.as_value())?;
            }
        }
        match place {
            _ if !was_indexed => self.index_if_large(store, member.len())?,
            Place::Short(index, spot) => index.write(store, spot, member, (&encode(new)).into())?,
            Place::Long(..) => self.index_ranks(store, rank..rank + 1)?,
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
            _ => SortedSet::find_or_create(store, db, key).map(Some),
        }
    }

    /// Removes a member, and says whether it was there. The key may be left empty.
    fn remove(self, store: &mut Store, member: &[u8]) -> Result<bool> {
        let (place, Some(score)) = self.look_up(store, member)? else {
            return Ok(false);
        };
        let rank = self.rank_of(store, &place, score, member)?;
        match place {
            Place::Short(Dictionary { part: HASHED, .. }, Ok(position)) => {
                store.remove(self.handle, HASHED, position)?;
            }
            Place::Short(..) => {}
            Place::Long(..) => self.unindex(store, rank..rank + 1)?,
        }
        store.remove(self.handle, ORDERED, rank)?;
        store.note_taken(Some(member));
        Ok(true)
    }

    /// The ordered part. With their values, its items convert to [`Scored`].
    pub(super) fn ordered_names(self, store: &Store) -> Dictionary {
        Dictionary { handle: self.handle, part: ORDERED, len: self.len(store), prefix_bytes: 0 }
    }
}
