//! The state of a connection that its commands can see and change.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use forebay_engine::{Db, Txn, Watch};

use super::Outcome;
use super::effects::Effects;
use super::queue::Queue;
use crate::acl::User;
use crate::config::Config;
use crate::resp::{Limits, Output, Protocol, Reply};
use crate::spooler::Spooler;
use crate::state::{
    Activity, Client, Direction, Label, Scope, Server, TrackingMode, TrackingOptions,
};

/// Work that a command leaves for after the engine's lock is released, and that makes its reply.
/// Either that or the command's own is [`Reply::NOTHING`]. Such a command must be refused in
/// transactions and scripts.
pub type Deferred = Pin<Box<dyn Future<Output = Outcome> + Send>>;

/// Which replies a client wants, by CLIENT REPLY.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ReplyMode {
    /// All.
    #[default]
    On,
    /// None.
    Off,
    /// Neither this command's nor the next one's.
    SkipNext,
    /// Not this command's.
    Skip,
}

/// What SYNC is to send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DumpRequest {
    Everything,
    Functions,
}

/// One connection's state.
pub struct Caller {
    /// The daemon.
    pub server: Arc<Server>,
    /// What other threads see of this connection.
    pub client: Arc<Client>,
    /// The settings, as of the start of this batch of commands.
    pub config: Arc<Config>,
    pub(super) config_version: u64,
    /// The protocol of its replies.
    pub protocol: Protocol,
    /// Which replies it wants.
    pub reply_mode: ReplyMode,
    /// Set to close the connection once the replies so far have been sent.
    pub is_closing: bool,
    /// Filled by [`Caller::defer`].
    pub deferred: Option<Deferred>,
    pub(super) db: Db,
    /// Its user, as of the same time as the settings.
    pub(super) user: Arc<User>,
    pub(super) has_authenticated: bool,
    /// Whether the default user needs no password.
    is_open: bool,
    pub(super) tracking: Option<Box<TrackingOptions>>,
    /// Whether CLIENT CACHING was the command before this one, or before its MULTI.
    pub(super) has_caching_hint: bool,
    pub(super) is_spared: bool,
    pub(super) leaves_keys_idle: bool,
    /// Whether it has said that it wants a dump and no stream of writes.
    pub(super) dump_request: Option<DumpRequest>,
    pub(super) last_command: Option<&'static str>,
    pub(super) queue: Option<Box<Queue>>,
    pub(super) watch: Watch,
    pub(super) watched: usize,
    /// Whether the watch is over but the engine has yet to be told.
    watch_is_stale: bool,
    pub(super) subscriptions: [BTreeSet<Bytes>; 3],
    pub(super) is_monitor: bool,
    pub(super) effects: Effects,
}

impl Caller {
    /// The state of a new connection.
    pub fn new(server: Arc<Server>, client: Arc<Client>) -> Caller {
        let (config_version, config) = (server.config_version(), server.config());
        let users = server.users();
        Caller {
            user: Arc::clone(users.default_user()),
            has_authenticated: users.is_open(),
            is_open: users.is_open(),
            tracking: None,
            has_caching_hint: false,
            is_spared: false,
            leaves_keys_idle: false,
            dump_request: None,
            server,
            client,
            config,
            config_version,
            protocol: Protocol::default(),
            reply_mode: ReplyMode::default(),
            is_closing: false,
            deferred: None,
            db: Db::default(),
            last_command: None,
            queue: None,
            watch: Watch::default(),
            watched: 0,
            watch_is_stale: false,
            subscriptions: Default::default(),
            is_monitor: false,
            effects: Effects::default(),
        }
    }

    /// Picks up changed settings and users. A connection whose user is gone may do nothing more.
    #[inline]
    pub fn refresh_config(&mut self) {
        let version = self.server.config_version();
        if version != self.config_version {
            let users = self.server.users();
            (self.config_version, self.config) = (version, self.server.config());
            match users.get(&self.user.name) {
                Some(user) => (self.user, self.is_open) = (Arc::clone(user), users.is_open()),
                None => {
                    (self.has_authenticated, self.is_open, self.is_closing) = (false, false, true)
                }
            }
        }
    }

    /// Has its commands run as `user`.
    pub(super) fn log_in(&mut self, user: Arc<User>) {
        self.client.set_label(Label::User, user.name.clone());
        (self.user, self.has_authenticated) = (user, true);
    }

