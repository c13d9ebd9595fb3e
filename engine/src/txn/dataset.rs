//! The keys together with the records that they own.
//!
//! Nothing here is journaled or can be undone. It keeps one rule: a slot is touched before it
//! changes in any way, so that a checkpoint in progress gets the slot as it was.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::checkpoint::Capture;
use crate::keyspace::{Keyspace, Open, Place, Slot};
use crate::segment::{Fetcher, Ledger, Pager, Reader, Reads};
use crate::sequence::Shape;

pub(crate) struct Dataset {
    pub keyspace: Keyspace,
    pub ledger: Ledger,
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) shape: Shape,
    capture: Option<Capture>,
    /// Keys in the order in which they were opened.
    opened: VecDeque<Place>,
}

impl Dataset {
    pub(super) fn new(
        keyspace: Keyspace,
        ledger: Ledger,
        fetcher: Arc<Fetcher>,
        shape: Shape,
    ) -> Self {
        Self { keyspace, ledger, fetcher, shape, capture: None, opened: VecDeque::new() }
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

    /// Makes a key ready for use.
    #[inline]
    pub fn open(&mut self, place: Place) {
        self.mark_used(place);
        if self.keyspace.table_mut(place.table).open(place.slot) {
            self.opened.push_back(place);
        }
    }

    /// Closes keys until at most `open_max` are open.
    #[inline]
    pub(super) fn close_oldest(&mut self, open_max: usize) {
        let surplus = self.opened.len().saturating_sub(open_max);
        for place in self.opened.drain(..surplus) {
            self.keyspace.table_mut(place.table).close(place.slot);
        }
        self.opened.shrink_to(2 * open_max);
    }

    /// Comes before any change to a slot, even one that only moves data between RAM and disk.
    #[inline]
    pub(super) fn touch(&mut self, place: Place) {
        let (marks, bit) = self.keyspace.table_mut(place.table).marks_of(place.slot);
        marks.dirty |= bit;
        marks.spillable |= bit & marks.occupied;
        if marks.pending & bit != 0 {
            self.with_capture(|capture, keyspace, pager| capture.slot(keyspace, pager, place));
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

    /// Puts a key in a free slot.
    #[inline]
    pub(super) fn insert(&mut self, place: Place, open: Box<Open>) {
        self.touch(place);
        self.keyspace.table_mut(place.table).insert(place.slot, Slot::Open(open));
        self.opened.push_back(place);
        self.mark_used(place);
    }

    /// Takes a key out of its slot. It still owns its records.
    #[inline]
    pub(super) fn remove(&mut self, place: Place) -> Slot {
        self.touch(place);
        self.keyspace.table_mut(place.table).remove(place.slot)
    }

    /// Starts the picture for a checkpoint: of everything, or of what changed since the last one.
    pub fn begin_capture(&mut self, full: bool) {
        self.capture = Some(Capture::begin(&mut self.keyspace, &mut self.ledger.liveness, full));
    }

    /// Captures up to `slots` more, appends all that has been captured to `out`, and says whether
    /// the picture is whole.
    pub fn advance_capture(&mut self, slots: usize, out: &mut Vec<u8>) -> bool {
        let advanced = self.with_capture(|capture, keyspace, pager| {
            let is_whole = capture.advance(keyspace, pager, slots);
            capture.drain_into(out);
            is_whole
        });
        advanced.unwrap_or(true)
    }

    /// Ends the checkpoint whose picture is whole.
    pub fn end_capture(&mut self) {
        self.capture = None;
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
