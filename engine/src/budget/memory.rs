//! Divides the memory budget among keys, cached records, unwritten chunks and the application.

use crate::tuning::memory::{
    ALLOCATOR_SLACK_DIVISOR, BYTES_PER_OPEN_KEY, CACHE, CACHE_SQUEEZE_DIVISOR, CHUNKS_PER_EVICTION,
    EVICTION_BATCH, FOREIGN_DECAY_DIVISOR, FOREIGN_GUESS, FOREIGN_LASTING_MEASUREMENTS,
    FOREIGN_NOISE_BYTES, IDLE_EIGHTHS, KEYSPACE_MIN_DIVISOR, MUCH_DIVISOR, OPEN_KEYS, READ_BUFFERS,
    READS, RELIEF_GRANTED_DIVISOR, SPILL_STEP, TRANSACTION, UNWRITTEN,
};

pub(crate) struct MemoryBudget {
    budget: usize,
    /// What the process holds beside keys and cached records, if that is measured.
    foreign_bytes: Option<usize>,
    /// What it has announced that it will hold. The data makes way for that too, but writers are
    /// not held back meanwhile.
    expected_bytes: usize,
    /// What the next checkpoint is likely to take at once, beyond the share of unwritten chunks.
    capture_bytes: usize,
    /// The part of the measured figure that is no passing request or reply.
    lasting_bytes: usize,
    /// Set once all that can leave RAM has left while the keys are still over their share: the
    /// least that they have taken since.
    unspillable_bytes: Option<usize>,
    /// After the budget was lowered: what the keys may still take without holding anyone back.
    tolerated_bytes: usize,
    cache_limit: usize,
    /// Whether the keys have been repacked since they were last squeezed.
    is_repacked: bool,
}

impl MemoryBudget {
    pub fn new(budget: u64) -> Self {
        Self {
            budget: budget as usize,
            foreign_bytes: None,
            expected_bytes: 0,
            capture_bytes: 0,
            lasting_bytes: 0,
            unspillable_bytes: None,
            tolerated_bytes: 0,
            cache_limit: 0,
            is_repacked: false,
        }
    }

    pub fn set_budget(&mut self, budget: u64) {
        (self.budget, self.unspillable_bytes) = (budget as usize, None);
    }

    /// Lets keys that take `resident_bytes` come down to a new budget while clients go on.
    pub fn tolerate(&mut self, resident_bytes: usize) {
        self.tolerated_bytes = resident_bytes;
    }

    /// Notes that spilling or eviction has changed what the keys take, and has moved `moved_bytes` of
    /// them to disk. Writers get a part of that, so a new budget is reached however fast they are.
    #[inline]
    pub fn note_relief(&mut self, [before, after]: [usize; 2], moved_bytes: usize) {
        let granted_bytes = moved_bytes / RELIEF_GRANTED_DIVISOR;
        let tolerated = (self.tolerated_bytes + after + granted_bytes).saturating_sub(before);
        let is_over = self.tolerated_bytes <= self.keyspace_share();
        self.tolerated_bytes = if is_over { 0 } else { tolerated.min(after) };
    }

    /// What the keys are held to for now: their share, or more on their way down to it.
    #[inline]
    fn keyspace_level(&self) -> usize {
        self.keyspace_share().max(self.tolerated_bytes)
    }

    /// Notes what the process holds beside the engine's data, and says whether that is changing.
    pub fn observe_foreign(&mut self, bytes: usize) -> bool {
        let before = self.foreign_bytes.unwrap_or(bytes);
        // The figure falls slowly, since what was needed once will be needed again.
        self.foreign_bytes = Some(bytes.max(before - before / FOREIGN_DECAY_DIVISOR));
        self.is_repacked &= self.is_squeezed();
        self.expected_bytes -= self.expected_bytes / FOREIGN_DECAY_DIVISOR;
        self.lasting_bytes = bytes.min(self.lasting_bytes + bytes / FOREIGN_LASTING_MEASUREMENTS);
        bytes.abs_diff(before.max(self.expected_bytes)) > FOREIGN_NOISE_BYTES
    }

