//! Sorted sets.

mod algebra;
mod pop;
mod range;

use std::cmp::Ordering;

use forebay_engine::Operator::{Difference, Intersection, Union};
use forebay_engine::{Entries, Item, Rescoring, Sample, Scored};
use range::By;
use smallvec::SmallVec;

use super::collection;
use crate::command::prelude::*;
use crate::resp::number::format_double;

const MEMBERS: &str = "key member [member ...]";
const BOUNDS: &str = "key min max";
const RANKED: &str = "key member [WITHSCORE]";
const COMBINED: &str =
    "numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX|COUNT] [WITHSCORES]";
const STORED: &str =
    "destination numkeys key [key ...] [WEIGHTS weight ...] [AGGREGATE SUM|MIN|MAX|COUNT]";
const STORED_KEYS: Keys = Keys::Found(algebra::stored_keys);

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "sorted-set", title: "Sorted sets", commands: &[
    Command::grow("zadd", -4, Keys::FIRST, |cx, args| add(cx, args, false)).fast()
        .doc("key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]", "Adds members or changes their scores."),
    Command::grow("zincrby", 4, Keys::FIRST, |cx, args| add(cx, args, true)).fast()
        .doc("key increment member", "Adds to the score of a member."),
    Command::write("zrem", -3, Keys::FIRST, zrem).fast()
        .doc(MEMBERS, "Removes members and counts those that existed."),
    Command::read("zcard", 2, Keys::FIRST, |cx, args| Ok(cx.txn.sorted_set_len(cx.db, &args[1])?.into())).fast()
        .doc("key", "Counts the members."),
    Command::read("zscore", 3, Keys::FIRST, zscore).fast()
        .doc("key member", "Returns the score of a member."),
    Command::read("zmscore", -3, Keys::FIRST, zmscore).fast()
        .doc(MEMBERS, "Returns the scores of members."),
    Command::read("zrank", -3, Keys::FIRST, |cx, args| rank(cx, args, "zrank", End::Left)).fast()
        .doc(RANKED, "Counts the members before one."),
    Command::read("zrevrank", -3, Keys::FIRST, |cx, args| rank(cx, args, "zrevrank", End::Right)).fast()
        .doc(RANKED, "Counts the members after one."),
    Command::read("zrandmember", -2, Keys::FIRST, zrandmember)
        .doc("key [count [WITHSCORES]]", "Returns random members. A negative count allows repeats."),
    Command::read("zscan", -3, Keys::FIRST, zscan)
        .doc("key cursor [MATCH pattern] [COUNT count]", "Walks the members a few at a time."),

    Command::write("zpopmin", -2, Keys::FIRST, |cx, args| pop::pop(cx, args, End::Left)).fast()
        .doc("key [count]", "Removes and returns the members with the lowest scores."),
    Command::write("zpopmax", -2, Keys::FIRST, |cx, args| pop::pop(cx, args, End::Right)).fast()
        .doc("key [count]", "Removes and returns the members with the highest scores."),
    Command::write("zmpop", -4, Keys::Counted(1), pop::zmpop)
        .doc("numkeys key [key ...] MIN|MAX [COUNT count]", "Pops from the first sorted set that has members."),
    Command::write("bzpopmin", -3, Keys::ALL_BUT_LAST, |cx, args| pop::blocking_pop(cx, args, End::Left)).fast().with(Flags::BLOCKING)
        .doc("key [key ...] timeout", "Pops the lowest of the first sorted set that has members, or waits for one."),
    Command::write("bzpopmax", -3, Keys::ALL_BUT_LAST, |cx, args| pop::blocking_pop(cx, args, End::Right)).fast().with(Flags::BLOCKING)
        .doc("key [key ...] timeout", "Pops the highest of the first sorted set that has members, or waits for one."),
    Command::write("bzmpop", -5, Keys::Counted(2), pop::bzmpop).with(Flags::BLOCKING)
        .doc("timeout numkeys key [key ...] MIN|MAX [COUNT count]", "ZMPOP that waits for a member."),

    Command::read("zrange", -4, Keys::FIRST, |cx, args| range::read(cx, args, None))
        .doc("key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count] [WITHSCORES]", "Returns a range of ranks, scores or names."),
    Command::read("zrevrange", -4, Keys::FIRST, |cx, args| range::read(cx, args, Some((By::Rank, End::Right))))
        .doc("key start stop [WITHSCORES]", "ZRANGE with REV."),
    Command::read("zrangebyscore", -4, Keys::FIRST, |cx, args| range::read(cx, args, Some((By::Score, End::Left))))
        .doc("key min max [WITHSCORES] [LIMIT offset count]", "ZRANGE with BYSCORE."),
    Command::read("zrevrangebyscore", -4, Keys::FIRST, |cx, args| range::read(cx, args, Some((By::Score, End::Right))))
        .doc("key max min [WITHSCORES] [LIMIT offset count]", "ZRANGE with BYSCORE and REV."),
    Command::read("zrangebylex", -4, Keys::FIRST, |cx, args| range::read(cx, args, Some((By::Name, End::Left))))
        .doc("key min max [LIMIT offset count]", "ZRANGE with BYLEX."),
    Command::read("zrevrangebylex", -4, Keys::FIRST, |cx, args| range::read(cx, args, Some((By::Name, End::Right))))
        .doc("key max min [LIMIT offset count]", "ZRANGE with BYLEX and REV."),
    Command::grow("zrangestore", -5, Keys::FIRST_TWO, range::store)
        .doc("destination key start stop [BYSCORE|BYLEX] [REV] [LIMIT offset count]", "Stores the result of ZRANGE."),
    Command::read("zcount", 4, Keys::FIRST, |cx, args| range::count(cx, args, By::Score)).fast()
        .doc(BOUNDS, "Counts the members in a range of scores."),
    Command::read("zlexcount", 4, Keys::FIRST, |cx, args| range::count(cx, args, By::Name)).fast()
        .doc(BOUNDS, "Counts the members in a range of names."),
    Command::write("zremrangebyrank", 4, Keys::FIRST, |cx, args| range::remove(cx, args, By::Rank))
        .doc("key start stop", "Removes a range of ranks."),
    Command::write("zremrangebyscore", 4, Keys::FIRST, |cx, args| range::remove(cx, args, By::Score))
        .doc(BOUNDS, "Removes a range of scores."),
    Command::write("zremrangebylex", 4, Keys::FIRST, |cx, args| range::remove(cx, args, By::Name))
        .doc(BOUNDS, "Removes a range of names."),

    Command::read("zunion", -3, Keys::Counted(1), |cx, args| algebra::read(cx, args, Union))
        .doc(COMBINED, "Returns the members of any of the sets or sorted sets."),
    Command::read("zinter", -3, Keys::Counted(1), |cx, args| algebra::read(cx, args, Intersection))
        .doc(COMBINED, "Returns the members of all of the sets or sorted sets."),
    Command::read("zdiff", -3, Keys::Counted(1), |cx, args| algebra::read(cx, args, Difference))
        .doc("numkeys key [key ...] [WITHSCORES]", "Returns the members of the first key and no other."),
    Command::grow("zunionstore", -4, STORED_KEYS, |cx, args| algebra::store(cx, args, Union))
        .doc(STORED, "Stores the result of ZUNION."),
    Command::grow("zinterstore", -4, STORED_KEYS, |cx, args| algebra::store(cx, args, Intersection))
        .doc(STORED, "Stores the result of ZINTER."),
    Command::grow("zdiffstore", -4, STORED_KEYS, |cx, args| algebra::store(cx, args, Difference))
        .doc("destination numkeys key [key ...]", "Stores the result of ZDIFF."),
    Command::read("zintercard", -3, Keys::Counted(1), algebra::zintercard)
        .doc("numkeys key [key ...] [LIMIT limit]", "Counts the result of ZINTER."),
]};

