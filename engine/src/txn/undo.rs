//! Records each change of a transaction, to reverse it or to make it final.
//!
//! What a transaction removes keeps its records until the commit, so that undoing needs no disk
//! and a moved value is never dead in between.

use super::dataset::Dataset;
use super::trash::Trash;
use crate::error::Result;
use crate::keyspace::{Open, Place, Slot, SpaceMap};
use crate::segment::{Address, Reads};
use crate::sequence::{End, Entry, Node};
use crate::tuning::memory::CLOSED_BYTES_MAX;
use crate::tuning::transaction::KEPT_BUFFER_BYTES_MAX;

/// A change, with what it takes to reverse it.
pub(super) enum Undo {
    Inserted {
        place: Place,
        part: u8,
        position: u64,
    },
    /// The entry is in [`UndoLog::removed`], from `start` on.
    Removed {
        place: Place,
        part: u8,
        position: u64,
        start: usize,
        value: Option<Address>,
    },
    Detached {
        place: Place,
        part: u8,
        end: End,
        node: Box<Node>,
    },
    Created(Place),
    Destroyed(Place, Slot),
    Renamed {
        from: Place,
        key: Box<[u8]>,
        to: Place,
    },
    Deadline(Place, Option<u64>),
    Remapped(Box<SpaceMap>),
}

/// The changes of the transaction in progress, oldest first.
#[derive(Default)]
pub(super) struct UndoLog {
    changes: Vec<Undo>,
    removed: Vec<u8>,
    /// At most this much memory is in the keys and subtrees that were removed.
    kept_bytes: usize,
}

impl UndoLog {
    #[inline]
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub fn push(&mut self, change: Undo) {
        self.kept_bytes += match &change {
            Undo::Destroyed(_, content) => content.heap_bytes(),
            Undo::Detached { node, .. } => size_of::<Node>() + node.heap_bytes(),
            _ => 0,
        };
        self.changes.push(change);
    }

    /// Where a sequence appends the entry that it removes. [`UndoLog::push_removal`] follows.
    #[inline]
    pub fn removed(&mut self) -> &mut Vec<u8> {
        &mut self.removed
    }

    /// The removed entry that begins at `start`.
    #[inline]
    pub fn removed_entry(&self, start: usize) -> Entry<'_> {
        Entry::decode(&self.removed[start..]).expect("entries in RAM are checked").0
    }

    /// Records the removal of the entry that begins at `start`.
    #[inline]
    pub fn push_removal(&mut self, place: Place, part: u8, position: u64, start: usize) {
        let value = self.removed_entry(start).content.address();
        self.push(Undo::Removed { place, part, position, start, value });
    }

    /// The slot that the last change emptied, if it removed this key from this table.
    #[inline]
    pub fn just_vacated(&self, table: u16, key: &[u8]) -> Option<Place> {
        match self.changes.last()? {
            Undo::Destroyed(place, old) if place.table == table && old.key() == key => Some(*place),
            _ => None,
        }
    }

    /// The memory that it holds.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.changes.len() * size_of::<Undo>() + self.removed.len() + self.kept_bytes
    }

    /// Moves the large keys and subtrees that it keeps to disk.
    pub fn spill(&mut self, dataset: &mut Dataset, reads: &mut Reads) {
        let (shape, pager) = (dataset.shape, &mut dataset.pager(reads));
        for change in &mut self.changes {
            match change {
                Undo::Destroyed(_, Slot::Open(open)) if open.heap_bytes() > CLOSED_BYTES_MAX => {
                    open.object.spill_all(shape, pager);
                }
                Undo::Detached { node, .. } if node.height > 0 => node.evict(pager),
                _ => {}
            }
        }
        self.kept_bytes = 0;
    }

    /// Reverses all but the first `len` changes. That reads the disk, and so can fail, only if keys
    /// have been spilled since the changes were made.
    pub fn roll_back(
        &mut self,
        len: usize,
        dataset: &mut Dataset,
        trash: &mut Trash,
        reads: &mut Reads,
    ) -> Result<()> {
        let was_blocking = std::mem::replace(&mut reads.blocking, true);
        let reversed = self
            .changes
            .drain(len..)
            .rev()
            .try_for_each(|change| reverse(change, &mut self.removed, dataset, trash, reads));
        reads.blocking = was_blocking;
        reversed
    }

    /// Makes the changes final, and releases what they removed.
    #[inline]
    pub fn commit(&mut self, dataset: &mut Dataset, trash: &mut Trash, reads: &mut Reads) {
        self.kept_bytes = 0;
        if self.changes.is_empty() {
            return;
        }
        for change in self.changes.drain(..) {
            match change {
                Undo::Removed { value: Some(address), .. } => {
                    dataset.pager(reads).release(address);
                }
                Undo::Detached { node, .. } => trash.dispose_node(dataset, reads, &node),
                Undo::Destroyed(_, content) => trash.dispose(dataset, reads, content),
                _ => {}
            }
        }
        self.changes.shrink_to(KEPT_BUFFER_BYTES_MAX / size_of::<Undo>());
        self.removed.clear();
        self.removed.shrink_to(KEPT_BUFFER_BYTES_MAX);
    }
}

fn reverse(
    change: Undo,
    removed: &mut Vec<u8>,
    dataset: &mut Dataset,
    trash: &mut Trash,
    reads: &mut Reads,
) -> Result<()> {
    if let Undo::Inserted { place, .. }
    | Undo::Removed { place, .. }
    | Undo::Detached { place, .. }
    | Undo::Deadline(place, _) = change
    {
        // A snapshot may have been restored since, which closes keys and must be told of changes.
        dataset.open(place);
        dataset.touch(place);
    }
    match change {
        Undo::Inserted { place, part, position } => {
            dataset.change(place, reads, |open, shape, pager| {
                let mut entry = Vec::new();
                open.object.part_mut(part).remove(position, &mut entry, shape, pager).map(|()| {
                    let value = Entry::decode(&entry).and_then(|it| it.0.content.address());
                    value.into_iter().for_each(|address| _ = pager.release(address));
                })
            })?;
        }
        Undo::Removed { place, part, position, start, .. } => {
            let entry = &removed[start..];
            let summary = Entry::decode(entry).expect("entries in RAM are checked").0.summary();
            dataset.change(place, reads, |open, shape, pager| {
                open.object.part_mut(part).restore(position, entry, summary, shape, pager)
            })?;
            removed.truncate(start);
        }
        Undo::Detached { place, part, end, node } => {
            dataset.change(place, reads, |open, shape, _| {
                open.object.part_mut(part).attach(end, *node, shape);
            });
        }
        Undo::Created(place) => {
            let content = dataset.remove(place);
            trash.dispose(dataset, reads, content);
        }
        Undo::Destroyed(place, content) => dataset.put(place, content),
        Undo::Renamed { from, key, to } => {
            let open = dataset.remove(to).into_open();
            dataset.put(from, Slot::Open(Box::new(Open { key, ..*open })));
        }
        Undo::Deadline(place, deadline) => {
            dataset.keyspace.table_mut(place.table).set_deadline(place.slot, deadline);
        }
        Undo::Remapped(map) => dataset.keyspace.map = *map,
    }
    Ok(())
}
