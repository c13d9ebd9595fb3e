//! Files of one record, which are replaced whole.

use super::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role, Scanner, span,
};
use crate::codec::Decoder;
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::segment::{Directory, FileName};

pub(crate) fn read_small<T>(
    directory: &Directory,
    name: FileName,
    role: Role,
    decode: impl FnOnce(Decoder) -> Option<T>,
) -> Result<T> {
    let file = directory.open(name, Mode::Read)?;
    let header = FileHeader::read(&file, &[role], 0)?;
    let at = file.at(FIRST_OFFSET.into());
    let mut scanner = Scanner::new(file, header.salt, at.offset)?;
    let decoded = scanner.next()?.and_then(|record| decode(Decoder(record.payload)));
    decoded.ok_or_else(|| {
        at.damaged(match role {
            Role::Manifest => "the manifest fails its checksum",
            _ => "the record fails its checksum",
        })
    })
}

/// Replaces the file durably. All the files that it names must be synced.
pub(crate) fn write_small(
    directory: &Directory,
    name: FileName,
    role: Role,
    payload: &[u8],
) -> Result<()> {
    directory.with_draft(|draft| {
        let file = directory.open(draft, Mode::Create(Caching::Direct))?;
        let header = FileHeader::new(role, 0, directory.secret());
        let mut records =
            RecordWriter::new(file, header.salt, FIRST_OFFSET.into(), AlignedBuf::new(BLOCK_BYTES));
        records.reserve(span(payload.len()))?;
        header.write(&records.file)?;
        records.append(RecordHeader::new(RecordKind::Data, 0, payload), payload)?;
        records.flush()?;
        records.file.sync()?;
        // The names of the files that it refers to must not be lost after it is in place.
        directory.sync()?;
        directory.rename(draft, name)
    })?;
    directory.sync()
}
