//! What a CRC-32C can tell beside that something is wrong.
//!
//! A CRC is linear: the difference between the stored and the computed one depends only on the
//! wrong bits and on how far from the end they are. Running it backwards finds them.

use crate::segment::format::{RecordHeader, salted_crc};

const POLYNOMIAL: u32 = 0x82f6_3b78;
/// Wider damage looks like one of N small errors N times in 2^32. This keeps that to 1 in 512.
const CANDIDATES_MAX: usize = 1 << 23;

/// Undoes the passing of one zero byte.
fn unwind(difference: u32) -> u32 {
    (0..8).fold(difference, |state, _| match state >> 31 {
        0 => state << 1,
        _ => (state ^ POLYNOMIAL) << 1 | 1,
    })
}

/// The one byte, or in a long message the one bit, whose change gives `bytes` the CRC `stored`:
/// its index and its right value.
pub fn one_byte(bytes: &[u8], stored: u32) -> Option<(usize, u8)> {
    let bits_max = match bytes.len() {
        len if len <= CANDIDATES_MAX / 256 => 8,
        len if len <= CANDIDATES_MAX / 8 => 1,
        _ => return None,
    };
    let mut difference = stored ^ crc32c::crc32c(bytes);
    let mut candidates = (0..bytes.len()).rev().filter_map(|index| {
        difference = unwind(difference);
        let wrong_bits = u8::try_from(difference)
            .ok()
            .filter(|bits| (1..=bits_max).contains(&bits.count_ones()))?;
        Some((index, bytes[index] ^ wrong_bits))
    });
    candidates.next().filter(|_| candidates.next().is_none())
}

/// A salt under which the header at the start of `bytes` is valid at `offset`. If the header is
/// intact, every record of the file is valid under it too.
pub fn salt_for(bytes: &[u8], offset: u64) -> Option<u64> {
    let (fields, stored) = bytes.first_chunk::<{ RecordHeader::BYTES }>()?.split_last_chunk()?;
    let difference = u32::from_le_bytes(*stored) ^ salted_crc(fields, 0, offset);
    let message_bytes = 2 * size_of::<u64>() + fields.len();
    Some((0..message_bytes).fold(difference, |state, _| unwind(state)).into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::segment::format::RecordKind;

    #[test]
    fn any_one_byte_is_found_and_two_are_not() {
        let mut random = fastrand::Rng::with_seed(1);
        let right: Vec<u8> = (0..300).map(|_| random.u8(..)).collect();
        for index in 0..right.len() {
            let mut bytes = right.clone();
            bytes[index] ^= random.u8(1..);
            assert_eq!(one_byte(&bytes, crc32c::crc32c(&right)), Some((index, right[index])));
            bytes[(index + 7) % right.len()] ^= 1;
            assert_eq!(one_byte(&bytes, crc32c::crc32c(&right)), None);
        }
    }

    #[test]
    fn one_header_gives_a_salt_for_all() {
        let (header, lost) =
            (RecordHeader::new(RecordKind::Data, 3, b"job"), 0x0123_4567_89ab_cdef);
        let salt = salt_for(&header.encode(lost, 4096), 4096).unwrap();
        assert_eq!(header.encode(salt, 70_000), header.encode(lost, 70_000));
    }
}
