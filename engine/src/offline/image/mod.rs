//! A store's state in memory, loaded in spite of damage and with no engine around it.

mod guess;
mod keys;
mod leaves;
mod load;
mod reindex;
mod replay;
mod save;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::keyspace::Space;
use crate::txn::{follows, is_task_key};
pub(super) use keys::{Key, has_expired, keys, space_of, spaces};
pub(super) use leaves::{Leaves, Piece, stored_key};
pub(super) use load::read_manifest;
pub(super) use reindex::IndexWriter;
pub(super) use replay::{journal_end, journal_numbers};
pub(super) use walk::{Fingerprint, References, Visitor};

use crate::error::Result;
use crate::keyspace::{Flags, Keyspace, Object, Place, Slot};
use crate::runtime::loading::Loader;
use crate::segment::{Directory, Fetcher, FileName, Pager, Reads, SegmentId};
use crate::sequence::Shape;
use crate::txn::{Attempt, Outlet, State, Store};

pub(super) struct Image {
    pub directory: Arc<Directory>,
    pub fetcher: Arc<Fetcher>,
    pub state: State,
    /// The segments that the checkpoint or the journal has, with the lengths of their files.
    pub segments: BTreeMap<SegmentId, u64>,
    /// The first cold segment that the stored state has not. It and later ones hold what the image
    /// has spilled.
    pub first_unwritten: SegmentId,
    /// How many commits were replayed after the checkpoint.
    pub commits: u64,
    /// Whether the state is known to be what was stored, so that its accounts should add up.
    pub is_exact: bool,
    /// The tables whose index had a root in a damaged record, as far as that can be read.
    pub lost_roots: BTreeSet<u16>,
    pub now_ms: u64,
    loader: Loader,
    /// Whether changes move keys to disk when memory is short.
    may_spill: bool,
}

impl Image {
    /// Runs a change that is not journaled and cannot be undone afterwards.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Store) -> T) -> T {
        let mut attempt = Attempt::default();
        let outlet = self.may_spill.then_some(&self.loader as &dyn Outlet);
        let mut store =
            Store::new(&mut self.state, &self.fetcher, &mut attempt, self.now_ms, outlet);
        store.never_retry();
        let outcome = work(&mut store);
        store.commit();
        self.state.close_idle();
        self.fetcher.prefetch(&mut attempt.reads.hints);
        outcome
    }

    /// Opens a key and changes its sequences directly. The key is left open.
    pub fn rewrite_key<T>(
        &mut self,
        place: Place,
        change: impl FnOnce(&mut Object, Shape, &mut Pager) -> T,
    ) -> T {
        self.state.dataset.open(place);
        self.state.dataset.keyspace.table_mut(place.table).mark_changed(place.slot);
        self.state.dataset.change(place, &mut Reads::in_place(), |open, shape, pager| {
            change(&mut open.object, shape, pager)
        })
    }

    pub fn is_unwritten(&self, id: SegmentId) -> bool {
        id.is_cold() && id >= self.first_unwritten
    }

    /// The time by which keys count as expired. Those of a follower are its source's to remove.
    fn expiry_ms(&self) -> u64 {
        if follows(&self.state.dataset.keyspace) { 0 } else { self.now_ms }
    }

    /// Removes the keys in RAM that were deleted or have expired, and says whether there were any. Their
    /// records stay in the accounts until the image is recounted.
    pub fn drop_garbage(&mut self) -> bool {
        let (now_ms, keyspace) = (self.expiry_ms(), &mut self.state.dataset.keyspace);
        let is_garbage = |&place: &Place| {
            let slot = keyspace.slot(place);
            match space_of(keyspace, place.table) {
                Some(space) => has_expired(space, slot.deadline(), now_ms),
                None => {
                    place.table != keyspace.map[Space::SCRATCH.index()] || is_task_key(slot.key())
                }
            }
        };
        let garbage: Vec<_> = places(keyspace).filter(is_garbage).collect();
        for &Place { table, slot } in &garbage {
            let is_reached = space_of(keyspace, table).is_some();
            let table = keyspace.table_mut(table);
            // A tombstone keeps the key's older state in the index from showing again.
            if is_reached && table.mark_changed(slot).contains(Flags::STORED) {
                table.exchange(slot, Slot::tombstone(table.slot(slot).key()));
            } else {
                table.remove(slot);
            }
        }
        !garbage.is_empty()
    }

    /// The files that the state has no use for.
    pub fn unwanted_files(&self) -> Result<Vec<FileName>> {
        let manifest = &self.state.checkpoint.manifest;
        let accounts = self.state.dataset.ledger.liveness.accounts();
        let is_wanted = |name: &FileName| match *name {
            FileName::Manifest | FileName::Identity | FileName::Plan => true,
            FileName::Checkpoint(number) => number == manifest.checkpoint_number,
            FileName::Segment(id) if self.is_unwritten(id) => accounts.contains_key(&id),
            FileName::Segment(id) => self.segments.contains_key(&id),
            FileName::Reserve | FileName::Draft(_) => false,
        };
        let names = self.directory.list()?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| !is_wanted(name)).collect())
    }
}

/// Every slot in use, those of deleted keys included.
pub(super) fn places(keyspace: &Keyspace) -> impl Iterator<Item = Place> {
    let next = |from| keyspace.next_marked(from, |marks| marks.occupied);
    std::iter::successors(next(Place::default()), move |&place| {
        next(Place { slot: place.slot + 1, ..place })
    })
}
