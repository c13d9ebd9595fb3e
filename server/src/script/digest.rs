//! The name of a script.

use std::fmt;
use std::hash::{Hash, Hasher};

use sha1::{Digest as _, Sha1};

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

/// A SHA-1, kept in lower-case hexadecimal as clients send it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest([u8; 40]);

impl Digest {
    pub(super) fn of(text: &[u8]) -> Digest {
        let hash = Sha1::digest(text);
        Digest(std::array::from_fn(|at| {
            let shift = if at % 2 == 0 { 4 } else { 0 };
            HEX_DIGITS[usize::from(hash[at / 2] >> shift & 0xf)]
        }))
    }

    /// Text of the right length that is not hexadecimal gives a digest that no script has.
    pub(super) fn parse(hex: &[u8]) -> Option<Digest> {
        let mut digest = Digest(hex.try_into().ok()?);
        digest.0.make_ascii_lowercase();
        Some(digest)
    }
}

impl Hash for Digest {
    /// The first digits are as well spread as all of them.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(self.0.first_chunk().copied().map_or(0, u128::from_ne_bytes));
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}
