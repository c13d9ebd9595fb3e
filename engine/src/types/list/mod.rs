//! A list is one sequence. Each element's tag says when it was pushed.

mod search;

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Space};
use crate::sequence::{End, Packed};
use crate::txn::{Entries, Glance, Growth, Stored, Txn, Value};

pub(crate) const ELEMENTS: u8 = 0;

const STAMP_BYTES: usize = 5;
const STAMP_UNIT_MS: u64 = 10;
/// What an element of a counted pop costs beside its bytes.
const POPPED_ELEMENT_BYTES: u64 = 64;

/// The start of an element's tag: the time in hundredths of a second, big-endian.
pub(crate) fn stamp(time_ms: u64) -> [u8; STAMP_BYTES] {
    let [_, _, _, stamp @ ..] = (time_ms / STAMP_UNIT_MS).to_be_bytes();
    stamp
}

pub(crate) fn stamped_ms(tag: &[u8]) -> u64 {
    tag.iter().take(STAMP_BYTES).fold(0, |time, &byte| time << 8 | u64::from(byte)) * STAMP_UNIT_MS
}

/// The positions from `start` to `stop` inclusive, where negative ones count from the end.
pub(crate) fn clamp_range(start: i64, stop: i64, len: u64) -> Range<u64> {
    let resolve = |index: i64| i128::from(index) + if index < 0 { i128::from(len) } else { 0 };
    let (start, end) = (resolve(start).max(0), (resolve(stop) + 1).min(len.into()));
    if start < end { start as u64..end as u64 } else { 0..0 }
}

fn position_of(index: i64, len: u64) -> Option<u64> {
    let position = if index < 0 { len.checked_add_signed(index)? } else { index as u64 };
    (position < len).then_some(position)
}

/// The size and age of a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ListInfo {
    /// How many elements it has.
    pub len: u64,
    /// Their total length.
    pub bytes: u64,
    /// The part of that which is in the value log.
    pub offloaded_bytes: u64,
    /// The RAM that the list takes.
    pub resident_bytes: u64,
    /// When the older of its two outermost elements was pushed, in Unix milliseconds.
    pub oldest_ms: u64,
}

