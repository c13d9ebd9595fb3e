//! Pushes that are delayed, or safe to repeat.

use super::held::new_receipt;
use super::{HeldJob, Holding, ID_ENDS, IDS, Queue, decode_time, encode_time};
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{Store, Txn, Value};
use crate::types::list::{self, List};

/// How long the ID of a push is remembered.
pub const ID_WINDOW_MS: u64 = 10 * 60 * 1000;
/// IDs are forgotten in batches, up to this late.
pub(super) const ID_SWEEP_MS: u64 = 1000;

/// How [`Txn::queue_push`] adds jobs.
#[derive(Debug, Clone, Copy)]
pub struct Push<'a> {
    /// The end of the list.
    pub end: End,
    /// How long the jobs are held back. Bounds count ready jobs, so they refuse no delayed ones.
    pub delay_ms: u64,
    /// Makes a second push with the same ID do nothing, within [`ID_WINDOW_MS`].
    pub id: Option<&'a [u8]>,
}

impl Txn<'_> {
    /// Adds jobs, and says whether it did: false means that the ID was seen before.
    pub fn queue_push<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        push: Push,
        jobs: impl IntoIterator<Item = impl Into<Value<'v>>>,
    ) -> Result<bool> {
        self.operation(|store| {
            if let Some((id, queue)) = push.id.zip(Queue::find(store, db, key)?)
                && queue.id_end(store, id)?.is_some_and(|end_ms| end_ms > store.now_ms())
            {
                return Ok(false);
            }
            if let Some(id) = push.id {
                let queue = Queue::find_or_create(store, db, key)?;
                queue.remember_id(store, id)?;
            }
            if push.delay_ms == 0 {
                return list::push(store, db, key, push.end, jobs).map(|_| true);
            }
            List::find(store, db, key)?;
            let (queue, pushed_ms) = (Queue::find_or_create(store, db, key)?, store.now_ms());
            for value in jobs.into_iter().map(Into::into) {
                let due_ms = pushed_ms.saturating_add(push.delay_ms);
                // A delayed job counts as pushed when it is due, so its delay is no part of its
                // age.
                let job = HeldJob {
                    receipt: new_receipt(store),
                    due_ms,
                    end: push.end,
                    pushed_ms: due_ms,
                    attempts: 0,
                };
                queue.hold_job(store, Holding::Delayed, job, value)?;
            }
            store.destroy_if_empty(queue.handle).map(|()| true)
        })
    }
}

impl Queue<'_> {
    /// When an ID is forgotten, if it is known.
    fn id_end(self, store: &mut Store, id: &[u8]) -> Result<Option<u64>> {
        let end = store.get(self.handle, IDS, id)?;
        end.map(|end| Ok(decode_time(&store.load(end)?))).transpose()
    }

    fn remember_id(self, store: &mut Store, id: &[u8]) -> Result<()> {
        if let Some(old_ms) = self.id_end(store, id)? {
            store.unset(self.handle, ID_ENDS, &[&encode_time(old_ms), id].concat())?;
        }
        let end_ms = store.now_ms() + ID_WINDOW_MS;
        store.put(self.handle, IDS, id, (&encode_time(end_ms)).into())?;
        store.put(self.handle, ID_ENDS, &[&encode_time(end_ms), id].concat(), b"".into())?;
        self.wake_by(store, end_ms + ID_SWEEP_MS)
    }
}
