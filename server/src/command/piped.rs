//! Replies that a thread of their own makes as the client reads them.

use std::io::{self, Write};

use bytes::Bytes;
use tokio::sync::mpsc;

use super::Outcome;
use crate::resp::{Failure, Reply};
use crate::tuning::STREAM_BATCH_BYTES;

/// Passes bytes to the connection as they are, and waits while it has not taken the last. Once the
/// connection has closed, every write fails.
pub(super) struct Sink {
    sender: mpsc::Sender<io::Result<Bytes>>,
    has_begun: bool,
}

/// Starts `send_all`, and returns the reply that consists of what it sends.
pub(super) fn spawn(name: &str, send_all: impl FnOnce(Sink) + Send + 'static) -> Outcome {
    let (sender, pipe) = mpsc::channel(1);
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || send_all(Sink { sender, has_begun: false })).map_err(Failure::err)?;
    Ok(Reply::Piped(Box::new(pipe)))
}

impl Sink {
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Like `write_all`, without a copy.
    pub fn send(&mut self, bytes: Bytes) -> io::Result<()> {
        self.has_begun = true;
        self.sender.blocking_send(Ok(bytes)).map_err(|_| io::Error::other("the client has left"))
    }

    /// Logs an error and sends it, where the client expects the start of a reply.
    pub fn refuse(mut self, what: &str, error: anyhow::Error) {
        _ = self.send(format!("-ERR {}\r\n", log(what, error)).into());
    }

    /// Logs an error and closes the connection.
    pub fn break_off(self, what: &str, error: anyhow::Error) {
        _ = self.sender.blocking_send(Err(io::Error::other(log(what, error))));
    }
}

fn log(what: &str, error: anyhow::Error) -> String {
    let cause = format!("{what}: {error:#}").replace(char::is_control, " ");
    tracing::warn!("{cause}");
    cause
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = &bytes[..bytes.len().min(STREAM_BATCH_BYTES)];
        self.send(Bytes::copy_from_slice(part)).map(|()| part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
