//! Holds a connection's encoded replies until the socket takes them.
//!
//! Large values are shared instead of copied. Those that are on disk, and streamed replies, are
//! read one bounded batch at a time, when all before them has been sent. So is what has been spooled.

mod encode;
mod refill;
mod spool;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};
use forebay_engine::KeyList;
use forebay_rdb::Dump;
use smallvec::SmallVec;

use self::refill::Referred;
pub use self::spool::Overflow;
use super::{Pipe, Protocol, Streamed};
use crate::spooler::Block;
use crate::tuning::{
    PIECE_OVERHEAD_BYTES, SHARED_VALUE_BYTES_MIN, SPOOL_BLOCK_BYTES, STREAM_BATCH_BYTES,
    WRITE_SLICES_MAX,
};

enum Piece {
    Encoded(Bytes),
    Spooled(Block),
    Unread(Box<Streamed>, Protocol),
    Referred(Referred),
    Dump(Box<Dump>),
    Piped(Box<Pipe>),
    /// Until the array's length has been encoded, with how many have been counted.
    Keys {
        keys: Box<KeyList>,
        counted: Option<u64>,
    },
}

impl Piece {
    fn snapshot_bytes(&self) -> usize {
        match self {
            Piece::Unread(stream, _) => size_of::<Streamed>() + stream.entries.snapshot_bytes(),
            Piece::Keys { keys, .. } => size_of::<KeyList>() + keys.heap_bytes(),
            _ => 0,
        }
    }
}

/// The replies of one connection that have not been sent. It holds no memory while empty.
#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Piece>,
    /// The encoded bytes that `pieces` have in memory.
    piece_bytes: usize,
    /// How many of them are spooled.
    blocks: usize,
    /// The pieces that have come since spooling was last considered, and their encoded bytes.
    fresh_pieces: usize,
    fresh_bytes: usize,
    /// The snapshots in `pieces`.
    streams: usize,
    /// The memory that those take.
    snapshot_bytes: usize,
    /// The length of the values that `pieces` refer to.
    referred_bytes: usize,
    /// What follows the last piece.
    tail: BytesMut,
}

impl Output {
    /// Whether everything has been sent.
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.pieces.is_empty()
    }

    /// The bytes waiting, with each unread stream counted as one batch.
    pub fn bytes(&self) -> usize {
        self.piece_bytes + self.streams * STREAM_BATCH_BYTES + self.tail.len()
    }

    /// What it counts for in the budget of all clients. Streams are read one after the other, so
    /// those further back take only their snapshots.
    pub fn reserved_bytes(&self) -> usize {
        let batch_bytes = self.streams.min(2) * STREAM_BATCH_BYTES;
        self.piece_bytes + batch_bytes.max(self.snapshot_bytes) + self.tail.len()
    }

    /// Whether its snapshots take more memory than a batch.
    pub fn has_many_snapshots(&self) -> bool {
        self.snapshot_bytes > STREAM_BATCH_BYTES
    }

    /// [`Output::bytes`] and the values that are still on disk.
    pub fn owed_bytes(&self) -> usize {
        self.bytes() + self.referred_bytes + self.blocks * SPOOL_BLOCK_BYTES
    }

    /// What it takes of memory now.
    pub fn memory_bytes(&self) -> usize {
        self.piece_bytes + self.tail.len() + self.unread_bytes()
    }

    /// The part of that which spooling does not free.
    pub fn unread_bytes(&self) -> usize {
        self.snapshot_bytes + self.pieces.len() * PIECE_OVERHEAD_BYTES
    }

    /// Whether a reply still holds a snapshot or a reference, and with it disk space.
    pub fn holds_snapshot(&self) -> bool {
        self.streams + self.referred_bytes > 0
    }

    /// What can be sent now. If there is nothing, and the output is not empty, call
    /// [`Output::refill`].
    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; 16]> {
        let mut slices = SmallVec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Encoded(bytes) if slices.len() < WRITE_SLICES_MAX => {
                    slices.push(IoSlice::new(bytes))
                }
                _ => return slices,
            }
        }
        if !self.tail.is_empty() {
            slices.push(IoSlice::new(&self.tail));
        }
        slices
    }

    /// Drops the first `sent` bytes of [`Output::slices`].
    pub fn advance(&mut self, mut sent: usize) {
        while let Some(Piece::Encoded(bytes)) = self.pieces.front_mut() {
            let taken = sent.min(bytes.len());
            bytes.advance(taken);
            self.piece_bytes -= taken;
            sent -= taken;
            if !bytes.is_empty() {
                return;
            }
            self.pieces.pop_front();
        }
        self.tail.advance(sent);
        if self.is_empty() {
            *self = Output::default();
        }
    }

    /// Appends bytes as they are.
    pub fn push_encoded(&mut self, bytes: Bytes) {
        if bytes.len() < SHARED_VALUE_BYTES_MIN {
            return self.tail.extend_from_slice(&bytes);
        }
        self.push_piece(Piece::Encoded(bytes));
    }

    /// Appends all of another output.
    fn append(&mut self, other: Output) {
        other.pieces.into_iter().for_each(|piece| self.push_piece(piece));
        self.tail.extend_from_slice(&other.tail);
        // It has been spooled as far as it should be.
        (self.fresh_bytes, self.fresh_pieces) = (0, 0);
    }

    fn push_piece(&mut self, piece: Piece) {
        self.seal();
        self.enqueue(piece);
    }

    fn enqueue(&mut self, piece: Piece) {
        match &piece {
            Piece::Encoded(bytes) => {
                self.piece_bytes += bytes.len();
                self.fresh_bytes += bytes.len();
            }
            Piece::Spooled(block) => {
                self.piece_bytes += block.memory_bytes();
                self.blocks += 1;
            }
            Piece::Unread(..) | Piece::Dump(_) | Piece::Piped(_) | Piece::Keys { .. } => {
                self.streams += 1
            }
            Piece::Referred(referred) => self.referred_bytes += referred.value.len(),
        }
        self.snapshot_bytes += piece.snapshot_bytes();
        self.fresh_pieces += 1;
        self.pieces.push_back(piece);
    }

    fn pop_piece(&mut self) -> Option<Piece> {
        self.pieces.pop_front().inspect(|piece| self.uncount(piece))
    }

    fn uncount(&mut self, piece: &Piece) {
        self.snapshot_bytes -= piece.snapshot_bytes();
        match piece {
            Piece::Encoded(bytes) => self.piece_bytes -= bytes.len(),
            Piece::Spooled(block) => {
                self.piece_bytes -= block.memory_bytes();
                self.blocks -= 1;
            }
            Piece::Unread(..) | Piece::Dump(_) | Piece::Piped(_) | Piece::Keys { .. } => {
                self.streams -= 1
            }
            Piece::Referred(referred) => self.referred_bytes -= referred.value.len(),
        }
    }

    /// Puts all of `batch` in front.
    fn prepend(&mut self, mut batch: Output) {
        batch.seal();
        self.piece_bytes += batch.piece_bytes;
        self.streams += batch.streams;
        self.snapshot_bytes += batch.snapshot_bytes;
        self.referred_bytes += batch.referred_bytes;
        batch.pieces.into_iter().rev().for_each(|piece| self.pieces.push_front(piece));
    }

    /// Turns the tail into a piece, so that another piece can follow it.
    fn seal(&mut self) {
        if !self.tail.is_empty() {
            let bytes = self.tail.split().freeze();
            self.enqueue(Piece::Encoded(bytes));
        }
    }
}
