//! The floats of INCRBYFLOAT. Redis adds them with a 64-bit significand and writes 17 decimals,
//! which is why 0.1 and 0.2 make 0.3 there.

use std::fmt::{self, Display};

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round};

const TEXT_BYTES_MAX: usize = 5 * 1024;
const DECIMALS: usize = 17;
const SCALE: u128 = 10u128.pow(DECIMALS as u32);
/// What is taken from the stored exponent to give that of the significand's last bit.
const EXPONENT_BIAS: i32 = 16383 + 63;

/// An 80-bit float other than NaN. It is displayed without an exponent or trailing zeros.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub struct Extended(X87DoubleExtended);

impl Extended {
    /// Zero.
    pub const ZERO: Extended = Extended(X87DoubleExtended::ZERO);

    /// Reads a number. Infinities pass when spelled out; NaN, overflow and underflow do not.
    pub fn parse(text: &[u8]) -> Option<Extended> {
        Extended::parse_plain(text).or_else(|| Extended::parse_any(text))
    }

    /// A quick way for the form in which sums are stored.
    fn parse_plain(text: &[u8]) -> Option<Extended> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let mut halves = unsigned.splitn(2, |&byte| byte == b'.');
        let (whole, fraction) = (halves.next()?, halves.next().unwrap_or_default());
        if whole.is_empty() || fraction.len() > DECIMALS {
            return None;
        }
        let digits = whole.iter().chain(fraction).try_fold(0u128, |value, &byte| {
            let digit = byte.is_ascii_digit().then(|| u128::from(byte - b'0'))?;
            value.checked_mul(10)?.checked_add(digit)
        })?;
        // The quotient has over 70 bits, so its last can stand for the remainder in the rounding.
        let (shift, divisor) = (digits.leading_zeros() % 128, 10u128.pow(fraction.len() as u32));
        let dividend = digits << shift;
        let quotient = (dividend / divisor) | u128::from(!dividend.is_multiple_of(divisor));
        let value = X87DoubleExtended::from_u128(quotient).value.scalbn(-(shift as i32));
        Some(Extended(if unsigned.len() < text.len() { -value } else { value }))
    }

    fn parse_any(text: &[u8]) -> Option<Extended> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < TEXT_BYTES_MAX)?;
        let parsed = match text.parse::<f64>() {
            Ok(double) if !text.bytes().any(|byte| byte.is_ascii_digit()) => {
                let infinity = X87DoubleExtended::INFINITY;
                let infinity = if double < 0.0 { -infinity } else { infinity };
                return (!double.is_nan()).then_some(Extended(infinity));
            }
            Ok(_) => X87DoubleExtended::from_str_r(text, Round::NearestTiesToEven),
            Err(_) if text.contains(['x', 'X']) => {
                let exponent = if text.contains(['p', 'P']) { "" } else { "p0" };
                X87DoubleExtended::from_str_r(&[text, exponent].concat(), Round::NearestTiesToEven)
            }
            Err(_) => return None,
        };
        let parsed = parsed.ok()?;
        let underflowed = parsed.value.is_zero() && !parsed.status.is_empty();
        (parsed.value.is_finite() && !underflowed).then_some(Extended(parsed.value))
    }

    /// The greatest finite number.
    pub fn largest() -> Extended {
        Extended(X87DoubleExtended::largest())
    }

    /// Whether it is not an infinity.
    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// The sum, if that is finite.
    pub fn checked_add(self, other: Extended) -> Option<Extended> {
        Some(Extended((self.0 + other.0).value)).filter(|sum| sum.is_finite())
    }
}

impl std::ops::Neg for Extended {
    type Output = Extended;

    fn neg(self) -> Extended {
        Extended(-self.0)
    }
}

impl Display for Extended {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (bits, sign) = (self.0.to_bits(), if self.0.is_negative() { "-" } else { "" });
        let (significand, exponent) = (bits as u64, (bits >> 64 & 0x7fff) as i32 - EXPONENT_BIAS);
        if !self.is_finite() {
            return write!(f, "{sign}inf");
        } else if exponent >= 0 {
            return write!(f, "{sign}{}", shifted_left(significand, exponent as u32));
        }
        let scaled = shifted_right(u128::from(significand) * SCALE, exponent.unsigned_abs());
        let sign = if scaled == 0 { "" } else { sign };
        let digits = format!("{}.{:0DECIMALS$}", scaled / SCALE, scaled % SCALE);
        write!(f, "{sign}{}", digits.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Rounds to the nearest, and a tie to the even one.
fn shifted_right(value: u128, shift: u32) -> u128 {
    let Some(kept) = value.checked_shr(shift) else {
        return 0;
    };
    let (lost, half) = (value - (kept << shift), 1 << (shift - 1));
    kept + u128::from(lost > half || lost == half && kept % 2 == 1)
}

/// The decimal digits of `value << shift`, however many they are.
fn shifted_left(value: u64, mut shift: u32) -> String {
    let mut limbs = vec![u128::from(value) % SCALE, u128::from(value) / SCALE];
    while shift > 0 {
        let (step, mut carry) = (shift.min(48), 0);
        for limb in &mut limbs {
            let product = (*limb << step) + carry;
            (*limb, carry) = (product % SCALE, product / SCALE);
        }
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    let digits: String = limbs.iter().rev().map(|limb| format!("{limb:0DECIMALS$}")).collect();
    digits.trim_start_matches('0').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_are_written_as_redis_writes_them() {
        for (first, second, sum) in [
            ("0.1", "0.2", "0.3"),
            ("0.3", "1000.1", "1000.39999999999999997"),
            ("1000.4", "1e30", "1000000000000000000024696061952"),
            ("0x1p3", "0X10", "24"),
            ("5.", "-.5E1", "0"),
            ("-1e-30", "0", "0"),
            ("+100", "-200", "-100"),
        ] {
            let [first, second] = [first, second].map(|n| Extended::parse(n.as_bytes()).unwrap());
            assert_eq!(first.checked_add(second).unwrap().to_string(), sum);
        }
    }

    #[test]
    fn the_quick_way_rounds_as_the_general_one_does() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let (whole, decimals) = (random.i64(..) >> random.u32(..64), random.usize(..=DECIMALS));
            let fraction: String = (0..decimals).map(|_| random.digit(10)).collect();
            let text = format!("{whole}.{fraction}");
            let quick = Extended::parse_plain(text.as_bytes()).unwrap();
            assert_eq!(Some(quick), Extended::parse_any(text.as_bytes()), "{text}");
        }
    }

    #[test]
    fn only_numbers_in_range_are_read() {
        assert_eq!(Extended::parse(b"-Infinity").unwrap().to_string(), "-inf");
        for text in ["", "nan", " 1", "1 ", "1e5000", "1e-5000", "0x", "1x", "e", ".", "1e"] {
            assert_eq!(Extended::parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
