//! Takes the jobs of queues out and puts them back, with all that is known of them.

use super::{HeldJob, Holding, JobRecord, Notes, Queue, WAITING, add_ready_head};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Space};
use crate::sequence::End;
use crate::txn::{Entries, Scope, Store, Txn, Value};
use crate::types::list::List;

impl Txn<'_> {
    /// Shows `visit` up to `count` names that have a policy or held jobs, as [`Txn::scan`] does.
    pub fn queue_scan(
        &mut self,
        db: Db,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<u64> {
        self.operation(|store| {
            store.scan_space((Space::queues(db), Scope::All), cursor, count, |key, _| visit(key))
        })
    }

    /// The jobs that a queue holds for one reason. [`JobRecord::from_held`] reads their tags.
    pub fn queue_held(&mut self, db: Db, key: &[u8], holding: Holding) -> Result<Vec<Entries>> {
        self.operation(|store| {
            let Some(queue) = Queue::find(store, db, key)? else {
                return Ok(Vec::new());
            };
            Ok(holding.parts().iter().map(|&part| queue.all_of(store, part)).collect())
        })
    }

    /// The jobs that wait for an earlier one of their group, each group's in order.
    /// [`JobRecord::from_waiting`] reads their tags.
    pub fn queue_waiting(&mut self, db: Db, key: &[u8]) -> Result<Entries> {
        self.operation(|store| {
            let queue = Queue::find(store, db, key)?;
            Ok(queue.map(|queue| queue.all_of(store, WAITING)).unwrap_or_default())
        })
    }

    /// Puts back a job that [`Txn::queue_held`] gave, without its notes.
    pub fn queue_restore(
        &mut self,
        db: Db,
        key: &[u8],
        holding: Holding,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        let job = JobRecord { held: job, notes: Notes::default() };
        self.queue_restore_held(db, key, holding, &job, value)
    }

    /// Puts back a job that [`Txn::queue_held`] gave.
    pub fn queue_restore_held(
        &mut self,
        db: Db,
        key: &[u8],
        holding: Holding,
        job: &JobRecord,
        value: Value,
    ) -> Result<()> {
        self.operation(|store| {
            job.notes.check()?;
            let (queue, receipt) = (Queue::find_or_create(store, db, key)?, job.held.receipt);
            if holding == Holding::Leased && queue.find_lease(store, receipt)?.is_some() {
                return Err(Error::invalid(format!("two leases have the receipt {receipt}")));
            }
            queue.mark_held(store, job)?;
            queue.hold_job(store, holding, job, value)
        })
    }

    /// Puts back a job that [`Txn::queue_waiting`] gave, behind the others of its group. If the
    /// group's head is not put back too, the queue's timer starts the first of them.
    pub fn queue_restore_waiting(
        &mut self,
        db: Db,
        key: &[u8],
        job: &JobRecord,
        value: Value,
    ) -> Result<()> {
        self.operation(|store| {
            job.notes.check()?;
            let queue = Queue::find_or_create(store, db, key)?;
            queue.add_waiting(store, job, value)?;
            queue.start_sweep(store)
        })
    }

    /// Appends to a list, whatever its bounds, elements that have been claimed `attempts` times.
    pub fn list_restore<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        attempts: u32,
        elements: impl IntoIterator<Item = &'v [u8]>,
    ) -> Result<()> {
        self.list_restore_noted(db, key, attempts, &Notes::default(), elements)
    }

    /// [`Txn::list_restore`], for elements with notes.
    pub fn list_restore_noted<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        attempts: u32,
        notes: &Notes,
        elements: impl IntoIterator<Item = &'v [u8]>,
    ) -> Result<()> {
        self.operation(|store| {
            notes.check()?;
            let list = List::find_or_create(store, db, key)?;
            let mut job = JobRecord::new(store.now_ms(), End::Right);
            (job.held.attempts, job.notes) = (attempts, notes.clone());
            let tag = job.element_tag();
            for element in elements {
                list.push(store, End::Right, &tag, element.into())?;
                add_ready_head(store, db, key, list, &tag)?;
            }
            list.destroy_if_empty(store)
        })
    }
}

impl Queue<'_> {
    fn all_of(self, store: &mut Store, part: u8) -> Entries {
        store.range(self.handle, part, 0..self.count(store, &[part]), End::Left, true)
    }
}
