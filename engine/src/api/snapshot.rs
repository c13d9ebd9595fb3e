//! Reads the files of a running store's last checkpoint, for a backup on another machine or for a
//! member that the log cannot help.
//!
//! A pin keeps the files, as it does for a long reply. Unlike hard links it is revoked when the
//! disk is about to run out, so a slow copy fails instead of filling the disk.

use std::fmt;
use std::sync::Arc;

use crate::checkpoint::Manifest;
use crate::error::{Error, Result};
use crate::io::Mode;
use crate::journal::log::LogId;
use crate::runtime::Runtime;
use crate::segment::format::{FileHeader, Role};
use crate::segment::{Directory, FileName, NamedFile, Pin, SegmentId};

/// A checkpoint on its way to another node. Its methods block on the disk.
pub struct Snapshot {
    runtime: Arc<Runtime>,
    pin: Pin,
    manifest: Manifest,
    /// It is opened at once, since no pin keeps it.
    checkpoint: Option<SnapshotFile>,
    /// In order.
    segments: Vec<SegmentId>,
}

/// Names the contents of a file. Only the first `bytes` of it count, and those never change.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    /// Its name in the store.
    pub name: String,
    /// What tells it from other files of that name.
    pub tag: u64,
    /// Its length.
    pub bytes: u64,
}

impl FileId {
    /// Reads what `Display` has written.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.rsplitn(3, '-');
        let bytes = fields.next()?.parse().ok()?;
        let tag = u64::from_str_radix(fields.next()?, 16).ok()?;
        Some(Self { name: fields.next()?.into(), tag, bytes })
    }

    /// Opens a segment or a checkpoint of this number, of which `bytes` count or else all.
    pub(crate) fn read(
        directory: &Directory,
        name: FileName,
        number: u64,
        bytes: Option<u64>,
    ) -> Result<(Self, NamedFile)> {
        let file = directory.open(name, Mode::Read)?;
        let roles = [Role::Checkpoint, Role::Journal, Role::Packed];
        let FileHeader { salt, edition, .. } = FileHeader::read(&file, &roles, number)?;
        let bytes = bytes.map_or_else(|| file.size(), Ok)?;
        Ok((Self { name: name.to_string(), tag: salt ^ edition, bytes }, file))
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}-{}", self.name, self.tag, self.bytes)
    }
}

/// One file of a [`Snapshot`].
pub struct SnapshotFile {
    id: FileId,
    file: NamedFile,
    directory: Arc<Directory>,
    pin: Pin,
}

impl Snapshot {
    pub(super) fn new(runtime: Arc<Runtime>) -> Result<Self> {
        let (pin, manifest, checkpoint, mut segments) = runtime.with_files_at_rest(|| {
            runtime.health().check()?;
            let (manifest, (pin, segments), tag) = {
                let last = &runtime.state().checkpoint;
                let basis = last.basis.as_ref().ok_or(Error::Closed)?;
                (last.manifest.clone(), basis.pin().ok_or(Error::Closed)?, basis.tag)
            };
            let Manifest { checkpoint_number: number, checkpoint_bytes: bytes, .. } = manifest;
            let name = FileName::Checkpoint(number);
            let mut file = SnapshotFile::open(&runtime, &pin, name, number, Some(bytes))?;
            file.id.tag = tag;
            Ok::<_, Error>((pin, manifest, Some(file), segments))
        })?;
        segments.insert(manifest.journal_start.segment());
        Ok(Self { runtime, pin, manifest, checkpoint, segments: segments.into_iter().collect() })
    }

    /// The names of the files that are still to come.
    pub fn names(&self) -> Vec<String> {
        let segments = self.segments.iter().map(|&id| FileName::Segment(id).to_string());
        self.checkpoint.iter().map(|file| file.id.name.clone()).chain(segments).collect()
    }

    /// The committed entry that it stands at.
    pub fn entry(&self) -> LogId {
        self.manifest.log.as_ref().map_or_else(LogId::default, |log| log.last())
    }

    /// The most that the files which are still to come take.
    pub fn bytes(&self) -> Result<u64> {
        let is_part = |name: &FileName| matches!(name, FileName::Segment(id) if self.segments.binary_search(id).is_ok());
        let segments = self.runtime.directory.list()?.into_iter().filter(|(name, _)| is_part(name));
        let checkpoint = self.checkpoint.iter().map(|file| file.id.bytes);
        Ok(segments.map(|(_, bytes)| bytes).chain(checkpoint).sum())
    }

    /// Opens the next file. A segment may have been compacted or extended since the checkpoint, and
    /// still has all that it refers to.
    pub fn next_file(&mut self) -> Result<Option<SnapshotFile>> {
        if let Some(checkpoint) = self.checkpoint.take() {
            return Ok(Some(checkpoint));
        }
        let end = self.manifest.journal_start;
        let opened = self.segments.pop().map(|id| {
            let bytes = (id == end.segment()).then_some(end.offset().into());
            SnapshotFile::open(&self.runtime, &self.pin, FileName::Segment(id), id.0, bytes)
        });
        opened.transpose().map_err(|error| self.pin.explain(error))
    }

    /// Returns what [`Incoming::finish`](super::Incoming::finish) needs, once all files are read.
    /// It fails if any of them could have changed meanwhile.
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.runtime.health().check()?;
        self.pin.check()?;
        // The other node gets no entries from before the checkpoint.
        self.manifest.log = self.manifest.log.map(|log| log.between(log.tip(), log.tip()));
        Ok(self.manifest.encode())
    }
}

impl SnapshotFile {
    fn open(
        runtime: &Runtime,
        pin: &Pin,
        name: FileName,
        number: u64,
        bytes: Option<u64>,
    ) -> Result<Self> {
        let (id, file) = FileId::read(&runtime.directory, name, number, bytes)?;
        Ok(Self { id, file, directory: runtime.directory.clone(), pin: pin.clone() })
    }

    /// Which file it is.
    pub fn id(&self) -> &FileId {
        &self.id
    }

    /// Reads `len` bytes, or those up to the end. A read of a segment's start first has all of it
    /// mended, or its damage would spread with each node that is replaced.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        if offset == 0
            && let Some(FileName::Segment(id)) = FileName::parse(&self.id.name)
            && let Some(mender) = self.directory.mender.get()
        {
            mender.scrub(&self.directory, id, self.id.bytes)?;
        }
        let len = len.min(self.id.bytes.saturating_sub(offset) as usize);
        let bytes = self.file.read(offset, len, <[u8]>::to_vec)?;
        // Without the pin the file may have been recycled, and the receiver would keep its new
        // bytes under the old name.
        self.pin.check()?;
        if bytes.len() == len {
            Ok(bytes)
        } else {
            Err(self.file.at(offset).damaged("the file is cut short"))
        }
    }
}
