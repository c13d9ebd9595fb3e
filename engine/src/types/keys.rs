//! Operations on keys of any type.

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Space};
use crate::txn::{Scope, Store, Txn};

impl Txn<'_> {
    /// The type of a key, if it exists.
    pub fn kind(&mut self, db: Db, key: &[u8]) -> Result<Option<Kind>> {
        self.operation(|store| Ok(store.peek(db.into(), key)?.map(|handle| store.kind_of(handle))))
    }

    /// Removes a key at once, whatever its size, and says whether it existed.
    pub fn delete(&mut self, db: Db, key: &[u8]) -> Result<bool> {
        self.operation(|store| delete(store, db, key))
    }

    /// `None` if the key is missing, and otherwise when it expires, in Unix milliseconds.
    pub fn deadline(&mut self, db: Db, key: &[u8]) -> Result<Option<Option<u64>>> {
        self.operation(|store| {
            Ok(store.peek(db.into(), key)?.map(|handle| store.deadline_of(handle)))
        })
    }

    /// Sets or clears when a key expires, and says whether it exists. A time that has come
    /// removes the key.
    pub fn set_deadline(&mut self, db: Db, key: &[u8], deadline: Option<u64>) -> Result<bool> {
        self.operation(|store| {
            let Some(handle) = store.find(db.into(), key)? else {
                return Ok(false);
            };
            expire_at(store, handle, deadline).map(|()| true)
        })
    }

    /// Moves a key, with its deadline. False if the new name is taken and `replace` is not set.
    pub fn rename(
        &mut self,
        db: Db,
        key: &[u8],
        to_db: Db,
        to_key: &[u8],
        replace: bool,
    ) -> Result<bool> {
        self.operation(|store| {
            let handle = store.peek(db.into(), key)?.ok_or(Error::NoSuchKey)?;
            if (db, key) == (to_db, to_key) {
                return Ok(replace);
            }
            let free = free_name(store, to_db, to_key, replace)?;
            if free {
                store.rename_object(handle, to_db.into(), to_key)?;
            }
            Ok(free)
        })
    }

    /// Copies a key, with its deadline. The two share their data on disk, so size does not
    /// matter. False if the key is missing, or the new name is taken and `replace` is not set.
    pub fn copy(
        &mut self,
        db: Db,
        key: &[u8],
        to_db: Db,
        to_key: &[u8],
        replace: bool,
    ) -> Result<bool> {
        self.operation(|store| {
            let Some(handle) = store.find(db.into(), key)? else {
                return Ok(false);
            };
            let free = (db, key) != (to_db, to_key) && free_name(store, to_db, to_key, replace)?;
            if free {
                store.copy_object(handle, to_db.into(), to_key);
            }
            Ok(free)
        })
    }

    /// About how many bytes a key holds, in RAM and on disk, before compression.
    pub fn memory_usage(&mut self, db: Db, key: &[u8]) -> Result<Option<u64>> {
        self.operation(|store| Ok(store.peek(db.into(), key)?.map(|handle| store.bytes_of(handle))))
    }

    /// Shows `visit` about `count` keys from `cursor` on, and returns the next cursor. Start
    /// with 0; it is 0 again at the end. A key that exists throughout is shown once, or twice if
    /// it moves to disk meanwhile.
    pub fn scan(
        &mut self,
        db: Db,
        cursor: u64,
        count: usize,
        visit: impl FnMut(&[u8], Kind),
    ) -> Result<u64> {
        self.operation(|store| store.scan_space((db.into(), Scope::All), cursor, count, visit))
    }

    /// Like [`Txn::scan`] for the lists, streams and sorted sets. It reads no other key from disk.
    pub fn scan_queues(
        &mut self,
        db: Db,
        cursor: u64,
        count: usize,
        visit: impl FnMut(&[u8], Kind),
    ) -> Result<u64> {
        self.operation(|store| store.scan_space((db.into(), Scope::Queues), cursor, count, visit))
    }

    /// Some key, unless the database is empty. While nearly all that [`Txn::key_count`] counts have
    /// expired and are on disk, it may be one of those.
    pub fn random_key(&mut self, db: Db) -> Result<Option<Bytes>> {
        self.operation(|store| store.any_key(db.into()))
    }

    /// How many keys a database has, with any that have just expired.
    pub fn key_count(&self, db: Db) -> Result<usize> {
        Ok(self.store().space_len(db.into()))
    }

    /// Empties a database at once.
    pub fn flush(&mut self, db: Db) -> Result<()> {
        self.operation(|store| {
            store.clear_space(db.into());
            store.clear_space(Space::queues(db));
            Ok(())
        })
    }

    /// Exchanges the contents of two databases.
    pub fn swap(&mut self, first: Db, second: Db) -> Result<()> {
        self.operation(|store| {
            if first != second {
                store.swap_spaces(first.into(), second.into());
                store.swap_spaces(Space::queues(first), Space::queues(second));
            }
            Ok(())
        })
    }
}

/// Removes a key of any type, and says whether it existed.
#[inline]
pub(super) fn delete(store: &mut Store, db: Db, key: &[u8]) -> Result<bool> {
    store.peek(db.into(), key)?.map_or(Ok(false), |handle| store.destroy(handle).map(|()| true))
}

pub(super) fn expire_at(store: &mut Store, handle: Handle, deadline: Option<u64>) -> Result<()> {
    match deadline {
        Some(deadline) if store.has_passed(deadline) => store.destroy(handle),
        _ if deadline.is_none() && store.deadline_of(handle).is_none() => Ok(()),
        _ => store.schedule(handle, deadline.map(|deadline| deadline.min(i64::MAX as u64))),
    }
}

/// Whether a name is free, after removing what has it if `replace` is set.
fn free_name(store: &mut Store, db: Db, key: &[u8], replace: bool) -> Result<bool> {
    match store.peek(db.into(), key)? {
        Some(taken) if replace => store.destroy(taken).map(|()| true),
        taken => Ok(taken.is_none()),
    }
}
