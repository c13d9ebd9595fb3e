//! Keeps the keys from changing by themselves: while the store follows a source, or for a pause.
//!
//! A key whose deadline has passed is then hidden from readers, and not removed. The source may be
//! behind our clock, and its next write may still find that key.

use super::{State, Store, Txn};
use crate::error::Result;
use crate::keyspace::{Keyspace, Kind, Space};

/// A store follows while this key is in its scratch space. The name is part of the format.
const MARK: &[u8] = b"following";

/// Whether the keys are those of a store that follows a source.
pub(crate) fn follows(keyspace: &Keyspace) -> bool {
    keyspace.find(Space::SCRATCH, MARK).is_some()
}

impl State {
    /// Whether expiry and the timers of queues must wait.
    #[inline]
    pub fn is_frozen(&self, now_ms: u64) -> bool {
        self.follows || now_ms < self.frozen_until_ms
    }
}

impl Txn<'_> {
    /// Whether the store is a copy that only its source changes. Other writes then fail with
    /// [`Error::ReadOnly`](crate::Error::ReadOnly), and no key is removed at its deadline.
    #[inline]
    pub fn is_following(&self) -> bool {
        self.store.state.follows
    }

    /// Starts or stops following, from the commit on. It lasts over restarts.
    pub fn set_following(&mut self, follows: bool) -> Result<()> {
        self.act_as_source();
        self.operation(|store| match (store.peek(Space::SCRATCH, MARK)?, follows) {
            (None, true) => Ok(_ = store.create(Space::SCRATCH, MARK, Kind::List)),
            (Some(mark), false) => store.destroy(mark),
            _ => Ok(()),
        })
    }

    /// Lets the rest of this transaction write to a store that follows. No deadline passes for it.
    pub fn act_as_source(&mut self) {
        self.store.is_source = true;
    }

    /// Whether [`Txn::act_as_source`] has been called.
    #[inline]
    pub fn is_source(&self) -> bool {
        self.store.is_source
    }

    /// Whether a key that is given this deadline is gone at once.
    #[inline]
    pub fn has_passed(&self, deadline_ms: u64) -> bool {
        self.store.has_passed(deadline_ms)
    }

    /// Holds back expiry and the timers of queues until a time in Unix milliseconds. This is
    /// neither stored nor undone with the transaction.
    pub fn freeze_until(&mut self, time_ms: u64) {
        self.store.state.frozen_until_ms = time_ms;
    }
}

impl Store<'_> {
    pub(crate) fn is_frozen(&self) -> bool {
        self.state.is_frozen(self.now_ms)
    }

    #[inline]
    pub(crate) fn has_passed(&self, deadline_ms: u64) -> bool {
        deadline_ms <= self.now_ms && !self.is_source
    }

    /// Removes an expired key that was only hidden, since its name is about to be taken.
    #[inline]
    pub(super) fn clear_name(&mut self, space: Space, key: &[u8]) {
        if self.has_hidden
            && let Some(hidden) = self.keyspace().find(space, key)
        {
            self.expire(hidden);
        }
    }

    /// Comes with a commit.
    #[inline]
    pub(super) fn review_following(&mut self) {
        if self.is_source {
            self.state.follows = follows(self.keyspace());
            // What is read at the source is not known here.
            self.state.dataset.accesses.forget_before(self.now_ms);
        }
    }
}
