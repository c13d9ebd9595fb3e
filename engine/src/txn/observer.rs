//! Tells an application which keys change, whoever changes them: a transaction, a waiter or a timer.

use std::any::Any;

use super::{Operation, State, Store, Txn};
use crate::journal::Ticket;
use crate::keyspace::{Db, Handle, Kind, Space};

/// What has happened to a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// It was looked up, and does not exist.
    Missed,
    /// It was made, or another key took its name.
    Created(Kind),
    /// Its contents were changed.
    Modified,
    /// It was given a deadline.
    Scheduled,
    /// Its deadline was cleared.
    Persisted,
    /// Its deadline has passed. [`Change::Removed`] follows.
    Expired,
    /// It was removed, or got another name.
    Removed(Kind),
    /// Its whole database was emptied, or swapped with another. The name is empty.
    Flushed,
}

/// Collects the changes of a transaction, under the engine's lock.
pub trait Observer: Any + Send {
    /// Learns of a change, which may yet be undone.
    fn note(&mut self, db: Db, key: &[u8], change: Change);
    /// Marks what it has learned so far. Before the first change of a transaction this is 0.
    fn position(&self) -> usize;
    /// Forgets what it has learned since a position.
    fn roll_back(&mut self, position: usize);
    /// Learns that the changes are final, and may be shown once `ticket` is durable. If it returns
    /// false it is dropped.
    fn commit(&mut self, ticket: Ticket) -> bool;
}

impl Txn<'_> {
    /// Replaces the engine's observer. This is not undone with the transaction.
    pub fn set_observer(&mut self, observer: Box<dyn Observer>) {
        self.store.state.observer = Some(observer);
    }

    /// The engine's observer, if it has one of this type.
    #[inline]
    pub fn observer<T: Observer>(&mut self) -> Option<&mut T> {
        let observer: &mut dyn Any = self.store.state.observer.as_deref_mut()?;
        observer.downcast_mut()
    }
}

impl Store<'_> {
    #[inline]
    pub(super) fn observe(&mut self, space: Space, key: &[u8], change: Change) {
        if let Some(observer) = &mut self.state.observer {
            note(&mut **observer, space, key, change);
        }
    }

    pub(super) fn observe_expiry(&mut self, handle: Handle) {
        if let State { observer: Some(observer), dataset, .. } = self.state {
            let key = dataset.keyspace.slot(handle.place).key();
            note(&mut **observer, handle.space, key, Change::Expired);
        }
    }

    /// Every change is an operation of the journal, so none goes unseen.
    #[cold]
    pub(super) fn observe_operation(&mut self, subject: Option<Handle>, operation: Operation) {
        let State { observer: Some(observer), dataset, .. } = self.state else { return };
        let mut note = |space, key: &[u8], change| note(&mut **observer, space, key, change);
        let Some(subject) = subject else {
            return match operation {
                Operation::Create { space, key, kind } => note(space, key, Change::Created(kind)),
                Operation::Clear(space) => note(space, &[], Change::Flushed),
                Operation::Swap(first, second) => {
                    [first, second].into_iter().for_each(|space| note(space, &[], Change::Flushed))
                }
                _ => {}
            };
        };
        let slot = dataset.keyspace.slot(subject.place);
        let change = match operation {
            Operation::Destroy | Operation::Rename { .. } => Some(Change::Removed(slot.head().0)),
            Operation::Copy { .. } => None,
            Operation::Deadline(Some(_)) => Some(Change::Scheduled),
            Operation::Deadline(None) => Some(Change::Persisted),
            _ => Some(Change::Modified),
        };
        change.into_iter().for_each(|change| note(subject.space, slot.key(), change));
        if let Operation::Rename { space, key } | Operation::Copy { space, key } = operation {
            note(space, key, Change::Created(slot.head().0));
        }
    }

    #[inline]
    pub(super) fn commit_observed(&mut self) {
        let State { observer, journal, .. } = self.state;
        observer.take_if(|observer| !observer.commit(journal.ticket()));
    }
}

fn note(observer: &mut dyn Observer, space: Space, key: &[u8], change: Change) {
    if let Some(db) = space.db().filter(|_| space.is_db()) {
        observer.note(db, key, change);
    }
}
