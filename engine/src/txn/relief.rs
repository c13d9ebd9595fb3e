//! Keeps the keys within their share of memory, by closing, spilling and evicting them.

use std::sync::Arc;

use super::pinned::Pinned;
use super::{Logging, State};
use crate::error::{Error, Result};
use crate::keyspace::{Keyspace, Place};
use crate::segment::Reads;

/// Writes out what waits in memory, for one who holds the lock and cannot leave it to the threads.
pub(crate) trait Outlet: Sync {
    fn drain(&self, state: &mut State) -> Result<()>;

    /// Whether keys may be written to an index. For a transaction, the gate has seen to that.
    fn has_room_to_evict(&self, _: &State) -> Result<bool> {
        Ok(true)
    }
}

impl State {
    /// Closes the keys that were opened longest ago, which needs no disk. Only between
    /// transactions.
    #[inline]
    pub fn close_idle(&mut self) {
        self.dataset.close_oldest(self.memory.open_keys_max(), &Pinned::default());
    }

    /// Does a bounded amount of closing and spilling. Only between transactions.
    #[inline]
    pub fn relieve_memory(&mut self) {
        self.close_idle();
        self.spill(&[]);
    }

    /// Says whether there was anything to spill. `in_use` are keys that there are handles on.
    #[inline]
    fn spill(&mut self, in_use: &[Place]) -> bool {
        let resident = self.dataset.keyspace.heap_bytes();
        let has_spilled = self.memory.should_spill(resident)
            && !self.memory.has_enough_idle(self.dataset.keyspace.idle_bytes())
            && {
                let pinned = self.pinned(in_use);
                let has_spilled = self.spiller.spill(&mut self.dataset, &mut self.memory, &pinned);
                let left = self.dataset.keyspace.heap_bytes();
                self.memory.note_relief([resident, left], resident.saturating_sub(left));
                has_spilled
            };
        self.fit_cache();
        has_spilled
    }

    /// Gives the cache what the keys and the application leave.
    #[inline]
    pub(super) fn fit_cache(&mut self) {
        if let Some(limit) = self.memory.resize_cache(self.dataset.keyspace.heap_bytes()) {
            self.dataset.fetcher.cache.lock().set_limit(limit);
        }
    }

    fn pinned(&self, in_use: &[Place]) -> Pinned {
        // The timers would only load a table's next key to expire again.
        let tables = (0..).zip(&self.dataset.keyspace.tables);
        let next_to_expire = tables.filter_map(|(table, slots)| {
            slots.index_slot().and(slots.first_deadline()).map(|(_, slot)| Place { table, slot })
        });
        in_use.iter().copied().chain(next_to_expire).collect()
    }

    /// Whether idle keys should leave RAM now.
    #[inline]
    pub fn needs_eviction(&self) -> bool {
        let keyspace = &self.dataset.keyspace;
        self.memory.should_evict(keyspace.heap_bytes(), || keyspace.idle_bytes())
    }

    /// Whether the keys grow faster than they leave RAM.
    #[inline]
    pub fn is_behind_spilling(&self) -> bool {
        let keyspace = &self.dataset.keyspace;
        self.memory.is_behind_spilling(keyspace.heap_bytes(), || keyspace.idle_bytes())
    }

    /// Whether the keys are over their share, or what they have spilled is half way to its limit.
    pub fn is_nearly_behind(&self) -> bool {
        let (keyspace, memory) = (&self.dataset.keyspace, &self.memory);
        let resident = keyspace.heap_bytes() + memory.unwritten_share();
        memory.is_behind_spilling(resident, || keyspace.idle_bytes())
            || memory.is_backlogged(2 * self.dataset.backlog_bytes())
    }

    /// Whether keys have yet to leave RAM for memory that has been announced.
    #[inline]
    pub fn lacks_room(&self) -> bool {
        let keyspace = &self.dataset.keyspace;
        self.memory.lacks_room(keyspace.heap_bytes(), || keyspace.idle_bytes())
    }

