//! Takes the jobs of queues out and puts them back, with all that is known of them.

use super::{HeldJob, Holding, Queue, Receipt};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Space};
use crate::sequence::End;
use crate::txn::{Entries, Scope, Txn, Value};
use crate::types::list::{List, stamp};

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

    /// The jobs that a queue holds for one reason. [`HeldJob::from_item`] reads their items.
    pub fn queue_held(&mut self, db: Db, key: &[u8], holding: Holding) -> Result<Vec<Entries>> {
        self.operation(|store| {
            let Some(Queue { handle, .. }) = Queue::find(store, db, key)? else {
                return Ok(Vec::new());
            };
            let whole = |&part: &u8| {
                store.range(handle, part, 0..store.part(handle, part).len(), End::Left, true)
            };
            Ok(holding.parts().iter().map(whole).collect())
        })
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
        self.operation(|store| {
            let queue = Queue::find_or_create(store, db, key)?;
            if holding == Holding::Leased && queue.find_lease(store, job.receipt)?.is_some() {
                return Err(Error::invalid(format!("two leases have the receipt {}", job.receipt)));
            }
            queue.hold_job(store, holding, job, value)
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
        self.operation(|store| {
            let list = List::find_or_create(store, db, key)?;
            let job = HeldJob::from_element(&stamp(store.now_ms()), Receipt(0), 0, End::Right);
            let tag = HeldJob { attempts, ..job }.element_tag();
            for element in elements {
                list.push(store, End::Right, &tag, element.into())?;
            }
            list.destroy_if_empty(store)
        })
    }
}
