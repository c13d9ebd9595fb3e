//! Turns the changes that the engine reports into keyspace notifications and into news for clients
//! that cache. The engine has a feed only while either is in use.
//!
//! A feed keeps what the running transaction has done, so that a rollback takes it back. Each command
//! ends by giving its changes their names. At the commit all is sent, to leave once it is durable.

mod naming;

use std::sync::{Arc, Weak};

use bytes::Bytes;
use forebay_engine::batch::{Change, Observer, Ticket};
use forebay_engine::{Db, Txn};

pub use naming::{Event, Named};

use super::{Outbox, Scope, Server, Signals};
use crate::config::{Config, EventClasses};
use crate::log::Throttle;
use crate::tuning::INVALIDATED_KEYS_MAX;

/// What a timer does to a list: it returns jobs, or sends them to a dead-letter key.
const READY: Event = Event::new(EventClasses::LIST, "qready");

struct Entry {
    db: Db,
    key: Bytes,
    what: What,
}

#[derive(Clone, Copy, PartialEq)]
enum What {
    /// As the engine has reported it.
    Unnamed(Change),
    /// To be published.
    Event(&'static str),
    /// To be told to those who cache the key, with the client that has changed it.
    Changed(Option<u64>),
    /// The same for all keys.
    Flushed,
    /// Stands for what there was no room for.
    Lost,
}

impl Entry {
    fn bytes(&self) -> usize {
        2 * size_of::<Entry>() + self.key.len()
    }
}

/// The engine's observer, with what the running transaction has done so far.
pub struct Feed {
    server: Weak<Server>,
    config: Arc<Config>,
    config_version: u64,
    is_tracking: bool,
    entries: Vec<Entry>,
    bytes: usize,
    /// The client whose command is running.
    author: Option<u64>,
}

/// A point in a transaction, after which a command has made its changes.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Mark {
    /// The present.
    #[inline]
    pub fn new(txn: &mut Txn) -> Mark {
        Mark(txn.observer::<Feed>().map_or(0, |feed| feed.entries.len()))
    }

    /// The same, at the start of a client's command.
    #[inline]
    pub fn for_client(txn: &mut Txn, id: u64) -> Mark {
        txn.observer::<Feed>().into_iter().for_each(|feed| feed.author = Some(id));
        Mark::new(txn)
    }

    /// Gives the changes since then their events, in this order, as far as those keys have changed.
    #[inline]
    pub fn name(self, txn: &mut Txn, events: &[Named]) {
        txn.observer::<Feed>().into_iter().for_each(|feed| feed.settle(self.0, events, None));
    }

    /// Gives one event to each key that has changed since then and has none yet.
    #[inline]
    pub fn name_rest(self, txn: &mut Txn, event: Option<Event>) {
        txn.observer::<Feed>().into_iter().for_each(|feed| feed.settle(self.0, &[], event));
    }

    /// Reports none of the changes since then.
    pub fn discard(self, txn: &mut Txn) {
        txn.observer::<Feed>().into_iter().for_each(|feed| feed.roll_back(self.0));
    }
}

impl Feed {
    /// Gives the engine a feed if the server needs one, with the present settings.
    pub fn review(txn: &mut Txn, server: &Arc<Server>) {
        let config_version = server.config_version();
        let (config, is_tracking) = (server.config(), server.tracking.is_used());
        match txn.observer::<Feed>().filter(|feed| feed.server.as_ptr() == Arc::as_ptr(server)) {
            Some(feed) => (feed.config, feed.is_tracking) = (config, is_tracking),
            None if is_tracking || !config.notifications.published().is_empty() => {
                let (server, entries) = (Arc::downgrade(server), Vec::new());
                txn.set_observer(Box::new(Feed {
                    server,
                    config,
                    config_version,
                    is_tracking,
                    entries,
                    bytes: 0,
                    author: None,
                }));
            }
            None => {}
        }
    }

    /// Whether anything is published about the keys of this class.
    pub fn publishes(txn: &mut Txn, class: EventClasses) -> bool {
        txn.observer::<Feed>().is_some_and(|feed| feed.classes().intersects(class))
    }

    /// Has a key count as changed, for a command whose event comes even if it has left the key as it was.
    pub fn touch(txn: &mut Txn, db: Db, key: &[u8]) {
        txn.observer::<Feed>().into_iter().for_each(|feed| feed.note(db, key, Change::Modified));
    }

    fn classes(&self) -> EventClasses {
        self.config.notifications.published()
    }

    fn push(&mut self, db: Db, key: Bytes, what: What) {
        let has_room = self.bytes <= self.config.client_buffer_bytes() / 2;
        if has_room || self.entries.last().is_none_or(|last| last.what != What::Lost) {
            let entry = if has_room {
                Entry { db, key, what }
            } else {
                Entry { db, key: Bytes::new(), what: What::Lost }
            };
            self.bytes += entry.bytes();
            self.entries.push(entry);
        }
    }

