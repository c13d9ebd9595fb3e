//! Does what has become due in a queue, a bounded amount at a time.

use super::held::receipt_in;
use super::push::ID_SWEEP_MS;
use super::{
    FAR, HeldJob, Holding, ID_ENDS, IDS, LEASE_ENDS, NEAR, PARKED, Policy, Queue, STRANDED,
    TIME_BYTES, decode_time, encode_time,
};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Stored, Txn};
use crate::types::list::ELEMENTS;

/// The most entries of each part that one visit moves.
const BATCH: u64 = 64;
/// How often a parked job looks for a place to go.
const PARKED_POLL_MS: u64 = 100;
/// A far bucket that is this late was not opened by a running server.
const BEHIND_MS: u64 = 5000;

impl Txn<'_> {
    /// Has the queue looked at no later than `time_ms`.
    pub(super) fn wake_by(&mut self, queue: Queue, time_ms: u64) -> Result<()> {
        let is_sooner = self.deadline_of(queue.handle).is_none_or(|deadline| time_ms < deadline);
        if is_sooner {
            self.schedule(queue.handle, Some(time_ms.min(i64::MAX as u64)))
        } else {
            Ok(())
        }
    }

    /// Does some of what is due, for a command that would otherwise see a job late.
    pub(super) fn attend_if_due(&mut self, db: Db, key: &[u8]) -> Result<()> {
        let is_due = |txn: &Self, queue: &Queue| {
            txn.deadline_of(queue.handle).is_some_and(|deadline| deadline <= txn.now_ms())
        };
        let due = self.find_queue(db, key).filter(|queue| is_due(self, queue));
        due.map_or(Ok(()), |queue| self.attend(queue))
    }

    /// Does some of what is due, and the chores that only the timer thread has time for.
    pub(crate) fn attend_on_timer(&mut self, db: Db, key: &[u8]) -> Result<()> {
        let Some(queue) = self.find_queue(db, key) else {
            return Ok(());
        };
        let (due, mut ids) = (self.due_count(queue, ID_ENDS)?.min(BATCH), Vec::new());
        for _ in 0..due {
            ids.push(self.take_first(queue, ID_ENDS)?.tag);
        }
        // They are scattered, so all their leaves are asked for at once.
        let misses =
            ids.iter().filter_map(|tag| self.seek(queue.handle, IDS, &tag[TIME_BYTES..]).err());
        misses.last().map_or(Ok(()), Err)?;
        for tag in ids {
            self.unset(queue.handle, IDS, &tag[TIME_BYTES..])?;
        }
        self.attend(queue)
    }

    pub(super) fn attend(&mut self, queue: Queue) -> Result<()> {
        let (handle, policy, now_ms) = (queue.handle, self.policy_of(queue)?, self.now_ms());
        let parked_ms = self.unpark(queue, &policy)?;
        self.expire_leases(queue, &policy)?;
        for _ in 0..self.due_count(queue, FAR)?.min(BATCH) {
            let Stored { tag, value } = self.take_first(queue, FAR)?;
            self.hold_job(queue, Holding::Delayed, HeldJob::decode(&tag), value.as_value())?;
        }
        // After a long stop, jobs that are still in far buckets may be due before the near ones.
        if self.first_time(queue, FAR)?.is_none_or(|time_ms| time_ms + BEHIND_MS >= now_ms) {
            for _ in 0..self.due_count(queue, NEAR)?.min(BATCH) {
                let Stored { tag, value } = self.take_first(queue, NEAR)?;
                self.make_ready(queue, HeldJob::decode(&tag), value.as_value())?;
            }
        }
        self.fetch_for_waiters(queue)?;

        let waits = !self.part(handle, STRANDED).is_empty()
            || policy.dead_letter.is_some() && !self.part(handle, PARKED).is_empty();
        let mut next_ms = parked_ms.or(waits.then_some(now_ms + PARKED_POLL_MS));
        for (part, slack_ms) in [(LEASE_ENDS, 0), (NEAR, 0), (FAR, 0), (ID_ENDS, ID_SWEEP_MS)] {
            // A queue that is behind takes its turn with the others, not before them.
            let due_ms =
                self.first_time(queue, part)?.map(|time_ms| now_ms.max(time_ms + slack_ms));
            next_ms = next_ms.into_iter().chain(due_ms).min();
        }
        self.postpone(handle, next_ms);
        self.destroy_if_empty(handle)
    }

    /// Waiters cannot retry, so the jobs that they are about to take are fetched first.
    fn fetch_for_waiters(&mut self, queue: Queue) -> Result<()> {
        let waiters = BATCH.min(self.waiters(queue.db, queue.key) as u64);
        let Ok(Some(list)) = self.find_as(queue.db, queue.key, Kind::List) else {
            return Ok(());
        };
        let (len, mut missed) = (self.part(list, ELEMENTS).len(), false);
        for position in (0..len.min(waiters)).flat_map(|distance| [distance, len - 1 - distance]) {
            let loaded =
                self.entry(list, ELEMENTS, position).and_then(|element| self.load(element.value));
            missed |= matches!(loaded, Err(Error::Retry));
        }
        if missed { Err(Error::Retry) } else { Ok(()) }
    }

    /// How many entries of a part that is sorted by time are due.
    fn due_count(&mut self, queue: Queue, part: u8) -> Result<u64> {
        let (Ok(position) | Err(position)) =
            self.seek(queue.handle, part, &encode_time(self.now_ms() + 1))?;
        Ok(position)
    }

    fn first_time(&mut self, queue: Queue, part: u8) -> Result<Option<u64>> {
        let has_any = !self.part(queue.handle, part).is_empty();
        has_any.then(|| Ok(decode_time(&self.entry(queue.handle, part, 0)?.tag))).transpose()
    }

    fn take_first(&mut self, queue: Queue, part: u8) -> Result<Stored> {
        self.read_ahead(queue.handle, part, End::Left, 0, 1, false);
        self.remove(queue.handle, part, 0).map(Stored::from)
    }

    /// The latest claims return first, so that the list gets its old order back.
    fn expire_leases(&mut self, queue: Queue, policy: &Policy) -> Result<()> {
        let due = self.due_count(queue, LEASE_ENDS)?;
        let mut others = Vec::new();
        for position in (due.saturating_sub(BATCH)..due).rev() {
            let receipt = receipt_in(&self.entry(queue.handle, LEASE_ENDS, position)?.tag);
            let (position, job) = self.find_lease(queue, receipt)?.expect("each end has its lease");
            let value = self.remove_lease(queue, position, job)?;
            if Self::returns_at_once(policy, &job) {
                self.make_ready(queue, job, value.as_value())?;
            } else {
                others.push((job, value));
            }
        }
        others
            .into_iter()
            .rev()
            .try_for_each(|(job, value)| self.fail_attempt(queue, policy, job, value.as_value()))
    }

    /// Moves on the parked jobs that can go. Returns the present time if more can.
    fn unpark(&mut self, queue: Queue, policy: &Policy) -> Result<Option<u64>> {
        for _ in 0..BATCH {
            let is_parked = |txn: &Self, part| !txn.part(queue.handle, part).is_empty();
            if is_parked(self, STRANDED) && self.find_as(queue.db, queue.key, Kind::List).is_ok() {
                let Stored { tag, value } = self.take_first(queue, STRANDED)?;
                self.make_ready(queue, HeldJob::decode(&tag), value.as_value())?;
                continue;
            }
            let first = (is_parked(self, PARKED) && policy.dead_letter.is_some())
                .then(|| self.entry(queue.handle, PARKED, 0));
            match first.transpose()? {
                Some(Stored { tag, value })
                    if self.can_bury(queue, policy, value.as_value().len())? =>
                {
                    self.take_first(queue, PARKED)?;
                    self.bury(queue, policy, HeldJob::decode(&tag), value.as_value())?;
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(self.now_ms()))
    }
}
