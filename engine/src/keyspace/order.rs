//! The order of the keys that are on disk. It is part of the stored format.
//!
//! A job's keys are its ID with several beginnings and endings, and IDs often count up. Such names
//! stay together, so that one read serves many. Beyond that the order is a hash, which gives a scan
//! a short number for a cursor whatever the names are.

use std::ops::Range;

/// How many bits an order has. With one more, a cursor is still exact as a double.
pub(crate) const ORDER_BITS: u32 = 52;
const ENDING_BITS: u32 = 14;
/// Numbers that differ only in this many last digits are neighbours.
const COUNTED_DIGITS: usize = 3;
const COUNT_BITS: u32 = 10;
/// A random ID has at least this many hexadecimal digits and dashes.
const ID_BYTES_MIN: usize = 24;

/// Where a name belongs, up to ties.
///
/// If it has a random ID and no number after that, it is a hash of the ID and one of the name.
/// Otherwise, from the top: a hash of what precedes the last digits of its number, the value of those
/// digits, and a hash of what follows them.
pub(crate) fn order_of(name: &[u8]) -> u64 {
    let hash = |bytes, bits| u64::from(crc32c::crc32c(bytes)) >> (u32::BITS - bits);
    let (id, after_ids) = random_ids(name);
    let Range { start, end } = match (counted_digits(name, after_ids), id) {
        (Some(digits), _) => digits,
        (None, Some(id)) => {
            return hash(id, ORDER_BITS - u32::BITS) << u32::BITS | hash(name, u32::BITS);
        }
        (None, None) => name.len()..name.len(),
    };
    let count =
        name[start..end].iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    let group = hash(&name[..start], ORDER_BITS - COUNT_BITS - ENDING_BITS);
    (group << COUNT_BITS | count) << ENDING_BITS | hash(&name[end..], ENDING_BITS)
}

/// The first random ID in a name, and the end of the last.
fn random_ids(name: &[u8]) -> (Option<&[u8]>, usize) {
    let (mut first, mut last_end, mut start) = (None, 0, 0);
    while name.len() >= start + ID_BYTES_MIN {
        let is_of_id = |byte: &&u8| byte.is_ascii_hexdigit() || **byte == b'-';
        let run = &name[start..start + name[start..].iter().take_while(is_of_id).count()];
        // Digits alone may count up.
        if run.len() >= ID_BYTES_MIN && run.iter().any(u8::is_ascii_alphabetic) {
            (first, last_end) = (first.or(Some(run)), start + run.len());
        }
        start += run.len() + 1;
    }
    (first, last_end)
}

/// The last digits of the last number from `from` on. A short one, like that of a version or of a
/// part, counts only if there is no longer one.
fn counted_digits(name: &[u8], from: usize) -> Option<Range<usize>> {
    let (mut short, mut end) = (None, name.len());
    while let Some(last) = name[from..end].iter().rposition(u8::is_ascii_digit) {
        end = from + last + 1;
        let digits = name[from..end].iter().rev().take_while(|byte| byte.is_ascii_digit());
        let digits = end - digits.take(COUNTED_DIGITS).count()..end;
        if digits.len() == COUNTED_DIGITS {
            return Some(digits);
        }
        end = digits.start;
        short = short.or(Some(digits));
    }
    short
}

/// What the orders of neighbouring names have in common.
pub(crate) fn group_of(order: u64) -> u32 {
    (order >> (COUNT_BITS + ENDING_BITS)) as u32
}

/// How many counts of its group come after a name's.
pub(crate) fn counts_left(order: u64) -> u64 {
    let count = (order >> ENDING_BITS) % (1 << COUNT_BITS);
    10_u64.pow(COUNTED_DIGITS as u32).saturating_sub(count + 1)
}

/// What the orders of names have in common that differ only in their count.
pub(super) fn series_of(order: u64) -> u32 {
    group_of(order) ^ (order % (1 << ENDING_BITS)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "07cd49ed-9716-4ad4-97c0-38438afd7733";

    #[test]
    fn a_jobs_keys_stay_with_those_of_the_next_jobs() {
        for queue in ["bull:v2", "acct:1234567890:job", &format!("tenant:{ID}:job")] {
            let order = |job| order_of(format!("{queue}:{job}").as_bytes());
            let orders = ["1234007", "1234007:part:1", "1234008", "1234999"].map(order);
            assert!(orders.is_sorted(), "{queue}");
            assert!(orders.iter().all(|&it| group_of(it) == group_of(orders[0])), "{queue}");
            assert_ne!(group_of(order("1235000")), group_of(orders[0]));
            assert_eq!(series_of(orders[0]), series_of(orders[2]));
            assert_ne!(series_of(orders[0]), series_of(orders[1]));
        }
    }

    #[test]
    fn the_keys_of_a_random_id_stay_together() {
        let run = "execution:@:638832be127a493ca74f583e3da1b63e";
        let orders = ["job:@", "job:@:dependents", "v2:results:@", run]
            .map(|name| order_of(name.replace('@', ID).as_bytes()));
        assert!(orders[1..].iter().all(|&it| it != orders[0] && it >> 32 == orders[0] >> 32));
    }

    #[test]
    fn the_order_is_the_one_that_stores_were_written_in() {
        // The CRC32C of "123456789" is e3069283.
        assert_eq!(order_of(b"123456789042"), 0xe306928 << 24 | 42 << 14);
        assert_eq!(order_of(b""), 0);
        let crc = u64::from(crc32c::crc32c(ID.as_bytes()));
        assert_eq!(order_of(ID.as_bytes()), crc >> 12 << 32 | crc);
    }
}
