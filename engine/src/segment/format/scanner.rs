//! Reads a file's records in order.

use super::{Record, RecordHeader};
use crate::error::{Error, Result};
use crate::segment::NamedFile;

const WINDOW_BYTES: usize = 512 << 10;

pub(crate) struct Scanner {
    pub file: NamedFile,
    /// Where the next record is expected.
    pub offset: u64,
    salt: u64,
    file_bytes: u64,
    window: Vec<u8>,
    window_offset: u64,
}

impl Scanner {
    pub fn new(file: NamedFile, salt: u64, offset: u64) -> Result<Self> {
        let file_bytes = file.size()?;
        Ok(Self { file, offset, salt, file_bytes, window: Vec::new(), window_offset: 0 })
    }

    /// The record at the offset, or `None`, without moving, if no whole record is there.
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        let (salt, offset) = (self.salt, self.offset);
        let bytes = self.fill(RecordHeader::BYTES)?;
        let Some(header) = RecordHeader::decode(bytes, salt, offset) else {
            return Ok(None);
        };
        self.fill(RecordHeader::BYTES + header.len as usize)?;
        let bytes = &self.window[(offset - self.window_offset) as usize..];
        Ok(Record::decode(bytes, salt, offset).inspect(|record| self.offset = record.end()))
    }

    /// Says whether a whole record is at the offset, and if so moves past it. It never holds all of a
    /// long one.
    pub fn pass(&mut self) -> Result<bool> {
        self.stream(|_| Ok(()))
    }

    /// Like [`Scanner::pass`], and shows the payload in slices, before it is known to be whole.
    pub fn stream(&mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let (start, Some(header)) = (self.offset, self.header()?) else { return Ok(false) };
        let (mut left, mut crc) = (header.len as usize, 0);
        self.offset += RecordHeader::BYTES as u64;
        while left > 0 {
            let bytes = self.fill(1)?;
            let len = bytes.len().min(left);
            if len == 0 {
                break;
            }
            visit(&bytes[..len])?;
            (crc, left) = (crc32c::crc32c_append(crc, &bytes[..len]), left - len);
            self.offset += len as u64;
        }
        let is_whole = left == 0 && crc == header.payload_crc;
        self.offset = if is_whole { header.end(start) } else { start };
        Ok(is_whole)
    }

    /// The header at the offset if it is intact, whatever became of its payload.
    pub fn header(&mut self) -> Result<Option<RecordHeader>> {
        let (salt, offset) = (self.salt, self.offset);
        Ok(RecordHeader::decode(self.fill(RecordHeader::BYTES)?, salt, offset))
    }

    /// Visits every whole record from the offset on, passing over damage.
    pub fn for_each_intact<E: From<Error>>(
        &mut self,
        mut visit: impl FnMut(Record<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            while let Some(record) = self.next()? {
                visit(record)?;
            }
            if !self.resume()? {
                return Ok(());
            }
        }
    }

    /// Moves past damage to the next intact record header. False if the file has none.
    pub fn resume(&mut self) -> Result<bool> {
        self.offset += RecordHeader::ALIGNMENT as u64;
        loop {
            let (salt, offset) = (self.salt, self.offset);
            let bytes = self.fill(RecordHeader::BYTES)?;
            let Some(last) = bytes.len().checked_sub(RecordHeader::BYTES) else {
                return Ok(false);
            };
            let found = (0..=last)
                .step_by(RecordHeader::ALIGNMENT)
                .find(|&at| RecordHeader::decode(&bytes[at..], salt, offset + at as u64).is_some());
            self.offset +=
                found.unwrap_or((last + 1).next_multiple_of(RecordHeader::ALIGNMENT)) as u64;
            if found.is_some() {
                return Ok(true);
            }
        }
    }

    /// The bytes from the offset on: at least `len`, unless the file ends first.
    fn fill(&mut self, len: usize) -> Result<&[u8]> {
        let window = self.window_offset..=self.window_offset + self.window.len() as u64;
        if !window.contains(&self.offset) {
            self.window.clear();
            self.window_offset = self.offset;
        }
        let mut start = (self.offset - self.window_offset) as usize;
        let len = len.min(self.file_bytes.saturating_sub(self.offset) as usize);
        if self.window.len() < start + len {
            self.window.drain(..start);
            (self.window_offset, start) = (self.offset, 0);
            self.window.reserve_exact(len + WINDOW_BYTES - self.window.len());
        }
        while self.window.len() < start + len {
            let had = self.window.len();
            let from = self.window_offset + had as u64;
            self.file.read(from, WINDOW_BYTES, |bytes| self.window.extend_from_slice(bytes))?;
            if self.window.len() == had {
                break;
            }
        }
        Ok(&self.window[start..])
    }
}