    fn take_from(&mut self, position: usize) -> Vec<Entry> {
        let taken = self.entries.split_off(position.min(self.entries.len()));
        self.bytes -= taken.iter().map(Entry::bytes).sum::<usize>();
        taken
    }

    fn send(&mut self, server: &Server, ticket: Ticket) {
        let entries = std::mem::take(&mut self.entries);
        self.bytes = 0;
        if !self.try_send(entries, server, ticket) {
            let mut outbox = Outbox::new();
            server.tracking.invalidate_all(&server.clients, &mut outbox);
            server.deliver(&mut outbox, &self.config, ticket);
            self.close_subscribers(server);
        }
    }

    /// Says whether all was sent. No recipient can read a message before the commit is durable, so the
    /// messages of all recipients together must fit in memory.
    fn try_send(&self, entries: Vec<Entry>, server: &Server, ticket: Ticket) -> bool {
        let (mut outbox, mut changed, mut is_flushed) = (Outbox::new(), Vec::new(), false);
        let mut sent_bytes = 0;
        let mut deliver = |outbox: &mut Outbox| {
            sent_bytes += outbox.iter().map(|(_, message)| message.bytes()).sum::<usize>();
            server.deliver(outbox, &self.config, ticket);
            sent_bytes <= 2 * self.config.client_buffer_bytes()
        };
        for Entry { db, key, what } in entries {
            match what {
                What::Event(name) => self.publish(server, db, &key, name, &mut outbox),
                What::Changed(author) => changed.push((key, author)),
                What::Flushed if std::mem::replace(&mut is_flushed, true) => {}
                What::Flushed => server.tracking.invalidate_all(&server.clients, &mut outbox),
                What::Lost => return false,
                What::Unnamed(_) => {}
            }
            if !outbox.is_empty() && !deliver(&mut outbox) {
                return false;
            }
        }
        changed.chunks(INVALIDATED_KEYS_MAX).all(|changed| {
            server.tracking.invalidate(changed, &server.clients, &mut outbox);
            deliver(&mut outbox)
        })
    }

    fn publish(
        &self,
        server: &Server,
        db: Db,
        key: &Bytes,
        event: &'static str,
        outbox: &mut Outbox,
    ) {
        let (settings, event) = (self.config.notifications, &Bytes::from(event));
        for (is_on, kind, subject, payload) in
            [(settings.by_key, "space", key, event), (settings.by_event, "event", event, key)]
        {
            if is_on {
                let channel =
                    [format!("__key{kind}@{}__:", db.index()).as_bytes(), subject].concat();
                let send = |client: &_, message| outbox.push((Arc::clone(client), message));
                server.pubsub.address(Scope::Channel, &channel, || payload.clone(), send);
            }
        }
    }

    /// Those who would miss events are closed, as they are when they fall behind.
    fn close_subscribers(&self, server: &Server) {
        static WARNED: Throttle = Throttle::new();
        const START: &[u8] = b"__key";
        if self.classes().is_empty() {
            return;
        }
        let has_wildcard =
            |name: &[u8]| name.iter().take(START.len()).any(|it| b"*?[".contains(it));
        server.pubsub.each_subscription(|scope, name, client| {
            let may_get_events = match scope {
                Scope::Channel => name.starts_with(START),
                Scope::Pattern => name.starts_with(START) || has_wildcard(name),
                Scope::Shard => false,
            };
            if may_get_events {
                client.signal(Signals::KILL);
                if WARNED.allows() {
                    tracing::warn!(
                        "closing subscribers, since a transaction has more events than fit in memory"
                    );
                }
            }
        });
    }
}

impl Observer for Feed {
    fn note(&mut self, db: Db, key: &[u8], change: Change) {
        let classes = self.classes();
        let is_wanted = match change {
            Change::Missed => classes.contains(EventClasses::MISSED),
            Change::Expired => true,
            _ => {
                self.is_tracking
                    || !(classes - EventClasses::EXPIRED - EventClasses::EVICTED).is_empty()
            }
        };
        let is_repeat =
            |last: &Entry| (last.db, last.what) == (db, What::Unnamed(change)) && last.key == key;
        if is_wanted && !self.entries.last().is_some_and(is_repeat) {
            self.push(db, Bytes::copy_from_slice(key), What::Unnamed(change));
        }
    }

    fn position(&self) -> usize {
        self.entries.len()
    }

    fn roll_back(&mut self, position: usize) {
        self.take_from(position);
    }

    fn commit(&mut self, ticket: Ticket) -> bool {
        let Some(server) = self.server.upgrade() else { return false };
        self.author = None;
        if !self.entries.is_empty() {
            self.settle(0, &[], Some(READY));
            self.send(&server, ticket);
        }
        self.is_tracking = server.tracking.is_used();
        if self.config_version != server.config_version() {
            (self.config_version, self.config) = (server.config_version(), server.config());
        }
        self.is_tracking || !self.classes().is_empty()
    }
}
