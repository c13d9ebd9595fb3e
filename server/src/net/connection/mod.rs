//! The task that serves one connection.
//!
//! A round is one read, one batch under the engine's lock, one wait for the journal, and one write.
//! Invariant: nothing is written to the socket unless `ticket` is durable, and `ticket` covers
//! every reply and message in the output.

mod events;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use forebay_engine::batch::{Attempt, Ticket};
use tokio::task::yield_now;
use tokio::time::Sleep;

use self::events::Event;
use super::input::Input;
use super::transport::Transport;
use crate::command::dispatch::{Batch, Step};
use crate::command::table::Entry;
use crate::command::{Caller, ReplyMode, blocking};
use crate::resp::{Failure, Output, ProtocolError, Reply};
use crate::state::{Answer, Client, Message, Server, Signals};

/// How long one connection may hold the lock, or its thread, before others get a turn.
const TURN: Duration = Duration::from_micros(500);
/// A client falls asleep in about this time, and waking it costs the sender. So after this much
/// work the other ready connections run first, and all their replies leave together.
const PAUSE: Duration = Duration::from_micros(12);
/// With this much output a connection sends before it runs more.
const BATCH_OUTPUT_BYTES: usize = 256 * 1024;

/// The same while all connections together hold much.
const SMALL_BATCH_OUTPUT_BYTES: usize = 16 * 1024;
/// A read from disk of this size waits for room among the replies.
const LARGE_READ_BYTES: usize = 1 << 20;

/// A command that waits for a key.
struct Blocked {
    command: &'static Entry,
    timer: Option<Pin<Box<Sleep>>>,
    on_timeout: Reply,
}

/// Why a batch ended.
enum Pause {
    /// It is time to send.
    Send,
    TurnOver,
    NeedsData,
    NeedsLock,
}

pub(super) struct Connection {
    transport: Transport,
    input: Input,
    output: Output,
    caller: Caller,
    attempt: Attempt,
    ticket: Ticket,
    blocked: Option<Blocked>,
    /// The time spent on commands since the task last made way for others.
    worked: Duration,
    /// When bytes last moved or a command last ran.
    progress_ms: u64,
    /// This connection's part of all connections' input, as last reported.
    accounted_bytes: usize,
    is_favoured: bool,
    /// Whether it found no room for a large reply. It does not wait again during that shortage.
    has_waited_in_vain: bool,
    /// Whether its input was refused, so that more of it may be on the way.
    was_refused: bool,
    /// Runs while reading is held back for lack of memory.
    backoff: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub(super) fn new(
        server: Arc<Server>,
        client: Arc<Client>,
        transport: Transport,
    ) -> Connection {
        Connection {
            transport,
            input: Input::default(),
            output: Output::default(),
            progress_ms: client.created_ms,
            caller: Caller::new(server, client),
            attempt: Attempt::default(),
            ticket: Ticket::default(),
            blocked: None,
            worked: Duration::ZERO,
            accounted_bytes: 0,
            is_favoured: false,
            has_waited_in_vain: false,
            was_refused: false,
            backoff: None,
        }
    }

    /// Serves the connection until it ends, and leaves nothing of it behind.
    pub(super) async fn serve(&mut self, server: &Server) {
        let ended = self.run(server).await;
        if let Err(error) = &ended {
            tracing::debug!(peer = self.caller.client.endpoints.peer, %error, "connection lost");
        }
        self.input.abandon();
        self.output = Output::default();
        self.caller.leave_everything();
        self.account_input(server);
        if self.blocked.is_some() || self.caller.has_stale_watch() {
            Box::pin(self.stop_waiting(server)).await;
        }
        // Closing with input unread resets the connection, which can discard replies on their way.
        let client = &self.caller.client;
        let was_cut_short = client.signals().contains(Signals::DRAIN) && client.has_unread_input();
        if ended.is_ok() && (self.was_refused || was_cut_short) {
            Box::pin(self.transport.linger()).await;
        }
    }

