//! Lists, each operation beside what a `VecDeque` does.

use std::collections::VecDeque;

use bytes::Bytes;
use forebay_engine::{End, Error, Kind, Search};

use super::{Family, from_head, reply, span};
use crate::simulation::command::{Args, Verb};
use crate::simulation::model::{Contents, pop, push};

pub type List = VecDeque<Bytes>;

impl Contents for List {
    const KIND: Kind = Kind::List;

    fn is_gone(&self) -> bool {
        self.is_empty()
    }
}

pub const PUSH: Verb = Verb {
    name: "push",
    weight: 45,
    engine: |txn, a| reply(txn.list_push(a.key.db, &a.key.name, a.end, &a.values)),
    model: |model, a, _| {
        reply(model.edit(&a.key, |list: &mut List| {
            a.values.iter().for_each(|value| push(list, a.end, value.clone()));
            list.len()
        }))
    },
};

pub const POP: Verb = Verb {
    name: "pop",
    weight: 14,
    engine: |txn, a| reply(txn.list_pop(a.key.db, &a.key.name, a.end)),
    model: |model, a, _| reply(model.edit(&a.key, |list: &mut List| pop(list, a.end))),
};

pub const POP_MANY: Verb = Verb {
    name: "pop-many",
    weight: 6,
    engine: |txn, a| reply(txn.list_pop_many(a.key.db, &a.key.name, a.end, a.count)),
    model: |model, a, _| {
        reply(model.edit(&a.key, |list: &mut List| {
            let exists = !list.is_empty();
            exists.then(|| Vec::from_iter((0..a.count).map_while(|_| pop(list, a.end))))
        }))
    },
};

/// Within the first key's database.
pub const MOVE: Verb = Verb {
    name: "move",
    weight: 14,
    engine: |txn, a| reply(txn.list_move(a.key.db, &a.key.name, a.end, &a.other.name, a.other_end)),
    model: |model, a, _| {
        let target = a.neighbour();
        if model.read::<List>(&a.key)?.is_empty() {
            return Ok(().into());
        }
        model.read::<List>(&target)?;
        // A list that moves its only element to itself keeps its deadline.
        let element = model.edit(&a.key, |list: &mut List| {
            let element = pop(list, a.end).unwrap();
            if target == a.key {
                push(list, a.other_end, element.clone());
            }
            element
        })?;
        if target != a.key {
            model.edit(&target, |list: &mut List| push(list, a.other_end, element.clone()))?;
        }
        Ok(Some(element).into())
    },
};

pub const RANGE: Verb = Verb {
    name: "range",
    weight: 4,
    engine: |txn, a| {
        let entries = txn.list_range(a.key.db, &a.key.name, a.index, a.other_index)?;
        Ok(Vec::from_iter(txn.collect(entries)?.into_iter().map(|item| item.value)).into())
    },
    model: |model, a, _| {
        let list = model.read::<List>(&a.key)?;
        Ok(Vec::from_iter(list.range(span(list.len(), a.index, a.other_index)).cloned()).into())
    },
};

pub const FAMILY: Family = Family {
    prefix: "list",
    summary: None,
    verbs: &[
        PUSH,
        POP,
        POP_MANY,
        MOVE,
        RANGE,
        Verb {
            name: "index",
            weight: 4,
            engine: |txn, a| reply(txn.list_get(a.key.db, &a.key.name, a.index)),
            model: |model, a, _| {
                let list = model.read::<List>(&a.key)?;
                Ok(position(&list, a.index).map(|at| list[at].clone()).into())
            },
        },
        Verb {
            name: "set-index",
            weight: 8,
            engine: |txn, a| reply(txn.list_set(a.key.db, &a.key.name, a.index, a.value().into())),
            model: |model, a, _| {
                model.get(&a.key).ok_or(Error::NoSuchKey)?;
                let at = position(&*model.read::<List>(&a.key)?, a.index);
                let at = at.ok_or(Error::IndexOutOfRange)?;
                reply(model.edit(&a.key, |list: &mut List| list[at] = a.value().clone()))
            },
        },
        Verb {
            name: "trim",
            weight: 4,
            engine: |txn, a| {
                let (start, stop) = trimmed(a);
                reply(txn.list_trim(a.key.db, &a.key.name, start, stop))
            },
            model: |model, a, _| {
                let (start, stop) = trimmed(a);
                reply(model.edit(&a.key, |list: &mut List| {
                    *list = list.drain(span(list.len(), start, stop)).collect()
                }))
            },
        },
        Verb {
            name: "insert",
            weight: 6,
            engine: |txn, a| {
                reply(txn.list_insert(a.key.db, &a.key.name, a.end, &a.needle, a.value().into()))
            },
            model: |model, a, _| {
                model.get(&a.key).ok_or(Error::NoSuchKey)?;
                reply(model.edit(&a.key, |list: &mut List| {
                    let pivot = list.iter().position(|element| *element == a.needle)?;
                    list.insert(pivot + usize::from(a.end == End::Right), a.value().clone());
                    Some(list.len())
                }))
            },
        },
        Verb {
            name: "remove",
            weight: 8,
            engine: |txn, a| reply(txn.list_remove(a.key.db, &a.key.name, removals(a), &a.needle)),
            model: |model, a, _| {
                let search = match removals(a) {
                    0 => Search::first(End::Left, u64::MAX),
                    count => Search::first(a.end, count.unsigned_abs()),
                };
                reply(model.edit(&a.key, |list: &mut List| {
                    let mut found = positions(list, &a.needle, search);
                    found.sort_unstable();
                    found.iter().rev().filter_map(|&at| list.remove(at)).count()
                }))
            },
        },
        Verb {
            name: "positions",
            weight: 4,
            engine: |txn, a| reply(txn.list_positions(a.key.db, &a.key.name, &a.needle, search(a))),
            model: |model, a, _| {
                Ok(positions(&*model.read::<List>(&a.key)?, &a.needle, search(a)).into())
            },
        },
    ],
};

fn position(list: &List, index: i64) -> Option<usize> {
    usize::try_from(from_head(list.len(), index)).ok().filter(|at| *at < list.len())
}

/// Keeps a middle, since two indexes of any sign would mostly keep nothing.
fn trimmed(a: &Args) -> (i64, i64) {
    (a.index.abs() / 2, -1 - a.other_index.abs() / 2)
}

fn removals(a: &Args) -> i64 {
    i64::from(a.flag) * a.count as i64 * if a.end == End::Left { 1 } else { -1 }
}

fn search(a: &Args) -> Search {
    Search {
        from: a.end,
        skip: a.index.unsigned_abs() % 3,
        matches_max: a.count + 1,
        compared_max: if a.flag { u64::MAX } else { a.other_index.unsigned_abs() + 1 },
    }
}

fn positions(list: &List, needle: &Bytes, search: Search) -> Vec<usize> {
    let from_end = |distance| match search.from {
        End::Left => distance,
        End::Right => list.len() - 1 - distance,
    };
    let compared = (0..list.len()).take(search.compared_max as usize).map(from_end);
    let matches = compared.filter(|&at| list[at] == needle);
    matches.skip(search.skip as usize).take(search.matches_max as usize).collect()
}
