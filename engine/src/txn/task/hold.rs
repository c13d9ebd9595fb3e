//! Keeps keys unchanged while a task works on them off the lock.
//!
//! Those who can wait, wait. Those who cannot (long scripts, expiry, a flush) break the hold, and
//! the task starts again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use event_listener::Event;
use parking_lot::Mutex;

use super::Name;
use crate::error::Result;
use crate::keyspace::{Handle, Space};
use crate::txn::{Scope, Store};

/// The keys that a task depends on.
#[derive(Debug, Clone)]
pub(crate) enum Held {
    Key(Name),
    /// All whose names start and end so, whether or not they exist.
    Pattern {
        space: Space,
        prefix: Bytes,
        suffix: Bytes,
    },
}

impl Held {
    fn space(&self) -> Space {
        let (Self::Key(Name { space, .. }) | Self::Pattern { space, .. }) = self;
        *space
    }

    fn covers(&self, space: Space, key: &[u8]) -> bool {
        self.space() == space
            && match self {
                Self::Key(name) => name.key == key,
                Self::Pattern { prefix, suffix, .. } => {
                    key.starts_with(prefix) && key.ends_with(suffix)
                }
            }
    }

    /// The keys of a pattern are only read, so two patterns are never in each other's way.
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Key(name), held) | (held, Self::Key(name)) => held.covers(name.space, &name.key),
            _ => false,
        }
    }
}

pub(super) struct Hold {
    keys: Vec<Held>,
    /// What the task has made in the scratch space.
    scratch: Mutex<Vec<Bytes>>,
    broken: AtomicBool,
    released: Event,
}

impl Hold {
    pub fn is_broken(&self) -> bool {
        self.broken.load(Ordering::Relaxed)
    }

    /// Keeps a key of the scratch space from being swept for as long as this lasts.
    pub fn adopt(&self, scratch: &Name) {
        self.scratch.lock().push(scratch.key.clone());
    }

    fn covers(&self, space: Space, key: &[u8]) -> bool {
        self.keys.iter().any(|held| held.covers(space, key))
    }

    fn break_off(&self) {
        self.broken.store(true, Ordering::Relaxed);
        self.released.notify(usize::MAX);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.released.notify(usize::MAX);
    }
}

/// The holds that are in force. Each ends when its last reference is dropped.
#[derive(Default)]
pub(in crate::txn) struct Holds {
    holds: Vec<Weak<Hold>>,
    tasks_total: u64,
    /// Whether the scratch space is known to have nothing of any task.
    pub(super) is_swept: bool,
}

impl Holds {
    pub(super) fn len(&self) -> usize {
        self.holds.iter().filter(|hold| hold.strong_count() > 0).count()
    }

    /// How many tasks have been started off the lock.
    pub fn tasks_total(&self) -> u64 {
        self.tasks_total
    }

    pub(super) fn count_task(&mut self) {
        self.tasks_total += 1;
    }

    fn select(&mut self, is_wanted: impl Fn(&Hold) -> bool) -> Vec<Arc<Hold>> {
        self.holds.retain(|hold| hold.strong_count() > 0);
        let live = self.holds.iter().filter_map(Weak::upgrade);
        live.filter(|hold| !hold.is_broken() && is_wanted(hold)).collect()
    }

    /// Breaks the holds on any key of a space.
    pub fn break_space(&mut self, space: Space) {
        let holds = self.select(|hold| hold.keys.iter().any(|held| held.space() == space));
        holds.iter().for_each(|hold| hold.break_off());
    }
}

