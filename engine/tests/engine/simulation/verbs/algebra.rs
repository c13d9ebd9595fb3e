//! Unions, intersections and differences of two keys, stored in the second.

use forebay_engine::{Combination, Kind, Operator, Result, Txn};

use super::reply;
use super::sets::Set;
use super::sorted_sets::SortedSet;
use crate::simulation::command::{Args, Key, Verb};
use crate::simulation::model::{Contents, Model};
use crate::simulation::reply::Reply;

pub const OF_SETS: Verb = Verb {
    name: "set-combine",
    weight: 2,
    engine: |txn, a| combine(txn, a, Kind::Set),
    model: |model, a, _| {
        let members = combined(a, scored(model, &a.key)?, scored(model, &a.neighbour())?);
        Ok(store(model, a, members.len(), Set::from_iter(members.into_keys())))
    },
};

pub const OF_SORTED_SETS: Verb = Verb {
    name: "sorted-combine",
    weight: 2,
    engine: |txn, a| combine(txn, a, Kind::SortedSet),
    model: |model, a, _| {
        let mut read = |key: &Key| match model.read::<SortedSet>(key) {
            Ok(members) => Ok(SortedSet::clone(&members)),
            Err(_) => scored(model, key),
        };
        let members = combined(a, read(&a.key)?, read(&a.neighbour())?);
        Ok(store(model, a, members.len(), members))
    },
};

fn operator(a: &Args) -> Operator {
    a.pick(&[Operator::Union, Operator::Intersection, Operator::Difference])
}

fn combine(txn: &mut Txn, a: &Args, kind: Kind) -> Result<Reply> {
    let combination = Combination::new(kind, operator(a), [&*a.key.name, &*a.other.name]);
    reply(txn.store_combined(a.key.db, &a.other.name, &combination))
}

/// A plain set, whose members count as having the score 1.
fn scored(model: &mut Model, key: &Key) -> Result<SortedSet> {
    Ok(model.read::<Set>(key)?.iter().map(|member| (member.clone(), 1.0)).collect())
}

fn combined(a: &Args, mut first: SortedSet, mut second: SortedSet) -> SortedSet {
    match operator(a) {
        Operator::Union => {}
        Operator::Intersection => {
            first.retain(|member, _| second.contains_key(member));
            second.retain(|member, _| first.contains_key(member));
        }
        Operator::Difference => {
            first.retain(|member, _| !second.contains_key(member));
            second.clear();
        }
    }
    second.into_iter().for_each(|(member, score)| *first.entry(member).or_default() += score);
    first
}

fn store(model: &mut Model, a: &Args, len: usize, contents: impl Contents) -> Reply {
    model.replace(&a.neighbour(), contents, None);
    len.into()
}
