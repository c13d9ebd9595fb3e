//! Names for places in the log.

use crate::codec::{Decoder, Encode};

/// A segment: its number within its head, and in the lowest bit which head.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SegmentId(pub u64);

impl SegmentId {
    pub fn hot(number: u32) -> Self {
        Self(u64::from(number) << 1)
    }

    pub fn cold(number: u64) -> Self {
        Self(number << 1 | 1)
    }

    /// The first cold segment that follows all of `known`.
    pub fn cold_after<'a>(known: impl Iterator<Item = &'a Self>) -> Self {
        Self::cold(known.filter(|id| id.is_cold()).max().map_or(0, |id| id.number()) + 1)
    }

    pub fn is_cold(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn number(self) -> u64 {
        self.0 >> 1
    }
}

/// The identity of a record: its segment, and its rank among that segment's data records.
pub(crate) type RecordId = (SegmentId, u32);

/// Where a byte string is. It stays valid through compaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub segment: SegmentId,
    pub slot: u32,
    /// Only for a hot segment that is not compacted yet. Others have an index by slot.
    pub offset: u32,
    /// Before compression.
    pub len: u32,
}

impl Address {
    pub fn id(self) -> RecordId {
        (self.segment, self.slot)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.varint(self.segment.0);
        out.varint(self.slot.into());
        out.varint(self.offset.into());
        out.varint(self.len.into());
    }

    /// Passes over an encoded address.
    #[inline]
    pub fn skip(input: &mut Decoder) -> Option<()> {
        (0..4).try_for_each(|_| input.varint().map(drop))
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        Some(Self {
            segment: SegmentId(input.varint()?),
            slot: input.number().filter(|slot| *slot < super::format::SLOTS_MAX)?,
            offset: input.number()?,
            len: input.number()?,
        })
    }
}

/// A value in the log. Its checksum lets a search skip it without reading it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Blob {
    pub address: Address,
    pub crc: u32,
}
