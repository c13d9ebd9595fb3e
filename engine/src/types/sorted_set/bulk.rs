//! Builds a large sorted set from entries that were sorted elsewhere.

use super::long::{ARRIVALS, DIGESTS, digest, is_long, long_tag};
use super::score::{SCORE_BYTES, decode, encode, ordered};
use super::{ORDERED, index};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::sequence::End;
use crate::txn::{Store, Value};
use crate::types::batch;
use crate::types::dictionary::{HASHED, SortKey, hashed};

/// The part, tag and value of the two entries that are sorted for a member. A long member is whole
/// in the tag of the first, and the value is its digest.
pub(crate) fn sorted_entries(
    member: &[u8],
    score: f64,
    offload_bytes: usize,
) -> [index::IndexEntry; 2] {
    let (whole, score) = (ordered(score, member), encode(score)[..].into());
    if is_long(member, offload_bytes) {
        let digest = SortKey::from_slice(&digest(member));
        [(ORDERED, whole, digest.clone()), (DIGESTS, digest, score)]
    } else {
        [(ORDERED, whole, SortKey::new()), (HASHED, hashed(member), score)]
    }
}

/// Appends one of [`sorted_entries`] to its part.
pub(crate) fn append_sorted(
    store: &mut Store,
    handle: Handle,
    part: u8,
    tag: &[u8],
    value: &[u8],
) -> Result<()> {
    let Some(digest) = value.try_into().ok().filter(|_| part == ORDERED) else {
        return store.push(handle, part, End::Right, tag, Value::inline(value));
    };
    let (rank, member) = (store.part(handle, ORDERED).len(), &tag[SCORE_BYTES..]);
    store.insert(
        handle,
        ORDERED,
        rank,
        &long_tag(decode(tag), member, digest),
        Value::offloaded(member),
    )?;
    let entries = batch::inspect(store, handle, ORDERED, rank, index::index_entries)?;
    entries.filter(|(part, ..)| *part == ARRIVALS).try_for_each(|(part, tag, value)| {
        store.put(handle, part, &tag, Value::inline(&value)).map(drop)
    })
}
