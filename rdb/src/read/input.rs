//! Buffered input with a running checksum, and the format's lengths and strings.
//!
//! The buffer grows only once it is full, so a damaged length cannot make it allocate much more
//! than the input holds.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::rc::Rc;

use crc_fast::Digest;

use super::lzf;
use crate::format::{LENGTH_32, LENGTH_64, crc64};
use crate::{Cause, Error};

const BUFFER_BYTES: usize = 256 << 10;
/// Twice Redis's default limit on a value, and its limit on a listpack.
const STRING_BYTES_MAX: u64 = 1 << 30;

pub struct Input<'r> {
    /// `None` if the buffer has all of the input.
    source: Option<&'r mut dyn Read>,
    source_bytes: Option<u64>,
    buffer: Cow<'r, [u8]>,
    unread: Range<usize>,
    /// The offset of the buffer's first byte. `digest` covers all before it.
    base: u64,
    digest: Digest,
    /// The last string, if it was compressed or stored as a number.
    decoded: Vec<u8>,
    /// The largest size that a compressed string may expand to.
    pub unpacked_bytes_max: u64,
    /// A longer string is passed over and read as empty, and its length is left in `skipped_bytes`.
    pub kept_bytes_max: u64,
    pub skipped_bytes: Rc<Cell<Option<u64>>>,
    /// Whether [`Event::StreamDb`](crate::Event::StreamDb) is wanted.
    pub is_for_replica: bool,
}

/// The start of a string: its length, or the number of a special encoding.
enum Prefix {
    Length(u64),
    Encoded(u8),
}

impl<'r> Input<'r> {
    pub fn new(source: &'r mut dyn Read, source_bytes: Option<u64>) -> Self {
        let capacity = source_bytes.unwrap_or(u64::MAX).clamp(16, BUFFER_BYTES as u64);
        let buffer = vec![0; capacity as usize].into();
        Self { source: Some(source), source_bytes, buffer, ..Self::of_slice(&[]) }
    }

    /// An input that is in memory already, and is not copied.
    pub fn of_slice(bytes: &'r [u8]) -> Self {
        Self {
            source: None,
            source_bytes: Some(bytes.len() as u64),
            buffer: bytes.into(),
            unread: 0..bytes.len(),
            base: 0,
            digest: crc64(),
            decoded: Vec::new(),
            unpacked_bytes_max: u64::MAX,
            kept_bytes_max: u64::MAX,
            skipped_bytes: Rc::default(),
            is_for_replica: false,
        }
    }

    pub fn offset(&self) -> u64 {
        self.base + self.unread.start as u64
    }

    pub fn malformed(&self, what: &'static str) -> Error {
        Cause::Malformed(what).at(self.offset())
    }

    /// The CRC-64 of all that was consumed.
    pub fn checksum(&mut self) -> u64 {
        self.discard_consumed();
        self.digest.finalize()
    }

    /// The next `len` bytes, or fewer where the input ends, without consuming them.
    pub fn peek(&mut self, len: usize) -> Result<&[u8], Error> {
        self.fill(len)?;
        Ok(&self.buffer[self.unread.start..][..len.min(self.unread.len())])
    }

    fn discard_consumed(&mut self) {
        self.digest.update(&self.buffer[..self.unread.start]);
        self.base = self.offset();
        self.buffer.to_mut().copy_within(self.unread.clone(), 0);
        self.unread = 0..self.unread.len();
    }

    #[cold]
    fn fill(&mut self, len: usize) -> Result<(), Error> {
        if self.source.is_some() {
            self.discard_consumed();
        }
        while let Some(source) = self.source.as_mut().filter(|_| self.unread.end < len) {
            let buffer = self.buffer.to_mut();
            if self.unread.end == buffer.len() {
                buffer.resize(len.min(buffer.len() * 2), 0);
            }
            match source.read(&mut buffer[self.unread.end..]) {
                Ok(0) => break,
                Ok(read) => self.unread.end += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(Cause::Io(error).at(self.base + self.unread.end as u64)),
            }
        }
        Ok(())
    }

    #[inline]
    fn consume(&mut self, len: u64) -> Result<Range<usize>, Error> {
        if (self.unread.len() as u64) < len {
            self.require(len)?;
        }
        let start = self.unread.start;
        self.unread.start += len as usize;
        Ok(start..self.unread.start)
    }

