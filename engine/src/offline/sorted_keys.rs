//! Puts the keys of an import into the order of the index.
//!
//! Once keys no longer fit in memory, each one that comes at random reads and rewrites a chunk of
//! the index. In its order they share those chunks.

use std::path::PathBuf;

use super::sorter::{Sorted, Sorter};
use crate::error::{Result, failed};
use crate::keyspace::{Db, index};

/// Gathers names, each with bytes that mean something only to the caller.
pub struct KeySorter(Sorter);

/// What a [`KeySorter`] gathered. Keys of one name stay in the order in which they were added.
pub struct SortedKeys {
    records: Sorted,
    path: PathBuf,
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
    pub(super) fn new(path: PathBuf) -> Self {
        Self(Sorter::new(path))
    }

    /// Adds a key.
    pub fn add(&mut self, db: Db, name: &[u8], contents: &[u8]) -> Result<()> {
        let added = self.0.add(db.index() as u8, &index::key_tag(name), contents);
        added.map_err(|cause| failed("write", &self.0.path)(cause))
    }

    /// Sorts them.
    pub fn finish(self) -> Result<SortedKeys> {
        let path = self.0.path.clone();
        let records = self.0.finish().map_err(failed("read", &path))?;
        Ok(SortedKeys { records, path, key: Vec::new(), contents: Vec::new() })
    }
}

impl SortedKeys {
    /// The next key, unless all have been taken.
    pub fn take(&mut self) -> Result<Option<SortedKey<'_>>> {
        let found = self.records.next(&mut self.key, &mut self.contents);
        let found = found.map_err(|cause| failed("read", &self.path)(cause))?;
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
