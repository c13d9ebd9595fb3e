//! A store's state in memory, loaded in spite of damage and with no engine around it.

mod load;
mod replay;
mod save;
mod walk;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) use load::read_manifest;
pub(super) use replay::{journal_end, journal_numbers};
pub(super) use walk::{Fingerprint, References, Visitor};

use super::KeyName;
use crate::error::Result;
use crate::keyspace::{Handle, Keyspace, Object, Open, Place, Slot, Space};
use crate::segment::write::ColdWriter;
use crate::segment::{Directory, Fetcher, FileName, Pager, Reads, SegmentId};
use crate::sequence::Shape;
use crate::txn::{Attempt, State, Store};

pub(super) struct Image {
    pub directory: Arc<Directory>,
    pub fetcher: Arc<Fetcher>,
    pub state: State,
    /// The segments that the checkpoint or the journal has, with the lengths of their files.
    pub segments: BTreeMap<SegmentId, u64>,
    /// The first cold segment that has no file yet. Its chunks, and later ones, are only in memory.
    pub first_unwritten: SegmentId,
    /// How many commits were replayed after the checkpoint.
    pub commits: u64,
    /// Whether the state is known to be what was stored, so that its accounts should add up.
    pub is_exact: bool,
    pub now_ms: u64,
    cold: ColdWriter,
}

impl Image {
    /// Runs a change that is not journaled and cannot be undone afterwards.
    pub fn change<T>(&mut self, work: impl FnOnce(&mut Store) -> T) -> T {
        let mut attempt = Attempt::default();
        let mut store = Store::new(&mut self.state, &self.fetcher, &mut attempt, self.now_ms);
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
        self.state.dataset.change(place, &mut Reads::in_place(), |open, shape, pager| {
            change(&mut open.object, shape, pager)
        })
    }

    /// The size of all the store's files.
    pub fn file_bytes(&self) -> Result<u64> {
        Ok(self.directory.list()?.iter().map(|(_, bytes)| bytes).sum())
    }

    pub fn is_unwritten(&self, id: SegmentId) -> bool {
        id.is_cold() && id >= self.first_unwritten
    }

    /// Removes the keys that were deleted or have expired, and says whether there were any. Their
    /// records stay in the accounts until the image is recounted.
    pub fn drop_garbage(&mut self) -> bool {
        let keyspace = &self.state.dataset.keyspace;
        let is_garbage = |&place: &Place| {
            let has_expired = |deadline| deadline < self.now_ms;
            handle_of(keyspace, place).is_none_or(|handle| {
                handle.space.is_db() && keyspace.slot(place).head().1.is_some_and(has_expired)
            })
        };
        let garbage: Vec<_> = places(keyspace).filter(is_garbage).collect();
        for place in &garbage {
            self.state.dataset.keyspace.table_mut(place.table).remove(place.slot);
        }
        !garbage.is_empty()
    }

    /// The files that the state has no use for.
    pub fn unwanted_files(&self) -> Result<Vec<FileName>> {
        let manifest = &self.state.checkpoint.manifest;
        let is_wanted = |name: &FileName| match *name {
            FileName::Manifest => true,
            FileName::Checkpoint(number) => number == manifest.checkpoint_number,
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

/// `None` for a key that no client can reach any more.
pub(super) fn handle_of(keyspace: &Keyspace, place: Place) -> Option<Handle> {
    let space = Space::new(keyspace.map.iter().position(|&table| table == place.table)? as u8)?;
    space.db().map(|_| Handle { space, place })
}

pub(super) fn name_of(keyspace: &Keyspace, place: Place) -> Option<KeyName> {
    let (db, slot) = (handle_of(keyspace, place)?.space.db()?, keyspace.slot(place));
    Some(KeyName { db, name: slot.key().to_vec(), kind: Some(slot.head().0) })
}

/// Passes a key's contents to `look`, decoding them if need be, without changing its slot.
pub(super) fn with_open<T>(slot: &Slot, look: impl FnOnce(&Open) -> T) -> T {
    match slot {
        Slot::Open(open) => look(open),
        Slot::Closed(encoding) => {
            look(&Open::decode(encoding).expect("slots are checked on loading"))
        }
    }
}
