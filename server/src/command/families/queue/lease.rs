//! What a worker sends: claims, and the ends of their leases.

use bytes::Bytes;
use forebay_engine::batch::Interest;
use forebay_engine::{Claim, Lease, Receipt};

use super::options::{millis, unknown, value_of};
use crate::command::blocking;
use crate::command::prelude::*;
use crate::state::Label;

pub(super) fn qclaim(cx: &mut Context, args: Args) -> Outcome {
    let key_count = args.at_least(1, 1, "ERR numkeys should be greater than 0")? as usize;
    let mut options = args.options(key_count + 2);
    let end = args.end(options.value()?)?;
    let (mut lease_ms, mut count, mut block) = (None, 1, None);
    while let Some(word) = options.keyword() {
        match &*word {
            b"lease" => lease_ms = Some(millis(args, options.value()?, "LEASE", 1)?),
            b"count" => {
                count = args.at_least(options.value()?, 1, "ERR count should be greater than 0")?
            }
            b"block" => block = Some(args.timeout_millis(options.value()?, cx.txn.now_ms())?),
            _ => return Err(unknown(&options)),
        }
    }
    let lease_ms = lease_ms.ok_or(Failure::line("ERR syntax error, QCLAIM needs LEASE"))?;
    let name = cx.caller.client.label(Label::Name);
    let claim = move |txn: &mut Txn, db: Db, key: &[u8]| {
        let holder = Some(&name[..]).filter(|name| !name.is_empty());
        let claims =
            txn.queue_claim_with::<Payload>(db, key, Lease { end, count, lease_ms, holder })?;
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
        Some(timeout) => blocking::first_or_wait(cx, keys, Interest::Claim, timeout, claim),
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

pub(super) fn qack(cx: &mut Context, args: Args) -> Outcome {
    let receipts = args.skip(2).iter().filter_map(Receipt::parse);
    Ok(cx.txn.queue_ack_all(cx.db, &args[1], receipts)?.into())
}

pub(super) fn qnack(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut delay_ms, mut reason) = (args.options(3), None, None);
    while let Some(word) = options.keyword() {
        match &*word {
            b"delay" if delay_ms.is_none() => {
                delay_ms = Some(millis(args, options.value()?, "DELAY", 0)?)
            }
            b"delay" => return Err(Failure::SYNTAX),
            b"reason" => reason = Some(args.at(value_of(&mut options, "REASON")?)),
            _ => return Err(unknown(&options)),
        }
    }
    let nack = |receipt| cx.txn.queue_nack_with(cx.db, &args[1], receipt, delay_ms, reason);
    Ok(with_receipt(&args[2], nack)?.into())
}

pub(super) fn qextend(cx: &mut Context, args: Args) -> Outcome {
    let lease_ms = millis(args, 3, "the lease", 1)?;
    Ok(with_receipt(&args[2], |receipt| cx.txn.queue_extend(cx.db, &args[1], receipt, lease_ms))?
        .into())
}
