//! A sequence's root as bytes: its packs, and the addresses of its tree.

use super::record::{decode_all, decode_sole_leaf, encode_all};
use super::{Packed, Sequence, Tree};
use crate::codec::{Decoder, Encode};
use crate::segment::Address;

const FRONT: u8 = 1;
const BACK: u8 = 2;
const MIDDLE: u8 = 4;

impl Sequence {
    /// The tree must be flushed.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let flags_at = out.len();
        out.push(0);
        for (flag, pack) in [(FRONT, &self.front), (BACK, &self.back)] {
            if !pack.is_empty() {
                out[flags_at] |= flag;
                out.counted(pack.bytes());
            }
        }
        if !self.middle.roots.is_empty() {
            out[flags_at] |= MIDDLE;
            encode_all(&self.middle.roots, out);
        }
    }

    /// The entries of an encoding that is nothing but one pack.
    #[inline]
    pub fn sole_pack(mut input: Decoder<'_>) -> Option<Packed<'_>> {
        let entries = matches!(input.byte()?, FRONT | BACK).then(|| input.counted())??;
        input.is_empty().then_some(Packed(entries))
    }

    /// The address in encodings of which all are empty but one, which is nothing but a stored leaf.
    pub fn sole_chunk(mut input: Decoder) -> Option<Address> {
        let flags = std::iter::from_fn(|| input.byte()).find(|&flags| flags != 0)?;
        let address = (flags == MIDDLE).then(|| decode_sole_leaf(&mut input))??;
        input.0.iter().all(|&flags| flags == 0).then_some(address)
    }

    pub fn decode(input: &mut Decoder) -> Option<Self> {
        let flags = input.byte()?;
        let mut sequence = Self::default();
        for (flag, pack) in [(FRONT, &mut sequence.front), (BACK, &mut sequence.back)] {
            if flags & flag != 0 {
                let entries = input.counted()?;
                pack.set(entries, Packed(entries).check()?);
            }
        }
        if flags & MIDDLE != 0 {
            sequence.middle = Tree::new(decode_all(input)?);
        }
        Some(sequence)
    }
}
