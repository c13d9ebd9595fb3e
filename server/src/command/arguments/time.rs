//! Deadlines and timeouts.

use std::time::Duration;

use super::excerpt;
use crate::resp::extended::Extended;
use crate::resp::number::{parse_float, parse_float_loosely};
use crate::resp::{Args, Failure};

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

impl Args<'_> {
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
        let millis = self.integer_or(index, "ERR timeout is not an integer or out of range")?;
        timeout(millis, now_ms)
    }
}

fn timeout(millis: i64, now_ms: u64) -> Result<Option<Duration>, Failure> {
    millis.checked_add_unsigned(now_ms).ok_or(Failure::line("ERR timeout is out of range"))?;
    let millis = u64::try_from(millis).or(Err(Failure::line("ERR timeout is negative")))?;
    Ok((millis > 0).then(|| Duration::from_millis(millis)))
}
