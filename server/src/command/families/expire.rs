//! Deadlines of keys.

use crate::command::prelude::*;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "generic", title: "Expiry", commands: &[
    Command::write("expire", -3, Keys::FIRST, |cx, args| expire(cx, args, TimeUnit::Seconds)).fast()
        .doc("key seconds [NX|XX|GT|LT]", "Sets the time to live."),
    Command::write("pexpire", -3, Keys::FIRST, |cx, args| expire(cx, args, TimeUnit::Millis)).fast()
        .doc("key milliseconds [NX|XX|GT|LT]", "Sets the time to live in milliseconds."),
    Command::write("expireat", -3, Keys::FIRST, |cx, args| expire(cx, args, TimeUnit::UnixSeconds)).fast()
        .doc("key unix-seconds [NX|XX|GT|LT]", "Sets the deadline."),
    Command::write("pexpireat", -3, Keys::FIRST, |cx, args| expire(cx, args, TimeUnit::UnixMillis)).fast()
        .doc("key unix-milliseconds [NX|XX|GT|LT]", "Sets the deadline in milliseconds."),
    Command::read("ttl", 2, Keys::FIRST, |cx, args| ttl(cx, args, TimeUnit::Seconds)).with(Flags::NO_TOUCH).fast()
        .doc("key", "Returns the seconds to live: -1 without a deadline, -2 without a key."),
    Command::read("pttl", 2, Keys::FIRST, |cx, args| ttl(cx, args, TimeUnit::Millis)).with(Flags::NO_TOUCH).fast()
        .doc("key", "TTL in milliseconds."),
    Command::read("expiretime", 2, Keys::FIRST, |cx, args| ttl(cx, args, TimeUnit::UnixSeconds)).with(Flags::NO_TOUCH).fast()
        .doc("key", "Returns the deadline in Unix seconds."),
    Command::read("pexpiretime", 2, Keys::FIRST, |cx, args| ttl(cx, args, TimeUnit::UnixMillis)).with(Flags::NO_TOUCH).fast()
        .doc("key", "Returns the deadline in Unix milliseconds."),
    Command::write("persist", 2, Keys::FIRST, persist).fast()
        .doc("key", "Removes the deadline."),
]};

fn expire(cx: &mut Context, args: Args, unit: TimeUnit) -> Outcome {
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        match &*word {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            _ => {
                return Err(Failure::err(format_args!("Unsupported option {}", options.last())));
            }
        }
    }
    if nx && (xx || gt || lt) {
        return Err(Failure::line(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if gt && lt {
        return Err(Failure::line("ERR GT and LT options at the same time are not compatible"));
    }
    let (key, now_ms) = (&args[1], cx.txn.now_ms());
    let deadline =
        unit.to_unix_ms(args.integer(2)?, now_ms).ok_or_else(|| args.invalid_expire_time())?;
    let deadline = deadline.max(0) as u64;
    let is_refused = match cx.txn.deadline(cx.db, key)? {
        None => true,
        // A key without a deadline lives for ever, and no deadline is later than that.
        Some(None) => xx || gt,
        Some(Some(current)) => nx || (gt && deadline <= current) || (lt && deadline >= current),
    };
    Ok(Reply::from(match is_refused {
        true => false,
        false if cx.txn.has_passed(deadline) => cx.txn.delete(cx.db, key)?,
        false => cx.txn.set_deadline(cx.db, key, Some(deadline))?,
    }))
}

fn ttl(cx: &mut Context, args: Args, unit: TimeUnit) -> Outcome {
    Ok(match cx.txn.deadline(cx.db, &args[1])? {
        None => Reply::Integer(-2),
        Some(None) => Reply::Integer(-1),
        Some(Some(deadline)) => unit.express(deadline, cx.txn.now_ms()).into(),
    })
}

fn persist(cx: &mut Context, args: Args) -> Outcome {
    let has_deadline = cx.txn.deadline(cx.db, &args[1])?.flatten().is_some();
    Ok((has_deadline && cx.txn.set_deadline(cx.db, &args[1], None)?).into())
}
