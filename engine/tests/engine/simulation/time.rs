//! The clock of a test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use forebay_engine::simulation::{Access, Clock, Disk, Environment};

/// A clock that moves only when it is set.
#[derive(Clone)]
pub struct Time(Arc<AtomicU64>, Arc<AtomicU64>);

impl Default for Time {
    fn default() -> Self {
        Self(Arc::new(AtomicU64::new(1_800_000_000_000)), Arc::default())
    }
}

impl Time {
    pub fn now_ms(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, now_ms: u64) {
        let before = self.0.swap(now_ms, Ordering::SeqCst);
        self.1.fetch_add(now_ms.saturating_sub(before), Ordering::SeqCst);
    }

    /// Surroundings with this clock and no threads.
    pub fn environment(&self, disk: Arc<dyn Disk>, seed: u64) -> Environment {
        let clock = Arc::new(self.clone());
        Environment { disk, clock, seed, threads: false, access: Access::ReadWrite }
    }
}

impl Clock for Time {
    fn unix_ms(&self) -> u64 {
        self.now_ms()
    }

    fn monotonic(&self) -> std::time::Duration {
        std::time::Duration::from_millis(self.1.load(Ordering::SeqCst))
    }
}
