//! The commands on ranges of a sorted set.

use forebay_engine::{Edge, Selection, Span};

use super::listing;
use crate::command::prelude::*;
use crate::resp::number::parse_float_loosely;

/// What the bounds of a range are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum By {
    Rank,
    Score,
    Name,
}

/// The edge at a bound, which is the lower one if `side` is the left.
fn edge<T>(bound: T, side: End, includes: bool) -> Edge<T> {
    if includes == (side == End::Left) { Edge::Before(bound) } else { Edge::After(bound) }
}

fn score_edge(text: &[u8], side: End) -> Result<Edge<f64>, Failure> {
    let excluded = text.strip_prefix(b"(");
    let score = parse_float_loosely(excluded.unwrap_or(text));
    let edge = score.map(|score| edge(score, side, excluded.is_none()));
    edge.ok_or(Failure::line("ERR min or max is not a float"))
}

fn name_edge(text: &[u8], side: End) -> Result<Edge<&[u8]>, Failure> {
    match text {
        b"-" => Ok(Edge::First),
        b"+" => Ok(Edge::Last),
        [bracket @ (b'[' | b'('), name @ ..] => Ok(edge(name, side, *bracket == b'[')),
        _ => Err(Failure::line("ERR min or max not valid string range item")),
    }
}

/// The bounds in arguments 2 and 3, of which the first is at the end that `from` names.
fn span(args: Args<'_>, by: By, from: End) -> Result<Span<'_>, Failure> {
    let [min, max] = if from == End::Left { [2, 3] } else { [3, 2] }.map(|at| args.at(at));
    Ok(match by {
        By::Rank => Span::Ranks(args.integer(2)?, args.integer(3)?),
        By::Score => Span::Scores(score_edge(min, End::Left)?, score_edge(max, End::Right)?),
        By::Name => Span::Names(name_edge(min, End::Left)?, name_edge(max, End::Right)?),
    })
}

/// Reads `key start stop` and the options, and says whether WITHSCORES is one. An older command
/// has `fixed` what BYSCORE, BYLEX and REV would say.
fn selection(
    args: Args<'_>,
    fixed: Option<(By, End)>,
    has_reply: bool,
) -> Result<(Selection<'_>, bool), Failure> {
    let ((mut by, mut from), mut with_scores) = (fixed.unzip(), false);
    let (mut offset, mut count, mut options) = (0, -1, args.options(4));
    while let Some(word) = options.keyword() {
        match &*word {
            b"withscores" if has_reply => with_scores = true,
            b"limit" => {
                let (first, second) = (options.value()?, options.value()?);
                (offset, count) = (args.integer(first)?, args.integer(second)?);
            }
            b"rev" if from.is_none() => from = Some(End::Right),
            b"byscore" if by.is_none() => by = Some(By::Score),
            b"bylex" if by.is_none() => by = Some(By::Name),
            _ => return Err(Failure::SYNTAX),
        }
    }
    let (by, from) = (by.unwrap_or(By::Rank), from.unwrap_or(End::Left));
    if by == By::Rank && count != -1 {
        return Err(Failure::err(
            "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        ));
    } else if by == By::Name && with_scores {
        return Err(Failure::err(
            "syntax error, WITHSCORES not supported in combination with BYLEX",
        ));
    }
    // A negative offset passes over everything, and a negative count takes everything.
    let [offset, count_max] = [offset, count].map(|number| number.try_into().unwrap_or(u64::MAX));
    let selection = Selection {
        span: span(args, by, from)?,
        from,
        skip: if by == By::Rank { 0 } else { offset },
        count_max,
    };
    Ok((selection, with_scores))
}

pub fn read(cx: &mut Context, args: Args, fixed: Option<(By, End)>) -> Outcome {
    let (selection, with_scores) = selection(args, fixed, true)?;
    Ok(listing(cx.txn.sorted_set_range(cx.db, &args[1], selection)?, with_scores))
}

pub fn store(cx: &mut Context, args: Args) -> Outcome {
    let (selection, _) = selection(args.skip(1), None, false)?;
    Ok(cx.txn.sorted_set_store_range(cx.db, &args[1], &args[2], selection)?.into())
}

pub fn count(cx: &mut Context, args: Args, by: By) -> Outcome {
    Ok(cx.txn.sorted_set_count(cx.db, &args[1], span(args, by, End::Left)?)?.into())
}

pub fn remove(cx: &mut Context, args: Args, by: By) -> Outcome {
    Ok(cx.txn.sorted_set_remove_range(cx.db, &args[1], span(args, by, End::Left)?)?.into())
}
