//! Claims jobs, and ends their leases.

use bytes::Bytes;

use super::held::{new_receipt, receipt_in, sort_key};
use super::{HeldJob, Holding, LEASE_ENDS, LEASES, Policy, Queue, Receipt, timers};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{Form, OwnedEntry, Store, StoredValue, Txn, Value};
use crate::types::batch;
use crate::types::list::{self, List};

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

impl Txn<'_> {
    /// Leases up to `count` jobs from an end of a list. Each returns to that end unless it is
    /// acknowledged within `lease_ms`. A full disk or memory does not refuse this.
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
        self.operation(|store| {
            timers::run_if_due(store, db, key)?;
            let Some(list) = List::find(store, db, key)?.filter(|_| count > 0) else {
                return Ok(Vec::new());
            };
            let elements = if count == 1 {
                vec![list.take_one(store, end)?]
            } else {
                list.take_many::<F>(store, end, count)?
            };
            list.destroy_if_empty(store)?;
            let (queue, due_ms) =
                (Queue::find_or_create(store, db, key)?, store.now_ms().saturating_add(lease_ms));
            store.announce_memory(elements.len() * size_of::<Claim<F>>())?;
            let mut claims = Vec::with_capacity(elements.len());
            let mut lease = |OwnedEntry { tag, value }| {
                let bytes = store.output(StoredValue::clone(&value))?;
                let mut job = HeldJob::from_element(&tag, new_receipt(store), due_ms, end);
                job.attempts = job.attempts.saturating_add(1);
                queue.hold_job(store, Holding::Leased, job, value.as_value())?;
                Ok(Claim { receipt: job.receipt, job: bytes, attempt: job.attempts })
            };
            elements.into_iter().try_for_each(|it| lease(it).map(|claim| claims.push(claim)))?;
            Ok(claims)
        })
    }

    /// Finishes a job. False if its lease has run out or never was.
    pub fn queue_ack(&mut self, db: Db, key: &[u8], receipt: Receipt) -> Result<bool> {
        self.operation(|store| end_lease(store, db, key, receipt, |_, _, _, _| Ok(())))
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
            batch::count_each(store, receipts, |store, receipt| {
                end_lease(store, db, key, receipt, |_, _, _, _| Ok(()))
            })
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
        self.operation(|store| {
            end_lease(store, db, key, receipt, |store, queue, job, value| {
                let policy = queue.policy(store)?;
                let backoff_ms = delay_ms.unwrap_or(policy.backoff_ms);
                queue.fail_attempt(store, &Policy { backoff_ms, ..policy }, job, value)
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
            end_lease(store, db, key, receipt, |store, queue, job, value| {
                let due_ms = store.now_ms().saturating_add(lease_ms);
                queue.hold_job(store, Holding::Leased, HeldJob { due_ms, ..job }, value)
            })
        })
    }
}

impl Queue<'_> {
    pub(super) fn find_lease(
        self,
        store: &mut Store,
        receipt: Receipt,
    ) -> Result<Option<(u64, HeldJob)>> {
        // A lease's tag is its sort key and then more, so a search for the sort key alone stops
        // just before it.
        let (Ok(position) | Err(position)) =
            store.seek(self.handle, LEASES, &sort_key(0, receipt))?;
        let next = position..store.part(self.handle, LEASES).len().min(position + 1);
        let found = store.visit(self.handle, LEASES, next, End::Left, |_, entry| {
            std::ops::ControlFlow::Break(
                (receipt_in(entry.tag) == receipt).then(|| HeldJob::decode(entry.tag)),
            )
        })?;
        Ok(found.flatten().map(|job| (position, job)))
    }

    pub(super) fn remove_lease(
        self,
        store: &mut Store,
        position: u64,
        job: HeldJob,
    ) -> Result<StoredValue> {
        store.unset(self.handle, LEASE_ENDS, &sort_key(job.due_ms, job.receipt))?;
        Ok(store.remove(self.handle, LEASES, position)?.content.into())
    }

    /// Sends a job on after a failed attempt: back to its list, at once or after the backoff, or
    /// to the dead-letter list if it is out of attempts. It is parked if that list cannot take it.
    pub(super) fn fail_attempt(
        self,
        store: &mut Store,
        policy: &Policy,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        if policy.returns_at_once(&job) {
            self.make_ready(store, job, value)
        } else if !policy.is_out_of_attempts(&job) {
            let due_ms = store.now_ms().saturating_add(policy.backoff_ms);
            self.hold_job(store, Holding::Delayed, HeldJob { due_ms, ..job }, value)
        } else if self.can_dead_letter(store, policy, value.len())? {
            self.dead_letter(store, policy, job, value)
        } else {
            self.hold_job(store, Holding::Parked, job, value)
        }
    }

    /// Puts a job in its list, whatever the bounds. If the key holds another type, the job is kept
    /// as stranded until that is gone.
    pub(super) fn make_ready(self, store: &mut Store, job: HeldJob, value: Value) -> Result<()> {
        match list::append_moved(store, self.db, self.key, job.end, &job.element_tag(), value) {
            Err(Error::WrongType) => self.hold_job(store, Holding::Stranded, job, value),
            outcome => outcome,
        }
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

    /// Moves a job to the dead-letter list. Its count of attempts is reset, so that it gets all its
    /// attempts again if someone moves it back.
    pub(super) fn dead_letter(
        self,
        store: &mut Store,
        policy: &Policy,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        let key = policy.dead_letter.as_deref().unwrap_or_default();
        let tag = HeldJob { attempts: 0, ..job }.element_tag();
        list::append_moved(store, self.db, key, End::Right, &tag, value)
    }
}

/// Takes a job from a lease that is still running, and leaves it to `then`.
fn end_lease(
    store: &mut Store,
    db: Db,
    key: &[u8],
    receipt: Receipt,
    then: impl FnOnce(&mut Store, Queue, HeldJob, Value) -> Result<()>,
) -> Result<bool> {
    let Some(queue) = Queue::find(store, db, key)? else {
        return Ok(false);
    };
    let is_running =
        |job: &HeldJob, store: &Store| job.due_ms.max(store.lease_grace_end_ms()) > store.now_ms();
    let lease = queue.find_lease(store, receipt)?.filter(|(_, job)| is_running(job, store));
    let Some((position, job)) = lease else {
        return Ok(false);
    };
    if store.is_prefetch() {
        // Finding both entries reads all that removing them would, and leaves nothing to undo.
        return store.seek(queue.handle, LEASE_ENDS, &sort_key(job.due_ms, receipt)).map(|_| true);
    }
    let value = queue.remove_lease(store, position, job)?;
    then(store, queue, job, value.as_value())?;
    store.destroy_if_empty(queue.handle).map(|()| true)
}
