//! The packed form of entries, which is the same in RAM, in the journal and in cold chunks.
//!
//! An entry is: the content's length times two, plus one for a reference; the tag's length; the
//! tag; the content; and the length of all that, so that it can be read backwards.

use std::cmp::Ordering;
use std::ops::{Add, Sub};

use smallvec::SmallVec;

use super::End;
use crate::codec::{Decoder, Encode};
use crate::segment::{Address, Blob, SegmentId};

/// A sort key, or what a list notes about an element.
pub(crate) type Tag = SmallVec<[u8; 16]>;

const BLOB_BYTES: usize = 24;
/// As the last byte of an entry: its length is in the four bytes before.
const LONG_TRAILER: u8 = u8::MAX;

/// A value, or where it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content<'a> {
    Inline(&'a [u8]),
    Offloaded(Blob),
}

impl<'a> Content<'a> {
    /// The value, unless it is in the value log.
    pub fn inline(self) -> Option<&'a [u8]> {
        match self {
            Self::Inline(bytes) => Some(bytes),
            Self::Offloaded(_) => None,
        }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Offloaded(blob) => blob.address.len.into(),
        }
    }

    pub fn address(&self) -> Option<Address> {
        match self {
            Self::Inline(_) => None,
            Self::Offloaded(blob) => Some(blob.address),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub tag: &'a [u8],
    pub content: Content<'a>,
}

impl<'a> Entry<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        match self.content {
            Content::Inline(bytes) => {
                out.varint((bytes.len() as u64) << 1);
                out.counted(self.tag);
                out.extend_from_slice(bytes);
            }
            Content::Offloaded(Blob { address, crc }) => {
                out.varint((BLOB_BYTES as u64) << 1 | 1);
                out.counted(self.tag);
                out.extend_from_slice(&address.segment.0.to_le_bytes());
                let fields = [address.slot, address.offset, address.len, crc];
                out.extend_from_slice(fields.map(u32::to_le_bytes).as_flattened());
            }
        }
        match out.len() - start {
            short if short < LONG_TRAILER.into() => out.push(short as u8),
            long => {
                out.extend_from_slice(&(long as u32).to_le_bytes());
                out.push(LONG_TRAILER);
            }
        }
    }

    /// The entry at the start of `bytes`, and its encoded length.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<(Self, usize)> {
        let mut input = Decoder(bytes);
        let lead: usize = input.number()?;
        let (tag, body) = (input.counted()?, input.take(lead >> 1)?);
        let content = if lead & 1 == 0 {
            Content::Inline(body)
        } else {
            Content::Offloaded(decode_blob(body)?)
        };
        let len = bytes.len() - input.0.len();
        let len = len + if len < LONG_TRAILER.into() { 1 } else { 5 };
        (len <= bytes.len()).then_some((Self { tag, content }, len))
    }

    pub fn summary(&self) -> Summary {
        let bytes = self.content.len();
        Summary { count: 1, bytes, offloaded_bytes: self.content.address().map_or(0, |_| bytes) }
    }
}

fn decode_blob(body: &[u8]) -> Option<Blob> {
    let mut input = Decoder(body);
    let address = Address {
        segment: SegmentId(input.u64()?),
        slot: input.u32()?,
        offset: input.u32()?,
        len: input.u32()?,
    };
    Some(Blob { address, crc: input.u32()? })
}

/// The tag of the entry at the start of `bytes`, and the entry's encoded length.
#[inline(always)]
fn first_tag(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let mut input = Decoder(bytes);
    let (lead, tag) = (input.varint()? as usize, input.counted()?);
    let len = bytes.len() - input.0.len() + (lead >> 1);
    Some((tag, len + if len < LONG_TRAILER.into() { 1 } else { 5 }))
}

/// Like [`first_tag`], at the end of `bytes`.
#[inline(always)]
fn last_tag(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let len = last_len(bytes)?;
    Some((first_tag(&bytes[bytes.len() - len..])?.0, len))
}

/// The start of a tag as a number. Where two of these differ, the tags differ in the same way.
#[inline]
fn lead(tag: &[u8]) -> u128 {
    let tag = &tag[..tag.len().min(16)];
    // Two words that may overlap, since a copy of any length would take a call.
    let (Some(&first), Some(&last)) = (tag.first_chunk(), tag.last_chunk()) else {
        return (0..).zip(tag).map(|(at, &byte)| u128::from(byte) << (120 - 8 * at)).sum();
    };
    let word = |bytes| u128::from(u64::from_be_bytes(bytes));
    word(first) << 64 | word(last) << (8 * (16 - tag.len()))
}

/// The first half of [`lead`].
#[inline]
pub(super) fn first_word(tag: &[u8]) -> u64 {
    tag.first_chunk().map_or_else(|| (lead(tag) >> 64) as u64, |&word| u64::from_be_bytes(word))
}

/// The length of the prefix that two tags share.
pub(super) fn common_len(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}

/// Most tags differ in their first bytes, which is much cheaper to see than by a call.
#[inline]
pub(super) fn compare(mut first: &[u8], mut second: &[u8]) -> Ordering {
    for _ in 0..3 {
        let (Some(a), Some(b)) = (first.split_first_chunk(), second.split_first_chunk()) else {
            break;
        };
        match u64::from_be_bytes(*a.0).cmp(&u64::from_be_bytes(*b.0)) {
            Ordering::Equal => (first, second) = (a.1, b.1),
            order => return order,
        }
    }
    if first.len().min(second.len()) < 8 { first.iter().cmp(second) } else { first.cmp(second) }
}

