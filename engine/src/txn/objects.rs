//! Finds, makes, moves and removes whole keys.

use super::Txn;
use super::operation::Operation;
use super::undo::Undo;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Object, Open, Place, Slot, Space};
use crate::sequence::Packed;

/// The timer thread looks at least this often.
const TIMER_HORIZON_MS: u64 = 200;

/// What came of [`Txn::glance`].
pub(crate) enum Glance<T> {
    Missing,
    Answer(T),
    Opened(Handle),
}
/// A flush removes this few keys one by one, and any number while this many tables exist.
const FLUSHED_IN_PLACE_MAX: usize = 8;
const TABLES_MAX: u16 = 128;

impl Txn<'_> {
    /// A key, not opened. One that has expired is removed instead.
    #[inline]
    pub(crate) fn peek(&mut self, space: Space, key: &[u8]) -> Option<Handle> {
        self.keyspace.find(space, key).filter(|&handle| !self.expire_if_due(handle))
    }

    /// A key of any type, ready for use.
    #[inline]
    pub(crate) fn find(&mut self, space: Space, key: &[u8]) -> Option<Handle> {
        self.peek(space, key).inspect(|handle| self.open(handle.place))
    }

    /// A key that must be of this type if it exists.
    #[inline]
    pub(crate) fn find_as(&mut self, db: Db, key: &[u8], kind: Kind) -> Result<Option<Handle>> {
        match self.find(db.into(), key) {
            Some(handle) if self.kind_of(handle) != kind => Err(Error::WrongType),
            found => Ok(found),
        }
    }

    /// Like [`Txn::find_as`], but a small idle key stays closed if `read` finds an answer in its
    /// entries, which saves opening it and closing another.
    #[inline]
    pub(crate) fn glance<T>(
        &mut self,
        db: Db,
        key: &[u8],
        kind: Kind,
        read: impl FnOnce(Packed) -> Option<T>,
    ) -> Result<Glance<T>> {
        let Some(handle) = self.peek(db.into(), key) else {
            return Ok(Glance::Missing);
        };
        if self.kind_of(handle) != kind {
            return Err(Error::WrongType);
        }
        let Place { table, slot } = handle.place;
        let Some(answer) = self.keyspace.slot(handle.place).sole_pack().and_then(read) else {
            self.open(handle.place);
            return Ok(Glance::Opened(handle));
        };
        let (marks, bit) = self.keyspace.table_mut(table).marks_of(slot);
        marks.referenced |= bit;
        Ok(Glance::Answer(answer))
    }

    #[inline]
    pub(crate) fn open(&mut self, place: Place) {
        let table = self.keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        marks.referenced |= bit;
        if table.open(place.slot) {
            self.books.memory.opened.push_back(place);
        }
    }

    #[inline]
    pub(crate) fn kind_of(&self, handle: Handle) -> Kind {
        self.keyspace.slot(handle.place).head().0
    }

    #[inline]
    pub(crate) fn deadline_of(&self, handle: Handle) -> Option<u64> {
        self.keyspace.slot(handle.place).head().1
    }

    #[inline]
    pub(crate) fn expire_if_due(&mut self, handle: Handle) -> bool {
        let due = self.deadline_of(handle).is_some_and(|deadline| deadline < self.now_ms)
            && handle.space.is_db();
        if due {
            let written = self.written;
            self.break_holds(handle.space, Some(handle.place));
            self.destroy(handle).expect("no hold is left to wait for");
            self.written = written;
            self.books.expired_keys += 1;
        }
        due
    }

    /// Makes an empty object under a name that is free.
    pub(crate) fn create(&mut self, space: Space, key: &[u8], kind: Kind) -> Handle {
        self.journal(None, Operation::Create { space, key, kind });
        let handle = self.add(space, Open::new(key, Object::new(kind)));
        self.books.unit.undo.push(Undo::Created(handle.place));
        self.books.unit.selected = Some(handle);
        handle
    }

    /// Gives an object a slot.
    pub(super) fn add(&mut self, space: Space, open: Box<Open>) -> Handle {
        let table = self.keyspace.map[space.index()];
        let place = match self.books.unit.undo.last() {
            // A key that is overwritten keeps its slot, or a scan in progress could miss it.
            Some(Undo::Destroyed(place, old))
                if place.table == table && *old.key() == *open.key =>
            {
                *place
            }
            _ => Place { table, slot: self.keyspace.table_of(space).vacancy() },
        };
        self.touch(place);
        self.books.interests.note_change(space, &open.key);
        self.written |= space != Space::TRASH;
        self.keyspace.table_mut(place.table).insert(place.slot, Slot::Open(open));
        self.books.memory.opened.push_back(place);
        self.open(place);
        Handle { space, place }
    }

    /// Removes a key at once, whatever its size. It need not be open.
    pub(crate) fn destroy(&mut self, handle: Handle) -> Result<()> {
        let content = self.take_out(handle, Operation::Destroy)?;
        self.books.unit.undo.push(Undo::Destroyed(handle.place, content));
        Ok(())
    }

    /// Removes a key whose parts have all become empty.
    #[inline]
    pub(crate) fn destroy_if_empty(&mut self, handle: Handle) -> Result<()> {
        let empty = self
            .keyspace
            .slot(handle.place)
            .as_open()
            .object
            .parts()
            .iter()
            .all(|part| part.is_empty());
        if empty { self.destroy(handle) } else { Ok(()) }
    }

    fn take_out(&mut self, handle: Handle, operation: Operation) -> Result<Slot> {
        self.announce_change(handle)?;
        self.touch(handle.place);
        self.journal(Some(handle), operation);
        self.books.unit.selected = None;
        Ok(self.keyspace.table_mut(handle.place.table).remove(handle.place.slot))
    }

    /// Moves an object to a name that is free.
    pub(crate) fn rename_object(
        &mut self,
        handle: Handle,
        space: Space,
        key: &[u8],
    ) -> Result<Handle> {
        let mut open = self.take_out(handle, Operation::Rename { space, key })?.into_open();
        let old_key = std::mem::replace(&mut open.key, key.into());
        let renamed = self.add(space, open);
        self.books.unit.undo.push(Undo::Renamed {
            from: handle.place,
            key: old_key,
            to: renamed.place,
        });
        Ok(renamed)
    }

    /// Copies an open key to a name that is free. Both share their chunks and values on disk.
    pub(crate) fn copy_object(&mut self, handle: Handle, space: Space, key: &[u8]) -> Handle {
        self.touch(handle.place);
        self.journal(Some(handle), Operation::Copy { space, key });
        let object = self.change(handle.place, |open, _, pager| {
            // With homes, the copy need only claim the roots.
            open.object.flush(pager);
            open.object.parts().iter().for_each(|part| part.retain_all(pager));
            open.object.clone()
        });
        let copy = self.add(space, Open::new(key, object));
        self.books.unit.undo.push(Undo::Created(copy.place));
        copy
    }

    /// Sets or clears the deadline of an open key.
    pub(crate) fn schedule(&mut self, handle: Handle, deadline: Option<u64>) -> Result<()> {
        self.announce_change(handle)?;
        self.touch(handle.place);
        self.journal(Some(handle), Operation::Deadline(deadline));
        self.postpone(handle, deadline);
        Ok(())
    }

    /// Moves a timer without journaling it, which is right only if it moves later: after a crash
    /// it then fires early, and finds nothing due.
    pub(crate) fn postpone(&mut self, handle: Handle, deadline: Option<u64>) {
        let old =
            self.keyspace.table_mut(handle.place.table).set_deadline(handle.place.slot, deadline);
        self.books.unit.undo.push(Undo::Deadline(handle.place, old));
        self.books.timers_due |=
            deadline.is_some_and(|deadline| deadline < self.now_ms + TIMER_HORIZON_MS);
    }

    /// Empties a space at once. Its keys are released in the background.
    pub(crate) fn clear_space(&mut self, space: Space) {
        let len = self.keyspace.table_of(space).len();
        if len == 0 {
            return;
        }
        self.before_remap(&[space], Operation::Clear(space));
        let spare = self.keyspace.unnamed().find(|(_, table)| table.len() == 0);
        let spare = spare.map_or(self.keyspace.tables.len() as u16, |(number, _)| number);
        if len > FLUSHED_IN_PLACE_MAX && spare < TABLES_MAX {
            self.keyspace.table_mut(spare);
            self.keyspace.map[space.index()] = spare;
            return;
        }
        let mut place = Place { table: self.keyspace.map[space.index()], slot: 0 };
        while let Some(slot) =
            self.keyspace.table_of(space).next_marked(place.slot, |marks| marks.occupied)
        {
            place.slot = slot;
            self.touch(place);
            let content = self.keyspace.table_mut(place.table).remove(slot);
            self.books.unit.undo.push(Undo::Destroyed(place, content));
        }
    }

    pub(crate) fn swap_spaces(&mut self, first: Space, second: Space) {
        self.before_remap(&[first, second], Operation::Swap(first, second));
        self.keyspace.map.swap(first.index(), second.index());
    }

    fn before_remap(&mut self, spaces: &[Space], operation: Operation) {
        for &space in spaces {
            self.break_holds(space, None);
            let exists =
                |key: &[u8]| spaces.iter().any(|&space| self.keyspace.find(space, key).is_some());
            self.books.interests.note_changes(space, exists);
        }
        self.journal(None, operation);
        self.books.unit.selected = None;
        self.books.unit.undo.push(Undo::Remapped(Box::new(self.keyspace.map)));
        self.books.timers_due = true;
        self.written = true;
    }
}
