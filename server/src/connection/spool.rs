//! What one client has sent while it was not reading, unparsed and in order.

use std::collections::VecDeque;
use std::io;

use crate::spooler::{Block, Spooler};

/// Whole blocks, and after them the bytes that are gathered for the next.
#[derive(Default)]
pub(super) struct Spool {
    blocks: VecDeque<Block>,
    tail: Vec<u8>,
    /// What the blocks held when they were sent.
    sent_bytes: usize,
    /// What they take of memory.
    kept_bytes: usize,
    /// Whether the last block should have gone to disk and found no room.
    lacks_disk: bool,
}

impl Spool {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.tail.is_empty()
    }

    /// The memory held.
    pub fn bytes(&self) -> usize {
        self.kept_bytes + self.tail.len()
    }

    /// Whether it can take no more: it has `sent_bytes_max` in all, or `kept_bytes_max` in memory
    /// and the disk has no room.
    pub fn is_full(&self, sent_bytes_max: usize, kept_bytes_max: usize) -> bool {
        self.sent_bytes >= sent_bytes_max || self.lacks_disk && self.kept_bytes >= kept_bytes_max
    }

    /// Where to read more, which has spare capacity unless [`Spool::has_whole_block`]. A block that
    /// begins here gets `block_bytes`.
    pub fn tail(&mut self, block_bytes: usize) -> &mut Vec<u8> {
        if self.tail.capacity() == 0 {
            self.tail.reserve_exact(block_bytes);
        }
        &mut self.tail
    }

    /// Whether [`Spool::store`] is due.
    pub fn has_whole_block(&self) -> bool {
        !self.tail.is_empty() && self.tail.len() == self.tail.capacity()
    }

    /// Makes a block of the tail.
    pub async fn store(&mut self, spooler: &Spooler, prefers_disk: bool) -> io::Result<()> {
        self.sent_bytes += self.tail.len();
        let block = spooler.store(std::mem::take(&mut self.tail), prefers_disk).await?;
        self.lacks_disk = prefers_disk && !block.is_on_disk();
        self.kept_bytes += block.memory_bytes();
        self.blocks.push_back(block);
        Ok(())
    }

    /// Takes out the oldest bytes.
    pub async fn take(&mut self) -> io::Result<Vec<u8>> {
        let Some(block) = self.blocks.pop_front() else {
            return Ok(std::mem::take(&mut self.tail));
        };
        self.kept_bytes -= block.memory_bytes();
        block.load().await.inspect(|bytes| self.sent_bytes -= bytes.len())
    }
}
