//! The named options that follow a command's fixed arguments.

use std::borrow::Cow;

use super::{Keyword, excerpt};
use crate::resp::{Args, Failure};

impl<'a> Args<'a> {
    /// The options from `start` on.
    pub fn options(self, start: usize) -> Options<'a> {
        Options { args: self, next: start }
    }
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
