//! The clock of a test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use forebay_engine::simulation::{Access, Disk, Environment};

/// A clock that moves only when it is set.
#[derive(Clone)]
pub struct Time(Arc<AtomicU64>);

impl Default for Time {
    fn default() -> Self {
        Self(Arc::new(AtomicU64::new(1_800_000_000_000)))
    }
}

impl Time {
    pub fn now_ms(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, now_ms: u64) {
        self.0.store(now_ms, Ordering::SeqCst);
    }

    /// Surroundings with this clock and no threads.
    pub fn environment(&self, disk: Arc<dyn Disk>, seed: u64) -> Environment {
        let time = self.clone();
        let clock = Arc::new(move || time.now_ms());
        Environment { disk, clock, seed, threads: false, access: Access::ReadWrite }
    }
}
