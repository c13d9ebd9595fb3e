//! What a slot of a table holds.
//!
//! A key in use is *open*. An idle small one is *closed*: one allocation, whose bytes are also
//! its record in a checkpoint. A closed form that ends after the name is a *tombstone*: it says
//! that there is no such key, whatever the index on disk has.

use super::object::decode_kind_and_deadline;
use super::{Kind, Open};
use crate::codec::{Decoder, Encode};
use crate::segment::Address;
use crate::sequence::{Packed, Sequence};

/// A key with its object. An empty closed one is a vacancy.
pub(crate) enum Slot {
    Closed(Box<[u8]>),
    Open(Box<Open>),
}

impl Default for Slot {
    fn default() -> Self {
        Self::Closed(Box::default())
    }
}

impl Slot {
    pub fn tombstone(name: &[u8]) -> Self {
        Self::join(name, &[])
    }

    /// Undoes [`Slot::key`] and [`Slot::after_name`].
    pub fn join(name: &[u8], after_name: &[u8]) -> Self {
        let mut encoding = Vec::with_capacity(name.len() + after_name.len() + 1);
        encoding.counted(name);
        encoding.extend_from_slice(after_name);
        Self::Closed(encoding.into())
    }

    /// A closed key or a tombstone from stored bytes. `None` if they are malformed.
    pub fn decode(encoding: Box<[u8]>) -> Option<Self> {
        let mut input = Decoder(&encoding);
        input.counted()?;
        (input.is_empty() || Open::decode(&encoding).is_some()).then(|| Self::Closed(encoding))
    }

    /// Appends what [`Slot::decode`] reads. An open key must be flushed.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Closed(encoding) => out.extend_from_slice(encoding),
            Self::Open(open) => open.encode(out),
        }
    }

    #[inline]
    pub fn is_tombstone(&self) -> bool {
        matches!(self, Self::Closed(_)) && self.after_name().is_none()
    }

    /// The rest of a closed key's bytes. `None` for a tombstone, or a key that is open.
    #[inline]
    pub fn after_name(&self) -> Option<&[u8]> {
        let Self::Closed(encoding) = self else {
            return None;
        };
        let mut input = Decoder(encoding);
        input.counted().map(|_| input.0).filter(|rest| !rest.is_empty())
    }

    /// When it expires. A tombstone has no deadline.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        match self {
            Self::Closed(_) => decode_kind_and_deadline(&mut Decoder(self.after_name()?))?.1,
            Self::Open(open) => open.object.deadline,
        }
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Closed(encoding) => Decoder(encoding).counted().unwrap_or_default(),
            Self::Open(open) => &open.key,
        }
    }

    /// The memory that a search for this key reads next.
    #[inline]
    pub fn first_bytes(&self) -> &[u8] {
        match self {
            Self::Closed(encoding) => encoding,
            Self::Open(open) => &open.key,
        }
    }

    /// The open form of a key that has been opened.
    #[inline]
    pub fn as_open(&self) -> &Open {
        let Self::Open(open) = self else { unreachable!("the key was opened") };
        open
    }

    pub fn into_open(self) -> Box<Open> {
        match self {
            Self::Closed(encoding) => {
                Open::decode(&encoding).expect("closed keys are checked when they are loaded")
            }
            Self::Open(open) => open,
        }
    }

    /// The entries of a closed key that has them all in one pack of its first part.
    #[inline]
    pub fn sole_pack(&self) -> Option<Packed<'_>> {
        let mut input = Decoder(self.after_name()?);
        decode_kind_and_deadline(&mut input)?;
        Sequence::sole_pack(input)
    }

    /// The address of a closed key's contents, if they are one chunk.
    #[inline]
    pub fn sole_chunk(&self) -> Option<Address> {
        super::object::sole_chunk(self.after_name()?)
    }

    /// The type and the deadline.
    #[inline]
    pub fn head(&self) -> (Kind, Option<u64>) {
        match self {
            Self::Closed(_) => {
                let head = self.after_name().map(Decoder);
                head.and_then(|mut head| decode_kind_and_deadline(&mut head)).expect("it is a key")
            }
            Self::Open(open) => (open.object.kind, open.object.deadline),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            // Allocators round up by about this much.
            Self::Closed(encoding) => (encoding.len() + encoding.len() / 16).next_multiple_of(16),
            Self::Open(open) => open.heap_bytes(),
        }
    }
}
