//! The keys together with the records that they own.
//!
//! Nothing here is journaled or can be undone. It keeps one rule: a slot is touched before it
//! changes in any way, so that a checkpoint in progress and the undo of a large transaction get the
//! slot as it was.

use std::collections::VecDeque;
use std::sync::Arc;

use super::accesses::Accesses;
use super::entries::Copies;
use super::neighbours::Neighbours;
use super::pinned::Pinned;
use super::snapshot::SavedSlots;
use crate::checkpoint::Capture;
use crate::error::Result;
use crate::keyspace::{Flags, Keyspace, Marks, Open, Place, Slot, Table};
use crate::segment::{Fetcher, Ledger, Pager, Reader, Reads};
use crate::sequence::Shape;

pub(crate) struct Dataset {
    pub keyspace: Keyspace,
    pub ledger: Ledger,
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) shape: Shape,
    capture: Option<Capture>,
    /// While a large transaction has a snapshot.
    pub(super) saved: Option<SavedSlots>,
    /// Keys in the order in which they were opened.
    opened: VecDeque<Place>,
    pub(super) neighbours: Neighbours,
    pub(super) copies: Copies,
    pub(super) accesses: Accesses,
}

impl Dataset {
    pub(super) fn new(
        keyspace: Keyspace,
        ledger: Ledger,
        fetcher: Arc<Fetcher>,
        shape: Shape,
    ) -> Self {
        Self {
            keyspace,
            ledger,
            fetcher,
            shape,
            capture: None,
            saved: None,
            opened: VecDeque::new(),
            neighbours: Neighbours::default(),
            copies: Copies::default(),
            accesses: Accesses::default(),
        }
    }

    #[inline]
    pub(super) fn pager<'a>(&'a mut self, reads: &'a mut Reads) -> Pager<'a> {
        Pager { reader: Reader { fetcher: &self.fetcher, reads }, ledger: &mut self.ledger }
    }

    /// Notes that a key is in use, so that it is spilled after those that are not.
    #[inline]
    pub(super) fn mark_used(&mut self, place: Place) {
        let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
        marks.referenced |= bit;
    }

    /// Makes a key ready for use, and says whether it was closed.
    #[inline]
    pub fn open(&mut self, place: Place) -> bool {
        self.mark_used(place);
        let was_closed = self.keyspace.table_mut(place.table).open(place.slot);
        if was_closed {
            self.opened.push_back(place);
        }
        was_closed
    }

    /// Closes keys until at most `open_max` are open, beside the pinned ones.
    #[inline]
    pub(super) fn close_oldest(&mut self, open_max: usize, pinned: &Pinned) {
        for _ in open_max..self.opened.len() {
            match self.opened.pop_front() {
                Some(place) if pinned.contains(place) => self.opened.push_back(place),
                Some(place) => self.keyspace.table_mut(place.table).close(place.slot),
                None => {}
            }
        }
        self.opened.shrink_to(2 * open_max);
    }

    /// Comes before any change to a slot, even one that only moves data between RAM and disk.
    #[inline]
    pub(super) fn touch(&mut self, place: Place) {
        self.preserve(place);
        let flags = self.keyspace.table_mut(place.table).mark_changed(place.slot);
        if flags.contains(Flags::CLEAN | Flags::STORED)
            && self.neighbours.note_change(self.keyspace.slot(place).key())
        {
            self.ledger.note_changed_key();
        }
    }

    /// Gives a slot as it is now to those who still need it so.
    #[inline]
    pub(super) fn preserve(&mut self, place: Place) {
        let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
        marks.dirty |= bit;
        marks.spillable |= bit & marks.occupied;
        if marks.pending & bit != 0 {
            self.with_capture(|capture, keyspace, pager| capture.slot(keyspace, pager, place));
        }
        if let Some(saved) = &mut self.saved {
            let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
            if marks.saved & bit == 0 {
                marks.saved |= bit;
                let reader = Reader { fetcher: &self.fetcher, reads: &mut Reads::default() };
                let pager = &mut Pager { reader, ledger: &mut self.ledger };
                saved.save(&self.keyspace, place, self.shape, pager);
            }
        }
    }

    /// Changes an open key, which has been touched.
    #[inline]
    pub fn change<T>(
        &mut self,
        place: Place,
        reads: &mut Reads,
        change: impl FnOnce(&mut Open, Shape, &mut Pager) -> T,
    ) -> T {
        let reader = Reader { fetcher: &self.fetcher, reads };
        let mut pager = Pager { reader, ledger: &mut self.ledger };
        let table = self.keyspace.table_mut(place.table);
        table.change(place.slot, |open| change(open, self.shape, &mut pager))
    }

