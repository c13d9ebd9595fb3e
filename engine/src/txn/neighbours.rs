//! Reads ahead the keys whose names follow one that is being used, and their contents.
//!
//! Workers take jobs in the order of their IDs. Without this each job would wait for its own read,
//! and all the workers of a queue with it.

use std::ops::{ControlFlow, Range};

use super::Store;
use crate::keyspace::index::{self, KEYS, StoredKey};
use crate::keyspace::{Flags, Handle, Place, RecentSeries, Slot, Table, group_of, order_of};
use crate::segment::{Address, Reader, Reads};
use crate::sequence::{End, ReadPlan, Sequence};
use crate::tuning::memory::{NEIGHBOURS_AHEAD, NEIGHBOURS_PER_READ};
use crate::tuning::read::{INDEX_AHEAD_BYTES, LOADS_PER_HINT};

/// How a key stands to those that were used before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Relation {
    OtherGroup,
    /// In the same group as the last, but of a new series. It may be anywhere in a large group.
    Stranger,
    Neighbour,
}

/// The latest keys that were used in one way. Two in a row from the same group are seldom chance.
#[derive(Default)]
struct Trail {
    group: u32,
    series: RecentSeries,
}

impl Trail {
    fn note(&mut self, order: u64) -> Relation {
        let is_in_group = std::mem::replace(&mut self.group, group_of(order)) == group_of(order);
        match (is_in_group, self.series.note(order)) {
            (false, _) => Relation::OtherGroup,
            (true, false) => Relation::Stranger,
            (true, true) => Relation::Neighbour,
        }
    }
}

/// Tells when keys are used in the order of their names.
#[derive(Default)]
pub(super) struct Neighbours {
    /// The keys that came from an index, those that were opened with their contents on disk, and
    /// the stored ones that were changed.
    loaded: Trail,
    opened: Trail,
    changed: Trail,
    /// How many neighbours have been changed since the group was entered.
    changed_keys: u32,
    /// How many of the next keys of the group have had their contents asked for.
    hinted_keys: usize,
    /// How many more keys of the group come from an index before its leaves are read ahead again.
    loads_until_hint: u32,
}

impl Neighbours {
    /// Notes a key that came from an index, and says whether to read ahead from its leaf.
    pub fn note_load(&mut self, order: u64) -> bool {
        let relation = self.loaded.note(order);
        let is_due = relation == Relation::Neighbour && self.loads_until_hint == 0;
        self.loads_until_hint = match relation {
            Relation::OtherGroup => 0,
            _ if is_due => LOADS_PER_HINT,
            _ => self.loads_until_hint.saturating_sub(1),
        };
        is_due
    }

    /// Notes the first change to a key from an index, and says whether to count a read for its
    /// replay. Neighbours share one.
    pub fn note_change(&mut self, name: &[u8]) -> bool {
        self.changed_keys = match self.changed.note(order_of(name)) {
            Relation::OtherGroup => 0,
            Relation::Stranger => return true,
            Relation::Neighbour => self.changed_keys.wrapping_add(1),
        };
        self.changed_keys.is_multiple_of(NEIGHBOURS_PER_READ)
    }

    /// Notes a key whose contents are on disk, and says whether to ask for those of the next ones.
    /// That is done when half of the last lot is used, so that no worker has to wait.
    fn note_opening(&mut self, order: u64, lot: usize) -> bool {
        let relation = self.opened.note(order);
        let is_due = relation == Relation::Neighbour && self.hinted_keys <= lot / 2;
        self.hinted_keys = match relation {
            Relation::OtherGroup => 0,
            Relation::Stranger => self.hinted_keys,
            Relation::Neighbour if is_due => lot,
            Relation::Neighbour => self.hinted_keys - 1,
        };
        is_due
    }
}

/// Reads ahead the leaves of a part of an index that hold these positions.
pub(super) fn hint_leaves(part: &Sequence, positions: Range<u64>, reader: &mut Reader) {
    let (from, skip, count_max) = (End::Left, positions.start, positions.end - positions.start);
    let bytes_max = INDEX_AHEAD_BYTES.min(reader.fetcher.cache.lock().window_bytes() as u64);
    let plan = ReadPlan { from, skip, count_max, bytes_max, values: false, needed: false };
    part.plan_reads(plan, reader);
}

