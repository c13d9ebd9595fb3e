//! One connection's protocol state: bytes in, bytes out, and what it is waiting for.
//!
//! It has no socket, timer or task. A *driver* moves its bytes with [`Connection::send`] and
//! [`Connection::receive`], asks [`Connection::next_event`] what to do, and does all the waiting.
//!
//! Invariant: [`Connection::take_ticket`] covers every new reply and message in the output. After it has
//! handled an event, the driver sends nothing until that ticket is durable.

mod execute;
mod input;
mod spool;
#[cfg(test)]
mod tests;
mod transfer;

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use forebay_engine::batch::{Attempt, Ticket};

pub use execute::Wait;
pub use transfer::{Received, Sent};

use crate::command::Caller;
use crate::command::table::Entry;
use crate::log::Throttle;
use crate::resp::{Output, Reply};
use crate::state::{Activity, Client, Direction, Reservation, Server, Signals};
use input::Input;

/// What a connection has to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// Call [`Connection::run_batch`] until it says to send.
    Requests,
    /// Call [`Connection::take_messages`].
    Messages,
    /// The blocked command has been served. Call [`Connection::take_answer`].
    Answer,
    /// The blocked command has timed out, or its client has left. Call [`Connection::unblock`].
    Unblock,
    /// The pause that has held its request back is over. Call [`Connection::resume`].
    Resume,
    /// A reply needs its next batch from disk. Await [`Connection::refill`].
    Refill,
    /// Await [`Connection::turn_spool`].
    Spool,
    /// Input is about to grow by much. Await [`Connection::make_room`].
    MakeRoom,
    /// Call [`Connection::refuse_requests`].
    Refuse,
    /// Call [`Connection::close`].
    Close,
}

/// A command that waits for a key.
struct Blocked {
    command: &'static Entry,
    deadline: Option<Instant>,
    on_timeout: Reply,
}

/// The protocol state of one connection.
pub struct Connection {
    input: Input,
    /// Covers the input and the commands since MULTI. The output's is in the [`Client`].
    input_reservation: Reservation,
    output: Output,
    caller: Caller,
    /// The retry state of the current request.
    attempt: Attempt,
    ticket: Ticket,
    blocked: Option<Blocked>,
    /// Whether CLIENT PAUSE holds its current request back.
    is_paused: bool,
    /// The size of the output when the requests that are running now began.
    earlier_output_bytes: Option<usize>,
    /// When bytes last moved or a command last ran.
    progress_ms: u64,
    /// Whether the client takes no more output for now.
    is_output_stuck: bool,
    /// Set once the spool has overflowed: how many requests still lack the error that says so.
    refused: Option<usize>,
    has_dropped_input: bool,
    /// Whether the client has closed its side.
    has_hung_up: bool,
}

impl Connection {
    /// The state of a client that has just connected.
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Connection {
        Connection {
            input: Input::default(),
            input_reservation: server.clients.buffers().reserve(Direction::Input),
            output: Output::default(),
            progress_ms: client.created_ms,
            caller: Caller::new(server, client),
            attempt: Attempt::default(),
            ticket: Ticket::default(),
            blocked: None,
            is_paused: false,
            earlier_output_bytes: None,
            is_output_stuck: false,
            refused: None,
            has_dropped_input: false,
            has_hung_up: false,
        }
    }

    /// What other threads see of it.
    pub fn client(&self) -> &Client {
        &self.caller.client
    }

    /// What must be durable before the output that was added since the last call may be sent.
    pub fn take_ticket(&mut self) -> Ticket {
        std::mem::take(&mut self.ticket)
    }

    /// Whether its input was refused, so that the client may still be sending the rest.
    pub fn has_dropped_input(&self) -> bool {
        self.has_dropped_input
    }