fn member(item: Item) -> Reply {
    Scored::from(item).member.into()
}

fn pair(Scored { member, score }: Scored) -> (Reply, Reply) {
    (member.into(), score.into())
}

fn listing(entries: Entries, with_scores: bool) -> Reply {
    let layout = match with_scores {
        true => Layout::Pairs(|item| pair(item.into())),
        false => Layout::Array(member),
    };
    Reply::streamed(entries, layout)
}

fn add(cx: &mut Context, args: Args, mut increments: bool) -> Outcome {
    let [mut nx, mut xx, mut gt, mut lt, mut counts_changed] = [false; 5];
    let mut start = 2;
    while start < args.len() {
        *match &*args.keyword(start) {
            b"nx" => &mut nx,
            b"xx" => &mut xx,
            b"gt" => &mut gt,
            b"lt" => &mut lt,
            b"ch" => &mut counts_changed,
            b"incr" => &mut increments,
            _ => break,
        } = true;
        start += 1;
    }
    let pairs = args.skip(start);
    if pairs.is_empty() || !pairs.len().is_multiple_of(2) {
        return Err(Failure::SYNTAX);
    } else if nx && xx {
        return Err(Failure::err("XX and NX options at the same time are not compatible"));
    } else if u8::from(nx) + u8::from(gt) + u8::from(lt) > 1 {
        return Err(Failure::err("GT, LT, and/or NX options at the same time are not compatible"));
    } else if increments && pairs.len() > 2 {
        return Err(Failure::err("INCR option supports a single increment-element pair"));
    }
    let rule = Rescoring {
        must_exist: (nx || xx).then_some(xx),
        must_be: gt.then_some(Ordering::Greater).or(lt.then_some(Ordering::Less)),
    };
    if increments {
        let mark = Mark::new(cx.txn);
        let sum = cx.txn.sorted_set_increment(cx.db, &args[1], rule, pairs.float(0)?, &pairs[1]);
        mark.name_rest(cx.txn, Some(Event::new(EventClasses::SORTED_SET, "zincr")));
        return Ok(sum?.into());
    }
    let members = pairs.chunks(2).map(|pair| Ok((pair.float(0)?, pair.at(1))));
    let members: SmallVec<[_; 4]> = members.collect::<Result<_, Failure>>()?;
    let tally = cx.txn.sorted_set_add(cx.db, &args[1], rule, members)?;
    Ok((tally.added + if counts_changed { tally.changed } else { 0 }).into())
}

