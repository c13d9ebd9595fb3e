//! Claims jobs, and ends their leases.

use bytes::Bytes;

use super::held::{receipt_in, sort_key};
use super::{HeldJob, Holding, LEASE_ENDS, LEASES, Policy, Queue, Receipt};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Held, Stored, Txn, Value};

/// A job under a new lease.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    /// Finishes, returns or extends it.
    pub receipt: Receipt,
    /// The element.
    pub job: Bytes,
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
        self.attend_if_due(db, key)?;
        let Some(list) = self.find_as(db, key, Kind::List)?.filter(|_| count > 0) else {
            return Ok(Vec::new());
        };
        let elements = if count == 1 {
            vec![self.take_element(list, end)?]
        } else {
            self.take_elements(list, end, count)?
        };
        self.destroy_if_empty(list)?;
        let (queue, due_ms) = (self.ensure_queue(db, key), self.now_ms().saturating_add(lease_ms));
        let lease = |Stored { tag, value }| {
            let bytes = self.load(Held::clone(&value))?;
            let mut job = HeldJob::from_element(&tag, self.new_receipt(), due_ms, end);
            job.attempts = job.attempts.saturating_add(1);
            self.hold_job(queue, Holding::Leased, job, value.as_value())?;
            Ok(Claim { receipt: job.receipt, job: bytes, attempt: job.attempts })
        };
        elements.into_iter().map(lease).collect()
    }

    /// Finishes a job. False if its lease has run out or never was.
    pub fn queue_ack(&mut self, db: Db, key: &[u8], receipt: Receipt) -> Result<bool> {
        self.end_lease(db, key, receipt, |_, _, _, _| Ok(()))
    }

    /// Gives a job back after a failed attempt: after `delay_ms`, or else the policy's backoff.
    pub fn queue_nack(
        &mut self,
        db: Db,
        key: &[u8],
        receipt: Receipt,
        delay_ms: Option<u64>,
    ) -> Result<bool> {
        self.end_lease(db, key, receipt, |txn, queue, job, value| {
            let policy = txn.policy_of(queue)?;
            txn.fail_attempt(
                queue,
                &Policy { backoff_ms: delay_ms.unwrap_or(policy.backoff_ms), ..policy },
                job,
                value,
            )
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
        self.end_lease(db, key, receipt, |txn, queue, job, value| {
            txn.hold_job(
                queue,
                Holding::Leased,
                HeldJob { due_ms: txn.now_ms().saturating_add(lease_ms), ..job },
                value,
            )
        })
    }

    /// Takes a job from a lease that is still running, and leaves it to `then`.
    fn end_lease(
        &mut self,
        db: Db,
        key: &[u8],
        receipt: Receipt,
        then: impl FnOnce(&mut Self, Queue, HeldJob, Value) -> Result<()>,
    ) -> Result<bool> {
        let Some(queue) = self.find_queue(db, key) else {
            return Ok(false);
        };
        let lease = self.find_lease(queue, receipt)?.filter(|(_, job)| job.due_ms > self.now_ms());
        let Some((position, job)) = lease else {
            return Ok(false);
        };
        let value = self.remove_lease(queue, position, job)?;
        then(self, queue, job, value.as_value())?;
        self.destroy_if_empty(queue.handle).map(|()| true)
    }

    pub(super) fn find_lease(
        &mut self,
        queue: Queue,
        receipt: Receipt,
    ) -> Result<Option<(u64, HeldJob)>> {
        // The tag goes on after the sort key, so the lease is where the key alone would go.
        let (Ok(position) | Err(position)) =
            self.seek(queue.handle, LEASES, &sort_key(0, receipt))?;
        let next = position..self.part(queue.handle, LEASES).len().min(position + 1);
        let found = self.visit(queue.handle, LEASES, next, End::Left, |_, entry| {
            std::ops::ControlFlow::Break(
                (receipt_in(entry.tag) == receipt).then(|| HeldJob::decode(entry.tag)),
            )
        })?;
        Ok(found.flatten().map(|job| (position, job)))
    }

    pub(super) fn remove_lease(
        &mut self,
        queue: Queue,
        position: u64,
        job: HeldJob,
    ) -> Result<Held> {
        self.unset(queue.handle, LEASE_ENDS, &sort_key(job.due_ms, job.receipt))?;
        Ok(self.remove(queue.handle, LEASES, position)?.content.into())
    }

    /// Whether a job that failed goes straight back to its list.
    pub(super) fn returns_at_once(policy: &Policy, job: &HeldJob) -> bool {
        policy.backoff_ms == 0 && !Self::is_spent(policy, job)
    }

    fn is_spent(policy: &Policy, job: &HeldJob) -> bool {
        (1..=job.attempts.into()).contains(&policy.attempts_max)
    }

    pub(super) fn fail_attempt(
        &mut self,
        queue: Queue,
        policy: &Policy,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        if Self::returns_at_once(policy, &job) {
            self.make_ready(queue, job, value)
        } else if !Self::is_spent(policy, &job) {
            self.hold_job(
                queue,
                Holding::Delayed,
                HeldJob { due_ms: self.now_ms().saturating_add(policy.backoff_ms), ..job },
                value,
            )
        } else if self.can_bury(queue, policy, value.len())? {
            self.bury(queue, policy, job, value)
        } else {
            self.hold_job(queue, Holding::Parked, job, value)
        }
    }

    /// Puts a job in its list, whatever the bounds.
    pub(super) fn make_ready(&mut self, queue: Queue, job: HeldJob, value: Value) -> Result<()> {
        match self.append_moved(queue.db, queue.key, job.end, &job.element_tag(), value) {
            Err(Error::WrongType) => self.hold_job(queue, Holding::Stranded, job, value),
            outcome => outcome,
        }
    }

    /// Whether there is a dead-letter list with room for `bytes`.
    pub(super) fn can_bury(&mut self, queue: Queue, policy: &Policy, bytes: u64) -> Result<bool> {
        let Some(key) = &policy.dead_letter else {
            return Ok(false);
        };
        let Ok(list) = self.find_as(queue.db, key, Kind::List) else {
            return Ok(false);
        };
        match self.admit_to_bounds(queue.db, key, list, 1, bytes) {
            Err(Error::QueueFull { .. }) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// There it is a plain element, so a job that is moved back starts afresh.
    pub(super) fn bury(
        &mut self,
        queue: Queue,
        policy: &Policy,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        let key = policy.dead_letter.as_deref().unwrap_or_default();
        self.append_moved(
            queue.db,
            key,
            End::Right,
            &HeldJob { attempts: 0, ..job }.element_tag(),
            value,
        )
    }
}
