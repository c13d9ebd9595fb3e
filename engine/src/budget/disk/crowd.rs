//! Notices many producers that are each slower than the workers, and together faster.
//!
//! None of them runs out of credit, so they are known only by how far they get into the workers' zone.

use std::time::Duration;

use crate::tuning::admission::{CROWD_CALLERS, IN_HAND, PRODUCER_MARK};

/// All times are monotonic.
#[derive(Default)]
pub(super) struct Crowd {
    /// How many callers have been stopped, each soon after the one before.
    stopped: u32,
    last_stopped: Duration,
    until: Duration,
}

impl Crowd {
    /// Counts a caller that had credit for a new job, but found no room for it.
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