    /// Adds a key under a name that is free: in the place of its tombstone if it has one, or else
    /// in the free slot that is suggested.
    #[inline]
    pub(super) fn insert(&mut self, suggested: Place, open: Box<Open>) -> Place {
        let tombstone = self.keyspace.table(suggested.table).find_tombstone(&open.key);
        let place = tombstone.map_or(suggested, |slot| Place { slot, ..suggested });
        self.put(place, Slot::Open(open));
        self.mark_used(place);
        place
    }

    /// Puts a key in a slot that is free or holds its tombstone.
    #[inline]
    pub(super) fn put(&mut self, place: Place, content: Slot) {
        self.touch(place);
        self.opened.extend(matches!(content, Slot::Open(_)).then_some(place));
        let table = self.keyspace.table_mut(place.table);
        if table.is_occupied(place.slot) {
            table.exchange(place.slot, content);
        } else {
            table.insert(place.slot, content, Flags::empty());
        }
    }

    /// Takes a key out of its table. It still owns its records.
    ///
    /// A table with an index always gets a tombstone. That saves the next lookup a read, and keeps
    /// a key that is loaded meanwhile out of the slot, which an undo would need back.
    #[inline]
    pub(super) fn remove(&mut self, place: Place) -> Slot {
        self.touch(place);
        let table = self.keyspace.table_mut(place.table);
        if table.index_slot().is_none() {
            return table.remove(place.slot);
        }
        table.exchange(place.slot, Slot::tombstone(table.slot(place.slot).key()))
    }

    /// Empties a slot without leaving a tombstone.
    pub(super) fn vacate(&mut self, place: Place) -> Slot {
        self.preserve(place);
        let table = self.keyspace.table_mut(place.table);
        if table.is_marked(place.slot, Marks::visible) {
            self.accesses.note_eviction(table.slot(place.slot).key(), table.accessed(place.slot));
        }
        table.remove(place.slot)
    }

    /// Starts the picture for a checkpoint: of everything, or of what changed since the last one.
    pub fn begin_capture(&mut self, full: bool) {
        self.capture = Some(Capture::begin(&mut self.keyspace, &mut self.ledger.liveness, full));
    }

    /// Captures up to `slots` more, appends all that has been captured to `out`, and says whether
    /// the picture is whole.
    pub fn advance_capture(&mut self, slots: usize, out: &mut Vec<u8>) -> Result<bool> {
        let advanced = self
            .with_capture(|capture, keyspace, pager| capture.advance(keyspace, pager, slots, out));
        advanced.unwrap_or(Ok(true))
    }

    /// Moves what has been captured out of memory, for one who keeps the checkpoint waiting.
    pub(super) fn spill_capture(&mut self) {
        self.with_capture(|capture, _, pager| capture.spill(pager));
    }

    /// How many keys have been opened since they were last looked at for closing.
    #[inline]
    pub(super) fn opened_len(&self) -> usize {
        self.opened.len()
    }

    /// Ends the checkpoint whose picture is whole, and returns the most memory that one key took for it.
    pub fn end_capture(&mut self) -> u64 {
        // The slots that were vacated are recorded now, so their marks can go.
        self.keyspace.tables.iter_mut().for_each(Table::trim);
        self.capture.take().map_or(0, |capture| capture.copied_bytes_max)
    }

    pub fn is_capturing(&self) -> bool {
        self.capture.is_some()
    }

    #[cold]
    fn with_capture<T>(
        &mut self,
        work: impl FnOnce(&mut Capture, &mut Keyspace, &mut Pager) -> T,
    ) -> Option<T> {
        let reader = Reader { fetcher: &self.fetcher, reads: &mut Reads::default() };
        let mut pager = Pager { reader, ledger: &mut self.ledger };
        Some(work(self.capture.as_mut()?, &mut self.keyspace, &mut pager))
    }

    /// The memory that waits to be written: spilled chunks, and keys that a checkpoint in progress
    /// had to capture ahead of their turn.
    #[inline]
    pub fn backlog_bytes(&self) -> usize {
        let captured = self.capture.as_ref().map_or(0, Capture::buffered_bytes);
        self.ledger.cold.spilled_bytes as usize + captured
    }
}
