//! Takes a consistent picture of the state a little at a time.
//!
//! At the start the accounts are copied and each changed slot is marked pending. A pending slot
//! is captured before anything changes it, so the picture is that of the start. Capturing writes
//! chunks, whose births are added to the picture's accounts.

use super::Txn;
use crate::checkpoint::Changes;
use crate::keyspace::{Place, Slot};

#[derive(Default)]
pub(crate) struct Capture {
    pub changes: Changes,
    next: Place,
}

impl Txn<'_> {
    /// Starts a picture of everything, or of what changed since the last one.
    pub(crate) fn begin_capture(&mut self, full: bool) {
        let mut capture = Capture::default();
        self.pager
            .ledger
            .liveness
            .take_changes(full, |id, account| capture.changes.account(id, account));
        for marks in self.keyspace.tables.iter_mut().flat_map(|table| &mut table.marks) {
            marks.pending = if full { marks.occupied } else { marks.dirty };
            marks.dirty = 0;
        }
        self.books.capture = Some(capture);
    }

    /// Captures up to `slots` more, and says whether that was all.
    pub(crate) fn capture_some(&mut self, slots: usize) -> bool {
        for _ in 0..slots {
            let Some(capture) = &mut self.books.capture else {
                return true;
            };
            let Some(place) = self.keyspace.next_marked(capture.next, |marks| marks.pending) else {
                return true;
            };
            capture.next = place;
            self.capture_slot(place);
        }
        false
    }

    pub(super) fn capture_slot(&mut self, place: Place) {
        let table = self.keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        marks.pending &= !bit;
        let Some(Capture { changes, .. }) = &mut self.books.capture else {
            return;
        };
        if !table.is_occupied(place.slot) {
            return changes.slot(place, None);
        }
        if let Slot::Open(_) = table.slot(place.slot) {
            self.pager.ledger.cold.captured = Some(Vec::new());
            table.change(place.slot, |open| open.object.flush(&mut self.pager));
            let born = self.pager.ledger.cold.captured.take();
            born.into_iter().flatten().for_each(|address| changes.birth(address));
        }
        changes.slot(place, Some(table.slot(place.slot)));
    }
}
