//! Lists.

use std::time::Duration;

use forebay_engine::Search;
use forebay_engine::batch::Interest;

use crate::command::arguments::MultiPop;
use crate::command::blocking::{self, Taken};
use crate::command::events;
use crate::command::prelude::*;
use crate::state::Feed;

const ELEMENTS: &str = "key element [element ...]";

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "list", title: "Lists", commands: &[
    Command::grow("lpush", -3, Keys::FIRST, |cx, args| push(cx, args, End::Left)).fast()
        .doc(ELEMENTS, "Adds elements at the head and returns the length."),
    Command::grow("rpush", -3, Keys::FIRST, |cx, args| push(cx, args, End::Right)).fast()
        .doc(ELEMENTS, "Adds elements at the tail and returns the length."),
    Command::grow("lpushx", -3, Keys::FIRST, |cx, args| push_existing(cx, args, End::Left)).fast()
        .doc(ELEMENTS, "LPUSH, if the list exists."),
    Command::grow("rpushx", -3, Keys::FIRST, |cx, args| push_existing(cx, args, End::Right)).fast()
        .doc(ELEMENTS, "RPUSH, if the list exists."),
    Command::write("lpop", -2, Keys::FIRST, |cx, args| pop(cx, args, "lpop", End::Left)).fast()
        .doc("key [count]", "Removes and returns elements from the head."),
    Command::write("rpop", -2, Keys::FIRST, |cx, args| pop(cx, args, "rpop", End::Right)).fast()
        .doc("key [count]", "Removes and returns elements from the tail."),
    Command::write("lmpop", -4, Keys::Counted(1), lmpop)
        .doc("numkeys key [key ...] LEFT|RIGHT [COUNT count]", "Pops from the first list that has elements."),
    Command::grow("lmove", 5, Keys::FIRST_TWO, |cx, args| move_element(cx, args, args.end(3)?, args.end(4)?))
        .doc("source destination LEFT|RIGHT LEFT|RIGHT", "Moves an element between lists in one step and returns it."),
    Command::grow("rpoplpush", 3, Keys::FIRST_TWO, |cx, args| move_element(cx, args, End::Right, End::Left))
        .doc("source destination", "LMOVE from the tail to the head."),
    Command::write("blpop", -3, Keys::ALL_BUT_LAST, |cx, args| blocking_pop(cx, args, End::Left)).with(Flags::BLOCKING)
        .doc("key [key ...] timeout", "Pops from the head of the first list that has elements, or waits for one."),
    Command::write("brpop", -3, Keys::ALL_BUT_LAST, |cx, args| blocking_pop(cx, args, End::Right)).with(Flags::BLOCKING)
        .doc("key [key ...] timeout", "Pops from the tail of the first list that has elements, or waits for one."),
    Command::write("blmpop", -5, Keys::Counted(2), blmpop).with(Flags::BLOCKING)
        .doc("timeout numkeys key [key ...] LEFT|RIGHT [COUNT count]", "LMPOP that waits for an element."),
    Command::grow("blmove", 6, Keys::FIRST_TWO, |cx, args| blocking_move(cx, args, args.end(3)?, args.end(4)?)).with(Flags::BLOCKING)
        .doc("source destination LEFT|RIGHT LEFT|RIGHT timeout", "LMOVE that waits for an element."),
    Command::grow("brpoplpush", 4, Keys::FIRST_TWO, |cx, args| blocking_move(cx, args, End::Right, End::Left)).with(Flags::BLOCKING)
        .doc("source destination timeout", "RPOPLPUSH that waits for an element."),
    Command::read("llen", 2, Keys::FIRST, llen).fast()
        .doc("key", "Returns the length."),
    Command::read("lrange", 4, Keys::FIRST, lrange)
        .doc("key start stop", "Returns a range, both ends included."),
    Command::read("lindex", 3, Keys::FIRST, lindex).fast()
        .doc("key index", "Returns one element."),
    Command::read("lpos", -3, Keys::FIRST, lpos)
        .doc("key element [RANK rank] [COUNT matches] [MAXLEN compared]", "Returns the indexes of equal elements."),
    Command::grow("lset", 4, Keys::FIRST, lset)
        .doc("key index element", "Replaces one element."),
    Command::grow("linsert", 5, Keys::FIRST, linsert)
        .doc("key BEFORE|AFTER pivot element", "Inserts beside the first element equal to the pivot."),
    Command::write("lrem", 4, Keys::FIRST, lrem)
        .doc("key count element", "Removes equal elements: from the head, from the tail if negative, or all for 0."),
    Command::write("ltrim", 4, Keys::FIRST, ltrim)
        .doc("key start stop", "Keeps only a range."),
]};

