//! Hands out the jobs of a group one at a time, and lets groups take turns.
//!
//! Only a group's oldest job, its *head*, is ready, leased, delayed or parked. The others are in
//! [`WAITING`]. When the head is gone for good the next job goes to the back of the list, behind
//! the heads of all other groups. A group is nothing but its jobs, so an idle one takes no space.
//!
//! The list knows which groups have their heads in it, and [`HELD_HEADS`] has the others.

use std::ops::Range;

use super::record::{group_in, group_prefix};
use super::seal::{CHECK_DELAY_MS, change_heads};
use super::{HELD_HEADS, Holding, JobRecord, Note, Queue, Receipt, WAITING};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::txn::{Store, Value};
use crate::types::list::{self, List};

impl Queue<'_> {
    #[inline]
    pub(super) fn has_waiting(self, store: &Store) -> bool {
        !store.part(self.handle, WAITING).is_empty()
    }

    /// The positions of a group's waiting jobs.
    pub(super) fn waiting_in(self, store: &mut Store, group: &[u8]) -> Result<Range<u64>> {
        store.starting_with(self.handle, WAITING, &group_prefix(group))
    }

    /// Whether a new job of a group has to wait.
    pub(super) fn is_busy(self, store: &mut Store, group: &[u8]) -> Result<bool> {
        Ok(!self.waiting_in(store, group)?.is_empty() || self.has_head(store, group)?)
    }

    fn has_head(self, store: &mut Store, group: &[u8]) -> Result<bool> {
        if store.seek(self.handle, HELD_HEADS, group)?.is_ok() {
            return Ok(true);
        }
        let list = List::find_unless_other(store, self.db, self.key)?.flatten();
        list.map_or(Ok(false), |list| list.has_head(store, group))
    }

    /// Puts a job behind the others of its group, and returns the receipt that it has there.
    pub(super) fn add_waiting(
        self,
        store: &mut Store,
        job: &JobRecord,
        value: Value,
    ) -> Result<Receipt> {
        let group = job.group().ok_or_else(|| Error::invalid("a waiting job needs a group"))?;
        if !self.has_waiting(store) {
            // From that run on, the timer watches the list.
            self.wake_by(store, store.now_ms() + CHECK_DELAY_MS)?;
        }
        let (positions, mut stored) = (self.waiting_in(store, group)?, job.clone());
        stored.notes.set(Note::Group, None);
        self.append_by_receipt(store, (WAITING, &group_prefix(group), positions), stored, value)
    }

    /// Makes a job that is new, or whose turn has come, ready or delayed.
    pub(super) fn start(self, store: &mut Store, job: &JobRecord, value: Value) -> Result<()> {
        if job.held.due_ms > store.now_ms() {
            self.mark_held(store, job)?;
            return self.hold_job(store, Holding::Delayed, job, value);
        }
        match list::append_moved(store, self.db, self.key, job.held.end, &job.element_tag(), value)
        {
            Err(Error::WrongType) => self.mark_held(store, job)?,
            outcome => return outcome,
        }
        self.park(store, Holding::Stranded, job.clone(), value)
    }

    /// Notes that a job is held, in case it is a group's head.
    #[inline]
    pub(super) fn mark_held(self, store: &mut Store, job: &JobRecord) -> Result<()> {
        let Some(group) = job.group() else { return Ok(()) };
        // A list that is renamed to this key can bring a second head, so equal tags are kept.
        let position = store.lower_bound(self.handle, HELD_HEADS, group)?;
        store.insert(self.handle, HELD_HEADS, position, group, b"".into())
    }

    #[inline]
    pub(super) fn unmark_held(self, store: &mut Store, job: &JobRecord) -> Result<()> {
        job.group().map_or(Ok(()), |group| store.unset(self.handle, HELD_HEADS, group).map(drop))
    }

    /// Lets a group go on after its head, which was held, has gone for good.
    #[inline]
    pub(super) fn end_turn(self, store: &mut Store, job: &JobRecord) -> Result<()> {
        self.unmark_held(store, job)?;
        job.group().map_or(Ok(()), |group| self.advance(store, group))
    }

    /// Starts a group's next job, unless it has a head.
    pub(super) fn advance(self, store: &mut Store, group: &[u8]) -> Result<()> {
        let Some(position) = self.waiting_in(store, group)?.next() else {
            return Ok(());
        };
        if self.has_head(store, group)? {
            return self.check_seal(store);
        }
        let job = self.job_at(store, WAITING, position)?;
        let value = self.remove_job(store, WAITING, position, &job)?;
        self.start(store, &job, value.as_value())
    }
}

/// Notes that an element with this tag has entered a list, in case it is a group's head.
#[inline]
pub(in crate::types) fn add_ready_head(
    store: &mut Store,
    db: Db,
    key: &[u8],
    list: List,
    tag: &[u8],
) -> Result<()> {
    let Some(group) = group_in(tag) else { return Ok(()) };
    change_heads(store, db, key, list, |store| list.add_head(store, group))
}

/// Lets a group go on if the element with this tag, which has left a list for good, was its head.
#[inline]
pub(in crate::types) fn end_ready_turn(
    store: &mut Store,
    db: Db,
    key: &[u8],
    list: List,
    tag: &[u8],
) -> Result<()> {
    group_in(tag).map_or(Ok(()), |group| replace_head(store, db, key, list, group))
}

fn replace_head(store: &mut Store, db: Db, key: &[u8], list: List, group: &[u8]) -> Result<()> {
    change_heads(store, db, key, list, |store| list.remove_head(store, group))?;
    let Some(queue) = Queue::find(store, db, key)? else { return Ok(()) };
    queue.advance(store, group)?;
    store.destroy_if_empty(queue.handle)
}
