//! Sends dead letters back to the queue that they came from.

use std::ops::Range;

use super::{JobRecord, Note, Queue, end_ready_turn};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::sequence::{End, Tag};
use crate::txn::{JobEvent, OwnedEntry, Store, Txn};
use crate::types::batch;
use crate::types::list::{ELEMENTS, List};

impl Txn<'_> {
    /// Moves those elements at `indexes` of the list `key` that `origin` has dead-lettered to the
    /// tail of that queue, and returns how many. Each is a new job there, at the back of its old
    /// group. It stops at the first that the bounds of `origin` refuse, and fails if it has moved none.
    pub fn queue_redrive(
        &mut self,
        db: Db,
        key: &[u8],
        origin: &[u8],
        indexes: Range<u64>,
    ) -> Result<u64> {
        self.operation(|store| {
            if key == origin {
                return Err(Error::invalid("a queue cannot be its own dead-letter key"));
            }
            let Some(list) = List::find_unpaused(store, db, key)? else {
                return Ok(0);
            };
            let (start, end) = (indexes.start, indexes.end.min(list.len(store)));
            let is_from_origin = batch::collect(
                store,
                list.handle(),
                ELEMENTS,
                start.min(end)..end,
                End::Left,
                |entry| {
                    Ok(JobRecord::from_element(entry.tag).notes.get(Note::Origin) == Some(origin))
                },
            )?;
            let positions = (start..end).zip(is_from_origin).filter(|it| it.1).map(|it| it.0);
            let mut tags = Vec::new();
            for position in positions {
                let position = position - tags.len() as u64;
                match store.nested(|store| send_back(store, db, list, position, origin)) {
                    Err(Error::QueueFull { .. }) if !tags.is_empty() => break,
                    outcome => tags.push(outcome?),
                }
            }
            tags.iter().try_for_each(|tag| end_ready_turn(store, db, key, list, tag))?;
            store.count_jobs(db, key, JobEvent::Popped, tags.len() as u64);
            list.destroy_if_empty(store).map(|()| tags.len() as u64)
        })
    }
}

/// Moves one element, and returns the tag that it had.
fn send_back(store: &mut Store, db: Db, list: List, position: u64, origin: &[u8]) -> Result<Tag> {
    let OwnedEntry { tag, value } = store.remove(list.handle(), ELEMENTS, position)?.into();
    let mut job = JobRecord::new(store.now_ms(), End::Right);
    job.notes.set(Note::Group, JobRecord::from_element(&tag).notes.get(Note::OriginGroup));
    let queue = Queue::find_or_create(store, db, origin)?;
    queue.add_jobs(store, job, &[value.as_value()], |_| {})?;
    store.destroy_if_empty(queue.handle).map(|()| tag)
}
