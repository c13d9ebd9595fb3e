//! A string is a sequence of one entry.

use bytes::Bytes;

use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::store::{Growth, Txn, Value};

impl Txn<'_> {
    /// The value of a string.
    pub fn string_get(&mut self, db: Db, key: &[u8]) -> Result<Option<Bytes>> {
        let Some(handle) = self.find_as(db, key, Kind::String)? else {
            return Ok(None);
        };
        let stored = self.entry(handle, 0, 0)?;
        self.load(stored.value).map(Some)
    }

    /// Replaces whatever a key holds with a string that expires at `deadline`.
    pub fn string_set(
        &mut self,
        db: Db,
        key: &[u8],
        value: Value,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.admit(Growth::Note, value.len())?;
        match self.peek(db.into(), key) {
            Some(old) => self.destroy(old)?,
            None => self.admit_key(Growth::Note)?,
        }
        let handle = self.create(db.into(), key, Kind::String);
        self.insert(handle, 0, 0, &[], value)?;
        self.expire_at(handle, deadline)
    }
}
