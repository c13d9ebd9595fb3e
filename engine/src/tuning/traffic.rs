//! The counters of the busiest queues.

/// How many queues are counted beside twice those that are reported, so that a busy one can show
/// itself among many short-lived keys. Up to three quarters of this are dropped at a time.
pub const CANDIDATES: usize = 2048;
/// A queue with a longer name is not counted, which bounds the table's memory.
pub const NAME_BYTES_MAX: usize = 512;
/// Each report takes this fraction off a queue's score, so about the last eight intervals count.
pub const DECAY_DIVISOR: u64 = 8;
/// A queue that is being reported counts as so many times as busy, and by so many jobs more. Each
/// change of the choice costs a monitoring system new series.
pub const INCUMBENT_FACTOR: u64 = 2;
pub const INCUMBENT_BONUS: u64 = 16;
/// It loses that advantage after this long without a job.
pub const IDLE_MS: u64 = 10 * 60 * 1000;
/// A transaction's log of events is summed up when it has grown by this many, of 16 bytes each.
pub const LOG_ENTRIES: usize = 4096;
