//! Finds, makes, moves and removes whole keys.

use super::accesses::seconds;
use super::operation::Operation;
use super::undo::Undo;
use super::{Change, Store, load};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Marks, Object, Open, Place, Slot, Space};
use crate::sequence::Packed;
use crate::tuning::timers::TIMER_HORIZON_MS;
use crate::tuning::transaction::{FLUSHED_IN_PLACE_MAX, TABLES_MAX};

/// What came of [`Store::look_up`].
pub(crate) enum Lookup<T> {
    Missing,
    /// What was found in its packed entries, with no need to open it.
    Packed(T),
    Opened(Handle),
}

impl Store<'_> {
    /// A key, not opened, even if it has expired.
    #[inline]
    pub(super) fn locate(&mut self, space: Space, key: &[u8]) -> Result<Option<Handle>> {
        let (dataset, reads) = (&mut self.state.dataset, &mut *self.reader.reads);
        let table = dataset.keyspace.map[space.index()];
        let Some(place) = load::locate(dataset, table, key, reads)? else {
            return Ok(None);
        };
        if dataset.keyspace.slot(place).is_tombstone() {
            dataset.mark_used(place);
            return Ok(None);
        }
        if self.counts_as_use {
            dataset.keyspace.table_mut(table).set_accessed(place.slot, seconds(self.now_ms));
        }
        self.overflow.note_use(place);
        Ok(Some(Handle { space, place }))
    }

    /// A key, not opened. One that has expired is removed instead.
    #[inline]
    pub(crate) fn peek(&mut self, space: Space, key: &[u8]) -> Result<Option<Handle>> {
        let found = match self.locate(space, key)? {
            Some(handle) => Some(handle).filter(|&handle| !self.expire_if_due(handle)),
            // Whoever makes a key has first found it missing.
            None if space.is_db() => self.admit_key_name(key).map(|()| None)?,
            None => self.admit_name(key).map(|()| None)?,
        };
        match found {
            _ if !space.is_db() => {}
            Some(_) => self.lookups.hits += 1,
            None => {
                self.lookups.misses += 1;
                self.observe(space, key, Change::Missed);
            }
        }
        Ok(found)
    }

    /// A key of any type, ready for use.
    #[inline]
    pub(crate) fn find(&mut self, space: Space, key: &[u8]) -> Result<Option<Handle>> {
        Ok(self.peek(space, key)?.inspect(|&handle| self.open(handle)))
    }

    /// Like [`Store::find`], but even a key that has expired is found. For a replay, in which
    /// expiry is an operation like any other.
    #[inline]
    pub(crate) fn find_as_stored(&mut self, space: Space, key: &[u8]) -> Result<Option<Handle>> {
        Ok(self.locate(space, key)?.inspect(|&handle| self.open(handle)))
    }

    /// A key that must be of this type if it exists.
    #[inline]
    pub(crate) fn find_as(&mut self, db: Db, key: &[u8], kind: Kind) -> Result<Option<Handle>> {
        match self.find(db.into(), key)? {
            Some(handle) if self.kind_of(handle) != kind => Err(Error::WrongType),
            found => Ok(found),
        }
    }

    /// The length of the first part of a key of this kind, if the key is on disk alone. It stays there.
    pub(crate) fn stored_len(&mut self, db: Db, key: &[u8], kind: Kind) -> Result<Option<u64>> {
        let dataset = &mut self.state.dataset;
        let table = dataset.keyspace.map[Space::from(db).index()];
        let slots = dataset.keyspace.table(table);
        let Some(slot) = slots.index_slot().filter(|_| slots.find(key).is_none()) else {
            return Ok(None);
        };
        let found = load::read_stored(dataset, Place { table, slot }, key, self.reader.reads)?;
        let is_live = |slot: &Slot| slot.deadline().is_none_or(|deadline| deadline >= self.now_ms);
        let found = found.map(|(slot, _)| slot).filter(|it| it.head().0 == kind && is_live(it));
        Ok(found.map(|slot| slot.into_open().object.part(0).len()))
    }

    /// Like [`Store::find_as`], but a small idle key stays closed if `read` finds an answer in its
    /// entries, which saves opening it and closing another.
    #[inline]
    pub(crate) fn look_up<T>(
        &mut self,
        db: Db,
        key: &[u8],
        kind: Kind,
        read: impl FnOnce(Packed) -> Option<T>,
    ) -> Result<Lookup<T>> {
        let Some(handle) = self.peek(db.into(), key)? else {
            return Ok(Lookup::Missing);
        };
        if self.kind_of(handle) != kind {
            return Err(Error::WrongType);
        }
        let Some(answer) = self.keyspace().slot(handle.place).sole_pack().and_then(read) else {
            self.open(handle);
            return Ok(Lookup::Opened(handle));
        };
        self.state.dataset.mark_used(handle.place);
        Ok(Lookup::Packed(answer))
    }

    #[inline]
    pub(crate) fn kind_of(&self, handle: Handle) -> Kind {
        self.keyspace().slot(handle.place).head().0
    }

    #[inline]
    pub(crate) fn deadline_of(&self, handle: Handle) -> Option<u64> {
        self.keyspace().slot(handle.place).deadline()
    }

    /// Says whether a key has expired, and then removes it unless the keys are frozen.
    #[inline]
    pub(crate) fn expire_if_due(&mut self, handle: Handle) -> bool {
        let due = self.deadline_of(handle).is_some_and(|deadline| deadline < self.now_ms)
            && handle.space.is_db()
            && !self.is_source;
        match due {
            true if self.state.is_frozen(self.now_ms) => self.has_hidden = true,
            true => self.expire(handle),
            false => {}
        }
        due
    }

    pub(super) fn expire(&mut self, handle: Handle) {
        let written = self.written;
        self.observe_expiry(handle);
        self.break_holds_by_expiry(handle);
        self.note_change(handle);
        self.destroy_noted(handle);
        self.written = written;
        self.state.expired_keys += 1;
    }

    /// Makes an empty object under a name that is free.
    pub(crate) fn create(&mut self, space: Space, key: &[u8], kind: Kind) -> Handle {
        self.clear_name(space, key);
        self.note_creation(space, key);
        self.journal(None, Operation::Create { space, key, kind });
        let open = Open::new(key, Object::new(kind));
        self.measure_addition(&open);
        let handle = self.add(space, open);
        self.state.undo.push(Undo::Created(handle.place));
        self.state.redo.select(Some(handle));
        handle
    }

    /// A key of this type, made if it is missing.
    #[inline]
    pub(crate) fn find_or_create(&mut self, db: Db, key: &[u8], kind: Kind) -> Result<Handle> {
        Ok(self.find_as(db, key, kind)?.unwrap_or_else(|| self.create(db.into(), key, kind)))
    }

    /// Gives an object a slot.
    fn add(&mut self, space: Space, open: Box<Open>) -> Handle {
        let vacancy = self.keyspace().vacancy(space);
        // A key that is overwritten keeps its slot, or a scan in progress could miss it.
        let place = self.state.undo.just_vacated(vacancy.table, &open.key).unwrap_or(vacancy);
        self.state.interests.note_change(space, &open.key);
        self.note_write(space);
        let place = self.state.dataset.insert(place, open);
        let table = self.state.dataset.keyspace.table_mut(place.table);
        table.set_accessed(place.slot, seconds(self.now_ms));
        self.overflow.note_use(place);
        Handle { space, place }
    }

    /// Removes a key at once, whatever its size. It need not be open.
    pub(crate) fn destroy(&mut self, handle: Handle) -> Result<()> {
        self.measure_removal(handle);
        self.begin_change(handle).map(|()| self.destroy_noted(handle))
    }

    fn destroy_noted(&mut self, handle: Handle) {
        let content = self.take_out(handle, Operation::Destroy);
        self.state.undo.push(Undo::Destroyed(handle.place, content));
    }

    /// Removes a key whose parts have all become empty.
    #[inline]
    pub(crate) fn destroy_if_empty(&mut self, handle: Handle) -> Result<()> {
        if self.is_empty(handle) { self.destroy(handle) } else { Ok(()) }
    }

    /// Whether no part of a key has an entry.
    #[inline]
    pub(crate) fn is_empty(&self, handle: Handle) -> bool {
        self.keyspace().slot(handle.place).as_open().object.parts().iter().all(|it| it.is_empty())
    }

    fn take_out(&mut self, handle: Handle, operation: Operation) -> Slot {
        self.journal(Some(handle), operation);
        self.state.redo.select(None);
        self.state.dataset.remove(handle.place)
    }

    /// Moves an object to a name that is free.
    pub(crate) fn rename_object(
        &mut self,
        handle: Handle,
        space: Space,
        key: &[u8],
    ) -> Result<Handle> {
        // Not `begin_change`, whose relief of memory would forget the slot of a key that has just
        // been removed to make way for this one.
        self.yield_to_waiters(handle)?;
        self.wait_for_holds(handle)?;
        self.clear_name(space, key);
        self.note_change(handle);
        let mut open = self.take_out(handle, Operation::Rename { space, key }).into_open();
        let old_key = std::mem::replace(&mut open.key, key.into());
        self.effect.grow(key.len() as i64 - old_key.len() as i64);
        self.state.redo.count_key(key.len());
        self.break_holds(space, key);
        let renamed = self.add(space, open);
        self.state.undo.push(Undo::Renamed { from: handle.place, key: old_key, to: renamed.place });
        Ok(renamed)
    }

    /// Copies a key to a name that is free. Both share their chunks and values on disk.
    pub(crate) fn copy_object(&mut self, handle: Handle, space: Space, key: &[u8]) -> Handle {
        self.clear_name(space, key);
        self.overflow.note_use(handle.place);
        self.state.dataset.open(handle.place);
        self.state.dataset.touch(handle.place);
        self.journal(Some(handle), Operation::Copy { space, key });
        let object = self.change(handle.place, |open, _, pager| {
            // With addresses, the copy need only claim the roots.
            open.object.flush(pager);
            open.object.parts().iter().for_each(|part| part.retain_all(pager));
            open.object.clone()
        });
        let open = Open::new(key, object);
        self.measure_addition(&open);
        self.break_holds(space, key);
        let copy = self.add(space, open);
        self.state.undo.push(Undo::Created(copy.place));
        copy
    }

    /// Sets or clears the deadline of an open key.
    pub(crate) fn schedule(&mut self, handle: Handle, deadline: Option<u64>) -> Result<()> {
        self.begin_change(handle)?;
        self.journal(Some(handle), Operation::Deadline(deadline));
        self.postpone(handle, deadline);
        if handle.space.is_db() && deadline.is_some() {
            self.state.expiry.note_deadline();
        }
        Ok(())
    }

    /// Moves a timer without journaling it. That is right only if it moves later: after a crash
    /// the timer fires at its old time, which is early, and finds nothing due.
    pub(crate) fn postpone(&mut self, handle: Handle, deadline: Option<u64>) {
        let (dataset, place) = (&mut self.state.dataset, handle.place);
        dataset.open(place);
        dataset.touch(place);
        let old = dataset.keyspace.table_mut(place.table).set_deadline(place.slot, deadline);
        self.state.undo.push(Undo::Deadline(handle.place, old));
        self.state.timers_due |=
            deadline.is_some_and(|deadline| deadline < self.now_ms + TIMER_HORIZON_MS);
    }

    /// Empties a space at once. Its keys are released in the background.
    pub(crate) fn clear_space(&mut self, space: Space) {
        let len = self.keyspace().table_of(space).len();
        if len == 0 {
            // What is loaded after a flush may go unreported, so the flush itself never does.
            return self.observe(space, &[], Change::Flushed);
        }
        self.before_remap(&[space], Operation::Clear(space));
        let spare = self.keyspace().unnamed().find(|(_, table)| table.slots_in_use() == 0);
        let spare = spare.map_or(self.keyspace().tables.len() as u16, |(number, _)| number);
        let has_index = self.keyspace().table_of(space).index().is_some();
        if has_index || len > FLUSHED_IN_PLACE_MAX && spare < TABLES_MAX {
            self.state.dataset.keyspace.table_mut(spare);
            self.state.dataset.keyspace.map[space.index()] = spare;
            return;
        }
        let mut place = Place { table: self.keyspace().map[space.index()], slot: 0 };
        while let Some(slot) =
            self.keyspace().table_of(space).next_marked(place.slot, Marks::visible)
        {
            place.slot = slot;
            let content = self.state.dataset.remove(place);
            self.state.undo.push(Undo::Destroyed(place, content));
        }
    }

    pub(crate) fn swap_spaces(&mut self, first: Space, second: Space) {
        self.before_remap(&[first, second], Operation::Swap(first, second));
        self.state.dataset.keyspace.map.swap(first.index(), second.index());
    }

    fn before_remap(&mut self, spaces: &[Space], operation: Operation) {
        for &space in spaces {
            self.state.holds.break_space(space);
            let keyspace = &self.state.dataset.keyspace;
            // A miss has the transaction run again.
            let exists =
                |key: &[u8]| spaces.iter().any(|&it| keyspace.may_have(it, key, &mut self.reader));
            self.state.interests.note_changes(space, exists);
        }
        self.journal(None, operation);
        self.state.redo.select(None);
        let map = Box::new(self.keyspace().map);
        self.state.undo.push(Undo::Remapped(map));
        self.state.obstacles.note_remap();
        self.state.timers_due = true;
        self.written = true;
    }
}