    async fn run(&mut self, server: &Server) -> io::Result<()> {
        loop {
            let event = std::future::poll_fn(|cx| self.poll_event(cx, server)).await?;
            match event {
                Event::Requests => self.run_requests(server).await,
                Event::Messages => {
                    // The other publishers that are ready run first, and one send serves them all.
                    self.make_way().await;
                    self.take_messages();
                }
                Event::Answer => self.take_answer(),
                Event::WaitOver => Box::pin(self.stop_waiting(server)).await,
                Event::Refill => {
                    yield_now().await;
                    self.make_room(server, self.output.wanted_bytes()).await;
                    Box::pin(self.output.refill()).await;
                }
                Event::Close => return Ok(()),
            }
            if !server.engine.is_durable(self.ticket) {
                // The other connections that are ready run first, and one sync covers them all.
                self.make_way().await;
                while !server.engine.is_durable(self.ticket) && server.engine.expects_more() {
                    self.make_way().await;
                }
                server.engine.durable(self.ticket).await.map_err(io::Error::other)?;
            } else if self.worked >= PAUSE {
                self.make_way().await;
            }
            if !matches!(event, Event::Messages) {
                self.progress_ms = server.clients.now_ms();
            }
        }
    }

    async fn make_way(&mut self) {
        self.worked = Duration::ZERO;
        yield_now().await;
    }

    /// Before a large read from disk, waits for room and takes it. So large elements take turns,
    /// and clients that do not read cannot pile them up.
    async fn make_room(&mut self, server: &Server, bytes: usize) {
        if bytes < LARGE_READ_BYTES {
            return;
        }
        let (client, held) = (&self.caller.client, self.output.bytes());
        let budget = self.caller.config.client_buffer_bytes();

        self.has_waited_in_vain &= server.clients.unsent_bytes() > budget;
        if held < 2 * BATCH_OUTPUT_BYTES && !self.has_waited_in_vain {
            // Those who wait must count for nothing, or they could be waiting for each other.
            client.set_output_bytes(0);
            self.has_waited_in_vain =
                !Box::pin(server.clients.room_for_output(client, budget)).await;
        }
        client.set_output_bytes(held + bytes);
    }

    async fn run_requests(&mut self, server: &Server) {
        let sendable_bytes = self.output.bytes();
        loop {
            let is_short =
                server.clients.unsent_bytes() > self.caller.config.client_buffer_bytes() / 4;
            let batch_bytes = if is_short { SMALL_BATCH_OUTPUT_BYTES } else { BATCH_OUTPUT_BYTES };
            let pause = self.run_batch(server, sendable_bytes + batch_bytes);
            if self.output.bytes() >= SMALL_BATCH_OUTPUT_BYTES {
                // It is held while the disk is awaited.
                self.caller.client.set_output_bytes(self.output.bytes());
            }
            match pause {
                Pause::Send => break,
                Pause::TurnOver => self.make_way().await,
                Pause::NeedsData => {
                    self.make_room(server, self.attempt.wanted_bytes()).await;
                    self.attempt.ready(&server.engine).await;
                }
                Pause::NeedsLock => Box::pin(server.engine_freed()).await,
            }
        }
        if let Some(work) = self.caller.deferred.take() {
            let reply = work.await.unwrap_or_else(Reply::from);
            self.reply(reply);
        }
        if self.caller.is_closing {
            self.input.abandon();
        }
    }

