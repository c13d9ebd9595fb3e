//! Reads the values of options, with errors that name them.

use std::ops::RangeInclusive;

use forebay_engine::JobState;

use crate::command::arguments::excerpt;
use crate::command::prelude::*;

/// A century. Longer times are mistakes, such as a moment given for a duration in the wrong unit.
pub(super) const MILLIS_MAX: u64 = 100 * 366 * 24 * 3600 * 1000;

/// A number of milliseconds, from `least` on, for the option called `name`.
pub(super) fn millis(args: Args, index: usize, name: &str, least: u64) -> Result<u64, Failure> {
    let millis = u64::try_from(args.integer(index)?).ok();
    millis.filter(|millis| (least..=MILLIS_MAX).contains(millis)).ok_or_else(|| {
        Failure::err(format_args!("{name} must be from {least} to {MILLIS_MAX} milliseconds"))
    })
}

/// Takes the value of the option called `name`, and returns its index.
pub(super) fn value_of(options: &mut Options, name: &str) -> Result<usize, Failure> {
    options.value().map_err(|_| Failure::err(format_args!("syntax error, {name} needs a value")))
}

/// Takes the value of the option called `name`, which must be a number in a range.
pub(super) fn number_of(
    args: Args,
    options: &mut Options,
    name: &str,
    range: RangeInclusive<u64>,
) -> Result<u64, Failure> {
    let number = args.count(value_of(options, name)?).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| match range.into_inner() {
        (least, u64::MAX) => Failure::err(format_args!("{name} must be a number from {least} on")),
        (least, most) => {
            Failure::err(format_args!("{name} must be a number from {least} to {most}"))
        }
    })
}

/// The error for the option that was taken last.
pub(super) fn unknown(options: &Options) -> Failure {
    Failure::err(format_args!("syntax error, unknown option '{}'", options.last()))
}

pub(super) fn state(args: Args, index: usize) -> Result<JobState, Failure> {
    JobState::ALL.into_iter().find(|state| args.is(index, state.name())).ok_or_else(|| {
        Failure::err(format_args!(
            "syntax error, '{}' is not READY, LEASED, DELAYED, PARKED or WAITING",
            excerpt(&args[index])
        ))
    })
}
