//! The side of a connection that other threads can see and send to.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};
use std::task::Waker;

use bytes::Bytes;
use forebay_engine::batch::{Ticket, WaiterId};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::resp::{Protocol, Reply};

/// Output is reported in these steps, so that small replies never touch the shared total.
const ACCOUNT_STEP_BYTES: usize = 16 * 1024;

bitflags::bitflags! {
    /// What a connection has been told and has not yet acted on.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Signals: u8 {
        /// Close now.
        const KILL = 1;
        /// Finish the requests that have arrived, then close.
        const DRAIN = 1 << 1;
        /// Close unless there has been progress since the last published [`Activity`].
        const SHED = 1 << 2;
        /// The blocked command has its [`Answer`].
        const ANSWER = 1 << 3;
        /// There are [`Message`]s.
        const MESSAGES = 1 << 4;
    }
}

/// Where a connection comes from and where it arrived.
#[derive(Debug, Clone)]
pub struct Endpoints {
    /// As `ip:port`, or `path:0` on a Unix socket.
    pub peer: String,
    /// Likewise.
    pub local: String,
    /// Whether it came through a Unix socket.
    pub is_unix: bool,
}

/// What a connection was doing when it last had to wait.
#[derive(Debug, Clone, Copy, Default)]
pub struct Activity {
    /// The selected database.
    pub db: usize,
    /// The protocol in use.
    pub protocol: Protocol,
    /// The latest command's name.
    pub command: Option<&'static str>,
    /// Subscriptions in each [`Scope`](super::Scope).
    pub subscriptions: [usize; 3],
    /// Whether it has sent MONITOR.
    pub is_monitor: bool,
    /// The length of the open transaction.
    pub queued: Option<usize>,
    /// The keys named to WATCH.
    pub watched: usize,
    /// The memory held by requests that have not run.
    pub input_bytes: usize,
    /// The memory held by replies that have not been sent.
    pub output_bytes: usize,
    /// Whether an unsent reply pins disk space.
    pub holds_snapshot: bool,
    /// When bytes last moved, by [`Clients::now_ms`](super::Clients::now_ms).
    pub progress_ms: u64,
}

impl Activity {
    /// Whether it has any subscription.
    pub fn is_subscribed(&self) -> bool {
        self.subscriptions != [0; 3]
    }
}

/// A text that a client attaches to its connection.
#[derive(Debug, Clone, Copy)]
pub enum Label {
    /// CLIENT SETNAME.
    Name,
    /// CLIENT SETINFO LIB-NAME.
    Library,
    /// CLIENT SETINFO LIB-VER.
    LibraryVersion,
}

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
}

impl Message {
    fn bytes(&self) -> usize {
        const OVERHEAD_BYTES: usize = 160;
        OVERHEAD_BYTES
            + match self {
                Message::Published(_, parts) => parts.iter().map(Bytes::len).sum(),
                Message::Monitored(line) => line.len(),
            }
    }
}

#[derive(Default)]
struct Shared {
    waker: Option<Waker>,
    activity: Activity,
    labels: [Bytes; 3],
    waiter: Option<WaiterId>,
    answer: Option<Answer>,
    messages: Vec<Message>,
    message_bytes: usize,
    message_ticket: Ticket,
    /// Its part of the total of unsent bytes.
    accounted_bytes: usize,
}

impl Shared {
    fn unsent_bytes(&self) -> usize {
        self.activity.output_bytes + self.message_bytes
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
    socket: Arc<OwnedFd>,
    signals: AtomicU8,
    shared: Mutex<Shared>,
    /// What all connections hold of replies and messages.
    total_unsent: Arc<AtomicUsize>,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.total_unsent.fetch_sub(self.shared.get_mut().accounted_bytes, Ordering::Relaxed);
    }
}

