//! Values by name: what hashes, sets and the index of a sorted set have in common.
//!
//! A small dictionary is the part [`LISTED`], whose tags are the names, in the order that its type
//! chose. A larger one is the part [`HASHED`], sorted by tags that are a hash of the name and then
//! the name. The hash spreads the names over the integers, so it serves as the cursor of a scan.

use std::ops::ControlFlow;

use bytes::Bytes;
use smallvec::SmallVec;

use super::batch;
use super::batch::held_value;
use super::bulk::{self, Method};
use crate::error::Result;
use crate::keyspace::{Handle, Kind};
use crate::sequence::{End, Entry};
use crate::txn::{Entries, Item, OwnedEntry, Store, Value};

pub(super) const LISTED: u8 = 0;
pub(crate) const HASHED: u8 = 1;

/// The length of the CRC-32C that starts a tag in [`HASHED`], which is part of the format.
pub(super) const HASH_BYTES: usize = 4;
/// A search of the small form reads all of it. To keep that to a few chunks, it has at most this
/// many names, and fewer if a name or a value is long.
pub(super) const LISTED_MAX: u64 = 128;
const LISTED_LONG_MAX: u64 = 32;
const SHORT_BYTES_MAX: u64 = 64;
/// The small form is copied whole when it is outgrown, so it takes no name longer than this.
pub(super) const LISTED_NAME_BYTES_MAX: usize = 16 << 10;
/// A page of a scan ends early at about this size.
pub(super) const PAGE_BYTES: u64 = 1 << 20;
const PAGE_ITEM_BYTES: u64 = 16;

/// A name behind what it is sorted by.
pub(crate) type SortKey = SmallVec<[u8; 64]>;

#[inline]
pub(super) fn sort_key(prefix: &[u8], name: &[u8]) -> SortKey {
    let mut key = SortKey::from_elem(0, prefix.len() + name.len());
    let (start, end) = key.split_at_mut(prefix.len());
    start.copy_from_slice(prefix);
    end.copy_from_slice(name);
    key
}

/// The tag of a name in [`HASHED`].
pub(crate) fn hashed(name: &[u8]) -> SortKey {
    sort_key(&crc32c::crc32c(name).to_be_bytes(), name)
}

/// Whether two names are equal. Names such as job IDs often have the same length and prefix, so the
/// last byte is compared first.
#[inline]
pub(super) fn is_same(first: &[u8], second: &[u8]) -> bool {
    first.last() == second.last() && first == second
}

/// Whether `len` names are too many for the small form, given the size of a name or value.
pub(super) fn outgrows_listing(len: u64, bytes: u64) -> bool {
    len > LISTED_MAX || len > LISTED_LONG_MAX && bytes > SHORT_BYTES_MAX
}

/// Some of a collection, from one step of a scan.
///
/// A scan starts with cursor 0 and is over when it gets 0 back. An element that is present
/// throughout is on at least one page, whatever else changes.
#[derive(Debug, Clone, PartialEq)]
pub struct Page<T> {
    /// Where the next step starts.
    pub cursor: u64,
    /// The elements that passed the filter.
    pub items: Vec<T>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { cursor: 0, items: Vec::new() }
    }
}

impl<T> Page<T> {
    /// Converts each element.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { cursor: self.cursor, items: self.items.into_iter().map(convert).collect() }
    }
}

/// One step of a scan.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// 0, or the cursor of the last [`Page`].
    pub cursor: u64,
    /// About how many elements to look at. A small collection is looked at whole.
    pub count: u64,
    /// Whether a name is wanted.
    pub filter: &'a dyn Fn(&[u8]) -> bool,
}

/// The part that holds a collection's names.
#[derive(Debug, Clone, Copy)]
pub(super) struct Dictionary {
    pub handle: Handle,
    pub part: u8,
    pub len: u64,
    /// How much of each tag comes before the name.
    pub prefix_bytes: usize,
}

/// Where a name is, or else where it can go.
pub(super) type Spot = Result<u64, u64>;

impl Dictionary {
    #[inline]
    pub(super) fn of(store: &Store, handle: Handle) -> Dictionary {
        let (part, len, prefix_bytes) = match store.part(handle, HASHED).len() {
            0 => (LISTED, store.part(handle, LISTED).len(), 0),
            len => (HASHED, len, HASH_BYTES),
        };
        Dictionary { handle, part, len, prefix_bytes }
    }

