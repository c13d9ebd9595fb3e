//! What an element contributes to a HyperLogLog.

use super::{INDEX_BITS, REGISTERS};

/// Redis's seed.
const SEED: u64 = 0xadc8_3b19;

/// A register, and the least that it must hold from now on.
#[derive(Clone, Copy)]
pub struct Observation {
    pub index: usize,
    /// The place of the first set bit in the rest of the hash, from 1.
    pub rank: u8,
}

impl Observation {
    pub fn of(element: &[u8]) -> Observation {
        let hash = murmur_hash_64a(element);
        let zeros = (hash >> INDEX_BITS).trailing_zeros().min(u64::BITS - INDEX_BITS);
        Observation { index: hash as usize % REGISTERS, rank: zeros as u8 + 1 }
    }
}

/// Austin Appleby's MurmurHash64A, with little-endian words on every processor.
fn murmur_hash_64a(bytes: &[u8]) -> u64 {
    let multiply = |word: u64| word.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let shift_mix = |word: u64| word ^ word >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = words.iter().fold(SEED ^ multiply(bytes.len() as u64), |hash, &word| {
        multiply(hash ^ multiply(shift_mix(multiply(u64::from_le_bytes(word)))))
    });
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    shift_mix(multiply(shift_mix(hash)))
}
