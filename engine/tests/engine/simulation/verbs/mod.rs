//! The operations of each type, each on the engine beside what it does to the model.
//!
//! A new type adds a [`Family`] here and a line to [`contents`].

mod algebra;
mod groups;
mod hashes;
mod keys;
mod lists;
mod members;
mod picture;
pub mod queues;
mod sets;
mod sorted_sets;
mod steering;
mod streams;
mod strings;
mod terms;

use std::ops::Range;

use forebay_engine::{Entries, Item, Kind, Result};

pub use keys::{DELETE, FLUSH, GENERIC, KEYS};
pub use lists::{MOVE, POP, POP_MANY, PUSH};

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

pub const BASIC: &[Family] = &[lists::FAMILY, strings::FAMILY];
pub const ALL: &[Family] = &[
    lists::FAMILY,
    strings::FAMILY,
    queues::FAMILY,
    hashes::FAMILY,
    sets::FAMILY,
    sorted_sets::FAMILY,
    streams::FAMILY,
];

/// Everything that is stored about a key.
pub const DESCRIBE: Verb = Verb {
    name: "describe",
    weight: 1,
    engine: |txn, a| {
        let Some(kind) = txn.kind(a.key.db, &a.key.name)? else {
            return Ok(Reply::Nil);
        };
        let deadline = txn.deadline(a.key.db, &a.key.name)?.flatten();
        let contents = (contents(kind).engine)(txn, &Args::for_key(&a.key))?;
        Ok(((kind.name(), deadline), contents).into())
    },
    model: |model, a, seen| {
        let Some((kind, deadline)) = model.get(&a.key).map(|it| (it.kind, it.deadline)) else {
            return Ok(Reply::Nil);
        };
        let contents = (contents(kind).model)(model, &Args::for_key(&a.key), seen.at(1))?;
        Ok(((kind.name(), deadline), contents).into())
    },
};

/// The verb that reads the whole of a key.
fn contents(kind: Kind) -> &'static Verb {
    match kind {
        Kind::String => &strings::GET,
        Kind::List => &lists::RANGE,
        Kind::Hash => &hashes::ALL,
        Kind::Set => &sets::ALL,
        Kind::SortedSet => &sorted_sets::ALL,
        Kind::Stream => &streams::ALL,
        Kind::Queue => unreachable!("no key of a database has this type"),
    }
}

fn items<T: From<Item>>(entries: Entries) -> Result<Vec<T>> {
    entries.map(|item| item.map(T::from)).collect()
}

fn reply<T: Into<Reply>>(outcome: Result<T>) -> Result<Reply> {
    outcome.map(Into::into)
}

fn array<T: Into<Reply>>(items: impl IntoIterator<Item = T>) -> Reply {
    Vec::from_iter(items).into()
}

fn from_head(len: usize, index: i64) -> i64 {
    index + if index < 0 { len as i64 } else { 0 }
}

/// The positions from `start` to `stop` inclusive, where negative ones count from the end.
fn span(len: usize, start: i64, stop: i64) -> Range<usize> {
    let clamp = |index: i64| index.clamp(0, len as i64) as usize;
    let start = clamp(from_head(len, start));
    start..clamp(from_head(len, stop) + 1).max(start)
}
