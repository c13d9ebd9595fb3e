//! Hashes.

use forebay_engine::{Item, Sample};

use super::collection::{self, name};
use super::counter::{add_float, add_integer};
use crate::command::prelude::*;
use crate::resp::extended::Extended;

const PAIRS: &str = "key field value [field value ...]";
const FIELDS: &str = "key field [field ...]";

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "hash", title: "Hashes", commands: &[
    Command::grow("hset", -4, Keys::FIRST, |cx, args| set(cx, args, "hset")).fast()
        .doc(PAIRS, "Sets fields and counts the new ones."),
    Command::grow("hmset", -4, Keys::FIRST, |cx, args| set(cx, args, "hmset").map(|_| Reply::OK)).fast()
        .doc(PAIRS, "HSET that answers OK."),
    Command::grow("hsetex", -6, Keys::FIRST, hsetex).fast()
        .doc("key [FNX|FXX] [KEEPTTL] FIELDS numfields field value [field value ...]", "Sets all of the fields or none. Fields cannot expire."),
    Command::grow("hsetnx", 4, Keys::FIRST, hsetnx).fast()
        .doc("key field value", "Sets a field if it is missing."),
    Command::grow("hincrby", 4, Keys::FIRST, hincrby).fast()
        .doc("key field increment", "Adds to an integer, which is 0 if the field is missing."),
    Command::grow("hincrbyfloat", 4, Keys::FIRST, hincrbyfloat).fast()
        .doc("key field increment", "Adds to a decimal number."),
    Command::read("hget", 3, Keys::FIRST, hget).fast()
        .doc("key field", "Returns the value of a field."),
    Command::read("hmget", -3, Keys::FIRST, hmget).fast()
        .doc(FIELDS, "Returns the values of fields."),
    Command::write("hgetdel", -5, Keys::FIRST, hgetdel).fast()
        .doc("key FIELDS numfields field [field ...]", "Removes fields and returns their values."),
    Command::write("hdel", -3, Keys::FIRST, hdel).fast()
        .doc(FIELDS, "Removes fields and counts those that existed."),
    Command::read("hexists", 3, Keys::FIRST, |cx, args| Ok(value_len(cx, args)?.is_some().into())).fast()
        .doc("key field", "Says whether a field exists."),
    Command::read("hstrlen", 3, Keys::FIRST, |cx, args| Ok(value_len(cx, args)?.unwrap_or(0).into())).fast()
        .doc("key field", "Returns the length of a field's value."),
    Command::read("hlen", 2, Keys::FIRST, |cx, args| Ok(cx.txn.hash_len(cx.db, &args[1])?.into())).fast()
        .doc("key", "Counts the fields."),
    Command::read("hgetall", 2, Keys::FIRST, |cx, args| all(cx, args, true, Layout::Fields))
        .doc("key", "Returns every field with its value."),
    Command::read("hkeys", 2, Keys::FIRST, |cx, args| all(cx, args, false, Layout::Array(name)))
        .doc("key", "Returns every field."),
    Command::read("hvals", 2, Keys::FIRST, |cx, args| all(cx, args, true, Layout::Values))
        .doc("key", "Returns every value."),
    Command::read("hrandfield", -2, Keys::FIRST, hrandfield)
        .doc("key [count [WITHVALUES]]", "Returns random fields. A negative count allows repeats."),
    Command::read("hscan", -3, Keys::FIRST, hscan)
        .doc("key cursor [MATCH pattern] [COUNT count] [NOVALUES]", "Walks the fields a few at a time."),
]};

fn pair(item: Item) -> (Reply, Reply) {
    (item.tag.into(), item.value.into())
}

fn set(cx: &mut Context, args: Args, command: &str) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(Failure::arity(command));
    }
    let pairs = args.skip(2).chunks(2).map(|pair| (pair.at(0), pair.value(1)));
    Ok(cx.txn.hash_set(cx.db, &args[1], pairs)?.into())
}

fn value_len(cx: &mut Context, args: Args) -> Result<Option<u64>, Error> {
    cx.txn.hash_value_len(cx.db, &args[1], &args[2])
}

fn hsetnx(cx: &mut Context, args: Args) -> Outcome {
    match value_len(cx, args)? {
        Some(_) => Ok(false.into()),
        None => set(cx, args, "hsetnx"),
    }
}

