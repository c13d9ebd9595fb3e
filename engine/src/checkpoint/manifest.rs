//! The one small file that names the current checkpoint.

use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::journal::Position;
use crate::keyspace::SpaceMap;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, RecordWriter, Role, Scanner,
};
use crate::segment::{Directory, FileName};

#[derive(Debug, Clone)]
pub(crate) struct Manifest {
    /// Zero before the first checkpoint.
    pub checkpoint_number: u64,
    /// How much of the checkpoint file counts.
    pub checkpoint_bytes: u64,
    /// The length that the file had after its first checkpoint, which held everything.
    pub full_bytes: u64,
    /// Where the journal takes over.
    pub journal_start: Position,
    /// When the checkpoint began, in Unix milliseconds.
    pub time_ms: u64,
    pub spaces: SpaceMap,
}

impl Manifest {
    pub fn read(directory: &Directory) -> Result<Self> {
        let file = directory.open(FileName::Manifest, Mode::Read)?;
        let header = FileHeader::read(&file, &[Role::Manifest], 0)?;
        let at = file.at(FIRST_OFFSET.into());
        let mut scanner = Scanner::new(file, header.salt, at.offset)?;
        let manifest = scanner.next()?.and_then(|record| Self::decode(Decoder(record.payload)));
        manifest.ok_or_else(|| at.damaged("the manifest fails its checksum"))
    }

    pub fn decode(mut input: Decoder) -> Option<Self> {
        Some(Self {
            checkpoint_number: input.varint()?,
            checkpoint_bytes: input.varint()?,
            full_bytes: input.varint()?,
            journal_start: Position(input.varint()?),
            time_ms: input.varint()?,
            spaces: std::iter::from_fn(|| input.number()).collect::<Vec<u16>>().try_into().ok()?,
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        let fields = [
            self.checkpoint_number,
            self.checkpoint_bytes,
            self.full_bytes,
            self.journal_start.0,
            self.time_ms,
        ];
        fields
            .into_iter()
            .chain(self.spaces.map(u64::from))
            .for_each(|field| payload.varint(field));
        payload
    }

    /// Replaces the manifest durably. All the files that it names must be synced.
    pub fn publish(&self, directory: &Directory) -> Result<()> {
        let payload = self.encode();
        directory.with_draft(|draft| {
            let file = directory.open(draft, Mode::Create(Caching::Direct))?;
            let header = FileHeader::new(Role::Manifest, 0, directory.secret());
            let mut records = RecordWriter::new(
                file,
                header.salt,
                FIRST_OFFSET.into(),
                AlignedBuf::new(BLOCK_BYTES),
            );
            records.reserve(BLOCK_BYTES)?;
            header.write(&records.file)?;
            records.append(RecordHeader::new(RecordKind::Data, 0, &payload), &payload)?;
            records.flush()?;
            records.file.sync()?;
            // The names of the files that it refers to must not be lost after it is in place.
            directory.sync()?;
            directory.rename(draft, FileName::Manifest)
        })?;
        directory.sync()
    }
}
