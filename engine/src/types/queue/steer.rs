//! Cancels held jobs, or makes them ready ahead of their time.

use std::ops::ControlFlow;

use super::delays::buckets_for;
use super::held::{BY_RECEIPT, job_in};
use super::record::{JobTag, group_prefix, receipt_in, sort_key};
use super::{
    FAR, JobId, JobRecord, JobState, LEASE_ENDS, LEASES, NEAR, Note, PARKED, Queue, STRANDED,
    WAITING,
};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::{End, Entry};
use crate::txn::{Store, Txn, Value};
use crate::types::batch;
use crate::types::list::List;

/// Where a held job is, and what it is.
struct Found {
    part: u8,
    position: u64,
    job: JobRecord,
}

impl Txn<'_> {
    /// Removes held jobs, and returns how many there were. An ID that names none counts 0, as does
    /// a lease that has run out.
    pub fn queue_cancel(
        &mut self,
        db: Db,
        key: &[u8],
        ids: impl IntoIterator<Item = JobId>,
    ) -> Result<u64> {
        self.operation(|store| {
            for_each_found(store, db, key, ids, |store, queue, Found { part, position, job }| {
                queue.remove_job(store, part, position, &job)?;
                if part != WAITING {
                    queue.end_turn(store, &job)?;
                }
                Ok(true)
            })
        })
    }

    /// Makes held jobs ready, whatever the bounds, and returns how many. A leased job gets its
    /// attempt back, and a parked one all of them. One that waits for its group counts 0, since it
    /// cannot overtake.
    pub fn queue_release(
        &mut self,
        db: Db,
        key: &[u8],
        ids: impl IntoIterator<Item = JobId>,
    ) -> Result<u64> {
        self.operation(|store| {
            List::find(store, db, key)?;
            for_each_found(store, db, key, ids, |store, queue, Found { part, position, job }| {
                if part == WAITING {
                    return Ok(false);
                }
                let value = queue.remove_job(store, part, position, &job)?;
                queue.release(store, part, job, value.as_value()).map(|()| true)
            })
        })
    }

    /// [`Txn::queue_release`] for all the leased, the delayed or the parked jobs.
    pub fn queue_release_all(&mut self, db: Db, key: &[u8], state: JobState) -> Result<u64> {
        self.operation(|store| {
            if matches!(state, JobState::Ready | JobState::Waiting) {
                return Err(Error::invalid("only leased, delayed or parked jobs can be released"));
            }
            List::find(store, db, key)?;
            let Some(queue) = Queue::find(store, db, key)? else {
                return Ok(0);
            };
            let count = queue.count(store, state.parts());
            queue.expect_all(store, state);
            // A lease returns to the end that it came from, so the last one claimed goes first.
            let end = if state == JobState::Leased { End::Right } else { End::Left };
            while let Some(part) = queue.first_part(store, state)? {
                let (job, value) = queue.take_job(store, part, end)?;
                queue.release(store, part, job, value.as_value())?;
            }
            store.destroy_if_empty(queue.handle).map(|()| count)
        })
    }
}

/// Does `act` for each ID that names a job, and counts those for which it says yes.
fn for_each_found(
    store: &mut Store,
    db: Db,
    key: &[u8],
    ids: impl IntoIterator<Item = JobId>,
    act: impl Fn(&mut Store, Queue, Found) -> Result<bool>,
) -> Result<u64> {
    let Some(queue) = Queue::find(store, db, key)? else {
        return Ok(0);
    };
    let count = batch::count_each(store, ids, |store, id| {
        queue.find_job(store, &id)?.map_or(Ok(false), |found| act(store, queue, found))
    })?;
    if count > 0 && queue.count(store, &[PARKED]) > 0 {
        // The dead-letter list may have room for the one that is first now.
        queue.wake_by(store, store.now_ms())?;
    }
    store.destroy_if_empty(queue.handle).map(|()| count)
}

