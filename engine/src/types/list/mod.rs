//! A list is one sequence. Each element's tag says when it was pushed, and what its queue knows of it.

mod finder;
mod heads;
mod operations;
mod search;
pub(super) mod sole;

use std::ops::Range;

use smallvec::SmallVec;

pub use finder::Search;
pub(super) use heads::{describe, reconcile};

use super::queue;
use crate::error::{Error, Result};
use crate::keyspace::{Db, Handle, Kind, Space};
use crate::sequence::{End, Packed};
use crate::txn::{Form, JobEvent, OwnedEntry, Store, Value};

pub(crate) const ELEMENTS: u8 = 0;

/// Five bytes of hundredths of a second last until the year 2318. Both are part of the format.
pub(super) const STAMP_BYTES: usize = 5;
const STAMP_UNIT_MS: u64 = 10;
/// What an element of a counted pop costs beside its bytes.
const POPPED_ELEMENT_BYTES: u64 = 64;

/// The start of an element's tag: the time in hundredths of a second, big-endian.
pub(crate) fn stamp(time_ms: u64) -> [u8; STAMP_BYTES] {
    let [_, _, _, stamp @ ..] = (time_ms / STAMP_UNIT_MS).to_be_bytes();
    stamp
}

pub(crate) fn stamped_ms(tag: &[u8]) -> u64 {
    tag.iter().take(STAMP_BYTES).fold(0, |time, &byte| time << 8 | u64::from(byte)) * STAMP_UNIT_MS
}

/// The positions from `start` to `stop` inclusive, where negative ones count from the end.
pub(super) fn clamp_range(start: i64, stop: i64, len: u64) -> Range<u64> {
    let resolve = |index: i64| i128::from(index) + if index < 0 { i128::from(len) } else { 0 };
    let (start, end) = (resolve(start).max(0), (resolve(stop) + 1).min(len.into()));
    if start < end { start as u64..end as u64 } else { 0..0 }
}

fn position_of(index: i64, len: u64) -> Option<u64> {
    let position = if index < 0 { len.checked_add_signed(index)? } else { index as u64 };
    (position < len).then_some(position)
}

/// The size and age of a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ListInfo {
    /// How many elements it has.
    pub len: u64,
    /// Their total length.
    pub bytes: u64,
    /// The part of that which is in the value log.
    pub offloaded_bytes: u64,
    /// The RAM that the list takes.
    pub resident_bytes: u64,
    /// When the older of its two outermost elements was pushed, in Unix milliseconds.
    pub oldest_ms: u64,
}

/// An open key that is a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct List {
    handle: Handle,
}

