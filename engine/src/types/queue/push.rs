//! Pushes that are delayed, or safe to repeat.

use super::{HeldJob, Holding, ID_ENDS, IDS, Queue, decode_time, encode_time};
use crate::error::Result;
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Growth, Txn, Value};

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
        if let Some((id, queue)) = push.id.zip(self.find_queue(db, key))
            && self.id_end(queue, id)?.is_some_and(|end_ms| end_ms > self.now_ms())
        {
            return Ok(false);
        }
        if (push.id.is_some() || push.delay_ms > 0) && self.find_queue(db, key).is_none() {
            self.admit_key(Growth::Job)?;
        }
        if let Some(id) = push.id {
            let queue = self.ensure_queue(db, key);
            self.remember_id(queue, id)?;
        }
        if push.delay_ms == 0 {
            return self.list_push(db, key, push.end, jobs).map(|_| true);
        }
        self.find_as(db, key, Kind::List)?;
        let (queue, pushed_ms) = (self.ensure_queue(db, key), self.now_ms());
        for value in jobs.into_iter().map(Into::into) {
            self.admit(Growth::Job, value.len())?;
            let due_ms = pushed_ms.saturating_add(push.delay_ms);
            // Its age counts from when it can be worked on.
            let job = HeldJob {
                receipt: self.new_receipt(),
                due_ms,
                end: push.end,
                pushed_ms: due_ms,
                attempts: 0,
            };
            self.hold_job(queue, Holding::Delayed, job, value)?;
        }
        self.destroy_if_empty(queue.handle).map(|()| true)
    }

    /// When an ID is forgotten, if it is known.
    fn id_end(&mut self, queue: Queue, id: &[u8]) -> Result<Option<u64>> {
        let end = self.get(queue.handle, IDS, id)?;
        end.map(|end| Ok(decode_time(&self.load(end)?))).transpose()
    }

    fn remember_id(&mut self, queue: Queue, id: &[u8]) -> Result<()> {
        if let Some(old_ms) = self.id_end(queue, id)? {
            self.unset(queue.handle, ID_ENDS, &[&encode_time(old_ms), id].concat())?;
        }
        let end_ms = self.now_ms() + ID_WINDOW_MS;
        self.put(queue.handle, IDS, id, (&encode_time(end_ms)).into())?;
        self.put(queue.handle, ID_ENDS, &[&encode_time(end_ms), id].concat(), b"".into())?;
        self.wake_by(queue, end_ms + ID_SWEEP_MS)
    }
}
