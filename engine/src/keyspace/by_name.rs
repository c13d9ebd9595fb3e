//! Finds a table's slots by the names in them. It is in shards, so growing moves little at once.

use hashbrown::HashTable;
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::pages::Pages;

const SHARDS: usize = 256;
/// A smaller table stays in the processor's cache by itself.
const WARMED_LEN_MIN: usize = 4096;
const WARMED_MAX: usize = 32;

type Warmed<T> = SmallVec<[T; WARMED_MAX]>;

pub(super) struct ByName {
    shards: Vec<HashTable<u32>>,
    hasher: SipHasher13,
    len: usize,
}

/// Bits that the hash table itself does not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

/// Reads the first `lines` cache lines of some keys.
fn warm_slots(pages: &Pages, slots: &[u32], lines: usize) {
    for slots in slots.chunks(WARMED_MAX) {
        let keys: Warmed<_> = slots.iter().map(|&slot| pages.slot(slot).first_bytes()).collect();
        let bytes = keys.iter().flat_map(|bytes| bytes.iter().step_by(64).take(lines));
        std::hint::black_box(bytes.fold(0, |all, byte| all ^ byte));
    }
}

impl ByName {
    pub fn new(hash_keys: (u64, u64)) -> Self {
        let hasher = SipHasher13::new_with_keys(hash_keys.0, hash_keys.1);
        Self { shards: Vec::new(), hasher, len: 0 }
    }

    #[inline]
    pub fn find(&self, pages: &Pages, key: &[u8]) -> Option<u32> {
        if self.len == 0 {
            return None;
        }
        let hash = self.hasher.hash(key);
        self.shards[shard_of(hash)].find(hash, |&slot| pages.slot(slot).key() == key).copied()
    }

    /// Brings what finding `keys` will touch into the processor's cache. A search is a chain of
    /// misses; taken a link at a time for all keys, they overlap.
    pub fn warm<'k>(&self, pages: &Pages, keys: impl Iterator<Item = &'k [u8]>) {
        if self.len < WARMED_LEN_MIN {
            return;
        }
        let hashes: Warmed<_> = keys.map(|key| self.hasher.hash(key)).collect();
        let candidate = |&hash| self.shards[shard_of(hash)].iter_hash(hash).next().copied();
        let slots: Warmed<_> = hashes.iter().filter_map(candidate).collect();
        warm_slots(pages, &slots, 4);
    }

    /// Adds a slot that has been filled.
    pub fn insert(&mut self, pages: &Pages, slot: u32) {
        let rehash = |&slot: &u32| self.hasher.hash(pages.slot(slot).key());
        let hash = rehash(&slot);
        self.shards.resize_with(SHARDS, HashTable::new);
        self.len += 1;
        let shard = &mut self.shards[shard_of(hash)];
        if shard.len() == shard.capacity() && self.len >= WARMED_LEN_MIN {
            // Growing hashes each key again, and would wait for the memory of one after another.
            warm_slots(pages, &Vec::from_iter(shard.iter().copied()), 1);
        }
        shard.insert_unique(hash, slot, rehash);
    }

    /// Removes a slot that held `key`.
    pub fn remove(&mut self, pages: &Pages, slot: u32, key: &[u8]) {
        let hash = self.hasher.hash(key);
        let shard = &mut self.shards[shard_of(hash)];
        if let Ok(entry) = shard.find_entry(hash, |&found| found == slot) {
            entry.remove();
            self.len -= 1;
        }
        if shard.capacity() > 4 * shard.len().max(8) {
            shard.shrink_to_fit(|&slot| self.hasher.hash(pages.slot(slot).key()));
        }
    }
}
