//! The options of SET and its relatives.

use super::Comparison;
use crate::command::prelude::*;

/// The options that a command takes beside those for expiry.
type Allowed = &'static [&'static str];

pub const SET: Allowed = &["nx", "xx", "get", "keepttl", "ifeq", "ifne", "ifdeq", "ifdne"];
pub const MSETEX: Allowed = &["nx", "xx", "keepttl"];
pub const GETEX: Allowed = &["persist"];

#[derive(Default)]
pub struct SetOptions {
    /// NX or XX.
    pub must_exist: Option<bool>,
    /// The test and the index of its operand.
    pub comparison: Option<(Comparison, usize)>,
    /// The unit and the index of the amount.
    expiry: Option<(TimeUnit, usize)>,
    pub keeps_ttl: bool,
    persists: bool,
    pub returns_old: bool,
}

impl SetOptions {
    /// An option may be repeated, but not combined with one of its alternatives.
    pub fn parse(args: Args, start: usize, allowed: Allowed) -> Result<SetOptions, Failure> {
        let mut set = SetOptions::default();
        let mut options = args.options(start);
        while let Some(word) = options.keyword() {
            let conflicts = if let Some(unit) = TimeUnit::from_option(&word) {
                let earlier = set.expiry.replace((unit, options.value()?));
                earlier.is_some_and(|(earlier, _)| earlier != unit)
            } else if !allowed.iter().any(|name| name.as_bytes() == &*word) {
                true
            } else if let Some(test) = Comparison::from_option(&word) {
                let earlier = set.comparison.replace((test, options.value()?));
                set.must_exist.is_some() || earlier.is_some_and(|(earlier, _)| earlier != test)
            } else if let b"nx" | b"xx" = &*word {
                let must_exist = &*word == b"xx";
                set.must_exist.replace(must_exist) == Some(!must_exist)
            } else {
                set.returns_old |= &*word == b"get";
                set.keeps_ttl |= &*word == b"keepttl";
                set.persists |= &*word == b"persist";
                false
            };
            if conflicts || (set.keeps_ttl || set.persists) && set.expiry.is_some() {
                return Err(Failure::SYNTAX);
            }
        }
        Ok(set)
    }

    /// The moment that the options name, in Unix milliseconds.
    pub fn deadline(&self, args: Args, now_ms: u64) -> Result<Option<u64>, Failure> {
        let deadline = self.expiry.map(|(unit, at)| args.deadline(at, unit, now_ms));
        deadline.transpose()
    }
}
