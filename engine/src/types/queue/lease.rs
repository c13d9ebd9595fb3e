//! Claims jobs, and ends their leases.

use std::ops::ControlFlow;

use bytes::Bytes;

use super::record::{receipt_in, sort_key};
use super::{Holding, JobRecord, LEASE_ENDS, LEASES, Note, Queue, Receipt, seal, timers};
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{Form, JobEvent, OwnedEntry, Store, StoredValue, Txn, Value};
use crate::types::batch;
use crate::types::list::List;

/// A job under a new lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim<F = Bytes> {
    /// Finishes, returns or extends it.
    pub receipt: Receipt,
    /// The element.
    pub job: F,
    /// Which claim of this job it is, from 1.
    pub attempt: u32,
}

/// How [`Txn::queue_claim_with`] leases jobs.
#[derive(Debug, Clone, Copy)]
pub struct Lease<'a> {
    /// The end of the list.
    pub end: End,
    /// The most jobs.
    pub count: u64,
    /// How long each lease lasts.
    pub lease_ms: u64,
    /// Who takes them, for those who list the leases.
    pub holder: Option<&'a [u8]>,
}

impl Txn<'_> {
    /// Leases up to `count` jobs from an end of a list, as far as its
    /// [`Controls`](super::Controls) allow. Each returns to that end unless it is acknowledged
    /// within `lease_ms`. A full disk or memory does not refuse this.
    pub fn queue_claim(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        count: u64,
        lease_ms: u64,
    ) -> Result<Vec<Claim>> {
        self.queue_claim_as(db, key, end, count, lease_ms)
    }

    /// [`Txn::queue_claim`], in any [`Form`].
    pub fn queue_claim_as<F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        end: End,
        count: u64,
        lease_ms: u64,
    ) -> Result<Vec<Claim<F>>> {
        self.queue_claim_with(db, key, Lease { end, count, lease_ms, holder: None })
    }

    /// [`Txn::queue_claim_as`], for a holder with a name.
    pub fn queue_claim_with<F: Form>(
        &mut self,
        db: Db,
        key: &[u8],
        lease: Lease,
    ) -> Result<Vec<Claim<F>>> {
        self.operation(|store| {
            let queue = timers::run_if_due(store, db, key)?;
            let Some(list) = List::find(store, db, key)? else {
                return Ok(Vec::new());
            };
            let controls = queue.map(|it| it.controls(store)).transpose()?.unwrap_or_default();
            let allowed = queue.map_or(Ok(u64::MAX), |it| it.claims_allowed(store, &controls))?;
            let elements = match lease.count.min(allowed) {
                0 => return Ok(Vec::new()),
                1 => vec![list.take_one(store, lease.end)?],
                count => list.take_many::<F>(store, lease.end, count)?,
            };
            let queue = queue.unwrap_or_else(|| Queue::create(store, db, key));
            store.announce_memory(elements.len() * size_of::<Claim<F>>())?;
            let claims =
                batch::map_each(store, elements, |store, it| queue.lease(store, list, it, lease))?;
            queue.count_claims(store, &controls, claims.len() as u64)?;
            store.count_jobs(db, key, JobEvent::Popped, claims.len() as u64);
            list.destroy_if_empty(store).map(|()| claims)
        })
    }

    /// Finishes a job. False if its lease has run out or never was.
    pub fn queue_ack(&mut self, db: Db, key: &[u8], receipt: Receipt) -> Result<bool> {
        self.operation(|store| acknowledge(store, db, key, receipt))
    }

    /// Like [`Txn::queue_ack`] for each receipt, but what they need from disk is fetched together.
    /// Returns how many jobs it finished.
    pub fn queue_ack_all(
        &mut self,
        db: Db,
        key: &[u8],
        receipts: impl IntoIterator<Item = Receipt>,
    ) -> Result<u64> {
        self.operation(|store| {
            batch::count_each(store, receipts, |store, it| acknowledge(store, db, key, it))
        })
    }

    /// Gives a job back after a failed attempt: after `delay_ms`, or else the policy's backoff.
    pub fn queue_nack(
        &mut self,
        db: Db,
        key: &[u8],
        receipt: Receipt,
        delay_ms: Option<u64>,
    ) -> Result<bool> {
        self.queue_nack_with(db, key, receipt, delay_ms, None)
    }

    /// [`Txn::queue_nack`], with a reason that stays with the job until it fails again.
    pub fn queue_nack_with(
        &mut self,
        db: Db,
        key: &[u8],
        receipt: Receipt,
        delay_ms: Option<u64>,
        reason: Option<&[u8]>,
    ) -> Result<bool> {
        self.operation(|store| {
            end_lease(store, db, key, receipt, |store, queue, mut job, value| {
                job.note_failure(reason);
                let policy = queue.policy(store)?;
                queue.fail_attempt(store, &policy, job, value, delay_ms)
            })
        })
    }

    /// Makes a lease end `lease_ms` from now. The receipt stays the same.
    pub fn queue_extend(
        &mut self,
        db: Db,
        key: &[u8],
        receipt: Receipt,
        lease_ms: u64,
    ) -> Result<bool> {
        self.operation(|store| {
            end_lease(store, db, key, receipt, |store, queue, mut job, value| {
                job.held.due_ms = store.now_ms().saturating_add(lease_ms);
                queue.hold_job(store, Holding::Leased, &job, value)
            })
        })
    }
}

