//! Tells workers from producers on a full disk, by what has been consumed.
//!
//! A worker may pop a job on one connection and store or retry it on another, and that write looks
//! like a producer's. So each caller has credit for as much as all consumers together have taken. A
//! worker takes a job before it puts it back, so it never runs out, however slow or fast it is. A
//! producer that is ahead of the workers does, and is then marked as one. Callers do not share this
//! credit, so a producer cannot use up a worker's.

use std::time::Duration;

use super::{Consumption, Effect, Zone};
use crate::tuning::admission::{
    GRACE_WRITES, JOB_BYTES, LEFT_DIVISOR, NOTE_DIVISOR, NOTE_OVERDRAFT_BYTES, PRODUCER_MARK,
    SMALL_BYTES,
};

/// What is remembered of one caller from one transaction to the next.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Standing {
    /// Its credit at the time when consumers had earned `seen_bytes`.
    credit_bytes: i64,
    seen_bytes: i64,
    /// How many more writes count as a worker's, since it has itself taken a job.
    grace_writes: u8,
    /// What it has pushed to lists in the workers' zone, less what it has itself taken.
    surplus_bytes: i64,
    /// What its appends have made the store grow by there, less all that it has itself freed.
    left_bytes: i64,
    /// The monotonic time until which it counts as a producer.
    producer_until: Duration,
    /// Whether it has ever added more than bookkeeping.
    is_known: bool,
}

impl Standing {
    /// Whether a transaction is surely a worker's: it takes a job, or follows one that did. Of large
    /// jobs only one may follow, or a producer that pops now and then could add any number.
    pub(super) fn is_at_work(&self, effect: &Effect) -> bool {
        let is_large_job = effect.is_new_work() && effect.grown_bytes() > SMALL_BYTES;
        effect.takes() || self.grace_writes > 0 && (!is_large_job || self.credit_bytes > 0)
    }

    /// Whether a transaction is one more push by a caller that takes less than it pushes. That may be
    /// a job which starts others, but also a producer which pops a token or prunes a set for each job.
    pub(super) fn outpushes(&self, effect: &Effect) -> bool {
        self.surplus_bytes > 0 && effect.has_pushed() && !effect.takes()
    }

    /// Whether a transaction is one more append, deep in the zone, by a caller that has left much
    /// there. Whatever that takes on the way, such as a token for each job, it is no worker.
    #[inline]
    pub(super) fn is_filling(&self, effect: &Effect, zone: Zone) -> bool {
        let much_bytes = (zone.credit_bytes_max() / LEFT_DIVISOR).max(NOTE_OVERDRAFT_BYTES);
        self.left_bytes > much_bytes && zone.is_in_second_half() && effect.appends()
    }

    /// A transaction's effect as this caller answers for it.
    #[inline]
    pub(super) fn charged(&self, effect: &Effect, zone: Zone) -> Effect {
        let effect = effect.of_caller();
        if self.is_filling(&effect, zone) { effect.as_new_work() } else { effect }
    }

    /// Whether a transaction is that of a caller which has lately run out of credit. Its bookkeeping
    /// is not, since a program may go on to start a worker on the same connection.
    pub(super) fn is_producing(&self, effect: &Effect, now: Duration) -> bool {
        now < self.producer_until && (effect.is_new_work() || !effect.is_bookkeeping())
    }

    /// Whether a transaction is the first by which the caller could be judged. Its credit says
    /// nothing then, since a producer may connect anew for each job.
    pub(super) fn is_newcomer(&self, effect: &Effect) -> bool {
        !self.is_known && !effect.is_bookkeeping()
    }

    /// Whether such a transaction adds a job, other than as a worker's.
    #[inline]
    pub(super) fn adds_first_job(&self, effect: &Effect) -> bool {
        self.is_newcomer(effect) && effect.is_new_work() && !self.is_at_work(effect)
    }

    pub(super) fn mark_as_producer(&mut self, now: Duration) {
        self.producer_until = now + PRODUCER_MARK;
    }

    /// For a caller that has to wait. What is consumed meanwhile is no credit to it, or a producer
    /// could always afford its next job.
    pub(super) fn forfeit_credit(&mut self) {
        self.credit_bytes = self.credit_bytes.min(0);
    }

    /// Adds what was consumed since the last call.
    #[inline]
    pub(super) fn earn(&mut self, consumption: &Consumption, zone: Zone) {
        let earned_bytes = consumption.earned_bytes() - self.seen_bytes;
        self.credit_bytes = (self.credit_bytes + earned_bytes).min(zone.credit_bytes_max());
        self.seen_bytes = consumption.earned_bytes();
    }

    /// Whether its credit covers a transaction that grows the store. Full credit covers any.
    pub(super) fn affords(&self, effect: &Effect, zone: Zone) -> bool {
        let price = price(effect, zone).min(zone.credit_bytes_max());
        match effect.is_new_work() && !effect.is_bookkeeping() {
            true => self.credit_bytes > 0 && self.credit_bytes + SMALL_BYTES >= as_taken(price),
            // A worker registers itself and takes locks before it has taken any job.
            false => self.credit_bytes + NOTE_OVERDRAFT_BYTES >= price,
        }
    }

    /// Accounts for a transaction that has committed.
    #[inline]
    pub(super) fn record(
        &mut self,
        effect: &Effect,
        consumption: &mut Consumption,
        zone: Zone,
        now: Duration,
    ) {
        let grown_bytes = effect.grown_bytes();
        if grown_bytes < 0 || zone.is_entered() && effect.appends() {
            let most = zone.credit_bytes_max() + NOTE_OVERDRAFT_BYTES;
            self.left_bytes = (self.left_bytes + grown_bytes).max(-most).min(most);
        }
        if effect.takes() {
            consumption.take(effect.taken(), effect.taken_bytes(), now);
            self.add_surplus(-effect.taken_bytes(), zone);
            self.grace_writes = GRACE_WRITES;
            if self.surplus_bytes <= 0 {
                self.producer_until = Duration::ZERO;
            }
        } else if grown_bytes > 0 {
            self.earn(consumption, zone);
            let least = if zone.is_entered() { -NOTE_OVERDRAFT_BYTES } else { 0 };
            self.credit_bytes = (self.credit_bytes - price(effect, zone)).max(least);
            if self.adds_first_job(effect) {
                self.forfeit_credit();
                if zone.is_entered() {
                    consumption.count_first_job();
                }
            }
            if effect.has_pushed() && zone.is_entered() {
                self.add_surplus(as_taken(grown_bytes), zone);
            }
            self.grace_writes = self.grace_writes.saturating_sub(1);
            self.is_known |= !effect.is_bookkeeping();
        } else if self.grace_writes > 0 || effect.shortens_lists() {
            consumption.free(-grown_bytes);
        }
    }

    #[inline]
    fn add_surplus(&mut self, bytes: i64, zone: Zone) {
        let most = zone.credit_bytes_max();
        self.surplus_bytes = (self.surplus_bytes + bytes).max(-most).min(most);
    }
}

/// The least that a job was when it was taken, since a retry is somewhat larger.
#[inline]
fn as_taken(bytes: i64) -> i64 {
    bytes - bytes / 4
}

#[inline]
fn price(effect: &Effect, zone: Zone) -> i64 {
    match effect.is_new_work() {
        true => (effect.grown_bytes() + JOB_BYTES) << u8::from(zone.is_crowded()),
        false => effect.grown_bytes() / NOTE_DIVISOR,
    }
}