    /// Makes it the default user's, as a new connection is.
    pub(super) fn log_out(&mut self) {
        self.log_in(Arc::clone(self.server.users().default_user()));
        self.has_authenticated = self.is_open;
    }

    /// Starts, changes or ends CLIENT TRACKING.
    pub(super) fn set_tracking(&mut self, options: Option<TrackingOptions>) {
        if options.is_some() || self.tracking.is_some() {
            self.server.tracking.set(&self.client, options.as_ref());
            self.tracking = options.map(Box::new);
        }
    }

    /// Whether it is to be told when the keys that it reads now change.
    #[inline]
    pub(super) fn caches_reads(&self) -> bool {
        self.tracking.as_ref().is_some_and(|tracking| match tracking.mode {
            TrackingMode::Reads => true,
            TrackingMode::OptIn => self.has_caching_hint,
            TrackingMode::OptOut => !self.has_caching_hint,
            TrackingMode::Broadcast => false,
        })
    }

    /// What it may send.
    pub fn limits(&self) -> Limits {
        let peer_memory_bytes = self.server.peer_memory_bytes.load(Ordering::Relaxed);
        self.config.limits(self.is_authenticated(), peer_memory_bytes)
    }

    /// Whether it may run any command.
    pub fn is_authenticated(&self) -> bool {
        self.has_authenticated || self.is_open
    }

    /// Whether it speaks RESP2 and has subscriptions. Few commands are allowed then, because the
    /// client could not tell their replies from messages.
    pub fn is_in_subscribed_mode(&self) -> bool {
        self.protocol == Protocol::Resp2 && self.subscriptions.iter().any(|names| !names.is_empty())
    }

    /// Leaves work for after the engine's lock is released; see [`Deferred`].
    pub fn defer<F: Future<Output = Outcome> + Send + 'static>(
        &mut self,
        work: impl FnOnce(Arc<Server>) -> F,
    ) {
        self.deferred = Some(Box::pin(work(Arc::clone(&self.server))));
    }

    /// Appends a reply to an output. What is long goes to the spooler if memory is short.
    #[inline]
    pub fn encode(&self, reply: Reply, output: &mut Output) {
        output.push_within(reply, self.protocol, &|bytes| self.spooler_for(bytes));
    }

    /// Where an output goes that holds `bytes`, if memory is short.
    pub fn spooler_for(&self, bytes: usize) -> Option<&Spooler> {
        let is_short = self.server.clients.buffers().is_short_for(Direction::Output, bytes);
        is_short.then_some(&self.server.spooler)
    }

    /// The memory held by the open transaction.
    pub fn queued_bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.memory_bytes())
    }

    /// Its part of what CLIENT LIST shows.
    pub fn activity(&self) -> Activity {
        Activity {
            db: self.db.index(),
            protocol: self.protocol,
            command: self.last_command,
            subscriptions: self.subscriptions.each_ref().map(BTreeSet::len),
            is_monitor: self.is_monitor,
            queued: self.queue.as_ref().map(|queue| queue.len()),
            watched: self.watched,
            tracking: self.tracking.as_ref().map(|tracking| tracking.redirect),
            is_spared: self.is_spared,
            leaves_keys_idle: self.leaves_keys_idle,
            ..Activity::default()
        }
    }

    /// Drops the open transaction and the watch. It needs no lock, so it works while a script runs.
    pub(super) fn discard(&mut self) {
        self.queue = None;
        self.watch_is_stale |= std::mem::take(&mut self.watched) > 0;
    }

    /// Whether [`Caller::release_stale_watch`] has work to do.
    pub fn has_stale_watch(&self) -> bool {
        self.watch_is_stale
    }

    /// Tells the engine of a watch that has ended.
    pub fn release_stale_watch(&mut self, txn: &mut Txn) {
        if std::mem::take(&mut self.watch_is_stale) {
            txn.unwatch(&self.watch);
        }
    }

    /// Ends its transaction, watch, subscriptions, tracking and monitoring.
    pub fn end_session(&mut self) {
        self.discard();
        self.set_tracking(None);
        for scope in Scope::ALL {
            for name in std::mem::take(&mut self.subscriptions[scope as usize]) {
                self.server.pubsub.unsubscribe(scope, &name, self.client.id);
            }
        }
        if std::mem::take(&mut self.is_monitor) {
            self.server.pubsub.set_monitor(&self.client, false);
        }
    }
}
