//! Sorts what is to go into the indexes of tables by where it belongs there.

use std::sync::Arc;

use super::index::IndexTag;
use crate::codec::Decoder;
use crate::error::Result;
use crate::segment::{Directory, Sorter};
use crate::tuning::memory::SORTED_TAG_BYTES_MAX;

/// Sorts by table, and then by tag or by the start of a long one. Ties keep their order.
pub(crate) struct TagSorter(Sorter);

/// One record of a [`TagSorter`].
pub(crate) struct Tagged<'a> {
    pub table: u16,
    pub tag: &'a [u8],
    pub flags: u8,
    pub contents: &'a [u8],
}

impl TagSorter {
    /// One for a process with this memory budget.
    pub fn new(directory: &Arc<Directory>, memory_bytes: u64) -> Self {
        Self(Sorter::new(directory.clone(), memory_bytes))
    }

    /// See [`Sorter::add`].
    pub fn add(&mut self, Tagged { table, tag, flags, contents }: Tagged) -> Result<()> {
        let (start, rest) = tag.split_at(tag.len().min(SORTED_TAG_BYTES_MAX));
        let rest_len = (rest.len() as u32).to_le_bytes();
        self.0.add(&[&table.to_be_bytes(), start], &[&rest_len, rest, &[flags], contents])
    }

    pub fn for_each(self, mut visit: impl FnMut(Tagged) -> Result<()>) -> Result<()> {
        let (mut records, mut tag) = (self.0.finish()?, IndexTag::new());
        let (mut key, mut value) = (Vec::new(), Vec::new());
        while records.next(&mut key, &mut value)? {
            visit(decode(&key, Decoder(&value), &mut tag).expect("it is as it was written"))?;
        }
        Ok(())
    }
}

fn decode<'a>(key: &[u8], mut value: Decoder<'a>, tag: &'a mut IndexTag) -> Option<Tagged<'a>> {
    let ((table, start), rest_len) = (key.split_first_chunk()?, value.u32()?);
    *tag = IndexTag::from_slice(start);
    tag.extend_from_slice(value.take(rest_len as usize)?);
    Some(Tagged { table: u16::from_be_bytes(*table), tag, flags: value.byte()?, contents: value.0 })
}
