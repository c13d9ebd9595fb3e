//! Tells workers from producers on a full disk, by what has been consumed.
//!
//! A worker may pop a job on one connection and store or retry it on another, and that write looks
//! like a producer's. So each caller may add as much as all consumers together have taken. A worker
//! never adds more, while a producer that is ahead of the workers runs out. Callers do not share
//! this credit, so a producer cannot use up a worker's.
//!
//! A caller that has been refused, or that keeps adding jobs while the store gets ever fuller, is
//! marked as a producer for a while. It then has no credit, and gets only the room that is free.

use std::time::Duration;

use super::Effect;
use crate::tuning::admission::{
    ACTIVE, GRACE_WRITES, JOB_BYTES, NOTE_DIVISOR, NOTE_OVERDRAFT_BYTES, PRODUCER_MARK, SMALL_BYTES,
};

/// What consumers have done.
#[derive(Default)]
pub(super) struct Consumption {
    /// A running total of what they have taken.
    earned_bytes: i64,
    /// The most that one of their transactions has freed.
    largest_bytes: i64,
    /// The monotonic time at which they last took something.
    last_taken: Option<Duration>,
}

impl Consumption {
    pub fn largest_bytes(&self) -> i64 {
        self.largest_bytes
    }

    pub fn is_active(&self, now: Duration) -> bool {
        self.last_taken.is_some_and(|taken| now < taken + ACTIVE)
    }
}

/// What is remembered of one caller from one transaction to the next.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Standing {
    /// Its credit at the time when consumers had earned `seen_bytes`.
    credit_bytes: i64,
    seen_bytes: i64,
    /// How many more writes count as a worker's, since it has itself taken a job.
    grace_writes: u8,
    /// The monotonic time until which it counts as a producer.
    producer_until: Duration,
    /// The room that was left for jobs after it last added one.
    room_left_bytes: i64,
}

impl Standing {
    pub(super) fn is_worker(&self) -> bool {
        self.grace_writes > 0
    }

    pub(super) fn is_producer(&self, now: Duration) -> bool {
        now < self.producer_until && !self.is_worker()
    }

    pub(super) fn mark_as_producer(&mut self, now: Duration) {
        self.producer_until = now + PRODUCER_MARK;
    }

    /// Adds what was consumed since the last call, up to a credit of `bytes_max`.
    #[inline]
    pub(super) fn earn(&mut self, consumption: &Consumption, bytes_max: i64) {
        let earned_bytes = consumption.earned_bytes - self.seen_bytes;
        self.credit_bytes = (self.credit_bytes + earned_bytes).min(bytes_max);
        self.seen_bytes = consumption.earned_bytes;
    }

    /// Whether its credit covers a transaction that grows the store.
    pub(super) fn affords(&self, effect: &Effect, now: Duration) -> bool {
        let price = price(effect);
        match effect.is_new_work() && !effect.is_bookkeeping() {
            _ if effect.is_new_work() && self.is_producer(now) => false,
            // A retry is somewhat larger than the job was.
            true => self.credit_bytes > 0 && self.credit_bytes + SMALL_BYTES >= price - price / 4,
            // A worker registers itself and takes locks before it has taken any job.
            false => self.credit_bytes + NOTE_OVERDRAFT_BYTES >= price,
        }
    }

    /// Accounts for a transaction that has committed, and has left this much room for jobs.
    #[inline]
    pub(super) fn record(
        &mut self,
        effect: &Effect,
        consumption: &mut Consumption,
        (room_bytes, zone_bytes): (i64, i64),
        now: Duration,
    ) {
        if effect.takes() {
            let freed_bytes = (-effect.grown_bytes()).max(0);
            consumption.earned_bytes += freed_bytes + effect.taken() * JOB_BYTES;
            consumption.largest_bytes = consumption.largest_bytes.max(freed_bytes);
            consumption.last_taken = Some(now);
            self.grace_writes = GRACE_WRITES;
        } else if effect.grown_bytes() > 0 {
            let least = if room_bytes < 0 { -NOTE_OVERDRAFT_BYTES } else { 0 };
            self.credit_bytes = (self.credit_bytes - price(effect)).max(least);
            self.grace_writes = self.grace_writes.saturating_sub(1);
            if effect.is_new_work() {
                let before = std::mem::replace(&mut self.room_left_bytes, room_bytes);
                let is_in_last_half = (-zone_bytes..-zone_bytes / 2).contains(&room_bytes);
                if is_in_last_half && before < 0 && room_bytes < before - effect.grown_bytes() / 2 {
                    self.mark_as_producer(now);
                }
            }
        }
    }
}

#[inline]
fn price(effect: &Effect) -> i64 {
    match effect.is_new_work() {
        true => effect.grown_bytes() + JOB_BYTES,
        false => effect.grown_bytes() / NOTE_DIVISOR,
    }
}
