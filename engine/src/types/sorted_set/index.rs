//! Finds members by name. A small set of short members is searched. In any other, each member has
//! entries in the index: one in the dictionary [`HASHED`], or two if it is [long](super::long).

use std::ops::Range;

use super::long::{ARRIVALS, DIGESTS, Digest, arrival, digest, digest_in, is_long};
use super::score::{SCORE_BYTES, decode};
use super::{ORDERED, SortedSet};
use crate::error::{Error, Result};
use crate::sequence::{Content, End, Entry};
use crate::tuning::read::UNINDEXED_AHEAD;
use crate::txn::{Locator, Store, StoredValue, Value};
use crate::types::batch;
use crate::types::dictionary::{Dictionary, HASH_BYTES, HASHED, SortKey, Spot, hashed};

pub(super) const INDEX_PARTS: [u8; 3] = [HASHED, DIGESTS, ARRIVALS];

/// A part, a tag and a value.
pub(super) type IndexEntry = (u8, SortKey, SortKey);

/// Where a member is, or else where it can go.
pub(super) enum Place {
    Short(Dictionary, Spot),
    /// With its rank, if it is there.
    Long(Digest, Option<u64>),
}

/// What the index holds for an entry of [`ORDERED`].
pub(super) fn index_entries(entry: Entry) -> impl Iterator<Item = IndexEntry> + use<> {
    let (score, name) = entry.tag.split_at(SCORE_BYTES);
    let by_name = match entry.content.len() {
        0 => (HASHED, hashed(name), score.into()),
        _ => (DIGESTS, digest_in(entry.tag).into(), score.into()),
    };
    let by_arrival = Locator::of(entry.content).map(|member| arrival(score, member));
    std::iter::once(by_name).chain(by_arrival.map(|(tag, value)| (ARRIVALS, tag, value)))
}

impl SortedSet {
    /// The part in which short members are found by name.
    #[inline]
    pub(super) fn index(self, store: &Store) -> Dictionary {
        match Dictionary::of(store, self.handle) {
            names if names.part == HASHED => names,
            names if self.has_long(store) => {
                Dictionary { part: HASHED, len: 0, prefix_bytes: HASH_BYTES, ..names }
            }
            names => Dictionary { prefix_bytes: SCORE_BYTES, ..names },
        }
    }

    /// A member's place and its score.
    #[inline]
    pub(super) fn look_up(self, store: &mut Store, member: &[u8]) -> Result<(Place, Option<f64>)> {
        let index = self.index(store);
        let (spot, score) =
            if index.len == 0 { (Err(0), None) } else { look_up_short(store, index, member)? };
        let is_long = is_long(member, store.offload_bytes());
        if score.is_none() && (is_long || self.may_be_long(store, member)) {
            let digest = digest(member);
            let (digests, reader) = store.read_part(self.handle, DIGESTS);
            match digests.find(&digest, reader, |entry| entry.content.inline().map(decode))? {
                Err(_) if is_long => return Ok((Place::Long(digest, None), None)),
                // If another member has the same digest, this one is stored as a short one.
                Ok((_, Some(score))) => {
                    if let Ok(rank) = self.seek(store, score, member)? {
                        return Ok((Place::Long(digest, Some(rank)), Some(score)));
                    }
                }
                _ => {}
            }
        }
        Ok((Place::Short(index, spot), score))
    }

    /// The rank of a member that is there.
    pub(super) fn rank_of(
        self,
        store: &mut Store,
        place: &Place,
        score: f64,
        member: &[u8],
    ) -> Result<u64> {
        match *place {
            Place::Short(Dictionary { part: ORDERED, .. }, Ok(rank))
            | Place::Long(_, Some(rank)) => Ok(rank),
            _ => self.seek(store, score, member)?.or(Err(Error::IndexOutOfRange)),
        }
    }

    /// What the index holds for the members at `ranks`, in its own order. No member is read.
    pub(super) fn index_of(self, store: &mut Store, ranks: Range<u64>) -> Result<Vec<IndexEntry>> {
        let mut entries = Vec::new();
        batch::collect(store, self.handle, ORDERED, ranks, End::Left, |entry| {
            entries.extend(index_entries(entry));
            Ok(())
        })?;
        entries.sort_unstable_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        Ok(entries)
    }

    /// Enters the members at `ranks` in the index, in place of what it had for them.
    pub(super) fn index_ranks(self, store: &mut Store, ranks: Range<u64>) -> Result<()> {
        let entries = self.index_of(store, ranks)?;
        batch::for_each(store, entries, |store, (part, tag, value)| {
            store.put(self.handle, part, &tag, Value::inline(&value)).map(drop)
        })
    }

    /// Removes the members at `ranks` from the index.
    pub(super) fn unindex(self, store: &mut Store, ranks: Range<u64>) -> Result<()> {
        let entries = self.index_of(store, ranks.clone())?;
        let outcome = batch::for_each(store, entries, |store, (part, tag, _)| {
            store.unset(self.handle, part, &tag).map(drop)
        });
        if let (Err(Error::Retry), 0) = (&outcome, ranks.start) {
            // A schedule is consumed from its start, so the members after these will go next.
            let next = ranks.end..self.len(store).min(ranks.end + UNINDEXED_AHEAD);
            for (part, tag, _) in self.index_of(store, next).unwrap_or_default() {
                _ = store.seek(self.handle, part, &tag);
            }
        }
        outcome
    }
}

/// A member's spot in the dictionary or the listing, and its score.
#[inline]
fn look_up_short(
    store: &mut Store,
    index: Dictionary,
    member: &[u8],
) -> Result<(Spot, Option<f64>)> {
    // A score is offloaded, and so must be loaded, only if `offload_bytes` is below its size.
    let (spot, score) = index.find(store, member, |entry| match entry.content {
        _ if index.part == ORDERED => Ok(decode(entry.tag)),
        Content::Inline(score) => Ok(decode(score)),
        offloaded => Err(StoredValue::from(offloaded)),
    })?;
    let score = score.map(|score| score.or_else(|held| store.load(held).map(|it| decode(&it))));
    Ok((spot, score.transpose()?))
}
