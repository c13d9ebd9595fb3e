//! Strings.

mod comparison;
mod lcs;
mod options;

use comparison::{Comparison, digest};
use options::SetOptions;

use crate::command::events;
use crate::command::prelude::*;
use crate::resp::number::parse_integer;

const PAIRS: &str = "key value [key value ...]";
const EVERY_OTHER: Keys = Keys::Range(1, -1, 2);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "string", title: "Strings", commands: &[
    Command::read("get", 2, Keys::FIRST, get).fast()
        .doc("key", "Returns the value."),
    Command::read("mget", -2, Keys::ALL, mget).fast()
        .doc("key [key ...]", "Returns the values, with nil for a key that holds no string."),
    Command::write("getdel", 2, Keys::FIRST, getdel).fast()
        .doc("key", "Returns the value and removes the key."),
    Command::write("getex", -2, Keys::FIRST, getex).fast()
        .doc("key [EX s|PX ms|EXAT s|PXAT ms|PERSIST]", "Returns the value and changes when it expires."),
    Command::grow("set", -3, Keys::FIRST, set)
        .doc("key value [NX|XX|IFEQ value|IFNE value|IFDEQ digest|IFDNE digest] [GET] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]",
             "Sets the value, whatever the key held."),
    Command::grow("setnx", 3, Keys::FIRST, |cx, args| set_new(cx, args.skip(1))).fast()
        .doc("key value", "Sets the value if the key is missing."),
    Command::grow("setex", 4, Keys::FIRST, |cx, args| set_expiring(cx, args, TimeUnit::Seconds))
        .doc("key seconds value", "SET with EX."),
    Command::grow("psetex", 4, Keys::FIRST, |cx, args| set_expiring(cx, args, TimeUnit::Millis))
        .doc("key milliseconds value", "SET with PX."),
    Command::grow("getset", 3, Keys::FIRST, getset).fast()
        .doc("key value", "SET with GET."),
    Command::grow("mset", -3, EVERY_OTHER, mset)
        .doc(PAIRS, "Sets several keys in one step."),
    Command::grow("msetnx", -3, EVERY_OTHER, |cx, args| set_new(cx, pairs(args, "msetnx")?))
        .doc(PAIRS, "Sets several keys if all are missing."),
    Command::grow("msetex", -4, Keys::Found(msetex_keys), msetex)
        .doc("numkeys key value [key value ...] [NX|XX] [EX s|PX ms|EXAT s|PXAT ms|KEEPTTL]", "Sets all of several keys, or none."),
    Command::write("delex", -2, Keys::FIRST, delex).fast()
        .doc("key [IFEQ value|IFNE value|IFDEQ digest|IFDNE digest]", "Removes a key if its value passes the test."),
    Command::read("digest", 2, Keys::FIRST, digest_of).fast()
        .doc("key", "Returns the XXH3 hash of the value."),
    Command::read("strlen", 2, Keys::FIRST, strlen).fast()
        .doc("key", "Returns the length of the value."),
    Command::grow("append", 3, Keys::FIRST, append).fast()
        .doc("key value", "Adds bytes to the end and returns the length."),
    Command::read("getrange", 4, Keys::FIRST, getrange)
        .doc("key start end", "Returns a range of bytes, both ends included."),
    Command::read("substr", 4, Keys::FIRST, getrange)
        .doc("key start end", "The same as GETRANGE."),
    Command::grow("setrange", 4, Keys::FIRST, setrange)
        .doc("key offset value", "Overwrites bytes and returns the length. A gap is filled with zeros."),
    Command::read("lcs", -3, Keys::FIRST_TWO, lcs::lcs)
        .doc("key key [LEN] [IDX] [MINMATCHLEN length] [WITHMATCHLEN]", "Returns the longest subsequence that two values share."),
]};

fn get(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.string_get_as::<Payload>(cx.db, &args[1])?.into())
}

fn mget(cx: &mut Context, args: Args) -> Outcome {
    Ok(Reply::each(cx.txn.string_get_many_as::<Payload>(cx.db, args.skip(1).iter())?, Reply::from))
}

fn getdel(cx: &mut Context, args: Args) -> Outcome {
    let value = get(cx, args)?;
    cx.txn.delete(cx.db, &args[1])?;
    Ok(value)
}

fn getex(cx: &mut Context, args: Args) -> Outcome {
    let options = SetOptions::parse(args, 2, options::GETEX)?;
    let Some(value) = cx.txn.string_get_as::<Payload>(cx.db, &args[1])? else {
        return Ok(Reply::Nil);
    };
    if args.len() > 2 {
        let deadline = options.deadline(args, cx.txn.now_ms())?;
        cx.txn.set_deadline(cx.db, &args[1], deadline)?;
    }
    Ok(value.into())
}

/// Sets each key of `pairs`. If no deadline is given, `keeps_ttl` keeps each key's present one.
fn write(
    cx: &mut Context,
    pairs: Args,
    deadline: Option<u64>,
    keeps_ttl: bool,
) -> Result<(), Error> {
    let is_past = deadline.is_some_and(|deadline| cx.txn.has_passed(deadline));
    pairs.chunks(2).try_for_each(|pair| {
        let mark = Mark::new(cx.txn);
        let deadline = match keeps_ttl {
            _ if is_past => return cx.txn.delete(cx.db, &pair[0]).map(drop),
            true => cx.txn.deadline(cx.db, &pair[0])?.flatten(),
            false => deadline,
        };
        cx.txn.string_set(cx.db, &pair[0], pair.value(1), deadline)?;
        mark.name_rest(
            cx.txn,
            Some(if keeps_ttl { events::SET.with_deadline() } else { events::SET }),
        );
        Ok(())
    })
}

