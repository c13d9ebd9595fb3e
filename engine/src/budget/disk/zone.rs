//! Shares out the room between the two limits, so that no kind of caller can take that of a kind
//! which is more surely a worker.
//!
//! | Quarter | Who may make the store grow there |
//! |---|---|
//! | First two | Every caller that has credit. Its first job waits, and the longer the deeper. |
//! | Third | No caller's first job. Later ones cost double, so the busiest callers run out first. |
//! | Last | Only workers, and writes that add no job. |
//!
//! A lowered budget or another program can put a store deep in the zone, or beyond it, without any
//! growth. Its workers must still be able to retry, so in the second half every caller may put back
//! what has been freed there. First jobs count double in that, so the store keeps shrinking.

use std::time::Duration;

use crate::tuning::admission::{PACE_MAX, PATIENCE, SMALL_BYTES};

/// Where a store is in the workers' zone.
#[derive(Clone, Copy)]
pub(super) struct Zone {
    quarter_bytes: i64,
    /// How far the store is beyond the first limit. It is negative below.
    depth_bytes: i64,
    /// What it has grown by in the second half, less what it has shrunk by.
    excess_bytes: i64,
    /// The most that the retry of one job may take.
    retry_bytes: i64,
}

impl Zone {
    #[inline]
    pub fn new(zone_bytes: i64, depth_bytes: i64, excess_bytes: i64, job_bytes: i64) -> Self {
        let (quarter_bytes, retry_bytes) = (zone_bytes / 4, job_bytes + SMALL_BYTES);
        Self { quarter_bytes, depth_bytes, excess_bytes, retry_bytes }
    }

    #[inline]
    pub fn is_entered(self) -> bool {
        self.depth_bytes > 0
    }

    #[inline]
    pub fn is_in_second_half(self) -> bool {
        self.depth_bytes >= 2 * self.quarter_bytes
    }

    #[inline]
    pub fn bytes(self) -> i64 {
        4 * self.quarter_bytes
    }

    /// How far new jobs may together be ahead of the consumers: half of the zone, less what the jobs
    /// in hand may take, but at least one job.
    pub fn overdraft_bytes(self, held_bytes: i64) -> i64 {
        (2 * self.quarter_bytes - held_bytes).max(self.retry_bytes)
    }

    /// The most credit that one caller can have, so that a burst stays in the first quarter.
    #[inline]
    pub fn credit_bytes_max(self) -> i64 {
        self.quarter_bytes
    }

    /// How long a caller's first job waits. Its first write of other data waits only in the second
    /// quarter and beyond, since a worker may store each result on a new connection.
    pub fn pace(self, is_job: bool) -> Duration {
        let quarters = self.depth_bytes as f64 / self.quarter_bytes.max(1) as f64;
        match is_job {
            true => PATIENCE + (PACE_MAX - PATIENCE).mul_f64((quarters / 2.0).clamp(0.0, 1.0)),
            false => PACE_MAX.mul_f64((quarters - 1.0).clamp(0.0, 1.0)),
        }
    }

    /// The excess after a transaction.
    #[inline]
    pub fn excess_after(self, grown_bytes: i64, is_first_job: bool) -> i64 {
        let counted_bytes = if is_first_job { 2 * grown_bytes } else { grown_bytes };
        match self.is_in_second_half() {
            true => (self.excess_bytes + counted_bytes).max(-self.quarter_bytes),
            false => 0,
        }
    }

    /// A job is there twice between its retry and the acknowledgement of its first attempt, so one
    /// may come ahead of what is freed.
    pub fn admits_first_job(self, grown_bytes: i64) -> bool {
        !self.is_in_second_half() || self.excess_bytes + grown_bytes <= self.retry_bytes
    }

    /// Whether later jobs have made the store grow in the second half. First jobs alone cannot, since
    /// they stop at an excess of two retries.
    #[inline]
    pub fn is_crowded(self) -> bool {
        self.is_in_second_half()
            && self.excess_bytes > 2 * self.retry_bytes + self.retry_bytes.min(self.quarter_bytes)
    }

    pub fn admits_later_job(self) -> bool {
        !self.is_crowded() || self.depth_bytes < 3 * self.quarter_bytes
    }
}
