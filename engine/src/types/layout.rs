//! What each type's sequences mean, for the code that handles all keys alike.

use super::dictionary::{HASH_BYTES, HASHED, LISTED};
use super::sorted_set::SortedSet;
use super::{list, queue, sorted_set, stream};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Object};
use crate::txn::{Store, Txn};

/// How much of a key [`Txn::prefetch`] asks for.
const PREFETCH_BYTES: u64 = 32 << 10;

/// One of a type's sequences.
pub(crate) struct Part {
    /// What its entries are, in the plural.
    pub name: &'static str,
    /// What a client would call the entry with this tag, if it has a name.
    pub label: fn(&[u8]) -> Option<Vec<u8>>,
    /// Another part from which [`reconcile`] can restore this one.
    pub source: Option<u8>,
}

impl Part {
    pub const fn named(name: &'static str) -> Self {
        Self { name, label: |_| None, source: None }
    }

    pub const fn index_of(source: u8) -> Self {
        Self { source: Some(source), ..Self::named("index entries") }
    }
}

pub(crate) fn part(object: &Object, part: u8) -> Part {
    let label = match part {
        LISTED => |tag: &[u8]| Some(tag.to_vec()),
        _ => |tag: &[u8]| Some(tag.get(HASH_BYTES..)?.to_vec()),
    };
    match object.kind {
        Kind::String => Part::named("pieces (and so the whole value)"),
        Kind::List => list::describe(part),
        Kind::Hash => Part { label, ..Part::named("fields") },
        Kind::Set => Part { label, ..Part::named("members") },
        Kind::SortedSet => sorted_set::describe(object, part),
        Kind::Stream => stream::describe(part),
        Kind::Queue => queue::describe(part),
    }
}

/// The length that a client sees.
pub(crate) fn len(object: &Object) -> u64 {
    match object.kind {
        Kind::String => object.part(0).summary().bytes,
        Kind::Hash | Kind::Set => object.part(LISTED).len() + object.part(HASHED).len(),
        Kind::List | Kind::SortedSet | Kind::Stream => object.part(0).len(),
        Kind::Queue => queue::held_count(object),
    }
}

/// Makes a key's parts agree again after entries were cut out of them.
pub(crate) fn reconcile(store: &mut Store, handle: Handle) -> Result<()> {
    match store.kind_of(handle) {
        Kind::String => return store.destroy(handle),
        Kind::Stream => return stream::reconcile(store, handle),
        Kind::SortedSet => SortedSet::at(handle).reconcile(store)?,
        Kind::Queue => queue::reconcile(store, handle)?,
        Kind::List => list::reconcile(store, handle)?,
        Kind::Hash | Kind::Set => {}
    }
    store.destroy_if_empty(handle)
}

impl Txn<'_> {
    /// Has the start of a key read from disk in the background, for one who will read many keys
    /// in turn. It never waits, so each step from disk takes a call: to the key, to its first chunk,
    /// and to the values there.
    pub fn prefetch(&mut self, db: Db, key: &[u8]) {
        _ = self.operation(|store| {
            store.prefetch_start(db.into(), key, PREFETCH_BYTES);
            Ok::<_, Error>(())
        });
    }
}
