//! Reads numbers, words and times from arguments, with Redis's errors.

use std::borrow::Cow;
use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use forebay_engine::{Db, End};

use crate::resp::extended::Extended;
use crate::resp::number::{parse_float, parse_float_loosely, parse_integer};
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

/// How an argument gives a moment in time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds from now: EX.
    Seconds,
    /// Milliseconds from now: PX.
    Millis,
    /// Seconds from the Unix epoch: EXAT.
    UnixSeconds,
    /// Milliseconds from the Unix epoch: PXAT.
    UnixMillis,
}

impl TimeUnit {
    /// The unit that a lower-case option such as `ex` names.
    pub fn from_option(word: &[u8]) -> Option<TimeUnit> {
        match word {
            b"ex" => Some(TimeUnit::Seconds),
            b"px" => Some(TimeUnit::Millis),
            b"exat" => Some(TimeUnit::UnixSeconds),
            b"pxat" => Some(TimeUnit::UnixMillis),
            _ => None,
        }
    }

    /// Milliseconds per step, and the Unix time in milliseconds that steps count from.
    fn scale(self, now_ms: u64) -> (i64, i64) {
        match self {
            TimeUnit::Seconds => (1000, now_ms as i64),
            TimeUnit::Millis => (1, now_ms as i64),
            TimeUnit::UnixSeconds => (1000, 0),
            TimeUnit::UnixMillis => (1, 0),
        }
    }

    /// The Unix time in milliseconds that `amount` stands for, unless it overflows.
    pub fn to_unix_ms(self, amount: i64, now_ms: u64) -> Option<i64> {
        let (step, origin) = self.scale(now_ms);
        amount.checked_mul(step)?.checked_add(origin)
    }

    /// A deadline in this unit, to the nearest step.
    pub fn express(self, deadline_ms: u64, now_ms: u64) -> u64 {
        let (step, origin) = self.scale(now_ms);
        (deadline_ms.saturating_sub(origin as u64) + step as u64 / 2) / step as u64
    }
}

const NEGATIVE_TIMEOUT: Failure = Failure::line("ERR timeout is negative");

impl<'a> Args<'a> {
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

    /// A positive time to live or moment, as SET's, in Unix milliseconds. Argument 0 must be the
    /// command's name.
    pub fn deadline(self, index: usize, unit: TimeUnit, now_ms: u64) -> Result<u64, Failure> {
        let amount = Some(self.integer(index)?).filter(|&amount| amount > 0);
        let deadline = amount.and_then(|amount| unit.to_unix_ms(amount, now_ms));
        deadline.map(|deadline| deadline as u64).ok_or_else(|| self.invalid_expire_time())
    }

    /// The error for a time out of range. Argument 0 must be the command's name.
    pub fn invalid_expire_time(self) -> Failure {
        Failure::err(format_args!("invalid expire time in '{}' command", excerpt(&self.keyword(0))))
    }

    /// A timeout in seconds with a fraction; `None` for 0, which is for ever.
    pub fn timeout_seconds(self, index: usize, now_ms: u64) -> Result<Option<Duration>, Failure> {
        // Redis reads this one with the wider range of an 80-bit float.
        let text = self.at(index);
        let seconds = parse_float(text)
            .or_else(|| Extended::parse(text).and(parse_float_loosely(text)))
            .ok_or(Failure::line("ERR timeout is not a float or out of range"))?;
        timeout((seconds * 1000.0).ceil() as i64, now_ms)
    }

    /// A timeout in whole milliseconds; `None` for 0, which is for ever.
    pub fn timeout_millis(self, index: usize, now_ms: u64) -> Result<Option<Duration>, Failure> {
        let millis = self
            .integer(index)
            .or(Err(Failure::line("ERR timeout is not an integer or out of range")))?;
        timeout(millis, now_ms)
    }

    /// The options from `start` on.
    pub fn options(self, start: usize) -> Options<'a> {
        Options { args: self, next: start }
    }
}

fn timeout(millis: i64, now_ms: u64) -> Result<Option<Duration>, Failure> {
    millis.checked_add_unsigned(now_ms).ok_or(Failure::line("ERR timeout is out of range"))?;
    let millis = u64::try_from(millis).or(Err(NEGATIVE_TIMEOUT))?;
    Ok((millis > 0).then(|| Duration::from_millis(millis)))
}

/// Walks over options, some of which have values.
///
/// ```text
/// let mut options = args.options(2);
/// while let Some(word) = options.keyword() {
///     match &*word {
///         b"count" => count = args.integer(options.value()?)?,
///         _ => return Err(Failure::SYNTAX),
///     }
/// }
/// ```
pub struct Options<'a> {
    args: Args<'a>,
    next: usize,
}

impl<'a> Options<'a> {
    /// Takes the next option's name.
    pub fn keyword(&mut self) -> Option<Keyword> {
        self.value().ok().map(|index| self.args.keyword(index))
    }

    /// Takes the option's value and returns its index. A missing one is a syntax error.
    pub fn value(&mut self) -> Result<usize, Failure> {
        if self.next >= self.args.len() {
            return Err(Failure::SYNTAX);
        }
        self.next += 1;
        Ok(self.next - 1)
    }

    /// The arguments not yet taken.
    pub fn rest(&self) -> Args<'a> {
        self.args.skip(self.next)
    }

    /// The argument last taken, to quote in an error.
    pub fn last(&self) -> Cow<'a, str> {
        excerpt(self.args.at(self.next - 1))
    }
}

/// The arguments that LMPOP and its relatives share: `numkeys key [key ...] where [COUNT count]`.
pub struct MultiPop<'a, W> {
    /// The keys in the order to try them.
    pub keys: Args<'a>,
    /// Which end to take from.
    pub from: W,
    /// The most to take.
    pub count: u64,
}

impl<'a, W> MultiPop<'a, W> {
    /// `args` starts at `numkeys`.
    pub fn parse(
        args: Args<'a>,
        from: fn(Args<'a>, usize) -> Result<W, Failure>,
    ) -> Result<Self, Failure> {
        let keys = args.at_least(0, 1, "ERR numkeys should be greater than 0")? as usize;
        let mut options = args.options(keys + 1);
        let from = from(args, options.value()?)?;
        let mut count = None;
        while let Some(word) = options.keyword() {
            if &*word != b"count" || count.is_some() {
                return Err(Failure::SYNTAX);
            }
            count =
                Some(args.at_least(options.value()?, 1, "ERR count should be greater than 0")?);
        }
        Ok(MultiPop { keys: args.slice(1..keys + 1), from, count: count.unwrap_or(1) })
    }
}
