//! Which clients cache which keys, so that they can be told when those change.
//!
//! As in Redis, a key is remembered by its name in any database, and forgotten once it has been
//! reported. The table is bounded: a key that gives way is reported as if it had changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Client, Clients, Message, Outbox};
use crate::config::Config;
use crate::tuning::{TRACKED_KEY_BYTES, TRACKED_READER_BYTES, TRACKING_DIVISOR};

/// Which keys a client is told of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TrackingMode {
    /// All that it reads.
    #[default]
    Reads,
    /// Those that it reads after CLIENT CACHING YES.
    OptIn,
    /// Those that it does not read after CLIENT CACHING NO.
    OptOut,
    /// All that start with one of its prefixes.
    Broadcast,
}

/// What a client has asked for with CLIENT TRACKING.
#[derive(Debug, Clone, Default)]
pub struct TrackingOptions {
    /// Which keys.
    pub mode: TrackingMode,
    /// The connection that is told in its place.
    pub redirect: Option<u64>,
    /// Whether its own writes are left out.
    pub skips_own: bool,
    /// For [`TrackingMode::Broadcast`].
    pub prefixes: BTreeSet<Bytes>,
}

impl TrackingOptions {
    /// About how much memory its prefixes take.
    pub fn bytes(&self) -> usize {
        self.prefixes.iter().map(|prefix| prefix.len() + TRACKED_KEY_BYTES).sum()
    }
}

struct Tracker {
    client: Arc<Client>,
    options: TrackingOptions,
}

struct Table {
    trackers: BTreeMap<u64, Tracker>,
    /// The IDs of each key's readers. Those that have left stay until the key goes.
    keys: LruCache<Bytes, SmallVec<[u64; 2]>, std::hash::RandomState>,
    readers: usize,
    bytes: usize,
    /// The IDs of each prefix's listeners.
    prefixes: HashMap<Bytes, BTreeSet<u64>>,
    prefix_bytes: usize,
}

/// The registry.
pub struct Tracking {
    table: Mutex<Table>,
    is_used: AtomicBool,
}

/// For INFO.
#[allow(missing_docs, reason = "they are counts of what they name")]
pub struct TrackingCounts {
    pub clients: usize,
    pub keys: usize,
    pub readers: usize,
    pub prefixes: usize,
}

impl Default for Tracking {
    fn default() -> Tracking {
        let keys = LruCache::unbounded_with_hasher(Default::default());
        let table = Table {
            trackers: BTreeMap::new(),
            keys,
            readers: 0,
            bytes: 0,
            prefixes: HashMap::new(),
            prefix_bytes: 0,
        };
        Tracking { table: Mutex::new(table), is_used: false.into() }
    }
}

impl Tracking {
    /// Whether any client is tracked.
    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Starts to track a client, changes how, or with `None` stops.
    pub fn set(&self, client: &Arc<Client>, options: Option<&TrackingOptions>) {
        let mut table = self.table.lock();
        let old = table.trackers.remove(&client.id).map(|old| old.options).unwrap_or_default();
        table.prefix_bytes =
            table.prefix_bytes - old.bytes() + options.map_or(0, TrackingOptions::bytes);
        for prefix in old.prefixes {
            if table
                .prefixes
                .get_mut(&prefix)
                .is_some_and(|ids| ids.remove(&client.id) && ids.is_empty())
            {
                table.prefixes.remove(&prefix);
            }
        }
        if let Some(options) = options.cloned() {
            for prefix in &options.prefixes {
                table.prefixes.entry(prefix.clone()).or_default().insert(client.id);
            }
            table.trackers.insert(client.id, Tracker { client: Arc::clone(client), options });
        }
        if table.trackers.is_empty() {
            table.forget_keys();
        }
        self.is_used.store(!table.trackers.is_empty(), Relaxed);
    }

    /// What the prefixes of all clients take.
    pub fn prefix_bytes(&self) -> usize {
        self.table.lock().prefix_bytes
    }

    /// Notes that a client has read a key.
    pub fn remember(&self, key: &[u8], reader: u64) {
        let table = &mut *self.table.lock();
        if !table.keys.contains(key) {
            table.keys.put(Bytes::copy_from_slice(key), SmallVec::new());
            table.bytes += key.len() + TRACKED_KEY_BYTES;
        }
        if let Some(readers) = table.keys.get_mut(key).filter(|readers| !readers.contains(&reader))
        {
            readers.push(reader);
            table.readers += 1;
            table.bytes += TRACKED_READER_BYTES;
        }
    }

