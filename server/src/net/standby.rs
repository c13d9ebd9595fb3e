//! Lets a connection write the journal on its own thread, without a slow disk stalling the others.
//!
//! `block_in_place` queues a thread's other tasks for the runtime's spare thread, and takes them
//! back if that has not started on them. Waking it for every write would cost as much as writing
//! there, so while writes are quick the spare thread is kept busy with watching them. Once one
//! lasts, it stops watching, and so comes to the queued tasks.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::tuning::{SLOW_WRITE_TIME, WATCHED_WRITES_MAX};

/// The runtime's `max_blocking_threads`. With more, another would be woken. So whatever else blocks
/// for long needs a thread of its own.
pub const SPARE_THREADS: usize = 1;

static STARTED_WRITES: AtomicU64 = AtomicU64::new(0);
static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Runs `write`. If that takes long, another thread serves this one's connections meanwhile.
pub fn cover(write: &mut dyn FnMut()) {
    let number = STARTED_WRITES.fetch_add(1, Relaxed) + 1;
    if !IS_WATCHED.swap(true, Relaxed) {
        tokio::task::spawn_blocking(move || watch(number));
    }
    tokio::task::block_in_place(write);
}

/// Returns when no write has started for a while: the last one is slow, or the server is idle.
fn watch(first: u64) {
    let mut seen = first;
    while seen - first < WATCHED_WRITES_MAX {
        std::thread::sleep(SLOW_WRITE_TIME);
        if std::mem::replace(&mut seen, STARTED_WRITES.load(Relaxed)) == seen {
            break;
        }
    }
    IS_WATCHED.store(false, Relaxed);
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn the_only_thread_serves_others_during_a_write_that_does_not_end() {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).max_blocking_threads(SPARE_THREADS).build().unwrap();
        let writer = runtime.spawn(async {
            for _ in 0..3 {
                (0..100).for_each(|_| cover(&mut || {}));
                let (sender, receiver) = mpsc::channel();
                tokio::spawn(async move { sender.send(()) });
                cover(&mut || receiver.recv().unwrap());
                tokio::task::yield_now().await;
            }
        });
        runtime.block_on(writer).unwrap();
    }
}
