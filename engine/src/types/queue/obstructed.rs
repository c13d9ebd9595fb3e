//! The index of the queues that wait for a key to change: for their parked or stranded jobs, or to
//! learn that the heads of their groups are gone.
//!
//! Such a queue sets no timer for them. It files its name under that key's [`Obstacle`], and the
//! timer thread wakes it after a change. A record names no database, so it stays right over a swap.

use super::seal::CHECK_DELAY_MS;
use super::{PARKED, Queue, STRANDED};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind, Space};
use crate::sequence::End;
use crate::txn::{Obstacle, ObstacleChange, Store};
use crate::types::batch;

/// The name of the index in the scratch space, and its one part. Both are part of the format.
const INDEX_NAME: &[u8] = b"obstructed";
const RECORDS: u8 = 0;
/// How many queues are woken in one turn with the lock.
const BATCH: u64 = 64;

impl Queue<'_> {
    /// Has the queue's timer fire after the next change to `key`, or to its policy.
    pub(super) fn wait_for(self, store: &mut Store, key: &[u8]) -> Result<()> {
        let obstacle = Obstacle::of(key);
        let index = store.find(Space::SCRATCH, INDEX_NAME)?;
        let index = index.unwrap_or_else(|| store.create(Space::SCRATCH, INDEX_NAME, Kind::List));
        let tag = [&obstacle.0.to_be_bytes(), self.key].concat();
        if let Err(position) = store.seek(index, RECORDS, &tag)? {
            store.insert(index, RECORDS, position, &tag, b"".into())?;
        }
        store.watch_obstacle(obstacle);
        Ok(())
    }
}

/// What is left of waking the queues that wait for something.
#[derive(Clone)]
pub(crate) struct Waking {
    /// The lowest tag that has not been looked at, and what the tags that are wanted start with.
    from: Vec<u8>,
    prefix: Vec<u8>,
}

impl From<ObstacleChange> for Waking {
    fn from(change: ObstacleChange) -> Self {
        let prefix = match change {
            ObstacleChange::All => Vec::new(),
            ObstacleChange::One(obstacle) => obstacle.0.to_be_bytes().into(),
        };
        Self { from: prefix.clone(), prefix }
    }
}

impl Waking {
    /// Wakes a batch of the queues, drops the records of those that wait no more, and returns what
    /// is left.
    pub fn step(&self, store: &mut Store) -> Result<Option<Self>> {
        let Some(index) = store.find(Space::SCRATCH, INDEX_NAME)? else {
            return Ok(None);
        };
        let start = store.lower_bound(index, RECORDS, &self.from)?;
        let end = store.prefix_end(index, RECORDS, &self.prefix)?;
        let positions = start..end.min(start + BATCH);
        let tags =
            batch::collect(store, index, RECORDS, positions, End::Left, |it| Ok(it.tag.to_vec()))?;
        batch::for_each(store, &tags, |store, tag| match wake(store, &tag[size_of::<u16>()..])? {
            true => Ok(()),
            false => store.unset(index, RECORDS, tag).map(drop),
        })?;
        store.destroy_if_empty(index)?;
        let last = tags.last().filter(|_| start + BATCH < end);
        Ok(last.map(|last| Self { from: [last, &[0][..]].concat(), prefix: self.prefix.clone() }))
    }
}

/// Sets the timers of the queues of this name that hold such jobs, and says whether there are any.
fn wake(store: &mut Store, key: &[u8]) -> Result<bool> {
    let mut waits = false;
    for db in Db::all() {
        let Some(queue) = Queue::find(store, db, key)? else { continue };
        let is_parked = queue.count(store, &[PARKED, STRANDED]) > 0;
        if is_parked || queue.has_waiting(store) {
            match queue.wake_by(store, store.now_ms() + if is_parked { 0 } else { CHECK_DELAY_MS })
            {
                // Its blocked clients come first. The timers must not wait for them, so the next
                // round tries again.
                Err(Error::Retry) if store.give_up_waiting_for_hold() => {
                    queue.wait_for(store, key)?;
                    store.note_obstacle_change(key);
                }
                outcome => outcome?,
            }
            waits = true;
        }
    }
    Ok(waits)
}
