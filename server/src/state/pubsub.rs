//! Who listens to which channels, and who monitors.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use forebay_engine::glob;
use parking_lot::Mutex;

use super::{Client, Message};
use crate::tuning::SUBSCRIPTION_BYTES;

/// The three separate kinds of subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// SUBSCRIBE.
    Channel,
    /// PSUBSCRIBE.
    Pattern,
    /// SSUBSCRIBE.
    Shard,
}

impl Scope {
    /// All of them.
    pub const ALL: [Scope; 3] = [Scope::Channel, Scope::Pattern, Scope::Shard];
}

type Listeners = BTreeMap<u64, Arc<Client>>;

/// The registry of subscribers and monitors.
#[derive(Default)]
pub struct PubSub {
    scopes: Mutex<[HashMap<Bytes, Listeners>; 3]>,
    /// About how much memory the subscriptions take.
    heap_bytes: AtomicUsize,
    monitors: Mutex<Listeners>,
    is_monitored: AtomicBool,
}

fn subscription_bytes(name: &[u8]) -> usize {
    name.len() + SUBSCRIPTION_BYTES
}

impl PubSub {
    /// About how much memory all subscriptions would take, with new ones to these names.
    pub fn heap_bytes_with<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> usize {
        self.heap_bytes.load(Relaxed) + names.map(subscription_bytes).sum::<usize>()
    }

    /// Adds a subscription.
    pub fn subscribe(&self, scope: Scope, name: Bytes, client: &Arc<Client>) {
        let (names, bytes) = (&mut self.scopes.lock()[scope as usize], subscription_bytes(&name));
        if names.entry(name).or_default().insert(client.id, Arc::clone(client)).is_none() {
            self.heap_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Removes a subscription.
    pub fn unsubscribe(&self, scope: Scope, name: &[u8], client_id: u64) {
        let names = &mut self.scopes.lock()[scope as usize];
        if let Some(listeners) = names.get_mut(name) {
            if listeners.remove(&client_id).is_some() {
                self.heap_bytes.fetch_sub(subscription_bytes(name), Relaxed);
            }
            if listeners.is_empty() {
                names.remove(name);
            }
        }
    }

    /// Calls `send` for each subscription that a message on a plain or a shard channel reaches.
    pub fn address(
        &self,
        scope: Scope,
        channel: &[u8],
        payload: impl Fn() -> Bytes,
        mut send: impl FnMut(&Arc<Client>, Message),
    ) {
        let scopes = self.scopes.lock();
        let mut send_all = |listeners: &Listeners, message: Message| {
            listeners.values().for_each(|client| send(client, message.clone()));
        };
        if let Some((channel, listeners)) = scopes[scope as usize].get_key_value(channel) {
            let kind = if scope == Scope::Shard { "smessage" } else { "message" };
            send_all(listeners, Message::Published(kind, [channel.clone(), payload()].into()));
        }
        if scope == Scope::Channel {
            let patterns = scopes[Scope::Pattern as usize].iter();
            for (pattern, listeners) in
                patterns.filter(|(pattern, _)| glob::matches(pattern, channel))
            {
                let parts = [pattern.clone(), Bytes::copy_from_slice(channel), payload()];
                send_all(listeners, Message::Published("pmessage", parts.into()));
            }
        }
    }

    /// Shows `visit` each subscription.
    pub fn each_subscription(&self, mut visit: impl FnMut(Scope, &[u8], &Client)) {
        for (scope, names) in Scope::ALL.into_iter().zip(&*self.scopes.lock()) {
            names
                .iter()
                .for_each(|(name, all)| all.values().for_each(|client| visit(scope, name, client)));
        }
    }

    /// The names that have subscribers.
    pub fn names(&self, scope: Scope) -> Vec<Bytes> {
        self.scopes.lock()[scope as usize].keys().cloned().collect()
    }

    /// How many names have subscribers.
    pub fn name_count(&self, scope: Scope) -> usize {
        self.scopes.lock()[scope as usize].len()
    }

    /// How many subscribe to one name.
    pub fn subscriber_count(&self, scope: Scope, name: &[u8]) -> usize {
        self.scopes.lock()[scope as usize].get(name).map_or(0, Listeners::len)
    }

    /// Starts or stops showing every command to a client.
    pub fn set_monitor(&self, client: &Arc<Client>, monitors: bool) {
        let mut all = self.monitors.lock();
        if monitors {
            all.insert(client.id, Arc::clone(client));
        } else {
            all.remove(&client.id);
        }
        self.is_monitored.store(!all.is_empty(), Relaxed);
    }

    /// Whether anyone monitors. It is cheap enough to ask for every command.
    pub fn is_monitored(&self) -> bool {
        self.is_monitored.load(Relaxed)
    }

    /// The clients that monitor.
    pub fn monitors(&self) -> Vec<Arc<Client>> {
        self.monitors.lock().values().cloned().collect()
    }
}