fn push(cx: &mut Context, args: Args, end: End) -> Outcome {
    Ok(cx.txn.list_push(cx.db, &args[1], end, args.skip(2).values())?.into())
}

fn push_existing(cx: &mut Context, args: Args, end: End) -> Outcome {
    if exists(cx, &args[1])? { push(cx, args, end) } else { Ok(Reply::Integer(0)) }
}

fn exists(cx: &mut Context, key: &[u8]) -> Result<bool, Error> {
    Ok(cx.txn.list_len(cx.db, key)? > 0)
}

fn pop(cx: &mut Context, args: Args, name: &str, end: End) -> Outcome {
    match args.len() {
        2 => Ok(cx.txn.list_pop_as::<Payload>(cx.db, &args[1], end)?.into()),
        3 => Ok(cx
            .txn
            .list_pop_many_as::<Payload>(cx.db, &args[1], end, args.count(2)?)?
            .map_or(Reply::NilArray, Reply::array)),
        _ => Err(Failure::arity(name)),
    }
}

fn blocking_pop(cx: &mut Context, args: Args, end: End) -> Outcome {
    let (keys, timeout) = (args.slice(1..args.len() - 1), last_as_timeout(cx, args)?);
    blocking::first_or_wait(cx, keys, Interest::Pop, timeout, move |txn, db, key| {
        let mark = Mark::new(txn);
        let element = txn.list_pop_as::<Payload>(db, key, end)?;
        mark.name_rest(txn, Some(events::pop(end)));
        Ok(element.map(|element| Reply::array([Reply::copied(key), element.into()])))
    })
}

fn last_as_timeout(cx: &Context, args: Args) -> Result<Option<Duration>, Failure> {
    args.timeout_seconds(args.len() - 1, cx.txn.now_ms())
}

fn pop_many(end: End, count: u64) -> impl FnMut(&mut Txn, Db, &[u8]) -> Taken {
    move |txn, db, key| {
        let mark = Mark::new(txn);
        let elements = txn.list_pop_many_as::<Payload>(db, key, end, count)?;
        mark.name_rest(txn, Some(events::pop(end)));
        Ok(elements.map(|elements| Reply::array([Reply::copied(key), Reply::array(elements)])))
    }
}

fn lmpop(cx: &mut Context, args: Args) -> Outcome {
    let pop = MultiPop::parse(args.skip(1), Args::end)?;
    Ok(blocking::first(cx.txn, cx.db, pop.keys.iter(), pop_many(pop.from, pop.count))?
        .unwrap_or(Reply::NilArray))
}

fn blmpop(cx: &mut Context, args: Args) -> Outcome {
    let pop = MultiPop::parse(args.skip(2), Args::end)?;
    let timeout = args.timeout_seconds(1, cx.txn.now_ms())?;
    blocking::first_or_wait(cx, pop.keys, Interest::Pop, timeout, pop_many(pop.from, pop.count))
}

fn move_element(cx: &mut Context, args: Args, from: End, to: End) -> Outcome {
    Ok(take_and_push(cx.txn, cx.db, (&args[1], from), (&args[2], to))?.into())
}

fn take_and_push(
    txn: &mut Txn,
    db: Db,
    (source, from): (&[u8], End),
    (destination, to): (&[u8], End),
) -> Taken {
    let mark = Mark::new(txn);
    let element = txn.list_move_as::<Payload>(db, source, from, destination, to)?;
    mark.name(txn, &[(db, destination, events::push(to)), (db, source, events::pop(from))]);
    Ok(element.map(Reply::from))
}

