//! Finds, reads and writes the records in a stream's parts.

use std::cmp::Ordering;
use std::ops::{ControlFlow, Range, RangeInclusive};

use super::layout::{Input, Record, malformed};
use super::{StreamId, StreamParts};
use crate::error::Result;
use crate::sequence::{End, Entry, Packed};
use crate::txn::Value;
use crate::types::batch;

impl StreamParts<'_, '_> {
    pub(super) fn count(&self, part: u8) -> u64 {
        self.store.part(self.handle, part).len()
    }

    /// The position of the first record whose tag is at least `tag`.
    pub(super) fn start_of(&mut self, part: u8, tag: &[u8]) -> Result<u64> {
        self.store.lower_bound(self.handle, part, tag)
    }

    /// The position just past the records whose tags are below `prefix` or start with it.
    pub(super) fn end_of(&mut self, part: u8, prefix: Record) -> Result<u64> {
        self.store.prefix_end(self.handle, part, &prefix)
    }

    /// The records whose tags start with `prefix`.
    pub(super) fn span(&mut self, part: u8, prefix: Record) -> Result<Range<u64>> {
        self.store.starting_with(self.handle, part, &prefix)
    }

    /// The records whose tags are `prefix` and one of `ids`.
    pub(super) fn id_span(
        &mut self,
        part: u8,
        prefix: Record,
        ids: RangeInclusive<StreamId>,
    ) -> Result<Range<u64>> {
        let start = self.start_of(part, &prefix.clone().id(*ids.start()))?;
        Ok(start..self.end_of(part, prefix.id(*ids.end()))?.max(start))
    }

    /// Shows `look` the tags and values at `positions`, until it answers `Some(false)`.
    #[inline]
    pub(super) fn each(
        &mut self,
        part: u8,
        positions: Range<u64>,
        mut look: impl FnMut(Input, Input) -> Option<bool>,
    ) -> Result<()> {
        let stop =
            self.store.visit(self.handle, part, positions, End::Left, |_, entry| {
                match look(Input(entry.tag), Input::value_of(entry)) {
                    Some(true) => ControlFlow::Continue(()),
                    Some(false) => ControlFlow::Break(Ok(())),
                    None => ControlFlow::Break(Err(malformed())),
                }
            })?;
        stop.unwrap_or(Ok(()))
    }

    /// Decodes the tag and the value at a position that exists.
    #[inline]
    pub(super) fn read<T>(
        &mut self,
        part: u8,
        position: u64,
        mut decode: impl FnMut(Input, Input) -> Option<T>,
    ) -> Result<T> {
        let mut found = None;
        self.each(part, position..position + 1, |tag, value| {
            found = decode(tag, value);
            Some(false)
        })?;
        found.ok_or_else(malformed)
    }

    /// Decodes the tags and the values at `positions`.
    pub(super) fn read_all<T>(
        &mut self,
        part: u8,
        positions: Range<u64>,
        mut decode: impl FnMut(Input, Input) -> Option<T>,
    ) -> Result<Vec<T>> {
        let count = (positions.end - positions.start) as usize;
        self.store.announce_memory(count * (size_of::<T>() + batch::ITEM_BYTES as usize))?;
        let mut found = Vec::with_capacity(count);
        self.store.expect(self.handle, part, positions.clone(), false);
        self.each(part, positions, |tag, value| {
            found.push(decode(tag, value)?);
            Some(true)
        })?;
        Ok(found)
    }

    /// The IDs that the tags at `positions` end with.
    pub(super) fn ids(&mut self, part: u8, positions: Range<u64>) -> Result<Vec<StreamId>> {
        self.read_all(part, positions, |tag, _| tag.last_id())
    }

    /// The position and the decoded value of the record under `tag`.
    #[inline]
    pub(super) fn find<T>(
        &mut self,
        part: u8,
        tag: &[u8],
        decode: impl FnOnce(Input) -> Option<T>,
    ) -> Result<Option<(u64, T)>> {
        let (sequence, reader) = self.store.read_part(self.handle, part);
        match sequence.find(tag, reader, |entry| decode(Input::value_of(entry)))? {
            Ok((position, value)) => Ok(Some((position, value.ok_or_else(malformed)?))),
            Err(_) => Ok(None),
        }
    }

    /// The position of `tag` in a part whose records all have one size. While the part is as
    /// short as the work in flight usually is, that takes a bisection instead of a scan.
    #[inline]
    pub(super) fn find_uniform(&mut self, part: u8, tag: &[u8]) -> Result<Option<u64>> {
        let (sequence, reader) = self.store.read_part(self.handle, part);
        debug_assert!(tag.len() <= crate::sequence::WHOLE_TAG_BYTES);
        let (front, roots, back) = sequence.pieces();
        let [front, back] = [front, back].map(Uniform::new);
        let before = &roots[..roots.partition_point(|root| root.first_tag() <= tag)];
        Ok(match before.split_last() {
            _ if back.len > 0 && back.tag(0) <= tag => {
                back.find(tag).map(|index| sequence.len() - back.len + index)
            }
            None => front.find(tag),
            Some((leaf, earlier)) if leaf.height == 0 => {
                let start = front.len + earlier.iter().map(|root| root.summary.count).sum::<u64>();
                let run = sequence.run_at(start, reader)?;
                Uniform::new(run.clip(&run.positions).0).find(tag).map(|index| start + index)
            }
            Some(_) => sequence.seek(tag, reader)?.ok(),
        })
    }