    fn run_batch(&mut self, server: &Server, output_bytes_max: usize) -> Pause {
        self.caller.refresh_config();
        let mut batch = Batch::new(server);
        let pause = loop {
            let caller = &mut self.caller;
            let Some(args) = self.input.current(|| caller.config.limits(caller.is_authenticated()))
            else {
                if let Some(error) = self.input.take_error() {
                    self.refuse_input(server, error);
                }
                break Pause::Send;
            };
            match batch.run(caller, &mut self.attempt, args) {
                Step::Replied(reply) => self.finish_command(reply),
                Step::Blocked(command, waiting) => {
                    let timer =
                        waiting.timeout.map(|timeout| Box::pin(tokio::time::sleep(timeout)));
                    self.blocked = Some(Blocked { command, timer, on_timeout: waiting.on_timeout });
                }
                Step::NeedsData => {
                    batch.rehearse(caller, &mut self.attempt, self.input.upcoming());
                    break Pause::NeedsData;
                }
                Step::NeedsLock => break Pause::NeedsLock,
                Step::AfterMessages => {
                    self.take_messages();
                    continue;
                }
            }
            self.input.advance();
            let must_pause =
                self.blocked.is_some() || self.caller.is_closing || self.caller.deferred.is_some();
            if must_pause || !self.input.has_work() || self.output.bytes() >= output_bytes_max {
                break Pause::Send;
            }
            if batch.elapsed() >= TURN {
                break Pause::TurnOver;
            }
            batch.expect_keys(&self.caller, self.input.upcoming());
        };
        self.worked += batch.elapsed();
        self.ticket = self.ticket.max(batch.ticket());
        pause
    }

    fn finish_command(&mut self, reply: Reply) {
        self.reply(reply);
        self.caller.reply_mode = match self.caller.reply_mode {
            ReplyMode::SkipNext => ReplyMode::Skip,
            ReplyMode::Skip => ReplyMode::On,
            mode => mode,
        };
    }

    fn reply(&mut self, reply: Reply) {
        // Confirmations of subscriptions are messages, which CLIENT REPLY does not silence.
        if self.caller.reply_mode == ReplyMode::On
            || matches!(reply, Reply::Push(_) | Reply::Several(_))
        {
            self.output.push(reply, self.caller.protocol);
        }
    }

    fn refuse_input(&mut self, server: &Server, error: ProtocolError) {
        tracing::debug!(peer = self.caller.client.endpoints.peer, %error, "closing a connection");
        if matches!(error, ProtocolError::TooLarge { .. }) {
            server.stats.input_disconnections.add(1);
        }
        server.stats.record_error(b"ERR");
        self.output.push(Failure::err(error).into(), self.caller.protocol);
        self.caller.is_closing = true;
        self.was_refused = true;
    }

    fn take_messages(&mut self) {
        let (messages, ticket) = self.caller.client.take_messages();
        self.ticket = self.ticket.max(ticket);
        let protocol = self.caller.protocol;
        for message in messages {
            match message {
                Message::Published(kind, parts) => self.output.push_message(kind, &parts, protocol),
                Message::Monitored(line) => self.output.push(Reply::Status(line), protocol),
            }
        }
    }

    fn take_answer(&mut self) {
        match (self.caller.client.take_answer(), self.blocked.take()) {
            (Some(Answer::Reply(reply, ticket)), blocked) => {
                if let (Reply::Error(line), Some(blocked)) = (&reply, blocked) {
                    let stats = &self.caller.server.stats;
                    stats.commands[blocked.command.index].failed.add(1);
                    stats.record_error(line);
                }
                self.ticket = self.ticket.max(ticket);
                self.finish_command(reply);
            }
            (_, Some(blocked)) => self.finish_command(blocked.on_timeout),
            _ => {}
        }
    }

    /// Leaves the engine's waiters, and ends a watch that is over. If the command was served in the
    /// meantime, that answer stands.
    async fn stop_waiting(&mut self, server: &Server) {
        let caller = &mut self.caller;
        _ = server
            .with_txn(|txn| {
                caller.settle_watch(txn);
                Ok(blocking::unblock(txn, &caller.client, Answer::Timeout))
            })
            .await;
        // A client that has hung up did not time out, and what it sent next must not overtake.
        if self.input.has_ended() {
            self.input.abandon();
            if let Some(blocked) = &mut self.blocked {
                blocked.on_timeout = Reply::NOTHING;
            }
        }
        self.take_answer();
    }
}
