//! Pushes that are delayed, in a group, or safe to repeat.

use smallvec::SmallVec;

use super::notes::check_group;
use super::{ID_ENDS, IDS, JobRecord, Note, Queue, Receipt, decode_time, encode_time};
use crate::error::Result;
use crate::keyspace::Db;
use crate::sequence::End;
use crate::txn::{JobEvent, Store, Txn, Value};
use crate::types::list::{self, List};

/// How long the ID of a push is remembered, unless the queue's controls say otherwise.
pub const ID_WINDOW_MS: u64 = 10 * 60 * 1000;
/// IDs are forgotten in batches, up to this late.
pub(super) const ID_SWEEP_MS: u64 = 1000;

/// How [`Txn::queue_push`] adds jobs.
#[derive(Debug, Clone, Copy)]
pub struct Push<'a> {
    /// The end of the list.
    pub end: End,
    /// How long the jobs are held back. The policy's bounds count only ready jobs.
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
        self.queue_push_with(db, key, push, None, jobs, |_| {})
    }

    /// [`Txn::queue_push`], to a group if one is named. A group's jobs are handed out one at a time,
    /// in the order of their pushes, whatever their delays.
    ///
    /// `on_held` is shown each job that is not ready at once, for [`JobId::of`](super::JobId::of).
    /// Those are always the last ones.
    pub fn queue_push_with<'v>(
        &mut self,
        db: Db,
        key: &[u8],
        push: Push,
        group: Option<&[u8]>,
        jobs: impl IntoIterator<Item = impl Into<Value<'v>>>,
        on_held: impl FnMut(&JobRecord),
    ) -> Result<bool> {
        self.operation(|store| {
            group.map_or(Ok(()), check_group)?;
            if let Some((id, queue)) = push.id.zip(Queue::find(store, db, key)?)
                && queue.id_end(store, id)?.is_some_and(|end_ms| end_ms > store.now_ms())
            {
                return Ok(false);
            }
            if let Some(id) = push.id {
                let queue = Queue::find_or_create(store, db, key)?;
                queue.remember_id(store, id)?;
            }
            if push.delay_ms == 0 && group.is_none() {
                return list::push(store, db, key, push.end, jobs).map(|_| true);
            }
            // A delayed job counts as pushed when it is due, so its delay is no part of its age.
            let mut job = JobRecord::new(store.now_ms().saturating_add(push.delay_ms), push.end);
            job.held.due_ms = if push.delay_ms > 0 { job.held.pushed_ms } else { 0 };
            job.notes.set(Note::Group, group);
            let values: SmallVec<[Value; 2]> = jobs.into_iter().map(Into::into).collect();
            let queue = Queue::find_or_create(store, db, key)?;
            queue.add_jobs(store, job, &values, on_held)?;
            store.destroy_if_empty(queue.handle).map(|()| true)
        })
    }
}

impl Queue<'_> {
    /// Adds a job like `job` for each value, if the bounds allow all of them.
    pub(super) fn add_jobs(
        self,
        store: &mut Store,
        mut job: JobRecord,
        values: &[Value],
        mut on_held: impl FnMut(&JobRecord),
    ) -> Result<()> {
        let list = List::find(store, self.db, self.key)?;
        let started = match job.group() {
            Some(group) => values.len().min(usize::from(!self.is_busy(store, group)?)),
            None => values.len(),
        };
        let ready = if job.held.due_ms > store.now_ms() { 0 } else { started };
        let ready_bytes = values[..ready].iter().map(Value::len).sum();
        list::check_bounds(store, self.db, self.key, list, ready as u64, ready_bytes)?;
        self.check_held_bound(store, (values.len() - ready) as u64)?;
        for (index, &value) in values.iter().enumerate() {
            job.held.receipt = Receipt::draw(store);
            if index < started {
                self.start(store, &job, value)?;
            } else {
                job.held.receipt = self.add_waiting(store, &job, value)?;
            }
            if index >= ready {
                on_held(&job);
            }
        }
        store.count_jobs(self.db, self.key, JobEvent::Pushed, values.len() as u64);
        self.check_seal(store)
    }

    /// When an ID is forgotten, if it is known.
    fn id_end(self, store: &mut Store, id: &[u8]) -> Result<Option<u64>> {
        let end = store.get(self.handle, IDS, id)?;
        end.map(|end| Ok(decode_time(&store.load(end)?))).transpose()
    }

    fn remember_id(self, store: &mut Store, id: &[u8]) -> Result<()> {
        if let Some(old_ms) = self.id_end(store, id)? {
            store.unset(self.handle, ID_ENDS, &[&encode_time(old_ms), id].concat())?;
        }
        let window_ms = Some(self.controls(store)?.dedupe_ms).filter(|&window_ms| window_ms > 0);
        let end_ms = store.now_ms().saturating_add(window_ms.unwrap_or(ID_WINDOW_MS));
        store.put(self.handle, IDS, id, (&encode_time(end_ms)).into())?;
        store.put(self.handle, ID_ENDS, &[&encode_time(end_ms), id].concat(), b"".into())?;
        self.wake_by(store, end_ms.saturating_add(ID_SWEEP_MS))
    }
}
