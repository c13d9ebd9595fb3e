//! Blocked operations, which are served in the order of their arrival.

use super::Interests;
use crate::keyspace::{Db, Kind};
use crate::runtime::Ticket;
use crate::txn::Txn;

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

pub(super) struct Waiting {
    db: Db,
    keys: Vec<Box<[u8]>>,
    waiter: Box<dyn Waiter>,
}

impl Interests {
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

    pub(super) fn serve_waiters(&mut self, db: Db, key: &[u8]) {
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
