//! Loads a checkpoint as recovery does, but reports damage and goes on where recovery refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::guess::skip_damage;
use super::{Image, places};
use crate::checkpoint::{self, Manifest};
use crate::codec::Decoder;
use crate::error::{Error, Result};
use crate::journal::Position;
use crate::keyspace::{Flags, Keyspace};
use crate::offline::finding::{Effect, Finding, Report, unless_damaged};
use crate::offline::{Progress, READING_BYTES};
use crate::options::Options;
use crate::segment::format::{FIRST_OFFSET, RecordKind, Scanner};
use crate::segment::liveness::Liveness;
use crate::segment::write::{ColdWriter, Reserve};
use crate::segment::{Directory, Fetcher, FileName, SegmentId};
use crate::txn::State;

impl Image {
    pub fn load(
        directory: Arc<Directory>,
        now_ms: u64,
        progress: &dyn Progress,
        report: Report,
    ) -> Result<Self> {
        let mut image = Self::load_checkpoint(directory, now_ms, progress, report)?;
        image.replay(report).map(|()| image)
    }

    /// The state before the journal, which has yet to be replayed.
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

        let files = directory.list()?.into_iter().filter_map(|(name, bytes)| match name {
            FileName::Segment(id) => Some((id, bytes)),
            _ => None,
        });
        let segments: BTreeMap<_, _> = files.collect();
        segments.iter().for_each(|(&id, &bytes)| liveness.set_file_bytes(id, bytes));
        let known = segments.keys().chain(liveness.accounts().keys());
        let first_cold = SegmentId::cold_after(known);

        let options = Options { memory_bytes: READING_BYTES, ..Options::default() };
        let fetcher = Arc::new(Fetcher::new(directory.clone(), None));
        fetcher.cache.lock().set_limit(READING_BYTES as usize / 4);
        let (segment_bytes, loaded) = (options.segment_bytes, (manifest, keyspace, liveness));
        Ok(Self {
            state: State::new(options, segment_bytes, fetcher.clone(), loaded, first_cold),
            cold: ColdWriter::new(fetcher.clone(), Arc::new(Reserve::new(directory.clone()))),
            first_unwritten: first_cold,
            commits: 0,
            directory,
            fetcher,
            segments,
            is_exact,
            lost_roots,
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
    Ok(Manifest {
        checkpoint_number: 0,
        checkpoint_bytes: 0,
        full_bytes: 0,
        journal_start: Position::new(0, FIRST_OFFSET),
        time_ms: 0,
        spaces: Keyspace::new((0, 0)).map,
    })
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
