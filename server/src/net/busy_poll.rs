//! Keeps a thread awake between requests that follow each other closely.
//!
//! Waking an idle core takes longer than a command, and the sender pays for part of it. So a thread
//! that runs out of work polls its sockets a moment longer, and does so less often when
//! recent polls found nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::tuning::{BUSY_POLL_SKIPS_MAX, BUSY_POLL_TIME};

static HAS_TRAFFIC: AtomicBool = AtomicBool::new(false);
static OUT_OF_WORK: Notify = Notify::const_new();

/// Notes that a connection has sent or received.
#[inline]
pub(super) fn note_traffic() {
    // Most calls only read, so that threads do not fight over the cache line.
    if !HAS_TRAFFIC.load(Relaxed) {
        HAS_TRAFFIC.store(true, Relaxed);
    }
}

/// For the runtime to call on a thread that is about to sleep. If there was traffic, this wakes the
/// polling task, which keeps the thread from sleeping.
pub fn before_sleep() {
    if HAS_TRAFFIC.swap(false, Relaxed) {
        OUT_OF_WORK.notify_one();
    }
}

/// The task that does the polling: each time that it yields, the runtime looks at the sockets.
pub async fn run() {
    let mut skips = 0;
    loop {
        for _ in 0..=skips {
            OUT_OF_WORK.notified().await;
        }
        let deadline = Instant::now() + BUSY_POLL_TIME;
        while !HAS_TRAFFIC.load(Relaxed) && Instant::now() < deadline {
            yield_now().await;
        }
        let found_traffic = HAS_TRAFFIC.load(Relaxed);
        skips = if found_traffic { skips / 4 } else { (2 * skips + 1).min(BUSY_POLL_SKIPS_MAX) };
    }
}