impl Queue<'_> {
    /// Holds an element that was just taken from `list`.
    #[inline]
    fn lease<F: Form>(
        self,
        store: &mut Store,
        list: List,
        OwnedEntry { tag, value }: OwnedEntry,
        lease: Lease,
    ) -> Result<Claim<F>> {
        let bytes = store.output(StoredValue::clone(&value))?;
        let mut job = JobRecord::from_element(&tag);
        (job.held.receipt, job.held.end) = (Receipt::draw(store), lease.end);
        job.held.due_ms = store.now_ms().saturating_add(lease.lease_ms);
        job.held.attempts = job.held.attempts.saturating_add(1);
        if lease.holder.is_some() {
            job.notes.set(Note::Holder, lease.holder);
            // It counts as part of the delivery, so that a full disk does not refuse it as a push.
            store.note_delivery(0, job.notes.0.len() as u64);
        }
        if let Some(group) = job.group() {
            seal::change_heads(store, self.db, self.key, list, |it| list.remove_head(it, group))?;
            self.mark_held(store, &job)?;
        }
        self.hold_job(store, Holding::Leased, &job, value.as_value())?;
        Ok(Claim { receipt: job.held.receipt, job: bytes, attempt: job.held.attempts })
    }

    /// The position of a lease, and its job.
    pub(super) fn find_lease(
        self,
        store: &mut Store,
        receipt: Receipt,
    ) -> Result<Option<(u64, JobRecord)>> {
        // A lease's tag is its sort key and then more, so a search for the sort key alone stops
        // just before it.
        let position = store.lower_bound(self.handle, LEASES, &sort_key(0, receipt))?;
        let next = position..store.part(self.handle, LEASES).len().min(position + 1);
        let found = store.visit(self.handle, LEASES, next, End::Left, |_, entry| {
            ControlFlow::Break(
                (receipt_in(entry.tag) == receipt).then(|| JobRecord::from_held(entry.tag)),
            )
        })?;
        Ok(found.flatten().map(|job| (position, job)))
    }

    /// [`Queue::find_lease`], unless the lease has run out.
    #[inline]
    pub(super) fn find_running_lease(
        self,
        store: &mut Store,
        receipt: Receipt,
    ) -> Result<Option<(u64, JobRecord)>> {
        let lease = self.find_lease(store, receipt)?;
        let (grace_end_ms, now_ms) = (store.lease_grace_end_ms(), store.now_ms());
        Ok(lease.filter(|(_, job)| job.held.due_ms.max(grace_end_ms) > now_ms))
    }
}

#[inline]
fn acknowledge(store: &mut Store, db: Db, key: &[u8], receipt: Receipt) -> Result<bool> {
    end_lease(store, db, key, receipt, |store, queue, job, _| {
        store.count_jobs(db, key, JobEvent::Acknowledged, 1);
        queue.end_turn(store, &job)
    })
}

/// Takes a job from a lease that is still running, and leaves it to `then`.
fn end_lease(
    store: &mut Store,
    db: Db,
    key: &[u8],
    receipt: Receipt,
    then: impl FnOnce(&mut Store, Queue, JobRecord, Value) -> Result<()>,
) -> Result<bool> {
    let Some(queue) = Queue::find(store, db, key)? else {
        return Ok(false);
    };
    let Some((position, job)) = queue.find_running_lease(store, receipt)? else {
        return Ok(false);
    };
    if store.is_prefetch() && job.group().is_none() {
        // Finding both entries reads all that removing them would, and leaves nothing to undo.
        let end = sort_key(job.held.due_ms, receipt);
        return store.seek(queue.handle, LEASE_ENDS, &end).map(|_| true);
    }
    let value = queue.remove_job(store, LEASES, position, &job)?;
    then(store, queue, job, value.as_value())?;
    store.destroy_if_empty(queue.handle).map(|()| true)
}
