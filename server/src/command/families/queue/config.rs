//! The rules of a queue, and its counts.

use forebay_engine::{Controls, Rate};

use super::options::{MILLIS_MAX, millis, number_of, unknown};
use crate::command::prelude::*;

/// The queue and its dead-letter key, since whoever names that has jobs pushed to it. The values of all
/// other options are numbers.
pub(super) fn keys(args: Args) -> Vec<usize> {
    let (mut keys, mut options) = (vec![1], args.options(2));
    while let Some(word) = options.keyword() {
        if &*word == b"deadletter" {
            keys.extend(options.value().ok().filter(|&at| !args[at].is_empty()));
        }
    }
    keys
}

pub(super) fn qconfig(cx: &mut Context, args: Args) -> Outcome {
    let (mut policy, mut options) = (cx.txn.queue_policy(cx.db, &args[1])?, args.options(2));
    let mut controls = cx.txn.queue_controls(cx.db, &args[1])?;
    while let Some(word) = options.keyword() {
        if set_control(&mut controls, &word, args, &mut options)? {
            continue;
        }
        match &*word {
            b"maxlen" => policy.len_max = args.count(options.value()?)?,
            b"maxbytes" => policy.bytes_max = args.count(options.value()?)?,
            b"attempts" => policy.attempts_max = args.count(options.value()?)?,
            b"backoff" => policy.backoff_ms = millis(args, options.value()?, "BACKOFF", 0)?,
            b"deadletter" => {
                policy.dead_letter =
                    Some(args.bytes(options.value()?)).filter(|key| !key.is_empty())
            }
            _ => return Err(unknown(&options)),
        }
    }
    cx.txn.queue_control(cx.db, &args[1], &controls)?;
    cx.txn.queue_configure(cx.db, &args[1], &policy)?;
    Ok(Reply::OK)
}

/// Reads an option if it is one of the controls, and says whether it was.
fn set_control(
    controls: &mut Controls,
    word: &[u8],
    args: Args,
    options: &mut Options,
) -> Result<bool, Failure> {
    let mut number = |name, most| number_of(args, options, name, 0..=most);
    match word {
        b"maxbackoff" => controls.backoff_max_ms = number("MAXBACKOFF", MILLIS_MAX)?,
        b"concurrency" => controls.leases_max = number("CONCURRENCY", u64::MAX)?,
        b"dedupe" => controls.dedupe_ms = number("DEDUPE", MILLIS_MAX)?,
        b"maxheld" => controls.held_max = number("MAXHELD", u64::MAX)?,
        b"rate" => {
            let claims = number("RATE", u64::MAX)?;
            let periods = u64::from(claims > 0)..=MILLIS_MAX;
            controls.rate =
                Rate::new(claims, number_of(args, options, "the period of RATE", periods)?);
        }
        _ => return Ok(false),
    }
    Ok(true)
}

pub(super) fn set_paused(cx: &mut Context, args: Args, is_paused: bool) -> Outcome {
    let mut controls = cx.txn.queue_controls(cx.db, &args[1])?;
    controls.is_paused = is_paused;
    cx.txn.queue_control(cx.db, &args[1], &controls)?;
    Ok(Reply::OK)
}

pub(super) fn qinfo(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut is_full) = (args.options(2), false);
    while let Some(word) = options.keyword() {
        match &*word {
            b"full" => is_full = true,
            _ => return Err(unknown(&options)),
        }
    }
    let info = cx.txn.queue_info(cx.db, &args[1])?;
    let numbers = [
        ("ready", info.ready),
        ("leased", info.leased),
        ("delayed", info.delayed),
        ("parked", info.parked),
        ("bytes", info.bytes),
        ("held-bytes", info.held_bytes),
        ("offloaded-bytes", info.offloaded_bytes),
        ("resident-bytes", info.resident_bytes),
        ("oldest-age-ms", info.oldest_age_ms),
        ("waiters", info.waiters as u64),
        ("pushed", info.pushed),
        ("popped", info.popped),
        ("maxlen", info.policy.len_max),
        ("maxbytes", info.policy.bytes_max),
        ("attempts", info.policy.attempts_max),
        ("backoff", info.policy.backoff_ms),
    ];
    let more = is_full.then(|| full_info(cx, &args[1])).transpose()?;
    let field = |(name, number): (&'static str, u64)| (name, Reply::from(number));
    let fields =
        numbers.into_iter().map(field).chain([("deadletter", info.policy.dead_letter.into())]);
    Ok(Reply::map(fields.chain(more.into_iter().flatten().map(field))))
}

/// The fields that only `FULL` asks for, since a client may read the others by their positions.
fn full_info(cx: &mut Context, key: &[u8]) -> Result<[(&'static str, u64); 8], Error> {
    let controls = cx.txn.queue_controls(cx.db, key)?;
    Ok([
        ("waiting", cx.txn.queue_waiting_len(cx.db, key)?),
        ("paused", controls.is_paused.into()),
        ("maxbackoff", controls.backoff_max_ms),
        ("concurrency", controls.leases_max),
        ("rate", controls.rate.map_or(0, |rate| rate.claims)),
        ("rate-ms", controls.rate.map_or(0, |rate| rate.period_ms)),
        ("dedupe", controls.dedupe_ms),
        ("maxheld", controls.held_max),
    ])
}
