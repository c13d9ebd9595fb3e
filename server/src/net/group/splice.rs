//! Moves a client's bytes to the leader and back, without looking at them.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use forebay_group::Connection;
use tokio::io::AsyncWrite;
use tokio::time::timeout;

use crate::net::transport::{Transport, poll_read_stream};
use crate::state::{BufferBudget, Direction, Reservation};
use crate::tuning;

/// One direction. It holds no memory while nothing is on its way.
struct Flow {
    buffer: Vec<u8>,
    /// Covers the buffer while its receiver takes no more.
    reservation: Reservation,
    budget: Arc<BufferBudget>,
    sent: usize,
    has_ended: bool,
}

impl Flow {
    fn new(budget: &Arc<BufferBudget>) -> Flow {
        let (reservation, budget) = (budget.reserve(Direction::Output), Arc::clone(budget));
        Flow { buffer: Vec::new(), reservation, budget, sent: 0, has_ended: false }
    }

    /// Moves one buffer of bytes, and says whether there was one. Otherwise the input has ended.
    fn poll_step(
        &mut self,
        cx: &mut Context,
        read: impl FnOnce(&mut Context, &mut Vec<u8>) -> Poll<io::Result<usize>>,
        mut output: Pin<&mut (dyn AsyncWrite + Unpin + Send)>,
    ) -> Poll<io::Result<bool>> {
        if self.buffer.is_empty() {
            let is_short = self.budget.is_exceeded(Direction::Output);
            let bytes = if is_short { tuning::SMALL_READ_BYTES } else { tuning::SPLICE_BYTES };
            let mut buffer = Vec::with_capacity(bytes);
            self.has_ended = self.has_ended || ready!(read(cx, &mut buffer))? == 0;
            if self.has_ended {
                return Poll::Ready(Ok(false));
            }
            (self.buffer, self.sent) = (buffer, 0);
        }
        while self.sent < self.buffer.len() {
            let rest = [IoSlice::new(&self.buffer[self.sent..])];
            match output.as_mut().poll_write_vectored(cx, &rest)? {
                Poll::Ready(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Poll::Ready(bytes) => self.sent += bytes,
                Poll::Pending => {
                    self.reservation.resize(self.buffer.capacity());
                    return Poll::Pending;
                }
            }
        }
        ready!(output.poll_flush(cx))?;
        self.buffer = Vec::new();
        self.reservation.resize(0);
        Poll::Ready(Ok(true))
    }
}

struct Splice {
    client: Transport,
    leader: Connection,
    requests: Flow,
    replies: Flow,
    /// Whether the leader has been told that no more requests come, or takes none.
    is_half_closed: bool,
}

impl Splice {
    /// Moves requests for as long as it can, and one buffer of replies. False once the leader has closed.
    fn poll_replies(&mut self, cx: &mut Context) -> Poll<io::Result<bool>> {
        let Splice { client, leader, requests, replies, is_half_closed } = self;
        while !*is_half_closed {
            ready!(poll_budget(cx));
            match requests.poll_step(
                cx,
                |cx, buffer| client.poll_read(cx, buffer),
                Pin::new(leader),
            ) {
                Poll::Ready(Ok(true)) => {}
                Poll::Pending => break,
                // Either way the leader must not give a job to this client's waiter. What it has
                // sent before is still passed on.
                Poll::Ready(_) => {
                    (requests.has_ended, requests.buffer) = (true, Vec::new());
                    *is_half_closed = Pin::new(&mut *leader).poll_shutdown(cx).is_ready();
                    break;
                }
            }
        }
        ready!(poll_budget(cx));
        replies.poll_step(
            cx,
            |cx, buffer| poll_read_stream(leader, cx, buffer),
            Pin::new(client.writer()),
        )
    }
}

/// Lets the thread's other tasks run now and then, however fast the bytes come.
fn poll_budget(cx: &mut Context) -> Poll<()> {
    pin!(tokio::task::consume_budget()).poll(cx)
}

/// Runs until the leader closes. Once `ending` is ready no more requests are passed on, and the leader
/// may then be silent only for as long as that says.
pub(super) async fn splice(
    client: Transport,
    leader: Connection,
    budget: &Arc<BufferBudget>,
    ending: impl Future<Output = Duration>,
) {
    let (requests, replies) = (Flow::new(budget), Flow::new(budget));
    let mut splice = Splice { client, leader, requests, replies, is_half_closed: false };
    let patience = tokio::select! {
        biased;
        () = async { while let Ok(true) = poll_fn(|cx| splice.poll_replies(cx)).await {} } => None,
        patience = ending => Some(patience),
    };
    if let Some(patience) = patience {
        splice.requests.has_ended = true;
        loop {
            match timeout(patience, poll_fn(|cx| splice.poll_replies(cx))).await {
                Ok(Ok(true)) => {}
                // It is the client that is slow, and the reply may be a job.
                Err(_) if !splice.replies.buffer.is_empty() => {}
                _ => break,
            }
        }
    }
    let Splice { mut client, leader, .. } = splice;
    drop(leader);
    // Closing with input unread resets the connection, which can discard replies on their way.
    if client.has_unread_input() {
        Box::pin(client.linger()).await;
    }
}
