//! Memory that direct I/O accepts.

use std::io;
use std::ops::{Deref, DerefMut};

/// The unit of direct I/O, and the largest sector that a write may tear.
pub const BLOCK_BYTES: usize = 4096;

/// A zero-initialised buffer whose address and length are whole blocks.
#[derive(Debug)]
pub struct AlignedBuf {
    storage: Box<[u8]>,
    start: usize,
}

impl AlignedBuf {
    /// Allocates at least `len` bytes.
    pub fn new(len: usize) -> Self {
        let storage = vec![0; len.next_multiple_of(BLOCK_BYTES) + BLOCK_BYTES].into_boxed_slice();
        let start = storage.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        Self { storage, start }
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.storage.len() - BLOCK_BYTES]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        let len = self.storage.len() - BLOCK_BYTES;
        &mut self.storage[self.start..][..len]
    }
}

/// Refuses a direct write that is not whole blocks, even where the filesystem would let it pass.
pub(super) fn check_direct_write(offset: u64, bytes: &[u8]) -> io::Result<()> {
    let bits = offset | (bytes.as_ptr().addr() | bytes.len()) as u64;
    if bytes.is_empty() || bits.is_multiple_of(BLOCK_BYTES as u64) {
        return Ok(());
    }
    let message =
        format!("a direct write of {} bytes at byte {offset} is not aligned", bytes.len());
    Err(io::Error::new(io::ErrorKind::InvalidInput, message))
}
