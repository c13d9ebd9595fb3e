//! Reads and changes the sequences of an open key.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use smallvec::SmallVec;

use super::gate::tree_bytes;
use super::operation::Operation;
use super::undo::Undo;
use super::value::Offload;
use super::{Logging, OwnedEntry, State, Store, StoredValue, Value};
use crate::error::{Error, Result};
use crate::keyspace::Handle;
use crate::segment::{Blob, Reader};
use crate::sequence::{Content, End, Entry, Sequence};
use crate::tuning::reclaim::WASTE_BYTES_MIN;
use crate::tuning::transaction::KEPT_BUFFER_BYTES_MAX;

impl<'a> Store<'a> {
    #[inline]
    pub(crate) fn part(&self, handle: Handle, part: u8) -> &Sequence {
        self.keyspace().slot(handle.place).as_open().object.part(part)
    }

    /// A part, with the means to read what of it is on disk.
    #[inline]
    pub(crate) fn read_part(&mut self, handle: Handle, part: u8) -> (&Sequence, &mut Reader<'a>) {
        let open = self.state.dataset.keyspace.slot(handle.place).as_open();
        (open.object.part(part), &mut self.reader)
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
    pub(crate) fn entry(&mut self, handle: Handle, part: u8, position: u64) -> Result<OwnedEntry> {
        let found = self.visit(handle, part, position..position + 1, End::Left, |_, entry| {
            ControlFlow::Break(entry.into())
        })?;
        found.ok_or(Error::IndexOutOfRange)
    }

    /// The bytes of a value.
    #[inline]
    pub(crate) fn load(&mut self, value: StoredValue) -> Result<Bytes> {
        match value {
            StoredValue::Inline(bytes) => self.announce_memory(bytes.len()).map(|()| bytes),
            StoredValue::Offloaded(blob) => {
                // What is fetched between two tries is announced then.
                if !self.may_retry() {
                    self.announce_memory(blob.address.len as usize)?;
                }
                self.reader.read_value(blob)
            }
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

    /// The size above which values go to the value log. Where disk is scarce, none goes there that is
    /// smaller than the file which it could keep.
    #[inline]
    pub(crate) fn offload_bytes(&self) -> usize {
        let least = if self.state.disk.is_cramped() { WASTE_BYTES_MIN as usize } else { 0 };
        self.state.options.offload_bytes.max(least)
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
        if REPLACES { self.begin_change(handle) } else { self.begin_addition(handle) }?;
        if let (Content::Inline(bytes), None) = (value.content, value.shared)
            && bytes.len() > KEPT_BUFFER_BYTES_MAX
        {
            self.announce_memory(bytes.len())?;
        }
        if let (Content::Inline(bytes), false) =
            (value.content, matches!(value.offload, Offload::Never))
        {
            self.note_added(handle, bytes);
        }
        let entry = Entry { tag, content: self.own(value) };
        let mut encoding = std::mem::take(&mut self.state.entry_buffer);
        entry.encode(&mut encoding);
        let State { dataset, undo, .. } = self.state;
        let (start, summary) = (undo.removed().len(), entry.summary());
        let inserted = dataset.change(handle.place, self.reader.reads, |open, shape, pager| {
            open.growing_end = if position == 0 { End::Left } else { End::Right };
            let sequence = open.object.part_mut(part);
            if REPLACES {
                sequence.replace(position, undo.removed(), (&encoding, summary), shape, pager)
            } else {
                sequence.insert(position, &encoding, summary, shape, pager)
            }
        });
        if inserted.is_ok() {
            let bytes = encoding.len() as i64 + summary.offloaded_bytes as i64;
            self.measure_entries(handle, part, i64::from(!REPLACES), bytes);
            if REPLACES {
                let replaced_bytes = self.removed_bytes(start);
                self.effect.grow(-replaced_bytes);
                self.state.undo.push_removal(handle.place, part, position, start);
                self.journal(Some(handle), Operation::Remove { part, position });
            }
            self.journal(Some(handle), Operation::Insert { part, position, entry: &encoding });
            self.state.undo.push(Undo::Inserted { place: handle.place, part, position });
        } else if let Some(address) = entry.content.address() {
            self.pager().release(address);
        }
        encoding.clear();
        encoding.shrink_to(KEPT_BUFFER_BYTES_MAX);
        self.state.entry_buffer = encoding;
        inserted
    }

    /// What an entry is to hold for a value. It becomes an owner of any record that it refers to.
    #[inline]
    fn own<'v>(&mut self, value: Value<'v>) -> Content<'v> {
        match value.content {
            Content::Inline(bytes) if self.offloads(bytes, value.offload) => {
                let bytes = value.shared.cloned().unwrap_or_else(|| Bytes::copy_from_slice(bytes));
                Content::Offloaded(self.offload(bytes))
            }
            content => {
                content.address().into_iter().for_each(|address| self.pager().retain(address));
                content
            }
        }
    }

    #[inline]
    fn offloads(&self, value: &[u8], offload: Offload) -> bool {
        let is_due = match offload {
            Offload::Never => false,
            Offload::IfLarge => value.len() > self.offload_bytes(),
            Offload::Always => true,
        };
        // A prefetch is undone, so it keeps its values out of the journal.
        is_due && self.state.logging() != Logging::Off && !self.retry.is_prefetch()
    }

    /// Puts a value in the journal as a record of its own. It can be read at once.
    fn offload(&mut self, value: Bytes) -> Blob {
        let (State { journal, dataset, .. }, crc) = (&mut *self.state, crc32c::crc32c(&value));
        self.first_value.get_or_insert_with(|| (journal.mark(), dataset.ledger.pin.holders()));
        let address = journal.append_value(value.clone(), crc, &mut dataset.ledger.liveness);
        self.pager().adopt(address, value);
        Blob { address, crc }
    }

    /// Appends tags with their values to a key that this operation has made.
    pub(crate) fn fill_new(
        &mut self,
        handle: Handle,
        part: u8,
        entries: &[(&[u8], &[u8])],
    ) -> Result<()> {
        if self.state.logging() == Logging::All
            || entries.iter().any(|it| self.offloads(it.1, Offload::IfLarge))
        {
            let push =
                |&(tag, value): &(_, &[u8])| self.push(handle, part, End::Right, tag, value.into());
            return entries.iter().try_for_each(push);
        }
        // An import journals nothing, and undoing the making of the key takes these along.
        self.effect.grow(entries.iter().map(|(tag, value)| (tag.len() + value.len()) as i64).sum());
        let State { dataset, redo, entry_buffer: encoding, .. } = self.state;
        dataset.change(handle.place, self.reader.reads, |open, shape, pager| {
            let sequence = open.object.part_mut(part);
            entries.iter().try_for_each(|&(tag, value)| {
                let entry = Entry { tag, content: Content::Inline(value) };
                entry.encode(encoding);
                redo.count(encoding.len());
                let inserted =
                    sequence.insert(sequence.len(), encoding, entry.summary(), shape, pager);
                encoding.clear();
                inserted
            })
        })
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
        self.begin_change(handle)?;
        let start = self.remove_unjournaled(handle, part, position)?;
        self.journal(Some(handle), Operation::Remove { part, position });
        Ok(self.state.undo.removed_entry(start))
    }

    /// Returns where the undo log keeps the entry.
    #[inline]
    fn remove_unjournaled(&mut self, handle: Handle, part: u8, position: u64) -> Result<usize> {
        let State { dataset, undo, .. } = self.state;
        let start = undo.removed().len();
        let left = dataset.change(handle.place, self.reader.reads, |open, shape, pager| {
            let sequence = open.object.part_mut(part);
            sequence.remove(position, undo.removed(), shape, pager).map(|()| sequence.len())
        })?;
        if position == 0 || position == left {
            self.effect.pop(undo.removed().len() - start);
        }
        undo.push_removal(handle.place, part, position, start);
        let bytes = self.removed_bytes(start);
        self.measure_entries(handle, part, -1, -bytes);
        Ok(start)
    }

    /// The size of the entry that was removed last, with its value.
    #[inline]
    fn removed_bytes(&mut self, start: usize) -> i64 {
        let value_bytes = self.state.undo.removed_entry(start).summary().offloaded_bytes;
        (self.state.undo.removed().len() - start) as i64 + value_bytes as i64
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
        self.begin_change(handle)?;
        let (place, mut left) = (handle.place, count);
        while left > 0 {
            match self.change(place, |open, _, pager| {
                open.object.part_mut(part).detach(end, left, pager)
            })? {
                Some(node) => {
                    left -= node.summary.count;
                    let (count, bytes) = (node.summary.count, tree_bytes(node.summary));
                    self.measure_entries(handle, part, -(count as i64), -(bytes as i64));
                    self.state.undo.push(Undo::Detached { place, part, end, node: Box::new(node) });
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

    /// In a part sorted by tag: how many entries come before `tag`.
    #[inline]
    pub(crate) fn lower_bound(&mut self, handle: Handle, part: u8, tag: &[u8]) -> Result<u64> {
        let (Ok(position) | Err(position)) = self.seek(handle, part, tag)?;
        Ok(position)
    }

    /// In a part sorted by tag: how many entries come before `prefix` or start with it.
    pub(crate) fn prefix_end(&mut self, handle: Handle, part: u8, prefix: &[u8]) -> Result<u64> {
        let Some(last) = prefix.iter().rposition(|&byte| byte < u8::MAX) else {
            return Ok(self.part(handle, part).len());
        };
        let mut next = SmallVec::<[u8; 64]>::from_slice(&prefix[..=last]);
        next[last] += 1;
        self.lower_bound(handle, part, &next)
    }

    /// In a part sorted by tag: the positions of the entries that start with `prefix`.
    pub(crate) fn starting_with(
        &mut self,
        handle: Handle,
        part: u8,
        prefix: &[u8],
    ) -> Result<Range<u64>> {
        Ok(self.lower_bound(handle, part, prefix)?..self.prefix_end(handle, part, prefix)?)
    }

    /// In a part sorted by tag: the value under `tag`.
    pub(crate) fn get(
        &mut self,
        handle: Handle,
        part: u8,
        tag: &[u8],
    ) -> Result<Option<StoredValue>> {
        let (sequence, reader) = self.read_part(handle, part);
        let found = sequence.find(tag, reader, |entry| StoredValue::from(entry.content))?;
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
