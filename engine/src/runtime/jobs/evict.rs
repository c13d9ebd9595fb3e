//! Moves idle keys to disk, and fetches off the lock the chunks that they belong in.

use std::time::Duration;

use super::AT_ONCE;
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::segment::Reads;
use crate::tuning::threads::TICK;
use crate::tuning::timers::FAULT_PAUSE_MS;

pub(super) fn step(runtime: &Runtime) -> Result<Duration> {
    let (fetcher, mut reads) = (&runtime.fetcher, Reads::default());
    loop {
        runtime.health().check()?;
        // Evicting writes chunks, so it waits for the cold writer like spilling does.
        let evicted = runtime.update(|state| {
            let is_backlogged = state.memory.is_backlogged(state.dataset.backlog_bytes());
            if is_backlogged { Ok(false) } else { state.evict(&mut reads) }
        });
        match evicted {
            Err(Error::Retry) => fetcher.block_on(reads.fetch(fetcher)),
            Ok(has_work) => {
                // A lock that is taken again at once would starve the clients.
                std::thread::yield_now();
                return Ok(if has_work { AT_ONCE } else { TICK });
            }
            // Those keys stay in RAM, and others may fare better.
            Err(error) => {
                let (now, mut warned) =
                    (runtime.clock.monotonic(), runtime.jobs.evict_warned.lock());
                if warned.is_none_or(|at| now - at >= Duration::from_millis(FAULT_PAUSE_MS)) {
                    tracing::warn!("cannot move keys to disk: {error}");
                    *warned = Some(now);
                }
                return Ok(TICK);
            }
        }
    }
}
