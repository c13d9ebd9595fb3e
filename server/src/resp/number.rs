//! Numbers as Redis reads and writes them.

use std::io::{Cursor, Write};

/// Reads an integer in its one canonical spelling: no plus sign, spaces or leading zeros.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if matches!(digits, [] | [b'0', ..]) {
        return None;
    }
    digits.iter().try_fold(0i64, |value, &digit| {
        let digit = digit.is_ascii_digit().then(|| i64::from(digit - b'0'))?;
        value.checked_mul(10)?.checked_add(sign * digit)
    })
}

/// Reads a double. Infinities pass when spelled out; NaN, overflow and underflow do not.
pub fn parse_float(text: &[u8]) -> Option<f64> {
    let text = str::from_utf8(text).ok()?;
    if let Some(hex) = text.strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).ok().map(|value| value as f64);
    }
    let value: f64 = text.parse().ok()?;
    let names_a_quantity = || {
        let mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        mantissa.into_iter().any(|byte| matches!(byte, b'1'..=b'9'))
    };
    let out_of_range = (value.is_infinite() || value == 0.0) && names_a_quantity();
    (!value.is_nan() && !out_of_range).then_some(value)
}

/// Reads a double as C's `strtod` does, which Redis uses for SORT: no text is zero, and spaces may lead.
pub fn parse_weight(text: &[u8]) -> Option<f64> {
    if text.is_empty() { Some(0.0) } else { parse_float(text.trim_ascii_start()) }
}

/// The same for a bound, where a number out of range is rounded.
pub fn parse_float_loosely(text: &[u8]) -> Option<f64> {
    let rounded = || str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok();
    parse_weight(text).or_else(rounded).filter(|value| !value.is_nan())
}

/// The shortest text that reads back as a double, with an exponent where Redis uses one.
pub struct DoubleText {
    bytes: [u8; 32],
    len: usize,
}

impl DoubleText {
    /// Writes `value` without allocating.
    pub fn new(value: f64) -> DoubleText {
        if value.is_nan() {
            return DoubleText::copied("nan");
        } else if value.is_infinite() || value == 0.0 {
            return DoubleText::written(format_args!("{value}"));
        } else if value.abs() <= (i64::MAX / 2) as f64 && value as i64 as f64 == value {
            return DoubleText::copied(itoa::Buffer::new().format(value as i64));
        }
        let scientific = DoubleText::written(format_args!("{value:e}"));
        let (mantissa, exponent) = scientific.as_str().split_once('e').unwrap_or_default();
        let exponent: i32 = exponent.parse().unwrap_or_default();
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
        let last_place = exponent - (digits - 1);
        if (-6..=7).contains(&last_place) || exponent.abs() < 4 {
            DoubleText::written(format_args!("{value}"))
        } else {
            DoubleText::written(format_args!("{mantissa}e{exponent:+}"))
        }
    }

    fn copied(text: &str) -> DoubleText {
        let (mut bytes, len) = ([0; 32], text.len());
        bytes[..len].copy_from_slice(text.as_bytes());
        DoubleText { bytes, len }
    }

    fn written(text: std::fmt::Arguments) -> DoubleText {
        let mut cursor = Cursor::new([0; 32]);
        cursor.write_fmt(text).expect("17 digits fit, with a sign, zeros or an exponent");
        DoubleText { len: cursor.position() as usize, bytes: cursor.into_inner() }
    }

    /// The text.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn as_str(&self) -> &str {
        str::from_utf8(self.as_bytes()).unwrap_or_default()
    }
}

/// A [`DoubleText`] to keep.
pub fn format_double(value: f64) -> String {
    DoubleText::new(value).as_str().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_one_spelling() {
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_integer(b"9223372036854775807"), Some(i64::MAX));
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "9223372036854775808"] {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn floats_out_of_range_are_refused() {
        assert_eq!(parse_float(b"-inf"), Some(f64::NEG_INFINITY));
        assert_eq!(parse_float(b"0e99"), Some(0.0));
        assert_eq!(parse_float(b".5"), Some(0.5));
        for text in ["", "nan", " 1", "1 ", "1e400", "1e-400"] {
            assert_eq!(parse_float(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn doubles_are_written_as_redis_writes_them() {
        for text in [
            "0",
            "-0",
            "inf",
            "-inf",
            "3",
            "1.5",
            "0.000001",
            "1e-7",
            "1e+30",
            "0.1",
            "-123456789012345690000000",
            "-0.0012345678901234567",
            "-2.2250738585072014e-308",
        ] {
            assert_eq!(format_double(text.parse().unwrap()), text);
        }
    }
}
