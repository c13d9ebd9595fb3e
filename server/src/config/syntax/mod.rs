//! How the value of a setting is read and shown. Errors are worded as Redis words them.

mod endpoint;

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::PathBuf;

pub use endpoint::Endpoint;
pub(super) use endpoint::{Endpoints, HostAndPort, OptionalEndpoint, OptionalWord, Word};

/// The placeholder of a value that has several words.
pub(super) const WORDS: &str = "WORDS";

/// The text form of settings of type `T`.
pub(super) trait Syntax<T> {
    /// A word that stands for the value in help texts.
    const PLACEHOLDER: &'static str;

    fn parse(&self, text: &str) -> Result<T, String>;

    fn show(&self, value: &T) -> String;
}

fn within<T: PartialOrd + Display>(value: i128, range: &RangeInclusive<T>) -> Result<T, String>
where
    i128: TryInto<T>,
{
    let value = value.try_into().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| {
        format!("argument must be between {} and {} inclusive", range.start(), range.end())
    })
}

/// A whole number in a range.
pub(super) struct Integer<T>(pub RangeInclusive<T>);

impl<T: PartialOrd + Display + TryFrom<i128>> Syntax<T> for Integer<T> {
    const PLACEHOLDER: &'static str = "N";

    fn parse(&self, text: &str) -> Result<T, String> {
        within(text.parse().or(Err("argument couldn't be parsed into an integer"))?, &self.0)
    }

    fn show(&self, value: &T) -> String {
        value.to_string()
    }
}

/// A number of bytes in a range: `1k` is 1000 and `1kb` is 1024.
pub(super) struct Size(pub RangeInclusive<u64>);

fn parse_size(text: &str) -> Result<u64, &'static str> {
    const INVALID: &str = "argument must be a memory value";
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor: u64 = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" => 1_000,
        "kb" => 1 << 10,
        "m" => 1_000_000,
        "mb" => 1 << 20,
        "g" => 1_000_000_000,
        "gb" => 1 << 30,
        "t" => 1_000_000_000_000,
        "tb" => 1 << 40,
        _ => return Err(INVALID),
    };
    digits.parse().ok().and_then(|count| factor.checked_mul(count)).ok_or(INVALID)
}

impl Syntax<u64> for Size {
    const PLACEHOLDER: &'static str = "SIZE";

    fn parse(&self, text: &str) -> Result<u64, String> {
        within(parse_size(text)?.into(), &self.0)
    }

    fn show(&self, value: &u64) -> String {
        value.to_string()
    }
}

/// A [`Size`], or 0 for none.
pub(super) struct SizeOrZero(pub Size);

impl Syntax<Option<u64>> for SizeOrZero {
    const PLACEHOLDER: &'static str = Size::PLACEHOLDER;

    fn parse(&self, text: &str) -> Result<Option<u64>, String> {
        (parse_size(text)? > 0).then(|| self.0.parse(text)).transpose()
    }

    fn show(&self, value: &Option<u64>) -> String {
        value.unwrap_or(0).to_string()
    }
}

/// One of a few words.
pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Syntax<T> for Choice<T> {
    const PLACEHOLDER: &'static str = "WORD";

    fn parse(&self, text: &str) -> Result<T, String> {
        let found = self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
            format!("argument(s) must be one of the following: {}", words.join(", "))
        })
    }

    fn show(&self, value: &T) -> String {
        self.0.iter().find(|(_, known)| known == value).map_or("", |(word, _)| word).into()
    }
}

/// `yes` or `no`.
pub(super) struct YesNo;

impl YesNo {
    const CHOICE: Choice<bool> = Choice(&[("yes", true), ("no", false)]);
}

impl Syntax<bool> for YesNo {
    const PLACEHOLDER: &'static str = "yes|no";

    fn parse(&self, text: &str) -> Result<bool, String> {
        Self::CHOICE.parse(text).or(Err("argument must be 'yes' or 'no'".into()))
    }

    fn show(&self, value: &bool) -> String {
        Self::CHOICE.show(value)
    }
}

/// File permissions in octal.
pub(super) struct Mode;

impl Syntax<u32> for Mode {
    const PLACEHOLDER: &'static str = "OCTAL";

    fn parse(&self, text: &str) -> Result<u32, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777);
        mode.ok_or_else(|| "argument must be an octal number between 0 and 777".into())
    }

    fn show(&self, value: &u32) -> String {
        format!("{value:o}")
    }
}

/// A path; empty for none.
pub(super) struct Path;

impl Syntax<Option<PathBuf>> for Path {
    const PLACEHOLDER: &'static str = "PATH";

    fn parse(&self, text: &str) -> Result<Option<PathBuf>, String> {
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn show(&self, value: &Option<PathBuf>) -> String {
        value.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    }
}

/// A path that must be given.
pub(super) struct Directory;

impl Syntax<PathBuf> for Directory {
    const PLACEHOLDER: &'static str = "DIR";

    fn parse(&self, text: &str) -> Result<PathBuf, String> {
        Path.parse(text)?.ok_or_else(|| "argument must name a directory".into())
    }

    fn show(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }
}

/// Text that is never shown; empty for none.
pub(super) struct Secret;

impl Syntax<Option<String>> for Secret {
    const PLACEHOLDER: &'static str = "SECRET";

    fn parse(&self, text: &str) -> Result<Option<String>, String> {
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn show(&self, value: &Option<String>) -> String {
        if value.is_some() { "(redacted)" } else { "" }.into()
    }
}

/// An address to listen on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BindAddress {
    /// The interface's address.
    pub ip: IpAddr,
    /// Whether to go on without it if this machine does not have it.
    pub optional: bool,
}

/// Addresses with spaces between them: `*` is all of IPv4, `::*` all of IPv6, and a leading `-`
/// makes one optional.
pub(super) struct Addresses;

impl Syntax<Vec<BindAddress>> for Addresses {
    const PLACEHOLDER: &'static str = "ADDRESS";

    fn parse(&self, text: &str) -> Result<Vec<BindAddress>, String> {
        let parse = |word: &str| {
            let ip = match word.strip_prefix('-').unwrap_or(word) {
                "*" => Ipv4Addr::UNSPECIFIED.into(),
                "::*" => Ipv6Addr::UNSPECIFIED.into(),
                "localhost" => Ipv4Addr::LOCALHOST.into(),
                other => other.parse().map_err(|_| format!("{other:?} is not an IP address"))?,
            };
            Ok(BindAddress { ip, optional: word.starts_with('-') })
        };
        text.split_whitespace().map(parse).collect()
    }

    fn show(&self, value: &Vec<BindAddress>) -> String {
        let show = |address: &BindAddress| {
            format!("{}{}", if address.optional { "-" } else { "" }, address.ip)
        };
        value.iter().map(show).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_redis_reads_them() {
        for (text, bytes) in
            [("7", 7), ("1k", 1000), ("1KB", 1024), ("2m", 2_000_000), ("1Gb", 1 << 30)]
        {
            assert_eq!(parse_size(text), Ok(bytes));
        }
        for text in ["", "mb", "-1", "1.5gb", "1 mb", "1mib", "99999999999999gb"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_value_out_of_range_names_the_range() {
        let expected = "argument must be between 0 and 65535 inclusive";
        assert_eq!(Integer(0..=u16::MAX).parse("65536"), Err(expected.into()));
    }

    #[test]
    fn addresses_take_the_forms_of_redis_conf() {
        let addresses = Addresses.parse("* -::* localhost").unwrap();
        assert_eq!(Addresses.show(&addresses), "0.0.0.0 -:: 127.0.0.1");
    }
}