fn zrem(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.sorted_set_remove(cx.db, &args[1], args.skip(2).iter())?.into())
}

fn zscore(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.sorted_set_score(cx.db, &args[1], &args[2])?.into())
}

fn zmscore(cx: &mut Context, args: Args) -> Outcome {
    Ok(Reply::each(cx.txn.sorted_set_scores(cx.db, &args[1], args.skip(2).iter())?, Reply::from))
}

fn rank(cx: &mut Context, args: Args, command: &str, from: End) -> Outcome {
    let with_score = match args.len() {
        3 => false,
        4 if args.is(3, "withscore") => true,
        4 => return Err(Failure::SYNTAX),
        _ => return Err(Failure::arity(command)),
    };
    Ok(match cx.txn.sorted_set_rank(cx.db, &args[1], from, &args[2])? {
        Some((rank, score)) if with_score => Reply::Array(vec![rank.into(), score.into()]),
        None if with_score => Reply::NilArray,
        found => found.map(|(rank, _)| rank).into(),
    })
}

fn zrandmember(cx: &mut Context, args: Args) -> Outcome {
    let Some((sample, with_scores)) = collection::sample(args, Some("withscores"))? else {
        let mut members = cx.txn.sorted_set_sample(cx.db, &args[1], Sample::Repeating(1))?;
        return Ok(members.next().transpose()?.map(member).into());
    };
    Ok(listing(cx.txn.sorted_set_sample(cx.db, &args[1], sample)?, with_scores))
}

fn zscan(cx: &mut Context, args: Args) -> Outcome {
    collection::scan(
        cx,
        args,
        Kind::SortedSet,
        |cx, step, _| cx.txn.sorted_set_scan(cx.db, &args[1], step),
        |Scored { member, score }, _| [member.into(), format_double(score).into()],
    )
}
