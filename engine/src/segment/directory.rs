//! The store's files by name, with errors that say which file and where.

use std::fmt;
use std::hash::Hasher;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use siphasher::sip::SipHasher13;

use super::mend::Mender;
use super::{Counters, SegmentId, count};
use crate::error::{DiskLimit, Error, Location, Result};
use crate::io::{Disk, File, Mode};

/// The files that the engine makes. Any other name in the directory is left alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileName {
    Manifest,
    Reserve,
    /// Who the node is in its group.
    Identity,
    /// The snapshot that is replacing a member's store.
    Plan,
    Checkpoint(u64),
    Segment(SegmentId),
    /// A file on its way to one of the other names.
    Draft(u64),
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Manifest => f.write_str("MANIFEST"),
            Self::Reserve => f.write_str("reserve"),
            Self::Identity => f.write_str("group.member"),
            Self::Plan => f.write_str("group.install"),
            Self::Checkpoint(number) => write!(f, "checkpoint-{number:010}.ckp"),
            Self::Segment(id) if id.is_cold() => write!(f, "cold-{:010}.seg", id.number()),
            Self::Segment(id) => write!(f, "hot-{:010}.seg", id.number()),
            Self::Draft(number) => write!(f, "draft-{number:010}.tmp"),
        }
    }
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let digits = name.trim_matches(|c: char| !c.is_ascii_digit());
        let number = digits.parse().unwrap_or_default();
        [
            Self::Manifest,
            Self::Reserve,
            Self::Identity,
            Self::Plan,
            Self::Checkpoint(number),
            Self::Segment(SegmentId::hot(number as u32)),
            Self::Segment(SegmentId::cold(number)),
            Self::Draft(number),
        ]
        .into_iter()
        .find(|candidate| candidate.to_string() == name)
    }
}

/// The store's directory.
pub(crate) struct Directory {
    pub disk: Arc<dyn Disk>,
    seed: u64,
    serial: AtomicU64,
    pub counters: Arc<Counters>,
    /// Set in a group.
    pub mender: OnceLock<Mender>,
}

impl Directory {
    pub fn new(disk: Arc<dyn Disk>, seed: u64) -> Self {
        let (serial, counters, mender) = Default::default();
        Self { disk, seed, serial, counters, mender }
    }

    /// A number that neither a client nor an earlier use of a file can know.
    pub fn secret(&self) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self.seed, 0);
        hasher.write_u64(self.serial.fetch_add(1, Ordering::Relaxed));
        hasher.finish()
    }

    /// A name that is not in use. Recovery removes the drafts of earlier runs.
    pub fn draft(&self) -> FileName {
        FileName::Draft(self.serial.fetch_add(1, Ordering::Relaxed))
    }

    pub fn locate(&self, name: impl fmt::Display, offset: u64) -> Location {
        Location { path: self.disk.path().join(name.to_string()).into(), offset }
    }

    pub fn failed(&self, action: &'static str, cause: io::Error) -> Error {
        Location { path: self.disk.path().into(), offset: 0 }.failed(action, cause)
    }

    /// The engine's files with their lengths.
    pub fn list(&self) -> Result<Vec<(FileName, u64)>> {
        let files = self.disk.list().map_err(|cause| self.failed("list", cause))?;
        Ok(files
            .iter()
            .filter_map(|file| Some((FileName::parse(&file.name)?, file.bytes)))
            .collect())
    }

    /// The size of all those files.
    pub fn file_bytes(&self) -> Result<u64> {
        Ok(self.list()?.iter().map(|(_, bytes)| bytes).sum())
    }

    pub fn open(&self, name: impl fmt::Display, mode: Mode) -> Result<NamedFile> {
        let at = self.locate(&name, 0);
        match self.disk.open(&name.to_string(), mode) {
            Ok(file) => Ok(NamedFile { file, path: at.path, counters: self.counters.clone() }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(at.damaged("the file is missing"))
            }
            Err(cause) => Err(full_or_failed(at, "open", cause)),
        }
    }

    pub fn rename(&self, from: impl fmt::Display, to: impl fmt::Display) -> Result<()> {
        let (from, to) = (from.to_string(), to.to_string());
        let _unmended = self.mender.get().map(|mender| mender.release(&[&from, &to]));
        let renamed = self.disk.rename(&from, &to);
        renamed.map_err(|cause| full_or_failed(self.locate(from, 0), "rename", cause))
    }

    /// Removes a file if it is there.
    pub fn remove(&self, name: impl fmt::Display) -> Result<()> {
        let name = name.to_string();
        drop(self.mender.get().map(|mender| mender.release(&[&name])));
        match self.disk.remove(&name) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(self.locate(name, 0).failed("remove", cause))
            }
            _ => Ok(()),
        }
    }

    /// Clears the way for drafts where no recovery has done so.
    pub fn remove_drafts(&self) -> Result<()> {
        let mut drafts =
            self.list()?.into_iter().filter(|(it, _)| matches!(it, FileName::Draft(_)));
        drafts.try_for_each(|(name, _)| self.remove(name))
    }

    /// Runs `fill` on a draft name, and removes the draft if that fails.
    pub fn with_draft<T>(&self, fill: impl FnOnce(FileName) -> Result<T>) -> Result<T> {
        let draft = self.draft();
        fill(draft).or_else(|error| self.remove(draft).and(Err(error)))
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.disk.sync_directory().map_err(|cause| self.failed("sync", cause))
    }

    pub fn space(&self) -> Result<crate::io::Space> {
        self.disk.space().map_err(|cause| self.failed("measure", cause))
    }
}

/// Lack of space is an answer, not a fault, wherever no data depends on the call yet.
fn full_or_failed(at: Location, action: &'static str, cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            Error::DiskFull(DiskLimit::Filesystem)
        }
        _ => at.failed(action, cause),
    }
}

/// An open file that knows its path.
#[derive(Clone)]
pub(crate) struct NamedFile {
    pub file: Arc<dyn File>,
    path: Arc<Path>,
    counters: Arc<Counters>,
}

impl NamedFile {
    pub fn at(&self, offset: u64) -> Location {
        Location { path: self.path.clone(), offset }
    }

    /// Reads up to `len` bytes and gives them to `visit`.
    pub fn read<T>(&self, offset: u64, len: usize, visit: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (mut visit, mut outcome) = (Some(visit), None);
        let read = self.file.read(offset, len, &mut |bytes| {
            outcome = visit.take().map(|visit| visit(bytes));
        });
        read.and_then(|()| outcome.ok_or(io::ErrorKind::UnexpectedEof.into()))
            .map_err(|cause| self.at(offset).failed("read", cause))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        count(&self.counters.written_bytes, bytes.len() as u64);
        let written = self.file.write(offset, bytes);
        written.map_err(|cause| self.at(offset).failed("write", cause))
    }

    pub fn allocate(&self, len: u64) -> Result<()> {
        self.file.allocate(len).map_err(|cause| full_or_failed(self.at(len), "allocate", cause))
    }

    pub fn truncate(&self, len: u64) -> Result<()> {
        self.file.truncate(len).map_err(|cause| full_or_failed(self.at(len), "truncate", cause))
    }

    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|cause| self.at(0).failed("sync", cause))
    }

    pub fn size(&self) -> Result<u64> {
        self.file.size().map_err(|cause| self.at(0).failed("measure", cause))
    }

    pub fn is_linked(&self) -> Result<bool> {
        self.file.is_linked().map_err(|cause| self.at(0).failed("inspect", cause))
    }
}
