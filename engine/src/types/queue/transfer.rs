//! Takes the jobs of queues out and puts them back, with all that is known of them.

use super::{HeldJob, Holding, Queue, Receipt};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind, Space};
use crate::sequence::End;
use crate::txn::{Entries, Growth, Txn, Value};
use crate::types::list::{ELEMENTS, stamp};

impl Txn<'_> {
    /// Shows `visit` up to `count` names that have a policy or held jobs, as [`Txn::scan`] does.
    pub fn queue_scan(
        &mut self,
        db: Db,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<u64> {
        Ok(self.scan_space(Space::queues(db), cursor, count, |key, _| visit(key)))
    }

    /// The jobs that a queue holds for one reason. [`HeldJob::from_item`] reads their items.
    pub fn queue_held(&mut self, db: Db, key: &[u8], holding: Holding) -> Result<Vec<Entries>> {
        let Some(Queue { handle, .. }) = self.find_queue(db, key) else {
            return Ok(Vec::new());
        };
        let whole = |&part: &u8| {
            self.range(handle, part, 0..self.part(handle, part).len(), End::Left, true)
        };
        Ok(holding.parts().iter().map(whole).collect())
    }

    /// Puts back a job that [`Txn::queue_held`] gave.
    pub fn queue_restore(
        &mut self,
        db: Db,
        key: &[u8],
        holding: Holding,
        job: HeldJob,
        value: Value,
    ) -> Result<()> {
        self.admit(Growth::Job, value.len())?;
        let queue = self.ensure_queue(db, key);
        if holding == Holding::Leased && self.find_lease(queue, job.receipt)?.is_some() {
            return Err(Error::invalid(format!("two leases have the receipt {}", job.receipt)));
        }
        self.hold_job(queue, holding, job, value)
    }

    /// Appends to a list, whatever its bounds, elements that have been claimed `attempts` times.
    pub fn list_restore<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        attempts: u32,
        elements: impl IntoIterator<Item = &'v [u8]>,
    ) -> Result<()> {
        let list = self.find_or_create(db, key, Kind::List, Growth::Job, 0)?;
        let job = HeldJob::from_element(&stamp(self.now_ms()), Receipt(0), 0, End::Right);
        let tag = HeldJob { attempts, ..job }.element_tag();
        for element in elements {
            self.admit(Growth::Job, element.len() as u64)?;
            self.push(list, ELEMENTS, End::Right, &tag, element.into())?;
        }
        self.destroy_if_empty(list)
    }
}
