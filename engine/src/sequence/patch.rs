//! Changes to a leaf that its record does not have yet.
//!
//! A leaf that is on disk keeps its record through a few changes, which are stored with its
//! address, in its parent. So an insertion needs no read, and the leaf is rewritten once for many
//! changes.
//!
//! A patch is steps in the order of the entries. Each is the index of an entry of the record,
//! times two. That entry is removed, unless one is added to the number: then an entry follows,
//! which goes before it. A patch never changes which entry is the first, and never removes one that
//! refers to the value log. So a record owns all that it refers to, and a node what its patch does.

use std::ops::Range;

use super::{Packed, Summary};
use crate::codec::{Decoder, Encode};
use crate::segment::Address;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Patch<'a>(pub &'a [u8]);

struct Step<'a> {
    /// Its own bytes in the patch.
    span: Range<usize>,
    index: u64,
    /// An encoded entry.
    added: Option<&'a [u8]>,
}

/// Where a position of the patched leaf falls.
struct Spot<'a> {
    /// The step that added the entry there. If none did, this is empty, where a new step goes.
    span: Range<usize>,
    /// The index in the record of the entry there, or of the next that the record has.
    index: u64,
    added: Option<&'a [u8]>,
}

impl<'a> Patch<'a> {
    /// It ends early if the patch is malformed.
    fn steps(self) -> impl Iterator<Item = Step<'a>> {
        let mut input = Decoder(self.0);
        std::iter::from_fn(move || {
            let start = self.0.len() - input.0.len();
            let code = u64::from(input.number::<u32>()?);
            let added = match code & 1 {
                0 => None,
                _ => Some(input.take(Packed(input.0).first_len()?)?),
            };
            Some(Step { span: start..self.0.len() - input.0.len(), index: code >> 1, added })
        })
    }

    /// How many changes it holds.
    pub fn len(self) -> u64 {
        self.steps().count() as u64
    }

    /// The totals of the entries that it adds, if it is well formed.
    pub fn check(self) -> Option<Summary> {
        let (mut total, mut index_min, mut end) = (Summary::default(), 1, 0);
        for Step { span, index, added } in self.steps() {
            (index >= index_min).then_some(())?;
            (index_min, end) = (index + u64::from(added.is_none()), span.end);
            total = total + Packed(added.unwrap_or_default()).check()?;
        }
        (end == self.0.len()).then_some(total)
    }

    /// The values that its entries refer to.
    pub fn addresses(self) -> impl Iterator<Item = Address> {
        self.steps().filter_map(|step| step.added).flat_map(|entry| Packed(entry).addresses())
    }

    /// The entries of the patched leaf. `None` if the record is too short or malformed.
    pub fn apply(self, mut record: &[u8]) -> Option<Vec<u8>> {
        let (mut entries, mut passed) = (Vec::with_capacity(record.len() + self.0.len()), 0);
        for Step { index, added, .. } in self.steps() {
            let next = |len: usize, _| Some(len + Packed(&record[len..]).first_len()?);
            entries.extend_from_slice(record.split_off(..(passed..index).try_fold(0, next)?)?);
            passed = index + u64::from(added.is_none());
            match added {
                Some(entry) => entries.extend_from_slice(entry),
                None => record = &record[Packed(record).first_len()?..],
            }
        }
        entries.extend_from_slice(record);
        Some(entries)
    }

    fn spot(self, position: u64) -> Spot<'a> {
        // Each step before the position moves it by one against the record.
        let (mut index, mut end) = (position, 0);
        for step in self.steps() {
            match step.added {
                _ if step.index > index => break,
                Some(_) if step.index == index => {
                    return Spot { span: step.span, index, added: step.added };
                }
                Some(_) => index -= 1,
                None => index += 1,
            }
            end = step.span.end;
        }
        Spot { span: end..end, index, added: None }
    }

    /// The encoded entry at a position, if the patch added it.
    pub fn added_at(self, position: u64) -> Option<&'a [u8]> {
        self.spot(position).added
    }

    /// This patch and then the removal of the entry at `position`, the insertion of an entry there,
    /// or both.
    pub fn edited(self, position: u64, removes: bool, entry: Option<&[u8]>) -> Vec<u8> {
        let Spot { span, index, added } = self.spot(position);
        let rest = &self.0[if removes { span.end } else { span.start }..];
        let mut patch = Vec::with_capacity(self.0.len() + entry.map_or(0, <[u8]>::len) + 8);
        patch.extend_from_slice(&self.0[..span.start]);
        if let Some(entry) = entry {
            patch.varint(index << 1 | 1);
            patch.extend_from_slice(entry);
        }
        if removes && added.is_none() {
            patch.varint(index << 1);
        }
        patch.extend_from_slice(rest);
        patch
    }
}
