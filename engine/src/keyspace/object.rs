//! What a key holds, in the open form that it has while it is in use.

use smallvec::SmallVec;

use super::Kind;
use crate::codec::{Decoder, Encode};
use crate::segment::{Address, Pager};
use crate::sequence::{End, Sequence, Shape};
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
        encode_kind_and_deadline(self.object.kind, self.object.deadline, out);
        self.object.parts.iter().for_each(|part| part.encode(out));
    }

    pub fn decode(encoding: &[u8]) -> Option<Box<Self>> {
        let mut input = Decoder(encoding);
        let (key, (kind, deadline)) = (input.counted()?, decode_kind_and_deadline(&mut input)?);
        let mut object = Object { deadline, ..Object::new(kind) };
        while !input.is_empty() && object.parts.len() < PARTS_MAX {
            *object.part_mut(object.parts.len() as u8) = Sequence::decode(&mut input)?;
        }
        input.is_empty().then(|| Self::new(key, object))
    }
}

/// The address of an encoded object's contents, if they are one chunk.
pub(super) fn sole_chunk(encoding: &[u8]) -> Option<Address> {
    let mut input = Decoder(encoding);
    decode_kind_and_deadline(&mut input)?;
    Sequence::sole_chunk(input)
}

pub(super) fn encode_kind_and_deadline(kind: Kind, deadline: Option<u64>, out: &mut Vec<u8>) {
    out.push(kind as u8);
    out.varint(deadline.map_or(0, |deadline| deadline + 1));
}

#[inline]
pub(super) fn decode_kind_and_deadline(input: &mut Decoder) -> Option<(Kind, Option<u64>)> {
    Some((Kind::from_code(input.byte()?)?, input.varint()?.checked_sub(1)))
}
