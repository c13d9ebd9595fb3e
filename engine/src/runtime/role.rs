//! What an engine does as a member of a group.
//!
//! A member is opened as a follower, at its last checkpoint. It becomes the leader in place. It never
//! goes back, since a leader's keys have changes that the group may drop: it is opened again.

use std::sync::atomic::Ordering;

use bytes::Bytes;

use super::{Job, Runtime};
use crate::error::{Error, Result};
use crate::journal::log::{Log, LogId};
use crate::keyspace::Keyspace;
use crate::tuning::replication::LEASE_GRACE_MS;
use crate::txn::{Attempt, Logging, Store, Txn};

impl Runtime {
    /// Whether transactions may run: on a single node, and on a leader that has not paused.
    #[inline]
    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Ordering::Relaxed)
    }

    /// Has the entries that were given to a follower written.
    pub fn write_entries(&self) {
        self.jobs.wake(Job::Journal);
    }

    /// Goes on with what has waited for the commit of an entry.
    pub fn commit_entry(&self, log: &Log, id: LogId) {
        let is_batch_due = log.commit(id);
        self.commit();
        if is_batch_due {
            self.jobs.wake(Job::Journal);
        }
    }

    /// Starts to run transactions, or goes on after a pause. `last` must be the log's last entry,
    /// of this node's own term, and a follower must have applied it.
    pub fn lead(&self, last: LogId) -> Result<()> {
        self.update(|state| {
            self.health().check()?;
            let member = state.journal.member().ok_or(Error::NotLeader)?;
            if !member.is_leader() {
                if member.sealed().id != last || !member.log.claim(last) {
                    return Err(Error::NotLeader);
                }
                state.journal.lead(&*self.clock);
                state.set_logging(Logging::All);
                state.begin_serving(self.clock.unix_ms());
            }
            state.lease_grace_end_ms = state.journal.now_ms(&*self.clock) + LEASE_GRACE_MS;
            self.is_serving.store(true, Ordering::Relaxed);
            Ok(())
        })?;
        self.jobs.wake(Job::Timers);
        self.jobs.wake(Job::Waiters);
        Ok(())
    }

    /// Runs no more transactions, and has all that they have done in the log when it returns.
    pub fn pause(&self) {
        let mut state = self.state();
        self.is_serving.store(false, Ordering::Relaxed);
        self.seal_batch(&mut state);
    }

    /// Ends the leader's pending batch with an entry that has a note, and names that entry.
    pub fn add_note(&self, note: Bytes) -> Result<LogId> {
        let mut state = self.state();
        self.health().check()?;
        state
            .journal
            .member_mut()
            .filter(|it| it.is_leader())
            .ok_or(Error::NotLeader)?
            .set_note(note);
        self.seal_batch(&mut state);
        state.journal.member().map(|member| member.sealed().id).ok_or(Error::NotLeader)
    }

    /// Reads this node's keys as they are, and undoes whatever else `look` does. No key has expired
    /// for it, since only the leader's transactions decide that.
    pub fn inspect<T>(&self, look: impl FnOnce(&mut Txn) -> Result<T>) -> Result<T> {
        let (mut state, mut attempt) = (self.state(), Attempt::default());
        self.health().check()?;
        let mut txn = Txn::new(Store::new(&mut state, &self.fetcher, &mut attempt, 0, None));
        txn.never_retry();
        let mut outcome = Err(Error::Retry);
        _ = txn.run(|txn| {
            outcome = look(txn);
            Err::<(), _>(Error::ReadOnly)
        });
        outcome
    }

    /// Drops the keys and the cache of an engine that has stopped. Its handles may live on while the
    /// next engine loads, and the budget has no room for both.
    pub fn release_memory(&self) {
        self.state().dataset.keyspace = Keyspace::new((0, 0));
        self.fetcher.cache.lock().set_limit(0);
    }

    /// Releases some of what a follower has deleted, and says whether there is more.
    pub(super) fn empty_trash_as_follower(&self, steps: usize) -> Result<bool> {
        let mut attempt = Attempt::default();
        loop {
            self.health().check()?;
            attempt.reads.begin_try();
            let released = self.update(|state| {
                Store::new(state, &self.fetcher, &mut attempt, 0, None).empty_trash(steps)
            });
            match released {
                Err(Error::Retry) => self.fetcher.block_on(attempt.reads.fetch(&self.fetcher)),
                outcome => return outcome,
            }
        }
    }
}
