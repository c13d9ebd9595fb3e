//! The parts of a stream, and access to the records in them.
//!
//! Every part is sorted by tag. Numbers are big-endian: 8 bytes, an ID 16, and the *serial* that
//! stands for a group or a consumer 4. Only entries are ever offloaded.
//!
//! | Part | Tag | Value |
//! |---|---|---|
//! | [`ENTRIES`] | ID | fields |
//! | [`HEADER`] | | last ID, highest deleted ID, entries gone |
//! | [`GROUPS`] | name | group, last delivered ID, entries read, turns, whether it uses [`IDLE`] (1 byte) |
//! | [`CONSUMERS`] | group, name | consumer, time seen, time active |
//! | [`NAMES`] | group, consumer | the consumer's name; consumer 0 marks the group |
//! | [`PENDING`] | group, ID | consumer or 0, time delivered, turn, deliveries |
//! | [`OWNED`] | group, consumer, ID | |
//! | [`IDLE`] | group, time delivered, turn | ID |
//! | [`IDEMPOTENCE`] | | seconds, adds for each producer, adds made, adds repeated |
//! | [`ADDS`] | producer, name | ID |
//! | [`ADDS_BY_PRODUCER`] | producer, ID, name | |
//! | [`ADDS_BY_AGE`] | ID, producer, name | |
//!
//! A producer is its length and its bytes. A number that may be unknown is stored plus one.

use std::ops::{ControlFlow, Deref, Range, RangeInclusive};

use smallvec::SmallVec;

use super::{Stream, StreamId};
use crate::error::{Error, Result};
use crate::sequence::{Content, End};
use crate::store::Value;

pub(super) const ENTRIES: u8 = 0;
pub(super) const HEADER: u8 = 1;
pub(super) const GROUPS: u8 = 2;
pub(super) const CONSUMERS: u8 = 3;
pub(super) const NAMES: u8 = 4;
pub(super) const PENDING: u8 = 5;
pub(super) const OWNED: u8 = 6;
pub(super) const IDLE: u8 = 7;
pub(super) const IDEMPOTENCE: u8 = 8;
pub(super) const ADDS: u8 = 9;
pub(super) const ADDS_BY_PRODUCER: u8 = 10;
pub(super) const ADDS_BY_AGE: u8 = 11;

/// Stands for a group within its stream, or for a consumer within its group. Never `MAX`.
pub(super) type Serial = u32;

/// A tag or a value being built.
#[derive(Default, Clone)]
pub(super) struct Record(SmallVec<[u8; 64]>);

impl Record {
    #[inline]
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn counted(self, bytes: &[u8]) -> Self {
        self.number(bytes.len() as u64).bytes(bytes)
    }

    #[inline]
    pub fn serial(self, serial: Serial) -> Self {
        self.bytes(&serial.to_be_bytes())
    }

    #[inline]
    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    #[inline]
    pub fn id(self, id: StreamId) -> Self {
        self.bytes(&id.to_bytes())
    }
}

impl Deref for Record {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// A tag or a value of fixed length. Every delivery makes several, and these cost no calls.
#[inline(always)]
pub(super) fn fixed<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let (mut record, mut len) = ([0; N], 0);
    for field in fields {
        record[len..][..field.len()].copy_from_slice(field);
        len += field.len();
    }
    assert_eq!(len, N);
    record
}

/// How a number that may be unknown is stored.
#[inline]
pub(super) fn optional(number: Option<u64>) -> [u8; 8] {
    let stored = number.map_or(0, |number| number.saturating_add(1));
    stored.to_be_bytes()
}

/// What is left of a tag or a value being read. `None` means that it is malformed.
#[derive(Clone, Copy)]
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline]
    pub fn flag(&mut self) -> Option<bool> {
        self.array().map(|[byte]| byte != 0)
    }

    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len as usize)
    }

    #[inline]
    pub fn serial(&mut self) -> Option<Serial> {
        self.array().map(Serial::from_be_bytes)
    }

    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn optional(&mut self) -> Option<Option<u64>> {
        Some(self.number()?.checked_sub(1))
    }

    #[inline]
    pub fn id(&mut self) -> Option<StreamId> {
        self.array().map(StreamId::from_bytes)
    }

    /// The ID that a tag ends with.
    #[inline]
    pub fn last_id(self) -> Option<StreamId> {
        self.0.last_chunk().copied().map(StreamId::from_bytes)
    }
}

pub(super) fn malformed() -> Error {
    Error::invalid("the records of a stream contradict each other; delete its key")
}

impl Stream<'_, '_> {
    pub(super) fn count(&self, part: u8) -> u64 {
        self.txn.part(self.handle, part).len()
    }

    /// The position of the first record whose tag is at least `tag`.
    pub(super) fn start_of(&mut self, part: u8, tag: &[u8]) -> Result<u64> {
        let (Ok(position) | Err(position)) = self.txn.seek(self.handle, part, tag)?;
        Ok(position)
    }

    /// The position just past the records whose tags are below `prefix` or start with it.
    pub(super) fn end_of(&mut self, part: u8, mut prefix: Record) -> Result<u64> {
        while let Some(last) = prefix.0.pop() {
            if last < u8::MAX {
                return self.start_of(part, &prefix.bytes(&[last + 1]));
            }
        }
        Ok(self.count(part))
    }

