//! A quick way for an import to make a small hash, which is what most dumps are full of.

use smallvec::SmallVec;

use super::dictionary::{LISTED, LISTED_NAME_BYTES_MAX, is_same, outgrows_listing};
use super::hash;
use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::txn::Txn;

impl Txn<'_> {
    /// The same as [`Txn::hash_set`], but quicker for a new, small hash in an import.
    pub fn hash_restore<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        pairs: impl IntoIterator<Item = (&'v [u8], &'v [u8])>,
    ) -> Result<u64> {
        self.operation(|store| {
            let pairs: SmallVec<[_; 32]> = pairs.into_iter().collect();
            let is_plain = |(index, &(field, value)): (usize, &(&[u8], &[u8]))| {
                !outgrows_listing(index as u64 + 1, field.len().max(value.len()) as u64)
                    && field.len() <= LISTED_NAME_BYTES_MAX
                    && !pairs[..index].iter().any(|(earlier, _)| is_same(earlier, field))
            };
            let is_quick = !pairs.is_empty()
                && pairs.iter().enumerate().all(is_plain)
                && store.peek(db.into(), key)?.is_none();
            if !is_quick {
                return hash::set_fields(store, db, key, pairs);
            }
            let hash = store.create(db.into(), key, Kind::Hash);
            store.fill_new(hash, LISTED, &pairs)?;
            Ok(pairs.len() as u64)
        })
    }
}
