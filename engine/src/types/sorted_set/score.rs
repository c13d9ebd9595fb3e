//! Scores as bytes that sort as the numbers do.

use bytes::Bytes;

use crate::txn::Item;
use crate::types::dictionary::{SortKey, sort_key};

pub(super) const SCORE_BYTES: usize = 8;
const SIGN: u64 = 1 << 63;

/// A member of a sorted set.
#[derive(Debug, Clone, PartialEq)]
pub struct Scored {
    /// Its name.
    pub member: Bytes,
    /// Never NaN.
    pub score: f64,
}

/// For the items that operations on sorted sets give. A long member is the item's value.
impl From<Item> for Scored {
    #[inline]
    fn from(Item { mut tag, value }: Item) -> Self {
        let score = decode(&tag);
        bytes::Buf::advance(&mut tag, SCORE_BYTES);
        Self { member: if value.is_empty() { tag } else { value }, score }
    }
}

impl From<Scored> for Item {
    fn from(scored: Scored) -> Self {
        let tag = [&sortable(scored.score).to_be_bytes(), &scored.member[..]].concat();
        Self { tag: tag.into(), value: Bytes::new() }
    }
}

fn sortable(score: f64) -> u64 {
    let bits = score.to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

/// A number that sorts as the score does. Both zeros have the same.
pub(in crate::types) fn ordinal(score: f64) -> u64 {
    sortable(score + 0.0)
}

pub(super) fn encode(score: f64) -> [u8; SCORE_BYTES] {
    ordinal(score).to_be_bytes()
}

/// The score at the start of `bytes`.
#[inline]
pub(super) fn decode(bytes: &[u8]) -> f64 {
    let bits = u64::from_be_bytes(*bytes.first_chunk().expect("a score is stored whole"));
    f64::from_bits(if bits & SIGN == 0 { !bits } else { bits ^ SIGN })
}

/// The tag of a member in the ordered part.
pub(super) fn ordered(score: f64, member: &[u8]) -> SortKey {
    sort_key(&encode(score), member)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_sort_as_scores_do_and_read_back() {
        let scores = [f64::NEG_INFINITY, -1e300, -1.5, -5e-324, 0.0, 5e-324, 2.0, f64::INFINITY];
        assert!(scores.map(encode).is_sorted_by(|low, high| low < high));
        assert_eq!(scores.map(|score| decode(&encode(score))), scores);
        assert_eq!(encode(-0.0), encode(0.0));
    }
}
