//! One connection's requests, from their arrival until they have run.
//!
//! Bytes are read into a buffer that belongs to the thread and are parsed at once, so a connection
//! that waits holds only the arguments that it has sent. Those that arrive while its client does
//! not read go through the [`Spool`] first, and so do all after them until that is empty again.

use std::cell::RefCell;
use std::io;
use std::task::{Poll, ready};

use super::spool::Spool;
use crate::resp::{Args, Limits, Parser, ProtocolError, Requests};
use crate::spooler::Spooler;
use crate::tuning::{DIRECT_READ_BYTES_MIN, READ_BYTES, SMALL_READ_BYTES, SPOOL_BLOCK_BYTES};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(READ_BYTES));
}

#[derive(Default)]
pub(super) struct Input {
    parser: Parser,
    /// What the parser has left for later.
    unparsed: Vec<u8>,
    /// Whether `unparsed` may hold whole requests. Before authentication one request is parsed at a
    /// time, since it may be the AUTH that raises the limits for the next.
    is_paused: bool,
    running: Requests,
    /// The index in `running` of the request to run next.
    next: usize,
    /// Ends the input, after the requests that came before it.
    error: Option<ProtocolError>,
    has_ended: bool,
    spool: Option<Box<Spool>>,
    /// What has reached the parser since [`Input::restart_count`].
    parsed_bytes: usize,
}

impl Input {
    /// Calls `read` once and parses what it gave. Returns the number of bytes, 0 at the end.
    pub(super) fn receive(
        &mut self,
        limits: &Limits,
        reads_little: bool,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let bytes = ready!(if reads_little {
            self.receive_through(&mut Vec::with_capacity(SMALL_READ_BYTES), limits, read)
        } else if let Some(argument) = self.parser.direct_buffer(DIRECT_READ_BYTES_MIN) {
            read(argument)
        } else {
            READ_BUFFER.with_borrow_mut(|buffer| self.receive_through(buffer, limits, read))
        })?;
        self.has_ended |= bytes == 0;
        self.parsed_bytes += bytes;
        Poll::Ready(Ok(bytes))
    }

    /// Like [`Input::receive`], but the bytes go to the spool.
    pub(super) fn receive_ahead(
        &mut self,
        reads_little: bool,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let block_bytes = if reads_little { SMALL_READ_BYTES } else { SPOOL_BLOCK_BYTES };
        let received = read(self.spool.get_or_insert_default().tail(block_bytes));
        self.spool.take_if(|spool| spool.is_empty());
        self.has_ended |= matches!(received, Poll::Ready(Ok(0)));
        received
    }

    /// What waits to be parsed. It is never empty.
    pub(super) fn spool(&self) -> Option<&Spool> {
        self.spool.as_deref()
    }

    /// Parses the spool's oldest bytes if there is nothing to run, or else stores its newest.
    pub(super) async fn turn_spool(
        &mut self,
        spooler: &Spooler,
        limits: &Limits,
        prefers_disk: bool,
    ) -> io::Result<()> {
        let has_work = self.has_work();
        let Some(spool) = &mut self.spool else { return Ok(()) };
        if has_work {
            return spool.store(spooler, prefers_disk).await;
        }
        let mut bytes = std::mem::take(&mut self.unparsed);
        bytes.append(&mut spool.take().await?);
        self.parsed_bytes += bytes.len();
        self.parse(&bytes, limits);
        self.spool.take_if(|spool| spool.is_empty() || self.error.is_some());
        Ok(())
    }

    pub(super) fn parsed_bytes(&self) -> usize {
        self.parsed_bytes
    }

    pub(super) fn restart_count(&mut self) {
        self.parsed_bytes = 0;
    }

    fn receive_through(
        &mut self,
        buffer: &mut Vec<u8>,
        limits: &Limits,
        read: impl FnOnce(&mut Vec<u8>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        buffer.clear();
        buffer.reserve(self.unparsed.len() + SMALL_READ_BYTES);
        buffer.extend_from_slice(&self.unparsed);
        let bytes = ready!(read(buffer))?;
        self.parse(buffer, limits);
        Poll::Ready(Ok(bytes))
    }

    fn parse(&mut self, bytes: &[u8], limits: &Limits) {
        match self.parser.feed(bytes, limits) {
            Ok(rest) => self.unparsed = rest.to_vec(),
            Err(error) => (self.unparsed, self.error) = (Vec::new(), Some(error)),
        }
        self.is_paused = !limits.authenticated && self.parser.has_requests();
    }

    /// Whether there is anything to run or report.
    pub(super) fn has_work(&self) -> bool {
        self.next < self.running.len()
            || self.parser.has_requests()
            || self.is_paused
            || self.error.is_some()
    }

    /// Whether reading may bring more.
    pub(super) fn wants_bytes(&self) -> bool {
        !self.has_ended && !self.is_paused && self.error.is_none()
    }

    /// Whether no later byte will be used.
    pub(super) fn is_over(&self) -> bool {
        self.has_ended || self.error.is_some()
    }

    /// Whether nothing more will be read.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The memory held.
    pub(super) fn bytes(&self) -> usize {
        let spooled_bytes = self.spool().map_or(0, Spool::bytes);
        self.parser.bytes() + self.unparsed.len() + self.running.bytes() + spooled_bytes
    }

    /// How much the next read may add to that beyond its own bytes.
    pub(super) fn growth(&self) -> usize {
        self.parser.growth(READ_BYTES)
    }

    /// The request to run next.
    pub(super) fn current(&mut self, limits: impl FnOnce() -> Limits) -> Option<Args<'_>> {
        if self.running.is_empty() {
            if self.is_paused && !self.parser.has_requests() {
                let unparsed = std::mem::take(&mut self.unparsed);
                self.parse(&unparsed, &limits());
            }
            if self.parser.has_requests() {
                self.running = self.parser.take_requests();
            }
        }
        self.running.get(self.next)
    }

    /// The request to run next, and those that arrived with it.
    pub(super) fn upcoming(&self) -> impl Iterator<Item = Args<'_>> {
        (self.next..).map_while(|index| self.running.get(index))
    }

    /// Moves past the current request.
    pub(super) fn advance(&mut self) {
        self.next += 1;
        if self.next == self.running.len() {
            (self.running, self.next) = (Requests::default(), 0);
        }
    }

    /// Takes the error that ended the input. Call it only when there is no current request.
    pub(super) fn take_error(&mut self) -> Option<ProtocolError> {
        self.error.take()
    }

    /// Reads no more, but lets what has been parsed run.
    pub(super) fn end(&mut self) {
        (self.has_ended, self.spool) = (true, None);
    }

    /// Drops everything that has not run, and reads no more.
    pub(super) fn abandon(&mut self) {
        *self = Input { has_ended: true, ..Input::default() };
    }
}