impl Txn<'_> {
    /// How many elements a list has. A missing key is an empty list, here and elsewhere.
    pub fn list_len(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        Ok(match self.glance(db, key, Kind::List, |elements| Some(elements.count() as u64))? {
            Glance::Missing => 0,
            Glance::Answer(len) => len,
            Glance::Opened(list) => self.part(list, ELEMENTS).len(),
        })
    }

    /// The size and age of a list.
    pub fn list_info(&mut self, db: Db, key: &[u8]) -> Result<Option<ListInfo>> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(None);
        };
        let elements = self.part(list, ELEMENTS);
        let (total, resident_bytes) = (elements.summary(), elements.heap_bytes() as u64);
        let [first, last] =
            [0, total.count - 1].map(|position| self.entry(list, ELEMENTS, position));
        let oldest_ms = stamped_ms(&first?.tag).min(stamped_ms(&last?.tag));
        Ok(Some(ListInfo {
            len: total.count,
            bytes: total.bytes,
            offloaded_bytes: total.offloaded_bytes,
            resident_bytes,
            oldest_ms,
        }))
    }

    /// Adds elements at an end, one after another, and returns the new length.
    pub fn list_push<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        values: impl IntoIterator<Item = impl Into<Value<'v>>>,
    ) -> Result<u64> {
        // All is checked first, because a large value that is rolled back has still been written.
        let values: SmallVec<[Value; 2]> = values.into_iter().map(Into::into).collect();
        let (count, bytes) = (values.len() as u64, values.iter().map(Value::len).sum());
        let list = self.find_or_create(db, key, Kind::List, Growth::Job, bytes)?;
        self.admit_to_bounds(db, key, Some(list), count, bytes)?;
        let stamp = stamp(self.now_ms());
        for &value in &values {
            self.push(list, ELEMENTS, end, &stamp, value)?;
        }
        let len = self.part(list, ELEMENTS).len();
        self.meters().count_pushes(db, key, count);
        self.destroy_if_empty(list).map(|()| len)
    }

    /// Adds an element that was stored already, so that neither space nor bounds refuse it.
    pub(crate) fn append_moved(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        tag: &[u8],
        value: Value,
    ) -> Result<()> {
        let list = self.find_as(db, key, Kind::List)?;
        let list = list.unwrap_or_else(|| self.create(db.into(), key, Kind::List));
        self.push(list, ELEMENTS, end, tag, value)?;
        self.meters().count_pushes(db, key, 1);
        Ok(())
    }

    /// Checks that the bounds of a list, which need not exist, allow `count` and `bytes` more.
    pub(crate) fn admit_to_bounds(
        &mut self,
        db: Db,
        key: &[u8],
        list: Option<Handle>,
        count: u64,
        bytes: u64,
    ) -> Result<()> {
        if self.space_len(Space::queues(db)) == 0 {
            return Ok(());
        }
        let held = list.map(|list| self.part(list, ELEMENTS).summary());
        self.queue_policy(db, key)?.admit(held.unwrap_or_default(), count, bytes)
    }

    /// Removes the outermost element of a list, which may be left empty.
    #[inline]
    pub(crate) fn take_element(&mut self, list: Handle, end: End) -> Result<Stored> {
        self.read_ahead(list, ELEMENTS, end, 0, 1, true);
        let position = end.position(0, self.part(list, ELEMENTS).len());
        self.remove(list, ELEMENTS, position).map(Stored::from)
    }

    /// Removes and returns the element at an end.
    pub fn list_pop(&mut self, db: Db, key: &[u8], end: End) -> Result<Option<Bytes>> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(None);
        };
        let element = self.take_element(list, end)?;
        let bytes = self.load(element.value)?;
        self.destroy_if_empty(list).map(|()| Some(bytes))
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
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(None);
        };
        let elements = self.take_elements(list, end, count)?;
        let values =
            elements.into_iter().map(|element| self.load(element.value)).collect::<Result<_>>()?;
        self.destroy_if_empty(list).map(|()| Some(values))
    }

    /// Removes up to `count` elements whose values are about to be loaded.
    pub(crate) fn take_elements(
        &mut self,
        list: Handle,
        end: End,
        count: u64,
    ) -> Result<Vec<Stored>> {
        let (len, limit_bytes) = (self.part(list, ELEMENTS).len(), self.reply_limit());
        let count = count.min(len);
        let positions = if end == End::Left { 0..count } else { len - count..len };
        let mut bytes = count.saturating_mul(POPPED_ELEMENT_BYTES);
        let too_large = |bytes: u64| count > 1 && bytes > limit_bytes;
        if too_large(bytes) {
            return Err(Error::ReplyTooLarge { limit_bytes });
        }
        self.read_ahead(list, ELEMENTS, end, 0, count, true);
        self.expect(list, ELEMENTS, positions.clone(), true);
        let mut elements = Vec::with_capacity(count as usize);
        let (sequence, reader) = self.read_part(list, ELEMENTS);
        while elements.len() < count as usize {
            let run = sequence.run_at(end.position(elements.len() as u64, len), reader)?;
            // One allocation serves all the elements of a run.
            let kept = run.keep(run.clip(&positions).0.0);
            let mut entries = Packed(&kept);
            while let Some(entry) = entries.next_from(end) {
                bytes += entry.content.len();
                elements.push(Stored::within(&kept, entry));
            }
            if too_large(bytes) {
                return Err(Error::ReplyTooLarge { limit_bytes });
            }
        }
        self.trim(list, ELEMENTS, end, count).map(|()| elements)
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
        let Some(source) = self.find_as(db, from, Kind::List)? else {
            return Ok(None);
        };
        let target = self.find_as(db, to, Kind::List)?;
        let element = self.take_element(source, from_end)?;
        let value = element.value.as_value();
        if target != Some(source) {
            self.admit_to_bounds(db, to, target, 1, value.len())?;
        }
        let bytes = self.load(element.value.clone())?;
        self.append_moved(db, to, to_end, &element.tag, value)?;
        self.destroy_if_empty(source).map(|()| Some(bytes))
    }

    /// The element at an index. Negative indexes count from the tail, here and elsewhere.
    pub fn list_get(&mut self, db: Db, key: &[u8], index: i64) -> Result<Option<Bytes>> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(None);
        };
        let Some(position) = position_of(index, self.part(list, ELEMENTS).len()) else {
            return Ok(None);
        };
        let element = self.entry(list, ELEMENTS, position)?;
        self.load(element.value).map(Some)
    }

    /// Replaces the element at an index. The old one is not read.
    pub fn list_set(&mut self, db: Db, key: &[u8], index: i64, value: Value) -> Result<()> {
        let list = self.find_as(db, key, Kind::List)?.ok_or(Error::NoSuchKey)?;
        let position =
            position_of(index, self.part(list, ELEMENTS).len()).ok_or(Error::IndexOutOfRange)?;
        self.admit(Growth::Note, value.len())?;
        let old_len = self.remove(list, ELEMENTS, position)?.content.len();
        if value.len() > old_len {
            self.admit_to_bounds(db, key, Some(list), 0, value.len())?;
        }
        self.insert(list, ELEMENTS, position, &stamp(self.now_ms()), value)
    }

    /// The elements from `start` to `stop` inclusive.
    pub fn list_range(&mut self, db: Db, key: &[u8], start: i64, stop: i64) -> Result<Entries> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(Entries::default());
        };
        let positions = clamp_range(start, stop, self.part(list, ELEMENTS).len());
        Ok(self.range(list, ELEMENTS, positions, End::Left, true))
    }

    /// Keeps only the elements from `start` to `stop` inclusive. The others are not read.
    pub fn list_trim(&mut self, db: Db, key: &[u8], start: i64, stop: i64) -> Result<()> {
        let Some(list) = self.find_as(db, key, Kind::List)? else {
            return Ok(());
        };
        let len = self.part(list, ELEMENTS).len();
        let kept = clamp_range(start, stop, len);
        if kept.is_empty() {
            return self.destroy(list);
        }
        for (end, count) in [(End::Left, kept.start), (End::Right, len - kept.end)] {
            self.trim(list, ELEMENTS, end, count)?;
        }
        Ok(())
    }
}
