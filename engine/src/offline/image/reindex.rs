//! Writes a table's index anew from its keys, so that its parts and the table's slots agree.

use super::leaves::{Leaves, Piece, stored_key};
use super::{Image, has_expired, places, spaces};
use crate::error::{Error, Result};
use crate::keyspace::index::{self, DEADLINES, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Flags, Kind, Object, Open, Slot, Space};
use crate::offline::{MEMORY_BYTES, Progress};
use crate::segment::{Pager, Reader, Reads, Sorter};
use crate::sequence::{Content, End, Entry, Packed, ReadPlan, Sequence, Shape};

/// A part of the new index is spilled to disk whenever it takes this much memory.
const SPILL_BYTES: usize = 1 << 20;

/// An index in the making. The old one's chunks stay in the accounts until the image is recounted.
pub struct IndexWriter<'a> {
    image: &'a mut Image,
    table: u16,
    index: Object,
    deadlines: Sorter,
}

impl<'a> IndexWriter<'a> {
    pub fn new(image: &'a mut Image, table: u16) -> Self {
        Self { deadlines: image.sorter(), index: Object::new(Kind::Hash), image, table }
    }

    /// Adds the next entry of [`KEYS`], unless a slot overrides it.
    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let key = stored_key(&self.image.directory, entry, None)?;
        if self.image.state.dataset.keyspace.table(self.table).find(key.name).is_some() {
            return Ok(());
        }
        if let Some(deadline) = key.deadline {
            self.deadlines.add(&[&index::deadline_tag(deadline, key.name)], &[])?;
        }
        if index::makes_queues(key.kind) {
            let listing = Entry { content: Content::Inline(key.head()), ..entry };
            self.image.append(self.index.part_mut(QUEUES), listing)?;
        }
        self.image.append(self.index.part_mut(KEYS), entry)
    }

    /// Makes it the table's index. No slot overrides any of it, so the tombstones and flags go.
    pub fn finish(self) -> Result<()> {
        let Self { image, table: number, mut index, deadlines } = self;
        let mut deadlines = deadlines.finish()?;
        let (mut tag, mut value) = (Vec::new(), Vec::new());
        while deadlines.next(&mut tag, &mut value)? {
            let entry = Entry { tag: &tag, content: Content::Inline(&[]) };
            image.append(index.part_mut(DEADLINES), entry)?;
        }

        let keyspace = &mut image.state.dataset.keyspace;
        let slots: Vec<_> = places(keyspace).filter(|place| place.table == number).collect();
        let table = keyspace.table_mut(number);
        for slot in slots.into_iter().map(|place| place.slot) {
            match table.is_marked(slot, |marks| marks.hidden) {
                true => drop(table.remove(slot)),
                false => table.set_flags(slot, Flags::empty()),
            }
        }
        if !index.part(KEYS).is_empty() {
            table.insert(table.vacancy(), Slot::Open(Open::new(&[], index)), Flags::INDEX);
        }
        Ok(())
    }
}

/// About the most that a key takes in a new index. A deadline is there and in the sorter's file.
fn copy_bytes(entry: Entry, key: StoredKey) -> u64 {
    let tags = 1 + 2 * u64::from(key.deadline.is_some()) + u64::from(index::makes_queues(key.kind));
    tags * (entry.tag.len() as u64 + ReadPlan::ENTRY_BYTES) + entry.summary().bytes
}

impl Image {
    /// A sorter that spills into the store's folder.
    pub fn sorter(&self) -> Sorter {
        Sorter::new(self.directory.clone(), MEMORY_BYTES)
    }

    /// Rewrites each index that has deleted or expired keys without them, if the copy fits.
    pub fn drop_stored_garbage(&mut self, progress: &dyn Progress) -> Result<()> {
        let (fetcher, now_ms) = (self.fetcher.clone(), self.expiry_ms());
        for (space, table) in spaces(&self.state.dataset.keyspace) {
            let slots = self.state.dataset.keyspace.table(table);
            let Some(old) = slots.index().cloned() else { continue };
            if slots.deleted_len() == 0 && !self.has_expired_keys(space, &old)? {
                continue;
            }
            progress.begin("rewriting the index of keys", None);
            let each_live = |visit: &mut dyn FnMut(Entry, StoredKey) -> Result<()>| {
                for piece in Leaves::new(old.part(KEYS), &fetcher, progress) {
                    let (entries, home) = piece.into_result()?;
                    for entry in Packed(&entries) {
                        let key = stored_key(&fetcher.directory, entry, home)?;
                        if !has_expired(space, key.deadline, now_ms) {
                            visit(entry, key)?;
                        }
                    }
                }
                Ok::<_, Error>(())
            };
            // The checkpoint that follows must fit too.
            let mut needed_bytes = self.state.dataset.keyspace.heap_bytes() as u64;
            each_live(&mut |entry, key| {
                needed_bytes +=
                    if slots.find(key.name).is_some() { 0 } else { copy_bytes(entry, key) };
                Ok(())
            })?;
            if self.directory.space()?.free_bytes
                < needed_bytes + needed_bytes / 8 + SPILL_BYTES as u64
            {
                tracing::warn!(
                    "no room for a copy of an index: its deleted and expired keys stay, for the daemon to remove"
                );
                continue;
            }
            let mut writer = IndexWriter::new(self, table);
            each_live(&mut |entry, _| writer.add(entry))?;
            writer.finish()?;
        }
        Ok(())
    }

    fn has_expired_keys(&self, space: Space, index: &Object) -> Result<bool> {
        for piece in Leaves::new(index.part(DEADLINES), &self.fetcher, &()).map(Piece::into_result)
        {
            if let Some(first) = Packed(&piece?.0).next() {
                let deadline = index::split_deadline_tag(first.tag).map(|(deadline, _)| deadline);
                return Ok(has_expired(space, deadline, self.expiry_ms()));
            }
        }
        Ok(false)
    }

    /// Adds an entry to the right end of a sequence that is in no slot.
    fn append(&mut self, sequence: &mut Sequence, entry: Entry) -> Result<()> {
        let (shape, mut encoding) = (Shape::new(self.state.options.chunk_bytes), Vec::new());
        let reader = Reader { fetcher: &self.fetcher, reads: &mut Reads::in_place() };
        let pager = &mut Pager { reader, ledger: &mut self.state.dataset.ledger };
        entry.encode(&mut encoding);
        sequence.insert(sequence.len(), &encoding, entry.summary(), shape, pager)?;
        if sequence.heap_bytes() > SPILL_BYTES {
            sequence.spill_middle(End::Left, usize::MAX, shape, pager);
            self.write_chunks()?;
        }
        Ok(())
    }
}
