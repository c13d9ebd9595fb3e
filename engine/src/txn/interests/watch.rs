//! Optimistic locking: a transaction can check that some keys have not changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{DbKey, Interested, Interests};
use crate::keyspace::Db;
use crate::txn::Txn;

/// Notices whether any of some keys has changed or expired.
#[derive(Debug, Default)]
pub struct Watch {
    changed: Arc<AtomicBool>,
    keys: Mutex<Vec<DbKey>>,
}

impl Txn<'_> {
    /// Adds a key to a watch. Call [`Txn::unwatch`] before dropping the watch.
    pub fn watch(&mut self, db: Db, key: &[u8], watch: &Watch) {
        // A key that has expired already must not count as changed when it is removed.
        let earlier_changes = self.interests().changed.len();
        self.store.peek(db.into(), key);
        self.interests().tell_watches(earlier_changes);
        let interests = self.interests();
        interests.woken.extend(interests.changed.drain(earlier_changes..));
        let watches = &mut self.interests().keys[db.index()].entry(key.into()).or_default().watches;
        if !watches.iter().any(|other| Arc::ptr_eq(other, &watch.changed)) {
            watches.push(watch.changed.clone());
            watch.keys.lock().push((db, key.into()));
        }
    }

    /// Empties a watch, after which it can be used again.
    pub fn unwatch(&mut self, watch: &Watch) {
        for (db, key) in std::mem::take(&mut *watch.keys.lock()) {
            let leave = |interested: &mut Interested| {
                interested.watches.retain(|other| !Arc::ptr_eq(other, &watch.changed))
            };
            self.interests().leave(db, &key, leave);
        }
        watch.changed.store(false, Ordering::Relaxed);
    }

    /// Whether no watched key has changed or expired since it was added.
    pub fn is_intact(&mut self, watch: &Watch) -> bool {
        let has_expired = |(db, key): &DbKey| {
            let deadline = self
                .store
                .keyspace()
                .find((*db).into(), key)
                .and_then(|handle| self.store.deadline_of(handle));
            deadline.is_some_and(|deadline| deadline < self.now_ms())
        };
        !watch.changed.load(Ordering::Relaxed) && !watch.keys.lock().iter().any(has_expired)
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
