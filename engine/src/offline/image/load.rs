//! Loads a checkpoint as recovery does, but reports damage and goes on where recovery refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::guess::skip_damage;
use super::{Image, places};
use crate::budget::MemoryBudget;
use crate::checkpoint::{self, Manifest};
use crate::codec::Decoder;
use crate::error::{Error, Result};
use crate::keyspace::{Flags, Keyspace};
use crate::offline::finding::{Effect, Finding, Report, unless_damaged};
use crate::offline::{MEMORY_BYTES, Progress};
use crate::options::Options;
use crate::runtime::loading::{Loader, OnFailure};
use crate::segment::format::{RecordKind, Scanner};
use crate::segment::liveness::Liveness;
use crate::segment::write::{ColdWriter, Reserve};
use crate::segment::{Directory, Fetcher, FileName, SegmentId};
use crate::txn::State;

/// Enough to read ahead well.
const CACHE_BYTES: usize = 8 << 20;

impl Image {
    /// Loads a store in bounded memory, unless it has faults that would keep it from starting.
    ///
    /// Moving keys to disk changes the index and the accounts, which is safe only if they are
    /// right, and hides where they were wrong. So after any fault the store is loaded again, with
    /// all the keys of its checkpoint and journal in RAM.
    pub fn load(
        directory: Arc<Directory>,
        now_ms: u64,
        progress: &dyn Progress,
        report: Report,
    ) -> Result<Self> {
        progress.begin("loading keys", None);
        if let Some(image) = unless_damaged(Self::load_bounded(&directory, now_ms))?.flatten() {
            return Ok(image);
        }
        let mut image = Self::load_checkpoint(directory, now_ms, progress, report)?;
        image.replay(report).map(|()| image)
    }

    /// `None` after a fault, or if the disk has no room for what does not fit in memory.
    fn load_bounded(directory: &Arc<Directory>, now_ms: u64) -> Result<Option<Self>> {
        let (manifest, mut liveness) = (Manifest::read(directory)?, Liveness::default());
        let mut keyspace = Keyspace::new((directory.secret(), directory.secret()));
        let bytes_max = MemoryBudget::new(MEMORY_BYTES).loading_share();
        let unloaded =
            checkpoint::load_within(directory, &manifest, &mut keyspace, &mut liveness, bytes_max)?;
        let mut image = Self::new(directory.clone(), (manifest, keyspace, liveness), now_ms)?;
        image.may_spill = true;
        let mut has_faults = false;
        let loaded = unloaded
            .map_or(Ok(()), |keys| image.loader.load_keys(&mut image.state, keys))
            .and_then(|()| image.replay(&mut |_| has_faults = true))
            .and_then(|()| image.state.dataset.ledger.liveness.check(directory));
        if loaded.is_ok() && !has_faults && image.state.may_write() {
            image.may_spill = false;
            image.fetcher.cache.lock().set_limit(CACHE_BYTES);
            return Ok(Some(image));
        }
        let last = image.state.dataset.ledger.cold.segment();
        for number in image.first_unwritten.number()..=last.number() {
            directory.remove(FileName::Segment(SegmentId::cold(number)))?;
        }
        loaded.map(|()| None)
    }

    /// The state before the journal, which has yet to be replayed, with all its keys in RAM.
    pub fn load_checkpoint(
        directory: Arc<Directory>,
        now_ms: u64,
        progress: &dyn Progress,
        report: Report,
    ) -> Result<Self> {
        progress.begin("loading keys", None);
        let mut is_exact = true;
        let mut note = |finding: Finding| {
            is_exact &= finding.effect == Effect::Nothing;
            report(finding);
        };
        let manifest = read_manifest(&directory, &mut note)?;
        let mut keyspace = Keyspace::new((directory.secret(), directory.secret()));
        let mut liveness = Liveness::default();
        let mut lost_roots = BTreeSet::new();
        let on_damage = |damage, scanner: &mut Scanner, keyspace: &mut Keyspace| {
            let effect = skip_damage(scanner, manifest.checkpoint_bytes, keyspace, &mut lost_roots);
            note(Finding::of(damage, effect?)?);
            Ok(())
        };
        if let Err(error) =
            checkpoint::load(&directory, &manifest, &mut keyspace, &mut liveness, on_damage)
        {
            note(Finding::of(error, Effect::Keys { names: Vec::new() })?);
        }
        if !is_exact {
            drop_duplicates(&mut keyspace);
        }
        let image = Self::new(directory, (manifest, keyspace, liveness), now_ms)?;
        Ok(Self { is_exact, lost_roots, ..image })
    }

