//! Moves long replies out of memory as they are encoded.

use std::io::{self, Write};

use bytes::{Bytes, BytesMut};

use super::{Output, Piece};
use crate::spooler::{Block, BlockWriter, Spooler};
use crate::tuning::{SHARED_VALUE_BYTES_MIN, SPOOL_BLOCK_BYTES, SPOOLED_BYTES_MIN};

/// Given what an output holds in memory, says where that should go instead.
pub type Overflow<'a> = &'a dyn Fn(usize) -> Option<&'a Spooler>;

impl Output {
    #[inline]
    pub(super) fn settle_if_due(&mut self, overflow: Overflow) {
        if self.fresh_bytes + self.tail.len() >= SPOOL_BLOCK_BYTES - 2 * SHARED_VALUE_BYTES_MIN {
            self.settle(overflow);
        }
    }

    /// Ends a block's worth of output, and spools it if need be. A long reply is thus many small
    /// allocations, which can reuse the memory of the items that it is made from.
    #[cold]
    fn settle(&mut self, overflow: Overflow) {
        if self.tail.len() >= SPOOL_BLOCK_BYTES / 2 {
            self.seal();
            self.tail = BytesMut::with_capacity(SPOOL_BLOCK_BYTES);
        }
        let is_long = self.blocks > 0 || self.piece_bytes >= SPOOLED_BYTES_MIN;
        if let Some(spooler) = is_long.then(|| overflow(self.memory_bytes())).flatten() {
            self.seal();
            self.spool_fresh(spooler);
        }
        (self.fresh_bytes, self.fresh_pieces) = (0, 0);
    }

    /// Spools each run of bytes among the pieces that came last.
    fn spool_fresh(&mut self, spooler: &Spooler) {
        let fresh = self.pieces.split_off(self.pieces.len().saturating_sub(self.fresh_pieces));
        fresh.iter().for_each(|piece| self.uncount(piece));
        let mut run = Vec::new();
        for piece in fresh {
            match piece {
                Piece::Encoded(bytes) => run.push(bytes),
                other => {
                    self.spool_run(std::mem::take(&mut run), spooler);
                    self.push_piece(other);
                }
            }
        }
        self.spool_run(run, spooler);
    }

    /// A run that is short, or that cannot be stored, stays as it is.
    fn spool_run(&mut self, run: Vec<Bytes>, spooler: &Spooler) {
        let is_long = run.iter().map(Bytes::len).sum::<usize>() >= SHARED_VALUE_BYTES_MIN;
        match is_long.then(|| store(&run, spooler)) {
            Some(Ok(blocks)) => {
                blocks.into_iter().for_each(|it| self.push_piece(Piece::Spooled(it)))
            }
            _ => run.into_iter().for_each(|bytes| self.push_piece(Piece::Encoded(bytes))),
        }
    }
}

fn store(run: &[Bytes], spooler: &Spooler) -> io::Result<Vec<Block>> {
    let mut writer = BlockWriter::new(spooler);
    run.iter().try_for_each(|bytes| writer.write_all(bytes))?;
    writer.finish()
}
