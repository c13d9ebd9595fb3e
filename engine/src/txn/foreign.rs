//! Makes room for the memory that the application holds beside the engine's data.

use super::{State, Txn};

impl State {
    /// What of `process_bytes` neither the keys nor the cache could give up. Large values on their
    /// way to disk are part of it, as far as they pass their share.
    pub fn foreign_bytes(&self, process_bytes: u64) -> usize {
        let cache = self.dataset.fetcher.cache.lock();
        let unwritten_bytes = cache.unwritten_bytes().min(self.memory.unwritten_share());
        let own_bytes = self.dataset.keyspace.heap_bytes() + cache.bytes() + unwritten_bytes;
        (process_bytes as usize).saturating_sub(own_bytes)
    }
}

impl Txn<'_> {
    /// Replaces [`Options::reply_bytes`](crate::Options::reply_bytes) for the operations that
    /// follow, for an application that accounts for their results itself. `None` ends that.
    #[inline]
    pub fn limit_replies(&mut self, bytes: Option<u64>) {
        self.store.reply_bytes = bytes;
    }

    /// Calls [`Options::memory_probe`](crate::Options::memory_probe) now, for an application that
    /// is about to use much memory. The cache shrinks at once. Returns how much the keys must still
    /// give up, which they do a step at the end of each batch. This is not undone.
    pub fn fit_memory(&mut self) -> u64 {
        let state = &mut *self.store.state;
        let Some(probe) = state.options.memory_probe else { return 0 };
        state.memory.raise_foreign(state.foreign_bytes(probe()));
        let resident_bytes = state.dataset.keyspace.heap_bytes();
        if let Some(limit) = state.memory.resize_cache(resident_bytes) {
            state.dataset.fetcher.cache.lock().set_limit(limit);
        }
        resident_bytes.saturating_sub(state.memory.keyspace_share()) as u64
    }
}
