//! The frame around every stored byte string.
//!
//! The header has its own checksum, seeded with the file's salt and the record's offset. So a
//! record is valid only where it was written, and a reader can find records again after damage.

use crate::codec::Decoder;

/// More data records than a segment can hold.
pub(crate) const SLOTS_MAX: u32 = 1 << 24;

/// The bytes that a record with this much payload takes, with its padding.
pub(crate) const fn span(payload_len: usize) -> usize {
    (RecordHeader::BYTES + payload_len).next_multiple_of(RecordHeader::ALIGNMENT)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecordKind {
    Data = 1,
    /// Data as one zstd frame.
    Compressed = 2,
    /// The position that was synced before it, then whole transactions.
    Commit = 3,
    /// A commit after which the rest of the block is unused, so no later write can tear it.
    PaddedCommit = 4,
    /// The first record of a journal segment: where the journal left the one before.
    Start = 5,
    /// The offsets of a packed segment's slots.
    Index = 6,
}

impl RecordKind {
    #[inline]
    fn from_code(code: u8) -> Option<Self> {
        use RecordKind::{Commit, Compressed, Data, Index, PaddedCommit, Start};
        let kinds = [Data, Compressed, Commit, PaddedCommit, Start, Index];
        kinds.get(usize::from(code.wrapping_sub(1))).copied()
    }

    pub fn is_commit(self) -> bool {
        matches!(self, Self::Commit | Self::PaddedCommit)
    }

    pub fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::Compressed)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordHeader {
    pub kind: RecordKind,
    pub slot: u32,
    pub len: u32,
    pub payload_crc: u32,
}

impl RecordHeader {
    pub const BYTES: usize = 16;
    pub const ALIGNMENT: usize = 8;

    pub fn new(kind: RecordKind, slot: u32, payload: &[u8]) -> Self {
        Self { kind, slot, len: payload.len() as u32, payload_crc: crc32c::crc32c(payload) }
    }

    /// Where the next record starts, if this one is at `offset`.
    #[inline]
    pub fn end(&self, offset: u64) -> u64 {
        let end = offset + span(self.len as usize) as u64;
        match self.kind {
            RecordKind::PaddedCommit => end.next_multiple_of(crate::io::BLOCK_BYTES as u64),
            _ => end,
        }
    }

    pub fn encode(&self, salt: u64, offset: u64) -> [u8; Self::BYTES] {
        let fields = [self.slot << 8 | self.kind as u32, self.len, self.payload_crc];
        let mut bytes = [0; Self::BYTES];
        bytes[..12].copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        let crc = salted_crc(&bytes[..12], salt, offset);
        bytes[12..].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8], salt: u64, offset: u64) -> Option<Self> {
        let mut input = Decoder(bytes);
        let first = input.u32()?;
        let kind = RecordKind::from_code(first as u8)?;
        let header = Self { kind, slot: first >> 8, len: input.u32()?, payload_crc: input.u32()? };
        (input.u32()? == salted_crc(&bytes[..12], salt, offset)).then_some(header)
    }
}

pub(crate) fn salted_crc(fields: &[u8], salt: u64, offset: u64) -> u32 {
    let mut message = [0; 28];
    message[..8].copy_from_slice(&salt.to_le_bytes());
    message[8..16].copy_from_slice(&offset.to_le_bytes());
    message[16..].copy_from_slice(fields);
    crc32c::crc32c(&message)
}

/// A record that has passed both checksums.
pub(crate) struct Record<'a> {
    pub header: RecordHeader,
    pub offset: u64,
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`, which were read at `offset`.
    pub fn decode(bytes: &'a [u8], salt: u64, offset: u64) -> Option<Self> {
        let header = RecordHeader::decode(bytes, salt, offset)?;
        let payload = bytes[RecordHeader::BYTES..].get(..header.len as usize)?;
        (crc32c::crc32c(payload) == header.payload_crc).then_some(Self { header, offset, payload })
    }

    /// Where the next record starts.
    pub fn end(&self) -> u64 {
        self.header.end(self.offset)
    }
}