    /// Whether the disk has room for an eviction. If not, a round of reclaiming is on its way.
    pub fn admits_eviction(&mut self) -> bool {
        // An import frees nothing, so a round would not help it.
        self.logging() == Logging::Values || self.disk.admits_eviction(self.work())
    }

    /// Evicts a batch of keys if memory or the disk wants that, and says whether it did. After
    /// [`Error::Retry`] it goes on with the same batch. Only between transactions.
    pub fn evict(&mut self, reads: &mut Reads) -> Result<bool> {
        let count = self.memory.eviction_batch(self.options.chunk_bytes);
        let has_work = (self.evictor.is_busy()
            || self.needs_eviction()
            || self.evictor.choose_deleted(&mut self.dataset, count))
            && self.admits_eviction();
        if has_work {
            self.evict_batch(&[], reads)?;
        }
        Ok(has_work)
    }

    fn evict_batch(&mut self, in_use: &[Place], reads: &mut Reads) -> Result<()> {
        if !self.evictor.is_busy() && self.needs_eviction() {
            let count = self.memory.eviction_batch(self.options.chunk_bytes);
            self.evictor.choose_idle(&mut self.dataset, count);
        }
        let pinned = self.pinned(in_use);
        // The slot that the journal has selected may go to another key.
        self.redo.select(None);
        let measure = |keyspace: &Keyspace| (keyspace.heap_bytes(), keyspace.idle_bytes());
        let (resident, idle) = measure(&self.dataset.keyspace);
        let outcome = self.evictor.evict(&mut self.dataset, &self.memory, &pinned, reads);
        let (left, left_idle) = measure(&self.dataset.keyspace);
        self.memory.note_relief([resident, left], idle.saturating_sub(left_idle));
        outcome
    }

    /// Drops keys that the index has too, until the rest are within their share. It is for when
    /// nothing can be written: evictions then stand still, while reads go on loading keys.
    pub fn drop_copies(&mut self, in_use: &[Place]) {
        let (pinned, mut from) = (self.pinned(in_use), Place::default());
        while self.dataset.keyspace.heap_bytes() > self.memory.keyspace_share()
            && let Some(place) = self.dataset.keyspace.next_marked(from, |marks| marks.clean)
        {
            if !pinned.contains(place) {
                self.redo.select(None);
                self.dataset.vacate(place);
            }
            from = Place { slot: place.slot + 1, ..place };
        }
    }

    /// Does all that the threads would do to bring the keys within their share, and waits for the
    /// disk while it holds the lock. `in_use` are keys that there are handles on.
    pub fn make_room(&mut self, in_use: &[Place], outlet: &dyn Outlet) -> Result<()> {
        let pinned = self.pinned(in_use);
        self.dataset.close_oldest(self.memory.open_keys_max(), &pinned);
        loop {
            let has_spilled = self.spill(in_use);
            // If the disk is full, each call would otherwise add a batch to what waits for it.
            let must_drain =
                self.may_write() && self.memory.is_backlogged(self.dataset.backlog_bytes());
            let evicts = !must_drain && self.needs_eviction() && outlet.has_room_to_evict(self)?;
            if evicts {
                self.evict_batch_now(in_use)?;
            }
            let backlog = self.dataset.backlog_bytes();
            if self.memory.is_backlogged(2 * backlog) {
                self.dataset.spill_capture();
                outlet.drain(self)?;
            }
            if !has_spilled && !evicts && self.dataset.backlog_bytes() == backlog {
                return Ok(());
            }
        }
    }

    fn evict_batch_now(&mut self, in_use: &[Place]) -> Result<()> {
        let (fetcher, mut reads) = (Arc::clone(&self.dataset.fetcher), Reads::default());
        loop {
            match self.evict_batch(in_use, &mut reads) {
                Err(Error::Retry) => fetcher.block_on(reads.fetch(&fetcher)),
                outcome => return outcome,
            }
        }
    }
}
