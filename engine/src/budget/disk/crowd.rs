//! Notices many producers that are each slower than the workers, and together faster.
//!
//! None of them runs out of credit. So new jobs that can be told from retries also share one balance,
//! which the retries draw on too.

use std::time::Duration;

use super::{Effect, Zone};
use crate::tuning::admission::{CROWD_CALLERS, IN_HAND, PRODUCER_MARK};

/// All times are monotonic.
#[derive(Default)]
pub(super) struct Crowd {
    /// What has been removed, less the jobs that have been added.
    balance_bytes: i64,
    /// How many callers have been stopped, each soon after the one before.
    stopped: u32,
    last_stopped: Duration,
    until: Duration,
}

impl Crowd {
    /// `held_bytes` is what the jobs in hand may take.
    pub fn record(&mut self, effect: &Effect, zone: Zone, held_bytes: i64) {
        if effect.grown_bytes() < 0 || effect.is_new_work() {
            let most = zone.credit_bytes_max().max(held_bytes);
            let least = if zone.is_entered() { -zone.bytes() } else { 0 };
            self.balance_bytes = (self.balance_bytes - effect.grown_bytes()).min(most).max(least);
        }
    }

    pub fn balance_bytes(&self) -> i64 {
        self.balance_bytes
    }

    /// Counts a caller that had credit for a new job, and was stopped all the same.
    pub fn count(&mut self, now: Duration) {
        self.stopped = if now < self.last_stopped + PRODUCER_MARK { self.stopped + 1 } else { 1 };
        self.last_stopped = now;
        if self.stopped >= CROWD_CALLERS {
            (self.stopped, self.until) = (0, now + IN_HAND);
        }
    }

    pub fn is_there(&self, now: Duration) -> bool {
        now < self.until
    }
}
