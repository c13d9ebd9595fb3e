//! Entries: their IDs and their fields.

use std::fmt;

use bytes::Bytes;

use super::StreamError;
use crate::codec::{Decoder, Encode};
use crate::txn::Item;

/// The ID of a stream's entry, written `ms-seq`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    /// The first half, usually a time in Unix milliseconds.
    pub ms: u64,
    /// The second half.
    pub seq: u64,
}

impl StreamId {
    /// Below every entry's.
    pub const ZERO: Self = Self::from_number(0);
    /// The highest.
    pub const MAX: Self = Self::from_number(u128::MAX);

    /// The ID just above.
    pub fn next(self) -> Option<Self> {
        self.to_number().checked_add(1).map(Self::from_number)
    }

    /// The ID just below.
    pub fn previous(self) -> Option<Self> {
        self.to_number().checked_sub(1).map(Self::from_number)
    }

    /// Both halves, big-endian, so that bytes sort as IDs do.
    pub fn to_bytes(self) -> [u8; 16] {
        self.to_number().to_be_bytes()
    }

    /// The inverse of [`StreamId::to_bytes`].
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self::from_number(u128::from_be_bytes(bytes))
    }

    /// Reads `ms-seq`, or `ms` alone if there is a `missing_seq` to go with it.
    pub fn parse(text: &[u8], missing_seq: Option<u64>) -> Option<Self> {
        let (ms, rest) = leading_number(text)?;
        let (seq, rest) = match rest {
            [b'-', rest @ ..] => leading_number(rest)?,
            _ => (missing_seq?, rest),
        };
        rest.is_empty().then_some(Self { ms, seq })
    }

    fn to_number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    const fn from_number(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, seq: number as u64 }
    }
}

/// The number at the start of `text`, and the rest. As in Redis, blanks and a plus may come first.
#[inline]
fn leading_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let text = text.trim_ascii_start();
    let digits = text.strip_prefix(b"+").unwrap_or(text);
    let (mut number, mut rest) = (0_u64, digits);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (number, rest) = (number.checked_mul(10)?.checked_add((digit - b'0').into())?, after);
    }
    (rest.len() < digits.len()).then_some((number, rest))
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

/// How a new entry gets its ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NewId {
    /// From the clock, or just above the last ID if the clock is behind that.
    Auto,
    /// The lowest free one with this first half.
    Within(u64),
    /// This one.
    Exactly(StreamId),
}

impl NewId {
    pub(super) fn after(self, last: StreamId, now_ms: u64) -> Result<StreamId, StreamError> {
        let lowest = last.next().ok_or(StreamError::IdsExhausted)?;
        let from = |ms| lowest.max(StreamId { ms, seq: 0 });
        match self {
            Self::Auto => Ok(from(now_ms)),
            Self::Within(ms) if ms >= lowest.ms => Ok(from(ms)),
            Self::Exactly(id) if id >= lowest => Ok(id),
            _ => Err(StreamError::IdNotAbove),
        }
    }
}

/// The names and values of an entry, alternating. Each is stored as its length and its bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fields(pub(super) Bytes);

impl Fields {
    /// Copies a name, its value, the next name and so on.
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a [u8], IntoIter: Clone>) -> Self {
        let parts = parts.into_iter();
        let size = |part: &[u8]| (part.len() | 1).ilog2() as usize / 7 + 1 + part.len();
        // With no spare capacity the buffer becomes `Bytes` as it is.
        let mut encoded = Vec::with_capacity(parts.clone().map(size).sum());
        parts.for_each(|part| encoded.counted(part));
        Self(encoded.into())
    }

    /// Name, value, name, value and so on. They share this entry's memory.
    pub fn iter(&self) -> impl Iterator<Item = Bytes> {
        self.slices().map(|part| self.0.slice_ref(part))
    }

    /// As [`Fields::iter`], but borrowed.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> + Clone {
        let mut input = Decoder(&self.0);
        std::iter::from_fn(move || input.counted())
    }
}

/// Finds the names and values in the stored form of [`Fields`], as that arrives in slices.
#[derive(Debug, Default)]
pub struct FieldSplitter {
    /// The bytes so far of a length.
    length: Vec<u8>,
    /// What is still to come of the present name or value.
    left_bytes: usize,
}

/// What a [`FieldSplitter`] finds.
#[derive(Debug, PartialEq, Eq)]
pub enum FieldPart {
    /// A name or value of this length begins.
    Start(usize),
    /// Some of it.
    Bytes(Bytes),
    /// It is complete.
    End,
}

impl FieldSplitter {
    /// Shows `visit` what the next slice holds.
    pub fn split(&mut self, mut slice: Bytes, mut visit: impl FnMut(FieldPart)) {
        while !slice.is_empty() {
            if self.left_bytes > 0 {
                let bytes = slice.split_to(self.left_bytes.min(slice.len()));
                self.left_bytes -= bytes.len();
                visit(FieldPart::Bytes(bytes));
            } else {
                self.length.push(bytes::Buf::get_u8(&mut slice));
                let Some(len) = Decoder(&self.length).varint() else { continue };
                self.length.clear();
                self.left_bytes = len as usize;
                visit(FieldPart::Start(self.left_bytes));
            }
            if self.left_bytes == 0 {
                visit(FieldPart::End);
            }
        }
    }
}

/// An entry of a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamEntry {
    /// Its ID.
    pub id: StreamId,
    /// Its content.
    pub fields: Fields,
}

/// For the items of a stream's [`Entries`](crate::Entries).
impl From<Item> for StreamEntry {
    fn from(item: Item) -> Self {
        Self {
            id: StreamId::from_bytes(item.tag.first_chunk().copied().unwrap_or_default()),
            fields: Fields(item.value),
        }
    }
}