    /// Notes what the process is about to hold beside the engine's data.
    pub fn expect_foreign(&mut self, bytes: usize) {
        self.expected_bytes = self.expected_bytes.max(bytes.min(self.budget));
    }

    /// Notes the most that the last checkpoint took for one key. A key is captured in one step, which
    /// copies all its changed inner nodes, and in a large tree with random changes those are most of it.
    pub fn note_capture(&mut self, bytes: usize) {
        self.capture_bytes = bytes.saturating_sub(self.unwritten_share());
    }

    /// Whether only one at a time should take so much beside the data.
    pub fn is_much(&self, bytes: usize) -> bool {
        bytes > self.budget / MUCH_DIVISOR
    }

    /// The most that may wait to be written to cold segments.
    #[inline]
    pub fn unwritten_share(&self) -> usize {
        UNWRITTEN.of(self.budget)
    }

    /// What a transaction may hold for its undo and its journal before it moves them to disk.
    #[inline]
    pub fn transaction_share(&self) -> usize {
        TRANSACTION.of(self.budget)
    }

    /// Whether the keys and what they have spilled are so far over their shares that a transaction
    /// must make room itself. Between transactions, writers are held back well before this.
    pub fn is_far_behind(&self, bytes: usize) -> bool {
        bytes > self.keyspace_level() + 2 * self.unwritten_share() + self.transaction_share()
    }

    /// What a checkpoint's keys may take as they are loaded, while the cache is still empty. It is
    /// more than their share, so that all fits that was written under the same budget.
    pub fn loading_share(&self) -> usize {
        self.budget - CACHE.of(self.budget)
    }

    /// What the keys and their contents may take.
    #[inline]
    pub fn keyspace_share(&self) -> usize {
        self.keyspace_share_beside(self.wanted_bytes())
    }

    #[inline]
    fn keyspace_share_beside(&self, foreign_bytes: usize) -> usize {
        let share = self.data_share_beside(foreign_bytes).saturating_sub(CACHE.of(self.budget));
        share.max(self.budget / KEYSPACE_MIN_DIVISOR)
    }

    /// What is left for the keys and the cache together.
    #[inline]
    fn data_share_beside(&self, foreign_bytes: usize) -> usize {
        let slack = self.budget / ALLOCATOR_SLACK_DIVISOR;
        self.budget
            .saturating_sub(foreign_bytes + self.unwritten_share() + self.capture_bytes + slack)
    }

    #[inline]
    fn measured_bytes(&self) -> usize {
        self.foreign_bytes.unwrap_or(FOREIGN_GUESS.of(self.budget))
    }

    #[inline]
    fn wanted_bytes(&self) -> usize {
        self.measured_bytes().max(self.expected_bytes)
    }

    /// How many keys are kept in their open form, which is quicker and larger.
    #[inline]
    pub fn open_keys_max(&self) -> usize {
        (self.budget / BYTES_PER_OPEN_KEY).clamp(*OPEN_KEYS.start(), *OPEN_KEYS.end())
    }

    /// How much is spilled at a time.
    #[inline]
    pub fn spill_step(&self) -> usize {
        SPILL_STEP.of(self.keyspace_share())
    }

    /// Whether the keys are down to their least, so that they can make no more room.
    pub fn is_squeezed(&self) -> bool {
        self.keyspace_share() == self.budget / KEYSPACE_MIN_DIVISOR
    }

    /// Says, once each time that they are, that keys of `resident_bytes` should be moved together. Those
    /// that have not been able to shrink are too many to copy.
    pub fn take_repacking(&mut self, resident_bytes: usize) -> bool {
        self.is_squeezed()
            && resident_bytes <= 2 * self.keyspace_share() + self.unwritten_share()
            && !std::mem::replace(&mut self.is_repacked, true)
    }

    /// Whether memory outside the engine has kept them there for a while.
    pub fn is_overrun(&self) -> bool {
        self.keyspace_share_beside(self.lasting_bytes) == self.budget / KEYSPACE_MIN_DIVISOR
    }

