//! The operations of each type. A new type adds a [`Family`] here and a line to [`describe`].

mod collections;
mod keys;
mod lists;
mod queues;
mod streams;

use forebay_engine::{Entries, Kind, Result, Txn};

pub use keys::{DELETE, FLUSH, KEYS};
pub use lists::{MOVE, POP, POP_MANY, PUSH, RANGE};

use super::command::{Args, Verb};
use super::reply::Reply;

/// Verbs that mostly keep to keys of their own.
pub struct Family {
    /// How those keys' names start.
    pub prefix: &'static str,
    pub verbs: &'static [Verb],
    /// Reads what the verbs store elsewhere.
    pub summary: Option<&'static Verb>,
}

/// What the model knows.
pub const MODELLED: &[Family] = &[lists::FAMILY, keys::STRINGS];
pub const ALL: &[Family] = &[
    lists::FAMILY,
    keys::STRINGS,
    queues::FAMILY,
    collections::HASHES,
    collections::SETS,
    collections::SORTED_SETS,
    streams::FAMILY,
];

/// Verbs for keys of any type.
pub const GENERIC: &[Verb] = keys::GENERIC;

/// Everything that is stored about a key.
pub const DESCRIBE: Verb = Verb {
    name: "describe",
    weight: 1,
    engine: describe,
    model: Some(|model, a| {
        let described = model.get(&a.key).map(|object| {
            let elements = Vec::from_iter(object.elements.iter().cloned());
            ((object.kind.name(), object.deadline), elements)
        });
        Ok(described.into())
    }),
};

fn describe(txn: &mut Txn, a: &Args) -> Result<Reply> {
    let (db, key) = (a.key.db, &*a.key.name);
    let Some(kind) = txn.kind(db, key)? else {
        return Ok(Reply::Nil);
    };
    let contents = match kind {
        Kind::String => txn.string_get(db, key)?.into(),
        Kind::List => (RANGE.engine)(txn, &Args::for_key(&a.key))?,
        Kind::Hash => items(txn.hash_entries(db, key, true)?)?,
        Kind::Set => items(txn.set_members(db, key)?)?,
        Kind::SortedSet => collections::describe_sorted_set(txn, a)?,
        Kind::Stream => streams::describe(txn, a)?,
        Kind::Queue => unreachable!("no key of a database has this type"),
    };
    Ok(Some(((kind.name(), txn.deadline(db, key)?.flatten()), contents)).into())
}

fn items(entries: Entries) -> Result<Reply> {
    reply(entries.collect::<Result<Vec<_>>>())
}

fn reply<T: Into<Reply>>(outcome: Result<T>) -> Result<Reply> {
    outcome.map(Into::into)
}
