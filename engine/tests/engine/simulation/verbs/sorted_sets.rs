//! Sorted sets, each operation beside what a map of scores does. It is sorted whenever it is read.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bytes::Bytes;
use forebay_engine::{Edge, End, Kind, Rescored, Rescoring, Scored, Selection, Span};

use super::members::{follow_sample, name, names, sample, scan, slices};
use super::{Family, algebra, array, items, reply};
use crate::simulation::command::{Args, Verb};
use crate::simulation::model::{Contents, from_end};
use crate::simulation::reply::Reply;

pub type SortedSet = BTreeMap<Bytes, f64>;

impl Contents for SortedSet {
    const KIND: Kind = Kind::SortedSet;

    fn is_gone(&self) -> bool {
        self.is_empty()
    }
}

/// Reads the order by score, and the index by name too.
pub const ALL: Verb = Verb {
    name: "sorted-members",
    weight: 1,
    engine: |txn, a| {
        let all = Span::Ranks(0, -1).into();
        let ranked: Vec<Scored> = items(txn.sorted_set_range(a.key.db, &a.key.name, all)?)?;
        let members = ranked.iter().map(|scored| &scored.member[..]);
        let scores = txn.sorted_set_scores(a.key.db, &a.key.name, members)?;
        Ok((ranked, scores).into())
    },
    model: |model, a, _| {
        let ranked = ranked(&*model.read(&a.key)?, End::Left);
        let scores = array(ranked.iter().map(|(_, score)| Some(*score)));
        Ok((ranked, scores).into())
    },
};

const ADD: Verb = Verb {
    name: "sorted-add",
    weight: 20,
    engine: |txn, a| {
        let names = names(a);
        let members = scores(a).zip(slices(&names));
        txn.sorted_set_add(a.key.db, &a.key.name, rule(a), members).map(Reply::debug)
    },
    model: |model, a, _| {
        model.edit(&a.key, |set: &mut SortedSet| {
            let (Rescoring { must_exist, must_be }, mut tally) = (rule(a), Rescored::default());
            for (score, member) in scores(a).zip(names(a)) {
                let order = set.get(&member).map(|old| score.total_cmp(old));
                if must_exist.is_none_or(|must| must == order.is_some())
                    && must_be.zip(order).is_none_or(|(must, order)| must == order)
                {
                    tally.added += u64::from(order.is_none());
                    tally.changed += u64::from(order.is_some_and(Ordering::is_ne));
                    set.insert(member, score);
                }
            }
            Reply::debug(tally)
        })
    },
};

