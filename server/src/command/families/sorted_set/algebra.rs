//! The commands that compute a sorted set from several keys.

use forebay_engine::{Aggregate, Combination, Operator};

use super::listing;
use crate::command::arguments::excerpt;
use crate::command::families::collection::count_limit;
use crate::command::prelude::*;

/// What becomes of the result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Reply,
    Store,
    Count,
}

struct Request<'a> {
    combination: Combination<'a>,
    with_scores: bool,
    count_max: u64,
}

/// The destination and the operands.
pub fn stored_keys(args: Args) -> Vec<usize> {
    let operands = Keys::Counted(2).indexes(args);
    operands.map_or_else(Vec::new, |operands| [vec![1], operands].concat())
}

/// Reads `numkeys key [key ...]`, checks the keys' types, and then reads the options.
fn parse<'a>(
    cx: &mut Context,
    args: Args<'a>,
    operator: Operator,
    purpose: Purpose,
) -> Result<Request<'a>, Failure> {
    let start = if purpose == Purpose::Store { 3 } else { 2 };
    let count = args.clamped(start - 1)? as usize;
    if count == 0 {
        return Err(Failure::err(format_args!(
            "at least 1 input key is needed for '{}' command",
            excerpt(&args.keyword(0))
        )));
    } else if count > args.len() - start {
        return Err(Failure::SYNTAX);
    }
    let keys = args.slice(start..start + count);
    for key in keys.iter() {
        if !matches!(cx.txn.kind(cx.db, key)?, None | Some(Kind::Set | Kind::SortedSet)) {
            return Err(Error::WrongType.into());
        }
    }
    let mut request = Request {
        combination: Combination::new(Kind::SortedSet, operator, keys.iter()),
        with_scores: false,
        count_max: u64::MAX,
    };
    let aggregates = operator != Operator::Difference && purpose != Purpose::Count;
    let mut options = args.options(start + count);
    while let Some(word) = options.keyword() {
        match &*word {
            b"weights" if aggregates && options.rest().len() >= count => {
                for (_, weight) in &mut request.combination.operands {
                    *weight = args
                        .float(options.value()?)
                        .or(Err(Failure::line("ERR weight value is not a float")))?;
                }
            }
            b"aggregate" if aggregates => {
                request.combination.aggregate = match &*args.keyword(options.value()?) {
                    b"sum" => Aggregate::Sum,
                    b"min" => Aggregate::Min,
                    b"max" => Aggregate::Max,
                    b"count" => Aggregate::Count,
                    _ => return Err(Failure::SYNTAX),
                }
            }
            b"withscores" if purpose == Purpose::Reply => request.with_scores = true,
            b"limit" if purpose == Purpose::Count => {
                request.count_max = count_limit(args, options.value()?)?;
            }
            _ => return Err(Failure::SYNTAX),
        }
    }
    Ok(request)
}

pub fn read(cx: &mut Context, args: Args, operator: Operator) -> Outcome {
    let request = parse(cx, args, operator, Purpose::Reply)?;
    Ok(listing(cx.txn.combine(cx.db, &request.combination)?, request.with_scores))
}

pub fn store(cx: &mut Context, args: Args, operator: Operator) -> Outcome {
    let request = parse(cx, args, operator, Purpose::Store)?;
    Ok(cx.txn.store_combined(cx.db, &args[1], &request.combination)?.into())
}

pub fn zintercard(cx: &mut Context, args: Args) -> Outcome {
    let request = parse(cx, args, Operator::Intersection, Purpose::Count)?;
    Ok(cx.txn.count_combined(cx.db, &request.combination, request.count_max)?.into())
}
