//! Cancels jobs, runs them early, and sends dead letters back.

use forebay_engine::{JobId, JobState};

use super::options::{number_of, state, unknown};
use crate::command::prelude::*;

/// How many elements QREDRIVE looks at, unless `COUNT` says fewer. It bounds the time under the lock.
const REDRIVEN_MAX: u64 = 1000;

/// Malformed text is treated as the ID of a job that is gone.
fn ids(args: Args<'_>) -> impl Iterator<Item = JobId> {
    args.skip(2).iter().filter_map(JobId::parse)
}

pub(super) fn qcancel(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.queue_cancel(cx.db, &args[1], ids(args))?.into())
}

pub(super) fn qrelease(cx: &mut Context, args: Args) -> Outcome {
    if !args.is(2, "all") {
        return Ok(cx.txn.queue_release(cx.db, &args[1], ids(args))?.into());
    }
    match (args.len() == 4).then(|| state(args, 3).ok()).flatten() {
        Some(state @ (JobState::Leased | JobState::Delayed | JobState::Parked)) => {
            Ok(cx.txn.queue_release_all(cx.db, &args[1], state)?.into())
        }
        _ => Err(Failure::err("syntax error, ALL needs one of LEASED, DELAYED and PARKED")),
    }
}

pub(super) fn qredrive(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut start, mut count) = (args.options(3), 0, REDRIVEN_MAX);
    while let Some(word) = options.keyword() {
        match &*word {
            b"start" => start = number_of(args, &mut options, "START", 0..=u64::MAX)?,
            b"count" => count = number_of(args, &mut options, "COUNT", 1..=REDRIVEN_MAX)?,
            _ => return Err(unknown(&options)),
        }
    }
    Ok(cx.txn.queue_redrive(cx.db, &args[1], &args[2], start..start + count)?.into())
}
