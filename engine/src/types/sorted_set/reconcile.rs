//! A large sorted set holds each member twice, so either part can restore the other.

use super::ORDERED;
use super::score::{SCORE_BYTES, decode, encode, ordered};
use crate::error::Result;
use crate::keyspace::{Handle, Object};
use crate::txn::Txn;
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

impl Txn<'_> {
    pub(in crate::types) fn reconcile_sorted_set(&mut self, set: Handle) -> Result<()> {
        let complete = |txn: &mut Self, member: &[u8], score: f64| {
            both_entries(member, score).into_iter().try_for_each(|(part, tag, value)| {
                let position = txn.seek(set, part, &tag)?.err();
                position.map_or(Ok(()), |position| {
                    txn.insert(set, part, position, &tag, value[..].into())
                })
            })
        };
        self.each_item(set, HASHED, |txn, item| {
            complete(txn, &item.tag[HASH_BYTES..], decode(&item.value))
        })?;
        if self.part(set, HASHED).len() == self.part(set, ORDERED).len() {
            return Ok(());
        }
        self.each_item(set, ORDERED, |txn, item| {
            complete(txn, &item.tag[SCORE_BYTES..], decode(&item.tag))
        })
    }
}
