//! SORT: the elements of a list, set or sorted set, ordered by themselves or by other keys.

use forebay_engine::{Order, Sorting};

use crate::command::prelude::*;
use crate::resp::number::parse_weight;

#[rustfmt::skip]
pub(super) const FAMILY: Family = Family { group: "generic", title: "Keys", commands: &[
    Command::grow("sort", -2, Keys::Found(keys), |cx, args| sort(cx, args, true))
        .doc("key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA] [STORE destination]",
             "Returns or stores the elements of a list, set or sorted set in order."),
    Command::read("sort_ro", -2, Keys::FIRST, |cx, args| sort(cx, args, false))
        .doc("key [BY pattern] [LIMIT offset count] [GET pattern ...] [ASC|DESC] [ALPHA]", "SORT without STORE."),
]};

#[derive(Default)]
struct Request<'a> {
    by: Option<&'a [u8]>,
    /// Set by a pattern for BY that is the same for all elements.
    keeps_order: bool,
    gets: Vec<&'a [u8]>,
    skip: u64,
    count_max: Option<u64>,
    descends: bool,
    is_textual: bool,
    /// The index of the destination.
    store: Option<usize>,
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>, may_store: bool) -> Result<Request<'a>, Failure> {
        let (mut request, mut options) = (Request::default(), args.options(2));
        while let Some(word) = options.keyword() {
            match &*word {
                b"asc" | b"desc" => request.descends = &*word == b"desc",
                b"alpha" => request.is_textual = true,
                b"limit" => {
                    let (offset, count) = (options.value()?, options.value()?);
                    request.skip = args.clamped(offset)?;
                    request.count_max = args.integer(count)?.try_into().ok();
                }
                b"by" => {
                    let pattern = request.by.insert(args.at(options.value()?));
                    request.keeps_order |= !pattern.contains(&b'*');
                }
                b"get" => request.gets.push(args.at(options.value()?)),
                b"store" if may_store => request.store = Some(options.value()?),
                _ => return Err(Failure::SYNTAX),
            }
        }
        Ok(request)
    }
}

fn keys(args: Args) -> Vec<usize> {
    let destination = Request::parse(args, true).ok().and_then(|request| request.store);
    [1].into_iter().chain(destination).collect()
}

fn sort(cx: &mut Context, args: Args, may_store: bool) -> Outcome {
    let (request, kind) = (Request::parse(args, may_store)?, cx.txn.kind(cx.db, &args[1])?);
    // A set has no order of its own that a stored result or a script could rely on.
    let needs_order = kind == Some(Kind::Set) && (request.store.is_some() || cx.in_script);
    let (order, by) = match request {
        Request { keeps_order: true, .. } if needs_order => (Order::Text, None),
        Request { keeps_order: true, .. } => (Order::Stored, None),
        Request { is_textual: true, by, .. } => (Order::Text, by),
        Request { by, .. } => (Order::Numeric(parse_weight), by),
    };
    let sorting = Sorting {
        order,
        by,
        from: if request.descends { End::Right } else { End::Left },
        skip: request.skip,
        count_max: request.count_max.unwrap_or(u64::MAX),
        gets: request.gets,
    };
    Ok(match request.store {
        Some(at) => cx.txn.store_sorted(cx.db, args.at(at), &args[1], &sorting)?.into(),
        None => {
            let values = cx.txn.sort(cx.db, &args[1], &sorting)?;
            Reply::streamed(values, Layout::Array(|item| item.into_sorted().into()))
        }
    })
}