impl Queue<'_> {
    /// Makes a job ready that was taken from `part`.
    fn release(self, store: &mut Store, part: u8, mut job: JobRecord, value: Value) -> Result<()> {
        job.held.attempts = match part {
            LEASES => job.held.attempts.saturating_sub(1),
            PARKED => 0,
            _ => job.held.attempts,
        };
        job.held.pushed_ms = job.held.pushed_ms.min(store.now_ms());
        job.notes.set(Note::Holder, None);
        self.make_ready(store, job, value)
    }

    /// Has all the jobs in a state fetched with the next miss. If they are too many for that they are
    /// read in place, since each retry would undo and repeat all that came before its miss.
    fn expect_all(self, store: &mut Store, state: JobState) {
        let ends = (state == JobState::Leased).then_some(LEASE_ENDS);
        for part in state.parts().iter().copied().chain(ends) {
            let total = store.part(self.handle, part).summary();
            if total.bytes - total.offloaded_bytes + total.count * batch::ITEM_BYTES
                > store.reply_limit()
            {
                return store.never_retry();
            }
            store.expect(self.handle, part, 0..total.count, false);
        }
    }

    /// The part that has the first job of a state, unless there is none.
    fn first_part(self, store: &mut Store, state: JobState) -> Result<Option<u8>> {
        let mut first = None;
        for &part in state.parts() {
            if self.count(store, &[part]) > 0 {
                let key = |entry: Entry| JobTag::from_slice(state.key_of(entry.tag));
                let key = batch::inspect(store, self.handle, part, 0, key)?;
                first = first.into_iter().chain([(key, part)]).min();
            }
        }
        Ok(first.map(|(_, part)| part))
    }

    fn find_job(self, store: &mut Store, id: &JobId) -> Result<Option<Found>> {
        let Some(due_ms) = id.due_ms else {
            let lease = self.find_running_lease(store, id.receipt)?;
            return Ok(lease.map(|(position, job)| Found { part: LEASES, position, job }));
        };
        let waiting = id.group.iter().map(|_| (WAITING, BY_RECEIPT));
        let others = [(NEAR, due_ms), (PARKED, BY_RECEIPT), (STRANDED, BY_RECEIPT)];
        let places = waiting.chain(others).chain(buckets_for(due_ms).map(|time_ms| (FAR, time_ms)));
        let mut found = None;
        batch::for_each(store, places, |store, (part, sort_ms)| {
            if found.is_none() {
                found = self.find_sorted(store, part, sort_ms, id)?;
            }
            Ok(())
        })?;
        for part in [PARKED, STRANDED] {
            if found.is_none() {
                found = self.find_unsorted(store, part, id)?;
            }
        }
        Ok(found.filter(|found| JobId::of(&found.job) == *id))
    }

    fn find_sorted(
        self,
        store: &mut Store,
        part: u8,
        sort_ms: u64,
        id: &JobId,
    ) -> Result<Option<Found>> {
        let mut key =
            id.group.as_deref().filter(|_| part == WAITING).map(group_prefix).unwrap_or_default();
        key.extend(sort_key(sort_ms, id.receipt));
        let position = self.starting_with(store, part, &key)?.next();
        position
            .map(|position| Ok(Found { part, position, job: self.job_at(store, part, position)? }))
            .transpose()
    }

    /// Goes through the jobs that version 1 parked, which come first and are in no order.
    fn find_unsorted(self, store: &mut Store, part: u8, id: &JobId) -> Result<Option<Found>> {
        let unsorted = 0..self.count_before(store, part, BY_RECEIPT)?;
        batch::visit_all(store, self.handle, part, unsorted, End::Left, |position, entry| {
            match receipt_in(entry.tag) == id.receipt {
                true => ControlFlow::Break(Found { part, position, job: job_in(part, entry.tag) }),
                false => ControlFlow::Continue(()),
            }
        })
    }
}