    fn new(
        directory: Arc<Directory>,
        (manifest, keyspace, mut liveness): (Manifest, Keyspace, Liveness),
        now_ms: u64,
    ) -> Result<Self> {
        let files = directory.list()?.into_iter().filter_map(|(name, bytes)| match name {
            FileName::Segment(id) => Some((id, bytes)),
            _ => None,
        });
        let segments: BTreeMap<_, _> = files.collect();
        segments.iter().for_each(|(&id, &bytes)| liveness.set_file_bytes(id, bytes));
        let known = segments.keys().chain(liveness.accounts().keys());
        let first_cold = SegmentId::cold_after(known);

        let options = Options { memory_bytes: MEMORY_BYTES, ..Options::default() };
        let fetcher = Arc::new(Fetcher::new(directory.clone(), None));
        fetcher.cache.lock().set_limit(CACHE_BYTES);
        let (segment_bytes, loaded) = (options.segment_bytes, (manifest, keyspace, liveness));
        let writer = ColdWriter::new(fetcher.clone(), Arc::new(Reserve::new(directory.clone())));
        Ok(Self {
            state: State::new(options, segment_bytes, fetcher.clone(), loaded, first_cold),
            loader: Loader::new(writer, directory.clone(), OnFailure::StopSpilling),
            may_spill: false,
            first_unwritten: first_cold,
            commits: 0,
            directory,
            fetcher,
            segments,
            is_exact: true,
            lost_roots: BTreeSet::new(),
            now_ms,
        })
    }
}

/// The manifest, or else the copy of it that ends the newest whole checkpoint.
pub fn read_manifest(directory: &Directory, report: Report) -> Result<Manifest> {
    let error = match Manifest::read(directory) {
        Ok(manifest) => return Ok(manifest),
        Err(error) => error,
    };
    let finding = Finding::of(error, Effect::Nothing)?;
    for (name, _) in directory.list()?.into_iter().rev() {
        if let FileName::Checkpoint(number) = name
            && let Some(mut scanner) = unless_damaged(checkpoint::scanner(directory, number))?
            && let Some(manifest) = last_manifest_copy(&mut scanner)?
        {
            report(finding);
            return Ok(manifest);
        }
    }
    // Without a checkpoint, the journal is replayed from its beginning. The replay reports any part
    // of it that is missing.
    report(finding);
    Ok(Manifest::first(0, Keyspace::new((0, 0)).map))
}

fn last_manifest_copy(scanner: &mut Scanner) -> Result<Option<Manifest>> {
    let mut last = None;
    scanner.for_each_intact(|record| {
        if record.header.kind == RecordKind::PaddedCommit {
            let checkpoint_bytes = record.end();
            let copy = Manifest::decode(Decoder(record.payload));
            last = copy.map(|copy| Manifest { checkpoint_bytes, ..copy }).or(last.take());
        }
        Ok::<_, Error>(())
    })?;
    Ok(last)
}

/// Removes the extra copy of any key or index that is in two slots. That happens if a key moved and the
/// record that emptied its old slot is lost.
fn drop_duplicates(keyspace: &mut Keyspace) {
    let shadowed = places(keyspace).filter(|&place| {
        let table = keyspace.table(place.table);
        let found = match table.flags(place.slot).contains(Flags::INDEX) {
            true => table.index_slot(),
            false => table.find(keyspace.slot(place).key()),
        };
        found != Some(place.slot)
    });
    for place in shadowed.collect::<Vec<_>>() {
        keyspace.table_mut(place.table).remove(place.slot);
    }
}
