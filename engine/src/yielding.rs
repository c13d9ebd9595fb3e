//! Keeps background work from holding a core that a client's thread wants.

use std::cell::Cell;
use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_micros(30);

/// Gives up the core if this thread has had it for a moment. Left alone, the kernel would let it
/// run for milliseconds. On a busy machine it still gets a third of the time.
pub(crate) fn yield_to_clients() {
    thread_local! {
        static NEXT: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let before = Instant::now();
    if NEXT.get().is_none_or(|next| before >= next) {
        std::thread::yield_now();
        let after = Instant::now();
        NEXT.set(Some(after + SLICE.max((after - before) / 2)));
    }
}
