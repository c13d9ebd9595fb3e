//! Brings keys from a table's index into its slots.
//!
//! Loading changes no contents, so it is neither journaled nor undone. The entry stays in the index,
//! and a key that is only read leaves RAM again without a write.

use std::ops::ControlFlow;

use super::Store;
use super::dataset::Dataset;
use super::neighbours;
use crate::error::{Error, Result};
use crate::keyspace::index::{self, DEADLINES, StoredKey};
use crate::keyspace::{Flags, Place, Quota, Slot, counts_left};
use crate::segment::{KeyName, Reader, Reads};
use crate::sequence::{End, Entry};
use crate::tuning::read::DEADLINES_AHEAD;
use crate::tuning::timers::{FAULT_PAUSE_MS, KEYS_PER_STEP, KEYS_PER_STEP_MAX};

pub(super) fn malformed() -> Error {
    Error::invalid("an entry of the stored index of keys is malformed")
}

/// The slot of a name. If there is no such key it is `None`, or holds a tombstone.
#[inline]
pub(super) fn locate(
    dataset: &mut Dataset,
    table: u16,
    name: &[u8],
    reads: &mut Reads,
) -> Result<Option<Place>> {
    let slots = dataset.keyspace.table(table);
    match (slots.find(name), slots.index_slot()) {
        (Some(slot), _) => Ok(Some(Place { table, slot })),
        (None, Some(slot)) => load(dataset, Place { table, slot }, name, reads),
        (None, None) => Ok(None),
    }
}

impl Store<'_> {
    /// Loads keys for another transaction, which will meet any error itself.
    pub(crate) fn load_keys(&mut self, keys: &[KeyName]) -> Result<()> {
        let dataset = &mut self.state.dataset;
        for (table, name) in keys {
            // A table that has been flushed meanwhile is being released.
            if dataset.keyspace.map.contains(table) {
                _ = locate(dataset, *table, name, self.reader.reads);
            }
        }
        self.check_answered()
    }
}

fn load(
    dataset: &mut Dataset,
    index: Place,
    name: &[u8],
    reads: &mut Reads,
) -> Result<Option<Place>> {
    // The keys of one transaction may take twice as much as all that is being read.
    let bytes_max = 2 * dataset.fetcher.budget.limit_bytes();
    let found = reads.look_up_key((index.table, name), bytes_max, |reads| {
        read_stored(dataset, index, name, reads)
    })?;
    let (content, flags) = match found {
        Some(found) => found,
        // A tombstone spares the next try the same fetch. Without a fetch, making and evicting one
        // would cost more than searching again, and frameworks ask for many keys that never exist.
        None if reads.has_fetched() => (Slot::tombstone(name), Flags::CLEAN),
        None => return Ok(None),
    };
    let place = Place { slot: dataset.keyspace.table(index.table).vacancy(), ..index };
    dataset.ledger.note_loaded(content.heap_bytes());
    dataset.touch(place);
    let table = dataset.keyspace.table_mut(place.table);
    table.insert(place.slot, content, flags);
    table.set_accessed(place.slot, dataset.accesses.of_evicted(name));
    dataset.mark_used(place);
    Ok(Some(place))
}

/// What an index has under a name.
pub(super) fn read_stored(
    dataset: &mut Dataset,
    index: Place,
    name: &[u8],
    reads: &mut Reads,
) -> Result<Option<(Slot, Flags)>> {
    dataset.mark_used(index);
    let Some((keys, finger)) = dataset.keyspace.table_mut(index.table).stored_keys() else {
        return Ok(None);
    };
    let decode = |entry: Entry| {
        StoredKey::decode(entry).and_then(|it| Some((it.to_slot()?, it.flags(), it.order)))
    };
    let reader = &mut Reader { fetcher: &dataset.fetcher, reads };
    let Some(found) = keys.find_near(finger, &index::key_tag(name), reader, decode)? else {
        return Ok(None);
    };
    let ((content, flags, order), leaf) = (found.ok_or_else(malformed)?, finger.positions());
    if dataset.neighbours.note_load(order) {
        neighbours::hint_leaves(keys, leaf.end..leaf.end + counts_left(order), reader);
    }
    Ok(Some((content, flags)))
}

