//! The side of a connection that other threads can see and send to.

mod activity;
mod mailbox;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;

pub use activity::{Activity, Endpoints, Label};
pub use mailbox::{Answer, BacklogLimits, Message, Outbox};

use super::Reservation;
use mailbox::Mailbox;

bitflags::bitflags! {
    /// What a connection has been told and has not yet acted on.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Signals: u8 {
        /// Close now.
        const KILL = 1;
        /// Finish the requests that have arrived, then close.
        const DRAIN = 1 << 1;
        /// Close unless there has been progress since the last published [`Activity`].
        const EVICT = 1 << 2;
        /// The blocked command has its [`Answer`].
        const ANSWER = 1 << 3;
        /// There are [`Message`]s.
        const MESSAGES = 1 << 4;
        /// A pause has been ended.
        const RESUME = 1 << 5;
    }
}

/// What any thread may ask about the channel that carries a connection.
pub trait Peer: Send + Sync {
    /// The number of its socket.
    fn descriptor(&self) -> i32;

    /// Whether the client has closed its end, even if the connection has not read that far.
    fn has_hung_up(&self) -> bool;

    /// Closes this end, though others may still hold the socket.
    fn shut_down(&self);
}

struct Shared {
    waker: Option<Waker>,
    activity: Activity,
    labels: [Bytes; 4],
    mailbox: Mailbox,
    /// Covers the replies and the messages. It is kept here because other threads add messages.
    output: Reservation,
}

impl Shared {
    fn unsent_bytes(&self) -> usize {
        self.activity.output_bytes + self.mailbox.bytes()
    }

    fn reserve_output(&mut self) {
        self.output.resize(self.unsent_bytes());
    }
}

/// One connection.
pub struct Client {
    /// Unique within this run.
    pub id: u64,
    /// Its addresses.
    pub endpoints: Endpoints,
    /// When it was accepted, by [`Clients::now_ms`](super::Clients::now_ms).
    pub created_ms: u64,
    peer: Arc<dyn Peer>,
    signals: AtomicU8,
    awaits_reader: AtomicBool,
    awaits_journal: AtomicBool,
    shared: Mutex<Shared>,
}

impl Client {
    pub(super) fn new(
        id: u64,
        peer: Arc<dyn Peer>,
        endpoints: Endpoints,
        now_ms: u64,
        output: Reservation,
    ) -> Client {
        let shared = Mutex::new(Shared {
            waker: None,
            activity: Activity { progress_ms: now_ms, ..Activity::default() },
            labels: Default::default(),
            mailbox: Mailbox::default(),
            output,
        });
        let (signals, awaits_reader, awaits_journal) = Default::default();
        Client {
            id,
            endpoints,
            created_ms: now_ms,
            peer,
            signals,
            awaits_reader,
            awaits_journal,
            shared,
        }
    }

    /// The number of its socket.
    pub fn descriptor(&self) -> i32 {
        self.peer.descriptor()
    }

    /// Whether it has hung up or been killed, which the connection itself may not have noticed yet.
    pub fn is_gone(&self) -> bool {
        self.signals().contains(Signals::KILL) || self.peer.has_hung_up()
    }

    /// Ends the connection for its client at once, whatever its task is waiting for.
    pub fn disconnect(&self) {
        self.signal(Signals::KILL);
        self.peer.shut_down();
    }

    /// Whether it has begun to send replies and has not finished.
    pub fn awaits_reader(&self) -> bool {
        self.awaits_reader.load(Ordering::Relaxed)
    }

    /// Publishes that.
    pub fn set_awaits_reader(&self, awaits: bool) {
        self.awaits_reader.store(awaits, Ordering::Relaxed);
    }

    /// Whether its replies wait for the journal, which its own task may be writing.
    pub fn awaits_journal(&self) -> bool {
        self.awaits_journal.load(Ordering::Relaxed)
    }

    /// Publishes that.
    pub fn set_awaits_journal(&self, awaits: bool) {
        self.awaits_journal.store(awaits, Ordering::Relaxed);
    }

    /// The signals that are raised.
    pub fn signals(&self) -> Signals {
        Signals::from_bits_retain(self.signals.load(Ordering::Acquire))
    }

    /// Raises a signal and wakes the connection.
    pub fn signal(&self, signal: Signals) {
        self.raise(signal, &mut self.shared.lock());
    }

    fn raise(&self, signal: Signals, shared: &mut Shared) {
        let previous = self.signals.fetch_or(signal.bits(), Ordering::Release);
        if previous & signal.bits() == 0
            && let Some(waker) = &shared.waker
        {
            waker.wake_by_ref();
        }
    }

    /// Lowers a signal.
    pub fn clear(&self, signal: Signals) {
        self.signals.fetch_and(!signal.bits(), Ordering::Release);
    }

    /// Publishes what the connection is doing, and has later signals wake it.
    pub fn park(&self, activity: Activity, waker: &Waker) {
        let mut shared = self.shared.lock();
        shared.activity = activity;
        shared.reserve_output();
        if !shared.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            shared.waker = Some(waker.clone());
        }
    }

    /// Publishes the size of its output between two calls of [`Client::park`].
    pub fn set_output_bytes(&self, bytes: usize) {
        let mut shared = self.shared.lock();
        shared.activity.output_bytes = bytes;
        shared.reserve_output();
    }

    /// What was last published, with the queued messages counted as output.
    pub fn activity(&self) -> Activity {
        let shared = self.shared.lock();
        Activity { output_bytes: shared.unsent_bytes(), ..shared.activity }
    }

    /// A label; empty if it is not set.
    pub fn label(&self, label: Label) -> Bytes {
        self.shared.lock().labels[label as usize].clone()
    }

    /// The name of its user.
    pub fn username(&self) -> Bytes {
        Some(self.label(Label::User))
            .filter(|name| !name.is_empty())
            .unwrap_or(crate::acl::DEFAULT.into())
    }

    /// Sets a label.
    pub fn set_label(&self, label: Label, text: Bytes) {
        self.shared.lock().labels[label as usize] = text;
    }
}
