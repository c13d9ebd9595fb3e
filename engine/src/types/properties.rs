//! Named values that an application keeps with a store, outside its databases.
//!
//! They are stored, spilled and replicated like any key, and no flush removes them.

use std::ops::Range;

use bytes::Bytes;

use crate::error::Result;
use crate::keyspace::{Handle, Kind, Space};
use crate::sequence::End;
use crate::txn::{Entries, Store, Txn, Value};

/// The key in the scratch space, and its one part, sorted by name. Both are part of the format.
const KEY: &[u8] = b"properties";
const VALUES: u8 = 0;

impl Txn<'_> {
    /// The value of a property.
    pub fn property(&mut self, name: &[u8]) -> Result<Option<Bytes>> {
        self.operation(|store| {
            let Some(all) = store.find(Space::SCRATCH, KEY)? else { return Ok(None) };
            store.get(all, VALUES, name)?.map(|value| store.load(value)).transpose()
        })
    }

    /// The properties whose names start with `prefix`, in order. An item's tag is the whole name.
    pub fn properties(&mut self, prefix: &[u8]) -> Result<Entries> {
        self.operation(|store| {
            let found = starting_with(store, prefix)?;
            Ok(found.map_or_else(Entries::default, |(all, positions)| {
                store.range(all, VALUES, positions, End::Left, true)
            }))
        })
    }

    /// Sets a property, also in a store that follows a source.
    pub fn set_property(&mut self, name: &[u8], value: Value) -> Result<()> {
        self.operation(|store| {
            store.check_journaled()?;
            let all = store.find(Space::SCRATCH, KEY)?;
            let all = all.unwrap_or_else(|| store.create(Space::SCRATCH, KEY, Kind::List));
            store.put(all, VALUES, name, value).map(drop)
        })
    }

    /// Removes a property, and says whether it existed.
    pub fn remove_property(&mut self, name: &[u8]) -> Result<bool> {
        self.operation(|store| {
            store.check_journaled()?;
            let Some(all) = store.find(Space::SCRATCH, KEY)? else { return Ok(false) };
            let existed = store.unset(all, VALUES, name)?.is_some();
            store.destroy_if_empty(all).map(|()| existed)
        })
    }

    /// Removes up to `count_max` of the properties whose names start with `prefix`, and counts them.
    pub fn remove_properties(&mut self, prefix: &[u8], count_max: u64) -> Result<u64> {
        self.operation(|store| {
            store.check_journaled()?;
            let Some((all, positions)) = starting_with(store, prefix)? else { return Ok(0) };
            let count = count_max.min(positions.end - positions.start);
            (0..count).try_for_each(|_| store.remove(all, VALUES, positions.start).map(drop))?;
            store.destroy_if_empty(all).map(|()| count)
        })
    }
}

fn starting_with(store: &mut Store, prefix: &[u8]) -> Result<Option<(Handle, Range<u64>)>> {
    let Some(all) = store.find(Space::SCRATCH, KEY)? else { return Ok(None) };
    Ok(Some((all, store.starting_with(all, VALUES, prefix)?)))
}
