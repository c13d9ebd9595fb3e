//! What all consumers together have taken.

use std::time::Duration;

use crate::tuning::admission::{ACTIVE, HELD_JOBS, IN_HAND, JOB_BYTES};

/// All times are monotonic.
#[derive(Default)]
pub(super) struct Consumption {
    /// A running total of the credit that they have earned for every caller.
    earned_bytes: i64,
    /// The largest job that was taken since they last paused.
    largest_bytes: i64,
    last_taken: Option<Duration>,
    /// How many first jobs of callers have entered the workers' zone since then.
    first_jobs: i64,
}

impl Consumption {
    /// Counts `jobs` that were taken, with `bytes` in all.
    #[inline]
    pub fn take(&mut self, jobs: i64, bytes: i64, now: Duration) {
        if !self.has_taken_within(IN_HAND, now) {
            self.largest_bytes = 0;
        }
        // This spares most pops the division.
        if bytes > self.largest_bytes {
            self.largest_bytes = self.largest_bytes.max(bytes / jobs);
        }
        self.earned_bytes += bytes + jobs * JOB_BYTES;
        (self.last_taken, self.first_jobs) = (Some(now), 0);
    }

    /// Counts what a worker has removed apart from its queue, such as the data of a finished job.
    #[inline]
    pub fn free(&mut self, bytes: i64) {
        self.earned_bytes += bytes;
    }

    #[inline]
    pub fn earned_bytes(&self) -> i64 {
        self.earned_bytes
    }

    pub fn largest_bytes(&self) -> i64 {
        self.largest_bytes
    }

    /// The room that the jobs in workers' hands may need to come back.
    #[inline]
    pub fn in_hand_bytes(&self, now: Duration) -> i64 {
        if self.has_taken_within(IN_HAND, now) { HELD_JOBS * self.largest_bytes } else { 0 }
    }

    pub fn count_first_job(&mut self) {
        self.first_jobs += 1;
    }

    /// Whether a job from a caller that is not known could be one that a worker has in hand.
    pub fn may_come_back(&self, now: Duration) -> bool {
        self.first_jobs < HELD_JOBS || self.has_taken_within(IN_HAND, now)
    }

    /// Whether more room is likely to be made in a moment.
    pub fn is_active(&self, now: Duration) -> bool {
        self.has_taken_within(ACTIVE, now)
    }

    #[inline]
    fn has_taken_within(&self, period: Duration, now: Duration) -> bool {
        self.last_taken.is_some_and(|taken| now < taken + period)
    }
}
