//! Jobs that are not in their list: how they are filed, and how they get back.

use std::ops::Range;

use super::record::{receipt_in, sort_key};
use super::{
    FAR, HELD_HEADS, JobRecord, LEASE_ENDS, LEASES, NEAR, PARKED, Queue, Receipt, SEAL, STRANDED,
    SWEEP, WAITING,
};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{Store, StoredValue, Txn, Value};
use crate::types::{batch, list};

/// The sort time of parked and waiting jobs, whose receipts rise in the order of their arrival.
/// Jobs that version 1 parked have 0, and their receipts are in no order.
pub(super) const BY_RECEIPT: u64 = 1;

/// Why a job is not in its list, unless it waits for its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Holding {
    /// A worker has it.
    Leased,
    /// Its time has not come.
    Delayed,
    /// It is out of attempts, and no dead-letter key has taken it.
    Parked,
    /// It is due, but its key holds another type.
    Stranded,
}

impl Holding {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Leased, Self::Delayed, Self::Parked, Self::Stranded];

    pub(super) fn parts(self) -> &'static [u8] {
        match self {
            Self::Leased => &[LEASES],
            Self::Delayed => &[NEAR, FAR],
            Self::Parked => &[PARKED],
            Self::Stranded => &[STRANDED],
        }
    }
}

/// The parts whose entries are jobs.
pub(super) const JOB_PARTS: [u8; 6] = [LEASES, NEAR, FAR, PARKED, STRANDED, WAITING];

/// Reads the tag of an entry in one of [`JOB_PARTS`].
pub(super) fn job_in(part: u8, tag: &[u8]) -> JobRecord {
    if part == WAITING { JobRecord::from_waiting(tag) } else { JobRecord::from_held(tag) }
}

impl Txn<'_> {
    /// Drops a queue's leased, delayed, parked and waiting jobs, and returns how many they were.
    /// Its list, its policy and the IDs of recent pushes stay.
    pub fn queue_purge(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let Some(queue) = Queue::find(store, db, key)? else {
                return Ok(0);
            };
            store.note_obstacle_change(key);
            let jobs = queue.count(store, &JOB_PARTS);
            for part in JOB_PARTS.into_iter().chain([LEASE_ENDS, HELD_HEADS, SEAL, SWEEP]) {
                batch::clear_part(store, queue.handle, part)?;
            }
            store.destroy_if_empty(queue.handle).map(|()| jobs)
        })
    }
}

impl Queue<'_> {
    /// Keeps a job outside its list, and sets the queue's timer for when it is due.
    pub(super) fn hold_job(
        self,
        store: &mut Store,
        holding: Holding,
        job: &JobRecord,
        value: Value,
    ) -> Result<()> {
        let (handle, held) = (self.handle, job.held);
        let wake_ms = match holding {
            Holding::Leased => {
                store.put(handle, LEASES, &job.held_tag(0), value)?;
                store.put(handle, LEASE_ENDS, &sort_key(held.due_ms, held.receipt), b"".into())?;
                held.due_ms
            }
            Holding::Delayed => {
                let (part, sort_ms) = self.place_delayed(store, held.due_ms)?;
                // Imported jobs may have equal tags, so this inserts where `put` would replace.
                let tag = job.held_tag(sort_ms);
                let position = store.lower_bound(self.handle, part, &tag)?;
                store.insert(handle, part, position, &tag, value)?;
                sort_ms
            }
            Holding::Parked | Holding::Stranded => {
                let part = holding.parts()[0];
                let all = 0..self.count(store, &[part]);
                self.append_by_receipt(store, (part, &[], all), job.clone(), value)?;
                store.now_ms()
            }
        };
        self.wake_by(store, wake_ms)
    }

    /// Holds a job as parked or stranded, behind those that are already.
    pub(super) fn park(
        self,
        store: &mut Store,
        holding: Holding,
        mut job: JobRecord,
        value: Value,
    ) -> Result<()> {
        (job.held.receipt, job.held.due_ms) = (Receipt::draw(store), store.now_ms());
        self.hold_job(store, holding, &job, value)
    }

    /// Adds a job behind those at `positions` of a part, whose tags start with `prefix`, and returns
    /// its receipt. That is raised if it would sort earlier, as after the clock was set back.
    pub(super) fn append_by_receipt(
        self,
        store: &mut Store,
        (part, prefix, positions): (u8, &[u8], Range<u64>),
        mut job: JobRecord,
        value: Value,
    ) -> Result<Receipt> {
        let key = [prefix, &sort_key(BY_RECEIPT, job.held.receipt)].concat();
        if !positions.is_empty() && store.lower_bound(self.handle, part, &key)? < positions.end {
            let last = batch::inspect(store, self.handle, part, positions.end - 1, |entry| {
                receipt_in(&entry.tag[prefix.len()..])
            })?;
            let next = last.0.checked_add(1).map(Receipt);
            job.held.receipt = next.ok_or_else(|| Error::invalid("a receipt is too high"))?;
        }
        let tag = [prefix, &job.held_tag(BY_RECEIPT)].concat();
        store.insert(self.handle, part, positions.end, &tag, value).map(|()| job.held.receipt)
    }

    /// The job at a position of one of [`JOB_PARTS`].
    pub(super) fn job_at(self, store: &mut Store, part: u8, position: u64) -> Result<JobRecord> {
        batch::inspect(store, self.handle, part, position, |entry| job_in(part, entry.tag))
    }

    /// Removes that job, and returns its value. The caller sees to its group.
    #[inline]
    pub(super) fn remove_job(
        self,
        store: &mut Store,
        part: u8,
        position: u64,
        job: &JobRecord,
    ) -> Result<StoredValue> {
        let value = store.remove(self.handle, part, position)?.content.into();
        if part == LEASES {
            store.unset(self.handle, LEASE_ENDS, &sort_key(job.held.due_ms, job.held.receipt))?;
        } else if part == WAITING && !self.has_waiting(store) {
            self.drop_seal(store)?;
        }
        Ok(value)
    }

    /// Removes the outermost job of a part that is being drained from that end.
    pub(super) fn take_job(
        self,
        store: &mut Store,
        part: u8,
        end: End,
    ) -> Result<(JobRecord, StoredValue)> {
        store.read_ahead(self.handle, part, end, 0, 1, false);
        let position = end.position(0, self.count(store, &[part]));
        let job = self.job_at(store, part, position)?;
        self.remove_job(store, part, position, &job).map(|value| (job, value))
    }

    /// Puts a job that was held in its list, whatever the bounds. If the key holds another type, the
    /// job is kept as stranded until that is gone.
    pub(super) fn make_ready(self, store: &mut Store, job: JobRecord, value: Value) -> Result<()> {
        match list::append_moved(store, self.db, self.key, job.held.end, &job.element_tag(), value)
        {
            Err(Error::WrongType) => self.park(store, Holding::Stranded, job, value),
            outcome => outcome.and_then(|()| self.unmark_held(store, &job)),
        }
    }
}
