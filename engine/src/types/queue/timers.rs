//! Does what has become due in a queue, a bounded amount at a time.

use super::push::ID_SWEEP_MS;
use super::record::receipt_in;
use super::{
    FAR, Holding, ID_ENDS, IDS, LEASE_ENDS, LEASES, NEAR, PARKED, Policy, Queue, STRANDED,
    TIME_BYTES, WAITING,
};
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{JobEvent, Store};
use crate::types::batch;
use crate::types::list::List;

/// The most entries of each part that one run moves, which bounds its time under the lock.
pub(super) const BATCH: u64 = 64;
/// The reason of a job that was not acknowledged in time.
const EXPIRED: &[u8] = b"lease expired";

impl Queue<'_> {
    /// Makes the queue's timer fire no later than `time_ms`.
    pub(super) fn wake_by(self, store: &mut Store, time_ms: u64) -> Result<()> {
        let is_sooner = store.deadline_of(self.handle).is_none_or(|deadline| time_ms < deadline);
        if is_sooner {
            store.schedule(self.handle, Some(time_ms.min(i64::MAX as u64)))
        } else {
            Ok(())
        }
    }

    /// Moves a batch of the jobs that are due, and sets the timer for the next. It removes the
    /// queue's object if nothing is left in it.
    pub(super) fn run_due(self, store: &mut Store) -> Result<()> {
        let (handle, policy, now_ms) = (self.handle, self.policy(store)?, store.now_ms());
        let parked_ms = self.unpark(store, &policy)?;
        let grace_end_ms = store.lease_grace_end_ms();
        if now_ms >= grace_end_ms {
            self.expire_leases(store, &policy)?;
        }
        for _ in 0..self.due_count(store, FAR)?.min(BATCH) {
            let (job, value) = self.take_job(store, FAR, End::Left)?;
            self.hold_job(store, Holding::Delayed, &job, value.as_value())?;
        }
        for _ in 0..self.returnable_count(store)?.min(BATCH) {
            let (job, value) = self.take_job(store, NEAR, End::Left)?;
            self.make_ready(store, job, value.as_value())?;
        }
        let sweep_ms = self.sweep(store)?.then_some(now_ms);
        let claims_ms = self.forget_claims(store)?;

        for (part, obstacle) in [
            (STRANDED, Some(self.key)),
            (WAITING, Some(self.key)),
            (PARKED, policy.dead_letter.as_deref()),
        ] {
            if let Some(key) = obstacle.filter(|_| !store.part(handle, part).is_empty()) {
                self.wait_for(store, key)?;
            }
        }
        let mut next_ms = [parked_ms, sweep_ms, claims_ms].into_iter().flatten().min();
        for (part, slack_ms) in [(LEASE_ENDS, 0), (NEAR, 0), (FAR, 0), (ID_ENDS, ID_SWEEP_MS)] {
            // The timer is never set in the past, or a queue with a backlog would always come first
            // and starve the timers of the others.
            let least_ms = if part == LEASE_ENDS { now_ms.max(grace_end_ms) } else { now_ms };
            let due_ms = self
                .outermost_time(store, part, End::Left)?
                .map(|time_ms| least_ms.max(time_ms + slack_ms));
            next_ms = next_ms.into_iter().chain(due_ms).min();
        }
        store.postpone(handle, next_ms);
        store.destroy_if_empty(handle)
    }

    /// How many entries of a part that is sorted by time are due.
    fn due_count(self, store: &mut Store, part: u8) -> Result<u64> {
        self.count_before(store, part, store.now_ms() + 1)
    }

    /// Ends a batch of the leases that have run out. Each job is pushed to the end that it was
    /// claimed from, so the latest claims go first, and the list gets its old order back.
    fn expire_leases(self, store: &mut Store, policy: &Policy) -> Result<()> {
        let due = self.due_count(store, LEASE_ENDS)?;
        let mut others = Vec::new();
        for position in (due.saturating_sub(BATCH)..due).rev() {
            let receipt = receipt_in(&store.entry(self.handle, LEASE_ENDS, position)?.tag);
            let (position, mut job) =
                self.find_lease(store, receipt)?.expect("each end has its lease");
            let value = self.remove_job(store, LEASES, position, &job)?;
            job.note_failure(Some(EXPIRED));
            if policy.returns_at_once(&job.held) {
                store.count_jobs(self.db, self.key, JobEvent::Retried, 1);
                self.make_ready(store, job, value.as_value())?;
            } else {
                others.push((job, value));
            }
        }
        others.into_iter().rev().try_for_each(|(job, value)| {
            self.fail_attempt(store, policy, job, value.as_value(), None)
        })
    }

    /// Moves a batch of stranded jobs to their list, and of parked ones to the dead-letter list, as
    /// far as those take them. Returns the present time if more may be able to move.
    fn unpark(self, store: &mut Store, policy: &Policy) -> Result<Option<u64>> {
        for _ in 0..BATCH {
            let is_parked = |store: &Store, part| !store.part(self.handle, part).is_empty();
            if is_parked(store, STRANDED)
                && List::find_unless_other(store, self.db, self.key)?.is_some()
            {
                let (job, value) = self.take_job(store, STRANDED, End::Left)?;
                self.make_ready(store, job, value.as_value())?;
                continue;
            }
            if !is_parked(store, PARKED) || policy.dead_letter.is_none() {
                return Ok(None);
            }
            let bytes = batch::inspect(store, self.handle, PARKED, 0, |it| it.content.len())?;
            if !self.can_dead_letter(store, policy, bytes)? {
                return Ok(None);
            }
            let (job, value) = self.take_job(store, PARKED, End::Left)?;
            self.dead_letter(store, policy, job, value.as_value())?;
        }
        Ok(Some(store.now_ms()))
    }
}

/// Runs a batch of what is due, so that a claim need not wait for the timer thread to see a job.
/// Returns the queue, if there still is one.
#[inline]
pub(super) fn run_if_due<'k>(
    store: &mut Store,
    db: Db,
    key: &'k [u8],
) -> Result<Option<Queue<'k>>> {
    match Queue::find(store, db, key)? {
        Some(queue) if store.deadline_of(queue.handle).is_some_and(|it| it <= store.now_ms()) => {
            queue.run_due(store)?;
            Queue::find(store, db, key)
        }
        found => Ok(found),
    }
}

/// What the timer thread does for a queue: it forgets a batch of expired push IDs, which no command
/// waits for, and runs a batch of what is due.
pub(crate) fn run_queue_timer(store: &mut Store, db: Db, key: &[u8]) -> Result<()> {
    let Some(queue) = Queue::find(store, db, key)? else {
        return Ok(());
    };
    let (due, mut ids) = (queue.due_count(store, ID_ENDS)?.min(BATCH), Vec::new());
    for _ in 0..due {
        store.read_ahead(queue.handle, ID_ENDS, End::Left, 0, 1, false);
        ids.push(store.remove(queue.handle, ID_ENDS, 0)?.tag.to_vec());
    }
    // The IDs are scattered over their part. Seeking all of them before the first miss is returned
    // lets one retry fetch all their leaves.
    let misses =
        ids.iter().filter_map(|tag| store.seek(queue.handle, IDS, &tag[TIME_BYTES..]).err());
    misses.last().map_or(Ok(()), Err)?;
    for tag in ids {
        store.unset(queue.handle, IDS, &tag[TIME_BYTES..])?;
    }
    queue.run_due(store)
}
