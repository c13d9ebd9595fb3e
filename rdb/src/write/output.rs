//! Buffered output with a running checksum, and the format's lengths and strings.

use std::io::{self, Write};

use crc_fast::Digest;
use forebay_engine::StreamId;

use crate::format::{LENGTH_32, LENGTH_64, crc64};

const FLUSH_BYTES: usize = 256 << 10;

/// Only [`Output::flush_if_full`] and [`Output::finish`] write, so encoding cannot fail.
pub struct Output<W> {
    sink: W,
    buffer: Vec<u8>,
    digest: Digest,
}

impl<W: Write> Output<W> {
    pub fn new(sink: W) -> Self {
        Self { sink, buffer: Vec::new(), digest: crc64() }
    }

    pub fn len(&self) -> u64 {
        self.digest.get_amount() + self.buffer.len() as u64
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn byte(&mut self, byte: u8) {
        self.buffer.push(byte);
    }

    pub fn length(&mut self, len: u64) {
        if len < 1 << 6 {
            self.byte(len as u8);
        } else if len < 1 << 14 {
            self.bytes(&(0x4000 | len as u16).to_be_bytes());
        } else if let Ok(len) = u32::try_from(len) {
            self.byte(LENGTH_32);
            self.bytes(&len.to_be_bytes());
        } else {
            self.byte(LENGTH_64);
            self.bytes(&len.to_be_bytes());
        }
    }

    pub fn string(&mut self, string: &[u8]) {
        self.length(string.len() as u64);
        self.bytes(string);
    }

    pub fn time_ms(&mut self, time: Option<u64>) {
        let signed = time.map_or(-1, |time| i64::try_from(time).unwrap_or(i64::MAX));
        self.bytes(&signed.to_le_bytes());
    }

    pub fn id(&mut self, id: StreamId) {
        self.length(id.ms);
        self.length(id.seq);
    }

    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= FLUSH_BYTES {
            self.digest.update(&self.buffer);
            self.sink.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Appends the checksum of all that came before.
    pub fn finish(mut self) -> io::Result<W> {
        self.digest.update(&self.buffer);
        self.bytes(&self.digest.finalize().to_le_bytes());
        self.sink.write_all(&self.buffer)?;
        Ok(self.sink)
    }
}

impl Output<Vec<u8>> {
    /// All that has been written since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        self.digest.update(&self.buffer);
        self.sink.extend(std::mem::take(&mut self.buffer));
        std::mem::take(&mut self.sink)
    }
}
