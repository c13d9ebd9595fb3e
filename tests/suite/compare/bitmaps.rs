//! Bitmap commands. BITFIELD is among the strings.

use forebay_tests::TINY;

use super::family::{Family, decimal, one_of, rule};
use super::{compare, compare_refusals};

#[rustfmt::skip]
pub const BITMAPS: Family = Family {
    key_prefix: "bitmap",
    slots: &[
        // The longest strings span several blocks of BITOP.
        ("bit", |rng| {
            let bits = rng.u32(..24);
            decimal(rng.u32(..1 << bits))
        }),
        ("bound", |rng| match rng.u8(..20) {
            0 => one_of(rng, "9223372036854775807 -9223372036854775808"),
            _ => decimal(rng.i32(..) >> rng.u8(9..32)),
        }),
        ("ones", |rng| vec![0xff; rng.usize(..200)]),
    ],
    rules: &[
        rule(10, "SETBIT <key> <bit> 0|1|1"),
        rule(3, "GETBIT <key> <bit>"),
        rule(8, "BITCOUNT <key> [ <bound> <bound> [ BYTE|BIT|BIT ] ]"),
        rule(12, "BITPOS <key> 0|1 [ <bound> [ <bound> [ BYTE|BIT|BIT ] ] ]"),
        rule(6, "BITOP AND|OR|XOR|DIFF|DIFF1|ANDOR|ONE <key> <key> [ <key> ] [ <key> ] [ <key> ]"),
        rule(2, "BITOP NOT <key> <key>"),
        rule(1, "BITFIELD <key> SET u9 <bit> 511"),
        rule(6, "SET <key> <value>|<ones> [ EXAT <unix-seconds> ]"),
        rule(2, "APPEND <key> <value>|<ones>"),
        rule(3, "DEL <key>"),
        rule(1, "RPUSH <key> x"),
        rule(3, "STRLEN|EXPIRETIME <key>"),
        rule(3, "GETRANGE <key> -300 -1"),
    ],
    read_back: &[rule(1, "BITCOUNT <key>"), rule(1, "GETRANGE <key> 0 400000")],
};

#[test]
fn bitmaps_alone() {
    compare(&[&BITMAPS], "");
}

#[test]
fn bitmaps_with_tiny_limits() {
    compare(&[&BITMAPS], TINY);
}

#[test]
fn bitmaps_with_bad_arguments() {
    compare_refusals(&[&BITMAPS]);
}
