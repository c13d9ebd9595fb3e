//! Appends records to a file in whole blocks.

use super::{RecordHeader, span};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES};
use crate::segment::NamedFile;

/// Gathers records in an aligned buffer. After a failed write it must not be used again.
pub(crate) struct RecordWriter {
    pub file: NamedFile,
    salt: u64,
    staging: AlignedBuf,
    /// The offset in the file of the staging buffer's first byte.
    base: u64,
    filled: usize,
    /// How much of that the file has already.
    flushed: usize,
    /// How much of the file is known to have space.
    allocated: u64,
}

impl RecordWriter {
    /// Appends from `offset`, which is a multiple of the block size.
    pub fn new(file: NamedFile, salt: u64, offset: u64, staging: AlignedBuf) -> Self {
        Self { file, salt, staging, base: offset, filled: 0, flushed: 0, allocated: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.base + self.filled as u64
    }

    /// Secures space for `bytes` more, so that a full disk shows here and not as a failed write.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        let needed = (self.offset() + bytes as u64).next_multiple_of(BLOCK_BYTES as u64);
        if needed > self.allocated {
            self.file.allocate(needed)?;
            self.allocated = needed;
        }
        Ok(())
    }

    pub fn append(&mut self, header: RecordHeader, payload: &[u8]) -> Result<()> {
        self.append_slices(header, &[payload])
    }

    /// Appends a record whose payload is these slices, one after another.
    #[inline]
    pub fn append_slices(&mut self, header: RecordHeader, payload: &[&[u8]]) -> Result<()> {
        self.append_with(header, |writer| payload.iter().try_for_each(|slice| writer.put(slice)))
    }

    /// Appends a record whose payload `fill` gives to [`RecordWriter::put`].
    #[inline]
    pub fn append_with(
        &mut self,
        header: RecordHeader,
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let len = header.len as usize;
        self.put(&header.encode(self.salt, self.offset()))?;
        fill(self)?;
        self.put(&[0; RecordHeader::ALIGNMENT][..span(len) - RecordHeader::BYTES - len])
    }

    /// Appends bytes as they are. Records among them are valid only at their old offsets.
    pub fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.filled == self.staging.len() {
                self.flush()?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(self.staging.len() - self.filled));
            self.staging[self.filled..][..now.len()].copy_from_slice(now);
            self.filled += now.len();
            bytes = later;
        }
        Ok(())
    }

    /// Gives up the rest of the block.
    pub fn pad(&mut self) {
        let end = self.filled.next_multiple_of(BLOCK_BYTES);
        self.staging[self.filled..end].fill(0);
        self.filled = end;
    }

    /// Writes what is gathered. A partly used last block is written again by the next flush.
    pub fn flush(&mut self) -> Result<()> {
        let filled = self.filled;
        // Writing a block again for nothing could tear records that have been synced.
        if filled == self.flushed {
            return Ok(());
        }
        self.pad();
        self.file.write(self.base, &self.staging[..self.filled])?;
        let whole = filled - filled % BLOCK_BYTES;
        self.staging.copy_within(whole..filled, 0);
        self.base += whole as u64;
        self.filled = filled - whole;
        self.flushed = self.filled;
        Ok(())
    }

    /// Flushes, and returns the buffer for the next file.
    pub fn finish(mut self) -> Result<AlignedBuf> {
        self.flush()?;
        Ok(self.staging)
    }
}
