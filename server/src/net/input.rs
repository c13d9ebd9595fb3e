//! One connection's requests, from the socket until they have run.
//!
//! Bytes are read into a buffer that belongs to the thread and are parsed at once, so a connection
//! that waits holds only the arguments that it has sent.

use std::cell::RefCell;
use std::io;
use std::task::{Context, Poll, ready};

use super::transport::Transport;
use crate::resp::{Args, Limits, Parser, ProtocolError, Requests};

const READ_BYTES: usize = 256 * 1024;
/// The size of a read while memory is short.
const SMALL_READ_BYTES: usize = 4096;
/// With this much of one argument to come, it is read straight into its own allocation.
const DIRECT_READ_BYTES_MIN: usize = 64 * 1024;

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(READ_BYTES));
}

#[derive(Default)]
pub(super) struct Input {
    parser: Parser,
    /// What the parser has left for later.
    unparsed: Vec<u8>,
    /// Whether `unparsed` may hold whole requests, which waited for an attempt to authenticate.
    is_paused: bool,
    running: Requests,
    /// The index in `running` of the request to run next.
    next: usize,
    /// Ends the input, after the requests that came before it.
    error: Option<ProtocolError>,
    has_ended: bool,
}

impl Input {
    /// Reads once and parses. Returns the number of bytes read, which is 0 at the end.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        transport: &mut Transport,
        limits: &Limits,
        reads_little: bool,
    ) -> Poll<io::Result<usize>> {
        let read = if reads_little {
            ready!(self.poll_through(
                cx,
                transport,
                limits,
                &mut Vec::with_capacity(SMALL_READ_BYTES)
            ))?
        } else if let Some(argument) = self.parser.direct_buffer(DIRECT_READ_BYTES_MIN) {
            ready!(transport.poll_read(cx, argument))?
        } else {
            ready!(
                READ_BUFFER
                    .with_borrow_mut(|buffer| self.poll_through(cx, transport, limits, buffer))
            )?
        };
        self.has_ended |= read == 0;
        Poll::Ready(Ok(read))
    }

    fn poll_through(
        &mut self,
        cx: &mut Context,
        transport: &mut Transport,
        limits: &Limits,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        buffer.clear();
        buffer.reserve(self.unparsed.len() + SMALL_READ_BYTES);
        buffer.extend_from_slice(&self.unparsed);
        let read = ready!(transport.poll_read(cx, buffer))?;
        self.parse(buffer, limits);
        Poll::Ready(Ok(read))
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

    /// Whether nothing more will be read.
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The memory held.
    pub(super) fn bytes(&self) -> usize {
        self.parser.bytes() + self.unparsed.len() + self.running.bytes()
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

    /// Reads no more, but lets what has arrived run.
    pub(super) fn end(&mut self) {
        self.has_ended = true;
    }

    /// Drops everything that has not run, and reads no more.
    pub(super) fn abandon(&mut self) {
        *self = Input { has_ended: true, ..Input::default() };
    }
}
