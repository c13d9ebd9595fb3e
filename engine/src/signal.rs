//! Wakes a background thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A flag that one thread waits for. Raising a raised flag costs no system call.
#[derive(Default)]
pub(crate) struct Signal {
    raised: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    pub fn raise(&self) {
        if !self.raised.swap(true, Ordering::SeqCst) {
            drop(self.lock.lock());
            self.changed.notify_one();
        }
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    pub fn lower(&self) {
        self.raised.store(false, Ordering::SeqCst);
    }

    /// Returns once the flag is raised or `timeout` has passed.
    pub fn wait(&self, timeout: Duration) {
        let mut guard = self.lock.lock();
        if !self.raised.load(Ordering::SeqCst) {
            self.changed.wait_for(&mut guard, timeout);
        }
    }
}
