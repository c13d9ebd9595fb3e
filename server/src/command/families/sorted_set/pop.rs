//! The commands that take members from an end of a sorted set.

use forebay_engine::batch::Interest;

use super::{listing, pair};
use crate::command::arguments::MultiPop;
use crate::command::blocking::{self, Taken};
use crate::command::events;
use crate::command::prelude::*;

const MEMBERS: Interest = Interest::Kind(Kind::SortedSet);

fn end(args: Args, index: usize) -> Result<End, Failure> {
    match &*args.keyword(index) {
        b"min" => Ok(End::Left),
        b"max" => Ok(End::Right),
        _ => Err(Failure::SYNTAX),
    }
}

fn pop_one(txn: &mut Txn, db: Db, key: &[u8], from: End) -> Result<Option<[Reply; 2]>, Error> {
    let mark = Mark::new(txn);
    let popped = txn.sorted_set_pop(db, key, from, 1)?.pop();
    mark.name_rest(txn, Some(events::sorted_pop(from)));
    Ok(popped.map(|scored| pair(scored).into()))
}

pub fn pop(cx: &mut Context, args: Args, from: End) -> Outcome {
    match args.len() {
        2 => Ok(Reply::array(pop_one(cx.txn, cx.db, &args[1], from)?.into_iter().flatten())),
        3 => {
            let popped = cx.txn.sorted_set_pop_many(cx.db, &args[1], from, args.count(2)?)?;
            Ok(listing(popped, true))
        }
        _ => Err(Failure::SYNTAX),
    }
}

pub fn blocking_pop(cx: &mut Context, args: Args, from: End) -> Outcome {
    let keys = args.slice(1..args.len() - 1);
    let timeout = args.timeout_seconds(args.len() - 1, cx.txn.now_ms())?;
    blocking::first_or_wait(cx, keys, MEMBERS, timeout, move |txn, db, key| {
        let popped = pop_one(txn, db, key, from)?;
        Ok(popped.map(|[member, score]| Reply::array([Reply::copied(key), member, score])))
    })
}

fn pop_many(from: End, count: u64) -> impl FnMut(&mut Txn, Db, &[u8]) -> Taken {
    move |txn, db, key| {
        let mark = Mark::new(txn);
        let popped = txn.sorted_set_pop_many(db, key, from, count)?;
        mark.name_rest(txn, Some(events::sorted_pop(from)));
        let layout = Layout::Array(|item| Reply::array(<[Reply; 2]>::from(pair(item.into()))));
        let reply = |popped| Reply::array([Reply::copied(key), Reply::streamed(popped, layout)]);
        Ok((!popped.is_empty()).then(|| reply(popped)))
    }
}

pub fn zmpop(cx: &mut Context, args: Args) -> Outcome {
    let MultiPop { keys, from, count } = MultiPop::parse(args.skip(1), end)?;
    let taken = blocking::first(cx.txn, cx.db, keys.iter(), pop_many(from, count))?;
    Ok(taken.unwrap_or(Reply::NilArray))
}

pub fn bzmpop(cx: &mut Context, args: Args) -> Outcome {
    let MultiPop { keys, from, count } = MultiPop::parse(args.skip(2), end)?;
    let timeout = args.timeout_seconds(1, cx.txn.now_ms())?;
    blocking::first_or_wait(cx, keys, MEMBERS, timeout, pop_many(from, count))
}
