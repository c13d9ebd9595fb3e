//! Holds a batch back for the callers that the last one has released.
//!
//! Callers that send their next request as soon as they have a reply come back a moment after a
//! commit. If the next write started without them, they would wait for that one and then for their own,
//! and so would everyone from then on. So it waits for them, as long as that takes less than a
//! write. When they do not come back in time, it waits less and less often.

use std::time::Duration;

use crate::tuning::commit::{
    REGROUP_SKIPS_MAX, REGROUP_TIME_MAX, REGROUP_TIME_SHARE, REGROUP_TURNS_SHARE,
};

/// All times are the clock's monotonic ones.
#[derive(Default)]
pub(super) struct Regroup {
    wait: Option<Wait>,
    /// How long the batch before took from its start to its commit.
    round_time: Duration,
    /// How many commits go by between two waits, and how many of them are left.
    skips: u32,
    skips_left: u32,
}

struct Wait {
    /// The callers that were released, and those of them that have yet to come back.
    released: u32,
    missing: u32,
    deadline: Duration,
    /// Whether the journal's thread will wake up at the deadline.
    has_timer: bool,
}

impl Regroup {
    /// Starts a wait after a commit that took `round_time`, unless it is to be skipped.
    pub fn begin(&mut self, released: u32, round_time: Duration, now: Duration) {
        // The shorter of two, so that one slow write does not cause a long wait.
        let round_time = round_time.min(std::mem::replace(&mut self.round_time, round_time));
        if self.skips_left > 0 {
            self.skips_left -= 1;
        } else {
            let deadline = now + round_time.mul_f32(REGROUP_TIME_SHARE).min(REGROUP_TIME_MAX);
            self.wait = Some(Wait { released, missing: released, deadline, has_timer: false });
        }
    }

    /// Counts a caller, and says whether the wait is over now.
    pub fn arrive(&mut self, now: Duration) -> bool {
        let is_over = self.wait.as_mut().is_some_and(|wait| {
            let is_late = now >= wait.deadline;
            wait.missing = wait.missing.saturating_sub((!is_late).into());
            is_late || wait.missing == 0
        });
        if is_over {
            self.end();
        }
        is_over
    }

    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn has_timer(&self) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.has_timer)
    }

    /// How long the journal's thread is to sleep before it asks again, or `None` if it may write.
    pub fn set_timer(&mut self, now: Duration) -> Option<Duration> {
        let wait = self.wait.as_mut()?;
        if now >= wait.deadline {
            self.end();
            return None;
        }
        wait.has_timer = true;
        Some(wait.deadline - now)
    }

    /// Ends the wait, if there is one, and learns from how many have come back.
    pub fn end(&mut self) {
        let Some(Wait { released, missing, .. }) = self.wait.take() else { return };
        let has_paid = (released - missing) as f32 >= released as f32 * REGROUP_TURNS_SHARE;
        self.skips =
            if has_paid { self.skips / 4 } else { (2 * self.skips + 1).min(REGROUP_SKIPS_MAX) };
        // A single failure is taken for chance.
        self.skips_left = self.skips / 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUND: Duration = Duration::from_millis(1);

    /// Lets `back` of eight callers return after each of 200 commits, and counts the waits.
    fn waits(regroup: &mut Regroup, back: u32) -> usize {
        let waited = (0..200).map(|commit| commit * 2 * ROUND).filter(|&now| {
            regroup.begin(8, ROUND, now);
            let waits = regroup.is_waiting();
            let completions = (0..back).filter(|_| regroup.arrive(now)).count();
            assert_eq!(completions, usize::from(waits && back == 8));
            assert_eq!(regroup.set_timer(now + ROUND), None, "no wait lasts as long as a write");
            waits
        });
        waited.count()
    }

    #[test]
    fn it_waits_for_callers_only_while_they_come_back() {
        let mut regroup = Regroup::default();
        assert_eq!(waits(&mut regroup, 8), 200);
        assert_eq!(waits(&mut regroup, 7), 200);
        assert!(waits(&mut regroup, 4) < 15);
        assert!(waits(&mut regroup, 8) > 100);
    }

    #[test]
    fn a_caller_that_comes_late_ends_the_wait() {
        let mut regroup = Regroup::default();
        regroup.begin(8, ROUND, Duration::ZERO);
        assert!(regroup.arrive(ROUND) && !regroup.is_waiting());
    }

    #[test]
    fn one_slow_write_causes_no_long_wait() {
        let mut regroup = Regroup::default();
        waits(&mut regroup, 8);
        regroup.begin(8, 1000 * ROUND, Duration::ZERO);
        assert!(regroup.set_timer(Duration::ZERO).is_some_and(|pause| pause < ROUND));
    }
}
