//! Takes a consistent picture of the keys a little at a time.
//!
//! At the start the accounts are copied and each changed slot is marked pending. A pending slot
//! is captured before anything changes it, so the picture is that of the start. Capturing writes
//! chunks, which are added to the picture's accounts.

use super::Changes;
use crate::keyspace::{Keyspace, Place, Slot, Table};
use crate::segment::Pager;
use crate::segment::liveness::Liveness;

#[derive(Default)]
pub(crate) struct Capture {
    changes: Changes,
    next: Place,
}

impl Capture {
    /// Starts a picture of everything, or of what changed since the last one.
    pub fn begin(keyspace: &mut Keyspace, liveness: &mut Liveness, full: bool) -> Self {
        let mut capture = Self::default();
        liveness.take_changes(full, |id, account| capture.changes.account(id, account));
        for marks in keyspace.tables.iter_mut().flat_map(Table::all_marks) {
            marks.pending = if full { marks.occupied } else { marks.dirty };
            marks.dirty = 0;
        }
        capture
    }

    /// Captures up to `slots` more, and says whether that was all.
    pub fn advance(&mut self, keyspace: &mut Keyspace, pager: &mut Pager, slots: usize) -> bool {
        for _ in 0..slots {
            let Some(place) = keyspace.next_marked(self.next, |marks| marks.pending) else {
                return true;
            };
            self.next = place;
            self.slot(keyspace, pager, place);
        }
        false
    }

    /// Captures a pending slot.
    pub fn slot(&mut self, keyspace: &mut Keyspace, pager: &mut Pager, place: Place) {
        let table = keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        marks.pending &= !bit;
        if table.is_occupied(place.slot) && matches!(table.slot(place.slot), Slot::Open(_)) {
            pager.ledger.cold.captured = Some(Vec::new());
            table.change(place.slot, |open| open.object.flush(pager));
            let written = pager.ledger.cold.captured.take();
            written.into_iter().flatten().for_each(|address| self.changes.new_node(address));
        }
        self.changes.slot(keyspace, place);
    }

    /// The memory that waits for [`Capture::drain_into`].
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.changes.bytes.len()
    }

    /// Hands over the encoding of what has been captured since the last call.
    pub fn drain_into(&mut self, out: &mut Vec<u8>) {
        out.append(&mut self.changes.bytes);
    }
}
