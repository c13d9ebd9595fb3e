//! SORT: the elements of a list, set or sorted set, ordered by themselves or by other keys.

use bytes::Bytes;
use forebay_engine::{Item, Scored, Selection, Span};

use crate::command::prelude::*;
use crate::resp::number::parse_float_loosely;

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
                    request.skip = args.integer(offset)?.max(0) as u64;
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

    fn limit<T>(&self, elements: Vec<T>) -> impl Iterator<Item = T> + use<T> {
        let count = self.count_max.unwrap_or(u64::MAX) as usize;
        elements.into_iter().skip(self.skip as usize).take(count)
    }
}

fn keys(args: Args) -> Vec<usize> {
    let destination = Request::parse(args, true).ok().and_then(|request| request.store);
    [1].into_iter().chain(destination).collect()
}

/// What a pattern names for an element: `#` the element, `name*` a string, `name*->field` a field.
fn look_up(cx: &mut Context, pattern: &[u8], element: &Bytes) -> Result<Option<Bytes>, Error> {
    let Some(star) = memchr::memchr(b'*', pattern) else {
        return Ok((pattern == b"#").then(|| element.clone()));
    };
    let (prefix, rest) = (&pattern[..star], &pattern[star + 1..]);
    let arrow = memchr::memmem::find(rest, b"->").filter(|at| at + 2 < rest.len());
    let key = [prefix, element, &rest[..arrow.unwrap_or(rest.len())]].concat();
    let found = match arrow {
        Some(at) => cx.txn.hash_get(cx.db, &key, &rest[at + 2..]),
        None => cx.txn.string_get(cx.db, &key),
    };
    if let Err(Error::WrongType) = found { Ok(None) } else { found }
}

/// The elements of a list or sorted set that LIMIT picks in the key's own order, or else all.
fn elements(
    cx: &mut Context,
    key: &[u8],
    kind: Option<Kind>,
    picks: Option<&Request>,
) -> Result<Vec<Bytes>, Error> {
    let descends = picks.is_some_and(|request| request.descends);
    let skip = picks.map_or(0, |request| request.skip);
    let count_max = picks.and_then(|request| request.count_max).unwrap_or(u64::MAX);
    let (entries, element): (_, fn(Item) -> Bytes) = match kind {
        Some(Kind::SortedSet) => {
            let selection = Selection {
                span: Span::Ranks(0, -1),
                from: if descends { End::Right } else { End::Left },
                skip,
                count_max,
            };
            (cx.txn.sorted_set_range(cx.db, key, selection)?, |item| Scored::from(item).member)
        }
        Some(Kind::Set) => (cx.txn.set_members(cx.db, key)?, |item| item.tag),
        _ => {
            let len = cx.txn.list_len(cx.db, key)?;
            let (near, far) = (skip.min(len), skip.saturating_add(count_max).min(len));
            let (start, end) = if descends { (len - far, len - near) } else { (near, far) };
            if start == end {
                return Ok(Vec::new());
            }
            (cx.txn.list_range(cx.db, key, start as i64, end as i64 - 1)?, |item| item.value)
        }
    };
    let mut elements: Vec<_> = cx.txn.collect(entries)?.into_iter().map(element).collect();
    if descends && kind == Some(Kind::List) {
        elements.reverse();
    }
    Ok(elements)
}

/// Sorts elements and applies LIMIT. Equal numbers are ordered by their elements' bytes.
fn order(cx: &mut Context, elements: Vec<Bytes>, request: &Request) -> Result<Vec<Bytes>, Failure> {
    const NOT_NUMBER: Failure =
        Failure::line("ERR One or more scores can't be converted into double");
    let (mut weighed, mut allowance) = (Vec::with_capacity(elements.len()), cx.txn.allowance());
    for element in elements {
        let weight = match request.by {
            Some(pattern) => look_up(cx, pattern, &element)?,
            None => Some(element.clone()),
        };
        weighed.push(if request.is_textual {
            allowance.spend(weight.as_ref().map_or(0, Bytes::len) as u64)?;
            (0.0, weight, element)
        } else {
            let number = weight.map_or(Some(0.0), |text| parse_float_loosely(&text));
            (number.ok_or(NOT_NUMBER)? + 0.0, Some(element.clone()), element)
        });
    }
    weighed.sort_by(|a, b| {
        let order = f64::total_cmp(&a.0, &b.0).then_with(|| a.1.cmp(&b.1));
        if request.descends { order.reverse() } else { order }
    });
    Ok(request.limit(weighed).map(|(_, _, element)| element).collect())
}

fn sort(cx: &mut Context, args: Args, may_store: bool) -> Outcome {
    let (mut request, kind) = (Request::parse(args, may_store)?, cx.txn.kind(cx.db, &args[1])?);
    // A set has no order of its own that a stored result or a script could rely on.
    if request.keeps_order && kind == Some(Kind::Set) && (request.store.is_some() || cx.in_script) {
        (request.keeps_order, request.is_textual, request.by) = (false, true, None);
    }
    // Starting over for each cold key that a pattern names would take quadratic time.
    cx.txn.never_retry();
    let all = elements(cx, &args[1], kind, request.keeps_order.then_some(&request))?;
    let chosen = match kind {
        _ if !request.keeps_order => order(cx, all, &request)?,
        Some(Kind::Set) => request.limit(all).collect(),
        _ => all,
    };
    if request.gets.is_empty() {
        request.gets.push(b"#");
    }
    let (mut values, mut allowance) = (Vec::new(), cx.txn.allowance());
    for element in &chosen {
        for pattern in &request.gets {
            let value = look_up(cx, pattern, element)?;
            allowance.spend(value.as_ref().map_or(0, Bytes::len) as u64)?;
            values.push(value);
        }
    }
    let Some(destination) = request.store.map(|at| args.at(at)) else {
        return Ok(Reply::array(values));
    };
    cx.txn.delete(cx.db, destination)?;
    if !values.is_empty() {
        let stored = values.iter().map(|value| value.as_deref().unwrap_or_default());
        cx.txn.list_push(cx.db, destination, End::Right, stored)?;
    }
    Ok(values.len().into())
}
