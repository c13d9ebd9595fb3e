//! Those who wait for a key, or watch it. None of this is stored.

mod serve;
mod waiters;
mod watch;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serve::Stall;
use waiters::Waiting;
pub use waiters::{Interest, Served, Waiter, WaiterId};
pub use watch::Watch;

use crate::keyspace::{Db, Space};

type DbKey = (Db, Box<[u8]>);

#[derive(Default)]
struct Interested {
    waiters: BTreeMap<WaiterId, Interest>,
    /// How many of them want to hear of removal too.
    any_change: usize,
    watches: Vec<Arc<AtomicBool>>,
    stall: Option<Stall>,
    /// Its place in `changed`, if it is still there.
    last_change: usize,
}

#[derive(Default)]
pub(super) struct Interests {
    keys: [HashMap<Box<[u8]>, Interested>; Db::COUNT],
    waiting: BTreeMap<WaiterId, Waiting>,
    /// The keys of interest that the transaction in progress has changed, each about once.
    changed: VecDeque<DbKey>,
    /// When the waiters on a key are to be asked even if it has not changed.
    alarms: BTreeMap<DbKey, u64>,
    /// The keys whose waiters are to be asked after this transaction, though no watch is told.
    woken: Vec<DbKey>,
    /// The keys that have a [`Stall`], in the order in which their waiters are to be asked again.
    stalled: VecDeque<DbKey>,
    last_waiter: WaiterId,
}

/// See [`Interests::savepoint`].
#[derive(Clone, Copy)]
pub(super) struct Savepoint {
    changed: usize,
    last_waiter: WaiterId,
}

impl Interests {
    #[inline]
    pub fn savepoint(&self) -> Savepoint {
        Savepoint { changed: self.changed.len(), last_waiter: self.last_waiter }
    }

    /// Forgets the changes that were noted and the waiters that were added since a savepoint.
    pub fn roll_back(&mut self, savepoint: Savepoint) {
        self.changed.truncate(savepoint.changed);
        while let Some((&id, _)) = self.waiting.last_key_value()
            && id > savepoint.last_waiter
        {
            self.cancel(id);
        }
    }

    #[inline]
    pub fn has_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    #[inline]
    pub(super) fn note_change(&mut self, space: Space, key: &[u8]) {
        if let Some(db) = space.db().filter(|db| !self.keys[db.index()].is_empty())
            && self.changed.back().is_none_or(|last| (last.0, &*last.1) != (db, key))
            && let Some(interested) = self.keys[db.index()].get_mut(key)
            && self.changed.get(interested.last_change).is_none_or(|it| (it.0, &*it.1) != (db, key))
        {
            interested.last_change = self.changed.len();
            self.changed.push_back((db, key.into()));
        }
    }

    /// Notes a change to each key of interest that `is_changed` picks.
    pub(super) fn note_changes(&mut self, space: Space, mut is_changed: impl FnMut(&[u8]) -> bool) {
        let Some(db) = space.db() else { return };
        let mut keys: Vec<_> =
            self.keys[db.index()].keys().filter(|key| is_changed(key)).cloned().collect();
        keys.sort_unstable();
        self.changed.extend(keys.into_iter().map(|key| (db, key)));
    }

    fn leave(&mut self, db: Db, key: &[u8], leave: impl FnOnce(&mut Interested)) {
        let keys = &mut self.keys[db.index()];
        if let Some(interested) = keys.get_mut(key) {
            leave(interested);
            if interested.waiters.is_empty() && interested.watches.is_empty() {
                keys.remove(key);
            }
        }
    }
}
