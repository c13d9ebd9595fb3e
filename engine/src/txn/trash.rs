//! Releases the records of deleted data in the background.
//!
//! The backlog is made of ordinary keys, so checkpoints hold it. The work is not journaled: after
//! a crash the checkpoint's accounts and its backlog match, and the work is done again.

use super::Txn;
use crate::error::Result;
use crate::keyspace::{Place, Slot, Space};
use crate::sequence::Sequence;

/// Less than this can wait for the timer thread's next round.
const URGENT_BYTES: usize = 64 << 10;

impl Txn<'_> {
    /// Releases what a removed key owns: at once if that is little.
    pub(super) fn dispose(&mut self, content: Slot) {
        let mut open = content.into_open();
        open.object.parts_mut().iter_mut().for_each(|part| part.release_packs(&mut self.pager));
        if open.object.parts().iter().all(Sequence::is_empty) {
            return;
        }
        self.books.timers_due |= open.heap_bytes() > URGENT_BYTES;
        open.object.deadline = None;
        open.key = loop {
            let name = self.books.next_serial().to_le_bytes();
            if self.keyspace.find(Space::TRASH, &name).is_none() {
                break name.into();
            }
        };
        self.add(Space::TRASH, open);
    }

    /// Does up to `steps` of releasing, and says whether there is more.
    pub(crate) fn empty_trash(&mut self, steps: usize) -> Result<bool> {
        let trash = self.keyspace.map[Space::TRASH.index()];
        let flushed = self.keyspace.unnamed().find(|(_, table)| table.len() > 0);
        let table = flushed.map_or(trash, |(number, _)| number);
        for _ in 0..steps {
            let slots = self.keyspace.table_mut(table);
            let from = |slot| slots.next_marked(slot, |marks| marks.occupied);
            let next = (slots.len() > 0).then(|| from(self.books.trash_hand).or_else(|| from(0)));
            let Some(slot) = next.flatten() else {
                return Ok(table != trash);
            };
            self.books.trash_hand = slot;
            self.release_some(Place { table, slot }, table == trash)?;
        }
        Ok(true)
    }

    fn release_some(&mut self, place: Place, is_trash: bool) -> Result<()> {
        self.touch(place);
        if is_trash {
            self.open(place);
            let stepped = self.change(place, |open, _, pager| {
                let part = open.object.parts_mut().iter_mut().find(|part| !part.is_empty())?;
                part.release_packs(pager);
                Some(part.release_step(pager))
            });
            if let Some(outcome) = stepped {
                return outcome;
            }
        }
        let content = self.keyspace.table_mut(place.table).remove(place.slot);
        self.dispose(content);
        Ok(())
    }
}
