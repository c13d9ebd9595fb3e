//! Optimistic locking: a transaction can check that some keys have not changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{DbKey, Interested, Interests};
use crate::error::{Error, Result};
use crate::keyspace::Db;
use crate::txn::Txn;

/// Notices whether any of some keys has changed or expired.
#[derive(Debug)]
pub struct Watch {
    changed: Arc<AtomicBool>,
    /// When the first of the keys expires. Setting another deadline counts as a change.
    first_deadline: AtomicU64,
    keys: Mutex<Vec<DbKey>>,
}

impl Default for Watch {
    fn default() -> Self {
        Self { changed: Arc::default(), first_deadline: u64::MAX.into(), keys: Mutex::default() }
    }
}

impl Txn<'_> {
    /// Adds a key to a watch. Call [`Txn::unwatch`] before dropping the watch.
    pub fn watch(&mut self, db: Db, key: &[u8], watch: &Watch) {
        // A key that has expired already must not count as changed when it is removed.
        let earlier_changes = self.interests().changed.len();
        match self.deadline_to_watch(db, key) {
            Ok(deadline) => _ = watch.first_deadline.fetch_min(deadline, Ordering::Relaxed),
            // The transaction will be run again.
            Err(Error::Retry) => return,
            // Nothing can be promised of a key that cannot be read.
            Err(_) => watch.changed.store(true, Ordering::Relaxed),
        }
        self.interests().tell_watches(earlier_changes);
        let interests = self.interests();
        interests.woken.extend(interests.changed.drain(earlier_changes..));
        let join = |Interested { watches, .. }: &mut Interested| {
            let is_new = !watches.iter().any(|other| Arc::ptr_eq(other, &watch.changed));
            watches.extend(is_new.then(|| watch.changed.clone()));
            is_new
        };
        if interests.join(db, key, join) {
            watch.keys.lock().push((db, key.into()));
        }
    }

    fn deadline_to_watch(&mut self, db: Db, key: &[u8]) -> Result<u64> {
        self.operation(|store| {
            let found = store.peek(db.into(), key)?;
            Ok(found.and_then(|handle| store.deadline_of(handle)).unwrap_or(u64::MAX))
        })
    }

    /// Empties a watch, after which it can be used again. This is not undone with the transaction,
    /// so do not call it in one that asks [`Txn::is_intact`]: a retry would find the watch empty.
    pub fn unwatch(&mut self, watch: &Watch) {
        for (db, key) in std::mem::take(&mut *watch.keys.lock()) {
            let leave = |interested: &mut Interested| {
                interested.watches.retain(|other| !Arc::ptr_eq(other, &watch.changed))
            };
            self.interests().leave(db, &key, leave);
        }
        watch.changed.store(false, Ordering::Relaxed);
        watch.first_deadline.store(u64::MAX, Ordering::Relaxed);
    }

    /// Whether no watched key has changed or expired since it was added.
    pub fn is_intact(&mut self, watch: &Watch) -> bool {
        let has_expired = watch.first_deadline.load(Ordering::Relaxed) < self.now_ms();
        !watch.changed.load(Ordering::Relaxed) && !has_expired
    }
}

impl Interests {
    /// Marks the watches on the keys that have changed, from the change with this index on.
    pub(super) fn tell_watches(&self, first_change: usize) {
        let changed = self.changed.range(first_change..);
        changed
            .filter_map(|(db, key)| self.keys[db.index()].get(key))
            .flat_map(|interested| &interested.watches)
            .for_each(|watch| watch.store(true, Ordering::Relaxed));
    }
}
