//! Loads a checkpoint in bounded memory, even one that was written with a larger budget.
//!
//! The file is a log, in which a slot's later records override its earlier ones, and a key may
//! leave RAM only once it is final. So if the keys turn out not to fit, the first pass keeps just the
//! accounts and the tables' indexes. A second pass then goes backwards, where the first record that
//! it meets for a slot is the one that counts.

use std::collections::BTreeMap;

use super::Manifest;
use super::changes::{self, Change};
use super::file::{MALFORMED, begin_loading, read_record};
use crate::error::Result;
use crate::keyspace::{Flags, Keyspace, Place, Slot};
use crate::segment::Directory;
use crate::segment::format::Scanner;
use crate::segment::liveness::Liveness;
use crate::tuning::memory::LOAD_WINDOW;

/// The keys that [`load_within`] has left in the file.
pub(crate) struct Unloaded {
    scanner: Scanner,
    /// The offsets of records that cut the file into windows, and lastly its end.
    bounds: Vec<u64>,
}

/// Loads the checkpoint that `manifest` names. If its keys take more than `bytes_max` it loads none
/// of them, and returns them instead.
pub(crate) fn load_within(
    directory: &Directory,
    manifest: &Manifest,
    keyspace: &mut Keyspace,
    liveness: &mut Liveness,
    bytes_max: usize,
) -> Result<Option<Unloaded>> {
    let Some(mut scanner) = begin_loading(directory, manifest, keyspace)? else {
        return Ok(None);
    };
    let (mut bounds, mut indexes) = (vec![scanner.offset], BTreeMap::new());
    // A key takes no less in RAM than in the file.
    let mut fits =
        manifest.full_bytes - scanner.offset.min(manifest.full_bytes) <= bytes_max as u64;
    while scanner.offset < manifest.checkpoint_bytes {
        let end = manifest.checkpoint_bytes.min(scanner.offset + LOAD_WINDOW.of(bytes_max) as u64);
        let mut apply = |change: Change| {
            if let Change::Slot(place, flags, encoding) = change {
                match flags.contains(Flags::INDEX) {
                    true => indexes.insert(place, changes::decode_slot(flags, encoding)?),
                    false => indexes.remove(&place),
                };
                // A table takes memory for each slot below its highest, even if they are vacant.
                fits &=
                    encoding.is_empty() || (place.slot as usize) < bytes_max / size_of::<Slot>();
                if !fits {
                    return Some(());
                }
            }
            changes::apply(change, keyspace, liveness)
        };
        while scanner.offset < end {
            read_record(&mut scanner, |payload| changes::for_each(payload, &mut apply))??;
        }
        bounds.push(scanner.offset);
        fits &= keyspace.heap_bytes() <= bytes_max;
    }
    liveness.take_changes(false, |_, _| {});
    if fits {
        return Ok(None);
    }
    keyspace.clear();
    for (place, index) in indexes {
        keyspace.add(place.table, index, Flags::INDEX);
    }
    Ok(Some(Unloaded { scanner, bounds }))
}

impl Unloaded {
    /// Loads the keys after all, each into its old slot.
    pub fn load_all(mut self, keyspace: &mut Keyspace) -> Result<()> {
        keyspace.clear();
        // The accounts are loaded already.
        let liveness = &mut Liveness::default();
        let mut apply = |change: Change| match change {
            Change::Slot(..) => changes::apply(change, keyspace, liveness),
            _ => Some(()),
        };
        self.scanner.offset = self.bounds[0];
        while self.bounds.last().is_some_and(|&end| self.scanner.offset < end) {
            read_record(&mut self.scanner, |payload| changes::for_each(payload, &mut apply))??;
        }
        Ok(())
    }

    /// Visits each key and tombstone once, with its table. Its old slot is of no more use.
    pub fn for_each(
        &mut self,
        mut visit: impl FnMut(u16, Slot, Flags) -> Result<()>,
    ) -> Result<()> {
        let (mut window, mut seen) = (Vec::new(), Places::default());
        for bounds in self.bounds.windows(2).rev() {
            window.clear();
            self.scanner.offset = bounds[0];
            while self.scanner.offset < bounds[1] {
                read_record(&mut self.scanner, |payload| {
                    window.extend_from_slice(payload);
                    Some(())
                })??;
            }
            let malformed = || self.scanner.file.at(bounds[0]).damaged(MALFORMED);
            let mut changes = Vec::new();
            let collect = |change| {
                changes.push(change);
                Some(())
            };
            changes::for_each(&window, collect).ok_or_else(malformed)?;
            for change in changes.into_iter().rev() {
                if let Change::Slot(place, flags, encoding) = change
                    && seen.insert(place)
                    && !encoding.is_empty()
                    && !flags.contains(Flags::INDEX)
                {
                    let content = changes::decode_slot(flags, encoding).ok_or_else(malformed)?;
                    visit(place.table, content, flags)?;
                }
            }
        }
        Ok(())
    }
}

/// A set of places, with a bit for each.
#[derive(Default)]
struct Places(BTreeMap<u16, Vec<u64>>);

impl Places {
    /// Says whether the place is new to the set.
    fn insert(&mut self, place: Place) -> bool {
        let (words, word) = (self.0.entry(place.table).or_default(), place.slot as usize / 64);
        words.resize(words.len().max(word + 1), 0);
        let before = words[word];
        words[word] |= 1 << (place.slot % 64);
        words[word] != before
    }
}
