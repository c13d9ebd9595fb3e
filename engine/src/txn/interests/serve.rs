//! Asks the waiters on the keys that a transaction has changed.
//!
//! A waiter never reads the disk. If it misses, or must wait for room, it is undone and its key
//! *stalls*: the waiters keep their places, a job waits for what they lack and asks them again, and
//! until then whoever would take from the key waits. Additions go on, since they take nothing from a
//! waiter.

use event_listener::Event;
use smallvec::SmallVec;

use super::{DbKey, Interests, Line, Served, WaiterId};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle};
use crate::txn::gate::OnShortage;
use crate::txn::overflow::Overflow;
use crate::txn::{Attempt, Store, Txn};

/// Lasts while a key's waiters have something to get and have not got it.
#[derive(Default)]
pub(super) struct Stall(Event);

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.notify(usize::MAX);
    }
}

/// How far the waiters on a key were served.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// All have been asked.
    Complete,
    /// One missed, after others had been served.
    Partial,
    /// One missed before that.
    None,
}

impl Interests {
    fn stall_mut(&mut self, db: Db, key: &[u8]) -> Option<&mut Option<Stall>> {
        self.keys[db.index()].get_mut(key).map(|interested| &mut interested.stall)
    }
}

impl Store<'_> {
    /// Asks for a retry if the waiters on a key come first. Expiry and whatever else cannot be
    /// retried go ahead, and the waiters then get what is left.
    #[inline]
    pub(in crate::txn) fn yield_to_waiters(&mut self, handle: Handle) -> Result<()> {
        if !self.state.interests.has_stalled() {
            return Ok(());
        }
        let has_expired = self.deadline_of(handle).is_some_and(|deadline| deadline < self.now_ms);
        let may_wait = self.may_retry() && !self.retry.resumes_waiters && !has_expired;
        let keys = handle.space.db().map(|db| &self.state.interests.keys[db.index()]);
        let interested = keys.filter(|_| may_wait).and_then(|keys| keys.get(self.name_of(handle)));
        match interested.and_then(|interested| interested.stall.as_ref()) {
            Some(Stall(ended)) => Err(self.retry.await_other(ended.listen())),
            None => Ok(()),
        }
    }
}

impl Txn<'_> {
    /// Tells the watches and waiters of the keys that the committed transaction changed.
    #[inline]
    pub(in crate::txn) fn notify(&mut self) {
        while let Some(name) = self.interests().woken.pop() {
            self.wake_waiters(name);
        }
        // Serving a waiter can change more keys, as a blocking move does.
        while !self.interests().changed.is_empty() {
            self.interests().tell_watches(0);
            for name in std::mem::take(&mut self.interests().changed) {
                self.wake_waiters(name);
            }
        }
    }

    /// Asks the waiters on a key, unless it has stalled already.
    fn wake_waiters(&mut self, (db, key): DbKey) {
        let interested = self.interests().keys[db.index()].get(&key);
        if interested.is_none_or(|it| it.waiters.is_empty() || it.stall.is_some()) {
            return;
        }
        // Their misses are not those of the transaction that woke them.
        let mut attempt = Attempt::default();
        let Store { state, reader, now_ms, .. } = &mut self.store;
        let mut txn = Txn::new(Store::new(state, reader.fetcher, &mut attempt, *now_ms, None));
        if txn.serve_waiters(db, &key) != Progress::Complete
            && let Some(stall) = txn.interests().stall_mut(db, &key)
        {
            *stall = Some(Stall::default());
            txn.interests().stalled.push_back((db, key));
        }
        // The reads start at once, for all the keys that stall.
        reader.reads.hints.extend(attempt.reads.wants());
    }

    /// Asks the waiters on the key that has stalled longest. It fails with [`Error::Retry`] if it
    /// could serve none of them.
    pub(crate) fn resume_waiters(&mut self) -> Result<()> {
        let Some((db, key)) = self.interests().stalled.front().cloned() else {
            return Ok(());
        };
        // Two stalled keys whose waiters move elements to each other must not wait for each other.
        self.store.retry.resumes_waiters = true;
        let progress = self.serve_waiters(db, &key);
        if progress == Progress::None {
            return Err(Error::Retry);
        }
        let interests = self.interests();
        match interests.stalled.pop_front().filter(|_| progress == Progress::Partial) {
            Some(name) => interests.stalled.push_back(name),
            None => drop(interests.stall_mut(db, &key).and_then(Option::take)),
        }
        self.notify();
        Ok(())
    }

    fn serve_waiters(&mut self, db: Db, key: &[u8]) -> Progress {
        self.store.retry.breaks_holds = true;
        self.store.on_shortage = OnShortage::Stall;
        // Spilling may read, and a waiter takes no more than fits in its reply.
        self.store.overflow = Overflow::new(self.store.state, None);
        let (mut id, mut progress) = (WaiterId::default(), Progress::None);
        // A waiter that ends a hold changes the key, which has all of them asked again.
        let mut held_back = SmallVec::<[Line; 3]>::new();
        loop {
            let found = self.store.locate(db.into(), key);
            let kind = found.map(|found| found.map(|handle| self.store.kind_of(handle)));
            let interest;
            (id, interest) = match self.interests().next_waiter(db, key, &kind, &held_back, id) {
                None => return Progress::Complete,
                Some(_) if self.store.must_wait() => return progress,
                Some(next) => next,
            };
            match self.serve_waiter(id, key) {
                Served::NotYet if self.store.must_wait() => return progress,
                Served::NotYet => held_back.extend_from_slice(interest.held_back_with()),
                Served::Done | Served::Failed => progress = Progress::Partial,
            }
        }
    }

    /// Asks one waiter, as a transaction of its own.
    fn serve_waiter(&mut self, id: WaiterId, key: &[u8]) -> Served {
        let Some(mut waiting) = self.interests().waiting.remove(&id) else {
            return Served::NotYet;
        };
        // Whether it is gone may take a system call, so that is asked only if it matters.
        let (waiter, mut is_gone) = (&mut waiting.waiter, false);
        self.store.retry.admission.swap(&waiting.standing);
        let outcome = self.nested(|txn| {
            let served = waiter.serve(txn, key);
            let room = if served == Served::Done { txn.check_room() } else { Ok(()) };
            if served == Served::NotYet || txn.store.must_wait() {
                return Err(Served::NotYet);
            }
            is_gone = waiter.is_gone();
            match room {
                Ok(()) if served == Served::Done && !is_gone => Ok(()),
                Ok(()) => Err(Served::Failed),
                Err(error) => Err(waiter.refuse(error)),
            }
        });
        if outcome.is_err() {
            self.store.withdraw();
        }
        self.store.commit();
        self.store.retry.admission.swap(&waiting.standing);
        if outcome == Err(Served::NotYet) {
            self.interests().waiting.insert(id, waiting);
            return Served::NotYet;
        }
        self.store.retry.admission.renew_patience();
        self.interests().dismiss(id, &waiting);
        if !is_gone {
            waiting.waiter.finish(self.store.state.journal.ticket());
        }
        outcome.err().unwrap_or(Served::Done)
    }
}
