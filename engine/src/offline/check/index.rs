//! Checks that each table's index is in order, and that its parts and the table's slots agree.
//!
//! The parts are in different orders, so each is compared with what the keys call for by a sum of
//! hashes, which needs no memory.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use super::lost_keys::LostKeys;
use crate::error::{Location, Result};
use crate::keyspace::index::{self, DEADLINES, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Flags, Object, Table};
use crate::offline::Progress;
use crate::offline::finding::{Effect, Finding, Report};
use crate::offline::image::{Image, Leaves, places, spaces};
use crate::segment::FileName;
use crate::sequence::{Entry, Packed};

/// For each part of an index, a hash of its entries that does not depend on their order.
#[derive(Default, PartialEq, Eq)]
struct Sums([u64; 3]);

impl Sums {
    fn add(&mut self, part: u8, item: impl Hash) {
        let sum = &mut self.0[usize::from(part)];
        *sum = sum.wrapping_add(FixedState::default().hash_one(item));
    }

    /// Adds what a stored key calls for. The sum for [`KEYS`] is of the overridden names.
    fn add_key(&mut self, key: StoredKey, table: &Table) {
        let Some(flags) = table.find(key.name).map(|slot| table.flags(slot)) else {
            key.deadline.into_iter().for_each(|deadline| self.add(DEADLINES, (deadline, key.name)));
            if index::makes_queues(key.kind) {
                self.add(QUEUES, (key.name, key.head()));
            }
            return;
        };
        self.add(KEYS, key.name);
        if flags.contains(Flags::STORED_DEADLINE) {
            self.add(DEADLINES, (key.deadline.unwrap_or_default(), key.name));
        }
        if flags.contains(Flags::STORED_QUEUE) {
            self.add(QUEUES, key.name);
        }
    }

    /// Adds an entry of [`DEADLINES`] or [`QUEUES`]. `None` if it is malformed.
    fn add_listing(&mut self, part: u8, entry: Entry, table: &Table) -> Option<()> {
        if part == DEADLINES {
            return index::split_deadline_tag(entry.tag).map(|listing| self.add(part, listing));
        }
        let key = StoredKey::decode(entry).filter(|key| *entry.tag == *index::key_tag(key.name))?;
        match table.find(key.name) {
            Some(_) => self.add(part, key.name),
            None => self.add(part, (key.name, key.head())),
        }
        Some(())
    }
}

/// Notes whether the tags that it is shown rise.
#[derive(Default)]
struct Order {
    last: Vec<u8>,
    is_broken: bool,
}

impl Order {
    fn see(&mut self, tag: &[u8]) {
        self.is_broken |= *tag <= *self.last;
        tag.clone_into(&mut self.last);
    }
}

/// Reports the faults of all indexes, and says whether any has to be rebuilt.
pub fn all(image: &Image, progress: &dyn Progress, report: Report) -> Result<bool> {
    let (keyspace, mut has_faults) = (&image.state.dataset.keyspace, false);
    for (space, table) in spaces(keyspace) {
        let Some(index) = keyspace.table(table).index() else { continue };
        progress.begin("checking the index of keys", None);
        let mut is_readable = true;
        let mut report_damage = |finding| {
            is_readable = false;
            report(finding);
        };
        let (mut lost, agrees) = check(image, table, index, progress, &mut report_damage)?;
        lost.save_overridden(image, table);
        lost.report(image, space, index, |_| Ok(false), &mut report_damage)?;
        // What a damaged part or checkpoint lacks has been reported already.
        if !agrees && is_readable && image.is_exact {
            let problem = "the index of keys is out of order, or its parts disagree";
            report(Finding { at: checkpoint(image), problem, effect: Effect::Index });
        }
        has_faults |= !(agrees && is_readable);
    }
    Ok(has_faults)
}

fn checkpoint(image: &Image) -> Location {
    let number = image.state.checkpoint.manifest.checkpoint_number;
    image.directory.locate(FileName::Checkpoint(number), 0)
}

/// The keys that cannot be read, and whether the index is consistent.
fn check(
    image: &Image,
    number: u16,
    index: &Object,
    progress: &dyn Progress,
    report: Report,
) -> Result<(LostKeys, bool)> {
    let keyspace = &image.state.dataset.keyspace;
    let (table, mut order) = (keyspace.table(number), Order::default());
    let (mut expected, mut found) = (Sums::default(), Sums::default());
    let lost = LostKeys::read(image, index, progress, |entry, key, _| {
        order.see(entry.tag);
        order.is_broken |= *entry.tag != *index::key_tag(key.name);
        expected.add_key(key, table);
        Ok(())
    })?;
    for place in places(keyspace).filter(|place| place.table == number) {
        if table.flags(place.slot).contains(Flags::STORED) {
            found.add(KEYS, table.slot(place.slot).key());
        }
    }
    for part in [DEADLINES, QUEUES] {
        order.last.clear();
        for piece in Leaves::new(index.part(part), &image.fetcher, progress) {
            match piece.into_result() {
                Ok((entries, _)) => Packed(&entries).for_each(|entry| {
                    order.see(entry.tag);
                    order.is_broken |= found.add_listing(part, entry, table).is_none();
                }),
                Err(error) => report(Finding::of(error, Effect::Index)?),
            }
        }
    }
    Ok((lost, expected == found && !order.is_broken))
}
