//! Runs a connection's requests, and puts their replies and its messages into the output.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use forebay_engine::batch::{Attempt, Session};

use super::{Blocked, Connection};
use crate::command::dispatch::{Batch, Step};
use crate::command::{Deferred, Outcome, ReplyMode, blocking};
use crate::resp::{Failure, Protocol, ProtocolError, Reply};
use crate::state::{Answer, Message, Server};
use crate::tuning;

/// What a connection is waiting for after a batch.
pub enum Wait {
    /// For its output to be sent. No batch follows before the next event.
    Send,
    /// For this work, whose outcome goes to [`Connection::finish_deferred`], and then to send.
    Deferred(Deferred),
    /// For other connections to have a turn.
    Turn,
    /// For data from disk, which [`Connection::fetch`] brings.
    Data,
    /// For room for a reply's snapshot.
    Snapshot,
    /// For the engine's lock, or for the script that holds it to be overdue.
    Lock,
}

impl Connection {
    /// Runs requests under one hold of the engine's lock, and says how long that took. The lock is
    /// taken when it is needed, unless it is given as `session`.
    pub fn run_batch<'s>(
        &mut self,
        server: &'s Server,
        session: Option<Session<'s>>,
    ) -> (Wait, Duration) {
        self.caller.refresh_config();
        let output_bytes_max = *self.earlier_output_bytes.get_or_insert(self.output.owed_bytes())
            + server.clients.buffers().batch_output_bytes();
        let mut batch = Batch::new(server, session);
        let wait = self.run_requests(&mut batch, output_bytes_max);
        let elapsed = batch.elapsed();
        self.ticket = self.ticket.max(batch.finish());

        // The output stays in memory while the disk is awaited, so it must count from now on.
        // And what has been sent must stop counting, or those in line could wait for each other.
        if self.output.bytes() >= tuning::OUTPUT_STEP_BYTES || matches!(wait, Wait::Snapshot) {
            self.client().set_output_bytes(self.output.reserved_bytes());
        }
        let Wait::Send = wait else { return (wait, elapsed) };
        self.earlier_output_bytes = None;
        if self.caller.is_closing {
            self.input.abandon();
        }
        (self.caller.deferred.take().map_or(Wait::Send, Wait::Deferred), elapsed)
    }

    fn run_requests(&mut self, batch: &mut Batch, output_bytes_max: usize) -> Wait {
        loop {
            let caller = &mut self.caller;
            let Some(args) = self.input.current(|| caller.limits()) else {
                if let Some(error) = self.input.take_error() {
                    self.refuse_input(error);
                }
                return Wait::Send;
            };
            match batch.run(caller, &mut self.attempt, args) {
                Step::Replied(reply) => self.finish_command(reply),
                Step::Blocked(command, blocking::Waiting { timeout, on_timeout }) => {
                    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                    self.blocked = Some(Blocked { command, deadline, on_timeout });
                }
                Step::NeedsData => {
                    batch.prefetch(caller, &mut self.attempt, self.input.upcoming());
                    return Wait::Data;
                }
                Step::NeedsRoom if self.output.is_empty() => return Wait::Snapshot,
                Step::NeedsRoom => return Wait::Send,
                Step::NeedsLock => return Wait::Lock,
                Step::Paused => {
                    self.is_paused = true;
                    self.caller.server.pause.waiting.fetch_add(1, Ordering::Relaxed);
                    return Wait::Send;
                }
                Step::AfterMessages => {
                    self.take_messages();
                    continue;
                }
            }
            self.input.advance();
            let must_stop =
                self.blocked.is_some() || self.caller.is_closing || self.caller.deferred.is_some();
            if must_stop || !self.input.has_work() || self.output.owed_bytes() >= output_bytes_max {
                return Wait::Send;
            }
            if batch.elapsed() >= tuning::BATCH_TIME_MAX {
                return Wait::Turn;
            }
            batch.expect_keys(&self.caller, self.input.upcoming());
        }
    }

    /// Brings what the current request lacks: data from disk, or room in memory.
    pub async fn fetch(&mut self) {
        let bytes = self.attempt.wanted_memory_bytes();
        if bytes > self.caller.server.clients.buffers().limit_bytes() / 2 {
            let reservation = &mut self.input_reservation;
            // An earlier try may have taken the turn, which is then kept.
            if !reservation.has_overdraft() {
                reservation.take_turn(bytes, || self.attempt.give_way()).await;
            }
        }
        self.attempt.ready(&self.caller.server.engine).await;
    }

    /// Stops waiting for a pause to end.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.caller.server.pause.waiting.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Replies to the command that left work for after the lock.
    pub fn finish_deferred(&mut self, outcome: Outcome) {
        self.reply(outcome.unwrap_or_else(Reply::from));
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
            self.caller.encode(reply, &mut self.output);
        }
    }

    fn refuse_input(&mut self, error: ProtocolError) {
        let stats = &self.caller.server.stats;
        tracing::debug!(peer = self.caller.client.endpoints.peer, %error, "closing a connection");
        if matches!(error, ProtocolError::TooLarge { .. }) {
            stats.input_disconnections.add(1);
        }
        stats.record_error(b"ERR");
        self.output.push(Failure::err(error).into(), self.caller.protocol);
        self.caller.is_closing = true;
        self.has_dropped_input = true;
    }

    /// After the spool has overflowed, runs nothing more and answers each request with an error.
    /// The client can then finish sending, and read the replies to the requests that did run.
    pub fn refuse_requests(&mut self) {
        const REFUSAL: Failure = Failure::line(
            "ERR not run: too much was sent before a reply was read; shorten the pipeline, or \
             raise client-query-buffer-limit and free disk space",
        );
        let mut refused = self.refused.unwrap_or(0);
        while self.input.current(|| self.caller.limits()).is_some() {
            self.input.advance();
            refused += 1;
        }
        if self.input.take_error().is_some() {
            self.input.abandon();
        }
        if self.caller.reply_mode == ReplyMode::Off {
            refused = 0;
        }
        while refused > 0 && self.output.bytes() < tuning::SMALL_BATCH_OUTPUT_BYTES {
            self.output.push(REFUSAL.into(), self.caller.protocol);
            refused -= 1;
        }
        self.refused = Some(refused);
    }

    /// Moves the messages that were published to it into the output.
    pub fn take_messages(&mut self) {
        let (messages, ticket) = self.caller.client.take_messages();
        self.ticket = self.ticket.max(ticket);
        let (protocol, is_subscribed) = (self.caller.protocol, self.caller.is_in_subscribed_mode());
        for message in messages {
            match message {
                Message::Published(kind, parts) => self.output.push_message(kind, &parts, protocol),
                Message::Monitored(line) => self.output.push(Reply::Status(line), protocol),
                Message::Invalidated { keys, is_redirected } => {
                    let keys = keys.map_or(Reply::Nil, |keys| Reply::array(keys.iter().cloned()));
                    // RESP2 has no place for news but in the stream of a subscriber.
                    let parts = match protocol {
                        Protocol::Resp3 => vec!["invalidate".into(), keys],
                        _ if is_redirected && is_subscribed => {
                            vec!["message".into(), "__redis__:invalidate".into(), keys]
                        }
                        Protocol::Resp2 => continue,
                    };
                    self.output.push(Reply::Push(parts), protocol);
                }
                Message::RedirectBroken(id) if protocol == Protocol::Resp3 => self
                    .output
                    .push(Reply::Push(vec!["tracking-redir-broken".into(), id.into()]), protocol),
                Message::RedirectBroken(_) => {}
            }
        }
    }

    /// Replies to the blocked command, with its answer or else as at a timeout.
    pub fn take_answer(&mut self) {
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

    /// Takes its waiter and any finished watch out of the engine. If the blocked command was served
    /// in the meantime, that answer stands.
    pub fn unblock(&mut self, mut session: Session) {
        let caller = &mut self.caller;
        // This reads nothing, so it fails only once the engine has stopped.
        _ = session.run(&mut Attempt::default(), |txn| {
            caller.release_stale_watch(txn);
            Ok::<_, Failure>(blocking::unblock(txn, &caller.client, Answer::Timeout))
        });
        // A timeout shows no data and an answer brings its own ticket, so this one is not awaited.
        _ = session.finish();
        // If the input has ended, the command did not time out and gets no reply. The requests
        // behind it are dropped, since they were meant to run only after it.
        if self.input.has_ended() {
            self.input.abandon();
            if let Some(blocked) = &mut self.blocked {
                blocked.on_timeout = Reply::NOTHING;
            }
        }
        self.take_answer();
    }
}