/// The first deadlines of an index, which are passed over since they or their keys cannot be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Unreadable {
    count: u64,
    failed_ms: u64,
}

/// Sees to it that a table's first readable deadline is that of a key in RAM. With that key come
/// some of those that follow it and are due at `now_ms`, so that they share their reads.
pub(super) fn load_soonest(
    dataset: &mut Dataset,
    table: u16,
    now_ms: u64,
    unreadable: &mut Unreadable,
    reads: &mut Reads,
) -> Result<()> {
    // The fault may pass. The more there are to try again, the less often that is done.
    if now_ms.abs_diff(unreadable.failed_ms) >= FAULT_PAUSE_MS + unreadable.count {
        unreadable.count = 0;
    }
    let count_max = unreadable.count + KEYS_PER_STEP_MAX as u64;
    while let Some(slot) = dataset.keyspace.table(table).index_slot()
        && unreadable.count < count_max
    {
        match load_from(dataset, Place { table, slot }, unreadable.count, now_ms, reads) {
            Ok(true) => {}
            Ok(false) => break,
            Err(Error::Retry) => return Err(Error::Retry),
            Err(error) => {
                if unreadable.count == 0 {
                    tracing::warn!("some keys on disk cannot expire: {error}");
                }
                *unreadable = Unreadable { count: unreadable.count + 1, failed_ms: now_ms };
            }
        }
    }
    Ok(())
}

/// Loads the keys of the deadlines from `position` on, and says whether any was wanted. An error is
/// that of the deadline which is then at that position.
fn load_from(
    dataset: &mut Dataset,
    index: Place,
    position: u64,
    now_ms: u64,
    reads: &mut Reads,
) -> Result<bool> {
    let names = wanted_names(dataset, index, position, now_ms, reads)?;
    let places = Vec::from_iter(names.iter().map(|it| locate(dataset, index.table, it, reads)));
    for place in places {
        take_deadline(dataset, index, position, place?.ok_or_else(malformed)?, reads)?;
    }
    Ok(!names.is_empty())
}

/// The names that [`load_soonest`] wants next: none if a key in RAM comes first or is due.
fn wanted_names(
    dataset: &Dataset,
    index: Place,
    position: u64,
    now_ms: u64,
    reads: &mut Reads,
) -> Result<Vec<Vec<u8>>> {
    let table = dataset.keyspace.table(index.table);
    let in_ram = table.first_deadline().map_or(u64::MAX, |(deadline, _)| deadline);
    let deadlines = table.slot(index.slot).as_open().object.part(DEADLINES);
    let (mut names, reader) = (Vec::new(), &mut Reader { fetcher: &dataset.fetcher, reads });
    if in_ram < now_ms {
        return Ok(names);
    }
    let mut quota = Quota::new(KEYS_PER_STEP);
    let visited = deadlines.visit(position..deadlines.len(), End::Left, reader, |_, entry, _| {
        let (deadline, name) = index::split_deadline_tag(entry.tag).ok_or_else(malformed)?;
        let is_wanted = if names.is_empty() { deadline < in_ram } else { deadline <= now_ms };
        names.extend(is_wanted.then(|| name.to_vec()));
        quota.take(name.len());
        Ok(if is_wanted && !quota.is_used() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        })
    });
    if names.len() > 1 {
        neighbours::hint_leaves(deadlines, position..position + DEADLINES_AHEAD, reader);
    }
    match visited {
        Err(error) if names.is_empty() || matches!(error, Error::Retry) => Err(error),
        _ => Ok(names),
    }
}

/// Leaves a deadline of the index to the slot of its key.
fn take_deadline(
    dataset: &mut Dataset,
    index: Place,
    position: u64,
    key: Place,
    reads: &mut Reads,
) -> Result<()> {
    dataset.touch(index);
    dataset.change(index, reads, |open, shape, pager| {
        open.object.part_mut(DEADLINES).remove(position, &mut Vec::new(), shape, pager)
    })?;
    dataset.touch(key);
    let table = dataset.keyspace.table_mut(key.table);
    table.set_flags(key.slot, table.flags(key.slot) - Flags::STORED_DEADLINE);
    Ok(())
}
