//! Finds the single bytes whose change would make damaged records pass their checksums.
//!
//! A CRC is linear: the difference between the stored and the computed one depends only on the
//! wrong bits and on how far from the end they are. Running it backwards finds them. But wider
//! damage can give the same difference, and a checksum that has chosen a byte cannot also vouch
//! for it. So the result is a guess, unless a second checksum confirms it.

use std::ops::Range;

use crate::error::Result;
use crate::segment::NamedFile;
use crate::segment::format::{FIRST_OFFSET, RecordHeader, Scanner, salted_crc};

const POLYNOMIAL: u32 = 0x82f6_3b78;
/// Wider damage looks like one of N small errors N times in 2^32. This keeps that to 1 in 512.
const CANDIDATES_MAX: usize = 1 << 23;
/// The bytes of a record's header that hold the length and the checksum of its payload.
const PAYLOAD_FIELDS: Range<usize> = 4..12;

/// A new value for one byte of a file.
pub struct Patch {
    pub offset: u64,
    pub byte: u8,
    /// Whether a checksum that had no part in finding the byte confirms it.
    pub is_certain: bool,
}

/// A patch for each damaged record that one changed byte would make valid.
pub fn find_patches(file: &NamedFile, salt: u64, has_values: bool) -> Result<Vec<Patch>> {
    let mut scanner = Scanner::new(file.clone(), salt, FIRST_OFFSET.into())?;
    let mut patches = Vec::new();
    loop {
        while scanner.next()?.is_some() {}
        let offset = scanner.offset;
        patches.extend(match scanner.header()? {
            // A client's value is never guessed at, since losing it costs no more than itself.
            Some(header) if has_values && header.kind.is_data() => None,
            Some(header) => patch_payload(file, header, offset)?,
            None => patch_header(file, salt, offset)?,
        });
        if !scanner.resume()? {
            return Ok(patches);
        }
    }
}

fn patch_payload(file: &NamedFile, header: RecordHeader, offset: u64) -> Result<Option<Patch>> {
    let start = offset + RecordHeader::BYTES as u64;
    let found =
        file.read(start, header.len as usize, |bytes| one_byte(bytes, header.payload_crc))?;
    Ok(found.map(|(index, byte)| Patch { offset: start + index as u64, byte, is_certain: false }))
}

fn patch_header(file: &NamedFile, salt: u64, offset: u64) -> Result<Option<Patch>> {
    let found = file.read(offset, RecordHeader::BYTES, |bytes| {
        let damaged: [u8; RecordHeader::BYTES] = bytes.try_into().ok()?;
        let mut changes =
            (0..damaged.len()).flat_map(|index| (0..=u8::MAX).map(move |byte| (index, byte)));
        changes.find_map(|(index, byte)| {
            let mut bytes = damaged;
            bytes[index] = byte;
            Some((index, byte, RecordHeader::decode(&bytes, salt, offset)?))
        })
    })?;
    let (start, file_bytes) = (offset + RecordHeader::BYTES as u64, file.size()?);
    let Some((index, byte, header)) =
        found.filter(|(_, _, header)| start + u64::from(header.len) <= file_bytes)
    else {
        return Ok(None);
    };
    // The payload confirms its own length and checksum, but not the record's kind or slot.
    let fits = file.read(start, header.len as usize, crc32c::crc32c)? == header.payload_crc;
    let is_certain = PAYLOAD_FIELDS.contains(&index);
    Ok(fits.then_some(Patch { offset: offset + index as u64, byte, is_certain }))
}

/// Runs the CRC backwards over one zero byte.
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
