//! Collects the files of a snapshot beside a store, and puts them in its place.
//!
//! A file gets a name that says its contents only once it is whole and synced. So a copy that breaks
//! off goes on with the files that it lacks, even after a restart or from a later checkpoint.
//!
//! The old store counts until the *plan* is durable, which lists the new one's files. From then on
//! each start carries out the plan before anything else. Where the disk has no room for both, an empty
//! store is put in the old one's place first, in the same way.
//!
//! A node that drops its store for room keeps its ID and its vote. That is safe because a majority
//! without it has the snapshot's entry, and no leader is elected without one of them.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::FileId;
use crate::checkpoint::Manifest;
use crate::codec::{Decoder, Encode};
use crate::error::{Error, Result};
use crate::io::{Caching, Mode};
use crate::journal::log::Outline;
use crate::segment::format::{FIRST_OFFSET, FileHeader, Role, read_small, write_small};
use crate::segment::{Directory, FileName, NamedFile, SegmentId};

/// A snapshot that is being received. There must be only one at a time. Its methods block on the disk.
pub struct Incoming {
    directory: Arc<Directory>,
    /// The whole files of this and earlier copies.
    present: BTreeSet<String>,
    files: Vec<FileId>,
    /// The last of `files` while it lacks bytes, with those that it has.
    partial: Option<(NamedFile, u64)>,
}

/// A whole snapshot, for [`Replica::install`](super::Replica::install).
pub struct Received {
    manifest: Manifest,
    outline: Outline,
    files: Vec<FileId>,
}

/// Where the disk has room for a snapshot.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// Beside the store.
    Beside,
    /// Only after [`Replica::discard_store`](super::Replica::discard_store).
    Instead,
    /// Not even then.
    Nowhere,
}

const PREFIX: &str = "incoming-";
const PARTIAL: &str = "incoming-partial.tmp";

pub(crate) fn staged_name(id: &FileId) -> String {
    format!("{PREFIX}{id}.tmp")
}

/// The whole files of earlier copies.
pub(crate) fn staged_files(directory: &Directory) -> Result<Vec<FileId>> {
    let id = |name: &String| FileId::parse(name.strip_prefix(PREFIX)?.strip_suffix(".tmp")?);
    Ok(sweep(directory, |_| true)?.iter().filter_map(id).collect())
}

/// The store's file that a staged one is to become.
fn final_name(staged: &str) -> Option<&str> {
    staged.strip_prefix(PREFIX)?.rsplitn(3, '-').nth(2)
}

fn malformed() -> Error {
    Error::invalid("the snapshot is malformed")
}

impl Incoming {
    /// Drops the files of earlier copies that are not among `names`.
    pub(crate) fn new(directory: Arc<Directory>, names: &[String]) -> Result<Self> {
        let names = BTreeSet::from_iter(names.iter().map(String::as_str));
        let present =
            sweep(&directory, |staged| final_name(staged).is_some_and(|it| names.contains(it)))?;
        Ok(Self { directory, present, files: Vec::new(), partial: None })
    }

    /// Takes the next file, and says whether its bytes are needed.
    pub fn begin_file(&mut self, id: FileId) -> Result<bool> {
        let name = FileName::parse(&id.name);
        let is_of_store = matches!(name, Some(FileName::Segment(_) | FileName::Checkpoint(_)));
        if !is_of_store || id.bytes == 0 || self.partial.is_some() {
            return Err(malformed());
        }
        if !self.present.contains(&staged_name(&id)) {
            // Another member's file of this name, or an earlier state of it, would take its room.
            let is_superseded = |staged: &String| final_name(staged) == Some(&id.name);
            for staged in self.present.extract_if(.., is_superseded) {
                self.directory.remove(staged)?;
            }
            let file = self.directory.open(PARTIAL, Mode::Create(Caching::Buffered))?;
            file.allocate(id.bytes)?;
            self.partial = Some((file, 0));
        }
        self.files.push(id);
        Ok(self.partial.is_some())
    }

    /// Adds bytes to the file that was begun last.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let ((file, filled), id) =
            self.partial.as_mut().zip(self.files.last()).ok_or_else(malformed)?;
        if *filled + bytes.len() as u64 > id.bytes {
            return Err(malformed());
        }
        file.write(*filled, bytes)?;
        *filled += bytes.len() as u64;
        if *filled == id.bytes {
            file.sync()?;
            file.file.drop_cache();
            self.directory.rename(PARTIAL, staged_name(id))?;
            self.partial = None;
            // The next file has the same name at first, and must not be taken for this one.
            self.directory.sync()?;
        }
        Ok(())
    }

    /// Takes what [`Snapshot::finish`](super::Snapshot::finish) has returned.
    pub fn finish(self, manifest: &[u8]) -> Result<Received> {
        let (manifest, files) = self.into_parts(manifest)?;
        Ok(Received { outline: manifest.log.clone().ok_or_else(malformed)?, manifest, files })
    }

    /// The same for a snapshot that need not be a group's.
    pub(crate) fn into_parts(self, manifest: &[u8]) -> Result<(Manifest, Vec<FileId>)> {
        let manifest = Manifest::decode(Decoder(manifest)).filter(|_| self.partial.is_none());
        Ok((manifest.ok_or_else(malformed)?, self.files))
    }
}

