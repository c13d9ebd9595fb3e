//! Tests of a string's value, on which SET and DELEX can depend.

use crate::command::prelude::*;

/// What IFDEQ and IFDNE compare with.
pub fn digest(value: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value))
}

/// A test of a string's current value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// IFEQ.
    Equal,
    /// IFNE.
    NotEqual,
    /// IFDEQ.
    DigestEqual,
    /// IFDNE.
    DigestNotEqual,
}

impl Comparison {
    /// The test that a lower-case option names.
    pub fn from_option(word: &[u8]) -> Option<Comparison> {
        match word {
            b"ifeq" => Some(Comparison::Equal),
            b"ifne" => Some(Comparison::NotEqual),
            b"ifdeq" => Some(Comparison::DigestEqual),
            b"ifdne" => Some(Comparison::DigestNotEqual),
            _ => None,
        }
    }

    /// Whether the test passes. A missing key equals nothing.
    pub fn holds(self, current: Option<&[u8]>, operand: &[u8]) -> Result<bool, Failure> {
        let is_equal = match (self, current) {
            (_, None) => false,
            (Comparison::Equal | Comparison::NotEqual, Some(current)) => current == operand,
            _ if operand.len() != 16 => {
                return Err(Failure::line("ERR must be exactly 16 hexadecimal characters"));
            }
            (_, Some(current)) => digest(current).as_bytes().eq_ignore_ascii_case(operand),
        };
        Ok(is_equal == matches!(self, Comparison::Equal | Comparison::DigestEqual))
    }
}
