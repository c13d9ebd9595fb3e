//! Moves a connection's bytes in both directions until there is something else to do.

use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Connection;
use crate::log::Throttle;

use crate::net::transport::{Sent, Transport};
use crate::net::vigil;
use crate::state::{Activity, Server, Signals};

/// Input is reported in these steps, so that small requests never touch the shared total.
const ACCOUNT_STEP_BYTES: usize = 4096;
/// Requests up to this size are never held back.
const SMALL_REQUEST_BYTES: usize = 16 * 1024;
/// Requests up to this size are held back only when memory is very short.
const ORDINARY_REQUEST_BYTES: usize = 64 * 1024;
/// How often a connection that is held back looks whether there is memory again.
const BACKOFF: Duration = Duration::from_millis(5);

/// What a connection has to do next.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Requests,
    Messages,
    /// The blocked command has its answer.
    Answer,
    /// The blocked command has timed out, or its client has left.
    WaitOver,
    /// A streamed reply needs its next batch.
    Refill,
    Close,
}

impl Connection {
    pub(super) fn poll_event(
        &mut self,
        cx: &mut Context,
        server: &Server,
    ) -> Poll<io::Result<Event>> {
        loop {
            let signals = self.caller.client.signals();
            if signals.contains(Signals::DRAIN) {
                self.input.end();
            }
            let is_sent = match self.poll_send(cx, server)? {
                Poll::Ready(Sent::UpToStream) if !signals.contains(Signals::KILL) => {
                    return Poll::Ready(Ok(Event::Refill));
                }
                sent => sent.is_ready(),
            };
            if let Some(event) = self.next_event(cx, signals, is_sent) {
                return Poll::Ready(Ok(event));
            }
            self.account_input(server);
            if self.poll_receive(cx, server)?.is_ready() {
                continue;
            }
            if signals.contains(Signals::SHED) && self.confirm_shed(server) {
                return Poll::Ready(Ok(Event::Close));
            }
            self.caller.client.park(self.activity(), cx.waker());
            // A signal raised before the waker was in place woke nobody.
            if self.caller.client.signals().difference(signals).is_empty() {
                return Poll::Pending;
            }
        }
    }

