//! The two kinds of time that the engine reads.

use std::time::{Duration, Instant, SystemTime};

/// The engine's only source of time, so that a test can supply its own.
pub trait Clock: Send + Sync {
    /// The date in Unix milliseconds, for deadlines. It may jump in either direction.
    fn unix_ms(&self) -> u64;
    /// The time since some fixed moment, for pacing. It never goes back.
    fn monotonic(&self) -> Duration;
}

/// The operating system's clocks.
pub(crate) struct SystemClock(Instant);

impl SystemClock {
    pub fn new() -> Self {
        Self(Instant::now())
    }
}

impl Clock for SystemClock {
    fn unix_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
    }

    fn monotonic(&self) -> Duration {
        self.0.elapsed()
    }
}