    /// What to do, given the client's signals and how far the output has been sent. With `None`
    /// there is nothing but to receive. `has_passed` is asked about the deadline of a blocked
    /// command or a pause.
    pub fn next_event(
        &mut self,
        signals: Signals,
        sent: Sent,
        has_passed: impl FnOnce(Instant) -> bool,
    ) -> Option<Event> {
        if signals.contains(Signals::DRAIN) {
            self.input.end();
        }
        let is_sent = sent != Sent::Partly;
        self.is_output_stuck = !is_sent;
        if is_sent {
            self.input.restart_count();
        }
        let is_drained = is_sent && self.input.spool().is_none();
        let messages = (is_sent && signals.contains(Signals::MESSAGES)).then_some(Event::Messages);
        if sent == Sent::UpToStream && !signals.contains(Signals::KILL) {
            Some(Event::Refill)
        } else if signals.contains(Signals::ANSWER) {
            Some(Event::Answer)
        } else if signals.contains(Signals::KILL) {
            Some(Event::Close)
        } else if let Some(blocked) = &self.blocked {
            let is_over = self.input.has_ended() || blocked.deadline.is_some_and(has_passed);
            is_over.then_some(Event::Unblock).or(messages)
        } else if self.is_paused {
            // As behind a blocked command, the requests of a client that has left are dropped.
            self.client().clear(Signals::RESUME);
            match self.caller.server.pause.current() {
                _ if self.input.has_ended() => Some(Event::Close),
                Some((_, end)) if !signals.contains(Signals::RESUME) && !has_passed(end) => {
                    messages
                }
                _ => Some(Event::Resume),
            }
        } else if let Some(refused) = self.refused {
            let has_more = self.input.has_work() || is_sent && refused > 0;
            has_more.then_some(Event::Refuse).or(is_drained.then_some(Event::Close))
        } else if self.input.has_work() && (is_sent || self.may_run_ahead()) {
            Some(Event::Requests)
        } else if is_drained && self.input.has_ended() {
            Some(Event::Close)
        } else {
            messages
        }
    }

    /// Many clients send a whole pipeline before they read a reply, so either its requests or its
    /// replies must wait. Pushes run, since their replies are the smaller. Pops wait in the spool,
    /// which also leaves their jobs in the store until the client reads.
    fn may_run_ahead(&self) -> bool {
        let buffers = self.caller.server.clients.buffers();
        self.output.bytes() < self.input.parsed_bytes()
            && buffers.used_bytes(Direction::Output) < buffers.limit_bytes() / 2
    }

    /// Notes that the connection is not stalled.
    pub fn note_progress(&mut self) {
        self.progress_ms = self.caller.server.clients.now_ms();
    }

    /// Publishes what the connection is doing before it goes idle, and has signals wake `waker`.
    pub fn park(&self, waker: &Waker) {
        let activity = Activity {
            input_bytes: self.input_reservation.bytes(),
            output_bytes: self.output.reserved_bytes(),
            holds_snapshot: self.output.holds_snapshot(),
            progress_ms: self.progress_ms,
            is_paused: self.is_paused,
            ..self.caller.activity()
        };
        self.client().park(activity, waker);
    }

    /// Answers [`Signals::EVICT`]: true, and the connection must close, if it has made no progress
    /// since it was chosen.
    pub fn confirm_eviction(&self) -> bool {
        static WARNED: Throttle = Throttle::new();
        let (client, stats) = (self.client(), &self.caller.server.stats);
        client.clear(Signals::EVICT);
        let Activity { input_bytes, output_bytes, progress_ms, .. } = client.activity();
        if progress_ms != self.progress_ms {
            return false;
        }
        match (input_bytes, output_bytes) {
            // Closing an idle connection is routine.
            (0, 0) => return true,
            (_, 0) => stats.input_disconnections.add(1),
            _ => stats.output_disconnections.add(1),
        }
        if WARNED.allows() {
            let peer = &client.endpoints.peer;
            tracing::warn!(peer, input_bytes, output_bytes, "closing stalled connections");
        }
        true
    }

    /// Frees its buffers and ends its subscriptions. Returns whether the engine still has a waiter
    /// or a watch of it, which [`Connection::unblock`] must then remove.
    #[must_use]
    pub fn close(&mut self) -> bool {
        self.resume();
        self.input.abandon();
        self.output = Output::default();
        self.caller.end_session();
        self.input_reservation.resize(0);
        self.blocked.is_some() || self.caller.has_stale_watch()
    }
}
