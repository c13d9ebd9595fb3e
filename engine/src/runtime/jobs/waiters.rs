//! Fetches for the waiters that have met data on disk, and serves them.

use std::sync::Arc;
use std::time::Duration;

use super::{AT_ONCE, Job, UNTIL_WOKEN};
use crate::error::Result;
use crate::runtime::{Caller, Runtime};
use crate::tuning::threads::TICK;
use crate::txn::Attempt;

/// Serves at least one waiter, if any has stalled.
pub(super) fn step(runtime: &Arc<Runtime>) -> Result<Duration> {
    let mut attempt = Attempt::for_waiters();
    loop {
        let mut session = runtime.lock();
        runtime.health().check()?;
        if !runtime.is_serving() {
            return Ok(UNTIL_WOKEN);
        }
        session.resume_waiters(&mut attempt);
        let (has_more, ticket) = (session.state().has_stalled_waiters(), session.finish());
        if !runtime.is_committed(ticket) {
            runtime.jobs.wake(Job::Journal);
        }
        if !attempt.is_waiting() {
            return Ok(if has_more { AT_ONCE } else { UNTIL_WOKEN });
        }
        // Without threads, the jobs that make room run only between the steps of this one.
        if attempt.awaits_room() && !runtime.threads {
            return Ok(TICK);
        }
        runtime.fetcher.block_on(runtime.wait(&mut attempt, Caller::Blocking));
    }
}