impl List {
    #[inline]
    pub(super) fn find(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Self>> {
        Ok(store.find_as(db, key, Kind::List)?.map(|handle| Self { handle }))
    }

    /// Like [`List::find`], for one who takes elements: a paused list is not there.
    #[inline]
    pub(super) fn find_unpaused(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<Self>> {
        match Self::find(store, db, key)? {
            Some(_) if queue::is_paused(store, db, key)? => Ok(None),
            found => Ok(found),
        }
    }

    /// Like [`List::find`], but `None` if the key holds another type.
    pub(super) fn find_unless_other(
        store: &mut Store,
        db: Db,
        key: &[u8],
    ) -> Result<Option<Option<Self>>> {
        match Self::find(store, db, key) {
            Err(Error::WrongType) => Ok(None),
            found => found.map(Some),
        }
    }

    #[inline]
    pub(super) fn find_or_create(store: &mut Store, db: Db, key: &[u8]) -> Result<Self> {
        store.find_or_create(db, key, Kind::List).map(|handle| Self { handle })
    }

    pub(super) fn handle(self) -> Handle {
        self.handle
    }

    #[inline]
    pub(super) fn len(self, store: &Store) -> u64 {
        store.part(self.handle, ELEMENTS).len()
    }

    /// Adds an element at an end. The caller has checked the bounds.
    #[inline]
    pub(super) fn push(self, store: &mut Store, end: End, tag: &[u8], value: Value) -> Result<()> {
        store.push(self.handle, ELEMENTS, end, tag, value)
    }

    /// An empty list does not exist, so an operation that may leave one ends with this.
    #[inline]
    pub(super) fn destroy_if_empty(self, store: &mut Store) -> Result<()> {
        if self.len(store) == 0 { store.destroy(self.handle) } else { Ok(()) }
    }

    /// Removes the outermost element of a list, which may be left empty.
    #[inline]
    pub(super) fn take_one(self, store: &mut Store, end: End) -> Result<OwnedEntry> {
        store.read_ahead(self.handle, ELEMENTS, end, 0, 1, true);
        let position = end.position(0, self.len(store));
        store.remove(self.handle, ELEMENTS, position).map(OwnedEntry::from)
    }

    /// Removes up to `count` elements whose values are about to be loaded.
    pub(super) fn take_many<F: Form>(
        self,
        store: &mut Store,
        end: End,
        count: u64,
    ) -> Result<Vec<OwnedEntry>> {
        let (len, limit_bytes) = (self.len(store), store.reply_limit());
        let count = count.min(len);
        let positions = if end == End::Left { 0..count } else { len - count..len };
        let mut bytes = count.saturating_mul(POPPED_ELEMENT_BYTES);
        let too_large = |bytes: u64| count > 1 && bytes > limit_bytes;
        if too_large(bytes) {
            return Err(Error::ReplyTooLarge { limit_bytes });
        }
        store.read_ahead(self.handle, ELEMENTS, end, 0, count, true);
        store.expect(self.handle, ELEMENTS, positions.clone(), !store.refers::<F>());
        store.announce_memory(count as usize * size_of::<OwnedEntry>())?;
        let mut elements = Vec::with_capacity(count as usize);
        while elements.len() < count as usize {
            let (sequence, reader) = store.read_part(self.handle, ELEMENTS);
            let run = sequence.run_at(end.position(elements.len() as u64, len), reader)?;
            // One allocation serves all the elements of a run.
            let kept = run.keep(run.clip(&positions).0.0);
            let mut entries = Packed(&kept);
            while let Some(entry) = entries.next_from(end) {
                bytes += entry.content.len();
                elements.push(OwnedEntry::within(&kept, entry));
            }
            if too_large(bytes) {
                return Err(Error::ReplyTooLarge { limit_bytes });
            }
            store.announce_memory(kept.len())?;
        }
        store.trim(self.handle, ELEMENTS, end, count).map(|()| elements)
    }
}

/// The size and age of a list, if it exists.
#[inline]
pub(super) fn info(store: &mut Store, db: Db, key: &[u8]) -> Result<Option<ListInfo>> {
    let Some(list) = List::find(store, db, key)? else {
        return Ok(None);
    };
    let elements = store.part(list.handle, ELEMENTS);
    let (total, resident_bytes) = (elements.summary(), elements.heap_bytes() as u64);
    let [first, last] =
        [0, total.count - 1].map(|position| store.entry(list.handle, ELEMENTS, position));
    let oldest_ms = stamped_ms(&first?.tag).min(stamped_ms(&last?.tag));
    Ok(Some(ListInfo {
        len: total.count,
        bytes: total.bytes,
        offloaded_bytes: total.offloaded_bytes,
        resident_bytes,
        oldest_ms,
    }))
}

/// Adds new elements if space and the bounds of the list allow, and returns its new length.
#[inline]
pub(super) fn push<'v>(
    store: &mut Store,
    db: Db,
    key: &[u8],
    end: End,
    values: impl IntoIterator<Item = impl Into<Value<'v>>>,
) -> Result<u64> {
    let values: SmallVec<[Value; 2]> = values.into_iter().map(Into::into).collect();
    let (count, bytes) = (values.len() as u64, values.iter().map(Value::len).sum());
    let list = List::find_or_create(store, db, key)?;
    check_bounds(store, db, key, Some(list), count, bytes)?;
    let stamp = stamp(store.now_ms());
    for &value in &values {
        list.push(store, end, &stamp, value)?;
    }
    let len = list.len(store);
    store.count_pushes(db, key, count);
    store.count_jobs(db, key, JobEvent::Pushed, count);
    list.destroy_if_empty(store).map(|()| len)
}

/// Adds an element that comes from elsewhere in the store. A move takes no new space, so a full
/// disk does not refuse it. The caller checks the bounds where they apply.
pub(super) fn append_moved(
    store: &mut Store,
    db: Db,
    key: &[u8],
    end: End,
    tag: &[u8],
    value: Value,
) -> Result<()> {
    let list = List::find(store, db, key)?;
    let list = list.unwrap_or_else(|| List { handle: store.create(db.into(), key, Kind::List) });
    list.push(store, end, tag, value)?;
    store.count_pushes(db, key, 1);
    queue::add_ready_head(store, db, key, list, tag)
}

/// Checks that the bounds of a list, which need not exist, allow `count` and `bytes` more.
pub(super) fn check_bounds(
    store: &mut Store,
    db: Db,
    key: &[u8],
    list: Option<List>,
    count: u64,
    bytes: u64,
) -> Result<()> {
    if store.space_len(Space::queues(db)) == 0 {
        return Ok(());
    }
    let held = list.map(|list| store.part(list.handle, ELEMENTS).summary());
    queue::policy_of(store, db, key)?.admit(held.unwrap_or_default(), count, bytes)
}
