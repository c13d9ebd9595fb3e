//! When each job runs next: after its pause, or as soon as it is woken.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::Job;
use crate::signal::Signal;

#[derive(Default)]
pub(in crate::runtime) struct Schedule {
    signals: [Arc<Signal>; Job::ALL.len()],
    /// The monotonic times at which the pauses end.
    pause_ends: [Mutex<Duration>; Job::ALL.len()],
}

impl Schedule {
    /// What wakes a job, for the layers below that have work for it.
    pub fn signal(&self, job: Job) -> Arc<Signal> {
        self.signals[job as usize].clone()
    }

    #[inline]
    pub fn wake(&self, job: Job) {
        self.signals[job as usize].raise();
    }

    /// The step sees all that came before this, so only a later wake-up calls for another.
    pub fn begin_step(&self, job: Job) {
        self.signals[job as usize].lower();
    }

    pub fn rest_until(&self, job: Job, end: Duration) {
        *self.pause_ends[job as usize].lock() = end;
    }

    pub fn is_due(&self, job: Job, now: Duration) -> bool {
        self.signals[job as usize].is_raised() || *self.pause_ends[job as usize].lock() <= now
    }

    /// Blocks a job's thread until the job is due.
    pub fn sleep(&self, job: Job, pause: Duration) {
        if !pause.is_zero() {
            self.signals[job as usize].wait(pause);
        }
    }
}
