//! The records that are in RAM.
//!
//! A record that has an address but is not in its file yet is never evicted. The others are in
//! two LRU lists, so that a fast producer cannot push out what was read ahead for a consumer.

use std::collections::VecDeque;

use bytes::Bytes;
use foldhash::fast::FixedState;
use lru::LruCache;

use crate::segment::RecordId;
use crate::tuning::read::{WINDOW_BYTES_MAX, WINDOW_BYTES_MIN};

/// What an entry costs beside its bytes, with its part of a hash table that is being doubled.
const ENTRY_BYTES: usize = 256;

struct Cached {
    bytes: Bytes,
    /// Read ahead, and not asked for yet.
    speculative: bool,
}

struct Lru {
    records: LruCache<RecordId, Cached, FixedState>,
    bytes: usize,
}

impl Lru {
    fn new() -> Self {
        Self { records: LruCache::unbounded_with_hasher(FixedState::default()), bytes: 0 }
    }

    fn put(&mut self, id: RecordId, cached: Cached) {
        self.bytes += cached.bytes.len() + ENTRY_BYTES;
        let replaced = self.records.put(id, cached);
        self.uncount(replaced);
    }

    fn uncount(&mut self, removed: Option<Cached>) -> Option<Cached> {
        removed.inspect(|cached| self.bytes -= cached.bytes.len() + ENTRY_BYTES)
    }
}

struct Unwritten {
    id: RecordId,
    bytes: Bytes,
    keep: bool,
}

pub(crate) struct Cache {
    /// Those of the hot head and of the cold head, each in the order of their addresses.
    unwritten: [VecDeque<Unwritten>; 2],
    unwritten_bytes: usize,
    written: Lru,
    fetched: Lru,
    limit_bytes: usize,
    /// How far one consumer may read ahead. It shrinks when that work is wasted, which happens
    /// when many queues are drained at once.
    window_bytes: usize,
    pub hits: u64,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            unwritten: Default::default(),
            unwritten_bytes: 0,
            written: Lru::new(),
            fetched: Lru::new(),
            limit_bytes: 0,
            window_bytes: WINDOW_BYTES_MAX,
            hits: 0,
        }
    }

    pub fn bytes(&self) -> usize {
        self.written.bytes + self.fetched.bytes
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    pub fn window_bytes(&self) -> usize {
        self.window_bytes.min(self.limit_bytes / 3)
    }

    pub fn set_limit(&mut self, bytes: usize) {
        self.limit_bytes = bytes;
        self.evict();
    }

    fn find_unwritten(&mut self, id: RecordId) -> Option<&mut Unwritten> {
        let queue = &mut self.unwritten[usize::from(id.0.is_cold())];
        let index = queue.binary_search_by_key(&id, |record| record.id).ok()?;
        queue.get_mut(index)
    }

    pub fn get(&mut self, id: RecordId) -> Option<Bytes> {
        let bytes = if let Some(cached) = self.fetched.records.get_mut(&id) {
            if std::mem::take(&mut cached.speculative) {
                self.window_bytes =
                    (self.window_bytes + cached.bytes.len() / 16).min(WINDOW_BYTES_MAX);
            }
            cached.bytes.clone()
        } else if let Some(cached) = self.written.records.get(&id) {
            cached.bytes.clone()
        } else {
            self.find_unwritten(id)?.bytes.clone()
        };
        self.hits += 1;
        Some(bytes)
    }

    pub fn contains(&mut self, id: RecordId) -> bool {
        self.fetched.records.contains(&id)
            || self.written.records.contains(&id)
            || self.find_unwritten(id).is_some()
    }

    pub fn add_unwritten(&mut self, id: RecordId, bytes: Bytes) {
        self.unwritten_bytes += bytes.len();
        // A chunk goes to the cold head in order to leave RAM.
        let keep = !id.0.is_cold();
        self.unwritten[usize::from(id.0.is_cold())].push_back(Unwritten { id, bytes, keep });
    }

    /// Notes that a head's records up to `last` can be read from their files.
    pub fn mark_written(&mut self, last: RecordId) {
        let head = usize::from(last.0.is_cold());
        while let Some(record) = self.unwritten[head].pop_front_if(|record| record.id <= last) {
            self.unwritten_bytes -= record.bytes.len();
            if record.keep {
                self.written.put(record.id, Cached { bytes: record.bytes, speculative: false });
            }
        }
        self.evict();
    }

    /// Drops the hot head's unwritten records from `first` on, whose addresses will be used again.
    pub fn withdraw(&mut self, first: RecordId) {
        while let Some(record) = self.unwritten[0].pop_back_if(|record| record.id >= first) {
            self.unwritten_bytes -= record.bytes.len();
        }
    }

    pub fn add_fetched(&mut self, id: RecordId, bytes: Bytes, speculative: bool) {
        self.fetched.put(id, Cached { bytes, speculative });
        self.evict();
    }

    /// Drops a dead record. One that is unwritten stays until then, for snapshots.
    pub fn forget(&mut self, id: RecordId) {
        for lru in [&mut self.fetched, &mut self.written] {
            let removed = lru.records.pop(&id);
            if lru.uncount(removed).is_some() {
                return;
            }
        }
        if let Some(record) = self.find_unwritten(id) {
            record.keep = false;
        }
    }

    fn evict(&mut self) {
        while self.bytes() > self.limit_bytes {
            let lru = match self.written.bytes > self.limit_bytes / 4 {
                true => &mut self.written,
                false => &mut self.fetched,
            };
            let oldest = lru.records.pop_lru().map(|(_, cached)| cached);
            if let Some(Cached { bytes, speculative: true }) = lru.uncount(oldest) {
                let narrower = self.window_bytes().saturating_sub(bytes.len() / 4);
                self.window_bytes = narrower.max(WINDOW_BYTES_MIN);
            }
        }
    }
}
