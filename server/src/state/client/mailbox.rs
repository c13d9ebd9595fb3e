//! What other threads send to a connection: the answer to its blocked command, and messages.

use std::sync::Arc;

use bytes::Bytes;
use forebay_engine::batch::{Ticket, WaiterId};

use super::{Client, Signals};
use crate::resp::Reply;

/// How a blocked command ends.
pub enum Answer {
    /// With this reply, once the ticket is durable.
    Reply(Reply, Ticket),
    /// As if its time were up.
    Timeout,
}

/// Something sent to a connection that did not ask for it just now.
#[derive(Debug, Clone)]
pub enum Message {
    /// The parts of a published message after its kind: the pattern if any, channel and payload.
    Published(&'static str, Arc<[Bytes]>),
    /// A line for a monitor.
    Monitored(Bytes),
    /// Keys that a client caches have changed.
    Invalidated {
        /// `None` stands for all.
        keys: Option<Arc<[Bytes]>>,
        /// Whether that client is another than the one that gets this.
        is_redirected: bool,
    },
    /// The connection with this ID, which was to be told of changed keys, is gone.
    RedirectBroken(u64),
}

/// Messages with their recipients.
pub type Outbox = Vec<(Arc<Client>, Message)>;

impl Message {
    /// About how much memory it takes until it is sent.
    pub fn bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 160;
        OVERHEAD_BYTES
            + match self {
                Message::Published(_, parts) => parts.iter().map(Bytes::len).sum(),
                Message::Monitored(line) => line.len(),
                Message::Invalidated { keys, .. } => {
                    keys.iter().flat_map(|it| &**it).map(|it| it.len() + size_of::<Bytes>()).sum()
                }
                Message::RedirectBroken(_) => 0,
            }
    }
}

/// How far a subscriber or monitor may fall behind before it is closed.
#[derive(Clone, Copy)]
pub struct BacklogLimits {
    /// While its socket takes what is sent.
    pub reading_bytes: usize,
    /// While its socket is full.
    pub stalled_bytes: usize,
    /// Bytes that it may be behind for only so many seconds, unless they are 0.
    pub soft: (u64, u64),
    /// By [`Clients::now_ms`](crate::state::Clients::now_ms).
    pub now_ms: u64,
}

/// What has been sent to a connection and not yet taken by it.
#[derive(Default)]
pub(super) struct Mailbox {
    waiter: Option<WaiterId>,
    answer: Option<Answer>,
    messages: Vec<Message>,
    message_bytes: usize,
    message_ticket: Ticket,
    /// Since when each message has found it past the soft limit.
    behind_since_ms: Option<u64>,
}

impl Mailbox {
    /// The memory held by the messages.
    pub(super) fn bytes(&self) -> usize {
        self.message_bytes
    }

    fn push(&mut self, message: Message, ticket: Ticket) {
        self.message_bytes += message.bytes();
        self.message_ticket = self.message_ticket.max(ticket);
        self.messages.push(message);
    }

    fn take_messages(&mut self) -> (Vec<Message>, Ticket) {
        self.message_bytes = 0;
        (std::mem::take(&mut self.messages), self.message_ticket)
    }
}

impl Client {
    /// Its place among the engine's waiters, while it is blocked.
    pub fn waiter(&self) -> Option<WaiterId> {
        self.shared.lock().mailbox.waiter
    }

    /// Notes that it has blocked. The caller holds the engine's lock.
    pub fn set_waiter(&self, waiter: WaiterId) {
        self.shared.lock().mailbox.waiter = Some(waiter);
    }

    /// Ends its wait. The caller holds the engine's lock, and has taken the waiter out of the
    /// engine.
    pub fn answer(&self, answer: Answer) {
        let mut shared = self.shared.lock();
        shared.mailbox.waiter = None;
        shared.mailbox.answer = Some(answer);
        self.raise(Signals::ANSWER, &mut shared);
    }

    /// Takes the answer, if there is one.
    pub fn take_answer(&self) -> Option<Answer> {
        let mut shared = self.shared.lock();
        self.clear(Signals::ANSWER);
        shared.mailbox.answer.take()
    }

    /// Queues a message that may leave once `ticket` is durable. A client that is already too far
    /// behind is killed instead, and then this returns `false`.
    pub fn deliver(&self, message: Message, ticket: Ticket, limits: BacklogLimits) -> bool {
        let mut shared = self.shared.lock();
        if self.signals().contains(Signals::KILL) {
            return true;
        }
        let is_stalled = shared.activity.output_bytes > 0;
        let limit_bytes = if is_stalled { limits.stalled_bytes } else { limits.reading_bytes };
        let (soft_bytes, soft_s) = limits.soft;
        let is_behind = (1..shared.unsent_bytes() as u64).contains(&soft_bytes);
        let since_ms = is_behind.then(|| shared.mailbox.behind_since_ms.unwrap_or(limits.now_ms));
        shared.mailbox.behind_since_ms = since_ms;
        let is_overdue =
            since_ms.is_some_and(|since_ms| limits.now_ms.saturating_sub(since_ms) / 1000 > soft_s);
        let fits = shared.unsent_bytes() <= limit_bytes && !is_overdue;
        if fits {
            shared.mailbox.push(message, ticket);
        } else {
            shared.mailbox.take_messages();
        }
        shared.reserve_output();
        self.raise(if fits { Signals::MESSAGES } else { Signals::KILL }, &mut shared);
        fits
    }

    /// Takes the queued messages, with the ticket that they wait for.
    pub fn take_messages(&self) -> (Vec<Message>, Ticket) {
        let mut shared = self.shared.lock();
        self.clear(Signals::MESSAGES);
        let taken = shared.mailbox.take_messages();
        shared.reserve_output();
        taken
    }
}
