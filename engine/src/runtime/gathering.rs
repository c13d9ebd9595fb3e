//! Decides who writes the journal's next batch, and when.
//!
//! Waking the journal's thread takes about as long as a small write to a fast disk. So a caller
//! writes such a batch itself, after waiting a moment for the others that the last batch suggests.
//! Any other batch goes to the thread, which writes it while callers fill the next.

use std::time::Duration;

use crate::tuning::commit::{
    AWAITED_CALLERS_MAX, GATHER_DIVISOR, GATHER_MIN, INLINE_BYTES_MAX, INLINE_TIME_MAX,
    OUTLIER_FACTOR, OUTLIER_MIN, WRITE_TIME_SAMPLES,
};

/// All times are the clock's monotonic ones.
#[derive(Default)]
pub(super) struct Gathering {
    /// When the pending batch got its first transaction.
    since: Option<Duration>,
    current: Turns,
    /// Those of the batch before, which this one will probably resemble.
    previous: Turns,
    /// A moving average of what writing a small batch takes, with its sync.
    write_time: Duration,
}

/// The turns with the lock that have added to a batch.
#[derive(Default)]
struct Turns {
    all: u32,
    /// Those with several transactions.
    pipelines: u32,
}

impl Gathering {
    /// Notes a turn that has added to the batch, and says whether the journal's thread should
    /// start on it now.
    pub fn add_turn(&mut self, transactions: u32, pending_bytes: u64, now: Duration) -> bool {
        self.current.all += 1;
        self.current.pipelines += u32::from(transactions > 1);
        let gathered = now.saturating_sub(*self.since.get_or_insert(now));
        gathered > (self.write_time / GATHER_DIVISOR).max(GATHER_MIN)
            && !self.suits_a_caller(pending_bytes)
    }

    /// Whether an async caller had better write the batch itself than wake the thread.
    pub fn suits_a_caller(&self, pending_bytes: u64) -> bool {
        // Several pipelines bring enough work to keep the caller's thread busy during the write.
        self.current.pipelines.max(self.previous.pipelines) <= 1
            && pending_bytes <= INLINE_BYTES_MAX
            && self.write_time <= INLINE_TIME_MAX
    }

    /// Whether a caller who would write the batch should first wait for others.
    pub fn expects_more(&self, pending_bytes: u64, now: impl FnOnce() -> Duration) -> bool {
        let callers = self.current.all.max(self.previous.all);
        let patience =
            self.write_time / 2 + self.write_time * callers.min(AWAITED_CALLERS_MAX) / 32;
        callers > 1
            && self.suits_a_caller(pending_bytes)
            && self.since.is_some_and(|since| now().saturating_sub(since) < patience)
    }

    /// Notes that the batch has been taken.
    pub fn start_next(&mut self) {
        if self.since.take().is_some() {
            self.previous = std::mem::take(&mut self.current);
        }
    }

    /// Notes how long a batch took. Only small ones show the disk's latency.
    pub fn note_write(&mut self, bytes: u64, took: Duration) {
        if (1..=INLINE_BYTES_MAX).contains(&bytes) {
            let sample = took.min((self.write_time * OUTLIER_FACTOR).max(OUTLIER_MIN));
            self.write_time =
                (self.write_time * (WRITE_TIME_SAMPLES - 1) + sample) / WRITE_TIME_SAMPLES;
        }
    }
}
