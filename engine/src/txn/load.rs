//! Brings keys from a table's index into its slots.
//!
//! Loading changes no contents, so it is neither journaled nor undone. The entry stays in the index,
//! and a key that is only read leaves RAM again without a write.

use std::ops::ControlFlow;

use super::dataset::Dataset;
use super::neighbours;
use crate::error::{Error, Result};
use crate::keyspace::index::{self, DEADLINES, StoredKey};
use crate::keyspace::{Flags, Place, Slot};
use crate::segment::{Reader, Reads};
use crate::sequence::{End, Entry};
use crate::tuning::timers::KEYS_PER_STEP;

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

fn load(
    dataset: &mut Dataset,
    index: Place,
    name: &[u8],
    reads: &mut Reads,
) -> Result<Option<Place>> {
    dataset.mark_used(index);
    let Some((keys, finger)) = dataset.keyspace.table_mut(index.table).stored_keys() else {
        return Ok(None);
    };
    let decode = |entry: Entry| {
        StoredKey::decode(entry).and_then(|it| Some((it.to_slot()?, it.flags(), it.order)))
    };
    let (reader, old_leaf) = (&mut Reader { fetcher: &dataset.fetcher, reads }, finger.positions());
    let (content, flags) = match keys.find_near(finger, &index::key_tag(name), reader, decode)? {
        Some(found) => {
            let (content, flags, order) = found.ok_or_else(malformed)?;
            let leaf = finger.positions();
            if dataset.neighbours.note_load(order, leaf != old_leaf) {
                neighbours::hint_leaves(keys, leaf.end, reader);
            }
            (content, flags)
        }
        // A tombstone spares the next try the same fetch. Without a fetch, making and evicting one
        // would cost more than searching again, and frameworks ask for many keys that never exist.
        None if reads.has_fetched() => (Slot::tombstone(name), Flags::CLEAN),
        None => return Ok(None),
    };
    let place = Place { slot: dataset.keyspace.table(index.table).vacancy(), ..index };
    dataset.ledger.note_loaded(content.heap_bytes());
    dataset.touch(place);
    dataset.keyspace.table_mut(place.table).insert(place.slot, content, flags);
    dataset.mark_used(place);
    Ok(Some(place))
}

/// Sees to it that a table's first deadline is that of a key in RAM. With that key come some of
/// those that follow it and are due at `now_ms`, so that they share their reads.
pub(super) fn load_soonest(
    dataset: &mut Dataset,
    table: u16,
    now_ms: u64,
    reads: &mut Reads,
) -> Result<()> {
    while let Some(slot) = dataset.keyspace.table(table).index_slot() {
        let index = Place { table, slot };
        let names = first_deadlines(dataset, index, now_ms, reads)?;
        if names.is_empty() {
            break;
        }
        let places: Vec<_> = names.iter().map(|name| locate(dataset, table, name, reads)).collect();
        for place in places {
            take_first_deadline(dataset, index, place?.ok_or_else(malformed)?, reads)?;
        }
    }
    Ok(())
}

/// The names that [`load_soonest`] wants next: none if a key in RAM comes first or is due.
fn first_deadlines(
    dataset: &Dataset,
    index: Place,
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
    let first = 0..deadlines.len().min(KEYS_PER_STEP as u64);
    deadlines.visit(first, End::Left, reader, |_, entry, _| {
        let (deadline, name) = index::split_deadline_tag(entry.tag).ok_or_else(malformed)?;
        let is_wanted = if names.is_empty() { deadline < in_ram } else { deadline <= now_ms };
        names.extend(is_wanted.then(|| name.to_vec()));
        Ok(if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    if names.len() > 1 {
        neighbours::hint_leaves(deadlines, 0, reader);
    }
    Ok(names)
}

/// Leaves the index's first deadline to the slot of its key.
fn take_first_deadline(
    dataset: &mut Dataset,
    index: Place,
    key: Place,
    reads: &mut Reads,
) -> Result<()> {
    dataset.touch(index);
    dataset.change(index, reads, |open, shape, pager| {
        open.object.part_mut(DEADLINES).remove(0, &mut Vec::new(), shape, pager)
    })?;
    dataset.touch(key);
    let table = dataset.keyspace.table_mut(key.table);
    table.set_flags(key.slot, table.flags(key.slot) - Flags::STORED_DEADLINE);
    Ok(())
}
