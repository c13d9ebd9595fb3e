//! Sorts the elements of a list, set or sorted set, by themselves or by other keys.

mod pattern;
mod task;

use self::pattern::Pattern;
use self::task::Sort;
use super::bulk::{Gathered, effort};
use super::dictionary::Dictionary;
use super::sorted_set::SortedSet;
use super::{ELEMENTS, keys, list};
use crate::error::{Error, Result};
use crate::keyspace::{Db, Kind};
use crate::sequence::End;
use crate::txn::{Entries, Item, JobEvent, Store, Txn};

/// How elements are compared.
#[derive(Debug, Clone, Copy)]
pub enum Order {
    /// Not at all: they stay as their key has them.
    Stored,
    /// As bytes.
    Text,
    /// As the numbers that this reads. Equal ones are ordered by their elements' bytes.
    Numeric(fn(&[u8]) -> Option<f64>),
}

impl PartialEq for Order {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Numeric(own), Self::Numeric(other)) => std::ptr::fn_addr_eq(*own, *other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// The terms of a sort. In a pattern, `#` stands for the element, `name*` for the string whose key
/// has the element in place of the star, and `name*->field` for a field of such a hash.
#[derive(Debug, Clone)]
pub struct Sorting<'a> {
    /// How to compare.
    pub order: Order,
    /// A pattern for what to compare in place of each element.
    pub by: Option<&'a [u8]>,
    /// Where to start. The lowest are at the left.
    pub from: End,
    /// How many elements to pass over.
    pub skip: u64,
    /// How many to take.
    pub count_max: u64,
    /// Patterns for what to give in place of each element.
    pub gets: Vec<&'a [u8]>,
}

impl Item {
    /// The value of an item from [`Txn::sort`], unless its pattern named nothing.
    pub fn into_sorted(self) -> Option<bytes::Bytes> {
        self.tag.is_empty().then_some(self.value)
    }
}

impl Txn<'_> {
    /// The elements of a key in order. [`Item::into_sorted`] reads the items.
    pub fn sort(&mut self, db: Db, key: &[u8], sorting: &Sorting) -> Result<Entries> {
        self.operation(|store| sort(store, db, key, sorting, false)?.into_entries(store))
    }

    /// Replaces `destination` with a list of what [`Txn::sort`] gives, and returns its length. What
    /// a pattern does not find becomes an empty element.
    pub fn store_sorted(
        &mut self,
        db: Db,
        destination: &[u8],
        key: &[u8],
        sorting: &Sorting,
    ) -> Result<u64> {
        self.operation(|store| {
            let sorted = sort(store, db, key, sorting, true)?;
            keys::delete(store, db, destination)?;
            let name = match sorted {
                Gathered::Stored(name) => name,
                Gathered::Items(items) if items.is_empty() => return Ok(0),
                Gathered::Items(items) => {
                    let values = items.iter().map(|item| &item.value[..]);
                    return list::push(store, db, destination, End::Right, values);
                }
            };
            let list = store.named(&name)?;
            let total = store.part(list, ELEMENTS).summary();
            list::check_bounds(store, db, destination, None, total.count, total.bytes)?;
            store.count_pushes(db, destination, total.count);
            store.count_jobs(db, destination, JobEvent::Pushed, total.count);
            store.replace_key(list, db.into(), destination).map(|_| total.count)
        })
    }
}

fn sort(store: &mut Store, db: Db, key: &[u8], terms: &Sorting, stores: bool) -> Result<Gathered> {
    let Some(handle) = store.find(db.into(), key)? else {
        return Ok(Gathered::Items(Vec::new()));
    };
    let kind = store.kind_of(handle);
    let Dictionary { part, len, prefix_bytes, .. } = match kind {
        Kind::SortedSet => SortedSet::at(handle).ordered_names(store),
        Kind::Set => Dictionary::of(store, handle),
        Kind::List => Dictionary {
            handle,
            part: ELEMENTS,
            len: store.part(handle, ELEMENTS).len(),
            prefix_bytes: 0,
        },
        _ => return Err(Error::WrongType),
    };
    let (order, by) = (terms.order, terms.by.map(Pattern::parse));
    let gets = match &terms.gets[..] {
        [] => vec![Pattern::Element],
        gets => gets.iter().copied().map(Pattern::parse).collect(),
    };
    let picked = terms.skip.min(len)..terms.skip.saturating_add(terms.count_max).min(len);
    let count = picked.end - picked.start;
    let entries = effort(store, handle, part, if order == Order::Stored { count } else { len })?
        .saturating_add(count.saturating_mul(gets.len() as u64 - 1));
    // A set has no order of its own to reverse.
    let from = if (order, kind) == (Order::Stored, Kind::Set) { End::Left } else { terms.from };
    let name = store.name(handle);
    let task =
        Sort { db, name, kind, part, len, prefix_bytes, order, by, from, picked, gets, stores };
    store.run_task(&task, entries)
}
