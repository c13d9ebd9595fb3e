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
    /// After a change that leaves a list, to pop or move from it. If such a waiter gets nothing the
    /// list is paused, so neither the pops nor the claims behind it are asked.
    Pop,
    /// The same for a claim. If it gets nothing, the claims behind it are not asked.
    Claim,
}

/// The waiters on a key that are passed over together. Each line is kept apart, so that passing
/// over it costs nothing however long it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    Pops,
    Claims,
    OfOneKind,
    OfAnyChange,
}

impl Line {
    const ALL: [Self; 4] = [Self::Pops, Self::Claims, Self::OfOneKind, Self::OfAnyChange];
}

impl Interest {
    fn line(self) -> Line {
        match self {
            Self::Pop => Line::Pops,
            Self::Claim => Line::Claims,
            Self::Kind(_) => Line::OfOneKind,
            Self::AnyChange => Line::OfAnyChange,
        }
    }

    /// The lines that would get nothing from a list that gave this waiter nothing.
    pub(super) fn held_back_with(self) -> &'static [Line] {
        match self {
            Self::Pop => &[Line::Pops, Line::Claims],
            Self::Claim => &[Line::Claims],
            Self::Kind(_) | Self::AnyChange => &[],
        }
    }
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
    line: Line,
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
        let (id, line) = (self.last_waiter, interest.line());
        for &key in keys {
            self.join(db, key, |it| it.waiters.insert((line, id), interest).is_none());
        }
        let keys = keys.iter().map(|&key| key.into()).collect();
        self.waiting.insert(id, Waiting { db, keys, line, waiter, standing });
        id
    }

    pub(super) fn cancel(&mut self, id: WaiterId) -> bool {
        self.waiting.remove(&id).inspect(|waiting| self.dismiss(id, waiting)).is_some()
    }

    pub(super) fn dismiss(&mut self, id: WaiterId, waiting: &Waiting) {
        for key in &waiting.keys {
            self.leave(waiting.db, key, |it| _ = it.waiters.remove(&(waiting.line, id)));
        }
    }

    /// The first waiter after `after` that wants a key of this type and is not `held_back`. All
    /// want a key that cannot be read, so that they get the error.
    pub(super) fn next_waiter(
        &self,
        db: Db,
        key: &[u8],
        kind: &Result<Option<Kind>>,
        held_back: &[Line],
        after: WaiterId,
    ) -> Option<(WaiterId, Interest)> {
        let waiters = &self.keys[db.index()].get(key)?.waiters;
        let is_open = |line: &Line| match (line, kind) {
            (Line::Pops | Line::Claims, Ok(kind)) => {
                *kind == Some(Kind::List) && !held_back.contains(line)
            }
            (Line::OfOneKind, Ok(kind)) => kind.is_some(),
            _ => true,
        };
        let wants = |interest: Interest| match (interest, kind) {
            (Interest::Kind(wanted), Ok(kind)) => Some(wanted) == *kind,
            _ => true,
        };
        let first_in = |line| {
            let rest = waiters.range((line, WaiterId(after.0 + 1))..=(line, WaiterId(u64::MAX)));
            rest.map(|(&(_, id), &interest)| (id, interest)).find(|&(_, interest)| wants(interest))
        };
        Line::ALL.into_iter().filter(is_open).filter_map(first_in).min_by_key(|&(id, _)| id)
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
