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

        skips = next_skips(skips, HAS_TRAFFIC.load(Relaxed));
    }
}

/// A poll in vain outweighs five that find traffic. A client that is not waiting for the server
/// still sends some requests in quick succession, and polling for those would double the CPU time.
fn next_skips(skips: u32, found_traffic: bool) -> u32 {
    if found_traffic { skips * 3 / 4 } else { (4 * skips + 3).min(BUSY_POLL_SKIPS_MAX) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skips_when_one_fails_in(polls: u32) -> u32 {
        let found = (1..=100 * polls).map(|poll| poll % polls != 1);
        found.fold(BUSY_POLL_SKIPS_MAX / 2, next_skips)
    }

    #[test]
    fn polling_goes_on_only_while_nearly_every_poll_finds_traffic() {
        assert_eq!(skips_when_one_fails_in(20), 0);
        assert!(skips_when_one_fails_in(2) > BUSY_POLL_SKIPS_MAX / 2);
    }
}
