//! Those who wait for a key, or watch it. None of this is stored.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Txn;
use crate::Ticket;
use crate::keyspace::{Db, Kind, Space};

/// When a waiter is worth asking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interest {
    /// After a change that leaves the key with this type.
    Kind(Kind),
    /// After any change, removal included.
    AnyChange,
}

/// What came of asking a waiter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Served {
    /// It has what it waited for.
    Done,
    /// It is finished, and its changes are undone.
    Failed,
    /// It keeps its place, and its changes are undone.
    NotYet,
}

/// A blocked operation. Waiters on a key are asked in the order of their arrival, after the
/// transaction that changed the key and before any other.
pub trait Waiter: Send {
    /// Whether nobody is left to receive the outcome. What such a waiter did is undone.
    fn is_gone(&self) -> bool;
    /// Tries the operation on the key that changed. It never meets [`Error::Retry`](crate::Error::Retry).
    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served;
    /// Hands over the outcome, which may be shown once `ticket` is durable.
    fn finish(self: Box<Self>, ticket: Ticket);
}

/// Names a waiter, to cancel it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(u64);

type DbKey = (Db, Box<[u8]>);

/// Notices whether any of some keys has changed or expired.
#[derive(Debug, Default)]
pub struct Watch {
    changed: Arc<AtomicBool>,
    keys: Mutex<Vec<DbKey>>,
}

struct Waiting {
    db: Db,
    keys: Vec<Box<[u8]>>,
    waiter: Box<dyn Waiter>,
}

#[derive(Default)]
struct Interested {
    waiters: BTreeMap<WaiterId, Interest>,
    /// How many of them want to hear of removal too.
    any_change: usize,
    watches: Vec<Arc<AtomicBool>>,
}

#[derive(Default)]
pub(crate) struct Interests {
    keys: [HashMap<Box<[u8]>, Interested>; Db::COUNT],
    waiting: BTreeMap<WaiterId, Waiting>,
    /// The keys of interest that the transaction in progress has changed.
    pub(super) changed: VecDeque<DbKey>,
    /// When the waiters on a key are to be asked even if it has not changed.
    alarms: BTreeMap<DbKey, u64>,
    /// The keys whose alarms the transaction in progress has found due.
    rung: Vec<DbKey>,
}

impl Interests {
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    #[inline]
    pub(super) fn note_change(&mut self, space: Space, key: &[u8]) {
        if let Some(db) = space.db().filter(|db| !self.keys[db.index()].is_empty())
            && self.changed.back().is_none_or(|last| (last.0, &*last.1) != (db, key))
            && self.keys[db.index()].contains_key(key)
        {
            self.changed.push_back((db, key.into()));
        }
    }

    /// Notes a change to each key of interest that `is_changed` picks.
    pub(super) fn note_changes(&mut self, space: Space, is_changed: impl Fn(&[u8]) -> bool) {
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

    fn dismiss(&mut self, id: WaiterId, waiting: &Waiting) {
        for key in &waiting.keys {
            self.leave(waiting.db, key, |interested| {
                interested.any_change -=
                    usize::from(interested.waiters.remove(&id) == Some(Interest::AnyChange));
            });
        }
    }

    /// The first waiter after `after` that wants a key of this type.
    fn next_waiter(
        &self,
        db: Db,
        key: &[u8],
        kind: Option<Kind>,
        after: WaiterId,
    ) -> Option<WaiterId> {
        let interested = self.keys[db.index()]
            .get(key)
            .filter(|interested| kind.is_some() || interested.any_change > 0)?;
        let wants = |interest: Interest| {
            interest == Interest::AnyChange || Some(interest) == kind.map(Interest::Kind)
        };
        interested
            .waiters
            .range(WaiterId(after.0 + 1)..)
            .find(|(_, interest)| wants(**interest))
            .map(|(id, _)| *id)
    }
}

impl Txn<'_> {
    /// Adds a waiter behind those already on these keys. It is not undone with the transaction.
    pub fn wait(
        &mut self,
        db: Db,
        keys: &[&[u8]],
        interest: Interest,
        waiter: Box<dyn Waiter>,
    ) -> WaiterId {
        let id = WaiterId(self.books.next_serial());
        let interests = &mut self.books.interests;
        for &key in keys {
            let interested = interests.keys[db.index()].entry(key.into()).or_default();
            let is_new = interested.waiters.insert(id, interest).is_none();
            interested.any_change += usize::from(is_new && interest == Interest::AnyChange);
        }
        interests
            .waiting
            .insert(id, Waiting { db, keys: keys.iter().map(|&key| key.into()).collect(), waiter });
        id
    }

