//! Writes and loads checkpoint files.

use super::{Manifest, changes};
use crate::error::Result;
use crate::io::{AlignedBuf, Caching, Mode};
use crate::keyspace::Keyspace;
use crate::log::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role, Scanner, span,
};
use crate::log::liveness::Liveness;
use crate::log::{Directory, FileName};

const STAGING_BYTES: usize = 256 << 10;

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
        self.add(RecordKind::Commit, changes)
    }

    /// Syncs, and returns the file's length. It may be called again after a full disk.
    pub fn finish(&mut self, changes: &[u8]) -> Result<u64> {
        self.add(RecordKind::PaddedCommit, changes)?;
        self.records.pad();
        self.records.flush()?;
        self.records.file.sync()?;
        Ok(self.records.offset())
    }

    fn add(&mut self, kind: RecordKind, changes: &[u8]) -> Result<()> {
        self.records.reserve(span(changes.len()))?;
        self.records
            .append(RecordHeader::new(kind, 0, changes), changes)
    }
}

/// Loads the checkpoint that `manifest` names.
pub(crate) fn load(
    directory: &Directory,
    manifest: &Manifest,
    keyspace: &mut Keyspace,
    liveness: &mut Liveness,
) -> Result<()> {
    keyspace.map = manifest.spaces;
    keyspace.table_mut(manifest.spaces.into_iter().max().unwrap_or_default());
    if manifest.checkpoint_number == 0 {
        return Ok(());
    }
    let file = directory.open(FileName::Checkpoint(manifest.checkpoint_number), Mode::Read)?;
    let header = FileHeader::read(&file, &[Role::Checkpoint], manifest.checkpoint_number)?;
    let mut scanner = Scanner::new(file, header.salt, FIRST_OFFSET.into())?;
    while scanner.offset < manifest.checkpoint_bytes {
        let at = scanner.file.at(scanner.offset);
        let Some(record) = scanner.next()? else {
            return Err(at.damaged("a checkpoint record fails its checksum"));
        };
        changes::apply(record.payload, keyspace, liveness)
            .ok_or_else(|| at.damaged("a checkpoint record is malformed"))?;
    }
    liveness.take_changes(false, |_, _| {});
    Ok(())
}
