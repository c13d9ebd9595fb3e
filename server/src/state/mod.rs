//! What all connections share.

mod backups;
mod buffers;
mod busy;
mod client;
mod clients;
mod eviction;
mod feed;
mod latency;
mod pause;
mod pubsub;
mod shared;
mod slowlog;
mod stats;
mod store;
mod tracking;
mod upstream;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use forebay_engine::batch::{Session, Ticket};
use forebay_engine::{Engine, Error, Txn};

pub use backups::{BackupUsage, BackupWatch};
pub use buffers::{BufferBudget, Direction, Reservation};
pub use busy::{Busy, Interrupt};
pub use client::{
    Activity, Answer, BacklogLimits, Client, Endpoints, Label, Message, Outbox, Peer, Signals,
};
pub use clients::Clients;
pub use feed::{Event, Feed, Mark, Named};
pub use latency::{LatencyLog, Spikes};
pub use pause::{Pause, Paused};
pub use pubsub::{PubSub, Scope};
pub use shared::Shared;
pub use slowlog::{SlowEntry, SlowLog};
pub use stats::{CommandStats, Counter, Stats, Tally};
pub use store::{Contact, Member, Store};
pub use tracking::{Tracking, TrackingCounts, TrackingMode, TrackingOptions};
pub use upstream::{CUTOVER_CHANNEL, LinkStatus, Order, Source, Upstream, has_data};

use crate::acl::{Need, Users};
use crate::config::Config;
use crate::tuning;

/// The running daemon, with the engine that a connection's commands run on. A member of a group has
/// one of these for each term that it leads.
pub struct Server {
    /// The data.
    pub engine: Engine,
    /// Subscribers and monitors.
    pub pubsub: PubSub,
    /// The script that holds the engine, if any.
    pub busy: Busy,
    /// The keys that clients cache.
    pub tracking: Tracking,
    /// CLIENT PAUSE.
    pub pause: Pause,
    shared: Arc<Shared>,
}

impl Deref for Server {
    type Target = Shared;

    #[inline]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Server {
    /// A single node.
    pub fn new(engine: Engine, config: Config, file: Option<PathBuf>, users: Users) -> Server {
        let shared = Shared::new(Store::Single(engine.clone()), config, file, users);
        Server::on(Arc::new(shared), engine)
    }

    /// For connections whose commands run on one of the store's engines.
    pub fn on(shared: Arc<Shared>, engine: Engine) -> Server {
        let (pubsub, busy, tracking, pause) = Default::default();
        Server { engine, pubsub, busy, tracking, pause, shared }
    }

    /// [`Shared::set_users`], which also closes the subscribers that have lost a channel.
    pub fn adopt_users(&self, users: Users, caller: Option<u64>) {
        self.set_users(users, caller);
        self.close_forbidden_subscribers();
    }

    /// Closes the connections that are subscribed to a channel which their user may no longer use.
    pub fn close_forbidden_subscribers(&self) {
        let users = self.users();
        self.pubsub.each_subscription(|scope, name, client| {
            let need =
                if scope == Scope::Pattern { Need::Pattern(name) } else { Need::Channel(name) };
            if !users.get(&client.username()).is_some_and(|user| user.meets(need)) {
                client.signal(Signals::KILL);
            }
        });
    }

    /// How far a subscriber or monitor may fall behind.
    pub fn backlog_limit(&self, config: &Config) -> usize {
        (config.subscriber_bytes as usize).min(self.clients.buffers().limit_bytes())
    }

    /// Empties an outbox. Its messages are sent on once `ticket` is durable.
    pub fn deliver(&self, outbox: &mut Outbox, config: &Config, ticket: Ticket) {
        let (buffers, limit) = (self.clients.buffers(), self.backlog_limit(config));
        // Messages cannot wait on disk. So the further all output is over its budget, the sooner a
        // subscriber that does not read is closed.
        let excess = buffers.used_bytes(Direction::Output) / buffers.limit_bytes();
        let stalled_bytes = limit / tuning::STALLED_SUBSCRIBER_DIVISOR.pow(excess.min(2) as u32);
        let (soft, now_ms) = (config.subscriber_soft_limit, self.clients.now_ms());
        let limits = BacklogLimits { reading_bytes: limit, stalled_bytes, soft, now_ms };
        for (client, message) in outbox.drain(..) {
            if !client.deliver(message, ticket, limits) {
                self.stats.output_disconnections.add(1);
                let peer = &client.endpoints.peer;
                tracing::warn!(
                    peer,
                    limit,
                    "closing a subscriber that fell behind; see max-subscriber-buffer"
                );
            }
        }
        outbox.shrink_to(4);
    }

    /// Brings the table of cached keys within its limits. It is not rolled back with a transaction, so
    /// the news of what it forgets leaves at once.
    pub fn trim_tracking(&self, config: &Config) {
        let mut outbox = Outbox::new();
        while self.tracking.shrink(config, &self.clients, &mut outbox) {
            self.deliver(&mut outbox, config, Ticket::default());
        }
    }

    /// Reads for monitoring, which waits for no sync and counts as no use of a key.
    pub async fn look<T>(
        &self,
        mut read: impl FnMut(&mut Txn) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let unnoticed = |txn: &mut Txn| {
            txn.count_as_use(false);
            read(txn)
        };
        self.engine.run_async(unnoticed).await.0
    }

    /// What it has in common with the daemon's other servers.
    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    /// Locks the engine unless that would hold up this thread's other connections for long.
    /// After `None`, await [`Server::session_unless_busy`].
    pub fn try_session(&self) -> Option<Session<'_>> {
        if self.busy.is_long() { None } else { self.engine.try_lock_for(tuning::LOCK_TIMEOUT) }
    }

    /// Waits for the engine's lock. Gives `None` instead once the script that holds it is overdue,
    /// so that the waiting command can be answered with BUSY.
    pub async fn session_unless_busy(&self) -> Option<Session<'_>> {
        tokio::select! {
            biased;
            () = self.busy.until_overdue() => None,
            session = self.engine.lock_async() => Some(session),
        }
    }
}

/// The time since the Unix epoch.
pub fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
