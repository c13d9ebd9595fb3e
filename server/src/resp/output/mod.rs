//! Holds a connection's encoded replies until the socket takes them.
//!
//! Large values are referred to instead of copied, and a streamed reply is encoded one bounded
//! batch at a time, when all before it has been sent.

mod encode;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes, BytesMut};
use smallvec::SmallVec;

use super::{Protocol, Streamed};
use crate::tuning::{SHARED_VALUE_BYTES_MIN, STREAM_BATCH_BYTES, WRITE_SLICES_MAX};

enum Piece {
    Encoded(Bytes),
    Unread(Box<Streamed>, Protocol),
}

/// The replies of one connection that have not been sent. It holds no memory while empty.
#[derive(Default)]
pub struct Output {
    pieces: VecDeque<Piece>,
    /// The encoded bytes in `pieces`.
    piece_bytes: usize,
    /// The unread streams in `pieces`.
    streams: usize,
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

    /// Whether a reply still holds a snapshot, and with it disk space.
    pub fn holds_snapshot(&self) -> bool {
        self.streams > 0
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
        self.seal();
        self.piece_bytes += bytes.len();
        self.pieces.push_back(Piece::Encoded(bytes));
    }

    /// Turns the tail into a piece, so that another piece can follow it.
    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.piece_bytes += self.tail.len();
            self.pieces.push_back(Piece::Encoded(self.tail.split().freeze()));
        }
    }
}
