//! CLIENT PAUSE.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

/// Which commands wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Paused {
    /// Those that may change or publish anything.
    Writes,
    /// All.
    All,
}

/// The pause in force, if any.
#[derive(Default)]
pub struct Pause {
    /// Spares other commands the lock and the clock.
    may_be_on: AtomicBool,
    current: Mutex<Option<(Paused, Instant)>>,
    /// How many connections wait for its end.
    pub waiting: AtomicUsize,
}

impl Pause {
    /// What is paused now, and until when.
    #[inline]
    pub fn current(&self) -> Option<(Paused, Instant)> {
        if !self.may_be_on.load(Relaxed) {
            return None;
        }
        let mut current = self.current.lock();
        current.take_if(|(_, end)| *end <= Instant::now());
        self.may_be_on.store(current.is_some(), Relaxed);
        *current
    }

    /// Starts a pause, which is at least as wide and as long as the one in force. Returns its end.
    pub fn begin(&self, paused: Paused, end: Instant) -> Instant {
        let (old_paused, old_end) = self.current().unwrap_or((paused, end));
        let mut current = self.current.lock();
        self.may_be_on.store(true, Relaxed);
        current.insert((paused.max(old_paused), end.max(old_end))).1
    }

    /// Ends it. The connections that wait must then be woken.
    pub fn end(&self) {
        *self.current.lock() = None;
    }
}
