//! What applies to keys of any type.

use std::mem;

use bytes::Bytes;
use forebay_engine::Error;

use super::{DESCRIBE, reply};
use crate::simulation::command::{Args, Key, Verb};
use crate::simulation::model::Model;

pub const DELETE: Verb = Verb {
    name: "delete",
    weight: 4,
    engine: |txn, a| reply(txn.delete(a.key.db, &a.key.name)),
    model: |model, a, _| Ok(model.take(&a.key).is_some().into()),
};

/// Lists a database, which removes all of its keys that have expired.
pub const KEYS: Verb = Verb {
    name: "keys",
    weight: 2,
    engine: |txn, a| {
        let mut names = Vec::new();
        crate::each_key(txn, a.key.db, |name, _| names.push(Bytes::copy_from_slice(name)))?;
        names.sort();
        Ok(names.into())
    },
    model: |model, a, _| Ok(model.names(a.key.db).into()),
};

pub const FLUSH: Verb = Verb {
    name: "flush",
    weight: 1,
    engine: |txn, a| reply(txn.flush(a.key.db)),
    model: |model, a, _| {
        model.objects.retain(|key, _| key.db != a.key.db);
        Ok(().into())
    },
};

pub const GENERIC: &[Verb] = &[
    DELETE,
    KEYS,
    DESCRIBE,
    Verb {
        name: "random-key",
        weight: 1,
        engine: |txn, a| reply(txn.random_key(a.key.db)),
        model: |model, a, seen| {
            let names = model.names(a.key.db);
            let chosen = seen.at(0).bytes().filter(|name| names.contains(name));
            Ok(chosen.or(names.first()).cloned().into())
        },
    },
    Verb {
        name: "expire",
        weight: 5,
        engine: |txn, a| reply(txn.set_deadline(a.key.db, &a.key.name, a.deadline)),
        model: |model, a, _| Ok(model.set_deadline(&a.key, a.deadline).into()),
    },
    Verb {
        name: "rename",
        weight: 5,
        engine: |txn, a| {
            reply(txn.rename(a.key.db, &a.key.name, a.other.db, &a.other.name, a.flag))
        },
        model: |model, a, _| {
            model.get(&a.key).ok_or(Error::NoSuchKey)?;
            let renamed = copy(model, a) && model.take(&a.key).is_some();
            Ok((renamed || a.key == a.other && a.flag).into())
        },
    },
    Verb {
        name: "copy",
        weight: 6,
        engine: |txn, a| reply(txn.copy(a.key.db, &a.key.name, a.other.db, &a.other.name, a.flag)),
        model: |model, a, _| Ok(copy(model, a).into()),
    },
    FLUSH,
    Verb {
        name: "swap",
        weight: 2,
        engine: |txn, a| reply(txn.swap(a.key.db, a.other.db)),
        model: |model, a, _| {
            for (Key { db, name }, object) in mem::take(&mut model.objects) {
                let db = match db {
                    _ if db == a.key.db => a.other.db,
                    _ if db == a.other.db => a.key.db,
                    _ => db,
                };
                model.objects.insert(Key { db, name }, object);
            }
            Ok(().into())
        },
    },
];

fn copy(model: &mut Model, a: &Args) -> bool {
    let is_free = a.key != a.other && (a.flag || model.get(&a.other).is_none());
    let source = model.get(&a.key).filter(|_| is_free).cloned();
    source.map(|object| model.objects.insert(a.other.clone(), object)).is_some()
}
