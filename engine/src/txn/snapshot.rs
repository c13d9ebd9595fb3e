//! The undo of a large transaction: the slots and the accounts as they were.
//!
//! Trees are immutable once they have addresses, and no file is freed during a transaction. So the
//! closed form of a slot is all that it takes to get a key of any size back, however much of it has
//! been changed and spilled since. A slot is saved when it is first touched, in a log that spills.

use std::ops::ControlFlow;

use super::dataset::Dataset;
use crate::error::{Error, Result};
use crate::keyspace::{Flags, Keyspace, Marks, Place, Slot, SpaceMap, Table};
use crate::segment::{Pager, Reader, Reads};
use crate::sequence::{Content, End, Entry, Sequence, Shape};
use crate::tuning::transaction::SAVED_SLOTS_BYTES_MAX;

/// The old contents of slots, oldest first. A tag is a table, a slot and its flags.
#[derive(Clone, Default)]
pub(super) struct SavedSlots(Sequence);

/// A moment that the dataset can go back to.
pub(super) struct Snapshot {
    /// What had been saved for earlier snapshots. `None` for the first.
    saved: Option<SavedSlots>,
    map: SpaceMap,
}

impl SavedSlots {
    /// Saves a slot that has not changed since the latest snapshot, which flushed it.
    #[cold]
    pub fn save(&mut self, keyspace: &Keyspace, place: Place, shape: Shape, pager: &mut Pager) {
        let (table, mut content, mut flags) = (keyspace.table(place.table), Vec::new(), 0);
        if table.is_occupied(place.slot) {
            table.slot(place.slot).encode(&mut content);
            flags = table.flags(place.slot).bits();
        }
        let tag = [&place.table.to_le_bytes()[..], &place.slot.to_le_bytes(), &[flags]].concat();
        let (entry, mut encoding) =
            (Entry { tag: &tag, content: Content::Inline(&content) }, Vec::new());
        entry.encode(&mut encoding);
        let pushed = self.0.insert(self.0.len(), &encoding, entry.summary(), shape, pager);
        pushed.expect("a push reads nothing");
        if self.0.heap_bytes() > SAVED_SLOTS_BYTES_MAX {
            self.0.spill_middle(End::Left, usize::MAX, shape, pager);
        }
    }

    /// The log's own chunks, to be released when the transaction has ended.
    pub fn into_sequence(self) -> Sequence {
        self.0
    }
}

/// Puts a saved slot back.
fn restore_slot(keyspace: &mut Keyspace, entry: Entry) -> Option<()> {
    let (&[t0, t1, s0, s1, s2, s3, flags], Content::Inline(content)) = (entry.tag, entry.content)
    else {
        return None;
    };
    let table = keyspace.table_mut(u16::from_le_bytes([t0, t1]));
    let slot = u32::from_le_bytes([s0, s1, s2, s3]);
    if table.is_occupied(slot) {
        table.remove(slot);
    }
    if !content.is_empty() {
        table.insert(slot, Slot::Closed(content.into()), Flags::from_bits(flags)?);
    }
    Some(())
}

impl Dataset {
    /// Snapshots nest, and each must be dropped or restored before the one outside it.
    pub(super) fn take_snapshot(&mut self) -> Snapshot {
        // With every node written now, saving a slot later adds no record that the accounts of
        // this moment would lack.
        let may_be_unflushed: fn(&Marks) -> u64 = match self.saved {
            Some(_) => |marks| marks.open & marks.saved,
            None => |marks| marks.open & (marks.dirty | marks.pending),
        };
        let (mut from, reads) = (Place::default(), &mut Reads::default());
        while let Some(place) = self.keyspace.next_marked(from, may_be_unflushed) {
            self.preserve(place);
            self.change(place, reads, |open, _, pager| open.object.flush(pager));
            from = Place { slot: place.slot + 1, ..place };
        }
        let mut saved = self.saved.take();
        saved.iter_mut().for_each(|saved| saved.0.flush(&mut self.pager(reads)));
        self.saved = Some(saved.clone().unwrap_or_default());
        self.forget_saved_marks();
        self.ledger.liveness.begin_snapshot();
        Snapshot { saved, map: self.keyspace.map }
    }

    /// Keeps the changes since a snapshot. After the first one, returns the log of saved slots.
    pub(super) fn drop_snapshot(&mut self, snapshot: Snapshot) -> Option<SavedSlots> {
        self.ledger.liveness.drop_snapshot();
        self.saved.take_if(|_| snapshot.saved.is_none())
    }

    /// Goes back to a snapshot, reading in place. The keys that have changed come back closed.
    pub(super) fn restore_snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        let SavedSlots(log) =
            std::mem::replace(&mut self.saved, snapshot.saved).unwrap_or_default();
        let positions = self.saved.as_ref().map_or(0, |earlier| earlier.0.len())..log.len();
        let reader = &mut Reader { fetcher: &self.fetcher, reads: &mut Reads::in_place() };
        // A slot that was saved more than once ends up as it was first.
        let restored = log.visit(positions, End::Right, reader, |_, entry, _| {
            let malformed = || Error::invalid("the undo of a transaction is malformed");
            restore_slot(&mut self.keyspace, entry).ok_or_else(malformed)?;
            Ok(ControlFlow::<()>::Continue(()))
        });
        self.keyspace.map = snapshot.map;
        self.forget_saved_marks();
        self.ledger.liveness.restore_snapshot();
        restored.map(drop)
    }

    fn forget_saved_marks(&mut self) {
        let tables = self.keyspace.tables.iter_mut();
        tables.flat_map(Table::all_marks).for_each(|marks| marks.saved = 0);
    }
}