fn blocking_move(cx: &mut Context, args: Args, from: End, to: End) -> Outcome {
    let timeout = last_as_timeout(cx, args)?;
    // Where it cannot wait, Redis answers with LMOVE's nil instead of a timeout's nil array.
    if cx.is_nested {
        return move_element(cx, args, from, to);
    }
    let destination = args.bytes(2);
    blocking::first_or_wait(cx, args.slice(1..2), Interest::Pop, timeout, move |txn, db, source| {
        take_and_push(txn, db, (source, from), (&destination, to))
    })
}

fn llen(cx: &mut Context, args: Args) -> Outcome {
    Ok(cx.txn.list_len(cx.db, &args[1])?.into())
}

fn lrange(cx: &mut Context, args: Args) -> Outcome {
    let entries = cx.txn.list_range(cx.db, &args[1], args.integer(2)?, args.integer(3)?)?;
    Ok(Reply::streamed(entries, Layout::Values))
}

fn lindex(cx: &mut Context, args: Args) -> Outcome {
    match args.integer(2) {
        Ok(index) => Ok(cx.txn.list_get_as::<Payload>(cx.db, &args[1], index)?.into()),
        // Redis looks at the key before it reads the index.
        Err(failure) if exists(cx, &args[1])? => Err(failure),
        Err(_) => Ok(Reply::Nil),
    }
}

fn lset(cx: &mut Context, args: Args) -> Outcome {
    if !exists(cx, &args[1])? {
        return Err(Error::NoSuchKey.into());
    }
    cx.txn.list_set(cx.db, &args[1], args.integer(2)?, args.value(3))?;
    Ok(Reply::OK)
}

fn linsert(cx: &mut Context, args: Args) -> Outcome {
    let side = match &*args.keyword(2) {
        b"before" => End::Left,
        b"after" => End::Right,
        _ => return Err(Failure::SYNTAX),
    };
    match cx.txn.list_insert(cx.db, &args[1], side, &args[3], args.value(4)) {
        Err(Error::NoSuchKey) => Ok(Reply::Integer(0)),
        inserted => Ok(inserted?.map_or(Reply::Integer(-1), Reply::from)),
    }
}

fn lrem(cx: &mut Context, args: Args) -> Outcome {
    let count = args.integer_in(2, -i64::MAX..=i64::MAX)?;
    Ok(cx.txn.list_remove(cx.db, &args[1], count, &args[3])?.into())
}

fn ltrim(cx: &mut Context, args: Args) -> Outcome {
    cx.txn.list_trim(cx.db, &args[1], args.integer(2)?, args.integer(3)?)?;
    if Feed::publishes(cx.txn, EventClasses::LIST) && cx.txn.kind(cx.db, &args[1])?.is_some() {
        Feed::touch(cx.txn, cx.db, &args[1]);
    }
    Ok(Reply::OK)
}

fn lpos(cx: &mut Context, args: Args) -> Outcome {
    const ZERO_RANK: Failure = Failure::line(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
         or use negative to start from the end of the list",
    );
    let (mut rank, mut count, mut compared) = (1, None, 0);
    let mut options = args.options(3);
    while let Some(word) = options.keyword() {
        let value = options.value()?;
        match &*word {
            b"rank" => {
                rank = Some(args.integer_in(value, -i64::MAX..=i64::MAX)?)
                    .filter(|&rank| rank != 0)
                    .ok_or(ZERO_RANK)?
            }
            b"count" => count = Some(args.at_least(value, 0, "ERR COUNT can't be negative")?),
            b"maxlen" => compared = args.at_least(value, 0, "ERR MAXLEN can't be negative")?,
            _ => return Err(Failure::SYNTAX),
        }
    }
    let zero_is_all = |limit| if limit == 0 { u64::MAX } else { limit };
    let search = Search {
        from: if rank > 0 { End::Left } else { End::Right },
        skip: rank.unsigned_abs() - 1,
        matches_max: count.map_or(1, zero_is_all),
        compared_max: zero_is_all(compared),
    };
    let positions = cx.txn.list_positions(cx.db, &args[1], &args[2], search)?;
    Ok(if count.is_some() { Reply::array(positions) } else { positions.first().copied().into() })
}
