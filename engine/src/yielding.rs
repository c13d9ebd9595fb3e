//! Keeps background work from holding a core that a client's thread wants.

use std::cell::Cell;
use std::time::Instant;

use crate::tuning::threads::BACKGROUND_SLICE;

/// Offers the core to other threads if this one has had it for a slice. The kernel alone would let
/// it run for milliseconds while a client waits. After a long absence it keeps the core for half as
/// long, so that on a busy machine it still gets a third of the time.
pub(crate) fn yield_to_clients() {
    thread_local! {
        static NEXT: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let before = Instant::now();
    if NEXT.get().is_none_or(|next| before >= next) {
        std::thread::yield_now();
        let after = Instant::now();
        NEXT.set(Some(after + BACKGROUND_SLICE.max((after - before) / 2)));
    }
}
