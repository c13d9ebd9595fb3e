//! Finds every fault of a store.
//!
//! The references are followed first, and the files are then read once, in order. Only where the
//! two disagree, or a file is damaged, are records read one by one to see whose they are.

mod index;
mod losses;
mod lost_keys;
mod scan;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub(super) use losses::Losses;
pub(super) use lost_keys::LostKeys;

use super::finding::{Effect, Finding, Report};
use super::image::{Image, References};
use super::{Progress, Store};
use crate::error::{Location, Result};
use crate::io::Access;
use crate::segment::liveness::{Account, Liveness};
use crate::segment::{Directory, FileName, SegmentId};

/// Checks every checksum, reference and account, and returns the bytes that the files hold.
pub fn verify(
    path: &Path,
    progress: &dyn Progress,
    mut report: impl FnMut(Finding),
) -> Result<u64> {
    let store = Store::open(path, Access::ReadOnly)?;
    let directory = store.directory.clone();
    let examined = examine(directory, store.now_ms, progress, &mut report)?;
    Ok(examined.image.segments.values().sum::<u64>()
        + examined.image.state.checkpoint.manifest.checkpoint_bytes)
}

pub(super) struct Examined {
    pub image: Image,
    /// The records that some key reaches.
    pub reached: Liveness,
    /// The segments with any fault.
    pub suspects: BTreeSet<SegmentId>,
    pub losses: Losses,
    pub has_faulty_index: bool,
}

pub(super) fn examine(
    directory: Arc<Directory>,
    now_ms: u64,
    progress: &dyn Progress,
    report: Report,
) -> Result<Examined> {
    let mut reported: Vec<Location> = Vec::new();
    let image = Image::load(directory, now_ms, progress, &mut |finding| {
        reported.push(finding.at.clone());
        report(finding);
    })?;
    check(image, reported, progress, report)
}

/// Finds the faults of an image beyond those that were `reported` when it was loaded.
pub(super) fn check(
    image: Image,
    mut reported: Vec<Location>,
    progress: &dyn Progress,
    report: Report,
) -> Result<Examined> {
    let has_faulty_index = index::all(&image, progress, &mut |finding| {
        reported.push(finding.at.clone());
        report(finding);
    })?;
    let references = References::count(
        &image.state.dataset.keyspace,
        &image.fetcher,
        0,
        progress,
        &mut |_, _| {},
    )?;
    let scan::Scanned { mut gaps, mut suspects } = scan::all(&image, &references, progress)?;
    suspects.extend(&references.unreadable);

    reported.iter().for_each(|at| gaps.explain(at));
    let losses = losses::find(&image, &suspects, progress, &mut |at| gaps.explain(at), report)?;
    gaps.unexplained().for_each(&mut *report);
    if image.is_exact && references.first_damage.is_none() {
        compare_accounts(&image, &references.liveness, report);
    }
    Ok(Examined { image, reached: references.liveness, suspects, losses, has_faulty_index })
}

fn compare_accounts(image: &Image, counted: &Liveness, report: Report) {
    let (stored, counted) = (image.state.dataset.ledger.liveness.accounts(), counted.accounts());
    let none = Account::default();
    for id in stored.keys().chain(counted.keys()).collect::<BTreeSet<_>>() {
        if !stored.get(id).unwrap_or(&none).has_same_owners(counted.get(id).unwrap_or(&none)) {
            let at = image.directory.locate(FileName::Segment(*id), 0);
            let problem = "the account of its live records is not what the keys refer to";
            report(Finding { at, problem, effect: Effect::Nothing });
        }
    }
}
