//! Hashes, sets and sorted sets.

use bytes::Bytes;
use forebay_engine::{Combination, Edge, Kind, Operator, Rescoring, Result, Selection, Span, Txn};

use super::{Family, items, reply};
use crate::simulation::command::{Args, Verb};
use crate::simulation::reply::Reply;

pub const HASHES: Family = Family {
    prefix: "hash",
    summary: None,
    verbs: &[
        Verb::new("hash-set", 20, |txn, a| {
            let names = names(a);
            reply(txn.hash_set(a.key.db, &a.key.name, slices(&names).zip(&a.values)))
        }),
        Verb::new("hash-get", 4, |txn, a| {
            reply(txn.hash_get_many(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("hash-take", 4, |txn, a| {
            reply(txn.hash_take(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("hash-remove", 8, |txn, a| {
            reply(txn.hash_remove(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("hash-update", 4, |txn, a| {
            let append = |old: Option<&[u8]>| Ok([old.unwrap_or_default(), b"+"].concat());
            reply(txn.hash_update(a.key.db, &a.key.name, &name(&a.needle), append).map(Bytes::from))
        }),
    ],
};

pub const SETS: Family = Family {
    prefix: "set",
    summary: None,
    verbs: &[
        Verb::new("set-add", 14, |txn, a| {
            reply(txn.set_add(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("set-remove", 8, |txn, a| {
            reply(txn.set_remove(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("set-contains", 3, |txn, a| {
            reply(txn.set_contains_many(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("set-move", 4, |txn, a| {
            reply(txn.set_move(a.key.db, &a.key.name, &a.other.name, &name(&a.needle)))
        }),
        // Which members go is random, so it is undone.
        Verb::new("set-pop", 2, |txn, a| {
            let mut popped = 0;
            let undone = txn.nested(|txn| {
                popped = txn.set_pop(a.key.db, &a.key.name, a.count).map_err(Some)?.len();
                Err::<(), _>(None)
            });
            undone.unwrap_err().map_or(Ok(popped.into()), Err)
        }),
        Verb::new("set-combine", 2, |txn, a| combine(txn, a, Kind::Set)),
    ],
};

pub const SORTED_SETS: Family = Family {
    prefix: "zset",
    summary: None,
    verbs: &[
        Verb::new("sorted-add", 20, |txn, a| {
            let scores = (a.index..).map(|number| (number * 37 % 101) as f64);
            let rule = Rescoring::default();
            let rescored =
                txn.sorted_set_add(a.key.db, &a.key.name, rule, scores.zip(slices(&names(a))))?;
            Ok(Reply::debug(rescored))
        }),
        Verb::new("sorted-increment", 4, |txn, a| {
            let (rule, by) = (Rescoring::default(), a.index as f64);
            reply(txn.sorted_set_increment(a.key.db, &a.key.name, rule, by, &name(&a.needle)))
        }),
        Verb::new("sorted-remove", 6, |txn, a| {
            reply(txn.sorted_set_remove(a.key.db, &a.key.name, slices(&names(a))))
        }),
        Verb::new("sorted-rank", 3, |txn, a| {
            reply(txn.sorted_set_rank(a.key.db, &a.key.name, a.end, &name(&a.needle)))
        }),
        Verb::new("sorted-pop", 5, |txn, a| {
            txn.sorted_set_pop(a.key.db, &a.key.name, a.end, a.count).map(Reply::debug)
        }),
        Verb::new("sorted-range", 3, |txn, a| {
            let selection = Selection { from: a.end, ..span(a).into() };
            items(txn.sorted_set_range(a.key.db, &a.key.name, selection)?)
        }),
        Verb::new("sorted-remove-range", 3, |txn, a| {
            reply(txn.sorted_set_remove_range(a.key.db, &a.key.name, span(a)))
        }),
        Verb::new("sorted-store-range", 1, |txn, a| {
            reply(txn.sorted_set_store_range(a.key.db, &a.other.name, &a.key.name, span(a).into()))
        }),
        Verb::new("sorted-combine", 2, |txn, a| combine(txn, a, Kind::SortedSet)),
    ],
};

/// Reads the order by score, and the index by name too.
pub fn describe_sorted_set(txn: &mut Txn, a: &Args) -> Result<Reply> {
    let ranked = txn.sorted_set_range(a.key.db, &a.key.name, Span::Ranks(0, -1).into())?;
    let ranked: Vec<_> = ranked.collect::<Result<_>>()?;
    let members = ranked.iter().map(|item| forebay_engine::Scored::from(item.clone()).member);
    let scores = txn.sorted_set_scores(a.key.db, &a.key.name, slices(&Vec::from_iter(members)))?;
    Ok((ranked, scores).into())
}

/// One of a few hundred names, so that they recur. Some differ only after a long prefix.
fn name(value: &Bytes) -> Vec<u8> {
    let number = crc32c::crc32c(value) % 400;
    format!("{}{number}", "long".repeat(if number < 30 { 40 } else { 0 })).into_bytes()
}

fn names(a: &Args) -> Vec<Vec<u8>> {
    a.values.iter().map(name).collect()
}

fn slices(names: &[impl AsRef<[u8]>]) -> impl Iterator<Item = &[u8]> {
    names.iter().map(AsRef::as_ref)
}

fn span(a: &Args) -> Span<'static> {
    let score = |index: i64| Edge::Before(index as f64);
    match a.flag {
        true => Span::Ranks(a.index, a.other_index),
        false => Span::Scores(score(a.index), score(a.other_index)),
    }
}

fn combine(txn: &mut Txn, a: &Args, kind: Kind) -> Result<Reply> {
    let operators = [Operator::Union, Operator::Intersection, Operator::Difference];
    let combination =
        Combination::new(kind, operators[a.count as usize % 3], [&*a.key.name, &*a.other.name]);
    reply(txn.store_combined(a.key.db, &a.other.name, &combination))
}
