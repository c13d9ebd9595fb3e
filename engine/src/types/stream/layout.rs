//! The parts of a stream, and the fields that their tags and values are made of.
//!
//! Every part is sorted by tag, so numbers are big-endian. `engine/FORMAT.md` lists each record.

use std::ops::Deref;

use smallvec::SmallVec;

use super::StreamId;
use crate::error::Error;
use crate::sequence::{Content, Entry};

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
    /// An entry's value. Only the fields of the stream's own entries can be offloaded.
    #[inline]
    pub fn value_of(entry: Entry<'a>) -> Self {
        match entry.content {
            Content::Inline(bytes) => Self(bytes),
            Content::Offloaded(_) => Self(&[]),
        }
    }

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