    #[cold]
    fn require(&mut self, len: u64) -> Result<(), Error> {
        let offset = self.offset();
        if self.source_bytes.is_some_and(|total| len > total.saturating_sub(offset)) {
            return Err(Cause::Truncated.at(offset));
        }
        if len > STRING_BYTES_MAX {
            return Err(Cause::TooLarge(len).at(offset));
        }
        self.fill(len as usize)?;
        if (self.unread.len() as u64) < len {
            return Err(Cause::Truncated.at(offset));
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&mut self, len: u64) -> Result<&[u8], Error> {
        let range = self.consume(len)?;
        Ok(&self.buffer[range])
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N as u64)?);
        Ok(array)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Error> {
        Ok(self.array::<1>()?[0])
    }

    /// A time in Unix milliseconds. A negative one stands for none.
    pub fn time_ms(&mut self) -> Result<Option<u64>, Error> {
        Ok(u64::try_from(i64::from_le_bytes(self.array()?)).ok())
    }

    #[inline]
    fn prefix(&mut self) -> Result<Prefix, Error> {
        let first = self.byte()?;
        let low = first & 0x3f;
        Ok(match first {
            0x00..0x40 => Prefix::Length(low.into()),
            0x40..0x80 => Prefix::Length(u16::from_be_bytes([low, self.byte()?]).into()),
            LENGTH_32 => Prefix::Length(u32::from_be_bytes(self.array()?).into()),
            LENGTH_64 => Prefix::Length(u64::from_be_bytes(self.array()?)),
            0xc0.. => Prefix::Encoded(low),
            _ => return Err(self.malformed("a length has an unknown width")),
        })
    }

    /// A length, which is also how the format stores most other numbers.
    pub fn length(&mut self) -> Result<u64, Error> {
        match self.prefix()? {
            Prefix::Length(len) => Ok(len),
            Prefix::Encoded(_) => Err(self.malformed("a string stands where a length belongs")),
        }
    }

    #[inline]
    pub fn string(&mut self) -> Result<&[u8], Error> {
        let number = match self.prefix()? {
            Prefix::Length(len) if len > self.kept_bytes_max => return self.skip_string(len, len),
            Prefix::Length(len) => return self.bytes(len),
            Prefix::Encoded(0) => i8::from_le_bytes(self.array()?).into(),
            Prefix::Encoded(1) => i16::from_le_bytes(self.array()?).into(),
            Prefix::Encoded(2) => i32::from_le_bytes(self.array()?),
            Prefix::Encoded(3) => return self.compressed_string(),
            Prefix::Encoded(_) => return Err(self.malformed("a string has an unknown encoding")),
        };
        self.decoded.clear();
        self.decoded.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        Ok(&self.decoded)
    }

    /// Reads a string that has to outlive the next read.
    pub fn string_into(&mut self, copy: &mut Vec<u8>) -> Result<(), Error> {
        copy.clear();
        copy.extend_from_slice(self.string()?);
        Ok(())
    }

    #[cold]
    fn skip_string(&mut self, mut stored_len: u64, len: u64) -> Result<&[u8], Error> {
        while stored_len > 0 {
            stored_len -= self.consume(stored_len.min(BUFFER_BYTES as u64))?.len() as u64;
        }
        self.skipped_bytes.set(Some(len));
        Ok(&[])
    }

    fn compressed_string(&mut self) -> Result<&[u8], Error> {
        let offset = self.offset();
        let (stored_len, len) = (self.length()?, self.length()?);
        if len.max(stored_len) > self.kept_bytes_max {
            return self.skip_string(stored_len, len);
        }
        if len > STRING_BYTES_MAX {
            return Err(Cause::TooLarge(len).at(offset));
        }
        if len > self.unpacked_bytes_max {
            return Err(Cause::Expands(self.unpacked_bytes_max).at(offset));
        }
        let stored = self.consume(stored_len)?;
        lzf::decompress(&self.buffer[stored], len as usize, &mut self.decoded)
            .ok_or_else(|| Cause::Malformed("a string does not decompress").at(offset))
    }
}
