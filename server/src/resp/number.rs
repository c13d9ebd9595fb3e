//! Numbers as Redis reads and writes them.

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
        let mantissa = text
            .bytes()
            .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        mantissa.into_iter().any(|byte| matches!(byte, b'1'..=b'9'))
    };
    let out_of_range = (value.is_infinite() || value == 0.0) && names_a_quantity();
    (!value.is_nan() && !out_of_range).then_some(value)
}

/// Reads a double as C's `strtod` does, which Redis uses for bounds and for SORT: no text is zero,
/// spaces may lead, and a number out of range is rounded.
pub fn parse_float_loosely(text: &[u8]) -> Option<f64> {
    if text.is_empty() {
        return Some(0.0);
    }
    let text = text.trim_ascii_start();
    let rounded = || str::from_utf8(text).ok()?.parse().ok();
    parse_float(text)
        .or_else(rounded)
        .filter(|value| !value.is_nan())
}

/// Writes the shortest text that reads back as `value`, with an exponent where Redis uses one.
pub fn format_double(value: f64) -> String {
    if value.is_nan() {
        return "nan".into();
    }
    if value.is_infinite() || value == 0.0 {
        return value.to_string();
    }
    if value.fract() == 0.0 && value.abs() <= (i64::MAX / 2) as f64 {
        return itoa::Buffer::new().format(value as i64).into();
    }
    let scientific = format!("{value:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let last_place = exponent - (digits - 1);
    if (-6..=7).contains(&last_place) || exponent.abs() < 4 {
        value.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_have_one_spelling() {
        assert_eq!(parse_integer(b"-9223372036854775808"), Some(i64::MIN));
        assert_eq!(parse_integer(b"9223372036854775807"), Some(i64::MAX));
        for text in [
            "",
            "-",
            "-0",
            "+1",
            "01",
            " 1",
            "1 ",
            "1.0",
            "9223372036854775808",
        ] {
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
            "0", "-0", "inf", "-inf", "3", "1.5", "0.000001", "1e-7", "1e+30", "0.1",
        ] {
            assert_eq!(format_double(text.parse().unwrap()), text);
        }
    }
}
