//! The dense encoding: six bits for each register. Three bytes, read as a little-endian number,
//! are a *group* of four registers, of which the first is in the lowest bits.

use std::ops::Range;

use super::{Observation, REGISTERS, Registers};

const REGISTER_BITS: usize = 6;
const REGISTER_MASK: u32 = (1 << REGISTER_BITS) - 1;
const GROUP_REGISTERS: usize = 4;
const GROUP_BYTES: usize = 3;
pub(super) const BYTES: usize = REGISTERS / GROUP_REGISTERS * GROUP_BYTES;

type Group = [u8; GROUP_REGISTERS];

#[inline]
fn unpack_group(bytes: &[u8]) -> Group {
    let bits = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0]);
    std::array::from_fn(|index| (bits >> (index * REGISTER_BITS) & REGISTER_MASK) as u8)
}

fn pack_group(group: &Group) -> [u8; GROUP_BYTES] {
    let bits = group.iter().rfold(0, |bits, &rank| bits << REGISTER_BITS | u32::from(rank));
    let [bytes @ .., _] = bits.to_le_bytes();
    bytes
}

/// Where the group of a register is, counted from the end of the header.
pub fn group_of(index: usize) -> Range<usize> {
    let start = index / GROUP_REGISTERS * GROUP_BYTES;
    start..start + GROUP_BYTES
}

/// Raises a register in the bytes of its group, and says whether it was lower.
pub fn raise(bytes: &mut [u8], Observation { index, rank }: Observation) -> bool {
    let mut group = unpack_group(bytes);
    let is_lower = group[index % GROUP_REGISTERS] < rank;
    if is_lower {
        group[index % GROUP_REGISTERS] = rank;
        bytes.copy_from_slice(&pack_group(&group));
    }
    is_lower
}

pub(super) fn pack(registers: &Registers) -> Vec<u8> {
    registers.as_chunks().0.iter().flat_map(pack_group).collect()
}

pub(super) fn merge_into(body: &[u8], registers: &mut Registers) {
    let groups: &mut [Group] = registers.as_chunks_mut().0;
    for (group, bytes) in groups.iter_mut().zip(body.chunks_exact(GROUP_BYTES)) {
        let other = unpack_group(bytes);
        *group = std::array::from_fn(|index| group[index].max(other[index]));
    }
}