/// Whether the keys of `pairs` all exist, or are all missing, as NX or XX demands.
fn qualify(cx: &mut Context, pairs: Args, must_exist: Option<bool>) -> Result<bool, Error> {
    let Some(must_exist) = must_exist else {
        return Ok(true);
    };
    pairs.chunks(2).try_fold(true, |all, pair| {
        Ok(all && cx.txn.kind(cx.db, &pair[0])?.is_some() == must_exist)
    })
}

fn set(cx: &mut Context, args: Args) -> Outcome {
    let (pair, options) = (args.slice(1..3), SetOptions::parse(args, 3, options::SET)?);
    let deadline = options.deadline(args, cx.txn.now_ms())?;
    let old = options.returns_old.then(|| get(cx, args)).transpose()?;
    let mut proceeds = qualify(cx, pair, options.must_exist)?;
    if let Some((test, at)) = options.comparison.filter(|_| proceeds) {
        proceeds = test.holds(cx.txn.string_get(cx.db, &args[1])?.as_deref(), &args[at])?;
    }
    if proceeds {
        write(cx, pair, deadline, options.keeps_ttl)?;
    }
    Ok(old.unwrap_or(if proceeds { Reply::OK } else { Reply::Nil }))
}

fn set_new(cx: &mut Context, pairs: Args) -> Outcome {
    let proceeds = qualify(cx, pairs, Some(false))?;
    if proceeds {
        write(cx, pairs, None, false)?;
    }
    Ok(proceeds.into())
}

fn set_expiring(cx: &mut Context, args: Args, unit: TimeUnit) -> Outcome {
    let deadline = args.deadline(2, unit, cx.txn.now_ms())?;
    cx.txn.string_set(cx.db, &args[1], args.value(3), Some(deadline))?;
    Ok(Reply::OK)
}

fn getset(cx: &mut Context, args: Args) -> Outcome {
    let old = get(cx, args)?;
    write(cx, args.skip(1), None, false)?;
    Ok(old)
}

fn pairs<'a>(args: Args<'a>, name: &str) -> Result<Args<'a>, Failure> {
    Some(args.skip(1))
        .filter(|pairs| pairs.len().is_multiple_of(2))
        .ok_or_else(|| Failure::arity(name))
}

fn mset(cx: &mut Context, args: Args) -> Outcome {
    write(cx, pairs(args, "mset")?, None, false)?;
    Ok(Reply::OK)
}

/// The index just past MSETEX's pairs.
fn msetex_end(args: Args) -> Result<usize, Failure> {
    let count = parse_integer(&args[1]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or(Failure::line("ERR invalid numkeys value"))?;
    Some(2 + 2 * count as usize)
        .filter(|&end| end <= args.len())
        .ok_or(Failure::line("ERR wrong number of key-value pairs"))
}

fn msetex_keys(args: Args) -> Vec<usize> {
    (2..msetex_end(args).unwrap_or(0)).step_by(2).collect()
}

fn msetex(cx: &mut Context, args: Args) -> Outcome {
    let end = msetex_end(args)?;
    let (pairs, options) = (args.slice(2..end), SetOptions::parse(args, end, options::MSETEX)?);
    let deadline = options.deadline(args, cx.txn.now_ms())?;
    let proceeds = qualify(cx, pairs, options.must_exist)?;
    if proceeds {
        write(cx, pairs, deadline, options.keeps_ttl)?;
    }
    Ok(proceeds.into())
}

fn delex(cx: &mut Context, args: Args) -> Outcome {
    const NOT_STRING: Failure =
        Failure::line("ERR Key should be of string type if conditions are specified");
    const UNKNOWN: Failure =
        Failure::line("ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE");
    let proceeds = match args.len() {
        2 => true,
        4 => match cx.txn.string_get(cx.db, &args[1]) {
            Err(Error::WrongType) => return Err(NOT_STRING),
            Ok(None) => false,
            value => Comparison::from_option(&args.keyword(2))
                .ok_or(UNKNOWN)?
                .holds(value?.as_deref(), &args[3])?,
        },
        _ => return Err(Failure::arity("delex")),
    };
    Ok((proceeds && cx.txn.delete(cx.db, &args[1])?).into())
}

fn digest_of(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.string_get(cx.db, &args[1])?.as_deref().map(digest).into())
}

fn strlen(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.string_len(cx.db, &args[1])?.unwrap_or(0).into())
}

fn append(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.string_append(cx.db, &args[1], &args[2])?.into())
}

fn getrange(cx: &mut Context, args: Args) -> Outcome {
    let (start, end) = (args.integer(2)?, args.integer(3)?);
    let len = cx.txn.string_len(cx.db, &args[1])?.unwrap_or(0);
    // Unlike in a list, an end before the first byte means the first byte.
    let resolve = |index: i64| u64::try_from(index).unwrap_or(len.saturating_add_signed(index));
    let is_backwards = start < 0 && end < start;
    let offsets = if is_backwards { 0..0 } else { resolve(start)..resolve(end) + 1 };
    Ok(cx.txn.string_get_range(cx.db, &args[1], offsets)?.into())
}

fn setrange(cx: &mut Context, args: Args) -> Outcome {
    let offset =
        u64::try_from(args.integer(2)?).or(Err(Failure::line("ERR offset is out of range")))?;
    Ok(cx.txn.string_set_range(cx.db, &args[1], offset, &args[3])?.into())
}
