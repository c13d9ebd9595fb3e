//! Leases, delays and bounds on plain lists. These commands are forebay's own.

use std::time::Duration;

use bytes::Bytes;
use forebay_engine::batch::Interest;
use forebay_engine::{Claim, Push, Receipt};

use crate::command::blocking;
use crate::command::prelude::*;
use crate::resp::Block;

/// A century. Longer times are mistakes, such as a moment given for a duration in the wrong unit.
const MILLIS_MAX: u64 = 100 * 366 * 24 * 3600 * 1000;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "queue", title: "Leases", commands: &[
    Command::write("qclaim", -6, Keys::Counted(1), qclaim).with(Flags::BLOCKING)
        .doc("numkeys key [key ...] LEFT|RIGHT LEASE ms [COUNT count] [BLOCK ms]", "Leases jobs from the first list that has any."),
    Command::write("qack", -3, Keys::FIRST, qack).fast()
        .doc("key receipt [receipt ...]", "Finishes leased jobs and returns how many."),
    Command::write("qnack", -3, Keys::FIRST, qnack).fast()
        .doc("key receipt [DELAY ms]", "Gives a leased job back, now or later."),
    Command::write("qextend", 4, Keys::FIRST, qextend).fast()
        .doc("key receipt ms", "Makes a lease end that long from now."),
    Command::grow("qpush", -5, Keys::FIRST, qpush).with(Flags::BLOCKING)
        .doc("key LEFT|RIGHT [DELAY ms] [ID id] [BLOCK ms] ELEMENTS element [element ...]", "A push that can be delayed, is safe to repeat and can wait for room."),
    Command::grow("qconfig", -2, Keys::Found(qconfig_keys), qconfig)
        .doc("key [MAXLEN count] [MAXBYTES bytes] [ATTEMPTS count] [DEADLETTER key] [BACKOFF ms]", "Changes the policy of a queue."),
    Command::read("qinfo", 2, Keys::FIRST, qinfo).fast()
        .doc("key", "Returns the counts, sizes and policy of a queue."),
    Command::write("qpurge", 2, Keys::FIRST, |cx, args| Ok(cx.txn.queue_purge(cx.db, &args[1])?.into()))
        .doc("key", "Drops the leased, delayed and parked jobs of a queue and returns how many."),
]};

/// A number of milliseconds, from `least` on, for the option called `name`.
fn millis(args: Args, index: usize, name: &str, least: u64) -> Result<u64, Failure> {
    let millis = u64::try_from(args.integer(index)?).ok();
    millis.filter(|millis| (least..=MILLIS_MAX).contains(millis)).ok_or_else(|| {
        Failure::err(format_args!("{name} must be from {least} to {MILLIS_MAX} milliseconds"))
    })
}

fn qclaim(cx: &mut Context, args: Args) -> Outcome {
    let key_count = args.at_least(1, 1, "ERR numkeys should be greater than 0")? as usize;
    let mut options = args.options(key_count + 2);
    let end = args.end(options.value()?)?;
    let (mut lease_ms, mut count, mut block) = (None, 1, None);
    while let Some(word) = options.keyword() {
        let value = options.value()?;
        match &*word {
            b"lease" => lease_ms = Some(millis(args, value, "LEASE", 1)?),
            b"count" => count = args.at_least(value, 1, "ERR count should be greater than 0")?,
            b"block" => block = Some(args.timeout_millis(value, cx.txn.now_ms())?),
            _ => return Err(Failure::SYNTAX),
        }
    }
    let lease_ms = lease_ms.ok_or(Failure::line("ERR syntax error, QCLAIM needs LEASE"))?;
    let claim = move |txn: &mut Txn, db: Db, key: &[u8]| {
        let claims = txn.queue_claim_as::<Payload>(db, key, end, count, lease_ms)?;
        let key = Bytes::copy_from_slice(key);
        let reply = move |Claim { receipt, job, attempt }: Claim<Payload>| {
            Reply::array([
                key.clone().into(),
                receipt.to_string().into(),
                job.into(),
                Reply::Integer(attempt.into()),
            ])
        };
        Ok((!claims.is_empty()).then(|| Reply::each(claims, reply)))
    };
    let keys = args.slice(2..key_count + 2);
    match block {
        Some(timeout) => blocking::first_or_wait(cx, keys, Kind::List, timeout, claim),
        None => Ok(blocking::first(cx.txn, cx.db, keys.iter(), claim)?.unwrap_or(Reply::NilArray)),
    }
}

/// Runs `act` on a receipt. Malformed text is treated as a receipt whose lease has run out.
fn with_receipt(
    text: &[u8],
    act: impl FnOnce(Receipt) -> Result<bool, Error>,
) -> Result<u64, Error> {
    Receipt::parse(text).map_or(Ok(false), act).map(u64::from)
}

