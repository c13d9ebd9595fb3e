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
mod slowlog;
mod stats;
mod store;
mod tracking;
mod upstream;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use forebay_engine::batch::{Session, Ticket};
use forebay_engine::{Engine, Error, Fsync, Options, Txn};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};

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
pub use slowlog::{SlowEntry, SlowLog};
pub use stats::{CommandStats, Counter, Stats, Tally};
pub use store::{Contact, Member, Store};
pub use tracking::{Tracking, TrackingCounts, TrackingMode, TrackingOptions};
pub use upstream::{CUTOVER_CHANNEL, LinkStatus, Order, Source, Upstream, has_data};

use crate::acl::{self, Need, Users};
use crate::config::Config;
use crate::script::Scripts;
use crate::spooler::Spooler;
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

/// The part of the daemon that outlasts an engine.
pub struct Shared {
    /// Where engines come from.
    pub store: Store,
    /// The open connections.
    pub clients: Clients,
    /// What they have no memory for.
    pub spooler: Spooler,
    /// The cached scripts and their interpreter.
    pub scripts: Scripts,
    /// The counters of INFO and the metrics.
    pub stats: Stats,
    /// The latest slow commands.
    pub slowlog: SlowLog,
    /// Their times by the second.
    pub latency: LatencyLog,
    /// The latest requests that users were denied.
    pub denials: acl::Log,
    /// The Redis that this server follows.
    pub upstream: Upstream,
    /// Set while a client is being sent all the data.
    pub is_dumping: AtomicBool,
    /// The backups beside the store.
    pub backups: Arc<BackupWatch>,
    /// A permit for each backup that may be sent to a client at one time.
    pub pulls: Arc<Semaphore>,
    /// When the daemon started.
    pub started: Instant,
    /// Tells this run from any other.
    pub run_id: String,
    /// The configuration file, if there is one.
    pub config_file: Option<PathBuf>,
    /// Notified to stop the daemon.
    pub shutdown: Notify,
    /// The smallest memory budget among the group's other members.
    pub peer_memory_bytes: AtomicU64,
    config: RwLock<Arc<Config>>,
    users: RwLock<Arc<Users>>,
    config_version: AtomicU64,
}

impl Shared {
    /// For a daemon that starts.
    pub fn new(store: Store, config: Config, config_file: Option<PathBuf>, users: Users) -> Shared {
        Shared {
            spooler: Spooler::start(config.dir.clone()),
            backups: BackupWatch::start(&config.dir),
            pulls: Arc::new(Semaphore::new(tuning::PULLS_MAX)),
            store,
            clients: Clients::new(config.client_buffer_bytes()),
            scripts: Scripts::new(config.io_threads),
            stats: Stats::new(users.rows.len()),
            latency: LatencyLog::default(),
            denials: acl::Log::default(),
            upstream: Upstream::default(),
            is_dumping: AtomicBool::new(false),
            users: RwLock::new(Arc::new(users)),
            slowlog: SlowLog::default(),
            started: Instant::now(),
            run_id: (0..40).map(|_| fastrand::digit(16)).collect(),
            config_file,
            shutdown: Notify::new(),
            peer_memory_bytes: AtomicU64::new(u64::MAX),
            config: RwLock::new(Arc::new(config)),
            config_version: AtomicU64::new(0),
        }
    }

    /// The current settings.
    pub fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.read())
    }

    /// The current users.
    pub fn users(&self) -> Arc<Users> {
        Arc::clone(&self.users.read())
    }

    /// Replaces them, and closes the connections of those that are gone. The caller's own closes itself.
    pub fn set_users(&self, users: Users, caller: Option<u64>) {
        let users = Arc::new(users);
        *self.users.write() = Arc::clone(&users);
        self.config_version.fetch_add(1, Ordering::Release);
        let others = self.clients.all().into_iter().filter(|client| Some(client.id) != caller);
        others
            .filter(|it| users.get(&it.username()).is_none())
            .for_each(|it| it.signal(Signals::KILL));
    }

    /// Picks up what commands on any member of the group have changed in the users. This waits for the
    /// engine's lock.
    pub fn refresh_member_users(&self) {
        // A new member has no store until it has joined.
        let Some(member) = self.store.member().filter(|_| self.store.engine().is_some()) else {
            return;
        };
        let refresh = |txn: &mut Txn| {
            let changed = self.users().refreshed(txn)?;
            changed.into_iter().for_each(|users| self.set_users(users, None));
            Ok(())
        };
        if let Err(error @ (Error::Invalid(_) | Error::Damaged(_) | Error::Io(_))) =
            member.group.replica().inspect(refresh)
        {
            tracing::warn!(%error, "cannot read the users that the group has stored");
        }
    }

    /// Makes `requirepass` the default user's only password.
    pub fn apply_password(&self) {
        Arc::make_mut(&mut self.users.write()).set_default_password(self.config().password.clone());
        self.config_version.fetch_add(1, Ordering::Release);
    }

    /// Changes `requirepass` alone.
    pub fn set_password(&self, password: Option<String>) {
        Arc::make_mut(&mut self.config.write()).password = password;
        self.apply_password();
    }

    /// The engine's share of `config`. A follower syncs every write, since its source counts on that.
    pub fn engine_options(&self, config: &Config) -> Options {
        let fsync = if self.upstream.is_following() { Fsync::Always } else { config.fsync };
        Options { fsync, ..config.engine_options() }
    }

    /// Changes with the settings and the users, so that a copy of them can be checked cheaply.
    pub fn config_version(&self) -> u64 {
        self.config_version.load(Ordering::Acquire)
    }

    /// Replaces the settings, the engine's among them. The transaction puts changes in one order.
    pub fn set_config(&self, txn: &mut Txn, mut config: Config) -> Result<(), Error> {
        config.resolve();
        txn.reconfigure(&self.engine_options(&config)).map(|()| self.adopt(config))
    }

    /// The same on a member of a group, which may have no engine that runs transactions.
    pub async fn set_member_config(&self, mut config: Config) -> forebay_group::Result<()> {
        config.resolve();
        if let Some(member) = self.store.member() {
            let options = config.engine_options();
            member.run(async |group| group.reconfigure(options).await).await?;
            self.adopt(config);
        }
        Ok(())
    }

    fn adopt(&self, config: Config) {
        self.clients.buffers().set_limit_bytes(config.client_buffer_bytes());
        crate::log::set_level(config.log_level);
        *self.config.write() = Arc::new(config);
        self.config_version.fetch_add(1, Ordering::Release);
    }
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
