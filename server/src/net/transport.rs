//! A connection's bytes, in the clear, through TLS or from another member of the group.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::{Socket, busy_poll, socket};
use crate::tuning;

pub(super) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
    /// With the socket that it comes through.
    Forwarded(forebay_group::Connection, Arc<OwnedFd>),
}

impl Transport {
    /// Reads into the spare capacity of `buffer`, which must have some. 0 is the end of the input.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        note_traffic(match self {
            Transport::Plain(socket) => socket.poll_read_spare(cx, buffer),
            Transport::Tls(stream) => poll_read_stream(stream, cx, buffer),
            Transport::Forwarded(stream, _) => poll_read_stream(stream, cx, buffer),
        })
    }

    /// Writes what it can of `slices`, and returns the number of bytes.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        note_traffic(Pin::new(self.writer()).poll_write_vectored(cx, slices))
    }

    /// Sends what TLS still holds.
    pub(super) fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(self.writer()).poll_flush(cx)
    }

    /// Whether the kernel holds bytes that have not been read.
    pub(super) fn has_unread_input(&self) -> bool {
        match self {
            Transport::Plain(socket) => socket.has_unread_input(),
            Transport::Tls(stream) => stream.get_ref().0.has_unread_input(),
            Transport::Forwarded(_, socket) => socket::has_unread_input(socket),
        }
    }

    /// Whether a read might bring bytes. TLS may hold some that the kernel no longer has.
    pub(super) fn may_have_input(&self) -> bool {
        !matches!(self, Transport::Plain(_)) || self.has_unread_input()
    }

    /// Ends the output, and discards what the peer sends until it closes or pauses.
    pub(super) async fn linger(&mut self) {
        if !matches!(timeout(tuning::LINGER_TIME, self.writer().shutdown()).await, Ok(Ok(()))) {
            return;
        }
        let mut discard = |cx: &mut Context| {
            self.poll_read(cx, &mut Vec::with_capacity(tuning::SPOOL_BLOCK_BYTES))
        };
        while let Ok(Ok(1..)) = timeout(tuning::LINGER_TIME, poll_fn(&mut discard)).await {
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn writer(&mut self) -> &mut (dyn AsyncWrite + Unpin + Send) {
        match self {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => stream,
            Transport::Forwarded(stream, _) => stream,
        }
    }
}

/// Many clients close without saying so in TLS. RESP's own framing shows what is whole.
pub(super) fn poll_read_stream(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context,
    buffer: &mut Vec<u8>,
) -> Poll<io::Result<usize>> {
    pin!(stream.read_buf(buffer)).poll(cx).map(|result| match result {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
        result => result,
    })
}

fn note_traffic<T>(transfer: Poll<T>) -> Poll<T> {
    if transfer.is_ready() {
        busy_poll::note_traffic();
    }
    transfer
}
