//! Moves a connection's bytes in and out, within the budget for clients' buffers.

use std::io::{self, IoSlice};
use std::task::Poll;

use super::spool::Spool;
use super::{Connection, Event};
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
    /// This must be handled first.
    After(Event),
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
        let has_work = self.input.has_work();
        let is_ahead = self.is_output_stuck && (has_work || self.input.is_over());
        if is_ahead && self.caller.is_authenticated() {
            return self.receive_ahead(read);
        }
        let buffers = self.caller.server.clients.buffers();
        let (used, limit) = (buffers.used_bytes(Direction::Input), buffers.limit_bytes());
        // Whole requests that have not run are waiting for a key. That will bring the next event,
        // so reading can stop without a timer.
        let is_spooled = self.input.spool().is_some();
        let wants_bytes = if is_spooled { !has_work } else { self.input.wants_bytes() };
        if !wants_bytes || (has_work && held_bytes > limit) {
            return Ok(Received::Nothing);
        }
        let growth = self.input.growth();
        if reservation.bytes() + growth >= input_allowance(used + growth, limit) {
            if !has_work {
                reservation.try_overdraft();
            }
            if !reservation.has_overdraft() {
                if is_spooled {
                    self.note_progress();
                }
                return Ok(Received::Throttled { is_starved: !has_work });
            }
        }
        if reservation.bytes() >= tuning::SMALL_REQUEST_BYTES && buffers.outgrows_room(growth) {
            return Ok(Received::After(Event::MakeRoom));
        }
        if is_spooled {
            return Ok(Received::After(Event::Spool));
        }
        let limits = self.caller.limits();
        let reads_little = used > limit && !reservation.has_overdraft();
        let received = self.input.receive(&limits, reads_little, read)?;
        if growth > tuning::MEMORY_STEP_BYTES {
            // The argument's earlier allocation would stay resident while the new one fills.
            crate::memory::release_freed(self.caller.config.memory_budget());
        }
        let Poll::Ready(bytes) = received else {
            // This client has paused in mid-request. Unless memory is very short, another may use
            // the overdraft meanwhile.
            reservation.resize(self.input.bytes() + self.caller.queued_bytes());
            if buffers.used_bytes(Direction::Input) < limit + limit / 2 {
                reservation.release_overdraft();
            }
            return Ok(Received::Nothing);
        };
        Ok(self.note_received(bytes))
    }

    /// Reads from a client that does not read. It may be unable to until it has sent everything,
    /// and its replies may hold popped jobs. So its bytes are taken even if they will never run.
    fn receive_ahead(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<usize>>,
    ) -> io::Result<Received> {
        let buffers = self.caller.server.clients.buffers();
        let (used, limit) = (buffers.used_bytes(Direction::Input), buffers.limit_bytes());
        let sent_bytes_max = self.caller.config.request_bytes as usize;
        let is_full = |spool: &Spool| spool.is_full(sent_bytes_max, input_allowance(used, limit));
        let received = if self.has_hung_up {
            Poll::Pending
        } else if self.input.is_over() {
            let discarded = read(&mut Vec::with_capacity(tuning::SPOOL_BLOCK_BYTES));
            self.has_dropped_input |= discarded.is_ready();
            discarded
        } else if self.input.spool().is_some_and(is_full) {
            return Ok(self.wait_for_spool());
        } else if self.input.spool().is_some_and(Spool::has_whole_block) {
            return Ok(Received::After(Event::Spool));
        } else {
            self.input.receive_ahead(used > limit, read)
        };
        Ok(match received? {
            Poll::Ready(bytes) => self.note_received(bytes),
            Poll::Pending => Received::Nothing,
        })
    }

    /// A client that reads, however slowly, is simply slowed down by a full spool. One that does
    /// not would wait for ever, so the rest of its pipeline is refused.
    fn wait_for_spool(&mut self) -> Received {
        let stalled_ms = self.caller.server.clients.now_ms().saturating_sub(self.progress_ms);
        if stalled_ms < tuning::PIPELINE_STALL_MS || self.refused.is_some() {
            return Received::Throttled { is_starved: false };
        }
        let peer = &self.caller.client.endpoints.peer;
        tracing::warn!(peer, "refusing the rest of a pipeline whose client does not read");
        self.caller.server.stats.input_disconnections.add(1);
        (self.refused, self.has_dropped_input) = (Some(0), true);
        Received::Input
    }

    fn note_received(&mut self, bytes: usize) -> Received {
        self.has_hung_up |= bytes == 0;
        self.caller.server.stats.input_bytes.add(bytes as u64);
        self.note_progress();
        Received::Input
    }

    /// Has the engine make room for the next read.
    pub async fn make_room(&mut self) {
        let server = &self.caller.server;
        server.clients.buffers().fit_input(&server.engine, self.input.growth()).await;
    }

    /// Moves a block into or out of the spool, which may wait for the disk.
    pub async fn turn_spool(&mut self) -> io::Result<()> {
        let (server, buffers) = (&self.caller.server, self.caller.server.clients.buffers());
        let limits = self.caller.limits();
        let prefers_disk = buffers.used_bytes(Direction::Input)
            >= buffers.limit_bytes() / tuning::SPOOL_MEMORY_DIVISOR;
        self.input.turn_spool(&server.spooler, &limits, prefers_disk).await?;
        self.input_reservation.resize(self.input.bytes() + self.caller.queued_bytes());
        Ok(())
    }

    /// Reads the next batch of what the output has left on disk. The less room there is for
    /// output, the smaller it is, so it never waits for another client to read.
    pub async fn refill(&mut self) -> io::Result<()> {
        let bytes = self.caller.server.clients.buffers().batch_output_bytes();
        self.client().set_output_bytes(self.output.reserved_bytes() + bytes);
        self.output.refill(bytes).await.inspect_err(|error| {
            tracing::warn!(%error, "closing a connection whose reply cannot be read to its end");
        })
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
