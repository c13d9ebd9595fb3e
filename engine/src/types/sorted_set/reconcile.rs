//! A large sorted set holds each short member twice, so either part can restore the other. A long
//! member is stored once, and restores its entries in the index.

use super::long::{ARRIVALS, DIGESTS};
use super::score::{SCORE_BYTES, decode, ordered};
use super::{ORDERED, SortedSet};
use crate::error::Result;
use crate::keyspace::Object;
use crate::txn::Store;
use crate::types::batch;
use crate::types::dictionary::{HASH_BYTES, HASHED};
use crate::types::layout::Part;

/// How many members are indexed at a time.
const BATCH: usize = 4096;

pub(in crate::types) fn describe(object: &Object, part: u8) -> Part {
    if part != ORDERED {
        return Part::index_of(ORDERED);
    }
    let all_are_short = object.part(HASHED).len() == object.part(ORDERED).len();
    Part {
        name: "members",
        label: |tag| Some(tag.get(SCORE_BYTES..)?.to_vec()),
        source: all_are_short.then_some(HASHED),
    }
}

impl SortedSet {
    pub(in crate::types) fn reconcile(self, store: &mut Store) -> Result<()> {
        batch::each_item(store, self.handle, HASHED, |store, item| {
            let (score, member) = (decode(&item.value), &item.tag[HASH_BYTES..]);
            self.seek(store, score, member)?.err().map_or(Ok(()), |rank| {
                store.insert(self.handle, ORDERED, rank, &ordered(score, member), b"".into())
            })
        })?;
        batch::clear_part(store, self.handle, DIGESTS)?;
        batch::clear_part(store, self.handle, ARRIVALS)?;
        let len = self.len(store);
        if store.part(self.handle, HASHED).len() == len {
            return Ok(());
        }
        (0..len)
            .step_by(BATCH)
            .try_for_each(|start| self.index_ranks(store, start..len.min(start + BATCH as u64)))
    }
}
