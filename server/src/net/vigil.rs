//! Keeps a thread awake between requests that follow each other closely.
//!
//! Waking an idle core takes longer than a command, and the sender pays for part of it. So a thread
//! that runs out of work polls its sockets a moment longer, for as long as that tends to pay.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::yield_now;

const PATIENCE: Duration = Duration::from_micros(60);
/// When requests are further apart, at most one pause in this many is spent polling.
const SKIPS_MAX: u32 = 127;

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

/// For the runtime to call on a thread that is about to sleep. Waking a task calls that off.
pub fn before_sleep() {
    if HAS_TRAFFIC.swap(false, Relaxed) {
        OUT_OF_WORK.notify_one();
    }
}

/// The task that does the polling: each time that it yields, the runtime looks at the sockets.
pub async fn keep() {
    let mut skips = 0;
    loop {
        for _ in 0..=skips {
            OUT_OF_WORK.notified().await;
        }
        let deadline = Instant::now() + PATIENCE;
        while !HAS_TRAFFIC.load(Relaxed) && Instant::now() < deadline {
            yield_now().await;
        }
        let has_paid = HAS_TRAFFIC.load(Relaxed);
        skips = if has_paid { skips / 4 } else { (2 * skips + 1).min(SKIPS_MAX) };
    }
}