/// The one chunk that a closed key has left on disk, if it is in this group of names.
fn chunk_in_group(content: &Slot, group: u32) -> Option<Address> {
    content.sole_chunk().filter(|_| group_of(order_of(content.key())) == group)
}

impl Store<'_> {
    /// Makes a key ready for use.
    #[inline]
    pub(super) fn open(&mut self, Handle { place, .. }: Handle) {
        if let Some(chunk) = self.keyspace().slot(place).sole_chunk() {
            self.hint_neighbours(place, chunk);
        }
        self.state.dataset.open(place);
    }

    #[cold]
    fn hint_neighbours(&mut self, place: Place, chunk: Address) {
        let (dataset, fetcher) = (&mut self.state.dataset, self.reader.fetcher);
        let table = dataset.keyspace.table(place.table);
        let name = table.slot(place.slot).key();
        let order = order_of(name);
        // More would push each other out of the cache.
        let fitting = fetcher.cache.lock().window_bytes() / chunk.len.max(1) as usize;
        let lot = fitting.min(NEIGHBOURS_AHEAD);
        if !dataset.neighbours.note_opening(order, lot) {
            return;
        }
        let (group, hints) = (group_of(order), &mut self.reader.reads.hints);
        if table.flags(place.slot).contains(Flags::STORED) {
            // A chunk of the index that is not at hand just ends the list.
            let reader = &mut Reader { fetcher, reads: &mut Reads::default() };
            _ = stored_after(table, name, lot, reader, |key| {
                hints.extend(key.sole_chunk().filter(|_| group_of(key.order) == group));
            });
        } else {
            let slots = (place.slot + 1..table.slot_limit()).take(lot);
            let contents = slots.filter(|&slot| table.is_occupied(slot)).map(|it| table.slot(it));
            hints.extend(contents.filter_map(|content| chunk_in_group(content, group)));
        }
    }
}

/// Shows the keys that follow a name in a table's index, and are only there.
fn stored_after(
    table: &Table,
    name: &[u8],
    count_max: usize,
    reader: &mut Reader,
    mut visit: impl FnMut(StoredKey),
) -> Option<()> {
    let keys = table.index()?.part(KEYS);
    let start = keys.seek(&index::key_tag(name), reader).ok()?.ok()? + 1;
    let positions = start..keys.len().min(start + count_max as u64);
    let visited = keys.visit(positions, End::Left, reader, |_, entry, _| {
        // The entry of a key that is in RAM may be outdated.
        let stored = StoredKey::decode(entry).filter(|key| table.find(key.name).is_none());
        stored.into_iter().for_each(&mut visit);
        Ok(ControlFlow::Continue(()))
    });
    visited.ok()?
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: usize = 10_000;

    /// How often leaves are read ahead, contents are, and a read is counted for a replay.
    fn counts(names: impl Iterator<Item = String>) -> [usize; 3] {
        let (mut neighbours, mut counts) = (Neighbours::default(), [0; 3]);
        for name in names {
            let order = order_of(name.as_bytes());
            counts[0] += usize::from(neighbours.note_load(order));
            counts[1] += usize::from(neighbours.note_opening(order, NEIGHBOURS_AHEAD));
            counts[2] += usize::from(neighbours.note_change(name.as_bytes()));
        }
        counts
    }

    #[test]
    fn jobs_that_count_up_share_their_reads() {
        let ending = |key| ["", ":logs"][key % 2];
        let names = (0..KEYS).map(|key| format!("bull:{}{}", 5000 + key / 2, ending(key)));
        let [leaves, contents, replayed] = counts(names);
        assert!((KEYS / 2..2 * KEYS).contains(&(leaves * LOADS_PER_HINT as usize)));
        assert!((KEYS / NEIGHBOURS_AHEAD..KEYS * 3 / NEIGHBOURS_AHEAD).contains(&contents));
        assert!(replayed < KEYS / 15);
    }

    #[test]
    fn random_names_behind_one_number_share_none() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut id = || String::from_iter((0..21).map(|_| rng.char('g'..='z')));
        let [leaves, contents, replayed] = counts((0..KEYS).map(|_| format!("t:12345:{}", id())));
        assert!(leaves < KEYS / 25);
        assert!(contents * NEIGHBOURS_AHEAD < KEYS / 10);
        assert!(replayed > KEYS * 24 / 25);
    }
}
