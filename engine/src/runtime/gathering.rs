//! Decides who writes the journal's next batch, and when.
//!
//! Waking the journal's thread takes about as long as a small write to a fast disk. So a caller
//! writes such a batch itself, after waiting a moment for the others that the last batch suggests.
//! Any other batch goes to the thread, which writes it while callers fill the next.

use std::time::Duration;

use super::regroup::Regroup;
use super::write_times::WriteTimes;
use crate::journal::Position;
use crate::tuning::commit::{
    GATHER_DIVISOR, GATHER_GAP_DIVISOR, GATHER_WRITES_MAX, INLINE_TIME_MAX,
};

/// All times are the clock's monotonic ones.
#[derive(Default)]
pub(super) struct Gathering {
    /// When the pending batch got its first transaction.
    since: Option<Duration>,
    /// When it got its last.
    last_turn: Duration,
    current: Turns,
    /// Those of the batch before, which this one will probably resemble.
    previous: Turns,
    pub write_times: WriteTimes,
    /// When the batch before was taken, until it is committed.
    taken_at: Option<Duration>,
    pub regroup: Regroup,
    /// Set while one caller, the *host*, sees to the write for all who wait: the furthest that they need.
    pub hosted: Option<Position>,
}

/// The turns with the lock that have added to a batch.
#[derive(Default)]
struct Turns {
    all: u32,
    /// Those with several transactions.
    pipelines: u32,
    bytes: u64,
    /// How many there were when a waiting caller last looked.
    seen: u32,
}

impl Gathering {
    /// Notes a turn that has added to the batch, and says whether the journal's thread should
    /// start on it now.
    pub fn add_turn(&mut self, transactions: u32, pending_bytes: u64, now: Duration) -> bool {
        self.current.all += 1;
        self.last_turn = now;
        self.current.bytes = pending_bytes;
        self.current.pipelines += u32::from(transactions > 1);
        let gathered = now.saturating_sub(*self.since.get_or_insert(now));
        if self.regroup.is_waiting() {
            return self.regroup.arrive(now);
        }
        gathered > self.write_times.latency() / GATHER_DIVISOR
            && !self.suits_a_caller(pending_bytes)
    }

    /// Whether an async caller had better write the batch itself than wake the thread.
    pub fn suits_a_caller(&self, pending_bytes: u64) -> bool {
        self.own_write_time(pending_bytes).is_some()
    }

    /// What it would then take.
    fn own_write_time(&self, bytes: u64) -> Option<Duration> {
        // Several pipelines bring enough work to keep the caller's thread busy during the write.
        let pipelines = self.current.pipelines.max(self.previous.pipelines);
        self.write_times.of_small(bytes).filter(|&time| pipelines <= 1 && time <= INLINE_TIME_MAX)
    }

    /// Whether a caller who would write the batch should first wait for others.
    pub fn expects_more(&mut self, now: impl FnOnce() -> Duration) -> bool {
        let Turns { all: callers, bytes, ref mut seen, .. } = self.current;
        let has_grown = std::mem::replace(seen, callers) < callers && callers > 1;
        let (Some(since), Some(write_time)) = (self.since, self.own_write_time(bytes)) else {
            return false;
        };
        let deadline = match has_grown {
            true => since + write_time * GATHER_WRITES_MAX,
            // Callers who were answered together come back in a burst. Waiting for others only burns CPU.
            false if callers < self.previous.all => {
                self.last_turn + write_time / GATHER_GAP_DIVISOR
            }
            false => return false,
        };
        now() < deadline
    }

    /// Notes that the batch has been taken. Turns are counted only while every batch is synced.
    pub fn start_next(&mut self, now: Duration, counts_turns: bool) {
        self.regroup.end();
        if self.since.take().is_some() {
            self.previous = std::mem::take(&mut self.current);
            self.taken_at = Some(now);
        } else if !counts_turns {
            self.previous = Turns::default();
        }
    }

    /// Notes a commit, whose callers are about to be released.
    pub fn note_commit(&mut self, now: Duration) {
        let Some(taken_at) = self.taken_at.take() else { return };
        // Callers who write for themselves do their own waiting, and a lone one has nobody to wait for.
        if self.previous.all + self.current.all > 1 && !self.suits_a_caller(self.previous.bytes) {
            self.regroup.begin(self.previous.all, now.saturating_sub(taken_at), now);
        }
    }
}
