//! The task that drives one [`Connection`]: it owns the transport and does all the waiting.
//!
//! A round is one read, one batch under the engine's lock, one wait for the journal, and one write.
//! Invariant: nothing is written to the transport unless the connection's ticket is durable.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use forebay_engine::batch::Ticket;
use tokio::task::yield_now;
use tokio::time::{Sleep, sleep_until};

use super::standby;
use super::transport::Transport;
use crate::connection::{Connection, Event, Received, Sent, Wait};
use crate::state::{Server, Signals};
use crate::tuning;

/// A timer that takes no memory until it is used.
#[derive(Default)]
struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Starts the timer unless it is running, and says whether it has expired.
    fn has_expired(&mut self, cx: &mut Context, deadline: impl FnOnce() -> Instant) -> bool {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline().into())));
        let has_expired = sleep.as_mut().poll(cx).is_ready();
        if has_expired {
            self.stop();
        }
        has_expired
    }

    fn stop(&mut self) {
        self.0 = None;
    }
}

pub(super) struct Driver<'s> {
    server: &'s Server,
    transport: Transport,
    connection: Connection,
    /// The time spent on commands since the task last yielded.
    worked: Duration,
    /// Runs while a command is blocked with a timeout, or is paused.
    timeout: Timer,
    /// Runs while reading is throttled for lack of memory.
    backoff: Timer,
}

impl<'s> Driver<'s> {
    pub(super) fn new(server: &'s Server, connection: Connection, transport: Transport) -> Self {
        let (timeout, backoff) = Default::default();
        Driver { server, transport, connection, worked: Duration::ZERO, timeout, backoff }
    }

    /// Serves the connection until it ends, and leaves nothing of it behind.
    pub(super) async fn serve(&mut self) {
        let ended = self.run().await;
        if let Err(error) = &ended {
            let peer = &self.connection.client().endpoints.peer;
            tracing::debug!(peer, %error, "connection lost");
        }
        if self.connection.close() {
            Box::pin(self.unblock()).await;
        }
        // Closing with input unread resets the connection, which can discard replies on their way.
        let is_sending = self.connection.has_dropped_input() || self.transport.has_unread_input();
        let is_killed = self.connection.client().signals().contains(Signals::KILL);
        if ended.is_ok() && is_sending && !is_killed {
            Box::pin(self.transport.linger()).await;
        }
    }

    /// The rare waits are boxed, so that their size is not part of every connection's task.
    async fn run(&mut self) -> io::Result<()> {
        loop {
            let event = std::future::poll_fn(|cx| self.poll_event(cx)).await?;
            match event {
                Event::Requests => self.run_requests().await,
                Event::Messages => {
                    // Other publishers that are ready run first, so that one write takes all.
                    self.yield_turn().await;
                    self.connection.take_messages();
                }
                Event::Answer => {
                    self.timeout.stop();
                    self.connection.take_answer();
                }
                Event::Resume => {
                    self.timeout.stop();
                    self.connection.resume();
                }
                Event::Unblock => Box::pin(self.unblock()).await,
                Event::Refill => {
                    yield_now().await;
                    Box::pin(self.connection.refill()).await?;
                }
                Event::Spool => Box::pin(self.connection.turn_spool()).await?,
                Event::MakeRoom => Box::pin(self.connection.make_room()).await,
                Event::Refuse => {
                    self.connection.refuse_requests();
                    self.yield_turn().await;
                }
                Event::Close => return Ok(()),
            }
            self.wait_until_durable().await?;
            // Messages pile up for a client that does not read, so they are no sign of life.
            if event != Event::Messages {
                self.connection.note_progress();
            }
        }
    }

    async fn run_requests(&mut self) {
        let (server, mut needs_lock) = (self.server, false);
        loop {
            let (wait, elapsed) = match std::mem::take(&mut needs_lock) {
                true => {
                    let session = Box::pin(server.session_unless_busy()).await;
                    self.connection.run_batch(server, session)
                }
                false => self.connection.run_batch(server, None),
            };
            self.worked += elapsed;
            match wait {
                Wait::Send => return,
                Wait::Deferred(work) => return self.connection.finish_deferred(work.await),
                Wait::Turn => self.yield_turn().await,
                Wait::Data => Box::pin(self.connection.fetch()).await,
                Wait::Snapshot => Box::pin(server.clients.buffers().wait_for_snapshot()).await,
                Wait::Lock => needs_lock = true,
            }
        }
    }

    async fn wait_until_durable(&mut self) -> io::Result<()> {
        let (engine, ticket) = (&self.server.engine, self.connection.take_ticket());
        // Replies that show no data are not held back with those of writers.
        if ticket != Ticket::default() && !engine.is_durable(ticket) {
            self.worked = Duration::ZERO;
            self.connection.client().set_awaits_journal(true);
            let durable = engine.durable_together(ticket, yield_now, standby::cover);
            durable.await.map_err(io::Error::other)?;
            self.connection.client().set_awaits_journal(false);
        } else if self.worked >= tuning::YIELD_AFTER {
            self.yield_turn().await;
        }
        Ok(())
    }

    async fn yield_turn(&mut self) {
        self.worked = Duration::ZERO;
        yield_now().await;
    }

    async fn unblock(&mut self) {
        self.timeout.stop();
        let session = self.server.engine.lock_async().await;
        self.connection.unblock(session);
    }

    /// Moves bytes in both directions until the connection has something else to do.
    fn poll_event(&mut self, cx: &mut Context) -> Poll<io::Result<Event>> {
        loop {
            let signals = self.connection.client().signals();
            let sent = self.send(cx)?;
            self.connection.client().set_awaits_reader(sent != Sent::Everything);
            let has_passed = |deadline| self.timeout.has_expired(cx, || deadline);
            if let Some(event) = self.connection.next_event(signals, sent, has_passed) {
                return Poll::Ready(Ok(event));
            }
            match self.connection.receive(|buffer| self.transport.poll_read(cx, buffer))? {
                Received::Input => continue,
                Received::After(event) => return Poll::Ready(Ok(event)),
                Received::Throttled { is_starved } if self.has_backed_off(cx, is_starved) => {
                    continue;
                }
                Received::Throttled { .. } | Received::Nothing => {}
            }
            if signals.contains(Signals::EVICT) && self.connection.confirm_eviction() {
                return Poll::Ready(Ok(Event::Close));
            }
            self.connection.park(cx.waker());
            // A signal that was raised before the waker was in place woke nobody, so look again.
            if self.connection.client().signals().difference(signals).is_empty() {
                return Poll::Pending;
            }
        }
    }

    fn send(&mut self, cx: &mut Context) -> io::Result<Sent> {
        Ok(match self.connection.send(|slices| self.transport.poll_write(cx, slices))? {
            Sent::Everything if self.transport.poll_flush(cx)?.is_pending() => Sent::Partly,
            sent => sent,
        })
    }

    /// Whether a throttled connection should look for memory again.
    fn has_backed_off(&mut self, cx: &mut Context, is_starved: bool) -> bool {
        // A client whose bytes wait unread has not stalled, and must not be evicted.
        if is_starved && self.transport.may_have_input() {
            self.connection.note_progress();
        }
        self.backoff.has_expired(cx, || Instant::now() + tuning::READ_BACKOFF)
    }
}
