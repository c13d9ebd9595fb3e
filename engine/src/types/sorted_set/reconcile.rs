//! A large sorted set holds each member twice, so either part can restore the other.

use super::score::{SCORE_BYTES, decode, encode, ordered};
use super::{ORDERED, SortedSet};
use crate::error::Result;
use crate::keyspace::Object;
use crate::txn::Store;
use crate::types::batch;
use crate::types::dictionary::{HASH_BYTES, HASHED, SortKey, hashed};
use crate::types::layout::Part;

pub(in crate::types) fn describe(object: &Object, part: u8) -> Part {
    if part == HASHED {
        return Part::index_of(ORDERED);
    }
    Part {
        name: "members",
        label: |tag| Some(tag.get(SCORE_BYTES..)?.to_vec()),
        source: (!object.part(HASHED).is_empty()).then_some(HASHED),
    }
}

/// The part, tag and value of both entries that a member of a large sorted set has.
pub(crate) fn both_entries(member: &[u8], score: f64) -> [(u8, SortKey, SortKey); 2] {
    [
        (ORDERED, ordered(score, member), SortKey::new()),
        (HASHED, hashed(member), encode(score)[..].into()),
    ]
}

impl SortedSet {
    pub(in crate::types) fn reconcile(self, store: &mut Store) -> Result<()> {
        let complete = |store: &mut Store, member: &[u8], score: f64| {
            both_entries(member, score).into_iter().try_for_each(|(part, tag, value)| {
                let position = store.seek(self.handle, part, &tag)?.err();
                position.map_or(Ok(()), |position| {
                    store.insert(self.handle, part, position, &tag, value[..].into())
                })
            })
        };
        batch::each_item(store, self.handle, HASHED, |store, item| {
            complete(store, &item.tag[HASH_BYTES..], decode(&item.value))
        })?;
        if store.part(self.handle, HASHED).len() == self.len(store) {
            return Ok(());
        }
        batch::each_item(store, self.handle, ORDERED, |store, item| {
            complete(store, &item.tag[SCORE_BYTES..], decode(&item.tag))
        })
    }
}
