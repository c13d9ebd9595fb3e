//! What becomes of a job whose attempt has failed.

use super::{Holding, JobRecord, Note, Policy, Queue};
use crate::error::{Error, Result};
use crate::sequence::End;
use crate::txn::{JobEvent, Store, Value};
use crate::types::list::{self, List};

/// A longer name is not copied into each dead letter, where it would count as new data.
const ORIGIN_BYTES_MAX: usize = 1024;

impl JobRecord {
    /// Notes that its lease has ended in a failure.
    pub(super) fn note_failure(&mut self, reason: Option<&[u8]>) {
        self.notes.set(Note::Holder, None);
        self.notes.set(Note::Reason, reason);
    }
}

impl Queue<'_> {
    /// Sends a job on after a failed attempt: back to its list, after `delay_ms` or else the
    /// backoff, or to the dead-letter list if it is out of attempts. It is parked if that list
    /// cannot take it.
    pub(super) fn fail_attempt(
        self,
        store: &mut Store,
        policy: &Policy,
        mut job: JobRecord,
        value: Value,
        delay_ms: Option<u64>,
    ) -> Result<()> {
        if policy.is_out_of_attempts(&job.held) {
            return match self.can_dead_letter(store, policy, value.len())? {
                true => self.dead_letter(store, policy, job, value),
                false => self.park(store, Holding::Parked, job, value),
            };
        }
        store.count_jobs(self.db, self.key, JobEvent::Retried, 1);
        match delay_ms.map_or_else(|| self.backoff_ms(store, policy, job.held.attempts), Ok)? {
            0 => self.make_ready(store, job, value),
            delay_ms => {
                job.held.due_ms = store.now_ms().saturating_add(delay_ms);
                self.hold_job(store, Holding::Delayed, &job, value)
            }
        }
    }

    /// The wait after a job's failure number `attempts`. The jitter keeps jobs that failed together
    /// from all coming back together.
    fn backoff_ms(self, store: &mut Store, policy: &Policy, attempts: u32) -> Result<u64> {
        let backoff_max_ms = self.controls(store)?.backoff_max_ms;
        if backoff_max_ms == 0 {
            return Ok(policy.backoff_ms);
        }
        let factor = 2u64.saturating_pow(attempts.saturating_sub(1));
        let longest_ms = policy.backoff_ms.saturating_mul(factor).min(backoff_max_ms);
        Ok(store.random().u64(longest_ms.div_ceil(2)..=longest_ms))
    }

    /// Whether there is a dead-letter list with room for `bytes`.
    pub(super) fn can_dead_letter(
        self,
        store: &mut Store,
        policy: &Policy,
        bytes: u64,
    ) -> Result<bool> {
        let Some(key) = &policy.dead_letter else {
            return Ok(false);
        };
        let Some(list) = List::find_unless_other(store, self.db, key)? else {
            return Ok(false);
        };
        match list::check_bounds(store, self.db, key, list, 1, bytes) {
            Err(Error::QueueFull { .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Moves a job out of its group and to the dead-letter list. Its count of attempts is reset, so
    /// that it gets all its attempts again if someone moves it back.
    pub(super) fn dead_letter(
        self,
        store: &mut Store,
        policy: &Policy,
        job: JobRecord,
        value: Value,
    ) -> Result<()> {
        let mut letter = job.clone();
        letter.held.attempts = 0;
        letter.notes.set(Note::Group, None);
        letter.notes.set(Note::Origin, Some(self.key).filter(|it| it.len() <= ORIGIN_BYTES_MAX));
        letter.notes.set(Note::OriginGroup, job.group());
        let key = policy.dead_letter.as_deref().unwrap_or_default();
        list::append_moved(store, self.db, key, End::Right, &letter.element_tag(), value)?;
        store.count_jobs(self.db, self.key, JobEvent::DeadLettered, 1);
        store.count_jobs(self.db, key, JobEvent::Pushed, 1);
        self.end_turn(store, &job)
    }
}
