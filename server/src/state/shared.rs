//! What lasts as long as the daemon: the settings, the users, the connections and the counters.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use forebay_engine::{Error, Fsync, Options, Txn};
use parking_lot::RwLock;
use tokio::sync::{Notify, Semaphore};

use super::{BackupWatch, Clients, LatencyLog, Signals, SlowLog, Stats, Store, Upstream};
use crate::acl::{self, Users};
use crate::config::Config;
use crate::script::Scripts;
use crate::spooler::Spooler;
use crate::tuning;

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
