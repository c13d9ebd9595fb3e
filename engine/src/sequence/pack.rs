//! Entries in one buffer that grows and shrinks at both ends.

use std::ops::Range;

use bytes::Bytes;

use super::{End, Entry, Node, Packed, Summary};

#[derive(Clone, Default)]
pub(super) struct Pack {
    /// The entries are `buffer[start..]`.
    buffer: Vec<u8>,
    start: usize,
    pub summary: Summary,
}

impl Pack {
    pub fn len(&self) -> u64 {
        self.summary.count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn heap_bytes(&self) -> usize {
        self.buffer.capacity()
    }

    /// Replaces the entries, and keeps the buffer.
    pub fn set(&mut self, entries: &[u8], summary: Summary) {
        self.buffer.clear();
        self.buffer.reserve_exact(entries.len());
        self.buffer.extend_from_slice(entries);
        (self.start, self.summary) = (0, summary);
    }

    /// Gives back the part of the buffer that is not in use.
    pub fn shrink(&mut self) {
        self.buffer = self.bytes().to_vec();
        self.start = 0;
    }

    /// Adds an encoded entry, whose totals are `summary`, so that it becomes number `index`.
    #[inline]
    pub fn insert(&mut self, index: u64, entry: &[u8], summary: Summary) {
        if index == 0 && !self.is_empty() {
            self.prepend(entry);
        } else {
            // Sliding at most half of the buffer keeps the cost of a queue's turnover constant.
            if self.buffer.len() + entry.len() > self.buffer.capacity()
                && self.start >= self.bytes().len()
            {
                self.buffer.drain(..std::mem::take(&mut self.start));
            }
            let (at, end) =
                (self.start + Packed(self.bytes()).offset(index, self.len()), self.buffer.len());
            self.buffer.extend_from_slice(entry);
            if at < end {
                self.buffer.copy_within(at..end, at + entry.len());
                self.buffer[at..][..entry.len()].copy_from_slice(entry);
            }
        }
        self.summary = self.summary + summary;
    }

    fn prepend(&mut self, entry: &[u8]) {
        if self.start < entry.len() {
            let (len, old_end) = (self.bytes().len(), self.buffer.len());
            let end = self.buffer.capacity().max(len + len.max(entry.len()));
            self.buffer.reserve_exact(end - old_end);
            self.buffer.resize(end, 0);
            self.buffer.copy_within(self.start..old_end, end - len);
            self.start = end - len;
        }
        self.start -= entry.len();
        self.buffer[self.start..][..entry.len()].copy_from_slice(entry);
    }

    /// Removes entry `index` and appends its encoding to `out`.
    #[inline]
    pub fn remove(&mut self, index: u64, out: &mut Vec<u8>) {
        let (range, summary) = locate(self.bytes(), index, self.len());
        out.extend_from_slice(&self.bytes()[range.clone()]);
        self.summary = self.summary - summary;
        if self.is_empty() {
            self.buffer.clear();
            self.start = 0;
        } else if index == 0 {
            self.start += range.len();
        } else {
            self.buffer.drain(self.start + range.start..self.start + range.end);
        }
    }

    /// Removes `count` entries from an end, as a leaf.
    pub fn split_off(&mut self, end: End, count: u64) -> Node {
        let index = if end == End::Left { count } else { self.len() - count };
        let (left, right) = self.bytes().split_at(Packed(self.bytes()).offset(index, self.len()));
        let entries = Bytes::copy_from_slice(if end == End::Left { left } else { right });
        let summary = if count == self.len() { self.summary } else { Packed(&entries).summary() };
        match end {
            End::Left => self.start += entries.len(),
            End::Right => self.buffer.truncate(self.buffer.len() - entries.len()),
        }
        self.summary = self.summary - summary;
        Node::leaf(entries, summary)
    }

    /// The index at which an entry becomes the outermost at `end`.
    pub fn edge(&self, end: End) -> u64 {
        if end == End::Left { 0 } else { self.len() }
    }
}

/// The bytes and the totals of entry `index` among `count` packed ones.
#[inline]
pub(super) fn locate(entries: &[u8], index: u64, count: u64) -> (Range<usize>, Summary) {
    let start = Packed(entries).offset(index, count);
    let (entry, len) = Entry::decode(&entries[start..]).expect("entries in RAM are checked");
    (start..start + len, entry.summary())
}
