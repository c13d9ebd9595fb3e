//! Sets, each operation beside what a `BTreeSet` does.

use std::collections::BTreeSet;

use bytes::Bytes;
use forebay_engine::{Entries, Kind, Result, Sample};

use super::members::{follow_sample, name, names, sample, scan, slices};
use super::{Family, algebra, array, reply};
use crate::simulation::command::Verb;
use crate::simulation::model::Contents;
use crate::simulation::reply::Reply;

pub type Set = BTreeSet<Bytes>;

impl Contents for Set {
    const KIND: Kind = Kind::Set;

    fn is_gone(&self) -> bool {
        self.is_empty()
    }
}

pub const ALL: Verb = Verb {
    name: "set-members",
    weight: 1,
    engine: |txn, a| {
        let mut members = members(txn.set_members(a.key.db, &a.key.name)?)?;
        members.sort();
        Ok(members.into())
    },
    model: |model, a, _| Ok(array(Set::clone(&*model.read(&a.key)?))),
};

pub const FAMILY: Family = Family {
    prefix: "set",
    summary: None,
    verbs: &[
        Verb {
            name: "set-add",
            weight: 14,
            engine: |txn, a| reply(txn.set_add(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                reply(model.edit(&a.key, |set: &mut Set| {
                    names(a).into_iter().filter(|name| set.insert(name.clone())).count()
                }))
            },
        },
        Verb {
            name: "set-remove",
            weight: 8,
            engine: |txn, a| reply(txn.set_remove(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                reply(model.edit(&a.key, |set: &mut Set| {
                    names(a).into_iter().filter(|name| set.remove(name)).count()
                }))
            },
        },
        Verb {
            name: "set-contains",
            weight: 3,
            engine: |txn, a| reply(txn.set_contains_many(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                let set = model.read::<Set>(&a.key)?;
                Ok(array(names(a).iter().map(|name| set.contains(name))))
            },
        },
        Verb {
            name: "set-move",
            weight: 4,
            engine: |txn, a| {
                reply(txn.set_move(a.key.db, &a.key.name, &a.other.name, &name(&a.needle)))
            },
            model: |model, a, _| {
                let (source, member) = (model.read::<Set>(&a.key)?, name(&a.needle));
                if !source.is_empty() {
                    model.read::<Set>(&a.neighbour())?;
                }
                if source.contains(&member) && a.key != a.neighbour() {
                    model.edit(&a.key, |set: &mut Set| set.remove(&member))?;
                    model.edit(&a.neighbour(), |set: &mut Set| set.insert(member.clone()))?;
                }
                Ok(source.contains(&member).into())
            },
        },
        Verb {
            name: "set-pop",
            weight: 2,
            engine: |txn, a| reply(members(txn.set_pop_many(a.key.db, &a.key.name, a.count)?)),
            model: |model, a, seen| {
                model.edit(&a.key, |set: &mut Set| {
                    let popped = follow_sample(array(set.clone()), Sample::Distinct(a.count), seen);
                    popped
                        .items()
                        .iter()
                        .filter_map(Reply::bytes)
                        .for_each(|it| _ = set.remove(it));
                    popped
                })
            },
        },
        Verb {
            name: "set-sample",
            weight: 1,
            engine: |txn, a| reply(members(txn.set_sample(a.key.db, &a.key.name, sample(a))?)),
            model: |model, a, seen| {
                Ok(follow_sample((ALL.model)(model, a, seen)?, sample(a), seen))
            },
        },
        Verb {
            name: "set-scan",
            weight: 1,
            engine: |txn, a| {
                scan(a, |step| Ok(txn.set_scan(a.key.db, &a.key.name, step)?.map(|it| (it, ()))))
            },
            model: |model, a, _| {
                Ok(array(model.read::<Set>(&a.key)?.iter().map(|it| (it.clone(), ()))))
            },
        },
        algebra::OF_SETS,
    ],
};

fn members(entries: Entries) -> Result<Vec<Bytes>> {
    entries.map(|item| item.map(|item| item.tag)).collect()
}
