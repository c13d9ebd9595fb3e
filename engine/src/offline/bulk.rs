//! Builds a hash, set or sorted set that is larger than memory.
//!
//! Their entries are kept in an order of the engine's own, so adding them as they come would read
//! and rewrite a chunk for each. They are sorted on disk first, and then only appended.

use super::Import;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::segment::Sorter;
use crate::sequence::End;
use crate::txn::Store;
use crate::types::{HASHED, append_sorted, hashed, sorted_entries};

const TRANSACTION_BYTES: usize = 128 << 10;

/// The contents of one key, on their way to [`Import::add_bulk`].
pub struct Bulk {
    kind: Kind,
    offload_bytes: usize,
    /// An entry's key is its part and then its tag.
    entries: Sorter,
}

impl Bulk {
    pub(super) fn new(kind: Kind, offload_bytes: usize, entries: Sorter) -> Self {
        Self { kind, offload_bytes, entries }
    }

    /// Adds a hash's field, or with an empty value a set's member.
    pub fn add_field(&mut self, name: &[u8], value: &[u8]) -> Result<()> {
        self.add(HASHED, &hashed(name), value)
    }

    /// Adds a sorted set's member.
    pub fn add_scored(&mut self, member: &[u8], score: f64) -> Result<()> {
        sorted_entries(member, score, self.offload_bytes)
            .iter()
            .try_for_each(|(part, tag, value)| self.add(*part, tag, value))
    }

    fn add(&mut self, part: u8, tag: &[u8], value: &[u8]) -> Result<()> {
        self.entries.add(&[&[part], tag], &[value])
    }
}

impl Import {
    /// Makes a key, which must not exist, of what was gathered. A repeated name is an error.
    pub fn add_bulk(&mut self, db: Db, key: &[u8], Bulk { kind, entries, .. }: Bulk) -> Result<()> {
        let mut entries = entries.finish()?;
        let [mut place, mut previous, mut value] = [(); 3].map(|()| Vec::new());
        while !entries.is_done() {
            let append_some = |store: &mut Store| {
                let handle = store.find_or_create(db, key, kind)?;
                let mut bytes = 0;
                while bytes < TRANSACTION_BYTES && entries.next(&mut place, &mut value)? {
                    if place == previous {
                        return Err(Error::invalid("a field or member is there twice"));
                    }
                    let (part, tag) = (place[0], &place[1..]);
                    match kind {
                        Kind::SortedSet => append_sorted(store, handle, part, tag, &value)?,
                        _ => store.push(handle, part, End::Right, tag, (&value).into())?,
                    }
                    bytes += place.len() + value.len();
                    std::mem::swap(&mut previous, &mut place);
                }
                Ok(())
            };
            self.run(|txn| txn.operation(append_some))?;
        }
        Ok(())
    }
}
