//! Makes room for the memory that is held beside the keys and the cache: a result that is being
//! built, the records fetched for it, and whatever the application has.
//!
//! That memory is measured by [`Options::memory_probe`](crate::Options::memory_probe), so nothing
//! has to report when it is freed. It is *announced* before it is allocated, since measuring would
//! come too late. The cache then shrinks at once. If keys must leave RAM too, the transaction is
//! undone and waits for that off the lock.

use super::{Logging, State, Store, Txn};
use crate::error::{Error, Result};
use crate::keyspace::Table;
use crate::tuning::memory::{FREED_BYTES_MAX, UNANNOUNCED_BYTES};
use crate::tuning::transaction::{KEY_NAME_DIVISOR, NAME_COPIES, NAME_DIVISOR};

/// What one try of a transaction has announced.
pub(super) struct WorkingMemory {
    /// How much more it may allocate before memory is measured again.
    credit_bytes: usize,
    /// What was held beside the data at its first measurement.
    first_foreign_bytes: Option<usize>,
}

impl Default for WorkingMemory {
    #[inline]
    fn default() -> Self {
        Self { credit_bytes: UNANNOUNCED_BYTES, first_foreign_bytes: None }
    }
}

impl State {
    /// What of `process_bytes` neither the keys nor the cache could give up. Large values on their
    /// way to disk are part of it, as far as they pass their share.
    pub fn foreign_bytes(&self, process_bytes: u64) -> usize {
        let cache = self.dataset.fetcher.cache.lock();
        let unwritten_bytes = cache.unwritten_bytes().min(self.memory.unwritten_share());
        let own_bytes = self.dataset.keyspace.heap_bytes() + cache.bytes() + unwritten_bytes;
        (process_bytes as usize).saturating_sub(own_bytes)
    }

    /// Whether values on their way to disk take more than their share.
    pub fn holds_large_values(&self) -> bool {
        self.dataset.fetcher.cache.lock().unwritten_bytes() > self.memory.unwritten_share()
    }

    /// Leaves `bytes` free beside what is held now, and returns that. The cache shrinks at once,
    /// and the keys follow while [`State::lacks_room`].
    pub fn expect_memory(&mut self, bytes: usize) -> Option<usize> {
        let foreign_bytes = self.foreign_bytes(self.options.memory_probe?());
        self.memory.expect_foreign(foreign_bytes + bytes);
        self.fit_cache();
        if let Some(release) = self.options.memory_release {
            release((self.options.memory_bytes + FREED_BYTES_MAX).saturating_sub(bytes as u64));
        }
        Some(foreign_bytes)
    }

    /// The last resort for `bytes` that have been announced.
    pub fn repack_if_squeezed(&mut self, bytes: usize) {
        if self.memory.take_repacking(self.dataset.keyspace.heap_bytes()) {
            self.dataset.keyspace.tables.iter_mut().for_each(Table::repack);
            self.expect_memory(bytes);
        }
    }
}

impl Store<'_> {
    /// Comes before about `bytes` are allocated. It may ask for a retry.
    #[inline]
    pub(crate) fn announce_memory(&mut self, bytes: usize) -> Result<()> {
        match self.working.credit_bytes.checked_sub(bytes) {
            Some(left) => self.working.credit_bytes = left,
            None => self.make_room_for(bytes)?,
        }
        Ok(())
    }

    #[cold]
    fn make_room_for(&mut self, bytes: usize) -> Result<()> {
        self.working.credit_bytes = 0;
        if self.retry.memory.is_wanted() {
            return Err(Error::Retry);
        }
        if let Some(foreign_bytes) = self.state.expect_memory(bytes + UNANNOUNCED_BYTES) {
            let first_bytes = *self.working.first_foreign_bytes.get_or_insert(foreign_bytes);
            let held_bytes = foreign_bytes.saturating_sub(first_bytes);
            let lacks_room = self.state.lacks_room();
            // Those who need much wait even if there is room, so that they can take turns.
            if (lacks_room || self.state.memory.is_much(held_bytes + bytes))
                && !self.retry.memory.has_waited_for(held_bytes + bytes)
                && self.may_wait_for_memory()
            {
                // What has grown so far may go on growing.
                self.retry.memory.want(2 * held_bytes + bytes + UNANNOUNCED_BYTES);
                return Err(Error::Retry);
            } else if lacks_room || self.state.is_short_of_memory() {
                self.relieve(None)?;
            }
        }
        self.working.credit_bytes = UNANNOUNCED_BYTES;
        Ok(())
    }

    /// Comes before the name of a key, a field or a member is used for the first time. A name never
    /// goes to the value log, and is copied several times on its way to a chunk.
    #[inline]
    pub(crate) fn admit_name(&mut self, name: &[u8]) -> Result<()> {
        if name.len() * NAME_COPIES > UNANNOUNCED_BYTES {
            self.admit_long_name(name)
        } else {
            Ok(())
        }
    }

    pub(super) fn name_bytes_max(&self) -> usize {
        (self.state.held_bytes_max() / NAME_DIVISOR) as usize
    }

    /// The same for a key. Its limit is lower, since each database keeps in RAM the key that expires next.
    #[inline]
    pub(super) fn admit_key_name(&mut self, name: &[u8]) -> Result<()> {
        self.check_name("key", name, self.name_bytes_max() / KEY_NAME_DIVISOR)?;
        self.admit_name(name)
    }

    #[cold]
    fn admit_long_name(&mut self, name: &[u8]) -> Result<()> {
        self.check_name("field or member", name, self.name_bytes_max())?;
        self.announce_memory(name.len() * NAME_COPIES)
    }

    #[inline]
    fn check_name(&self, owner: &str, name: &[u8], limit_bytes: usize) -> Result<()> {
        // An import takes what another server has held.
        if name.len() > limit_bytes && self.state.logging() == Logging::All {
            return Err(Error::invalid(format!(
                "the name of a {owner} may have at most {limit_bytes} bytes with this memory budget"
            )));
        }
        Ok(())
    }

    fn may_wait_for_memory(&self) -> bool {
        self.may_retry() && !self.retry.is_prefetch()
    }
}

impl Txn<'_> {
    /// Replaces [`Options::reply_bytes`](crate::Options::reply_bytes) for the operations that
    /// follow, for an application that accounts for their results itself. `None` ends that.
    #[inline]
    pub fn limit_replies(&mut self, bytes: Option<u64>) {
        self.store.reply_bytes = bytes;
    }

    /// Has the engine make room for about `bytes` that the application is about to allocate. It
    /// may fail with [`Error::Retry`], and does nothing without
    /// [`Options::memory_probe`](crate::Options::memory_probe).
    #[inline]
    pub fn announce_memory(&mut self, bytes: usize) -> Result<()> {
        self.store.announce_memory(bytes).inspect_err(|_| self.misses += 1)
    }

    /// Like [`Txn::announce_memory`], but takes only from the cache, and says whether that was
    /// enough.
    pub fn try_announce_memory(&mut self, bytes: usize) -> bool {
        let state = &mut *self.store.state;
        state.expect_memory(bytes);
        !state.lacks_room() && !state.memory.is_squeezed()
    }

    /// Has the transaction run again once there is room for `bytes`. Return the error.
    pub fn retry_with_memory(&mut self, bytes: usize) -> Error {
        self.store.retry.memory.want(bytes);
        Error::Retry
    }
}
