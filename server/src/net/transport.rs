//! A connection's bytes, in the clear or through TLS.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::server::TlsStream;

use super::Socket;
use crate::resp::Output;

/// How long a closing connection's input is still taken, so that its last reply is not lost to a
/// reset.
const LINGER: Duration = Duration::from_secs(2);

pub(super) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

/// Where sending stopped, other than at a full socket.
pub(super) enum Sent {
    Everything,
    /// A streamed reply must be refilled.
    UpToStream,
}

impl Transport {
    /// Reads into the spare capacity of `buffer`, which must have some. 0 is the end of the input.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context,
        buffer: &mut Vec<u8>,
    ) -> Poll<io::Result<usize>> {
        match self {
            Transport::Plain(socket) => socket.poll_read_spare(cx, buffer),
            // Many clients close without saying so in TLS. RESP's own framing shows what is whole.
            Transport::Tls(stream) => {
                pin!(stream.read_buf(buffer)).poll(cx).map(|result| match result {
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
                    result => result,
                })
            }
        }
    }

    /// Sends what it can of `output`, adding the number of bytes to `sent`.
    pub(super) fn poll_send(
        &mut self,
        cx: &mut Context,
        output: &mut Output,
        sent: &mut usize,
    ) -> Poll<io::Result<Sent>> {
        let mut writer = Pin::new(self.writer());
        while !output.is_empty() {
            let written = match &output.slices()[..] {
                [] => return Poll::Ready(Ok(Sent::UpToStream)),
                slices => ready!(writer.as_mut().poll_write_vectored(cx, slices))?,
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            output.advance(written);
            *sent += written;
        }
        writer.poll_flush(cx).map_ok(|()| Sent::Everything)
    }

    /// Ends the output, and for a moment discards what the peer is still sending.
    pub(super) async fn linger(&mut self) {
        _ = tokio::time::timeout(LINGER, async {
            self.writer().shutdown().await?;
            while std::future::poll_fn(|cx| self.poll_read(cx, &mut Vec::with_capacity(16 * 1024)))
                .await?
                > 0
            {}
            io::Result::Ok(())
        })
        .await;
    }

    fn writer(&mut self) -> &mut (dyn AsyncWrite + Unpin + Send) {
        match self {
            Transport::Plain(socket) => socket,
            Transport::Tls(stream) => stream,
        }
    }
}
