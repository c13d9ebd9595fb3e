//! Reads and changes the sequences of an open key.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;

use super::operation::Operation;
use super::undo::Undo;
use super::{Held, Stored, Txn, Value};
use crate::error::{Error, Result};
use crate::keyspace::{Handle, Place};
use crate::segment::{Blob, Reader};
use crate::sequence::{Content, End, Entry, Sequence, Survey};

impl<'a> Txn<'a> {
    #[inline]
    pub(crate) fn part(&self, handle: Handle, part: u8) -> &Sequence {
        self.keyspace.slot(handle.place).as_open().object.part(part)
    }

    /// A part, with the means to read what of it is on disk.
    #[inline]
    pub(crate) fn read_part(&mut self, handle: Handle, part: u8) -> (&Sequence, &mut Reader<'a>) {
        (self.keyspace.slot(handle.place).as_open().object.part(part), &mut self.pager.reader)
    }

    /// Calls `visit` with the entries at `positions`, from one end of them, until it breaks.
    pub(crate) fn visit<T>(
        &mut self,
        handle: Handle,
        part: u8,
        positions: Range<u64>,
        from: End,
        mut visit: impl FnMut(u64, Entry) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let (sequence, reader) = self.read_part(handle, part);
        sequence.visit(positions, from, reader, |position, entry, _| Ok(visit(position, entry)))
    }

    /// A copy of the entry at a position that exists.
    pub(crate) fn entry(&mut self, handle: Handle, part: u8, position: u64) -> Result<Stored> {
        let found = self.visit(handle, part, position..position + 1, End::Left, |_, entry| {
            ControlFlow::Break(entry.into())
        })?;
        found.ok_or(Error::IndexOutOfRange)
    }

    /// The bytes of a value.
    #[inline]
    pub(crate) fn load(&mut self, value: Held) -> Result<Bytes> {
        match value {
            Held::Inline(bytes) => Ok(bytes),
            Held::Offloaded(blob) => self.pager.reader.read(blob.address),
        }
    }

