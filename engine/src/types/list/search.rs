//! The list operations that look for a value.

use super::finder::{Finder, Search};
use super::{ELEMENTS, List, check_bounds, stamp};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{JobEvent, Txn, Value};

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
        self.operation(|store| {
            let Some(list) = List::find(store, db, key)? else {
                return Ok(Vec::new());
            };
            let limit_bytes = store.reply_limit();
            let positions_max = limit_bytes / POSITION_BYTES;
            let search =
                Search { matches_max: search.matches_max.min(positions_max + 1), ..search };
            let positions = Finder::run(store, list.handle, value, search, false)?
                .positions(store, list.handle);
            let fits = positions.len() as u64 <= positions_max.max(1);
            fits.then_some(positions).ok_or(Error::ReplyTooLarge { limit_bytes })
        })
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
        self.operation(|store| {
            let list = List::find(store, db, key)?.ok_or(Error::NoSuchKey)?;
            let found = Finder::run(store, list.handle, pivot, Search::first(End::Left, 1), false)?;
            let Some(&position) = found.positions(store, list.handle).first() else {
                return Ok(None);
            };
            check_bounds(store, db, key, Some(list), 1, value.len())?;
            let position = position + u64::from(side == End::Right);
            store.insert(list.handle, ELEMENTS, position, &stamp(store.now_ms()), value)?;
            store.count_jobs(db, key, JobEvent::Pushed, 1);
            Ok(Some(list.len(store)))
        })
    }

    /// Removes the first `count` occurrences of a value: the last if `count` is negative, all if
    /// it is 0. Returns how many there were.
    pub fn list_remove(&mut self, db: Db, key: &[u8], count: i64, value: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let Some(list) = List::find(store, db, key)? else {
                return Ok(0);
            };
            let from = if count < 0 { End::Right } else { End::Left };
            let search =
                Search::first(from, if count == 0 { u64::MAX } else { count.unsigned_abs() });
            let len = list.len(store);
            let mut found = Finder::run(store, list.handle, value, search, true)?;
            let heads = found.remove(store, list.handle, usize::MAX)?;
            let removed = len - list.len(store);
            store.count_jobs(db, key, JobEvent::Acknowledged, removed);
            list.end_turns(store, db, key, heads.iter().map(|tag| &tag[..]))?;
            list.destroy_if_empty(store).map(|()| removed)
        })
    }
}
