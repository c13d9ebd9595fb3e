//! Cancels held jobs, or makes them ready ahead of their time.

use std::ops::ControlFlow;

use super::delays::buckets_for;
use super::held::{BY_RECEIPT, job_in};
use super::record::{group_prefix, receipt_in, sort_key};
use super::{FAR, JobId, JobRecord, LEASES, NEAR, Note, PARKED, Queue, STRANDED, WAITING};
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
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
    queue.finish_steering(store, count).map(|()| count)
}

impl Queue<'_> {
    /// Makes a job ready that was taken from `part`.
    pub(super) fn release(
        self,
        store: &mut Store,
        part: u8,
        mut job: JobRecord,
        value: Value,
    ) -> Result<()> {
        job.held.attempts = match part {
            LEASES => job.held.attempts.saturating_sub(1),
            PARKED => 0,
            _ => job.held.attempts,
        };
        job.held.pushed_ms = job.held.pushed_ms.min(store.now_ms());
        job.notes.set(Note::Holder, None);
        self.make_ready(store, job, value)
    }

    /// Comes after `count` jobs have been cancelled or released.
    pub(super) fn finish_steering(self, store: &mut Store, count: u64) -> Result<()> {
        if count > 0 && self.count(store, &[PARKED]) > 0 {
            // The dead-letter list may have room for the one that is first now.
            self.wake_by(store, store.now_ms())?;
        }
        store.destroy_if_empty(self.handle)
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
        let position = store.starting_with(self.handle, part, &key)?.next();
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
