//! Releases the records of deleted data in the background.
//!
//! The backlog is made of ordinary keys, so checkpoints hold it. The work is not journaled: after
//! a crash the checkpoint's accounts and its backlog match, and the work is done again.

use super::dataset::Dataset;
use super::load::malformed;
use crate::error::{Error, Result};
use crate::keyspace::index::{KEYS, StoredKey};
use crate::keyspace::{Kind, Marks, Object, Open, Place, Slot, Space, Table};
use crate::segment::Reads;
use crate::sequence::{End, Entry, Node, ReadPlan};
use crate::tuning::read::RANGE_BATCH_BYTES;
use crate::tuning::timers::URGENT_TRASH_BYTES;

/// The name of the key that takes what is disposed of.
const BIN: &[u8] = b"bin";

#[derive(Default)]
pub(super) struct Trash {
    /// The slot at which releasing goes on.
    hand: u32,
    is_urgent: bool,
}

impl Trash {
    /// Says, once, that the backlog holds too much memory to wait for the timer thread's round.
    #[inline]
    pub fn take_urgent(&mut self) -> bool {
        std::mem::take(&mut self.is_urgent)
    }

    /// Releases what a removed key owns: at once as far as that needs no read and little time.
    pub fn dispose(&mut self, dataset: &mut Dataset, reads: &mut Reads, content: Slot) {
        let mut open = content.into_open();
        for part in open.object.parts_mut() {
            part.release_packs(&mut dataset.pager(reads));
            part.pieces().1.iter().for_each(|root| self.dispose_node(dataset, reads, root));
        }
    }

    /// The same for a subtree that has been cut from its sequence.
    pub fn dispose_node(&mut self, dataset: &mut Dataset, reads: &mut Reads, node: &Node) {
        if node.release_at_once(&mut dataset.pager(reads)) {
            return;
        }
        let place = Self::bin(dataset);
        let heap_bytes = dataset.change(place, reads, |open, shape, _| {
            open.object.part_mut(0).attach(End::Right, node.clone(), shape);
            open.heap_bytes()
        });
        self.is_urgent |= heap_bytes > URGENT_TRASH_BYTES;
    }

    /// The bin, ready for a change. It is one list of subtrees, so that a backlog of any size can
    /// spill.
    fn bin(dataset: &mut Dataset) -> Place {
        let keyspace = &dataset.keyspace;
        let Some(bin) = keyspace.find(Space::TRASH, BIN) else {
            let bin = Open::new(BIN, Object::new(Kind::List));
            return dataset.insert(keyspace.vacancy(Space::TRASH), bin);
        };
        dataset.open(bin.place);
        dataset.touch(bin.place);
        bin.place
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
        let flushed = dataset.keyspace.unnamed().find(|(_, table)| table.slots_in_use() > 0);
        let table = flushed.map_or(trash, |(number, _)| number);
        for step in 0..steps {
            let slots = dataset.keyspace.table(table);
            if let Some(slot) = self.next(slots, slots.visible_len(), Marks::visible) {
                let place = Place { table, slot };
                if table != trash || !release_node(dataset, reads, place)? {
                    let content = dataset.remove(place);
                    self.dispose(dataset, reads, content);
                }
            } else if let Some(slot) = slots.index_slot() {
                self.release_stored(dataset, reads, Place { table, slot }, step == 0)?;
            } else if let Some(slot) = self.next(slots, slots.slots_in_use(), |it| it.hidden) {
                dataset.vacate(Place { table, slot });
            } else {
                return Ok(table != trash);
            }
        }
        Ok(true)
    }

    /// The next slot with a mark, of which there are `count`.
    fn next(&mut self, slots: &Table, count: usize, mark: fn(&Marks) -> u64) -> Option<u32> {
        let from = |slot| slots.next_marked(slot, mark);
        self.hand = (count > 0).then(|| from(self.hand).or_else(|| from(0)))??;
        Some(self.hand)
    }

    /// Releases the first key in the index of a flushed table, or the index once it has none.
    fn release_stored(
        &mut self,
        dataset: &mut Dataset,
        reads: &mut Reads,
        index: Place,
        reads_ahead: bool,
    ) -> Result<()> {
        dataset.touch(index);
        let mut entry = Vec::new();
        let removed = dataset.change(index, reads, |open, shape, pager| {
            let keys = open.object.part_mut(KEYS);
            if reads_ahead {
                let (from, count_max, bytes_max) = (End::Left, u64::MAX, RANGE_BATCH_BYTES);
                let plan =
                    ReadPlan { from, skip: 0, count_max, bytes_max, values: false, needed: false };
                keys.plan_reads(plan, &mut pager.reader);
            }
            (!keys.is_empty()).then(|| keys.remove(0, &mut entry, shape, pager)).transpose()
        });
        let stored = removed.and_then(|removed| {
            let decoded = || Entry::decode(&entry).and_then(|(entry, _)| StoredKey::decode(entry));
            removed
                .map(|()| decoded().and_then(StoredKey::to_slot).ok_or_else(malformed))
                .transpose()
        });
        let content = match stored {
            Ok(Some(content)) => content,
            Ok(None) => dataset.vacate(index),
            Err(error @ (Error::Damaged(_) | Error::Invalid(_))) => {
                tracing::warn!(
                    "{error}; what flushed keys referred to stays on disk until a repair"
                );
                dataset.vacate(index)
            }
            Err(error) => return Err(error),
        };
        let table = dataset.keyspace.table(index.table);
        match table.find(content.key()).filter(|_| table.index_slot().is_some()) {
            // The key's slot overrode this entry, and has been released already.
            Some(slot) => drop(dataset.vacate(Place { slot, ..index })),
            None => self.dispose(dataset, reads, content),
        }
        Ok(())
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