pub const FAMILY: Family = Family {
    prefix: "zset",
    summary: None,
    verbs: &[
        ADD,
        Verb {
            name: "sorted-increment",
            weight: 4,
            engine: |txn, a| {
                let (rule, by) = (Rescoring::default(), a.index as f64);
                reply(txn.sorted_set_increment(a.key.db, &a.key.name, rule, by, &name(&a.needle)))
            },
            model: |model, a, _| {
                reply(model.edit(&a.key, |set: &mut SortedSet| {
                    let score = set.entry(name(&a.needle)).or_default();
                    *score += a.index as f64;
                    Some(*score)
                }))
            },
        },
        Verb {
            name: "sorted-remove",
            weight: 6,
            engine: |txn, a| reply(txn.sorted_set_remove(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                reply(model.edit(&a.key, |set: &mut SortedSet| {
                    names(a).iter().filter_map(|name| set.remove(name)).count()
                }))
            },
        },
        Verb {
            name: "sorted-rank",
            weight: 3,
            engine: |txn, a| {
                reply(txn.sorted_set_rank(a.key.db, &a.key.name, a.end, &name(&a.needle)))
            },
            model: |model, a, _| {
                let (ranked, name) = (ranked(&*model.read(&a.key)?, a.end), name(&a.needle));
                let rank = ranked.iter().position(|(member, _)| *member == name);
                Ok(rank.map(|rank| (rank, ranked[rank].1)).into())
            },
        },
        Verb {
            name: "sorted-pop",
            weight: 5,
            engine: |txn, a| match a.flag {
                true => reply(txn.sorted_set_pop(a.key.db, &a.key.name, a.end, a.count)),
                false => reply(items::<Scored>(txn.sorted_set_pop_many(
                    a.key.db,
                    &a.key.name,
                    a.end,
                    a.count,
                )?)),
            },
            model: |model, a, _| {
                model.edit(&a.key, |set: &mut SortedSet| {
                    let outermost = ranked(set, a.end).into_iter().take(a.count as usize);
                    array(outermost.filter_map(|(member, _)| set.remove_entry(&member)))
                })
            },
        },
        Verb {
            name: "sorted-range",
            weight: 3,
            engine: |txn, a| {
                let selection = Selection { from: a.end, ..span(a).into() };
                reply(items::<Scored>(txn.sorted_set_range(a.key.db, &a.key.name, selection)?))
            },
            model: |model, a, _| Ok(selected(&*model.read(&a.key)?, a, a.end).into()),
        },
        Verb {
            name: "sorted-remove-range",
            weight: 3,
            engine: |txn, a| reply(txn.sorted_set_remove_range(a.key.db, &a.key.name, span(a))),
            model: |model, a, _| {
                reply(model.edit(&a.key, |set: &mut SortedSet| {
                    selected(set, a, End::Left).iter().filter_map(|(it, _)| set.remove(it)).count()
                }))
            },
        },
        Verb {
            name: "sorted-store-range",
            weight: 1,
            engine: |txn, a| {
                let (db, selection) = (a.key.db, span(a).into());
                reply(txn.sorted_set_store_range(db, &a.other.name, &a.key.name, selection))
            },
            model: |model, a, _| {
                let members = selected(&*model.read(&a.key)?, a, End::Left);
                model.replace(&a.neighbour(), SortedSet::from_iter(members.clone()), None);
                Ok(members.len().into())
            },
        },
        Verb {
            name: "sorted-sample",
            weight: 1,
            engine: |txn, a| {
                reply(items::<Scored>(txn.sorted_set_sample(a.key.db, &a.key.name, sample(a))?))
            },
            model: |model, a, seen| {
                Ok(follow_sample(array(SortedSet::clone(&*model.read(&a.key)?)), sample(a), seen))
            },
        },
        Verb {
            name: "sorted-scan",
            weight: 1,
            engine: |txn, a| {
                scan(a, |step| {
                    let page = txn.sorted_set_scan(a.key.db, &a.key.name, step)?;
                    Ok(page.map(|scored| (scored.member, scored.score)))
                })
            },
            model: |model, a, _| Ok(array(SortedSet::clone(&*model.read(&a.key)?))),
        },
        algebra::OF_SORTED_SETS,
    ],
};

fn scores(a: &Args) -> impl Iterator<Item = f64> {
    (a.index..).map(|number| (number * 37 % 101) as f64)
}

fn rule(a: &Args) -> Rescoring {
    Rescoring {
        must_exist: a.pick(&[None, None, None, Some(false), Some(true)]),
        must_be: a.pick(&[None, None, Some(Ordering::Less), Some(Ordering::Greater)]),
    }
}

fn span(a: &Args) -> Span<'static> {
    let score = |index: i64| Edge::Before(index as f64);
    match a.flag {
        true => Span::Ranks(a.index, a.other_index),
        false => Span::Scores(score(a.index), score(a.other_index)),
    }
}

/// By score and then by name, from an end.
fn ranked(set: &SortedSet, from: End) -> Vec<(Bytes, f64)> {
    let mut members = Vec::from_iter(set.clone());
    members.sort_by(|a, b| a.1.total_cmp(&b.1));
    from_end(members, from).collect()
}

/// The members of [`span`].
fn selected(set: &SortedSet, a: &Args, from: End) -> Vec<(Bytes, f64)> {
    let mut members = ranked(set, from);
    if a.flag {
        return members[super::span(set.len(), a.index, a.other_index)].to_vec();
    }
    members.retain(|(_, score)| (a.index as f64..a.other_index as f64).contains(score));
    members
}
