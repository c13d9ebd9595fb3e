//! Turns Ctrl-C into an error, so that servers, mounts and data are cleaned up on the way out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

/// Polls `is_done` until it holds or `limit` has passed, and says whether it held.
pub fn wait_for(
    limit: Duration,
    interval: Duration,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    let start = Instant::now();
    while !is_done()? {
        if start.elapsed() >= limit {
            return Ok(false);
        }
        check_interrupt()?;
        std::thread::sleep(interval);
    }
    Ok(true)
}

/// A sleep that can be interrupted.
pub fn pause(duration: Duration) -> Result<()> {
    wait_for(duration, Duration::from_millis(20), || Ok(false)).map(drop)
}
