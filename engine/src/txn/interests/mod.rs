//! Those who wait for a key, or watch it. None of this is stored.

mod serve;
mod waiters;
mod watch;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serve::Stall;
pub use waiters::{Interest, Served, Waiter, WaiterId};
use waiters::{Line, Waiting};
pub use watch::Watch;

use super::Txn;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Space};
use crate::tuning::memory::{INTEREST_BYTES, INTERESTING_KEY_BYTES, INTERESTS_SPARE};

type DbKey = (Db, Box<[u8]>);

#[derive(Default)]
struct Interested {
    waiters: BTreeMap<(Line, WaiterId), Interest>,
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
    /// About how much memory `keys` take, with the names that waiters and watches keep.
    heap_bytes: usize,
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

    /// The memory that one more waiter or watch on a key takes.
    fn cost_of(&self, db: Db, key: &[u8]) -> usize {
        let is_known = self.keys[db.index()].contains_key(key);
        interest_bytes(key) + if is_known { 0 } else { key_bytes(key) }
    }

    /// Has `join` add a waiter or a watch to a key, and say whether that was new.
    fn join(&mut self, db: Db, key: &[u8], join: impl FnOnce(&mut Interested) -> bool) -> bool {
        let bytes = self.cost_of(db, key);
        let is_new = join(self.keys[db.index()].entry(key.into()).or_default());
        self.heap_bytes += if is_new { bytes } else { 0 };
        is_new
    }

    fn leave(&mut self, db: Db, key: &[u8], leave: impl FnOnce(&mut Interested)) {
        let keys = &mut self.keys[db.index()];
        let Some(interested) = keys.get_mut(key) else { return };
        let before = interested.len();
        leave(interested);
        self.heap_bytes -= (before - interested.len()) * interest_bytes(key);
        if interested.len() == 0 {
            keys.remove(key);
            self.heap_bytes -= key_bytes(key);
            if keys.capacity() > 4 * keys.len() + INTERESTS_SPARE {
                keys.shrink_to(2 * keys.len());
            }
        }
    }
}

impl Interested {
    fn len(&self) -> usize {
        self.waiters.len() + self.watches.len()
    }
}

fn key_bytes(key: &[u8]) -> usize {
    key.len() + INTERESTING_KEY_BYTES
}

fn interest_bytes(key: &[u8]) -> usize {
    key.len() + INTEREST_BYTES
}

impl Txn<'_> {
    /// Comes before keys are given to [`Txn::wait`] or [`Txn::watch`]. It makes room for them in
    /// memory, or fails if all waiters and watches together would take over a quarter of the budget.
    pub fn admit_interests<'k>(
        &mut self,
        db: Db,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<()> {
        let (interests, limit_bytes) =
            (&self.store.state.interests, self.store.state.held_bytes_max() / 2);
        let bytes: usize = keys.into_iter().map(|key| interests.cost_of(db, key)).sum();
        if (interests.heap_bytes + bytes) as u64 > limit_bytes {
            return Err(Error::invalid(format!(
                "the keys that are watched or waited for may take at most {limit_bytes} bytes, \
                 which is a quarter of the memory budget"
            )));
        }
        self.announce_memory(bytes)
    }
}
