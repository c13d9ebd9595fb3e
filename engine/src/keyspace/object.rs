//! What a key holds, in its two forms.
//!
//! A key in use is *open*. An idle small one is *closed*: one allocation, whose bytes are also
//! its record in a checkpoint.

use smallvec::SmallVec;

use super::Kind;
use crate::codec::{Decoder, Encode};
use crate::segment::Pager;
use crate::sequence::{End, Packed, Sequence, Shape};
use crate::tuning::memory::CLOSED_BYTES_MAX;

/// More parts than any type has.
pub(crate) const PARTS_MAX: usize = 16;

/// A typed value. What each of its sequences means is up to the type.
#[derive(Clone)]
pub(crate) struct Object {
    pub kind: Kind,
    /// Unix milliseconds.
    pub deadline: Option<u64>,
    parts: SmallVec<[Sequence; 1]>,
}

impl Object {
    pub fn new(kind: Kind) -> Self {
        Self { kind, deadline: None, parts: SmallVec::new() }
    }

    pub fn parts(&self) -> &[Sequence] {
        &self.parts
    }

    pub fn parts_mut(&mut self) -> &mut [Sequence] {
        &mut self.parts
    }

    /// A part that was never used is empty.
    pub fn part(&self, part: u8) -> &Sequence {
        static EMPTY: std::sync::LazyLock<Sequence> = std::sync::LazyLock::new(Sequence::default);
        self.parts.get(usize::from(part)).unwrap_or_else(|| &EMPTY)
    }

    pub fn part_mut(&mut self, part: u8) -> &mut Sequence {
        let index = usize::from(part);
        if self.parts.len() <= index {
            assert!(index < PARTS_MAX);
            self.parts.reserve_exact(index + 1 - self.parts.len());
            self.parts.resize_with(index + 1, Sequence::default);
        }
        &mut self.parts[index]
    }

    /// Leaves only a few addresses of each part in RAM.
    pub fn spill_all(&mut self, shape: Shape, pager: &mut Pager) {
        self.parts.iter_mut().for_each(|part| part.spill_all(shape, pager));
    }

    /// Gives every node an address, as encoding requires.
    pub fn flush(&mut self, pager: &mut Pager) {
        for part in &mut self.parts {
            part.settle();
            part.flush(pager);
        }
    }
}

pub(crate) struct Open {
    pub key: Box<[u8]>,
    pub object: Object,
    /// Where entries were last added, and so where they are furthest from being consumed.
    pub growing_end: End,
    /// How far to read ahead, and how much may be consumed before doing so again.
    pub window_bytes: u64,
    pub credit_bytes: u64,
    /// Whether the last look ahead saw all of its window.
    pub is_window_known: bool,
}

impl Open {
    pub fn new(key: &[u8], object: Object) -> Box<Self> {
        Box::new(Self {
            key: key.into(),
            object,
            growing_end: End::Right,
            window_bytes: 0,
            credit_bytes: 0,
            is_window_known: false,
        })
    }

    pub fn heap_bytes(&self) -> usize {
        let parts = &self.object.parts;
        let spilled = if parts.spilled() { parts.capacity() * size_of::<Sequence>() } else { 0 };
        size_of::<Self>()
            + self.key.len()
            + spilled
            + parts.iter().map(Sequence::heap_bytes).sum::<usize>()
    }

    pub fn is_spillable(&self) -> bool {
        self.object.parts.iter().any(Sequence::is_spillable)
    }

    /// The closed form, if this is small enough for one.
    pub fn close(&mut self) -> Option<Box<[u8]>> {
        let parts = &mut self.object.parts;
        parts.iter_mut().for_each(Sequence::settle);
        let packed_bytes: usize = parts.iter().map(Sequence::packed_bytes).sum();
        (packed_bytes <= CLOSED_BYTES_MAX && parts.iter().all(Sequence::is_shallow)).then(|| {
            let mut encoding = Vec::with_capacity(self.key.len() + packed_bytes + 128);
            self.encode(&mut encoding);
            encoding.as_slice().into()
        })
    }

    /// The object must be flushed.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.counted(&self.key);
        out.push(self.object.kind as u8);
        out.varint(self.object.deadline.map_or(0, |deadline| deadline + 1));
        self.object.parts.iter().for_each(|part| part.encode(out));
    }

    pub fn decode(encoding: &[u8]) -> Option<Box<Self>> {
        let mut input = Decoder(encoding);
        let (key, kind, deadline) = decode_head(&mut input)?;
        let mut object = Object { deadline, ..Object::new(kind) };
        while !input.is_empty() && object.parts.len() < PARTS_MAX {
            *object.part_mut(object.parts.len() as u8) = Sequence::decode(&mut input)?;
        }
        input.is_empty().then(|| Self::new(key, object))
    }
}

fn decode_head<'a>(input: &mut Decoder<'a>) -> Option<(&'a [u8], Kind, Option<u64>)> {
    Some((input.counted()?, Kind::from_code(input.byte()?)?, input.varint()?.checked_sub(1)))
}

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
        let Self::Closed(encoding) = self else {
            return None;
        };
        let mut input = Decoder(encoding);
        decode_head(&mut input)?;
        Sequence::sole_pack(input)
    }

    /// The type and the deadline.
    #[inline]
    pub fn head(&self) -> (Kind, Option<u64>) {
        match self {
            Self::Closed(encoding) => {
                let (_, kind, deadline) =
                    decode_head(&mut Decoder(encoding)).expect("the slot is in use");
                (kind, deadline)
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