    /// The records whose tags start with `prefix`.
    pub(super) fn span(&mut self, part: u8, prefix: Record) -> Result<Range<u64>> {
        Ok(self.start_of(part, &prefix)?..self.end_of(part, prefix)?)
    }

    /// The records whose tags are `prefix` and one of `ids`.
    pub(super) fn id_span(
        &mut self,
        part: u8,
        prefix: Record,
        ids: RangeInclusive<StreamId>,
    ) -> Result<Range<u64>> {
        let start = self.start_of(part, &prefix.clone().id(*ids.start()))?;
        Ok(start..self.end_of(part, prefix.id(*ids.end()))?.max(start))
    }

    /// Shows `look` the tags and values at `positions`, until it answers `Some(false)`.
    #[inline]
    pub(super) fn each(
        &mut self,
        part: u8,
        positions: Range<u64>,
        mut look: impl FnMut(Input, Input) -> Option<bool>,
    ) -> Result<()> {
        let (txn, handle) = (&mut self.txn, self.handle);
        let stop = txn.visit(handle, part, positions, End::Left, |_, entry| {
            let value = match entry.content {
                Content::Inline(bytes) => bytes,
                Content::Offloaded(_) => &[],
            };
            match look(Input(entry.tag), Input(value)) {
                Some(true) => ControlFlow::Continue(()),
                Some(false) => ControlFlow::Break(Ok(())),
                None => ControlFlow::Break(Err(malformed())),
            }
        })?;
        stop.unwrap_or(Ok(()))
    }

    /// Decodes the tag and the value at a position that exists.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        part: u8,
        position: u64,
        mut decode: impl FnMut(Input, Input) -> Option<T>,
    ) -> Result<T> {
        let mut found = None;
        self.each(part, position..position + 1, |tag, value| {
            found = decode(tag, value);
            Some(false)
        })?;
        found.ok_or_else(malformed)
    }

    /// Decodes the tags and the values at `positions`.
    pub(super) fn read_all<T>(
        &mut self,
        part: u8,
        positions: Range<u64>,
        mut decode: impl FnMut(Input, Input) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.txn.expect(self.handle, part, positions.clone(), false);
        self.each(part, positions, |tag, value| {
            found.push(decode(tag, value)?);
            Some(true)
        })?;
        Ok(found)
    }

    /// The IDs that the tags at `positions` end with.
    pub(super) fn ids(&mut self, part: u8, positions: Range<u64>) -> Result<Vec<StreamId>> {
        self.read_all(part, positions, |tag, _| tag.last_id())
    }

    /// The position and the decoded value of the record under `tag`.
    #[inline]
    pub(super) fn find<T>(
        &mut self,
        part: u8,
        tag: &[u8],
        mut decode: impl FnMut(Input) -> Option<T>,
    ) -> Result<Option<(u64, T)>> {
        let Ok(position) = self.txn.seek(self.handle, part, tag)? else {
            return Ok(None);
        };
        let value = self.read(part, position, |_, value| decode(value))?;
        Ok(Some((position, value)))
    }

    /// The decoded value of a part that has at most one record.
    #[inline]
    pub(super) fn only<T>(
        &mut self,
        part: u8,
        mut decode: impl FnMut(Input) -> Option<T>,
    ) -> Result<Option<T>> {
        (self.count(part) > 0).then(|| self.read(part, 0, |_, value| decode(value))).transpose()
    }

    #[inline]
    pub(super) fn set(&mut self, part: u8, tag: &[u8], value: &[u8]) -> Result<()> {
        self.txn.put(self.handle, part, tag, Value::inline(value)).map(drop)
    }

    /// As [`Stream::set`], where the position of `tag` is known.
    #[inline]
    pub(super) fn set_at(
        &mut self,
        part: u8,
        position: u64,
        tag: &[u8],
        value: &[u8],
    ) -> Result<()> {
        self.txn.replace(self.handle, part, position, tag, Value::inline(value))
    }

    /// As [`Stream::set`], where `tag` is known to be new and to belong at `position`.
    #[inline]
    pub(super) fn insert(
        &mut self,
        part: u8,
        position: u64,
        tag: &[u8],
        value: &[u8],
    ) -> Result<()> {
        self.txn.insert(self.handle, part, position, tag, Value::inline(value))
    }

    #[inline]
    pub(super) fn unset(&mut self, part: u8, tag: &[u8]) -> Result<()> {
        self.txn.unset(self.handle, part, tag).map(drop)
    }

    /// At an end of the part this takes O(log n).
    pub(super) fn remove_all(&mut self, part: u8, positions: Range<u64>) -> Result<()> {
        let (handle, count) = (self.handle, positions.end - positions.start);
        if positions.start == 0 {
            self.txn.trim(handle, part, End::Left, count)
        } else if positions.end == self.count(part) {
            self.txn.trim(handle, part, End::Right, count)
        } else {
            self.txn.expect(handle, part, positions.clone(), false);
            (0..count).try_for_each(|_| self.txn.remove(handle, part, positions.start).map(drop))
        }
    }
}

/// The first `count` of some positions.
pub(super) fn at_most(positions: Range<u64>, count: u64) -> Range<u64> {
    positions.start..positions.end.min(positions.start.saturating_add(count))
}
