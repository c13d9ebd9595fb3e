//! The order of the keys that are on disk. It is part of the stored format.
//!
//! Job IDs often count up, and a job's keys are often its ID with several endings. Such names stay
//! together, so that one read serves many. Beyond that the order is a hash, which gives a scan a
//! short number for a cursor whatever the names are.

/// How many bits an order has. With one more, a cursor is still exact as a double.
pub(crate) const ORDER_BITS: u32 = 52;
const ENDING_BITS: u32 = 14;
/// Numbers that differ only in this many last digits are neighbours.
const COUNTED_DIGITS: usize = 3;
const COUNT_BITS: u32 = 10;

/// Where a name belongs, up to ties. From the top: a hash of what precedes the last digits of its
/// longest number, the value of those digits, and a hash of what follows them.
pub(crate) fn order_of(name: &[u8]) -> u64 {
    let (mut run, mut longest, mut end) = (0, 0, name.len());
    for (index, byte) in name.iter().enumerate() {
        run = if byte.is_ascii_digit() { run + 1 } else { 0 };
        if run >= longest.max(1) {
            (longest, end) = (run, index + 1);
        }
    }
    let start = end - longest.min(COUNTED_DIGITS);
    let count =
        name[start..end].iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
    let hash = |bytes, bits| u64::from(crc32c::crc32c(bytes)) >> (u32::BITS - bits);
    let group = hash(&name[..start], ORDER_BITS - COUNT_BITS - ENDING_BITS);
    (group << COUNT_BITS | count) << ENDING_BITS | hash(&name[end..], ENDING_BITS)
}

/// What the orders of neighbouring names have in common.
pub(crate) fn group_of(order: u64) -> u32 {
    (order >> (COUNT_BITS + ENDING_BITS)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_keys_stay_with_those_of_the_next_jobs() {
        let names =
            ["bull:v2:1234007", "bull:v2:1234007:lock", "bull:v2:1234008", "bull:v2:1234999"];
        let orders = names.map(|name| order_of(name.as_bytes()));
        assert!(orders.is_sorted() && orders.iter().all(|&it| group_of(it) == group_of(orders[0])));
        assert_ne!(group_of(order_of(b"bull:v2:1235000")), group_of(orders[0]));
    }

    #[test]
    fn the_order_is_the_one_that_stores_were_written_in() {
        // The CRC32C of "123456789" is e3069283.
        assert_eq!(order_of(b"123456789042"), 0xe306928 << 24 | 42 << 14);
        assert_eq!(order_of(b""), 0);
    }
}
