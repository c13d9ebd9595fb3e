//! What CLIENT LIST and the eviction of stalled connections know of a connection.

use crate::resp::Protocol;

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
    /// Subscriptions in each [`Scope`](crate::state::Scope).
    pub subscriptions: [usize; 3],
    /// Whether it has sent MONITOR.
    pub is_monitor: bool,
    /// The length of the open transaction.
    pub queued: Option<usize>,
    /// The keys named to WATCH.
    pub watched: usize,
    /// Whether it has sent CLIENT TRACKING ON, and then the connection that is told in its place.
    pub tracking: Option<Option<u64>>,
    /// CLIENT NO-EVICT.
    pub is_spared: bool,
    /// CLIENT NO-TOUCH.
    pub leaves_keys_idle: bool,
    /// Whether it waits for the end of a pause.
    pub is_paused: bool,
    /// The memory held by requests that have not run.
    pub input_bytes: usize,
    /// The memory held by replies that have not been sent.
    pub output_bytes: usize,
    /// Whether an unsent reply pins disk space.
    pub holds_snapshot: bool,
    /// When bytes last moved, by [`Clients::now_ms`](crate::state::Clients::now_ms).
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
    /// The user that it has logged in as.
    User,
}
