//! What all connections share.

mod buffers;
mod busy;
mod client;
mod clients;
mod eviction;
mod pubsub;
mod slowlog;
mod stats;
mod store;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use forebay_engine::batch::Session;
use forebay_engine::{Engine, Error, Txn};
use parking_lot::RwLock;
use tokio::sync::Notify;

pub use buffers::{BufferBudget, Direction, Reservation};
pub use busy::{Busy, Interrupt};
pub use client::{
    Activity, Answer, BacklogLimits, Client, Endpoints, Label, Message, Peer, Signals,
};
pub use clients::Clients;
pub use pubsub::{PubSub, Scope};
pub use slowlog::{SlowEntry, SlowLog};
pub use stats::{CommandStats, Counter, LATENCY_BOUNDS_MICROS, Stats, Tally};
pub use store::{Contact, Member, Store};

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
    config_version: AtomicU64,
}

impl Shared {
    /// `commands` is the size of the command table.
    pub fn new(
        store: Store,
        config: Config,
        config_file: Option<PathBuf>,
        commands: usize,
    ) -> Shared {
        Shared {
            spooler: Spooler::start(config.dir.clone()),
            store,
            clients: Clients::new(config.client_buffer_bytes()),
            scripts: Scripts::new(config.io_threads),
            stats: Stats::new(commands),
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

    /// Changes with the settings, so that a copy of them can be checked cheaply.
    pub fn config_version(&self) -> u64 {
        self.config_version.load(Ordering::Acquire)
    }

    /// Replaces the settings, the engine's among them. The transaction puts changes in one order.
    pub fn set_config(&self, txn: &mut Txn, mut config: Config) -> Result<(), Error> {
        config.resolve();
        txn.reconfigure(&config.engine_options()).map(|()| self.adopt(config))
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
    /// A single node. `commands` is the size of the command table.
    pub fn new(engine: Engine, config: Config, file: Option<PathBuf>, commands: usize) -> Server {
        let shared = Shared::new(Store::Single(engine.clone()), config, file, commands);
        Server::on(Arc::new(shared), engine)
    }

    /// For connections whose commands run on one of the store's engines.
    pub fn on(shared: Arc<Shared>, engine: Engine) -> Server {
        Server { engine, pubsub: PubSub::default(), busy: Busy::default(), shared }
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
