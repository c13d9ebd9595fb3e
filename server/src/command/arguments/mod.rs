//! Reads numbers and words from arguments, with Redis's errors.

mod options;
mod time;

use std::borrow::Cow;
use std::ops::{Deref, RangeInclusive};

use forebay_engine::{Db, End};

pub use options::{MultiPop, Options};
pub use time::TimeUnit;

use crate::resp::number::{parse_float, parse_integer};
use crate::resp::{Args, Failure};

/// An argument in lower case, to match against words: `match &*args.keyword(1) { b"left" => .. }`.
/// One that is too long to be any word is empty.
pub struct Keyword {
    bytes: [u8; 32],
    len: usize,
}

impl Keyword {
    /// Lowers `word` without allocating.
    #[inline]
    pub fn new(word: &[u8]) -> Keyword {
        let mut bytes = [0; 32];
        let len = if word.len() <= bytes.len() { word.len() } else { 0 };
        bytes[..len].copy_from_slice(&word[..len]);
        bytes.make_ascii_lowercase();
        Keyword { bytes, len }
    }
}

impl Deref for Keyword {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The start of an argument, to quote in an error.
pub fn excerpt(argument: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&argument[..argument.len().min(128)])
}

impl Args<'_> {
    /// An argument in lower case.
    pub fn keyword(self, index: usize) -> Keyword {
        Keyword::new(self.at(index))
    }

    /// Whether an argument is `word`, in any case.
    pub fn is(self, index: usize, word: &str) -> bool {
        self.get(index).is_some_and(|argument| argument.eq_ignore_ascii_case(word.as_bytes()))
    }

    /// A 64-bit integer.
    pub fn integer(self, index: usize) -> Result<i64, Failure> {
        parse_integer(self.at(index)).ok_or(Failure::NOT_INTEGER)
    }

    /// A 64-bit integer. Anything else gets the error line `otherwise`.
    pub fn integer_or(self, index: usize, otherwise: &'static str) -> Result<i64, Failure> {
        parse_integer(self.at(index)).ok_or(Failure::line(otherwise))
    }

    /// An integer for which anything negative counts as 0.
    pub fn clamped(self, index: usize) -> Result<u64, Failure> {
        Ok(self.integer(index)?.try_into().unwrap_or(0))
    }

    /// The error for a subcommand with arguments that it does not take.
    pub fn subcommand_syntax(self) -> Failure {
        let (container, name) = (excerpt(&self[0]).to_uppercase(), excerpt(&self[1]));
        Failure::err(format_args!(
            "unknown subcommand or wrong number of arguments for '{name}'. Try {container} HELP."
        ))
    }

    /// An integer in a range, which the error names.
    pub fn integer_in(self, index: usize, range: RangeInclusive<i64>) -> Result<i64, Failure> {
        Some(self.integer(index)?).filter(|value| range.contains(value)).ok_or_else(|| {
            Failure::err(format_args!(
                "value is out of range, value must between {} and {}",
                range.start(),
                range.end()
            ))
        })
    }

    /// An integer of at least `least`. Anything else gets the error line `otherwise`.
    pub fn at_least(
        self,
        index: usize,
        least: u64,
        otherwise: &'static str,
    ) -> Result<u64, Failure> {
        let value = parse_integer(self.at(index)).and_then(|value| u64::try_from(value).ok());
        value.filter(|&value| value >= least).ok_or(Failure::line(otherwise))
    }

    /// A count that may be 0, as LPOP's.
    pub fn count(self, index: usize) -> Result<u64, Failure> {
        self.at_least(index, 0, "ERR value is out of range, must be positive")
    }

    /// A double other than NaN.
    pub fn float(self, index: usize) -> Result<f64, Failure> {
        parse_float(self.at(index)).ok_or(Failure::NOT_FLOAT)
    }

    /// LEFT or RIGHT.
    pub fn end(self, index: usize) -> Result<End, Failure> {
        match &*self.keyword(index) {
            b"left" => Ok(End::Left),
            b"right" => Ok(End::Right),
            _ => Err(Failure::SYNTAX),
        }
    }

    /// The index of a database.
    pub fn db(self, index: usize) -> Result<Db, Failure> {
        let number = self.integer_in(index, i32::MIN.into()..=i32::MAX.into())?;
        number
            .try_into()
            .ok()
            .and_then(Db::new)
            .ok_or(Failure::line("ERR DB index is out of range"))
    }

    /// The cursor of a command of the SCAN family.
    pub fn cursor(self, index: usize) -> Result<u64, Failure> {
        let text = str::from_utf8(self.at(index)).ok();
        text.and_then(|text| text.trim_start().parse().ok())
            .ok_or(Failure::line("ERR invalid cursor"))
    }
}
