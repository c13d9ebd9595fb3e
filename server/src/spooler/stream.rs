//! Any number of bytes as a series of blocks.

use std::io;

use super::{Block, Spooler};
use crate::tuning::SPOOL_BLOCK_BYTES;

/// Cuts what is written to it into blocks, on the caller's thread.
pub struct BlockWriter<'s> {
    spooler: &'s Spooler,
    blocks: Vec<Block>,
    tail: Vec<u8>,
}

impl<'s> BlockWriter<'s> {
    /// One that has no blocks yet.
    pub fn new(spooler: &'s Spooler) -> Self {
        Self { spooler, blocks: Vec::new(), tail: Vec::with_capacity(SPOOL_BLOCK_BYTES) }
    }

    /// All that was written.
    pub fn finish(mut self) -> io::Result<Vec<Block>> {
        io::Write::flush(&mut self).map(|()| self.blocks)
    }
}

impl io::Write for BlockWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tail.len() == SPOOL_BLOCK_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(SPOOL_BLOCK_BYTES - self.tail.len());
        self.tail.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.tail.is_empty() {
            self.blocks.push(self.spooler.store_now(&self.tail)?);
            self.tail.clear();
        }
        Ok(())
    }
}

/// Reads blocks one after the other, on the caller's thread.
pub struct BlockReader<'b> {
    blocks: std::slice::Iter<'b, Block>,
    current: io::Cursor<Vec<u8>>,
}

impl<'b> BlockReader<'b> {
    /// One that starts with the first of them.
    pub fn new(blocks: &'b [Block]) -> Self {
        Self { blocks: blocks.iter(), current: io::Cursor::default() }
    }
}

impl io::Read for BlockReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64
            && let Some(block) = self.blocks.next()
        {
            self.current = io::Cursor::new(block.load_now()?);
        }
        self.current.read(buffer)
    }
}