    /// Whether keys that take `resident_bytes` should be spilled now.
    #[inline]
    pub fn should_spill(&mut self, resident_bytes: usize) -> bool {
        if resident_bytes <= self.keyspace_share() {
            self.unspillable_bytes = None;
            return false;
        }
        let growth_min = self.spill_step() / 4;
        // After a search that found nothing, another is worth it only once the keys have grown.
        self.unspillable_bytes.as_mut().is_none_or(|least| {
            *least = resident_bytes.min(*least);
            resident_bytes > *least + growth_min
        })
    }

    /// Notes that no key has anything left to spill while the keys take this much, or with `None`
    /// that one has.
    pub fn note_exhausted(&mut self, resident_bytes: Option<usize>) {
        self.unspillable_bytes = resident_bytes;
    }

    /// Whether so many keys wait for eviction that making more idle would only take busy ones.
    pub fn has_enough_idle(&self, idle_bytes: usize) -> bool {
        idle_bytes >= self.keyspace_level() / 8 * IDLE_EIGHTHS.end()
    }

    /// Whether idle keys should leave RAM. While they are a small part of it, contents go instead.
    #[inline]
    pub fn should_evict(&self, resident_bytes: usize, idle_bytes: impl Fn() -> usize) -> bool {
        let eighths = if self.unspillable_bytes.is_some() { 0 } else { *IDLE_EIGHTHS.start() };
        resident_bytes + self.spill_step() > self.keyspace_share()
            && idle_bytes() > self.keyspace_level() / 8 * eighths
    }

    /// How many keys are evicted at a time. The chunks that they belong in are in RAM together.
    pub fn eviction_batch(&self, chunk_bytes: usize) -> usize {
        (self.unwritten_share() / 2 / (CHUNKS_PER_EVICTION * chunk_bytes))
            .clamp(*EVICTION_BATCH.start(), *EVICTION_BATCH.end())
    }

    /// The cache's new limit, if it has changed by enough to matter. The cache gets its own share
    /// and most of what the keys leave of theirs.
    #[inline]
    pub fn resize_cache(&mut self, resident_bytes: usize) -> Option<usize> {
        // A large cache turns over quickly, so the allocator needs more slack beside it.
        let slack = self.budget / ALLOCATOR_SLACK_DIVISOR / 2;
        // A burst of reads fills the cache, its buffers and its replies before it can be measured.
        let burst = READ_BUFFERS.of(self.budget) + READS.of(self.budget);
        let unused = self.keyspace_share().saturating_sub(resident_bytes + slack + burst);
        // Once the keys are down to their least, the application's memory comes out of the cache.
        let own = self.data_share_beside(self.wanted_bytes()).saturating_sub(self.keyspace_share());
        let limit = own.max(CACHE.of(self.budget) / CACHE_SQUEEZE_DIVISOR) + unused;
        (limit.abs_diff(self.cache_limit) > self.spill_step()).then(|| {
            self.cache_limit = limit;
            limit
        })
    }

    /// Whether more waits to be written than may.
    #[inline]
    pub fn is_backlogged(&self, backlog_bytes: usize) -> bool {
        backlog_bytes > self.unwritten_share()
    }

    /// Whether keys grow faster than they leave RAM, although some still can.
    #[inline]
    pub fn is_behind_spilling(
        &self,
        resident_bytes: usize,
        idle_bytes: impl Fn() -> usize,
    ) -> bool {
        resident_bytes > self.tolerated_bytes + self.unwritten_share()
            && self.must_give_way(self.measured_bytes(), resident_bytes, idle_bytes)
    }

    /// Whether keys have yet to leave for the budget, with the memory that has been announced.
    #[inline]
    pub fn lacks_room(&self, resident_bytes: usize, idle_bytes: impl Fn() -> usize) -> bool {
        self.must_give_way(self.wanted_bytes(), resident_bytes, idle_bytes)
    }

    #[inline]
    fn must_give_way(
        &self,
        foreign_bytes: usize,
        resident_bytes: usize,
        idle_bytes: impl Fn() -> usize,
    ) -> bool {
        resident_bytes > self.keyspace_share_beside(foreign_bytes) + self.unwritten_share()
            && (self.unspillable_bytes.is_none() || idle_bytes() > 0)
    }
}