    /// Adds an entry so that it is at `position`. A large value goes to the value log.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        handle: Handle,
        part: u8,
        position: u64,
        tag: &[u8],
        value: Value,
    ) -> Result<()> {
        self.write::<false>(handle, part, position, tag, value)
    }

    #[inline]
    fn write<const REPLACES: bool>(
        &mut self,
        handle: Handle,
        part: u8,
        position: u64,
        tag: &[u8],
        value: Value,
    ) -> Result<()> {
        self.announce_change(handle)?;
        self.touch(handle.place);
        let content = match value.content {
            Content::Inline(bytes)
                if bytes.len() > self.books.options.offload_bytes
                    && value.may_offload
                    && self.journaled =>
            {
                let bytes = value.shared.cloned().unwrap_or_else(|| Bytes::copy_from_slice(bytes));
                Content::Offloaded(self.pager.write_value(bytes))
            }
            content => {
                content.address().into_iter().for_each(|address| self.pager.retain(address));
                content
            }
        };
        let entry = Entry { tag, content };
        let mut encoding = std::mem::take(&mut self.books.unit.entry);
        encoding.clear();
        entry.encode(&mut encoding);
        let (shape, removed, pager) =
            (self.books.shape, &mut self.books.unit.removed, &mut self.pager);
        let (start, table) = (removed.len(), self.keyspace.table_mut(handle.place.table));
        let inserted = table.change(handle.place.slot, |open| {
            open.growing_end = if position == 0 { End::Left } else { End::Right };
            let sequence = open.object.part_mut(part);
            if REPLACES {
                sequence.replace(position, removed, (&encoding, entry.summary()), shape, pager)
            } else {
                sequence.insert(position, &encoding, entry.summary(), shape, pager)
            }
        });
        if inserted.is_ok() {
            if REPLACES {
                self.note_removal(handle.place, part, position, start);
                self.journal(Some(handle), Operation::Remove { part, position });
            }
            self.journal(Some(handle), Operation::Insert { part, position, entry: &encoding });
            self.books.unit.undo.push(Undo::Inserted { place: handle.place, part, position });
        } else if let Some(address) = content.address() {
            self.pager.release(address);
        }
        self.books.unit.entry = encoding;
        inserted
    }

    /// Adds an entry at an end.
    #[inline]
    pub(crate) fn push(
        &mut self,
        handle: Handle,
        part: u8,
        end: End,
        tag: &[u8],
        value: Value,
    ) -> Result<()> {
        let position = end.position(0, self.part(handle, part).len() + 1);
        self.insert(handle, part, position, tag, value)
    }

    /// Removes the entry at a position that exists. Its value is not read.
    #[inline]
    pub(crate) fn remove(&mut self, handle: Handle, part: u8, position: u64) -> Result<Entry<'_>> {
        self.announce_change(handle)?;
        self.touch(handle.place);
        let start = self.books.unit.removed.len();
        self.remove_unjournaled(handle, part, position)?;
        self.journal(Some(handle), Operation::Remove { part, position });
        Ok(Entry::decode(&self.books.unit.removed[start..]).expect("entries in RAM are checked").0)
    }

    #[inline]
    fn remove_unjournaled(
        &mut self,
        Handle { place, .. }: Handle,
        part: u8,
        position: u64,
    ) -> Result<()> {
        let (shape, unit, pager) = (self.books.shape, &mut self.books.unit, &mut self.pager);
        let start = unit.removed.len();
        let table = self.keyspace.table_mut(place.table);
        table.change(place.slot, |open| {
            open.object.part_mut(part).remove(position, &mut unit.removed, shape, pager)
        })?;
        self.note_removal(place, part, position, start);
        Ok(())
    }

    /// Keeps the entry that is in the buffer of removed ones, from `start` on, for an undo.
    #[inline]
    fn note_removal(&mut self, place: Place, part: u8, position: u64, start: usize) {
        let unit = &mut self.books.unit;
        let value =
            Entry::decode(&unit.removed[start..]).and_then(|(entry, _)| entry.content.address());
        unit.undo.push(Undo::Removed { place, part, position, start, value });
    }

    /// Replaces the entry at a position that exists.
    pub(crate) fn replace(
        &mut self,
        handle: Handle,
        part: u8,
        position: u64,
        tag: &[u8],
        value: Value,
    ) -> Result<()> {
        self.write::<true>(handle, part, position, tag, value)
    }

    /// Removes `count` entries, which exist, from an end. It takes O(log n), and reads at most
    /// the nodes on the way to the new end.
    pub(crate) fn trim(&mut self, handle: Handle, part: u8, end: End, count: u64) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        self.announce_change(handle)?;
        self.touch(handle.place);
        let (place, mut left) = (handle.place, count);
        while left > 0 {
            match self.change(place, |open, _, pager| {
                open.object.part_mut(part).detach(end, left, pager)
            })? {
                Some(node) => {
                    left -= node.summary.count;
                    self.books.unit.undo.push(Undo::Detached {
                        place,
                        part,
                        end,
                        node: Box::new(node),
                    });
                }
                None => {
                    left -= 1;
                    self.remove_unjournaled(
                        handle,
                        part,
                        end.position(0, self.part(handle, part).len()),
                    )?;
                }
            }
        }
        self.journal(Some(handle), Operation::Trim { part, end, count });
        Ok(())
    }

    /// Declares that `count` entries are about to be consumed, `skip` entries from an end, so
    /// that they and what follows them are fetched in large reads. The window grows with what
    /// has been consumed, so an occasional pop reads little.
    #[inline]
    pub(crate) fn read_ahead(
        &mut self,
        handle: Handle,
        part: u8,
        from: End,
        skip: u64,
        count: u64,
        values: bool,
    ) {
        let sequence = self.part(handle, part);
        if !sequence.reaches_disk() {
            return;
        }
        let total = sequence.summary();
        let bytes = total.bytes - if values { 0 } else { total.offloaded_bytes };
        let consumed =
            (bytes / total.count + Survey::ENTRY_BYTES).saturating_mul(count.min(total.count));
        // A retry consumes nothing more, but may see past a node that has arrived since.
        let missed = self.retry.tries > 0;
        self.change(handle.place, |open, _, pager| {
            let is_due = !missed && open.credit_bytes <= consumed;
            if is_due {
                let widest = pager.reader.fetcher.cache.lock().window_bytes() as u64;
                open.window_bytes = (2 * open.window_bytes).max(consumed).min(widest);
                // Small steps keep a burst of reads from holding up the journal's sync.
                open.credit_bytes = open.window_bytes / 8;
            } else if !missed {
                open.credit_bytes -= consumed;
            }
            if is_due || missed && !open.is_window_known {
                let survey = Survey {
                    from,
                    skip,
                    count_max: u64::MAX,
                    bytes_max: open.window_bytes,
                    values,
                    needed: false,
                };
                open.is_window_known = open.object.part(part).survey(survey, &mut pager.reader);
            }
        });
    }

    /// Has all that `positions` need fetched with the next miss, instead of one miss at a time.
    pub(crate) fn expect(&mut self, handle: Handle, part: u8, positions: Range<u64>, values: bool) {
        let (skip, count_max) = (positions.start, positions.end - positions.start);
        let bytes_max = self.reply_limit();
        let (sequence, reader) = self.read_part(handle, part);
        sequence.survey(
            Survey { from: End::Left, skip, count_max, bytes_max, values, needed: true },
            reader,
        );
    }

    /// Has a value fetched with the next miss.
    pub(crate) fn expect_value(&mut self, blob: Blob) {
        self.pager.reader.expect(blob.address);
    }

    /// Has about `bytes_max` of the start of each part read in the background.
    pub(crate) fn prefetch_start(&mut self, handle: Handle, bytes_max: u64) {
        let (from, count_max) = (End::Left, u64::MAX);
        for part in self.keyspace.slot(handle.place).as_open().object.parts() {
            let survey =
                Survey { from, skip: 0, count_max, bytes_max, values: true, needed: false };
            part.survey(survey, &mut self.pager.reader);
        }
    }

    /// Appends tags with their values to a key that this operation has made.
    pub(crate) fn fill_new(
        &mut self,
        handle: Handle,
        part: u8,
        entries: &[(&[u8], &[u8])],
    ) -> Result<()> {
        let offload_bytes = self.books.options.offload_bytes;
        if !self.books.is_importing || entries.iter().any(|it| it.1.len() > offload_bytes) {
            return entries.iter().try_for_each(|&(tag, value)| {
                self.push(handle, part, End::Right, tag, value.into())
            });
        }
        // An import journals nothing, and undoing the making of the key takes these along.
        let (shape, pager) = (self.books.shape, &mut self.pager);
        self.keyspace.table_mut(handle.place.table).change(handle.place.slot, |open| {
            let (sequence, mut encoding) = (open.object.part_mut(part), Vec::with_capacity(256));
            entries.iter().try_for_each(|&(tag, value)| {
                let entry = Entry { tag, content: Content::Inline(value) };
                encoding.clear();
                entry.encode(&mut encoding);
                pager.ledger.work_mut().add_operation(encoding.len());
                sequence.insert(sequence.len(), &encoding, entry.summary(), shape, pager)
            })
        })
    }

    /// The most bytes that an operation may hold for its reply.
    pub(crate) fn reply_limit(&self) -> u64 {
        self.books.options.reply_bytes.min(self.books.options.memory_bytes.max(32 << 20) / 2)
    }

    /// In a part sorted by tag: the position of `tag`, or else where it would go.
    pub(crate) fn seek(
        &mut self,
        handle: Handle,
        part: u8,
        tag: &[u8],
    ) -> Result<Result<u64, u64>> {
        let (sequence, reader) = self.read_part(handle, part);
        sequence.seek(tag, reader)
    }

    /// In a part sorted by tag: the value under `tag`.
    pub(crate) fn get(&mut self, handle: Handle, part: u8, tag: &[u8]) -> Result<Option<Held>> {
        let (sequence, reader) = self.read_part(handle, part);
        let found = sequence.find(tag, reader, |entry| Held::from(entry.content))?;
        Ok(found.ok().map(|(_, value)| value))
    }

    /// In a part sorted by tag: sets the value under `tag`, and says whether the tag is new.
    pub(crate) fn put(
        &mut self,
        handle: Handle,
        part: u8,
        tag: &[u8],
        value: Value,
    ) -> Result<bool> {
        match self.seek(handle, part, tag)? {
            Ok(position) => self.replace(handle, part, position, tag, value).map(|()| false),
            Err(position) => self.insert(handle, part, position, tag, value).map(|()| true),
        }
    }

    /// In a part sorted by tag: removes `tag`, and returns what it held.
    pub(crate) fn unset(
        &mut self,
        handle: Handle,
        part: u8,
        tag: &[u8],
    ) -> Result<Option<Entry<'_>>> {
        let position = self.seek(handle, part, tag)?.ok();
        position.map(|position| self.remove(handle, part, position)).transpose()
    }
}