impl Client {
    pub(super) fn new(
        id: u64,
        socket: Arc<OwnedFd>,
        endpoints: Endpoints,
        now_ms: u64,
        total_unsent: Arc<AtomicUsize>,
    ) -> Client {
        let activity = Activity { progress_ms: now_ms, ..Activity::default() };
        let shared = Mutex::new(Shared { activity, ..Shared::default() });
        Client {
            id,
            endpoints,
            created_ms: now_ms,
            socket,
            signals: AtomicU8::new(0),
            shared,
            total_unsent,
        }
    }

    /// The number of its socket.
    pub fn descriptor(&self) -> i32 {
        self.socket.as_raw_fd()
    }

    /// Whether it has hung up or been killed. This asks the kernel, since the connection's own task
    /// may not have run since.
    pub fn is_gone(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        self.signals().contains(Signals::KILL)
            || poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Whether it has sent bytes that have not been read.
    pub fn has_unread_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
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
        self.account(&mut shared);
        if !shared.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            shared.waker = Some(waker.clone());
        }
    }

    fn account(&self, shared: &mut Shared) {
        let bytes = shared.unsent_bytes() / ACCOUNT_STEP_BYTES * ACCOUNT_STEP_BYTES;
        let before = std::mem::replace(&mut shared.accounted_bytes, bytes);
        if bytes != before {
            self.total_unsent.fetch_add(bytes.wrapping_sub(before), Ordering::Relaxed);
        }
    }

    /// Publishes the size of its output between two calls of [`Client::park`].
    pub fn set_output_bytes(&self, bytes: usize) {
        let mut shared = self.shared.lock();
        shared.activity.output_bytes = bytes;
        self.account(&mut shared);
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

    /// Sets a label.
    pub fn set_label(&self, label: Label, text: Bytes) {
        self.shared.lock().labels[label as usize] = text;
    }

    /// Its place among the engine's waiters, while it is blocked.
    pub fn waiter(&self) -> Option<WaiterId> {
        self.shared.lock().waiter
    }

    /// Notes that it has blocked. The caller holds the engine's lock.
    pub fn set_waiter(&self, waiter: WaiterId) {
        self.shared.lock().waiter = Some(waiter);
    }

    /// Ends its wait. The caller holds the engine's lock, and has taken the waiter out of the
    /// engine.
    pub fn answer(&self, answer: Answer) {
        let mut shared = self.shared.lock();
        shared.waiter = None;
        shared.answer = Some(answer);
        self.raise(Signals::ANSWER, &mut shared);
    }

    /// Takes the answer, if there is one.
    pub fn take_answer(&self) -> Option<Answer> {
        let mut shared = self.shared.lock();
        self.clear(Signals::ANSWER);
        shared.answer.take()
    }

    /// Queues a message that may leave once `ticket` is durable. A client that is already more than
    /// `bytes_max` behind, or `stuck_bytes_max` with its socket full, is killed instead, and then
    /// this returns `false`.
    pub fn deliver(
        &self,
        message: Message,
        ticket: Ticket,
        [bytes_max, stuck_bytes_max]: [usize; 2],
    ) -> bool {
        let mut shared = self.shared.lock();
        if self.signals().contains(Signals::KILL) {
            return true;
        }
        let is_stuck = shared.activity.output_bytes > 0;
        if shared.unsent_bytes() > if is_stuck { stuck_bytes_max } else { bytes_max } {
            (shared.messages, shared.message_bytes) = (Vec::new(), 0);
            self.account(&mut shared);
            self.raise(Signals::KILL, &mut shared);
            return false;
        }
        shared.message_bytes += message.bytes();
        shared.message_ticket = shared.message_ticket.max(ticket);
        shared.messages.push(message);
        self.account(&mut shared);
        self.raise(Signals::MESSAGES, &mut shared);
        true
    }

    /// Takes the queued messages, with the ticket that they wait for.
    pub fn take_messages(&self) -> (Vec<Message>, Ticket) {
        let mut shared = self.shared.lock();
        self.clear(Signals::MESSAGES);
        shared.message_bytes = 0;
        self.account(&mut shared);
        (std::mem::take(&mut shared.messages), shared.message_ticket)
    }
}
