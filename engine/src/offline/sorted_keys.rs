//! Puts the keys of an import into the order of the index.
//!
//! Once keys no longer fit in memory, each one that comes at random reads and rewrites a chunk of
//! the index. In its order they share those chunks.

use crate::error::Result;
use crate::keyspace::{Db, index};
use crate::segment::{Sorted, Sorter};

/// Gathers names, each with bytes that mean something only to the caller.
pub struct KeySorter(pub(super) Sorter);

/// What a [`KeySorter`] gathered. Keys of one name stay in the order in which they were added.
pub struct SortedKeys {
    records: Sorted,
    key: Vec<u8>,
    contents: Vec<u8>,
}

/// One of the [`SortedKeys`].
pub struct SortedKey<'a> {
    /// Its database.
    pub db: Db,
    /// Its name.
    pub name: &'a [u8],
    /// What was added with it.
    pub contents: &'a [u8],
    /// Whether the next key has the same database and name.
    pub is_repeated: bool,
}

impl KeySorter {
    /// Adds a key.
    pub fn add(&mut self, db: Db, name: &[u8], contents: &[u8]) -> Result<()> {
        self.0.add(&[&[db.index() as u8], &index::key_tag(name)], &[contents])
    }

    /// Sorts them.
    pub fn finish(self) -> Result<SortedKeys> {
        Ok(SortedKeys { records: self.0.finish()?, key: Vec::new(), contents: Vec::new() })
    }
}

impl SortedKeys {
    /// The next key, unless all have been taken.
    pub fn take(&mut self) -> Result<Option<SortedKey<'_>>> {
        let found = self.records.next(&mut self.key, &mut self.contents)?;
        Ok(self.key.split_first().filter(|_| found).and_then(|(&db, tag)| {
            Some(SortedKey {
                db: Db::new(db.into())?,
                name: index::name_in(tag)?,
                contents: &self.contents,
                is_repeated: self.records.peek() == Some(&self.key),
            })
        }))
    }
}
