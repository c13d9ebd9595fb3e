//! Cancels jobs, runs them early, and sends dead letters back.

use forebay_engine::{JobId, JobState};

use super::options::{number_of, state, unknown};
use super::steps;
use crate::command::prelude::*;

/// How many elements QREDRIVE looks at, unless `COUNT` says fewer. It bounds the time under the lock.
const REDRIVEN_MAX: u64 = 1000;
/// Fewer than a step of `ALL` takes, since each may need a read of its own.
const IDS_PER_STEP: usize = 256;

pub(super) fn qcancel(cx: &mut Context, args: Args) -> Outcome {
    for_ids(cx, args, |txn, db, key, ids| txn.queue_cancel(db, key, ids.iter().cloned()))
}

pub(super) fn qrelease(cx: &mut Context, args: Args) -> Outcome {
    if !args.is(2, "all") {
        return for_ids(cx, args, |txn, db, key, ids| {
            txn.queue_release(db, key, ids.iter().cloned())
        });
    }
    match (args.len() == 4).then(|| state(args, 3).ok()).flatten() {
        Some(state @ (JobState::Leased | JobState::Delayed | JobState::Parked)) => {
            release_all(cx, args, state)
        }
        _ => Err(Failure::err("syntax error, ALL needs one of LEASED, DELAYED and PARKED")),
    }
}

fn release_all(cx: &mut Context, args: Args, state: JobState) -> Outcome {
    match cx.txn.queue_plan_release(cx.db, &args[1], state)? {
        Some(release) if steps::are_needed(cx, release.jobs_left()) => {
            steps::defer(cx, args, release, |txn, db, key, it| txn.queue_release_some(db, key, it))
        }
        _ => Ok(cx.txn.queue_release_all(cx.db, &args[1], state)?.into()),
    }
}

/// Has `act` count the jobs that the command names. Malformed text is treated as the ID of a job
/// that is gone.
fn for_ids(
    cx: &mut Context,
    args: Args,
    act: impl Fn(&mut Txn, Db, &[u8], &[JobId]) -> Result<u64, Error> + Send + Sync + 'static,
) -> Outcome {
    let texts = args.skip(2);
    cx.txn.announce_memory(texts.iter().map(|text| size_of::<JobId>() + text.len()).sum())?;
    let mut ids = Vec::with_capacity(texts.len());
    ids.extend(texts.iter().filter_map(JobId::parse));
    if !steps::are_needed(cx, ids.len() as u64) {
        return Ok(act(cx.txn, cx.db, &args[1], &ids)?.into());
    }
    steps::defer(cx, args, 0, move |txn, db, key, &start| {
        let end = ids.len().min(start + IDS_PER_STEP);
        Ok((act(txn, db, key, &ids[start..end])?, (end < ids.len()).then_some(end)))
    })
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
