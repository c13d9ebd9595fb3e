//! Optimistic locking: a transaction can check that some keys have not changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{DbKey, Interested};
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
        let was_watched = self.books.interests.changed.len();
        self.peek(db.into(), key);
        self.tell_watches(was_watched);
        let interests = &mut self.books.interests;
        interests.rung.extend(interests.changed.drain(was_watched..));
        let watches =
            &mut self.books.interests.keys[db.index()].entry(key.into()).or_default().watches;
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
            self.books.interests.leave(db, &key, leave);
        }
        watch.changed.store(false, Ordering::Relaxed);
    }

    /// Whether no watched key has changed or expired since it was added.
    pub fn is_intact(&mut self, watch: &Watch) -> bool {
        let has_expired = |(db, key): &DbKey| {
            let deadline =
                self.keyspace.find((*db).into(), key).and_then(|handle| self.deadline_of(handle));
            deadline.is_some_and(|deadline| deadline < self.now_ms)
        };
        !watch.changed.load(Ordering::Relaxed) && !watch.keys.lock().iter().any(has_expired)
    }

    pub(super) fn tell_watches(&self, first_change: usize) {
        let interests = &self.books.interests;
        let changed = interests
            .changed
            .range(first_change..)
            .filter_map(|(db, key)| interests.keys[db.index()].get(key));
        changed
            .flat_map(|interested| &interested.watches)
            .for_each(|watch| watch.store(true, Ordering::Relaxed));
    }
}
