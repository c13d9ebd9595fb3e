//! Ends a transaction, either way.
//!
//! What a transaction removes keeps its records until the commit, so that undoing needs no disk
//! and a moved value is never dead in between.

use super::Txn;
use crate::keyspace::{Handle, Kind, Object, Open, Place, Slot, SpaceMap};
use crate::segment::Address;
use crate::sequence::{End, Entry, Node};

/// Buffers that grew past this in one transaction are not kept for the next.
const KEPT_BYTES_MAX: usize = 256 << 10;

/// A change, with what it takes to reverse it.
pub(super) enum Undo {
    Inserted {
        place: Place,
        part: u8,
        position: u64,
    },
    /// The entry is in [`Unit::removed`], from `start` on.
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

/// The working memory of the transaction in progress.
#[derive(Default)]
pub(super) struct Unit {
    pub undo: Vec<Undo>,
    pub removed: Vec<u8>,
    /// The entry being inserted.
    pub entry: Vec<u8>,
    /// The key that the journal's last operation was on.
    pub selected: Option<Handle>,
}

#[derive(Clone, Copy)]
pub(super) struct Savepoint {
    undo: usize,
    journal: usize,
    changed_keys: usize,
    expired_keys: u64,
    written: bool,
}

impl Txn<'_> {
    #[inline]
    pub(super) fn savepoint(&mut self) -> Savepoint {
        Savepoint {
            undo: self.books.unit.undo.len(),
            journal: self.pager.ledger.hot.operations().len(),
            changed_keys: self.books.interests.changed.len(),
            expired_keys: self.books.expired_keys,
            written: self.written,
        }
    }

    pub(super) fn roll_back(&mut self, savepoint: Savepoint) {
        while self.books.unit.undo.len() > savepoint.undo {
            let Some(undo) = self.books.unit.undo.pop() else {
                break;
            };
            self.reverse(undo);
        }
        self.pager.ledger.hot.operations().truncate(savepoint.journal);
        self.books.unit.selected = None;
        self.books.interests.changed.truncate(savepoint.changed_keys);
        self.books.expired_keys = savepoint.expired_keys;
        self.written = savepoint.written;
    }

    fn reverse(&mut self, undo: Undo) {
        const IN_RAM: &str = "what a transaction changed stays in RAM";
        match undo {
            Undo::Inserted { place, part, position } => {
                let mut entry = Vec::new();
                self.change(place, |open, shape, pager| {
                    open.object.part_mut(part).remove(position, &mut entry, shape, pager)
                })
                .expect(IN_RAM);
                if let Some(address) =
                    Entry::decode(&entry).and_then(|(entry, _)| entry.content.address())
                {
                    self.pager.release(address);
                }
            }
            Undo::Removed { place, part, position, start, .. } => {
                let entry = self.books.unit.removed.split_off(start);
                let summary = Entry::decode(&entry).expect(IN_RAM).0.summary();
                self.change(place, |open, shape, pager| {
                    open.object.part_mut(part).insert(position, &entry, summary, shape, pager)
                })
                .expect(IN_RAM);
            }
            Undo::Detached { place, part, end, node } => {
                self.change(place, |open, shape, _| {
                    open.object.part_mut(part).attach(end, *node, shape)
                });
            }
            Undo::Created(place) => {
                let content = self.keyspace.table_mut(place.table).remove(place.slot);
                self.dispose(content);
            }
            Undo::Destroyed(place, content) => {
                self.keyspace.table_mut(place.table).insert(place.slot, content)
            }
            Undo::Renamed { from, key, to } => {
                let open = self.keyspace.table_mut(to.table).remove(to.slot).into_open();
                self.keyspace
                    .table_mut(from.table)
                    .insert(from.slot, Slot::Open(Box::new(Open { key, ..*open })));
            }
            Undo::Deadline(place, deadline) => {
                self.keyspace.table_mut(place.table).set_deadline(place.slot, deadline);
            }
            Undo::Remapped(map) => self.keyspace.map = *map,
        }
    }

    /// Makes the changes so far final, and releases what they removed.
    #[inline]
    pub(crate) fn commit(&mut self) {
        if self.books.unit.undo.is_empty() {
            return;
        }
        let mut undo = std::mem::take(&mut self.books.unit.undo);
        let mut trimmed: Option<Object> = None;
        for change in undo.drain(..) {
            match change {
                Undo::Removed { value: Some(address), .. } => _ = self.pager.release(address),
                Undo::Detached { node, .. } if !node.release_at_once(&mut self.pager) => {
                    let trimmed = trimmed.get_or_insert_with(|| Object::new(Kind::List));
                    trimmed.part_mut(0).attach(End::Right, *node, self.books.shape);
                }
                Undo::Destroyed(_, content) => self.dispose(content),
                _ => {}
            }
        }
        if let Some(trimmed) = trimmed {
            self.dispose(Slot::Open(Open::new(&[], trimmed)));
        }
        let unit = &mut self.books.unit;
        undo.shrink_to(KEPT_BYTES_MAX / size_of::<Undo>());
        unit.undo = undo;
        for buffer in [&mut unit.removed, &mut unit.entry] {
            buffer.clear();
            buffer.shrink_to(KEPT_BYTES_MAX);
        }
    }
}