    #[inline]
    pub(super) fn locate(self, store: &mut Store, name: &[u8]) -> Result<Spot> {
        Ok(self.find(store, name, |_| ())?.0)
    }

    /// The spot of a name, and what `take` makes of its entry.
    #[inline]
    pub(super) fn find<T>(
        self,
        store: &mut Store,
        name: &[u8],
        take: impl Fn(Entry) -> T,
    ) -> Result<(Spot, Option<T>)> {
        let found = if self.part == HASHED {
            let (sequence, reader) = store.read_part(self.handle, HASHED);
            sequence.find(&hashed(name), reader, take)?
        } else {
            let look = |position, entry: Entry| match is_same(&entry.tag[self.prefix_bytes..], name)
            {
                true => ControlFlow::Break((position, take(entry))),
                false => ControlFlow::Continue(()),
            };
            batch::visit_all(store, self.handle, LISTED, 0..self.len, End::Left, look)?
                .ok_or(self.len)
        };
        Ok(match found {
            Ok((position, taken)) => (Ok(position), Some(taken)),
            Err(position) => (Err(position), None),
        })
    }

    /// Sets the value of a name at the spot where it was located.
    #[inline]
    pub(super) fn write(
        self,
        store: &mut Store,
        spot: Spot,
        name: &[u8],
        value: Value,
    ) -> Result<()> {
        let Dictionary { handle, part, .. } = self;
        if spot.is_err() {
            store.admit_name(name)?;
        }
        let tag = match part {
            HASHED => &hashed(name),
            _ => name,
        };
        match spot {
            Ok(position) => store.replace(handle, part, position, tag, value)?,
            Err(position) => store.insert(handle, part, position, tag, value)?,
        }
        let len = self.len + u64::from(spot.is_err());
        let outgrows = || {
            name.len() > LISTED_NAME_BYTES_MAX
                || outgrows_listing(len, value.len().max(name.len() as u64))
        };
        if part == LISTED && outgrows() {
            let listed = batch::collect(store, handle, LISTED, 0..len, End::Left, |entry| {
                Ok(OwnedEntry::from(entry))
            })?;
            let entries = listed.iter().map(|it| (&it.tag[..], it.value.as_value()));
            fill_hashed(store, handle, entries)?;
            store.trim(handle, LISTED, End::Right, len)?;
        }
        Ok(())
    }

    /// Every name as an item's tag.
    pub(super) fn entries(self, store: &mut Store, values: bool) -> Entries {
        store
            .range(self.handle, self.part, 0..self.len, End::Left, values)
            .without_tag_prefix(self.prefix_bytes)
    }

    /// The items of a step, with whole tags.
    fn scan_tags(self, store: &mut Store, step: Step, values: bool) -> Result<Page<Item>> {
        let start = match u32::try_from(step.cursor) {
            _ if self.part == LISTED => 0,
            Ok(hash) => store.lower_bound(self.handle, HASHED, &hash.to_be_bytes())?,
            Err(_) => self.len,
        };
        if step.cursor != 0 && start < self.len {
            store.read_ahead(self.handle, self.part, End::Left, start, step.count, false);
        }
        let (mut found, mut bytes, mut last_hash) = (Vec::new(), 0, None);
        let look = |position: u64, entry: Entry| {
            if let Some(&hash) = entry.tag.first_chunk().filter(|_| self.part == HASHED) {
                // A cursor cannot point between names that share a hash.
                let is_boundary = last_hash.replace(hash).is_some_and(|last| last != hash);
                if is_boundary && (position - start >= step.count || bytes >= PAGE_BYTES) {
                    return ControlFlow::Break(u32::from_be_bytes(hash));
                }
            }
            bytes += entry.tag.len() as u64 + PAGE_ITEM_BYTES;
            if (step.filter)(&entry.tag[self.prefix_bytes..]) {
                bytes += if values { entry.content.len() } else { 0 };
                found.push((Bytes::copy_from_slice(entry.tag), values.then(|| held_value(entry))));
            }
            ControlFlow::Continue(())
        };
        let cursor = store.visit(self.handle, self.part, start..self.len, End::Left, look);
        if cursor.is_err() {
            let positions = start..start + step.count.min(PAGE_BYTES / PAGE_ITEM_BYTES) + 1;
            store.expect_within(self.handle, self.part, positions, false, PAGE_BYTES);
        }
        Ok(Page {
            cursor: cursor?.map_or(0, u64::from),
            items: batch::map_each(store, found, batch::load_item)?,
        })
    }