    /// Forgets the key that was read longest ago if the table is past its limits, and says whether it was.
    pub(super) fn shrink(&self, config: &Config, clients: &Clients, outbox: &mut Outbox) -> bool {
        let mut table = self.table.lock();
        let is_over = (1..table.keys.len()).contains(&config.tracked_keys_max)
            || table.bytes as u64 > config.memory_budget() / TRACKING_DIVISOR;
        let oldest = table.keys.peek_lru().filter(|_| is_over).map(|(key, _)| key.clone());
        oldest.map(|key| table.tell_readers(&key, None, clients, outbox)).is_some()
    }

    /// Tells those who track them of keys that have changed, each with the client that changed it.
    pub fn invalidate(
        &self,
        changed: &[(Bytes, Option<u64>)],
        clients: &Clients,
        outbox: &mut Outbox,
    ) {
        let mut table = self.table.lock();
        for (key, author) in changed {
            table.tell_readers(key, *author, clients, outbox);
        }
        for (prefix, listeners) in &table.prefixes {
            let matching =
                Vec::from_iter(changed.iter().filter(|(key, _)| key.starts_with(prefix)));
            for tracker in listeners
                .iter()
                .filter(|_| !matching.is_empty())
                .filter_map(|id| table.trackers.get(id))
            {
                let keys = matching.iter().filter(|(_, author)| tracker.wants(*author));
                let keys = BTreeSet::from_iter(keys.map(|(key, _)| key.clone()));
                if !keys.is_empty() {
                    tracker.tell(Some(keys.into_iter().collect()), clients, outbox);
                }
            }
        }
    }

    /// Tells one reader not to keep what it has just read of a key.
    pub fn invalidate_for(&self, key: &[u8], reader: u64, clients: &Clients, outbox: &mut Outbox) {
        if let Some(tracker) = self.table.lock().trackers.get(&reader) {
            tracker.tell(Some([Bytes::copy_from_slice(key)].into()), clients, outbox);
        }
    }

    /// Tells every client that any key may have changed.
    pub fn invalidate_all(&self, clients: &Clients, outbox: &mut Outbox) {
        let mut table = self.table.lock();
        table.trackers.values().for_each(|tracker| tracker.tell(None, clients, outbox));
        table.forget_keys();
    }

    /// How much is tracked.
    pub fn counts(&self) -> TrackingCounts {
        let Table { trackers, keys, readers, prefixes, .. } = &*self.table.lock();
        TrackingCounts {
            clients: trackers.len(),
            keys: keys.len(),
            readers: *readers,
            prefixes: prefixes.len(),
        }
    }
}

impl Table {
    fn forget_keys(&mut self) {
        (self.keys, self.readers, self.bytes) =
            (LruCache::unbounded_with_hasher(Default::default()), 0, 0);
    }

    fn tell_readers(
        &mut self,
        key: &Bytes,
        author: Option<u64>,
        clients: &Clients,
        outbox: &mut Outbox,
    ) {
        let Some(readers) = self.keys.pop(key) else { return };
        self.readers -= readers.len();
        self.bytes -= key.len() + TRACKED_KEY_BYTES + readers.len() * TRACKED_READER_BYTES;
        let keys: Arc<[Bytes]> = [key.clone()].into();
        (readers.iter().filter_map(|id| self.trackers.get(id)))
            .filter(|tracker| {
                tracker.options.mode != TrackingMode::Broadcast && tracker.wants(author)
            })
            .for_each(|tracker| tracker.tell(Some(Arc::clone(&keys)), clients, outbox));
    }
}

impl Tracker {
    fn wants(&self, author: Option<u64>) -> bool {
        !self.options.skips_own || author != Some(self.client.id)
    }

    fn tell(&self, keys: Option<Arc<[Bytes]>>, clients: &Clients, outbox: &mut Outbox) {
        let own = || Arc::clone(&self.client);
        outbox.push(match self.options.redirect.map(|id| (id, clients.get(id))) {
            None => (own(), Message::Invalidated { keys, is_redirected: false }),
            Some((_, Some(other))) => (other, Message::Invalidated { keys, is_redirected: true }),
            Some((id, None)) => (own(), Message::RedirectBroken(id)),
        });
    }
}
