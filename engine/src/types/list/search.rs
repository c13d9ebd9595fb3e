//! The list operations that look for a value.

use super::{ELEMENTS, stamp};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind, Space};
use crate::sequence::End;
use crate::txn::{Growth, Search, Txn, Value};

/// What one position costs on its way to a client.
const POSITION_BYTES: u64 = 64;

impl Txn<'_> {
    /// The indexes at which a value occurs, in the order of the search.
    pub fn list_positions(
        &mut self,
        db: Db,
        key: &[u8],
        value: &[u8],
        search: Search,
    ) -> Result<Vec<u64>> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(Vec::new());
        };
        let limit_bytes = self.reply_limit();
        let positions_max = limit_bytes / POSITION_BYTES;
        let search = Search { matches_max: search.matches_max.min(positions_max + 1), ..search };
        let positions = self.search(list, value, search, false)?.positions;
        let fits = positions.len() as u64 <= positions_max.max(1);
        fits.then_some(positions).ok_or(Error::ReplyTooLarge { limit_bytes })
    }

    /// Inserts an element on one side of the first `pivot`, and returns the new length, or
    /// `None` if there is no such element.
    pub fn list_insert(
        &mut self,
        db: Db,
        key: &[u8],
        side: End,
        pivot: &[u8],
        value: Value,
    ) -> Result<Option<u64>> {
        let list = self.find_as(db, key, Kind::List)?.ok_or(Error::NoSuchKey)?;
        self.admit(Growth::Job, value.len())?;
        let found = self.search(list, pivot, Search::first(End::Left, 1), false)?;
        let Some(&position) = found.positions.first() else {
            return Ok(None);
        };
        self.admit_to_bounds(db, key, Some(list), 1, value.len())?;
        self.insert(
            list,
            ELEMENTS,
            position + u64::from(side == End::Right),
            &stamp(self.now_ms()),
            value,
        )?;
        Ok(Some(self.part(list, ELEMENTS).len()))
    }

    /// Removes the first `count` occurrences of a value: the last if `count` is negative, all if
    /// it is 0. Returns how many there were.
    pub fn list_remove(&mut self, db: Db, key: &[u8], count: i64, value: &[u8]) -> Result<u64> {
        let Some(mut list) = self.find_as(db, key, Kind::List)? else {
            return Ok(0);
        };
        let from = if count < 0 { End::Right } else { End::Left };
        let search = Search::first(from, if count == 0 { u64::MAX } else { count.unsigned_abs() });
        let found = self.search(list, value, search, true)?;
        let len = self.part(list, ELEMENTS).len();
        match found.rewritten.and_then(|name| self.find(Space::SCRATCH, &name)) {
            Some(rewritten) => {
                self.destroy(list)?;
                list = self.rename_object(rewritten, db.into(), key)?;
            }
            None => self.remove_found(list, &found.positions, from, 0)?,
        }
        let removed = len - self.part(list, ELEMENTS).len();
        self.destroy_if_empty(list).map(|()| removed)
    }
}
