//! Rebuilds the indexes of keys from all of their leaves that can be found.
//!
//! A leaf of keys can be told from any other chunk, since each tag starts with a hash of its name.
//! So the leaves below a damaged node or a lost root are found by reading the cold segments.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::keyspace::index::{self, KEYS, QUEUES, StoredKey};
use crate::keyspace::{Db, Flags, Kind, Object, Space};
use crate::offline::Progress;
use crate::offline::check::LostKeys;
use crate::offline::finding::{Report, unless_damaged};
use crate::offline::image::{Image, IndexWriter, References, places, spaces};
use crate::segment::format::{FIRST_OFFSET, Segment};
use crate::segment::{Address, Reader, Reads, SegmentId, Sorter};
use crate::sequence::{Content, Entry, Packed};

/// The stored keys of all tables, on their way into new indexes.
struct Salvage {
    /// A record's key is its space and then its tag. Of two with one key the later counts.
    keys: Sorter,
    /// The old indexes by their tables, and what is missing from them.
    old: BTreeMap<u16, (Object, LostKeys)>,
    /// The tables whose latest root was in a damaged part of the checkpoint.
    rootless: BTreeSet<u16>,
}

/// Replaces the indexes of an image whose journal has not been replayed yet, and reports the keys
/// that are lost. Cold segments from `first_own` on are those of an earlier repair.
pub fn rebuild(
    image: &mut Image,
    first_own: SegmentId,
    progress: &dyn Progress,
    report: Report,
) -> Result<()> {
    progress.begin("rebuilding the index of keys", None);
    let mut salvage =
        Salvage { keys: image.sorter(), old: BTreeMap::new(), rootless: rootless(image) };
    salvage.read_indexes(image, progress)?;
    if !salvage.rootless.is_empty() || salvage.old.values().any(|(_, lost)| !lost.is_empty()) {
        salvage.search_segments(image, first_own, progress)?;
    }

    let mut keys = salvage.keys.finish()?;
    let (mut key, mut value) = (Vec::new(), Vec::new());
    for (space, table) in spaces(&image.state.dataset.keyspace) {
        // The writer drops the tombstones, and what they hid must not be named as lost.
        let deleted = tombstones(image, table);
        let mut writer = IndexWriter::new(image, table);
        while keys.peek().is_some_and(|next| usize::from(next[0]) == space.index()) {
            keys.next(&mut key, &mut value)?;
            if keys.peek() != Some(&key) {
                writer.add(Entry { tag: &key[1..], content: Content::Inline(&value) })?;
            }
        }
        writer.finish()?;
        if let Some((old, lost)) = salvage.old.remove(&table) {
            let is_saved = |name: &[u8]| Ok(deleted.contains(name) || has(image, table, name)?);
            lost.report(image, space, &old, is_saved, report)?;
        }
    }
    Ok(())
}

fn tombstones(image: &Image, table: u16) -> BTreeSet<Vec<u8>> {
    let keyspace = &image.state.dataset.keyspace;
    let slots = places(keyspace).filter(|it| it.table == table).map(|place| keyspace.slot(place));
    slots.filter(|slot| slot.is_tombstone()).map(|slot| slot.key().to_vec()).collect()
}

fn has(image: &Image, table: u16, name: &[u8]) -> Result<bool> {
    let reader = &mut Reader { fetcher: &image.fetcher, reads: &mut Reads::in_place() };
    let Some(index) = image.state.dataset.keyspace.table(table).index() else { return Ok(false) };
    Ok(index.part(KEYS).seek(&index::key_tag(name), reader)?.is_ok())
}

/// The tables whose root the damaged bytes still name, or whose slots refer to an index that is
/// not there. If no table shows any trace of an index, stray keys are taken for database 0's.
fn rootless(image: &Image) -> BTreeSet<u16> {
    let keyspace = &image.state.dataset.keyspace;
    let overrides_nothing = places(keyspace).filter(|place| {
        let table = keyspace.table(place.table);
        table.index().is_none() && table.flags(place.slot).contains(Flags::STORED)
    });
    let mut tables = image.lost_roots.clone();
    tables.extend(overrides_nothing.map(|place| place.table));
    if tables.is_empty() && keyspace.tables.iter().all(|table| table.index().is_none()) {
        let db = Db::default();
        tables.extend([db.into(), Space::queues(db)].map(|space| keyspace.map[space.index()]));
    }
    tables.retain(|_| !image.is_exact);
    tables
}

fn is_dead(image: &Image, address: Address) -> bool {
    let account = image.state.dataset.ledger.liveness.accounts().get(&address.segment);
    account.is_some_and(|account| account.is_dead(address.slot))
}

impl Salvage {
    fn read_indexes(&mut self, image: &Image, progress: &dyn Progress) -> Result<()> {
        let keyspace = &image.state.dataset.keyspace;
        for (space, table) in spaces(keyspace) {
            let Some(index) = keyspace.table(table).index() else { continue };
            let mut lost = LostKeys::read(image, index, progress, |entry, key, home| {
                // An older root leads to leaves that were replaced, with keys that are long gone.
                if !image.is_exact && home.is_some_and(|home| is_dead(image, home)) {
                    self.rootless.insert(table);
                    return Ok(());
                }
                self.add(space, entry, key)
            })?;
            lost.save_overridden(image, table);
            self.old.insert(table, (index.clone(), lost));
        }
        Ok(())
    }

