//! Releases the records of deleted data in the background.
//!
//! The backlog is made of ordinary keys, so checkpoints hold it. The work is not journaled: after
//! a crash the checkpoint's accounts and its backlog match, and the work is done again.

use super::dataset::Dataset;
use crate::error::Result;
use crate::keyspace::{Place, Slot, Space};
use crate::segment::Reads;
use crate::sequence::Sequence;
use crate::tuning::timers::URGENT_TRASH_BYTES;

#[derive(Default)]
pub(super) struct Trash {
    /// The slot at which releasing goes on.
    hand: u32,
    /// Names the keys of the backlog.
    serial: u64,
    is_urgent: bool,
}

impl Trash {
    /// Says, once, that the backlog holds too much memory to wait for the timer thread's round.
    #[inline]
    pub fn take_urgent(&mut self) -> bool {
        std::mem::take(&mut self.is_urgent)
    }

    /// Releases what a removed key owns: at once if that is little.
    pub fn dispose(&mut self, dataset: &mut Dataset, reads: &mut Reads, content: Slot) {
        let (mut open, mut pager) = (content.into_open(), dataset.pager(reads));
        open.object.parts_mut().iter_mut().for_each(|part| part.release_packs(&mut pager));
        if open.object.parts().iter().all(Sequence::is_empty) {
            return;
        }
        self.is_urgent |= open.heap_bytes() > URGENT_TRASH_BYTES;
        open.object.deadline = None;
        // An earlier run may have left some names in use.
        open.key = loop {
            self.serial += 1;
            let name = self.serial.to_le_bytes();
            if dataset.keyspace.find(Space::TRASH, &name).is_none() {
                break name.into();
            }
        };
        dataset.insert(dataset.keyspace.vacancy(Space::TRASH), open);
    }

    /// Does up to `steps` of releasing, and says whether there is more. The keys of flushed
    /// databases come first.
    pub fn release(
        &mut self,
        dataset: &mut Dataset,
        reads: &mut Reads,
        steps: usize,
    ) -> Result<bool> {
        let trash = dataset.keyspace.map[Space::TRASH.index()];
        let flushed = dataset.keyspace.unnamed().find(|(_, table)| table.len() > 0);
        let table = flushed.map_or(trash, |(number, _)| number);
        for _ in 0..steps {
            let slots = dataset.keyspace.table_mut(table);
            let from = |slot| slots.next_marked(slot, |marks| marks.occupied);
            let next = (slots.len() > 0).then(|| from(self.hand).or_else(|| from(0)));
            let Some(slot) = next.flatten() else {
                return Ok(table != trash);
            };
            self.hand = slot;
            let place = Place { table, slot };
            if table != trash || !release_node(dataset, reads, place)? {
                let content = dataset.remove(place);
                self.dispose(dataset, reads, content);
            }
        }
        Ok(true)
    }
}

/// Releases one node of a key in the backlog. False if it has none left.
fn release_node(dataset: &mut Dataset, reads: &mut Reads, place: Place) -> Result<bool> {
    dataset.touch(place);
    dataset.open(place);
    dataset.change(place, reads, |open, _, pager| {
        let Some(part) = open.object.parts_mut().iter_mut().find(|part| !part.is_empty()) else {
            return Ok(false);
        };
        part.release_packs(pager);
        part.release_step(pager).map(|()| true)
    })
}
