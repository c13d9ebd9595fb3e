//! Which keys exist, and what each holds.
//!
//! Keys live in tables. A *space* is a name for a table, so flushing or swapping a database only
//! changes a map; a table that no space names is emptied in the background.

mod by_name;
mod elevator;
pub(crate) mod index;
mod marks;
mod names;
mod object;
mod order;
mod pages;
mod quota;
mod series;
mod slot;
mod sorter;
mod table;

pub(crate) use marks::{Flags, Marks};
pub(crate) use names::Space;
pub use names::{Db, Kind};
pub(crate) use object::{Object, Open, PARTS_MAX};
pub(crate) use order::{ORDER_BITS, counts_left, group_of, order_of};
pub(crate) use quota::Quota;
pub(crate) use series::RecentSeries;
pub(crate) use slot::Slot;
pub(crate) use sorter::{TagSorter, Tagged};
pub(crate) use table::{Table, Turn};

use crate::segment::Reader;

/// Which table each space names.
pub(crate) type SpaceMap = [u16; Space::COUNT];

/// A key that exists. It stays valid for the operation that found it, or until the key is removed or
/// its database flushed or swapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Handle {
    pub space: Space,
    pub place: Place,
}

/// A slot of a table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub table: u16,
    pub slot: u32,
}

pub(crate) struct Keyspace {
    pub tables: Vec<Table>,
    pub map: SpaceMap,
    hash_keys: (u64, u64),
}

impl Keyspace {
    pub fn new(hash_keys: (u64, u64)) -> Self {
        let tables = (0..Space::COUNT).map(|_| Table::new(hash_keys)).collect();
        Self { tables, map: std::array::from_fn(|space| space as u16), hash_keys }
    }

    /// Drops the keys of every table, without regard for the records that they own.
    pub fn clear(&mut self) {
        self.tables.fill_with(|| Table::new(self.hash_keys));
    }

    pub fn table_of(&self, space: Space) -> &Table {
        &self.tables[usize::from(self.map[space.index()])]
    }

    /// A table by number, made with all before it if need be.
    #[inline]
    pub fn table_mut(&mut self, table: u16) -> &mut Table {
        while self.tables.len() <= table.into() {
            self.tables.push(Table::new(self.hash_keys));
        }
        &mut self.tables[usize::from(table)]
    }

    /// A key that is in RAM.
    #[inline]
    pub fn find(&self, space: Space, key: &[u8]) -> Option<Handle> {
        let table = self.table_of(space);
        let slot = table.find(key).filter(|&slot| !table.slot(slot).is_tombstone())?;
        Some(self.handle(space, slot))
    }

    /// Whether a key exists, or else cannot be read. It stays on disk if it is there.
    pub fn may_have(&self, space: Space, key: &[u8], reader: &mut Reader) -> bool {
        let table = self.table_of(space);
        let is_stored = || {
            let found =
                table.index().map(|it| it.part(index::KEYS).seek(&index::key_tag(key), reader));
            !matches!(found, None | Some(Ok(Err(_))))
        };
        table.find(key).map_or_else(is_stored, |slot| !table.slot(slot).is_tombstone())
    }

    #[inline]
    pub fn table(&self, table: u16) -> &Table {
        &self.tables[usize::from(table)]
    }

    /// Whether a table's keys may move to an index. The engine's own few keys stay in their slots.
    pub fn may_evict(&self, table: u16) -> bool {
        ![Space::SCRATCH, Space::TRASH].iter().any(|space| self.map[space.index()] == table)
    }

    /// The memory in keys that are ready to leave RAM.
    pub fn idle_bytes(&self) -> usize {
        self.tables.iter().map(Table::idle_bytes).sum()
    }

    /// Puts what a checkpoint held into the lowest free slot of a table.
    pub fn add(&mut self, table: u16, content: Slot, flags: Flags) -> Place {
        let slots = self.table_mut(table);
        let slot = slots.vacancy();
        slots.insert(slot, content, flags);
        Place { table, slot }
    }

    /// The lowest free slot of a space.
    pub fn vacancy(&self, space: Space) -> Place {
        Place { table: self.map[space.index()], slot: self.table_of(space).vacancy() }
    }

    /// The key in a slot of a space.
    #[inline]
    pub fn handle(&self, space: Space, slot: u32) -> Handle {
        Handle { space, place: Place { table: self.map[space.index()], slot } }
    }

    #[inline]
    pub fn slot(&self, place: Place) -> &Slot {
        self.tables[usize::from(place.table)].slot(place.slot)
    }

    /// The tables that no space names, with their numbers.
    pub fn unnamed(&self) -> impl Iterator<Item = (u16, &Table)> {
        (0..).zip(&self.tables).filter(|(number, _)| !self.map.contains(number))
    }

    pub fn heap_bytes(&self) -> usize {
        self.tables.iter().map(Table::heap_bytes).sum()
    }

    /// The first marked slot at or after `from`, in the order of tables and slots.
    pub fn next_marked(&self, from: Place, mark: impl Fn(&Marks) -> u64) -> Option<Place> {
        (0..).zip(&self.tables).skip(from.table.into()).find_map(|(table, slots)| {
            let slot = slots.next_marked(if table == from.table { from.slot } else { 0 }, &mark)?;
            Some(Place { table, slot })
        })
    }
}