    fn add(&mut self, space: Space, entry: Entry, key: StoredKey) -> Result<()> {
        let Content::Inline(value) = entry.content else { return Ok(()) };
        self.keys.add(&[&[space.index() as u8], &index::key_tag(key.name)], &[value])
    }

    /// Adds the leaves that may be live and that no index leads to, the oldest first.
    fn search_segments(
        &mut self,
        image: &Image,
        first_own: SegmentId,
        progress: &dyn Progress,
    ) -> Result<()> {
        let dataset = &image.state.dataset;
        let reached = References::count(&dataset.keyspace, &image.fetcher, 0, &(), &mut |_, _| {})?;
        let is_stray = |&address: &Address| {
            let may_be_live = match image.is_exact {
                true => dataset.ledger.liveness.is_live(address),
                false => !is_dead(image, address),
            };
            may_be_live && !reached.liveness.is_live(address)
        };
        for (&id, &bytes) in image.segments.range(..first_own).filter(|(id, _)| id.is_cold()) {
            progress.advance(bytes);
            let Some(segment) = unless_damaged(Segment::open(&image.directory, id))? else {
                continue;
            };
            segment.scanner(FIRST_OFFSET.into())?.for_each_intact(|record| {
                let data = record.address(id).filter(is_stray).and_then(|_| record.data());
                match data.as_deref().map(Packed).filter(|&leaf| holds_keys(leaf)) {
                    Some(leaf) => self.adopt(image, leaf),
                    None => Ok::<_, Error>(()),
                }
            })?;
        }
        Ok(())
    }

    /// Whether the list of queues shows that a key is gone. Its removal from its leaf may have been
    /// noted only in the leaf's parent.
    fn is_unlisted(&self, image: &Image, table: u16, entry: Entry, key: StoredKey) -> Result<bool> {
        let Some((index, _)) = self.old.get(&table).filter(|_| index::makes_queues(key.kind))
        else {
            return Ok(false);
        };
        let reader = &mut Reader { fetcher: &image.fetcher, reads: &mut Reads::in_place() };
        Ok(matches!(unless_damaged(index.part(QUEUES).seek(entry.tag, reader))?, Some(Err(_))))
    }

    /// Gives a leaf to the index that has a hole where it fits, or else to one without a root.
    fn adopt(&mut self, image: &Image, leaf: Packed) -> Result<()> {
        let keyspace = &image.state.dataset.keyspace;
        let keys = || leaf.filter_map(|entry| Some((entry, StoredKey::decode(entry)?)));
        let is_of_queues = keys().any(|(_, key)| key.kind == Kind::Queue);
        let fitting = || spaces(keyspace).filter(|(space, _)| space.is_db() != is_of_queues);
        let has_hole = |table| {
            self.old.get(&table).is_some_and(|(_, lost)| keys().all(|(it, _)| lost.covers(it.tag)))
        };
        let home = fitting().find(|&(_, table)| has_hole(table));
        let Some((space, table)) =
            home.or_else(|| fitting().find(|(_, table)| self.rootless.contains(table)))
        else {
            return Ok(());
        };
        for (entry, key) in keys().filter(|(_, key)| keyspace.table(table).find(key.name).is_none())
        {
            if image.is_exact && self.is_unlisted(image, table, entry, key)? {
                continue;
            }
            self.old.entry(table).and_modify(|(_, lost)| lost.salvage(entry.tag));
            self.add(space, entry, key)?;
        }
        Ok(())
    }
}

/// Whether a chunk is a leaf of [`KEYS`] or of the list of queues.
fn lists_keys(mut leaf: Packed) -> bool {
    let is_key = |entry: Entry| {
        StoredKey::decode(entry).is_some_and(|key| *entry.tag == *index::key_tag(key.name))
    };
    leaf.check().is_some() && leaf.all(is_key)
}

/// Whether a chunk is a leaf of [`KEYS`]. The list of queues has no contents after the heads.
fn holds_keys(leaf: Packed) -> bool {
    let keys = || leaf.filter_map(|entry| Some((entry, StoredKey::decode(entry)?)));
    let has_contents = |(entry, key): (Entry, StoredKey)| {
        !index::makes_queues(key.kind) || entry.content != Content::Inline(key.head())
    };
    lists_keys(leaf) && keys().any(has_contents) && keys().all(|(_, key)| key.to_slot().is_some())
}

/// Whether a leaf is of any part of an index, and so holds no values of a client's.
pub fn is_index_leaf(leaf: Packed) -> bool {
    /// Unix milliseconds from 2004 to 2527. No score starts with such bytes.
    const DEADLINES_MS: std::ops::Range<u64> = 1 << 40..1 << 44;
    let first = { leaf }.next().filter(|entry| entry.content.len() == 0);
    let deadline = first.and_then(|entry| index::split_deadline_tag(entry.tag));
    deadline.is_some_and(|(deadline, _)| DEADLINES_MS.contains(&deadline)) || lists_keys(leaf)
}
