//! Values that are too long to be held on their way to a peer.
//!
//! A value may take half of the memory budget, and each follower takes it at its own pace. So it is
//! read a little at a time: from its entry while that waits for the disk, and from the file after that.

use bytes::Bytes;

use super::{Log, LogId};
use crate::error::{Error, Result};
use crate::io::Mode;
use crate::journal::Position;
use crate::segment::FileName;
use crate::segment::format::RecordHeader;
use crate::tuning::replication::{ENTRY_BYTES, LONG_READ_BYTES};

/// A part of an entry's encoding.
pub enum Slice {
    /// One that is at hand.
    Bytes(Bytes),
    /// One that is got from [`Replica::read_long`](crate::replication::Replica::read_long).
    Long(LongValue),
}

/// A value in the log, and how much of it has been read.
#[derive(Debug, Clone, Copy)]
pub struct LongValue {
    entry: LogId,
    /// Which of the entry's parts it is, and where its record starts.
    rank: usize,
    at: Position,
    len: usize,
    crc: u32,
    read_bytes: usize,
    read_crc: u32,
}

/// Whether a value is long in a log with segments of this size.
pub(super) fn is_long(len: usize, segment_bytes: u64) -> bool {
    len as u64 > ENTRY_BYTES.min(segment_bytes)
}

impl Slice {
    /// Its length.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Long(value) => value.len,
        }
    }

    /// The CRC32C of bytes that have `crc`, followed by these.
    pub fn append_crc(&self, crc: u32) -> u32 {
        match self {
            Self::Bytes(bytes) => crc32c::crc32c_append(crc, bytes),
            Self::Long(value) => crc32c::crc32c_combine(crc, value.crc, value.len),
        }
    }
}

impl LongValue {
    pub(super) fn new(entry: LogId, (rank, at): (usize, Position), len: usize, crc: u32) -> Self {
        Self { entry, rank, at, len, crc, read_bytes: 0, read_crc: 0 }
    }

    pub(super) fn rank(&self) -> usize {
        self.rank
    }
}

impl Log {
    /// The value's next bytes, or `None` at its end. The last are withheld if it is not whole.
    pub fn read_long(&self, value: &mut LongValue) -> Result<Option<Vec<u8>>> {
        let LongValue { entry, rank, at, read_bytes: start, .. } = *value;
        let len = LONG_READ_BYTES.min(value.len - start);
        if len == 0 {
            return Ok(None);
        }
        if !self.contains(entry) {
            return Err(Error::invalid(format!("this node's log no longer has entry {entry}")));
        }
        let (name, offset) = (FileName::Segment(at.segment()), u64::from(at.offset()));
        let recent = self.read_recent(entry.index, entry.index, 1).unwrap_or_default();
        let bytes = match recent.first().and_then(|entry| entry.value(rank)) {
            Some(whole) => whole[start..][..len].to_vec(),
            None => {
                let from = offset + (RecordHeader::BYTES + start) as u64;
                self.directory.open(name, Mode::Read)?.read(from, len, <[u8]>::to_vec)?
            }
        };
        value.read_bytes += len;
        value.read_crc = crc32c::crc32c_append(value.read_crc, &bytes);
        if bytes.len() < len || value.read_bytes == value.len && value.read_crc != value.crc {
            // The next try may then succeed.
            self.mend_from(at)?;
            return Err(self.directory.locate(name, offset).damaged("a value fails its checksum"));
        }
        Ok(Some(bytes))
    }
}
