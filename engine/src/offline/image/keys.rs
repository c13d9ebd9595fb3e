//! Goes through all the keys of an image, in its slots and in its indexes, a batch at a time.

use std::sync::Arc;

use super::leaves::{Leaves, Piece, stored_key};
use super::places;
use crate::error::Result;
use crate::keyspace::index::KEYS;
use crate::keyspace::{Flags, Keyspace, Open, Slot, Space};
use crate::offline::{KeyName, Progress};
use crate::segment::Fetcher;
use crate::sequence::Packed;

/// A copy of something that owns records: a key, or a table's index.
pub struct Key {
    pub table: u16,
    pub is_index: bool,
    pub open: Box<Open>,
}

impl Key {
    /// `None` for a tombstone.
    fn in_slot(table: u16, slot: &Slot, flags: Flags) -> Option<Self> {
        let open = match slot {
            Slot::Open(open) => Open::new(&open.key, open.object.clone()),
            Slot::Closed(encoding) => Open::decode(encoding)?,
        };
        Some(Self { table, is_index: flags.contains(Flags::INDEX), open })
    }

    pub fn has_expired(&self, keyspace: &Keyspace, now_ms: u64) -> bool {
        let deadline = self.open.object.deadline;
        let space = deadline.and_then(|_| space_of(keyspace, self.table));
        space.is_some_and(|space| has_expired(space, deadline, now_ms))
    }

    /// `None` for an index, and for a key that no client can reach any more.
    pub fn name(&self, keyspace: &Keyspace) -> Option<KeyName> {
        let db = space_of(keyspace, self.table).filter(|_| !self.is_index)?.db()?;
        Some(KeyName { db, name: self.open.key.to_vec(), kind: Some(self.open.object.kind) })
    }
}

/// The spaces that clients can reach, in order, with their tables.
pub fn spaces(keyspace: &Keyspace) -> impl Iterator<Item = (Space, u16)> + use<> {
    let all =
        (0..).zip(keyspace.map).filter_map(|(space, table)| Some((Space::new(space)?, table)));
    all.filter(|(space, _)| space.db().is_some())
}

/// The space of a table whose keys clients can reach.
pub fn space_of(keyspace: &Keyspace, table: u16) -> Option<Space> {
    spaces(keyspace).find(|&(_, named)| named == table).map(|(space, _)| space)
}

/// Whether a key with this deadline is gone. A queue's deadline is a timer, and removes nothing.
pub fn has_expired(space: Space, deadline: Option<u64>, now_ms: u64) -> bool {
    space.is_db() && deadline.is_some_and(|deadline| deadline < now_ms)
}

/// What the slots hold, and then the stored keys that no slot overrides. A part of an index that
/// cannot be read gives an error, after which the others follow.
pub fn keys<'a>(
    keyspace: &'a Keyspace,
    fetcher: &'a Arc<Fetcher>,
    progress: &'a dyn Progress,
) -> impl Iterator<Item = Result<Key>> + 'a {
    let in_slots = places(keyspace).filter_map(|place| {
        let table = keyspace.table(place.table);
        Key::in_slot(place.table, table.slot(place.slot), table.flags(place.slot))
    });
    let indexes = (0..).zip(&keyspace.tables).filter_map(|(at, table)| Some((at, table.index()?)));
    let stored = indexes.flat_map(move |(table, index)| {
        Leaves::new(index.part(KEYS), fetcher, progress).flat_map(move |piece| match piece {
            Piece::Entries(entries, home) => {
                let stored = Packed(&entries).map(|it| stored_key(&fetcher.directory, it, home));
                let is_owner = |name| keyspace.table(table).find(name).is_none();
                let owners = stored.filter(|it| it.as_ref().map_or(true, |key| is_owner(key.name)));
                let slots = owners.filter_map(|key| key.map(|key| key.to_slot()).transpose());
                slots
                    .map(|slot| Ok(Key { table, is_index: false, open: slot?.into_open() }))
                    .collect()
            }
            Piece::Unreadable(error, _) => vec![Err(error)],
        })
    });
    in_slots.map(Ok).chain(stored)
}
