//! Blocked operations, which are served in the order of their arrival.

use super::Interests;
use crate::error::{Error, Result};
use crate::journal::Ticket;
use crate::keyspace::{Db, Kind};
use crate::txn::gate::LentStanding;
use crate::txn::{Store, Txn};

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
/// transaction that changed the key and before any other takes from it.
pub trait Waiter: Send {
    /// Whether nobody is left to receive the outcome. What such a waiter did is undone.
    fn is_gone(&self) -> bool;
    /// Tries the operation on the key that changed. If that meets data on disk it is undone,
    /// whatever this returns, and the waiter is asked again once the data is there.
    fn serve(&mut self, txn: &mut Txn, key: &[u8]) -> Served;
    /// Learns that what it has just done was undone for lack of room. By default it waits on.
    fn refuse(&mut self, _error: Error) -> Served {
        Served::NotYet
    }
    /// Hands over the outcome, which may be shown once `ticket` is durable.
    fn finish(self: Box<Self>, ticket: Ticket);
}

/// Names a waiter, to cancel it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(u64);

pub(super) struct Waiting {
    db: Db,
    keys: Vec<Box<[u8]>>,
    pub waiter: Box<dyn Waiter>,
    pub standing: LentStanding,
}

impl Interests {
    fn add(
        &mut self,
        db: Db,
        keys: &[&[u8]],
        interest: Interest,
        waiter: Box<dyn Waiter>,
        standing: LentStanding,
    ) -> WaiterId {
        self.last_waiter.0 += 1;
        let id = self.last_waiter;
        for &key in keys {
            self.join(db, key, |interested| {
                let is_new = interested.waiters.insert(id, interest).is_none();
                interested.any_change += usize::from(is_new && interest == Interest::AnyChange);
                is_new
            });
        }
        let keys = keys.iter().map(|&key| key.into()).collect();
        self.waiting.insert(id, Waiting { db, keys, waiter, standing });
        id
    }

    pub(super) fn cancel(&mut self, id: WaiterId) -> bool {
        self.waiting.remove(&id).inspect(|waiting| self.dismiss(id, waiting)).is_some()
    }

    pub(super) fn dismiss(&mut self, id: WaiterId, waiting: &Waiting) {
        for key in &waiting.keys {
            self.leave(waiting.db, key, |interested| {
                interested.any_change -=
                    usize::from(interested.waiters.remove(&id) == Some(Interest::AnyChange));
            });
        }
    }

    /// The first waiter after `after` that wants a key of this type. All want a key that cannot be
    /// read, so that they get the error.
    pub(super) fn next_waiter(
        &self,
        db: Db,
        key: &[u8],
        kind: &Result<Option<Kind>>,
        after: WaiterId,
    ) -> Option<WaiterId> {
        let interested = self.keys[db.index()]
            .get(key)
            .filter(|interested| !matches!(kind, Ok(None)) || interested.any_change > 0)?;
        let wants = |interest: Interest| match (interest, kind) {
            (Interest::Kind(wanted), Ok(kind)) => Some(wanted) == *kind,
            _ => true,
        };
        interested
            .waiters
            .range(WaiterId(after.0 + 1)..)
            .find(|(_, interest)| wants(**interest))
            .map(|(id, _)| *id)
    }
}

impl Store<'_> {
    /// How many wait for a key.
    pub(crate) fn waiters(&self, db: Db, key: &[u8]) -> usize {
        let interested = self.state.interests.keys[db.index()].get(key);
        interested.map_or(0, |interested| interested.waiters.len())
    }

    /// Has the waiters whose alarms are due asked after this transaction. Returns the next alarm.
    pub(crate) fn fire_alarms(&mut self) -> Option<u64> {
        let (interests, now_ms) = (&mut self.state.interests, self.now_ms);
        interests.alarms.retain(|name, at_ms| {
            interests.woken.extend((*at_ms <= now_ms).then(|| name.clone()));
            *at_ms > now_ms && interests.keys[name.0.index()].contains_key(&name.1)
        });
        interests.alarms.values().min().copied()
    }
}

impl Txn<'_> {
    /// Adds a waiter behind those already on these keys. If the transaction is undone, the waiter
    /// is dropped.
    pub fn wait(
        &mut self,
        db: Db,
        keys: &[&[u8]],
        interest: Interest,
        waiter: Box<dyn Waiter>,
    ) -> WaiterId {
        let standing = self.store.retry.admission.lend();
        self.interests().add(db, keys, interest, waiter, standing)
    }

    /// Removes a waiter. False if it has been served or dropped already. This is not undone with
    /// the transaction.
    pub fn cancel_wait(&mut self, id: WaiterId) -> bool {
        self.interests().cancel(id)
    }

    /// Has the waiters on a key asked at a time in Unix milliseconds, for those that wait for time
    /// to pass. Only a key's earliest alarm is kept, so a waiter renews its own when it is asked.
    pub fn ask_again(&mut self, db: Db, key: &[u8], at_ms: u64) {
        let alarm_ms = self.interests().alarms.entry((db, key.into())).or_insert(u64::MAX);
        if at_ms < *alarm_ms {
            *alarm_ms = at_ms;
            self.store.state.timers_due = true;
        }
    }

    /// How many wait for a key.
    pub fn waiters(&self, db: Db, key: &[u8]) -> usize {
        self.store.waiters(db, key)
    }

    #[inline]
    pub(super) fn interests(&mut self) -> &mut Interests {
        &mut self.store.state.interests
    }
}
