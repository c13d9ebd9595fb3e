//! Which groups have their heads in a list.
//!
//! The list keeps this itself, so that it stays true when the list is deleted, renamed or copied.
//! A list without grouped jobs has neither of these parts.

use super::{ELEMENTS, List, sole};
use crate::error::Result;
use crate::keyspace::{Db, Handle};
use crate::sequence::{End, Entry, Tag};
use crate::txn::{Resumable, Store};
use crate::types::layout::Part;
use crate::types::{batch, queue};

/// The name of the group of each element that has one, sorted.
const HEADS: u8 = 1;
/// What the queue of this name has too, if it knows these heads.
const SEAL: u8 = 2;

impl List {
    #[inline]
    pub(in crate::types) fn has_heads(self, store: &Store) -> bool {
        !store.part(self.handle, HEADS).is_empty()
    }

    pub(in crate::types) fn has_head(self, store: &mut Store, group: &[u8]) -> Result<bool> {
        store.seek(self.handle, HEADS, group).map(|position| position.is_ok())
    }

    pub(in crate::types) fn add_head(self, store: &mut Store, group: &[u8]) -> Result<()> {
        let position = store.lower_bound(self.handle, HEADS, group)?;
        store.insert(self.handle, HEADS, position, group, b"".into())
    }

    pub(in crate::types) fn remove_head(self, store: &mut Store, group: &[u8]) -> Result<()> {
        store.unset(self.handle, HEADS, group).map(drop)
    }

    pub(in crate::types) fn seal(self, store: &mut Store) -> Result<Option<Tag>> {
        sole::get(store, self.handle, SEAL)
    }

    pub(in crate::types) fn set_seal(self, store: &mut Store, seal: Option<&[u8]>) -> Result<()> {
        sole::set(store, self.handle, SEAL, seal)
    }

    /// For elements that a task has removed. It works on a copy and cannot reach the queue, which
    /// learns of the loss from the broken seal.
    pub(super) fn lose_heads(self, store: &mut Store, tags: &[Tag]) -> Result<()> {
        batch::for_each(
            store,
            tags.iter().filter_map(|tag| queue::group_in(tag)),
            |store, group| {
                self.remove_head(store, group)?;
                self.set_seal(store, None)
            },
        )
    }

    /// Drops `counts` elements from the left and the right of a list with heads. Unlike other lists
    /// it has to read them.
    pub(super) fn trim_heads(
        self,
        store: &mut Store,
        db: Db,
        key: &[u8],
        counts: [u64; 2],
    ) -> Result<()> {
        let mut trim = Trim(counts);
        if counts.iter().sum::<u64>() > store.quick_len() {
            return store.finish_long(self.handle, trim).map(drop);
        }
        let tags = trim.take(store, self.handle, u64::MAX)?;
        self.end_turns(store, db, key, tags.iter().map(|tag| &tag[..]))
    }

    /// Lets the groups go on whose heads are among elements that have left for good.
    #[inline]
    pub(super) fn end_turns<'t>(
        self,
        store: &mut Store,
        db: Db,
        key: &[u8],
        tags: impl Iterator<Item = &'t [u8]>,
    ) -> Result<()> {
        if !self.has_heads(store) {
            return Ok(());
        }
        batch::for_each(store, tags, |store, tag| queue::end_ready_turn(store, db, key, self, tag))
    }
}

/// How many elements are still to go from the left and from the right.
#[derive(Clone, PartialEq)]
struct Trim([u64; 2]);

impl Trim {
    /// Removes up to `count_max` of them from each end, and returns their tags.
    fn take(&mut self, store: &mut Store, list: Handle, count_max: u64) -> Result<Vec<Tag>> {
        let mut tags = Vec::new();
        for (end, left) in [End::Left, End::Right].into_iter().zip(&mut self.0) {
            let (count, len) = (count_max.min(*left), store.part(list, ELEMENTS).len());
            let positions = if end == End::Left { 0..count } else { len - count..len };
            let tag = |entry: Entry| Ok(Tag::from_slice(entry.tag));
            tags.extend(batch::collect(store, list, ELEMENTS, positions, end, tag)?);
            store.discard(|store| store.trim(list, ELEMENTS, end, count))?;
            *left -= count;
        }
        Ok(tags)
    }
}

impl Resumable for Trim {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let tags = self.take(store, handle, store.step_len())?;
        List { handle }.lose_heads(store, &tags).map(|()| self.0 == [0, 0])
    }
}

pub(in crate::types) fn describe(part: u8) -> Part {
    if part == ELEMENTS { Part::named("elements") } else { Part::index_of(ELEMENTS) }
}

/// Rebuilds the heads from the elements, and breaks the seal.
pub(in crate::types) fn reconcile(store: &mut Store, handle: Handle) -> Result<()> {
    let list = List { handle };
    [HEADS, SEAL].into_iter().try_for_each(|part| batch::clear_part(store, handle, part))?;
    for item in store.range(handle, ELEMENTS, 0..list.len(store), End::Left, false) {
        queue::group_in(&item?.tag).map_or(Ok(()), |group| list.add_head(store, group))?;
    }
    Ok(())
}
