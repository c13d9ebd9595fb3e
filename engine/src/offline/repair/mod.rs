//! Makes a damaged store whole, keeping all of it that can be read.
//!
//! First the files are mended where their own checksums show how. Then the state is loaded as far
//! as it goes, a damaged index of keys is rebuilt, unreadable entries are cut out, records that have
//! lost their key are gathered in a list, and the result is saved. The files as they were stay in a
//! subfolder, as hard links.

mod attempt;
mod correct;
mod header;
mod index;
mod mend;
mod orphans;
mod prune;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub(super) use correct::one_byte;

use super::check::{Examined, check, examine};
use super::folder::ORIGINALS_DRAFT;
use super::image::Image;
use super::{Effect, Finding, Progress, Store, remove_folder};
use crate::error::{Result, failed};
use crate::io::Access;
use crate::segment::copy::link_files;
use crate::segment::{Directory, FileName};

/// The list in database 0 that takes readable values whose key or position is lost.
pub const LOST_AND_FOUND: &str = "forebay:lost+found";

/// How to repair.
#[derive(Debug, Clone, Copy)]
pub struct RepairOptions {
    /// Whether the damaged files stay, in a subfolder.
    pub keeps_originals: bool,
    /// Whether to guess that a damaged record has one wrong byte, where changing that byte makes
    /// its checksum hold. For wider damage the guess is wrong up to once in 512 times. Without
    /// it such a record is lost.
    pub corrects: bool,
}

/// What a repair did beside what it reported.
#[derive(Debug, Clone, Default)]
pub struct Repaired {
    /// The store as it was.
    pub originals: Option<PathBuf>,
    /// How many values went to [`LOST_AND_FOUND`].
    pub orphans: u64,
    /// How many damaged records [`RepairOptions::corrects`] would have guessed at.
    pub unused_guesses: u64,
}

/// Repairs a store, and reports each fault before the repair takes effect. A store without faults
/// is left as it is, and gives `None`.
pub fn repair(
    path: &Path,
    options: RepairOptions,
    progress: &dyn Progress,
    mut report: impl FnMut(Finding),
) -> Result<Option<Repaired>> {
    let store = Store::open(path, Access::ReadWrite)?;
    let directory = store.directory.clone();
    let mut is_whole = true;
    let first = examine(store.with_scratch(), store.now_ms, progress, &mut |_| is_whole = false)?;
    if is_whole {
        return attempt::end(path).map(|()| None);
    }
    let originals = keep_originals(&directory, options)?;
    // From here on the keys that do not fit in memory go to the store's own folder.
    attempt::begin(&directory, &first.image)?;
    drop(first);
    let (mut repaired, mut tried) =
        (Repaired { originals, ..Repaired::default() }, BTreeSet::new());
    // Mending one file can bring faults of others into view.
    let (mut examined, mut findings) = loop {
        let mut findings = Vec::new();
        let examined = examine(directory.clone(), store.now_ms, progress, &mut |finding| {
            findings.push(finding)
        })?;
        let mut is_changed = false;
        for finding in findings.iter().filter(|finding| tried.insert(finding.at.path.clone())) {
            let name = finding.at.path.file_name().and_then(|name| FileName::parse(name.to_str()?));
            if let Some(name) = name {
                let outcome = mend::file(&directory, name, options.corrects, &mut report)?;
                is_changed |= outcome.is_replaced;
                repaired.unused_guesses += outcome.unused_guesses;
            }
        }
        if !is_changed {
            break (examined, findings);
        }
    };
    let has_lost_slots = findings.iter().any(|it| matches!(it.effect, Effect::Keys { .. }));
    if examined.has_faulty_index || has_lost_slots {
        drop(examined);
        // All else is found again. The faults of the old index cannot be, once it is replaced.
        findings.retain(|finding| finding.effect == Effect::Index);
        examined = examine_with_new_index(&store, progress, &mut findings)?;
    }
    findings.into_iter().for_each(&mut report);

    let Examined { mut image, reached, suspects, losses, .. } = examined;
    let first_own = attempt::begin(&directory, &image)?;
    repaired.orphans = orphans::gather(&mut image, &reached, first_own, progress)?;
    prune::all(&mut image, &losses)?;
    image.drop_garbage();
    image.save(progress)?;
    attempt::end(path)?;
    image.rewrite(&Vec::from_iter(suspects), None, progress)?;
    Ok(Some(repaired))
}

/// Rebuilds the indexes before the replay, so that the journal's changes find the keys that were
/// saved.
fn examine_with_new_index(
    store: &Store,
    progress: &dyn Progress,
    findings: &mut Vec<Finding>,
) -> Result<Examined> {
    let (known, mut note) = (findings.clone(), |finding| findings.push(finding));
    let mut image =
        Image::load_checkpoint(store.directory.clone(), store.now_ms, progress, &mut note)?;
    let first_own = attempt::begin(&store.directory, &image)?;
    index::rebuild(&mut image, first_own, progress, &mut |finding| {
        if !known.contains(&finding) {
            note(finding);
        }
    })?;
    image.replay(&mut note)?;
    // The accounts still hold the old indexes.
    image.is_exact = false;
    let reported = findings.iter().map(|finding| finding.at.clone()).collect();
    check(image, reported, progress, &mut |finding| findings.push(finding))
}

/// Makes hard links to the store's files in a new subfolder, if the options ask for that. It also
/// removes leftover drafts, since the repair will use their names.
fn keep_originals(directory: &Directory, options: RepairOptions) -> Result<Option<PathBuf>> {
    let (store, names) =
        (directory.disk.path(), directory.list()?.into_iter().map(|(name, _)| name));
    let (spare, files): (Vec<_>, Vec<_>) =
        names.partition(|name| matches!(name, FileName::Draft(_) | FileName::Reserve));
    spare.into_iter().try_for_each(|name| directory.remove(name))?;
    let mut folders = (1..).map(|number| store.join(format!("before-repair-{number}")));
    let Some(folder) = folders
        .find(|folder| folder.symlink_metadata().is_err())
        .filter(|_| options.keeps_originals)
    else {
        return Ok(None);
    };
    // The folder is filled under another name, so that a killed repair leaves no partial one.
    let draft = store.join(ORIGINALS_DRAFT);
    remove_folder(&draft)?;
    link_files(store, &draft, files.into_iter())?;
    std::fs::rename(&draft, &folder).map_err(failed("rename", &draft))?;
    directory.sync().map(|()| Some(folder))
}