    /// One step of a scan. `convert` gets each tag's prefix, and an item whose tag is the name.
    pub(super) fn scan<T>(
        self,
        store: &mut Store,
        step: Step,
        values: bool,
        convert: impl Fn(&[u8], Item) -> T,
    ) -> Result<Page<T>> {
        Ok(self.scan_tags(store, step, values)?.map(|mut item| {
            let prefix = item.tag.split_to(self.prefix_bytes);
            convert(&prefix, item)
        }))
    }
}

/// Whether a key is a collection whose names are in [`HASHED`].
pub(super) fn is_hashed(store: &Store, handle: Handle) -> bool {
    matches!(store.kind_of(handle), Kind::Hash | Kind::Set | Kind::SortedSet)
        && Dictionary::of(store, handle).part == HASHED
}

/// Fills an empty [`HASHED`] with distinct names.
pub(super) fn fill_hashed<'v>(
    store: &mut Store,
    handle: Handle,
    entries: impl Iterator<Item = (&'v [u8], Value<'v>)>,
) -> Result<()> {
    let with_hash = |(name, value)| (crc32c::crc32c(name), name, value);
    let mut entries: Vec<_> = entries.map(with_hash).collect();
    entries.sort_unstable_by_key(|&(hash, name, _)| (hash, name));
    entries.into_iter().try_for_each(|(hash, name, value)| {
        let tag = sort_key(&hash.to_be_bytes(), name);
        store.push(handle, HASHED, End::Right, &tag, value)
    })
}

/// Removes a name, and says whether it was there.
#[derive(Clone, PartialEq)]
struct RemoveName;

impl Method for RemoveName {
    type Argument<'a> = &'a [u8];
    type Outcome = bool;

    fn apply(&self, store: &mut Store, handle: Handle, name: &[u8]) -> Result<bool> {
        let names = Dictionary::of(store, handle);
        let position = names.locate(store, name)?;
        position.map_or(Ok(false), |at| store.remove(handle, names.part, at).map(|_| true))
    }
}

/// Removes names, and the key with the last of them. Returns how many were there.
pub(super) fn remove_names<'n>(
    store: &mut Store,
    handle: Handle,
    names: impl IntoIterator<Item = &'n [u8]>,
) -> Result<u64> {
    let removed = bulk::count_each(store, handle, RemoveName, names)?;
    store.destroy_if_empty(handle).map(|()| removed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Db, Engine, Options};

    #[test]
    fn a_scan_gets_past_names_that_share_a_hash() {
        // Whatever is followed by its own checksum has one and the same checksum.
        let colliding = (0..200).map(|n| [&[n][..], &crc32c::crc32c(&[n]).to_le_bytes()].concat());
        let mut members: Vec<_> = colliding.chain((0..200).map(|n| vec![n])).collect();
        assert_eq!(hashed(&members[0])[..HASH_BYTES], hashed(&members[1])[..HASH_BYTES]);

        let directory = tempfile::tempdir().unwrap();
        let (engine, db) = (Engine::open(&directory, Options::default()).unwrap(), Db::default());
        let added =
            engine.transact(|txn| txn.set_add(db, b"set", members.iter().map(Vec::as_slice)));
        assert_eq!(added.unwrap(), 400);
        let mut step = Step { cursor: 0, count: 3, filter: &|_| true };
        let mut seen = Vec::new();
        while step.cursor != 0 || seen.is_empty() {
            let page = engine.transact(|txn| txn.set_scan(db, b"set", step)).unwrap();
            seen.extend(page.items);
            step.cursor = page.cursor;
            assert!(seen.len() <= members.len());
        }
        seen.sort();
        members.sort();
        assert_eq!(seen, members);
    }
}