    fn next_event(&mut self, cx: &mut Context, signals: Signals, is_sent: bool) -> Option<Event> {
        if signals.contains(Signals::ANSWER) {
            Some(Event::Answer)
        } else if signals.contains(Signals::KILL) {
            Some(Event::Close)
        } else if let Some(blocked) = &mut self.blocked {
            let is_due =
                blocked.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(cx).is_ready());
            let has_messages = is_sent && signals.contains(Signals::MESSAGES);
            (is_due || self.input.has_ended())
                .then_some(Event::WaitOver)
                .or(has_messages.then_some(Event::Messages))
        } else if self.input.has_work() && (is_sent || self.is_output_the_cheaper()) {
            Some(Event::Requests)
        } else if is_sent && self.input.has_ended() {
            Some(Event::Close)
        } else {
            (is_sent && signals.contains(Signals::MESSAGES)).then_some(Event::Messages)
        }
    }

    /// Many clients send a whole pipeline before they read. Until they do, whichever is smaller of
    /// requests and replies is the one to let grow.
    fn is_output_the_cheaper(&self) -> bool {
        self.output.bytes() < self.input.bytes().min(self.caller.config.client_buffer_bytes())
    }

    fn poll_send(&mut self, cx: &mut Context, server: &Server) -> Poll<io::Result<Sent>> {
        let mut sent = 0;
        let poll = self.transport.poll_send(cx, &mut self.output, &mut sent);
        if sent > 0 {
            server.stats.output_bytes.add(sent as u64);
            self.note_traffic(server);
        }
        poll
    }

    /// Reads once, if there is room for more input.
    fn poll_receive(&mut self, cx: &mut Context, server: &Server) -> Poll<io::Result<()>> {
        self.caller.refresh_config();
        let (held, budget) = (self.input.bytes(), self.caller.config.client_buffer_bytes());
        let total = server.clients.input_bytes();
        let is_memory_short = total > budget;
        let is_ahead = self.input.has_work();
        // Whole requests are waiting for something else, so it is that which wakes the task.
        if !self.input.wants_bytes() || (is_ahead && held > budget) {
            return Poll::Pending;
        }
        let allowance =
            if total > budget + budget / 2 { SMALL_REQUEST_BYTES } else { ORDINARY_REQUEST_BYTES };
        if is_memory_short && self.accounted_bytes >= allowance {
            self.is_favoured =
                self.is_favoured || (!is_ahead && server.clients.try_favour(self.caller.client.id));
            if !self.is_favoured {
                // A client that has more to give has not stalled. TLS may hold some of it already.
                let is_tls = matches!(self.transport, Transport::Tls(_));
                if !is_ahead && (is_tls || self.caller.client.has_unread_input()) {
                    self.progress_ms = server.clients.now_ms();
                }
                ready!(
                    self.backoff
                        .get_or_insert_with(|| Box::pin(tokio::time::sleep(BACKOFF)))
                        .as_mut()
                        .poll(cx)
                );
                self.backoff = None;
                return Poll::Ready(Ok(()));
            }
        }
        let limits = self.caller.config.limits(self.caller.is_authenticated());
        let reads_little = is_memory_short && !self.is_favoured;
        let read = self.input.poll_read(cx, &mut self.transport, &limits, reads_little);
        // While there is some room, others need not wait for a client that has gone quiet.
        if read.is_pending() && total < 2 * budget {
            self.release_favour(server);
        }
        let read = ready!(read)?;
        server.stats.input_bytes.add(read as u64);
        self.note_traffic(server);
        Poll::Ready(Ok(()))
    }

    fn note_traffic(&mut self, server: &Server) {
        self.progress_ms = server.clients.now_ms();
        vigil::note_traffic();
    }

    /// Brings the shared total up to date. The favour ends once the request or transaction that had
    /// it has run, which frees most of what the connection holds.
    pub(super) fn account_input(&mut self, server: &Server) {
        let bytes = (self.input.bytes() + self.caller.queued_bytes()) / ACCOUNT_STEP_BYTES
            * ACCOUNT_STEP_BYTES;
        if bytes <= self.accounted_bytes / 2 {
            self.release_favour(server);
        }
        if bytes != self.accounted_bytes {
            server
                .clients
                .account_input(std::mem::replace(&mut self.accounted_bytes, bytes), bytes);
        }
    }

    fn release_favour(&mut self, server: &Server) {
        if std::mem::take(&mut self.is_favoured) {
            server.clients.release_favour(self.caller.client.id);
        }
    }

    /// Whether the stall for which this connection was picked still lasts.
    fn confirm_shed(&mut self, server: &Server) -> bool {
        static WARNED: Throttle = Throttle::new();
        let client = &self.caller.client;
        client.clear(Signals::SHED);
        let Activity { input_bytes, output_bytes, progress_ms, .. } = client.activity();
        if progress_ms != self.progress_ms {
            return false;
        }
        if input_bytes + output_bytes > 0 {
            let stats = &server.stats;
            if output_bytes > 0 {
                &stats.output_disconnections
            } else {
                &stats.input_disconnections
            }
            .add(1);
            if WARNED.allows() {
                tracing::warn!(
                    peer = client.endpoints.peer,
                    input_bytes,
                    output_bytes,
                    "closing stalled connections"
                );
            }
        }
        true
    }

    fn activity(&self) -> Activity {
        Activity {
            input_bytes: self.accounted_bytes,
            output_bytes: self.output.bytes(),
            holds_snapshot: self.output.holds_snapshot(),
            progress_ms: self.progress_ms,
            ..self.caller.activity()
        }
    }
}
