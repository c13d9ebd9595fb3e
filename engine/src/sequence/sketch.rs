//! Two bytes for each entry of a sorted leaf, which spare most searches for an absent tag the read.
//!
//! A tag's *mark* is how far it is from the leaf's first tag, scaled so that the last fits in 16
//! bits. Marks are in the order of their tags. So a tag whose mark no entry has is absent, and
//! unlike with a Bloom filter its position is known too, which is all that an insertion needs.
//!
//! A sketch is the length of the prefix that is left out of the distance, the number of low bits
//! that are dropped from it, and then the marks.

use std::cmp::Ordering;

use super::Packed;
use super::entry::{common_len, first_word};

const HEAD_BYTES: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Sketch<'a> {
    /// The start of the leaf's first tag.
    origin: &'a [u8],
    prefix_len: usize,
    shift: u8,
    marks: &'a [[u8; 2]],
}

impl<'a> Sketch<'a> {
    /// `None` if there is none, or it is malformed.
    pub fn new(encoding: &'a [u8], origin: &'a [u8]) -> Option<Self> {
        let (&[prefix_len, shift], marks) = encoding.split_first_chunk()?;
        let (prefix_len, (marks, rest)) = (usize::from(prefix_len), marks.as_chunks());
        let is_valid = prefix_len <= origin.len() && shift < 64 && rest.is_empty();
        is_valid.then_some(Self { origin, prefix_len, shift, marks })
    }

    /// Appends the sketch of a leaf, unless its marks would tell nothing.
    pub fn build(entries: Packed, origin: &[u8], out: &mut Vec<u8>) {
        let (start, last) = (out.len(), { entries }.next_back().map_or(&[][..], |it| it.tag));
        let prefix_len = common_len(origin, last);
        let [low, high] = [origin, last].map(|tag| first_word(&tag[prefix_len..]));
        let Some(width) = high.saturating_sub(low).checked_ilog2() else { return };
        let sketch =
            Sketch { origin, prefix_len, shift: width.saturating_sub(15) as u8, marks: &[] };
        out.extend_from_slice(&[prefix_len as u8, sketch.shift]);
        // Sorted tags all have the prefix, and the sketch of any others is never searched.
        let word = |tag: &[u8]| first_word(tag.get(prefix_len..).unwrap_or_default());
        entries.tags().for_each(|tag| out.extend(sketch.scale(word(tag).saturating_sub(low))));
        if !out[start + HEAD_BYTES..].as_chunks::<2>().0.is_sorted() {
            out.truncate(start);
        }
    }

    pub fn len(self) -> u64 {
        self.marks.len() as u64
    }

    fn mark(self, tag: &[u8]) -> [u8; 2] {
        let (prefix, rest) = tag.split_at(self.prefix_len.min(tag.len()));
        let distance = match prefix.cmp(&self.origin[..self.prefix_len]) {
            Ordering::Less => return [0; 2],
            Ordering::Greater => return [u8::MAX; 2],
            Ordering::Equal => {
                first_word(rest).saturating_sub(first_word(&self.origin[self.prefix_len..]))
            }
        };
        self.scale(distance)
    }

    #[inline]
    fn scale(self, distance: u64) -> [u8; 2] {
        u16::try_from(distance >> self.shift).unwrap_or(u16::MAX).to_be_bytes()
    }

    /// The index at which `tag` would go, if it is sure to be absent.
    pub fn gap_for(self, tag: &[u8]) -> Option<u64> {
        self.marks.binary_search(&self.mark(tag)).err().map(|index| index as u64)
    }

    /// Appends this sketch after the removal of entry `index`, the insertion of a tag there, or
    /// both.
    pub fn edit_into(self, index: u64, removes: bool, tag: Option<&[u8]>, out: &mut Vec<u8>) {
        let (before, after) = self.marks.split_at(index as usize);
        out.extend_from_slice(&[self.prefix_len as u8, self.shift]);
        out.extend_from_slice(before.as_flattened());
        out.extend(tag.into_iter().flat_map(|tag| self.mark(tag)));
        out.extend_from_slice(after[usize::from(removes)..].as_flattened());
    }
}
