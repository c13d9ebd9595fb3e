//! Takes a consistent picture of the keys a little at a time.
//!
//! At the start the accounts are copied and each changed slot is marked pending. A pending slot
//! is captured before anything changes it, so the picture is that of the start. Capturing writes
//! chunks, which are added to the picture's accounts.

use std::collections::VecDeque;

use super::Changes;
use crate::error::Result;
use crate::keyspace::{Keyspace, Place, Slot, Table};
use crate::segment::liveness::Liveness;
use crate::segment::{Address, Pager};
use crate::tuning::checkpoint::WRITE_BYTES;

#[derive(Default)]
pub(crate) struct Capture {
    changes: Changes,
    /// What was captured before `changes`, in cold records.
    spilled: VecDeque<Address>,
    next: Place,
    /// The most memory that capturing one key has taken.
    pub copied_bytes_max: u64,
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

    /// Captures up to `slots` more, appends the encoding of what has been captured to `out`, and
    /// says whether that was all.
    pub fn advance(
        &mut self,
        keyspace: &mut Keyspace,
        pager: &mut Pager,
        slots: usize,
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        if let Some(address) = self.spilled.pop_front() {
            out.extend_from_slice(
                &pager
                    .reader
                    .at_hand(address)
                    .unwrap_or_else(|| pager.reader.fetcher.read_now(address))?,
            );
            return Ok(false);
        }
        let mut next = None;
        for _ in 0..slots {
            next = keyspace.next_marked(self.next, |marks| marks.pending);
            let Some(place) = next else { break };
            self.next = place;
            self.slot(keyspace, pager, place);
            // Names can be so long that the whole number would be most of the keys' memory.
            if self.buffered_bytes() >= WRITE_BYTES {
                break;
            }
        }
        out.append(&mut self.changes.bytes);
        Ok(next.is_none())
    }

    /// Captures a pending slot.
    pub fn slot(&mut self, keyspace: &mut Keyspace, pager: &mut Pager, place: Place) {
        let table = keyspace.table_mut(place.table);
        let (marks, bit) = table.marks_of(place.slot);
        marks.pending &= !bit;
        if table.is_occupied(place.slot) && matches!(table.slot(place.slot), Slot::Open(_)) {
            pager.ledger.cold.captured = Some(Vec::new());
            let before = pager.ledger.cold.copied_bytes;
            table.change(place.slot, |open| open.object.flush(pager));
            self.copied_bytes_max =
                self.copied_bytes_max.max(pager.ledger.cold.copied_bytes - before);
            let written = pager.ledger.cold.captured.take();
            written.into_iter().flatten().for_each(|address| self.changes.new_node(address));
        }
        self.changes.slot(keyspace, place);
    }

    /// The memory that waits for [`Capture::advance`].
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        self.changes.bytes.len()
    }

    /// Moves that memory to a cold record. The record needs no owner, since no file is freed before
    /// this checkpoint has ended.
    pub fn spill(&mut self, pager: &mut Pager) {
        if !self.changes.bytes.is_empty() {
            let address = pager.write_node(std::mem::take(&mut self.changes.bytes).into());
            pager.release(address);
            self.spilled.push_back(address);
        }
    }
}