    /// Removes a waiter. False if it has been served or dropped already.
    pub fn cancel_wait(&mut self, id: WaiterId) -> bool {
        let interests = &mut self.books.interests;
        interests.waiting.remove(&id).inspect(|waiting| interests.dismiss(id, waiting)).is_some()
    }

    /// Has the waiters on a key asked at a time in Unix milliseconds, for those that wait for time
    /// to pass. Only a key's earliest alarm is kept, so a waiter renews its own when it is asked.
    pub fn ask_again(&mut self, db: Db, key: &[u8], at_ms: u64) {
        let alarm = self.books.interests.alarms.entry((db, key.into()));
        let alarm_ms = alarm.or_insert(u64::MAX);
        if at_ms < *alarm_ms {
            *alarm_ms = at_ms;
            self.books.timers_due = true;
        }
    }

    /// Has the waiters whose alarms are due asked after this transaction. Returns the next alarm.
    pub(crate) fn ring_alarms(&mut self) -> Option<u64> {
        let (interests, now_ms) = (&mut self.books.interests, self.now_ms);
        interests.alarms.retain(|name, at_ms| {
            interests.rung.extend((*at_ms <= now_ms).then(|| name.clone()));
            *at_ms > now_ms && interests.keys[name.0.index()].contains_key(&name.1)
        });
        interests.alarms.values().min().copied()
    }

    /// How many wait for a key.
    pub fn waiters(&self, db: Db, key: &[u8]) -> usize {
        self.books.interests.keys[db.index()]
            .get(key)
            .map_or(0, |interested| interested.waiters.len())
    }

    /// Adds a key to a watch. Call [`Txn::unwatch`] before dropping the watch.
    pub fn watch(&mut self, db: Db, key: &[u8], watch: &Watch) {
        // A key that has expired already must not count as changed when it is removed.
        let was_watched = self.books.interests.changed.len();
        self.peek(db.into(), key);
        self.tell_watches(was_watched);
        self.books.interests.changed.truncate(was_watched);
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

    fn tell_watches(&self, first_change: usize) {
        let interests = &self.books.interests;
        let changed = interests
            .changed
            .range(first_change..)
            .filter_map(|(db, key)| interests.keys[db.index()].get(key));
        changed
            .flat_map(|interested| &interested.watches)
            .for_each(|watch| watch.store(true, Ordering::Relaxed));
    }

    /// Tells the watches and waiters of the keys that the committed transaction changed.
    #[inline]
    pub(crate) fn notify(&mut self) {
        while let Some((db, key)) = self.books.interests.rung.pop() {
            self.never_retry();
            self.serve_waiters(db, &key);
        }
        while !self.books.interests.changed.is_empty() {
            self.never_retry();
            self.lenient = false;
            self.tell_watches(0);
            for (db, key) in std::mem::take(&mut self.books.interests.changed) {
                self.serve_waiters(db, &key);
            }
        }
    }

    fn serve_waiters(&mut self, db: Db, key: &[u8]) {
        let mut id = WaiterId(0);
        loop {
            let kind = self.keyspace.find(db.into(), key).map(|handle| self.kind_of(handle));
            let Some(next) = self.books.interests.next_waiter(db, key, kind, id) else {
                return;
            };
            id = next;
            let Some(mut waiting) = self.books.interests.waiting.remove(&id) else {
                continue;
            };

            // Whether it is gone may take a system call, so that is asked only if it matters.
            let mut is_gone = false;
            let outcome = self.nested(|txn| {
                let served = waiting.waiter.serve(txn, key);
                is_gone = served != Served::NotYet && waiting.waiter.is_gone();
                if served == Served::Done && !is_gone { Ok(()) } else { Err(served) }
            });
            self.commit();
            if outcome == Err(Served::NotYet) {
                self.books.interests.waiting.insert(id, waiting);
                continue;
            }
            self.books.interests.dismiss(id, &waiting);
            if !is_gone {
                waiting.waiter.finish(Ticket(self.pager.ledger.hot.horizon()));
            }
        }
    }
}
