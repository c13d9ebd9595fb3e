//! A copy of a command's arguments, for a task that outlives the try which started it.

use crate::txn::Value;
use crate::types::StreamId;

/// An argument that a task can keep a copy of.
pub(in crate::types) trait Argument<'a>: Copy {
    /// The member that it names.
    fn name(self) -> &'a [u8];
    fn pack(self, out: &mut Vec<u8>);
    fn unpack(packed: &'a [u8]) -> Self;
}

/// Arguments of one kind, in one allocation.
#[derive(Default, Hash)]
pub(super) struct Packed {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Returns the memory that the argument takes.
    pub fn push<'a>(&mut self, argument: impl Argument<'a>) -> usize {
        let start = self.bytes.len();
        argument.pack(&mut self.bytes);
        self.ends.push(self.bytes.len());
        self.bytes.len() - start + size_of::<usize>()
    }

    /// What [`Argument::unpack`] takes.
    pub fn get(&self, index: u32) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.bytes[start..self.ends[index as usize]]
    }
}

impl<'a> Argument<'a> for &'a [u8] {
    fn name(self) -> &'a [u8] {
        self
    }

    fn pack(self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn unpack(packed: &'a [u8]) -> Self {
        packed
    }
}

/// A field and its value.
impl<'a> Argument<'a> for (&'a [u8], Value<'a>) {
    fn name(self) -> &'a [u8] {
        self.0
    }

    fn pack(self, out: &mut Vec<u8>) {
        out.extend((self.0.len() as u32).to_le_bytes());
        out.extend_from_slice(self.0);
        out.extend_from_slice(self.1.given_bytes());
    }

    fn unpack(packed: &'a [u8]) -> Self {
        let (len, rest) = split_fixed(packed);
        let (field, value) = rest.split_at(u32::from_le_bytes(len) as usize);
        (field, value.into())
    }
}

/// A score and its member.
impl<'a> Argument<'a> for (f64, &'a [u8]) {
    fn name(self) -> &'a [u8] {
        self.1
    }

    fn pack(self, out: &mut Vec<u8>) {
        out.extend(self.0.to_le_bytes());
        out.extend_from_slice(self.1);
    }

    fn unpack(packed: &'a [u8]) -> Self {
        let (score, member) = split_fixed(packed);
        (f64::from_le_bytes(score), member)
    }
}

impl<'a> Argument<'a> for StreamId {
    fn name(self) -> &'a [u8] {
        &[]
    }

    fn pack(self, out: &mut Vec<u8>) {
        out.extend(self.to_bytes());
    }

    fn unpack(packed: &'a [u8]) -> Self {
        Self::from_bytes(split_fixed(packed).0)
    }
}

fn split_fixed<const N: usize>(packed: &[u8]) -> ([u8; N], &[u8]) {
    packed.split_first_chunk().map(|(first, rest)| (*first, rest)).expect("it was packed so")
}