fn hsetex(cx: &mut Context, args: Args) -> Outcome {
    const WRONG_COUNT: Failure = Failure::line("ERR wrong number of arguments");
    let (mut options, mut must_exist) = (args.options(2), None);
    let pairs = loop {
        match &*options.keyword().ok_or(WRONG_COUNT)? {
            b"fnx" | b"fxx" if must_exist.is_some() => {
                return Err(Failure::err("Only one of FXX or FNX arguments can be specified"));
            }
            word @ (b"fnx" | b"fxx") => must_exist = Some(word == b"fxx"),
            b"keepttl" => {}
            b"ex" | b"px" | b"exat" | b"pxat" => {
                return Err(Failure::err("fields cannot expire here; give the key a deadline"));
            }
            b"fields" => {
                let count = args.at_least(options.value()?, 1, "ERR invalid number of fields")?;
                break Some(options.rest())
                    .filter(|rest| rest.len() as u64 == count.saturating_mul(2));
            }
            _ => return Err(Failure::err(format_args!("unknown argument: {}", options.last()))),
        }
    };
    let pairs = pairs.ok_or(WRONG_COUNT)?.chunks(2);
    for pair in pairs.clone().filter(|_| must_exist.is_some()) {
        if Some(cx.txn.hash_value_len(cx.db, &args[1], &pair[0])?.is_some()) != must_exist {
            return Ok(false.into());
        }
    }
    cx.txn.hash_set(cx.db, &args[1], pairs.map(|pair| (pair.at(0), pair.value(1))))?;
    Ok(true.into())
}

fn hincrby(cx: &mut Context, args: Args) -> Outcome {
    let (increment, mut sum, mut digits) = (args.integer(3)?, 0, itoa::Buffer::new());
    cx.txn.hash_update(cx.db, &args[1], &args[2], |stored| {
        sum = add_integer(stored, increment, Failure::line("ERR hash value is not an integer"))?;
        Ok::<_, Failure>(digits.format(sum))
    })?;
    Ok(sum.into())
}

fn hincrbyfloat(cx: &mut Context, args: Args) -> Outcome {
    let increment = Extended::parse(&args[3]).ok_or(Failure::NOT_FLOAT)?;
    if !increment.is_finite() {
        return Err(Failure::err("value is NaN or Infinity"));
    }
    let sum = cx.txn.hash_update(cx.db, &args[1], &args[2], |stored| {
        add_float(stored, increment, Failure::line("ERR hash value is not a float"))
    })?;
    Ok(sum.into())
}

fn hget(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.hash_get_as::<Payload>(cx.db, &args[1], &args[2])?.into())
}

fn hmget(cx: &mut Context, args: Args) -> Outcome {
    let values = cx.txn.hash_get_many_as::<Payload>(cx.db, &args[1], args.skip(2).iter())?;
    Ok(Reply::each(values, Reply::from))
}

fn hgetdel(cx: &mut Context, args: Args) -> Outcome {
    collection::exists_as(cx, &args[1], Kind::Hash)?;
    if !args.is(2, "fields") {
        return Err(Failure::err(
            "Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    let count = args.at_least(3, 1, "ERR Number of fields must be a positive integer")?;
    let fields = args.skip(4);
    if count != fields.len() as u64 {
        return Err(Failure::err("The `numfields` parameter must match the number of arguments"));
    }
    Ok(Reply::each(cx.txn.hash_take_as::<Payload>(cx.db, &args[1], fields.iter())?, Reply::from))
}

fn hdel(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.hash_remove(cx.db, &args[1], args.skip(2).iter())?.into())
}

fn all(cx: &mut Context, args: Args, values: bool, layout: Layout) -> Outcome {
    Ok(Reply::streamed(cx.txn.hash_entries(cx.db, &args[1], values)?, layout))
}

fn hrandfield(cx: &mut Context, args: Args) -> Outcome {
    let Some((sample, values)) = collection::sample(args, Some("withvalues"))? else {
        let mut fields = cx.txn.hash_sample(cx.db, &args[1], Sample::Repeating(1), false)?;
        return Ok(fields.next().transpose()?.map(name).into());
    };
    let layout = if values { Layout::Pairs(pair) } else { Layout::Array(name) };
    Ok(Reply::streamed(cx.txn.hash_sample(cx.db, &args[1], sample, values)?, layout))
}

fn hscan(cx: &mut Context, args: Args) -> Outcome {
    collection::scan(
        cx,
        args,
        Kind::Hash,
        |cx, step, values| cx.txn.hash_scan(cx.db, &args[1], step, values),
        |item, values| <[Reply; 2]>::from(pair(item)).into_iter().take(1 + usize::from(values)),
    )
}
