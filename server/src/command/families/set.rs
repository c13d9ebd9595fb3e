//! Sets.

use forebay_engine::{Combination, Operator, Sample};

use super::collection::{self, name};
use crate::command::prelude::*;

const MEMBERS: &str = "key member [member ...]";
const OPERANDS: &str = "key [key ...]";
const STORED: &str = "destination key [key ...]";

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "set", title: "Sets", commands: &[
    Command::grow("sadd", -3, Keys::FIRST, sadd).fast()
        .doc(MEMBERS, "Adds members and counts the new ones."),
    Command::write("srem", -3, Keys::FIRST, srem).fast()
        .doc(MEMBERS, "Removes members and counts those that existed."),
    Command::write("smove", 4, Keys::FIRST_TWO, smove).fast()
        .doc("source destination member", "Moves a member between sets in one step."),
    Command::write("spop", -2, Keys::FIRST, spop).fast()
        .doc("key [count]", "Removes and returns random members."),
    Command::read("scard", 2, Keys::FIRST, |cx, args| Ok(cx.txn.set_len(cx.db, &args[1])?.into())).fast()
        .doc("key", "Counts the members."),
    Command::read("sismember", 3, Keys::FIRST, sismember).fast()
        .doc("key member", "Says whether a member exists."),
    Command::read("smismember", -3, Keys::FIRST, smismember).fast()
        .doc(MEMBERS, "Says whether each member exists."),
    Command::read("smembers", 2, Keys::FIRST, smembers)
        .doc("key", "Returns every member."),
    Command::read("srandmember", -2, Keys::FIRST, srandmember)
        .doc("key [count]", "Returns random members. A negative count allows repeats."),
    Command::read("sscan", -3, Keys::FIRST, sscan)
        .doc("key cursor [MATCH pattern] [COUNT count]", "Walks the members a few at a time."),
    Command::read("sunion", -2, Keys::ALL, |cx, args| combine(cx, args, Operator::Union))
        .doc(OPERANDS, "Returns the members of any of the sets."),
    Command::read("sinter", -2, Keys::ALL, |cx, args| combine(cx, args, Operator::Intersection))
        .doc(OPERANDS, "Returns the members of all of the sets."),
    Command::read("sdiff", -2, Keys::ALL, |cx, args| combine(cx, args, Operator::Difference))
        .doc(OPERANDS, "Returns the members of the first set and no other."),
    Command::grow("sunionstore", -3, Keys::ALL, |cx, args| store(cx, args, Operator::Union))
        .doc(STORED, "Stores the result of SUNION."),
    Command::grow("sinterstore", -3, Keys::ALL, |cx, args| store(cx, args, Operator::Intersection))
        .doc(STORED, "Stores the result of SINTER."),
    Command::grow("sdiffstore", -3, Keys::ALL, |cx, args| store(cx, args, Operator::Difference))
        .doc(STORED, "Stores the result of SDIFF."),
    Command::read("sintercard", -3, Keys::Counted(1), sintercard)
        .doc("numkeys key [key ...] [LIMIT limit]", "Counts the result of SINTER."),
]};

fn sadd(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.set_add(cx.db, &args[1], args.skip(2).iter())?.into())
}

fn srem(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.set_remove(cx.db, &args[1], args.skip(2).iter())?.into())
}

fn smove(cx: &mut Context, args: Args) -> Outcome {
    let mark = Mark::new(cx.txn);
    let is_moved = cx.txn.set_move(cx.db, &args[1], &args[2], &args[3])?;
    let (taken, added) =
        (Event::taking(EventClasses::SET, "srem"), Event::new(EventClasses::SET, "sadd"));
    mark.name(cx.txn, &[(cx.db, &args[1], taken), (cx.db, &args[2], added)]);
    Ok(is_moved.into())
}

fn spop(cx: &mut Context, args: Args) -> Outcome {
    match args.len() {
        2 => Ok(cx.txn.set_pop(cx.db, &args[1], 1)?.pop().into()),
        3 => {
            let members = cx.txn.set_pop_many(cx.db, &args[1], args.count(2)?)?;
            Ok(Reply::streamed(members, Layout::Set(name)))
        }
        _ => Err(Failure::SYNTAX),
    }
}

fn sismember(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.set_contains(cx.db, &args[1], &args[2])?.into())
}

fn smismember(cx: &mut Context, args: Args) -> Outcome {
    Ok(Reply::each(cx.txn.set_contains_many(cx.db, &args[1], args.skip(2).iter())?, Reply::from))
}

fn smembers(cx: &mut Context, args: Args) -> Outcome {
    Ok(Reply::streamed(cx.txn.set_members(cx.db, &args[1])?, Layout::Set(name)))
}

fn srandmember(cx: &mut Context, args: Args) -> Outcome {
    let Some((sample, _)) = collection::sample(args, None)? else {
        let mut members = cx.txn.set_sample(cx.db, &args[1], Sample::Repeating(1))?;
        return Ok(members.next().transpose()?.map(name).into());
    };
    Ok(Reply::streamed(cx.txn.set_sample(cx.db, &args[1], sample)?, Layout::Array(name)))
}

fn sscan(cx: &mut Context, args: Args) -> Outcome {
    collection::scan(
        cx,
        args,
        Kind::Set,
        |cx, step, _| cx.txn.set_scan(cx.db, &args[1], step),
        |member, _| [member.into()],
    )
}

fn combine(cx: &mut Context, args: Args, operator: Operator) -> Outcome {
    let combination = Combination::new(Kind::Set, operator, args.skip(1).iter());
    Ok(Reply::streamed(cx.txn.combine(cx.db, &combination)?, Layout::Set(name)))
}

fn store(cx: &mut Context, args: Args, operator: Operator) -> Outcome {
    let combination = Combination::new(Kind::Set, operator, args.skip(2).iter());
    Ok(cx.txn.store_combined(cx.db, &args[1], &combination)?.into())
}

fn sintercard(cx: &mut Context, args: Args) -> Outcome {
    let end = 2 + args.at_least(1, 1, "ERR numkeys should be greater than 0")? as usize;
    if end > args.len() {
        return Err(Failure::err("Number of keys can't be greater than number of args"));
    }
    let (mut limit, mut options) = (u64::MAX, args.options(end));
    while let Some(word) = options.keyword() {
        match &*word {
            b"limit" => limit = collection::count_limit(args, options.value()?)?,
            _ => return Err(Failure::SYNTAX),
        }
    }
    let combination =
        Combination::new(Kind::Set, Operator::Intersection, args.slice(2..end).iter());
    Ok(cx.txn.count_combined(cx.db, &combination, limit)?.into())
}