    /// The decoded value of a part that has at most one record.
    #[inline]
    pub(super) fn only<T>(
        &mut self,
        part: u8,
        mut decode: impl FnMut(Input) -> Option<T>,
    ) -> Result<Option<T>> {
        (self.count(part) > 0).then(|| self.read(part, 0, |_, value| decode(value))).transpose()
    }

    #[inline]
    pub(super) fn set(&mut self, part: u8, tag: &[u8], value: &[u8]) -> Result<()> {
        self.store.put(self.handle, part, tag, Value::inline(value)).map(drop)
    }

    /// As [`Self::set`], where the position of `tag` is known.
    #[inline]
    pub(super) fn set_at(
        &mut self,
        part: u8,
        position: u64,
        tag: &[u8],
        value: &[u8],
    ) -> Result<()> {
        self.store.replace(self.handle, part, position, tag, Value::inline(value))
    }

    #[inline]
    pub(super) fn unset(&mut self, part: u8, tag: &[u8]) -> Result<()> {
        self.store.unset(self.handle, part, tag).map(drop)
    }

    /// At an end of the part this takes O(log n).
    pub(super) fn remove_all(&mut self, part: u8, positions: Range<u64>) -> Result<()> {
        let (handle, count) = (self.handle, positions.end - positions.start);
        if positions.start == 0 {
            self.store.trim(handle, part, End::Left, count)
        } else if positions.end == self.count(part) {
            self.store.trim(handle, part, End::Right, count)
        } else {
            self.store.expect(handle, part, positions.clone(), false);
            (0..count).try_for_each(|_| self.store.remove(handle, part, positions.start).map(drop))
        }
    }
}

/// Sorted entries of one size.
#[derive(Default)]
struct Uniform<'a> {
    /// From the first tag on.
    bytes: &'a [u8],
    entry_bytes: usize,
    tag_bytes: usize,
    len: u64,
}

impl<'a> Uniform<'a> {
    #[inline]
    fn new(Packed(entries): Packed<'a>) -> Self {
        Entry::decode(entries).map_or_else(Self::default, |(first, entry_bytes)| Self {
            bytes: &entries[first.tag.as_ptr().addr() - entries.as_ptr().addr()..],
            entry_bytes,
            tag_bytes: first.tag.len(),
            len: (entries.len() / entry_bytes) as u64,
        })
    }

    #[inline]
    fn tag(&self, index: u64) -> &[u8] {
        &self.bytes[index as usize * self.entry_bytes..][..self.tag_bytes]
    }

    #[inline]
    fn find(&self, tag: &[u8]) -> Option<u64> {
        // Work is mostly finished in the order of its delivery, so the first is tried first.
        let (mut low, mut high, mut probe) = (0, self.len, 0);
        while low < high {
            match self.tag(probe).cmp(tag) {
                Ordering::Less => low = probe + 1,
                Ordering::Equal => return Some(probe),
                Ordering::Greater => high = probe,
            }
            probe = low.midpoint(high);
        }
        None
    }
}

/// The first `count` of some positions.
pub(super) fn at_most(positions: Range<u64>, count: u64) -> Range<u64> {
    positions.start..positions.end.min(positions.start.saturating_add(count))
}

#[cfg(test)]
mod tests {
    use crate::types::stream::layout::{OWNED, PENDING};
    use crate::{Db, Engine, Fields, NewId, Options, StreamError, StreamId};

    #[test]
    fn pending_entries_are_found_in_any_order_in_trees_of_any_height() {
        let (id, mut random) = (|seq| StreamId { ms: 1, seq }, fastrand::Rng::with_seed(1));
        for (count, chunk_bytes) in [(10, 8192), (600, 8192), (600, 128)] {
            let directory = tempfile::tempdir().unwrap();
            let options = Options { chunk_bytes, ..Options::default() };
            let engine = Engine::open(&directory, options).unwrap();
            let mut order: Vec<_> = (0..count).flat_map(|seq| [(b"a", seq), (b"b", seq)]).collect();
            random.shuffle(&mut order);
            let outcome = engine.lock().run(&mut Default::default(), |txn| {
                let mut stream = txn.stream_or_create(Db::default(), b"s")?;
                for seq in 0..count {
                    stream.add(NewId::Exactly(id(seq)), &Fields::new([&b"f"[..], b"v"]))?;
                }
                for name in [b"a", b"b"] {
                    stream.create_group(name, StreamId::ZERO, None)?;
                    let mut group = stream.group(name)?.unwrap();
                    while !group.read_new(&[random.u8(..3)], 7, true)?.is_empty() {}
                }
                for (name, seq) in order {
                    let ids = [id(seq), id(seq), id(count), StreamId::ZERO];
                    assert_eq!(stream.group(name)?.unwrap().acknowledge(ids)?, 1);
                }
                let parts = [PENDING, OWNED];
                Ok::<_, StreamError>(parts.map(|part| stream.count(part)))
            });
            assert_eq!(outcome.unwrap(), [0, 0]);
        }
    }
}
