//! When keys were last used. None of it is stored, and a time that is not known counts as late.
//!
//! A key in RAM has its time beside its slot. Keys that leave RAM share a fixed number of times, each
//! the latest of all that hash to it.

use super::Txn;
use crate::error::Result;
use crate::keyspace::Db;
use crate::tuning::memory::SHARED_ACCESS_TIMES;

/// Times in Unix seconds.
#[derive(Default)]
pub(crate) struct Accesses {
    /// Any key may have been used until then: before a start, or on another node.
    known_since_s: u32,
    /// Empty until a key leaves RAM.
    evicted: Vec<u32>,
}

#[inline]
pub(super) fn seconds(time_ms: u64) -> u32 {
    (time_ms / 1000) as u32
}

fn share_of(key: &[u8]) -> usize {
    crc32c::crc32c(key) as usize % SHARED_ACCESS_TIMES
}

impl Accesses {
    pub fn forget_before(&mut self, now_ms: u64) {
        self.known_since_s = seconds(now_ms);
    }

    pub(super) fn note_eviction(&mut self, key: &[u8], accessed_s: u32) {
        self.evicted.resize(SHARED_ACCESS_TIMES, 0);
        let shared = &mut self.evicted[share_of(key)];
        *shared = accessed_s.max(*shared);
    }

    pub(super) fn of_evicted(&self, key: &[u8]) -> u32 {
        self.evicted.get(share_of(key)).copied().unwrap_or(0)
    }
}

/// How many lookups of a transaction have found their key, and how many have not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lookups {
    /// Those that have.
    pub hits: u64,
    /// The others.
    pub misses: u64,
}

impl Txn<'_> {
    /// Says whether the operations that follow count as a use of their keys, as they do at first.
    /// Returns what was set before.
    #[inline]
    pub fn count_as_use(&mut self, counts: bool) -> bool {
        std::mem::replace(&mut self.store.counts_as_use, counts)
    }

    /// For how many seconds a key has not been used. It may be one too low, and more for a key that
    /// has been on disk or was last used before the engine began to serve. It is never too high.
    pub fn idle_seconds(&mut self, db: Db, key: &[u8]) -> Result<Option<u64>> {
        let counted = self.count_as_use(false);
        let idle = self.operation(|store| {
            Ok(store.peek(db.into(), key)?.map(|handle| {
                let own_s = store.keyspace().table(handle.place.table).accessed(handle.place.slot);
                let accessed_s = own_s.max(store.state.dataset.accesses.known_since_s);
                if store.state.follows {
                    // It may be in use at the source.
                    return 0;
                }
                // The use may have come at the very end of its second.
                seconds(store.now_ms).saturating_sub(accessed_s).saturating_sub(1).into()
            }))
        });
        self.count_as_use(counted);
        idle
    }

    /// The lookups of keys so far.
    #[inline]
    pub fn lookups(&self) -> Lookups {
        self.store.lookups
    }
}
