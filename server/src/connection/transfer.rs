//! Moves a connection's bytes in and out, within the budget for clients' buffers.

use std::io::{self, IoSlice};
use std::task::Poll;

use super::Connection;
use crate::state::Direction;
use crate::tuning;

/// How far the output has been sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sent {
    /// Nothing is left.
    Everything,
    /// Up to a streamed reply that must be refilled.
    UpToStream,
    /// The client takes no more for now.
    Partly,
}

/// What came of an attempt to receive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Received {
    /// Bytes, or the end of the input.
    Input,
    /// Nothing has arrived, or the connection must first get on with what it has.
    Nothing,
    /// Memory is too short to read. Try again after [`tuning::READ_BACKOFF`].
    Throttled {
        /// Whether the connection has nothing to do until it may read.
        is_starved: bool,
    },
}

impl Connection {
    /// Offers the output to `write` until that is pending or there is no more to offer.
    pub fn send(
        &mut self,
        mut write: impl FnMut(&[IoSlice]) -> Poll<io::Result<usize>>,
    ) -> io::Result<Sent> {
        while !self.output.is_empty() {
            let written = match &self.output.slices()[..] {
                [] => return Ok(Sent::UpToStream),
                slices => write(slices)?,
            };
            let bytes = match written {
                Poll::Pending => return Ok(Sent::Partly),
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(bytes) => bytes,
            };
            self.output.advance(bytes);
            self.caller.server.stats.output_bytes.add(bytes as u64);
            self.note_progress();
        }
        Ok(Sent::Everything)
    }

    /// If there is room for more input, calls `read` once to fill the spare capacity of a buffer.
    /// It returns the number of bytes, which is 0 at the end of the input.
    pub fn receive(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<usize>>,
    ) -> io::Result<Received> {
        self.caller.refresh_config();
        let (held_bytes, reservation) = (self.input.bytes(), &mut self.input_reservation);
        reservation.resize(held_bytes + self.caller.queued_bytes());
        let buffers = self.caller.server.clients.buffers();
        let (used, limit) = (buffers.used_bytes(Direction::Input), buffers.limit_bytes());
        // Whole requests that have not run are waiting for a key or for the client to read. That
        // will bring the next event, so reading can stop without a timer.
        let has_work = self.input.has_work();
        if !self.input.wants_bytes() || (has_work && held_bytes > limit) {
            return Ok(Received::Nothing);
        }
        if reservation.bytes() >= input_allowance(used, limit) {
            if !has_work {
                reservation.try_overdraft();
            }
            if !reservation.has_overdraft() {
                return Ok(Received::Throttled { is_starved: !has_work });
            }
        }
        let limits = self.caller.config.limits(self.caller.is_authenticated());
        let reads_little = used > limit && !reservation.has_overdraft();
        let Poll::Ready(bytes) = self.input.receive(&limits, reads_little, read)? else {
            // This client has paused in mid-request. Unless memory is very short, another may use
            // the overdraft meanwhile.
            if used < 2 * limit {
                reservation.release_overdraft();
            }
            return Ok(Received::Nothing);
        };
        self.caller.server.stats.input_bytes.add(bytes as u64);
        self.note_progress();
        Ok(Received::Input)
    }

    /// About how much [`Connection::refill`] will read.
    pub fn refill_bytes(&self) -> usize {
        self.output.wanted_bytes()
    }

    /// Encodes the next batch of a streamed reply, reading it from disk if need be.
    pub async fn refill(&mut self) {
        self.output.refill().await;
    }

    /// Reserves output for `bytes` that are about to be read from disk, so that clients which do
    /// not read cannot pile up large elements. After `false`, wait for room in the budget and then
    /// call [`Connection::reserve_read`].
    pub fn try_reserve_read(&mut self, bytes: usize) -> bool {
        if bytes < tuning::LARGE_READ_BYTES {
            return true;
        }
        let buffers = self.caller.server.clients.buffers();
        self.has_room_timed_out &= buffers.is_exceeded(Direction::Output);
        // A connection's output does not count while it waits, or those who wait could be waiting
        // for each other. So one that already holds much goes ahead instead.
        let waits =
            self.output.bytes() < 2 * tuning::BATCH_OUTPUT_BYTES && !self.has_room_timed_out;
        self.client().set_output_bytes(if waits { 0 } else { self.output.bytes() + bytes });
        !waits
    }

    /// Reserves output after the wait for room. A connection whose wait timed out does not wait
    /// again until the shortage is over.
    pub fn reserve_read(&mut self, bytes: usize, has_timed_out: bool) {
        self.has_room_timed_out = has_timed_out;
        self.client().set_output_bytes(self.output.bytes() + bytes);
    }
}

/// How much input one connection may hold without the overdraft, while all together hold `used`.
fn input_allowance(used: usize, limit: usize) -> usize {
    if used <= limit {
        usize::MAX
    } else if used <= limit + limit / 2 {
        tuning::ORDINARY_REQUEST_BYTES
    } else {
        tuning::SMALL_REQUEST_BYTES
    }
}
