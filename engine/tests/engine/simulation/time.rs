//! The clocks of a test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use forebay_engine::simulation::{Access, Clock, Disk, Environment};

/// A wall clock and a monotonic one, which move only when they are told to.
#[derive(Clone)]
pub struct Time {
    unix_ms: Arc<AtomicU64>,
    monotonic_us: Arc<AtomicU64>,
}

impl Default for Time {
    fn default() -> Self {
        Self { unix_ms: Arc::new(1_800_000_000_000.into()), monotonic_us: Arc::default() }
    }
}

impl Time {
    pub fn now_ms(&self) -> u64 {
        self.unix_ms.load(Ordering::SeqCst)
    }

    /// Lets time pass on both clocks, until the wall clock shows `now_ms`.
    pub fn set(&self, now_ms: u64) {
        self.elapse(Duration::from_millis(now_ms.saturating_sub(self.now_ms())));
        self.jump(now_ms);
    }

    /// Moves the wall clock alone.
    pub fn jump(&self, now_ms: u64) {
        self.unix_ms.store(now_ms, Ordering::SeqCst);
    }

    /// Moves the monotonic clock alone.
    pub fn elapse(&self, duration: Duration) {
        self.monotonic_us.fetch_add(duration.as_micros() as u64, Ordering::SeqCst);
    }

    /// Surroundings with these clocks and no threads.
    pub fn environment(&self, disk: Arc<dyn Disk>, seed: u64) -> Environment {
        let clock = Arc::new(self.clone());
        Environment { disk, clock, seed, threads: false, access: Access::ReadWrite }
    }
}

impl Clock for Time {
    fn unix_ms(&self) -> u64 {
        self.now_ms()
    }

    fn monotonic(&self) -> Duration {
        Duration::from_micros(self.monotonic_us.load(Ordering::SeqCst))
    }
}
