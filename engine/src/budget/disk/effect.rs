//! What a transaction has done to the stored data, measured as it goes.

use crate::keyspace::Kind;
use crate::tuning::admission::{LEASE_BYTES, MOVE_BYTES, SMALL_BYTES};

/// The sum of a transaction's changes so far.
///
/// Bytes are those of names and entries, before compression. Lists, queues, streams and sorted
/// sets can all hold jobs, so their entries are counted too: that tells a consumer from a producer,
/// whatever commands and key names they use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Effect {
    /// What was added, less what was removed.
    grown_bytes: i64,
    /// The same for the elements of lists and queues, and the entries that were added to streams.
    queued: i64,
    /// The same for the entries of sorted sets, where a change of score removes one and adds one.
    ranked: i64,
    /// How many elements were removed from lists and queues, or delivered from streams.
    taken: u64,
    /// The size of those, and of the entries that were removed from sorted sets.
    taken_bytes: i64,
    /// Whether it has added to a list or a queue, and how much.
    has_pushed: bool,
    pushed_bytes: i64,
    /// Whether it has added to a stream.
    has_streamed: bool,
    /// What it has removed from the ends of keys in RAM, which no checkpoint has to write now.
    popped_bytes: u64,
    /// The size of the keys that a task had built for it, which are on the disk already.
    adopted_bytes: i64,
}

impl Effect {
    /// Counts a key that was made or, with negative `bytes`, removed, or an entry's change of size.
    #[inline]
    pub fn grow(&mut self, bytes: i64) {
        self.grown_bytes += bytes;
    }

    /// Counts entries that were added to a part of a key or, if both figures are negative, removed.
    #[inline]
    pub fn add_entries(&mut self, kind: Kind, part: u8, count: i64, bytes: i64) {
        self.grown_bytes += bytes;
        match kind {
            Kind::List | Kind::Queue => {
                self.queued += count;
                self.has_pushed |= count > 0;
                self.pushed_bytes += bytes.max(0);
                self.taken += count.min(0).unsigned_abs();
                self.taken_bytes -= bytes.min(0);
            }
            // The other parts are about its groups. A removal is no sign of a consumer, since it is
            // mostly producers that trim a stream.
            Kind::Stream if part == 0 => {
                self.queued += count.max(0);
                self.has_streamed |= count > 0;
            }
            Kind::SortedSet => {
                self.ranked += count;
                self.taken_bytes -= bytes.min(0);
            }
            _ => {}
        }
    }

    /// Counts jobs that a consumer was given although they stay where they are.
    #[inline]
    pub fn deliver(&mut self, count: u64, bytes: u64) {
        self.taken += count;
        self.taken_bytes += bytes as i64;
    }

    /// Has what was removed since the effect was `before` count as dropped, and not as taken.
    pub fn disown_takes(&mut self, before: &Self) {
        (self.taken, self.taken_bytes) = (before.taken, before.taken_bytes);
    }

    /// Has what was done since the effect was `before` count by its size alone, and not as jobs.
    pub fn disown_jobs(&mut self, before: &Self) {
        *self = Self { grown_bytes: self.grown_bytes, popped_bytes: self.popped_bytes, ..*before };
    }

    /// Counts the encoding of an entry that was removed from an end.
    #[inline]
    pub fn pop(&mut self, bytes: usize) {
        self.popped_bytes += bytes as u64;
    }

    /// Counts a key that was built in the scratch space by earlier transactions.
    pub fn adopt(&mut self, bytes: u64) {
        self.adopted_bytes += bytes as i64;
    }

    #[inline]
    pub fn adopted_bytes(&self) -> i64 {
        self.adopted_bytes
    }

    /// What its caller answers for: the same, as if it had built those keys itself.
    #[inline]
    pub fn of_caller(&self) -> Self {
        Self { grown_bytes: self.grown_bytes + self.adopted_bytes, adopted_bytes: 0, ..*self }
    }

    #[inline]
    pub fn popped_bytes(&self) -> u64 {
        self.popped_bytes
    }

    #[inline]
    pub fn has_pushed(&self) -> bool {
        self.has_pushed
    }

    /// Whether it has made the store grow, and added to a list, a queue or a stream more than the
    /// jobs that it has taken. What a move adds is freed when they are acknowledged, maybe by another caller.
    #[inline]
    pub fn appends(&self) -> bool {
        let only_moves = || {
            self.grows_like_a_move()
                && self.pushed_bytes <= self.taken_bytes + self.taken() * LEASE_BYTES
        };
        self.grown_bytes > 0 && (self.has_streamed || self.has_pushed && !only_moves())
    }

    /// Whether it adds no more than moving the jobs that it has taken may.
    #[inline]
    pub fn grows_like_a_move(&self) -> bool {
        self.grown_bytes <= self.taken() * MOVE_BYTES
    }

    /// The same, as if it had only added a job.
    pub fn as_new_work(&self) -> Self {
        Self { queued: self.queued.max(1), ranked: self.ranked.max(0), taken: 0, ..*self }
    }

    /// Whether it has left fewer elements in lists.
    #[inline]
    pub fn shortens_lists(&self) -> bool {
        self.queued < 0
    }

    #[inline]
    pub fn grown_bytes(&self) -> i64 {
        self.grown_bytes
    }

    /// How many jobs it has taken from somewhere.
    #[inline]
    pub fn taken(&self) -> i64 {
        (self.taken as i64).max(-self.ranked)
    }

    /// The size of those jobs. If only their IDs were queued, it is all that was freed with them.
    #[inline]
    pub fn taken_bytes(&self) -> i64 {
        self.taken_bytes.max(-self.grown_bytes)
    }

    /// Whether it has taken any, as only a consumer does.
    #[inline]
    pub fn takes(&self) -> bool {
        self.taken() > 0
    }

    /// Whether it has added a job without taking one.
    #[inline]
    pub fn is_new_work(&self) -> bool {
        (self.queued > 0 || self.ranked > 0) && !self.takes()
    }

    /// Whether it may be a worker's bookkeeping: a heartbeat, a lock, an entry in a registry.
    #[inline]
    pub fn is_bookkeeping(&self) -> bool {
        self.grown_bytes <= SMALL_BYTES && self.queued <= 0
    }
}
