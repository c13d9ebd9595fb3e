//! Reads ahead the contents of the keys whose names follow one that is being opened.
//!
//! Workers take jobs in the order of their IDs. Without this each job would wait for its own read,
//! and all the workers of a queue with it.

use std::ops::ControlFlow;

use super::Store;
use crate::keyspace::index::{self, KEYS, StoredKey};
use crate::keyspace::{Flags, Handle, Open, Place, Slot, Table, group_of, order_of};
use crate::segment::{Address, Reader, Reads};
use crate::sequence::End;
use crate::tuning::memory::NEIGHBOURS_AHEAD;

/// The one chunk that a small key has left on disk.
fn sole_chunk(open: &Open) -> Option<Address> {
    let mut roots = open.object.parts().iter().flat_map(|part| part.pieces().1);
    let first = roots.next().filter(|first| first.height == 0)?;
    first.address.filter(|_| roots.next().is_none())
}

/// The same for a closed key, if it is in this group of names.
fn chunk_in_group(content: &Slot, group: u32) -> Option<Address> {
    let Slot::Closed(encoding) = content else { return None };
    let is_wanted = !content.is_tombstone() && group_of(order_of(content.key())) == group;
    sole_chunk(&*is_wanted.then(|| Open::decode(encoding))??)
}

impl Store<'_> {
    /// Makes a key ready for use.
    #[inline]
    pub(super) fn open(&mut self, Handle { place, .. }: Handle) {
        if self.state.dataset.open(place)
            && let Some(chunk) = sole_chunk(self.keyspace().slot(place).as_open())
        {
            self.hint_neighbours(place, chunk);
        }
    }

    #[cold]
    fn hint_neighbours(&mut self, place: Place, chunk: Address) {
        let (dataset, fetcher) = (&mut self.state.dataset, self.reader.fetcher);
        if fetcher.cache.lock().contains(chunk.id()) {
            return;
        }
        let table = dataset.keyspace.table(place.table);
        let name = table.slot(place.slot).key();
        let group = group_of(order_of(name));
        // Two misses in a row among the same neighbours are seldom chance.
        if std::mem::replace(&mut dataset.missed_group, group) != group {
            return;
        }
        let hints = &mut self.reader.reads.hints;
        if table.flags(place.slot).contains(Flags::STORED) {
            // A chunk of the index that is not at hand just ends the list.
            let reader = &mut Reader { fetcher, reads: &mut Reads::default() };
            _ = stored_after(table, name, reader, |it| hints.extend(chunk_in_group(it, group)));
        } else {
            let slots = (place.slot + 1..table.slot_limit()).take(NEIGHBOURS_AHEAD);
            let contents = slots.filter(|&slot| table.is_occupied(slot)).map(|it| table.slot(it));
            hints.extend(contents.filter_map(|content| chunk_in_group(content, group)));
        }
    }
}

/// Shows the keys that follow a name in a table's index, and are only there.
fn stored_after(
    table: &Table,
    name: &[u8],
    reader: &mut Reader,
    mut visit: impl FnMut(&Slot),
) -> Option<()> {
    let keys = table.index()?.part(KEYS);
    let start = keys.seek(&index::key_tag(name), reader).ok()?.ok()? + 1;
    let positions = start..keys.len().min(start + NEIGHBOURS_AHEAD as u64);
    let visited = keys.visit(positions, End::Left, reader, |_, entry, _| {
        // The entry of a key that is in RAM may be outdated.
        let stored = StoredKey::decode(entry).filter(|key| table.find(key.name).is_none());
        stored.and_then(StoredKey::to_slot).iter().for_each(&mut visit);
        Ok(ControlFlow::Continue(()))
    });
    visited.ok()?
}