impl Store<'_> {
    pub(super) fn hold(&mut self, keys: Vec<Held>) -> Result<Arc<Hold>> {
        let overlaps = |held: &Held| keys.iter().any(|wanted| wanted.overlaps(held));
        let mut holds = self.state.holds.select(|hold| hold.keys.iter().any(overlaps));
        holds.retain(|hold| !self.retry.tasks.owns(hold));
        self.wait_for(&holds)?;
        let (scratch, broken, released) = Default::default();
        let hold = Arc::new(Hold { keys, scratch, broken, released });
        self.state.holds.holds.push(Arc::downgrade(&hold));
        Ok(hold)
    }

    /// Comes before a change to a key. It asks for a retry if another transaction holds the key, or
    /// breaks that hold if this one cannot be retried.
    #[inline]
    pub(in crate::txn) fn wait_for_holds(&mut self, handle: Handle) -> Result<()> {
        if self.state.holds.holds.is_empty() || !handle.space.is_db() {
            return Ok(());
        }
        let Name { space, key } = self.name(handle);
        let holds = self.holds_of_others(space, &key);
        self.wait_for(&holds)
    }

    /// Breaks the holds on a key that expires. A pattern may cover keys that expire all the time,
    /// so its task goes on, and sees each of them as it is when it gets there.
    pub(in crate::txn) fn break_holds_by_expiry(&mut self, handle: Handle) {
        let key = self.state.dataset.keyspace.slot(handle.place).key();
        let names_it = |held: &Held| matches!(held, Held::Key(_)) && held.covers(handle.space, key);
        let holds = self.state.holds.select(|hold| hold.keys.iter().any(names_it));
        holds.iter().for_each(|hold| hold.break_off());
    }

    /// Comes before a key gets its name and its contents at once, which cannot wait.
    pub(in crate::txn) fn break_holds(&mut self, space: Space, key: &[u8]) {
        self.holds_of_others(space, key).iter().for_each(|hold| hold.break_off());
    }

    /// Comes before a key is made. Steps off the lock would not find it, so a task of this
    /// transaction that holds the name must run in place. Others are waited for at its first change.
    #[inline]
    pub(in crate::txn) fn note_creation(&mut self, space: Space, key: &[u8]) {
        if !self.state.holds.holds.is_empty() {
            self.holds_of_others(space, key);
        }
    }

    /// The holds on a key that is about to change. This transaction's own are told of the change.
    fn holds_of_others(&mut self, space: Space, key: &[u8]) -> Vec<Arc<Hold>> {
        let mut holds = self.state.holds.select(|hold| hold.covers(space, key));
        holds.retain(|hold| !self.retry.tasks.note_change(hold));
        holds
    }

    fn wait_for(&mut self, holds: &[Arc<Hold>]) -> Result<()> {
        let Some(hold) = holds.first().filter(|_| self.may_retry() && !self.retry.breaks_holds)
        else {
            holds.iter().for_each(|hold| hold.break_off());
            return Ok(());
        };
        Err(self.retry.await_other(hold.released.listen()))
    }

    /// Withdraws the wait for another transaction's hold, and says whether there was one.
    pub(crate) fn give_up_waiting_for_hold(&mut self) -> bool {
        self.retry.awaited_hold.take().is_some()
    }

    /// Drops what tasks left behind when they failed or the process died. Only their keys are named
    /// by serial numbers.
    pub(crate) fn sweep_scratch(&mut self) -> Result<()> {
        if self.state.holds.is_swept {
            return Ok(());
        }
        let (mut names, mut cursor) = (Vec::new(), Some(0));
        while let Some(start) = cursor {
            let note = |name: &[u8], _| names.extend(is_task_key(name).then(|| name.to_vec()));
            let next = self.scan_space((Space::SCRATCH, Scope::All), start, usize::MAX, note)?;
            cursor = (next != 0).then_some(next);
        }
        self.state.holds.is_swept = names.is_empty();
        for name in names {
            let owns = |hold: &Hold| hold.scratch.lock().iter().any(|own| own[..] == name);
            if self.state.holds.select(owns).is_empty() {
                self.peek(Space::SCRATCH, &name)?.map_or(Ok(()), |handle| self.destroy(handle))?;
            }
        }
        Ok(())
    }
}

/// Whether a key of the scratch space is a task's, which has a serial number as its name. The others
/// last.
pub(crate) fn is_task_key(name: &[u8]) -> bool {
    name.len() == size_of::<u64>()
}
