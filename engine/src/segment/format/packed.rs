//! Finds and reads the data records of segments.
//!
//! Cold segments and compacted segments are *packed*: their records may be compressed and
//! missing, so an index gives each slot's offset. That is how addresses survive compaction.

use std::borrow::Cow;
use std::cell::RefCell;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::RwLock;

use super::{FileHeader, Record, RecordHeader, RecordKind, Role, Scanner, span};
use crate::error::Result;
use crate::io::Mode;
use crate::segment::{Address, Directory, FileName, NamedFile, SegmentId};

pub(super) const STAGING_BYTES: usize = 256 << 10;

/// A segment that is open for reading.
pub(crate) struct Segment {
    pub file: NamedFile,
    pub header: FileHeader,
    /// Slot `n` spans `index[n]..index[n + 1]`. It grows while a cold segment is written, and is
    /// empty if it was left on disk.
    pub(super) index: RwLock<Vec<u32>>,
}

impl Segment {
    pub fn open(directory: &Directory, id: SegmentId) -> Result<Self> {
        Self::open_within(directory, id, u64::MAX)
    }

    /// Leaves an index that is larger than `index_bytes_max` on disk.
    pub fn open_within(directory: &Directory, id: SegmentId, index_bytes_max: u64) -> Result<Self> {
        let file = directory.open(FileName::Segment(id), Mode::Read)?;
        let header = FileHeader::read(&file, &[Role::Journal, Role::Packed], id.0)?;
        let mut index = Vec::new();
        let offset = header.index_offset;
        let len = file.size()?.saturating_sub(offset).min(span(4 << 24) as u64);
        if header.role == Role::Packed && len <= index_bytes_max {
            let decoded = file.read(offset, len as usize, |bytes| {
                let record = Record::decode(bytes, header.salt, offset)?;
                let offsets = record.payload.as_chunks().0.iter().copied().map(u32::from_le_bytes);
                (record.header.kind == RecordKind::Index).then(|| offsets.collect())
            })?;
            index = decoded.ok_or_else(|| file.at(offset).damaged("the index is not whole"))?;
        }
        Ok(Self { file, header, index: RwLock::new(index) })
    }

    pub fn heap_bytes(&self) -> usize {
        self.index.read().capacity() * size_of::<u32>()
    }

    /// Whether the index in RAM ends where the records do.
    pub fn is_indexed_to_its_end(&self) -> bool {
        self.index.read().last().is_some_and(|&end| u64::from(end) == self.header.index_offset)
    }

    /// By an index that is in RAM: how many slots there are from `first` on, and their bytes.
    pub fn slots_from(&self, first: u32) -> (u32, u64) {
        match self.index.read().get(first as usize..) {
            Some(rest @ &[start, .., end]) => {
                (rest.len() as u32 - 1, end.saturating_sub(start).into())
            }
            _ => (0, 0),
        }
    }

    /// By an index that is in RAM: the slots that the file has, with their bytes.
    pub fn extents(&self) -> impl Iterator<Item = (u32, Range<u64>)> {
        let extent = |slot: u32| match self.index.read().get(slot as usize..)? {
            &[start, end, ..] => Some((slot, start.into()..end.into())),
            _ => None,
        };
        (0..).map_while(extent).filter(|(_, extent): &(_, Range<u64>)| !extent.is_empty())
    }

    pub fn scanner(&self, offset: u64) -> Result<Scanner> {
        Scanner::new(self.file.clone(), self.header.salt, offset)
    }

    /// The bytes of the file that hold a record; empty if the segment has none such.
    pub fn extent(&self, address: Address) -> Range<u64> {
        if self.header.role == Role::Journal {
            let start = u64::from(address.offset);
            return start..start + span(address.len as usize) as u64;
        }
        match self.index.read().get(address.slot as usize..) {
            Some(&[start, end, ..]) => bounded(address, start, end),
            _ => 0..0,
        }
    }

    /// If the index is on disk: the bytes of it that place the slots from `first` to `last`.
    /// They have no checksum of their own, but a wrong offset makes the record's fail.
    pub fn index_extent(&self, first: u32, last: u32) -> Option<Range<u64>> {
        let entry =
            |slot| self.header.index_offset + RecordHeader::BYTES as u64 + 4 * u64::from(slot);
        (self.header.role == Role::Packed && self.index.read().is_empty())
            .then(|| entry(first)..entry(last + 2))
    }

    /// [`Segment::extent`], by a part of the index that starts at slot `first`.
    pub fn extent_by(address: Address, first: u32, index: &[u8]) -> Range<u64> {
        match index.as_chunks().0.get((address.slot - first) as usize..) {
            Some(&[start, end, ..]) => {
                bounded(address, u32::from_le_bytes(start), u32::from_le_bytes(end))
            }
            _ => 0..0,
        }
    }

