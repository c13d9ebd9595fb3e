//! Notices that groups have lost their heads to a command that knows nothing of queues.
//!
//! `DEL`, `RENAME`, expiry and the like take a whole list away in one step, and must not get slower.
//! So while jobs wait, the queue and its list share a random number, the *seal*, which is drawn anew
//! whenever the queue sees the list's heads change. If the two differ, the list is not the one that
//! the queue knew, and the timer *sweeps* the waiting jobs for groups that have no head.

use super::record::{group_prefix, split_group};
use super::timers::BATCH;
use super::{Queue, SEAL, SWEEP, WAITING};
use crate::error::Result;
use crate::keyspace::Db;
use crate::txn::Store;
use crate::types::batch;
use crate::types::list::{List, sole};

/// How long after a change to its list a queue compares the seals. Without a delay, a busy list
/// would keep the timer thread running.
pub(super) const CHECK_DELAY_MS: u64 = 100;

/// Runs a change to the heads of a list, and seals the outcome.
pub(super) fn change_heads(
    store: &mut Store,
    db: Db,
    key: &[u8],
    list: List,
    change: impl FnOnce(&mut Store) -> Result<()>,
) -> Result<()> {
    let Some(queue) = Queue::find(store, db, key)?.filter(|queue| queue.has_waiting(store)) else {
        return change(store).and_then(|()| list.set_seal(store, None));
    };
    queue.compare_seals(store, Some(list))?;
    change(store)?;
    queue.reseal(store, Some(list))
}

impl Queue<'_> {
    /// Comes after any decision that a job must wait, which may rest on a head in the list.
    pub(super) fn check_seal(self, store: &mut Store) -> Result<()> {
        if !self.has_waiting(store) {
            return Ok(());
        }
        let list = List::find_unless_other(store, self.db, self.key)?.flatten();
        if self.compare_seals(store, list)? { Ok(()) } else { self.reseal(store, list) }
    }

    /// Says whether the list's heads are sealed. If heads that were may be gone, it starts a sweep.
    fn compare_seals(self, store: &mut Store, list: Option<List>) -> Result<bool> {
        let Some(seal) = sole::get(store, self.handle, SEAL)? else {
            return Ok(list.is_none_or(|list| !list.has_heads(store)));
        };
        if list.map_or(Ok(None), |list| list.seal(store))? == Some(seal) {
            return Ok(true);
        }
        self.start_sweep(store).map(|()| false)
    }

    fn reseal(self, store: &mut Store, list: Option<List>) -> Result<()> {
        let has_heads = list.is_some_and(|list| list.has_heads(store));
        let seal = has_heads.then(|| store.random().u64(..).to_le_bytes());
        let seal = seal.as_ref().map(|seal| &seal[..]);
        list.map_or(Ok(()), |list| list.set_seal(store, seal))?;
        sole::set(store, self.handle, SEAL, seal)
    }

    /// For a queue in which no job waits any more.
    pub(super) fn drop_seal(self, store: &mut Store) -> Result<()> {
        [SEAL, SWEEP].into_iter().try_for_each(|part| sole::set(store, self.handle, part, None))
    }

    /// Has every group looked at. A sweep that is under way goes on and then starts over, so that
    /// frequent losses cannot keep it from the last groups.
    pub(super) fn start_sweep(self, store: &mut Store) -> Result<()> {
        let old = self.sweep_state(store)?;
        let from = old.clone().map(|sweep| sweep.from).unwrap_or_default();
        let sweep = Some(Sweep { repeats: !from.is_empty(), from });
        if sweep != old {
            self.set_sweep_state(store, sweep)?;
        }
        self.wake_by(store, store.now_ms())
    }

    /// Starts the next jobs of a batch of groups that have no head, and says whether more may be left.
    pub(super) fn sweep(self, store: &mut Store) -> Result<bool> {
        self.check_seal(store)?;
        let Some(mut sweep) = self.sweep_state(store)? else {
            return Ok(false);
        };
        for _ in 0..BATCH {
            let position = store.lower_bound(self.handle, WAITING, &sweep.from)?;
            if position < self.count(store, &[WAITING]) {
                let group = batch::inspect(store, self.handle, WAITING, position, |entry| {
                    split_group(entry.tag).0.to_vec()
                })?;
                self.advance(store, &group)?;
                // A sort time follows the group in a tag, and starts with a lower byte than this.
                sweep.from = [&group_prefix(&group)[..], &[u8::MAX]].concat();
            } else if sweep.repeats {
                sweep = Sweep::default();
            } else {
                return self.set_sweep_state(store, None).map(|()| false);
            }
        }
        let rest = self.has_waiting(store).then_some(sweep);
        let is_unfinished = rest.is_some();
        self.set_sweep_state(store, rest).map(|()| is_unfinished)
    }

    fn sweep_state(self, store: &mut Store) -> Result<Option<Sweep>> {
        let tag = sole::get(store, self.handle, SWEEP)?;
        let fields = tag.as_ref().and_then(|tag| tag.split_first());
        Ok(fields.map(|(&repeats, from)| Sweep { repeats: repeats != 0, from: from.to_vec() }))
    }

    fn set_sweep_state(self, store: &mut Store, sweep: Option<Sweep>) -> Result<()> {
        let tag = sweep.map(|sweep| [&[u8::from(sweep.repeats)], &sweep.from[..]].concat());
        sole::set(store, self.handle, SWEEP, tag.as_deref())
    }
}

#[derive(Clone, Default, PartialEq)]
struct Sweep {
    /// Whether it starts over when it has reached the end.
    repeats: bool,
    /// The lowest tag of [`WAITING`] that has not been looked at.
    from: Vec<u8>,
}
