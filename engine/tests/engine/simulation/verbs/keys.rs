//! Strings, and what applies to keys of any type.

use std::mem;
use std::rc::Rc;

use bytes::Bytes;
use forebay_engine::{Error, Kind};

use super::{DESCRIBE, Family, reply};
use crate::simulation::command::{Args, Key, Verb};
use crate::simulation::model::{Model, Object};

pub const STRINGS: Family = Family {
    prefix: "string",
    summary: None,
    verbs: &[
        Verb {
            name: "set",
            weight: 12,
            engine: |txn, a| {
                reply(txn.string_set(a.key.db, &a.key.name, a.value().into(), a.deadline))
            },
            model: Some(|model, a| {
                let elements = Rc::new([a.value().clone()].into());
                let object = Object { kind: Kind::String, deadline: None, elements };
                model.objects.insert(a.key.clone(), object);
                model.set_deadline(&a.key, a.deadline);
                Ok(().into())
            }),
        },
        Verb {
            name: "get",
            weight: 4,
            engine: |txn, a| reply(txn.string_get(a.key.db, &a.key.name)),
            model: Some(|model, a| Ok(model.read(&a.key, Kind::String)?.front().cloned().into())),
        },
    ],
};

pub const DELETE: Verb = Verb {
    name: "delete",
    weight: 4,
    engine: |txn, a| reply(txn.delete(a.key.db, &a.key.name)),
    model: Some(|model, a| Ok(model.take(&a.key).is_some().into())),
};

/// Lists a database, which removes all of its keys that have expired.
pub const KEYS: Verb = Verb {
    name: "keys",
    weight: 2,
    engine: |txn, a| {
        let mut names = Vec::new();
        txn.scan(a.key.db, 0, usize::MAX, |name, _| names.push(Bytes::copy_from_slice(name)))?;
        names.sort();
        Ok(names.into())
    },
    model: Some(|model, a| {
        let mut keys = Vec::from_iter(model.objects.keys().cloned());
        keys.retain(|key| key.db == a.key.db && model.get(key).is_some());
        Ok(Vec::from_iter(keys.into_iter().map(|key| key.name)).into())
    }),
};

pub const FLUSH: Verb = Verb {
    name: "flush",
    weight: 1,
    engine: |txn, a| reply(txn.flush(a.key.db)),
    model: Some(|model, a| {
        model.objects.retain(|key, _| key.db != a.key.db);
        Ok(().into())
    }),
};

pub const GENERIC: &[Verb] = &[
    DELETE,
    KEYS,
    DESCRIBE,
    Verb {
        name: "expire",
        weight: 5,
        engine: |txn, a| reply(txn.set_deadline(a.key.db, &a.key.name, a.deadline)),
        model: Some(|model, a| Ok(model.set_deadline(&a.key, a.deadline).into())),
    },
    Verb {
        name: "rename",
        weight: 5,
        engine: |txn, a| {
            reply(txn.rename(a.key.db, &a.key.name, a.other.db, &a.other.name, a.flag))
        },
        model: Some(|model, a| {
            model.get(&a.key).ok_or(Error::NoSuchKey)?;
            let renamed = copy(model, a) && model.take(&a.key).is_some();
            Ok((renamed || a.key == a.other && a.flag).into())
        }),
    },
    Verb {
        name: "copy",
        weight: 6,
        engine: |txn, a| reply(txn.copy(a.key.db, &a.key.name, a.other.db, &a.other.name, a.flag)),
        model: Some(|model, a| Ok(copy(model, a).into())),
    },
    FLUSH,
    Verb {
        name: "swap",
        weight: 2,
        engine: |txn, a| reply(txn.swap(a.key.db, a.other.db)),
        model: Some(|model, a| {
            for (Key { db, name }, object) in mem::take(&mut model.objects) {
                let db = match db {
                    _ if db == a.key.db => a.other.db,
                    _ if db == a.other.db => a.key.db,
                    _ => db,
                };
                model.objects.insert(Key { db, name }, object);
            }
            Ok(().into())
        }),
    },
];

fn copy(model: &mut Model, a: &Args) -> bool {
    let is_free = a.key != a.other && (a.flag || model.get(&a.other).is_none());
    let source = model.get(&a.key).filter(|_| is_free).cloned();
    source.map(|object| model.objects.insert(a.other.clone(), object)).is_some()
}
