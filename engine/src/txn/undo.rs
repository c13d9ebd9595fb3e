//! Ends a transaction, either way.
//!
//! What a transaction removes keeps its records until the commit, so that undoing needs no disk
//! and a moved value is never dead in between.

use super::dataset::Dataset;
use super::trash::Trash;
use crate::keyspace::{Open, Place, Slot, SpaceMap};
use crate::segment::{Address, Reads};
use crate::sequence::{End, Entry, Node};
use crate::tuning::transaction::KEPT_BUFFER_BYTES_MAX;

const IN_RAM: &str = "what a transaction changed stays in RAM";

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
}

impl UndoLog {
    #[inline]
    pub fn len(&self) -> usize {
        self.changes.len()
    }

    #[inline]
    pub fn push(&mut self, change: Undo) {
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

    /// Reverses all but the first `len` changes.
    pub fn roll_back(
        &mut self,
        len: usize,
        dataset: &mut Dataset,
        trash: &mut Trash,
        reads: &mut Reads,
    ) {
        for change in self.changes.drain(len..).rev() {
            match change {
                Undo::Inserted { place, part, position } => {
                    dataset.change(place, reads, |open, shape, pager| {
                        let (sequence, mut entry) = (open.object.part_mut(part), Vec::new());
                        sequence.remove(position, &mut entry, shape, pager).expect(IN_RAM);
                        let value = Entry::decode(&entry).and_then(|it| it.0.content.address());
                        value.into_iter().for_each(|address| _ = pager.release(address));
                    });
                }
                Undo::Removed { place, part, position, start, .. } => {
                    let entry = &self.removed[start..];
                    let summary = Entry::decode(entry).expect(IN_RAM).0.summary();
                    let inserted = dataset.change(place, reads, |open, shape, pager| {
                        open.object.part_mut(part).restore(position, entry, summary, shape, pager)
                    });
                    inserted.expect(IN_RAM);
                    self.removed.truncate(start);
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
                Undo::Destroyed(place, content) => {
                    dataset.put(place, content);
                }
                Undo::Renamed { from, key, to } => {
                    let open = dataset.remove(to).into_open();
                    dataset.put(from, Slot::Open(Box::new(Open { key, ..*open })));
                }
                Undo::Deadline(place, deadline) => {
                    dataset.keyspace.table_mut(place.table).set_deadline(place.slot, deadline);
                }
                Undo::Remapped(map) => dataset.keyspace.map = *map,
            }
        }
    }

    /// Makes the changes final, and releases what they removed.
    #[inline]
    pub fn commit(&mut self, dataset: &mut Dataset, trash: &mut Trash, reads: &mut Reads) {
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
