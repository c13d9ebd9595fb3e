//! Hashes, each operation beside what a `BTreeMap` does.

use std::collections::BTreeMap;

use bytes::Bytes;
use forebay_engine::{Item, Kind};

use super::members::{follow_sample, name, names, sample, scan, slices};
use super::{Family, array, items, reply};
use crate::simulation::command::Verb;
use crate::simulation::model::Contents;

type Hash = BTreeMap<Bytes, Bytes>;

impl Contents for Hash {
    const KIND: Kind = Kind::Hash;

    fn is_gone(&self) -> bool {
        self.is_empty()
    }
}

pub const ALL: Verb = Verb {
    name: "hash-entries",
    weight: 1,
    engine: |txn, a| {
        let mut fields: Vec<Item> = items(txn.hash_entries(a.key.db, &a.key.name, true)?)?;
        fields.sort_by(|a, b| a.tag.cmp(&b.tag));
        Ok(fields.into())
    },
    model: |model, a, _| Ok(array(Hash::clone(&*model.read(&a.key)?))),
};

pub const FAMILY: Family = Family {
    prefix: "hash",
    summary: None,
    verbs: &[
        Verb {
            name: "hash-set",
            weight: 20,
            engine: |txn, a| {
                reply(txn.hash_set(a.key.db, &a.key.name, slices(&names(a)).zip(&a.values)))
            },
            model: |model, a, _| {
                reply(model.edit(&a.key, |hash: &mut Hash| {
                    let len = hash.len();
                    hash.extend(names(a).into_iter().zip(a.values.clone()));
                    hash.len() - len
                }))
            },
        },
        Verb {
            name: "hash-get",
            weight: 4,
            engine: |txn, a| reply(txn.hash_get_many(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                let hash = model.read::<Hash>(&a.key)?;
                Ok(array(names(a).iter().map(|name| hash.get(name).cloned())))
            },
        },
        Verb {
            name: "hash-take",
            weight: 4,
            engine: |txn, a| reply(txn.hash_take(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                model.edit(&a.key, |hash: &mut Hash| {
                    array(names(a).iter().map(|it| hash.remove(it)))
                })
            },
        },
        Verb {
            name: "hash-remove",
            weight: 8,
            engine: |txn, a| reply(txn.hash_remove(a.key.db, &a.key.name, slices(&names(a)))),
            model: |model, a, _| {
                reply(model.edit(&a.key, |hash: &mut Hash| {
                    names(a).iter().filter_map(|name| hash.remove(name)).count()
                }))
            },
        },
        Verb {
            name: "hash-update",
            weight: 4,
            engine: |txn, a| {
                let append = |old: Option<&[u8]>| Ok(appended(old.unwrap_or_default()));
                reply(txn.hash_update(a.key.db, &a.key.name, &name(&a.needle), append))
            },
            model: |model, a, _| {
                reply(model.edit(&a.key, |hash: &mut Hash| {
                    let value = hash.entry(name(&a.needle)).or_default();
                    *value = appended(value);
                    value.clone()
                }))
            },
        },
        Verb {
            name: "hash-sample",
            weight: 1,
            engine: |txn, a| {
                reply(items::<Item>(txn.hash_sample(a.key.db, &a.key.name, sample(a), true)?))
            },
            model: |model, a, seen| {
                Ok(follow_sample((ALL.model)(model, a, seen)?, sample(a), seen))
            },
        },
        Verb {
            name: "hash-scan",
            engine: |txn, a| {
                scan(a, |step| {
                    let page = txn.hash_scan(a.key.db, &a.key.name, step, true)?;
                    Ok(page.map(|item| (item.tag, item.value)))
                })
            },
            ..ALL
        },
    ],
};

fn appended(value: &[u8]) -> Bytes {
    [value, b"+"].concat().into()
}