    /// Checks and unpacks the record at the start of `bytes`, which were read at `offset`.
    pub fn decode(&self, address: Address, offset: u64, bytes: &[u8]) -> Result<Bytes> {
        let damaged = |problem| self.file.at(offset).damaged(problem);
        let record = Record::decode(bytes, self.header.salt, offset)
            .ok_or_else(|| damaged("the record fails its checksum"))?;
        let data = match record.header.kind {
            RecordKind::Data => Some(record.payload.to_vec()),
            RecordKind::Compressed => decompress(record.payload, address.len as usize),
            _ => None,
        };
        data.filter(|data| data.len() == address.len as usize && record.header.slot == address.slot)
            .map(Bytes::from)
            .ok_or_else(|| damaged("the record is not the one that was stored here"))
    }

    /// Reads one record on the calling thread.
    pub fn read(&self, address: Address) -> Result<Bytes> {
        let Range { start, end } = match self.index_extent(address.slot, address.slot) {
            Some(Range { start, end }) => {
                self.file.read(start, (end - start) as usize, |index| {
                    Self::extent_by(address, address.slot, index)
                })?
            }
            None => self.extent(address),
        };
        self.file.read(start, (end - start) as usize, |bytes| self.decode(address, start, bytes))?
    }
}

/// No record is longer than its data, whatever a damaged index says.
fn bounded(address: Address, start: u32, end: u32) -> Range<u64> {
    let len = (end.saturating_sub(start) as usize).min(span(address.len as usize));
    start.into()..u64::from(start) + len as u64
}

impl<'a> Record<'a> {
    /// The address of a data record that is in this segment.
    pub fn address(&self, segment: SegmentId) -> Option<Address> {
        let (slot, offset) = (self.header.slot, self.offset as u32);
        Some(Address { segment, slot, offset, len: self.data_len()? })
    }

    /// The length of a data record before compression.
    fn data_len(&self) -> Option<u32> {
        match self.header.kind {
            RecordKind::Data => Some(self.header.len),
            RecordKind::Compressed => {
                zstd::zstd_safe::get_frame_content_size(self.payload).ok()??.try_into().ok()
            }
            _ => None,
        }
    }

    /// What a data record holds.
    pub fn data(&self) -> Option<Cow<'a, [u8]>> {
        match self.header.kind {
            RecordKind::Data => Some(self.payload.into()),
            _ => decompress(self.payload, self.data_len()? as usize).map(Cow::Owned),
        }
    }
}

fn decompress(frame: &[u8], len: usize) -> Option<Vec<u8>> {
    thread_local! {
        static CONTEXT: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    }
    let mut data = Vec::with_capacity(len);
    CONTEXT.with_borrow_mut(|context| context.decompress_to_buffer(frame, &mut data)).ok()?;
    Some(data)
}

/// The payload of a compressed record that spans exactly `span_bytes`. The level at which it was first
/// compressed is not stored, so they are tried in turn, and a frame that decoders skip fills the rest.
pub(crate) fn compress_to(data: &[u8], span_bytes: usize) -> Option<Vec<u8>> {
    const SKIPPABLE: u32 = 0x184d_2a50;
    let mut frames = (1..=22).chain(-7..0).filter_map(|it| zstd::bulk::compress(data, it).ok());
    let mut frame = frames.find(|frame| span(frame.len()) <= span_bytes)?;
    // Spans differ by multiples of eight, which is also the least that such a frame takes.
    if let Some(filler_bytes) = (span_bytes - span(frame.len())).checked_sub(8) {
        frame.extend([SKIPPABLE, filler_bytes as u32].map(u32::to_le_bytes).as_flattened());
        frame.resize(frame.len() + filler_bytes, 0);
    }
    Some(frame)
}

/// Compresses what is worth it, and tries less and less often on data that does not shrink.
#[derive(Default)]
pub(crate) struct Compressor {
    context: zstd::bulk::Compressor<'static>,
    level: i32,
    output: Vec<u8>,
    skips_left: u32,
    skips_next: u32,
}

impl Compressor {
    /// Below this a frame's overhead eats the gain.
    const INPUT_BYTES_MIN: usize = 200;
    const SKIPS_MAX: u32 = 64;

    /// The kind and payload of a record for `data`. Level 0 stores it as it is.
    pub fn pack<'a>(&'a mut self, data: &'a [u8], level: i32) -> (RecordKind, &'a [u8]) {
        let plain = (RecordKind::Data, data);
        if level == 0 || data.len() < Self::INPUT_BYTES_MIN {
            return plain;
        }
        if self.skips_left > 0 {
            self.skips_left -= 1;
            return plain;
        }
        if level != self.level && self.context.set_compression_level(level).is_ok() {
            self.level = level;
        }
        self.output.clear();
        self.output.shrink_to(STAGING_BYTES);
        self.output.reserve(data.len());
        match self.context.compress_to_buffer(data, &mut self.output) {
            Ok(len) if len <= data.len() - data.len() / 8 => {
                self.skips_next = 0;
                (RecordKind::Compressed, &self.output)
            }
            _ => {
                self.skips_left = self.skips_next;
                self.skips_next = (self.skips_next * 2 + 1).min(Self::SKIPS_MAX);
                plain
            }
        }
    }
}