/// Whether `tag` is nearer to `first` than to `last`, by the first bytes in which those differ.
#[inline]
fn is_nearer_first(tag: &[u8], first: &[u8], last: &[u8]) -> bool {
    let lead_at = |tag: &[u8], start| lead(tag.get(start..).unwrap_or_default());
    let leads = |start| [lead_at(tag, start), lead_at(first, start), lead_at(last, start)];
    let mut leads = (0..last.len()).step_by(16).map(leads);
    let distinct = leads.find(|[tag, first, last]| tag != first || first != last);
    distinct.is_some_and(|[tag, first, last]| tag <= first.midpoint(last))
}

/// The encoded length of the entry at the end of `bytes`.
#[inline]
fn last_len(bytes: &[u8]) -> Option<usize> {
    match bytes.split_last()? {
        (&LONG_TRAILER, rest) => Some(u32::from_le_bytes(*rest.last_chunk()?) as usize + 5),
        (&short, _) => Some(usize::from(short) + 1),
    }
}

/// Whole entries, one after another, to be taken from either end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Packed<'a>(pub &'a [u8]);

impl<'a> Packed<'a> {
    #[inline]
    pub fn next_from(&mut self, end: End) -> Option<Entry<'a>> {
        match end {
            End::Left => self.next(),
            End::Right => self.next_back(),
        }
    }

    /// The encoded length of the first entry, if that is whole.
    #[inline]
    pub fn first_len(self) -> Option<usize> {
        Entry::decode(self.0).map(|(_, len)| len)
    }

    /// The tags, which are quicker to go through than the entries. These must have been checked.
    #[inline]
    pub fn tags(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (tag, len) = first_tag(rest)?;
            rest = &rest[len..];
            Some(tag)
        })
    }

    /// The byte offset of entry `index` among `count`, found from the nearer end.
    pub fn offset(self, index: u64, count: u64) -> usize {
        let bytes = self.0;
        if index <= count / 3 {
            return (0..index).fold(0, |at, _| at + first_tag(&bytes[at..]).map_or(0, |it| it.1));
        }
        (index..count).fold(bytes.len(), |end, _| end - last_len(&bytes[..end]).unwrap_or(0))
    }

    /// Among `count` entries sorted by tag: the index of `tag` and its entry, or else the index
    /// where it would go. The search starts at the end whose tag is nearer.
    pub fn seek(self, tag: &[u8], count: u64) -> Result<(u64, Entry<'a>), u64> {
        let found = |index, bytes| Entry::decode(bytes).map(|it| (index, it.0)).ok_or(index);
        let Some(((first, _), (last, _))) = first_tag(self.0).zip(last_tag(self.0)) else {
            return Err(0);
        };
        if is_nearer_first(tag, first, last) {
            let (mut rest, mut index) = (self.0, 0);
            while let Some((other, len)) = first_tag(rest) {
                match compare(other, tag) {
                    Ordering::Less => (rest, index) = (&rest[len..], index + 1),
                    Ordering::Equal => return found(index, rest),
                    Ordering::Greater => break,
                }
            }
            return Err(index);
        }
        let (mut end, mut index) = (self.0.len(), count);
        while let Some((other, len)) = last_tag(&self.0[..end]) {
            match compare(other, tag) {
                Ordering::Greater => (end, index) = (end - len, index - 1),
                Ordering::Equal => return found(index - 1, &self.0[end - len..]),
                Ordering::Less => break,
            }
        }
        Err(index)
    }

    /// The totals, if every entry is well formed. Bytes from disk pass through here first.
    pub fn check(mut self) -> Option<Summary> {
        let mut summary = Summary::default();
        while !self.0.is_empty() {
            let (entry, len) = Entry::decode(self.0)?;
            let encoded = self.0.split_off(..len)?;
            summary = (last_len(encoded) == Some(len)).then(|| summary + entry.summary())?;
        }
        Some(summary)
    }

    pub fn summary(self) -> Summary {
        self.fold(Summary::default(), |total, entry| total + entry.summary())
    }

    pub fn addresses(self) -> impl Iterator<Item = Address> {
        self.filter_map(|entry| entry.content.address())
    }
}

impl<'a> Iterator for Packed<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        let (entry, len) = Entry::decode(self.0)?;
        self.0 = &self.0[len..];
        Some(entry)
    }
}

impl DoubleEndedIterator for Packed<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        let last = self.0.split_off(self.0.len().checked_sub(last_len(self.0)?)?..)?;
        Entry::decode(last).map(|(entry, _)| entry)
    }
}

/// Totals over some entries.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    pub count: u64,
    /// The length of their values, wherever those are.
    pub bytes: u64,
    /// The part of that which is in the value log. Zero means that there are no references.
    pub offloaded_bytes: u64,
}

impl Add for Summary {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            offloaded_bytes: self.offloaded_bytes + other.offloaded_bytes,
        }
    }
}

impl Sub for Summary {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            count: self.count - other.count,
            bytes: self.bytes - other.bytes,
            offloaded_bytes: self.offloaded_bytes - other.offloaded_bytes,
        }
    }
}