fn qack(cx: &mut Context, args: Args) -> Outcome {
    let receipts = args.skip(2).iter().filter_map(Receipt::parse);
    Ok(cx.txn.queue_ack_all(cx.db, &args[1], receipts)?.into())
}

fn qnack(cx: &mut Context, args: Args) -> Outcome {
    let delay_ms = match args.len() {
        3 => None,
        5 if args.is(3, "delay") => Some(millis(args, 4, "DELAY", 0)?),
        _ => return Err(Failure::SYNTAX),
    };
    Ok(with_receipt(&args[2], |receipt| cx.txn.queue_nack(cx.db, &args[1], receipt, delay_ms))?
        .into())
}

fn qextend(cx: &mut Context, args: Args) -> Outcome {
    let lease_ms = millis(args, 3, "the lease", 1)?;
    Ok(with_receipt(&args[2], |receipt| cx.txn.queue_extend(cx.db, &args[1], receipt, lease_ms))?
        .into())
}

fn qpush(cx: &mut Context, args: Args) -> Outcome {
    let mut push = Push { end: args.end(2)?, delay_ms: 0, id: None };
    let (mut options, mut block) = (args.options(3), None);
    let elements = loop {
        match &*options.keyword().ok_or(Failure::SYNTAX)? {
            b"delay" => push.delay_ms = millis(args, options.value()?, "DELAY", 0)?,
            b"id" => push.id = Some(args.at(options.value()?)),
            b"block" => block = Some(args.timeout_millis(options.value()?, cx.txn.now_ms())?),
            b"elements" if !options.rest().is_empty() => break options.rest(),
            _ => return Err(Failure::SYNTAX),
        }
    };
    let db = cx.db;
    match (cx.txn.nested(|txn| txn.queue_push(db, &args[1], push, elements.values())), block) {
        (Err(full @ Error::QueueFull { .. }), Some(timeout)) => {
            wait_for_room(cx, args.bytes(1), push, elements, timeout, full)
        }
        (added, _) => Ok(added_count(added?, elements.len())),
    }
}

fn added_count(added: bool, count: usize) -> Reply {
    if added { count } else { 0 }.into()
}

fn wait_for_room(
    cx: &mut Context,
    key: Bytes,
    push: Push,
    elements: Args,
    timeout: Option<Duration>,
    full: Error,
) -> Outcome {
    let elements: Vec<Bytes> = (0..elements.len()).map(|index| elements.bytes(index)).collect();
    let bytes: u64 = elements.iter().map(|element| element.len() as u64).sum();
    let policy = cx.txn.queue_policy(cx.db, &key)?;
    // A push that even an empty queue would refuse can never fit, so it does not wait.
    if (1..elements.len() as u64).contains(&policy.len_max)
        || (1..bytes).contains(&policy.bytes_max)
    {
        return Err(full.into());
    }
    let (db, end, id) = (cx.db, push.end, push.id.map(Bytes::copy_from_slice));
    let serve = move |txn: &mut Txn, key: &[u8]| {
        let push = Push { end, delay_ms: 0, id: id.as_deref() };
        match txn.queue_push(db, key, push, &elements) {
            Err(Error::QueueFull { .. }) => Ok(None),
            added => Ok(Some(added_count(added?, elements.len()))),
        }
    };
    let on_timeout = Failure::from(full).into();
    Ok(Reply::Block(Box::new(Block {
        keys: vec![key],
        interest: Interest::AnyChange,
        timeout,
        on_timeout,
        serve: Box::new(serve),
    })))
}

/// The queue and its dead-letter key, since whoever names that has jobs pushed to it.
fn qconfig_keys(args: Args) -> Vec<usize> {
    let is_key = |&at: &usize| args.is(at - 1, "deadletter") && !args[at].is_empty();
    [1].into_iter().chain((3..args.len()).step_by(2).filter(is_key)).collect()
}

fn qconfig(cx: &mut Context, args: Args) -> Outcome {
    let (mut policy, mut options) = (cx.txn.queue_policy(cx.db, &args[1])?, args.options(2));
    while let Some(word) = options.keyword() {
        let value = options.value()?;
        match &*word {
            b"maxlen" => policy.len_max = args.count(value)?,
            b"maxbytes" => policy.bytes_max = args.count(value)?,
            b"attempts" => policy.attempts_max = args.count(value)?,
            b"backoff" => policy.backoff_ms = millis(args, value, "BACKOFF", 0)?,
            b"deadletter" => {
                policy.dead_letter = Some(args.bytes(value)).filter(|key| !key.is_empty())
            }
            _ => return Err(Failure::SYNTAX),
        }
    }
    cx.txn.queue_configure(cx.db, &args[1], &policy)?;
    Ok(Reply::OK)
}

fn qinfo(cx: &mut Context, args: Args) -> Outcome {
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
    let numbers = numbers.into_iter().map(|(name, number)| (name, Reply::from(number)));
    Ok(Reply::map(numbers.chain([("deadletter", info.policy.dead_letter.into())])))
}