impl Received {
    /// Says which entry the snapshot stands at, and has the note that was in force there.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Makes the snapshot count. No engine may be running in the directory.
    pub(super) fn decide(&self, directory: &Directory) -> Result<()> {
        decide(directory, &self.manifest, &self.files)
    }
}

/// Makes these files count as the store. One that is not staged must be the store's already.
pub(crate) fn decide(directory: &Directory, manifest: &Manifest, files: &[FileId]) -> Result<()> {
    clear_the_way(directory)?;
    write_plan(directory, manifest, files)
}

/// Makes an empty store without a log count. No engine may be running in the directory.
pub(super) fn decide_on_empty(directory: &Directory) -> Result<()> {
    discard_staged(directory)?;
    clear_the_way(directory)?;
    let (segment, salt) = (SegmentId::hot(0), directory.secret());
    let id = FileId {
        name: FileName::Segment(segment).to_string(),
        tag: salt,
        bytes: FIRST_OFFSET.into(),
    };
    let file = directory.open(staged_name(&id), Mode::Create(Caching::Direct))?;
    FileHeader::new(Role::Journal, segment.0, salt).write(&file)?;
    file.sync()?;
    directory.sync()?;
    let old = Manifest::read(directory)?;
    write_plan(directory, &Manifest::first(old.time_ms, old.spaces), &[id])
}

fn clear_the_way(directory: &Directory) -> Result<()> {
    directory.remove_drafts()?;
    // The engine makes it again, and its space may be needed here.
    directory.remove(FileName::Reserve)
}

fn write_plan(directory: &Directory, manifest: &Manifest, files: &[FileId]) -> Result<()> {
    let mut plan = Vec::new();
    plan.counted(&manifest.encode());
    files.iter().for_each(|id| plan.counted(staged_name(id).as_bytes()));
    write_small(directory, FileName::Plan, Role::Plan, &plan)
}

/// Finds room for a snapshot of `bytes`, some of which may have been received already.
pub(super) fn fit(directory: &Directory, bytes: u64, budget_bytes: Option<u64>) -> Result<Fit> {
    let files = directory.disk.list().map_err(|cause| directory.failed("list", cause))?;
    let staged = files.iter().filter(|file| file.name.starts_with(PREFIX));
    let room_bytes = directory.space()?.free_bytes + staged.map(|file| file.bytes).sum::<u64>();
    let store_bytes = directory.file_bytes()?;
    // A follower cannot refuse what the group has, so the budget only decides whether the old store stays.
    let in_budget = budget_bytes.map_or(u64::MAX, |it| it.saturating_sub(store_bytes));
    Ok(match bytes {
        _ if bytes <= room_bytes.min(in_budget) => Fit::Beside,
        _ if bytes <= room_bytes + store_bytes => Fit::Instead,
        _ => Fit::Nowhere,
    })
}

/// Carries out the plan, if there is one. It can be repeated after a crash at any point.
pub(crate) fn complete_install(directory: &Directory) -> Result<()> {
    let old = directory.list()?;
    if !old.iter().any(|(name, _)| *name == FileName::Plan) {
        return Ok(());
    }
    // A killed process may have left the plan's name unsynced.
    directory.sync()?;
    let (manifest, staged) = read_small(directory, FileName::Plan, Role::Plan, |mut input| {
        let manifest = Manifest::decode(Decoder(input.counted()?))?;
        let names =
            std::iter::from_fn(|| input.counted()).map(|it| String::from_utf8(it.into()).ok());
        Some((manifest, names.collect::<Option<BTreeSet<String>>>()?))
    })?;
    let kept = BTreeSet::from_iter(staged.iter().filter_map(|name| final_name(name)));
    for (name, _) in old {
        let is_needed = matches!(name, FileName::Identity | FileName::Plan | FileName::Manifest);
        if !is_needed && !kept.contains(name.to_string().as_str()) {
            directory.remove(name)?;
        }
    }
    for name in sweep(directory, |name| staged.contains(name))? {
        directory.rename(&name, final_name(&name).ok_or_else(malformed)?)?;
    }
    manifest.publish(directory)?;
    directory.remove(FileName::Plan)?;
    directory.sync()
}

/// Removes what has been received of snapshots.
pub(crate) fn discard_staged(directory: &Directory) -> Result<()> {
    sweep(directory, |_| false).map(drop)
}

/// Removes the staged files but for those to `keep`, and returns these.
fn sweep(directory: &Directory, keep: impl Fn(&str) -> bool) -> Result<BTreeSet<String>> {
    let failed = |cause: io::Error| directory.failed("list", cause);
    let names = directory.disk.list().map_err(failed)?.into_iter().map(|file| file.name);
    let staged = names.filter(|name| name.starts_with(PREFIX) && name.ends_with(".tmp"));
    let (kept, unwanted): (BTreeSet<_>, _) = staged.partition(|name| keep(name));
    unwanted.iter().try_for_each(|name| directory.remove(name)).map(|()| kept)
}
