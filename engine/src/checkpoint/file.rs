//! Writes and loads checkpoint files.

use super::Manifest;
use super::changes::{self, Change};
use crate::error::{Error, Result};
use crate::io::{AlignedBuf, Caching, Mode};
use crate::keyspace::Keyspace;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role, Scanner, span,
};
use crate::segment::liveness::Liveness;
use crate::segment::{Directory, FileName};

const STAGING_BYTES: usize = 256 << 10;
pub(super) const MALFORMED: &str = "a checkpoint record is malformed";

pub(crate) struct CheckpointWriter {
    pub number: u64,
    records: RecordWriter,
}

impl CheckpointWriter {
    /// Starts a new file.
    pub fn create(directory: &Directory, number: u64) -> Result<Self> {
        let name = FileName::Checkpoint(number);
        directory.remove(name)?;
        let file = directory.open(name, Mode::Create(Caching::Direct))?;
        let header = FileHeader::new(Role::Checkpoint, number, directory.secret());
        file.allocate(FIRST_OFFSET.into())?;
        header.write(&file)?;
        let records = RecordWriter::new(
            file,
            header.salt,
            FIRST_OFFSET.into(),
            AlignedBuf::new(STAGING_BYTES),
        );
        Ok(Self { number, records })
    }

    /// Continues the file that `manifest` names, unless a backup shares it.
    pub fn resume(directory: &Directory, manifest: &Manifest) -> Result<Option<Self>> {
        let number = manifest.checkpoint_number;
        let file = directory.open(FileName::Checkpoint(number), Mode::Write(Caching::Direct))?;
        if file.is_linked()? {
            return Ok(None);
        }
        let salt = FileHeader::read(&file, &[Role::Checkpoint], number)?.salt;
        let records = RecordWriter::new(
            file,
            salt,
            manifest.checkpoint_bytes,
            AlignedBuf::new(STAGING_BYTES),
        );
        Ok(Some(Self { number, records }))
    }

    /// Adds whole changes. It may be called again after a full disk.
    pub fn append(&mut self, changes: &[u8]) -> Result<()> {
        self.add(changes, 0)
    }

    /// Adds the last changes and a copy of the manifest, from which a repair can replace a lost
    /// one. Syncs, and returns the file's length. It may be called again after a full disk.
    pub fn finish(&mut self, changes: &[u8], manifest: &Manifest) -> Result<u64> {
        let copy = manifest.encode();
        self.add(changes, span(copy.len()))?;
        self.records.append(RecordHeader::new(RecordKind::PaddedCommit, 0, &copy), &copy)?;
        self.records.pad();
        self.records.flush()?;
        self.records.file.sync()?;
        Ok(self.records.offset())
    }

    fn add(&mut self, changes: &[u8], spare_bytes: usize) -> Result<()> {
        let payloads: Vec<_> = changes::split(changes).collect();
        let bytes: usize = payloads.iter().map(|payload| span(payload.len())).sum();
        self.records.reserve(bytes + spare_bytes)?;
        payloads.into_iter().try_for_each(|payload| {
            self.records.append(RecordHeader::new(RecordKind::Commit, 0, payload), payload)
        })
    }
}

/// Reads a checkpoint file from its first record.
pub(crate) fn scanner(directory: &Directory, number: u64) -> Result<Scanner> {
    let file = directory.open(FileName::Checkpoint(number), Mode::Read)?;
    let header = FileHeader::read(&file, &[Role::Checkpoint], number)?;
    Scanner::new(file, header.salt, FIRST_OFFSET.into())
}

/// Loads the checkpoint that `manifest` names. `on_damage` either fails, or moves the scanner on.
pub(crate) fn load(
    directory: &Directory,
    manifest: &Manifest,
    keyspace: &mut Keyspace,
    liveness: &mut Liveness,
    mut on_damage: impl FnMut(Error, &mut Scanner, &mut Keyspace) -> Result<()>,
) -> Result<()> {
    let Some(mut scanner) = begin_loading(directory, manifest, keyspace)? else {
        return Ok(());
    };
    while scanner.offset < manifest.checkpoint_bytes {
        let apply = |change: Change| changes::apply(change, keyspace, liveness);
        if let Err(damage) = read_record(&mut scanner, |payload| changes::for_each(payload, apply))?
        {
            on_damage(damage, &mut scanner, keyspace)?;
        }
    }
    liveness.take_changes(false, |_, _| {});
    Ok(())
}

/// Gives an empty keyspace the manifest's tables, and opens the checkpoint if there is one.
pub(super) fn begin_loading(
    directory: &Directory,
    manifest: &Manifest,
    keyspace: &mut Keyspace,
) -> Result<Option<Scanner>> {
    keyspace.map = manifest.spaces;
    keyspace.table_mut(manifest.spaces.into_iter().max().unwrap_or_default());
    let number = manifest.checkpoint_number;
    (number > 0).then(|| scanner(directory, number)).transpose()
}

/// Gives `visit` the changes in the next record, if it has any. The inner error is damage, at which
/// the scanner stays.
#[inline]
pub(super) fn read_record(
    scanner: &mut Scanner,
    visit: impl FnOnce(&[u8]) -> Option<()>,
) -> Result<Result<()>> {
    let offset = scanner.offset;
    let problem = match scanner.next()? {
        None => "a checkpoint record fails its checksum",
        Some(copy) if copy.header.kind == RecordKind::PaddedCommit => return Ok(Ok(())),
        Some(record) => match visit(record.payload) {
            Some(()) => return Ok(Ok(())),
            None => MALFORMED,
        },
    };
    scanner.offset = offset;
    Ok(Err(scanner.file.at(offset).damaged(problem)))
}
