//! The operations on lists that go by position.

use bytes::Bytes;

use super::{
    ELEMENTS, List, ListInfo, append_moved, check_bounds, clamp_range, info, position_of, push,
};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Form, JobEvent, Lookup, Txn, Value};
use crate::types::batch;
use crate::types::queue::{self, JobRecord, Note};

impl Txn<'_> {
    /// How many elements a list has. A missing key is an empty list, here and elsewhere.
    pub fn list_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let found =
                store.look_up(db, key, Kind::List, |elements| Some(elements.count() as u64));
            Ok(match found? {
                Lookup::Missing => 0,
                Lookup::Packed(len) => len,
                Lookup::Opened(handle) => List { handle }.len(store),
            })
        })
    }

    /// [`Txn::list_len`] for a walk through many lists. It brings none into RAM, where it would push
    /// out the keys in use.
    pub fn list_len_in_passing(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        let stored = self.operation(|store| store.stored_len(db, key, Kind::List))?;
        stored.map_or_else(|| self.list_len(db, key), Ok)
    }

    /// The size and age of a list.
    pub fn list_info(&mut self, db: Db, key: &[u8]) -> Result<Option<ListInfo>> {
        self.operation(|store| info(store, db, key))
    }

    /// Adds elements at an end, one after another, and returns the new length.
    pub fn list_push<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        values: impl IntoIterator<Item = impl Into<Value<'v>>>,
    ) -> Result<u64> {
        self.operation(|store| push(store, db, key, end, values))
    }

    /// Removes and returns the element at an end.
    pub fn list_pop(&mut self, db: Db, key: &[u8], end: End) -> Result<Option<Bytes>> {
        self.list_pop_as(db, key, end)
    }

    /// [`Txn::list_pop`], in any [`Form`].
    pub fn list_pop_as<F: Form>(&mut self, db: Db, key: &[u8], end: End) -> Result<Option<F>> {
        self.operation(|store| {
            let Some(list) = List::find_unpaused(store, db, key)? else {
                return Ok(None);
            };
            let element = list.take_one(store, end)?;
            let bytes = store.output(element.value)?;
            queue::end_ready_turn(store, db, key, list, &element.tag)?;
            store.count_jobs(db, key, JobEvent::Popped, 1);
            list.destroy_if_empty(store).map(|()| Some(bytes))
        })
    }

    /// Removes and returns up to `count` elements, the outermost first. More than one must fit
    /// [`Options::reply_bytes`](crate::Options::reply_bytes).
    pub fn list_pop_many(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        count: u64,
    ) -> Result<Option<Vec<Bytes>>> {
        self.list_pop_many_as(db, key, end, count)
    }

    /// [`Txn::list_pop_many`], in any [`Form`].
    pub fn list_pop_many_as<F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        count: u64,
    ) -> Result<Option<Vec<F>>> {
        self.operation(|store| {
            let Some(list) = List::find_unpaused(store, db, key)? else {
                return Ok(None);
            };
            let elements = list.take_many::<F>(store, end, count)?;
            list.end_turns(store, db, key, elements.iter().map(|element| &element.tag[..]))?;
            store.count_jobs(db, key, JobEvent::Popped, elements.len() as u64);
            let values = elements
                .into_iter()
                .map(|element| store.output(element.value))
                .collect::<Result<_>>()?;
            list.destroy_if_empty(store).map(|()| Some(values))
        })
    }

    /// Moves an element between lists, or within one, and returns it. A large element stays
    /// where it is on disk. A full disk or memory does not refuse this.
    pub fn list_move(
        &mut self,
        db: Db,
        from: &[u8],
        from_end: End,
        to: &[u8],
        to_end: End,
    ) -> Result<Option<Bytes>> {
        self.list_move_as(db, from, from_end, to, to_end)
    }

    /// [`Txn::list_move`], in any [`Form`].
    pub fn list_move_as<F: Form>(
        &mut self,
        db: Db,
        from: &[u8],
        from_end: End,
        to: &[u8],
        to_end: End,
    ) -> Result<Option<F>> {
        self.operation(|store| {
            let Some(source) = List::find_unpaused(store, db, from)? else {
                return Ok(None);
            };
            let target = List::find(store, db, to)?;
            let element = source.take_one(store, from_end)?;
            let value = element.value.as_value();
            if target != Some(source) {
                check_bounds(store, db, to, target, 1, value.len())?;
            }
            let bytes = store.output(element.value.clone())?;
            if queue::group_in(&element.tag).is_none() {
                append_moved(store, db, to, to_end, &element.tag, value)?;
            } else if target == Some(source) {
                // A job that stays in its list is still its group's head.
                source.push(store, to_end, &element.tag, value)?;
                store.count_pushes(db, to, 1);
            } else {
                let mut job = JobRecord::from_element(&element.tag);
                job.notes.set(Note::Group, None);
                append_moved(store, db, to, to_end, &job.element_tag(), value)?;
                queue::end_ready_turn(store, db, from, source, &element.tag)?;
            }
            store.count_jobs(db, from, JobEvent::Popped, 1);
            store.count_jobs(db, to, JobEvent::Pushed, 1);
            source.destroy_if_empty(store).map(|()| Some(bytes))
        })
    }

    /// The element at an index. Negative indexes count from the tail, here and elsewhere.
    pub fn list_get(&mut self, db: Db, key: &[u8], index: i64) -> Result<Option<Bytes>> {
        self.list_get_as(db, key, index)
    }

    /// [`Txn::list_get`], in any [`Form`].
    pub fn list_get_as<F: Form>(&mut self, db: Db, key: &[u8], index: i64) -> Result<Option<F>> {
        self.operation(|store| {
            let Some(list) = List::find(store, db, key)? else {
                return Ok(None);
            };
            let Some(position) = position_of(index, list.len(store)) else {
                return Ok(None);
            };
            let value = batch::inspect(store, list.handle, ELEMENTS, position, batch::held_value)?;
            store.output(value).map(Some)
        })
    }

    /// Replaces the element at an index. The old one is not read, and the new one keeps its
    /// [`Notes`](crate::Notes).
    pub fn list_set(&mut self, db: Db, key: &[u8], index: i64, value: Value) -> Result<()> {
        self.operation(|store| {
            let list = List::find(store, db, key)?.ok_or(Error::NoSuchKey)?;
            let position = position_of(index, list.len(store)).ok_or(Error::IndexOutOfRange)?;
            let old = store.remove(list.handle, ELEMENTS, position)?;
            let (old_len, mut job) = (old.content.len(), JobRecord::from_element(old.tag));
            (job.held.pushed_ms, job.held.attempts) = (store.now_ms(), 0);
            if value.len() > old_len {
                check_bounds(store, db, key, Some(list), 0, value.len())?;
            }
            store.insert(list.handle, ELEMENTS, position, &job.element_tag(), value)
        })
    }

    /// The elements from `start` to `stop` inclusive.
    pub fn list_range(&mut self, db: Db, key: &[u8], start: i64, stop: i64) -> Result<Entries> {
        self.operation(|store| {
            let Some(list) = List::find(store, db, key)? else {
                return Ok(Entries::default());
            };
            let positions = clamp_range(start, stop, list.len(store));
            Ok(store.range(list.handle, ELEMENTS, positions, End::Left, true))
        })
    }

    /// Keeps only the elements from `start` to `stop` inclusive. The others are not read, unless
    /// the list has grouped jobs.
    pub fn list_trim(&mut self, db: Db, key: &[u8], start: i64, stop: i64) -> Result<()> {
        self.operation(|store| {
            let Some(list) = List::find(store, db, key)? else {
                return Ok(());
            };
            let len = list.len(store);
            let kept = clamp_range(start, stop, len);
            if kept.is_empty() {
                return store.destroy(list.handle);
            } else if list.has_heads(store) {
                return list.trim_heads(store, db, key, [kept.start, len - kept.end]);
            }
            for (end, count) in [(End::Left, kept.start), (End::Right, len - kept.end)] {
                store.discard(|store| store.trim(list.handle, ELEMENTS, end, count))?;
            }
            Ok(())
        })
    }
}
