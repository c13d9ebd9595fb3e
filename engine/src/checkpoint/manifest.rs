//! The one small file that names the current checkpoint.

use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::journal::Position;
use crate::journal::log::Outline;
use crate::keyspace::{Space, SpaceMap};
use crate::segment::format::{FIRST_OFFSET, Role, read_small, write_small};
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
    /// In a group, the log up to `journal_start`.
    pub log: Option<Outline>,
}

impl Manifest {
    /// For a store that has no checkpoint, so that its journal counts from the beginning.
    pub fn first(time_ms: u64, spaces: SpaceMap) -> Self {
        Self {
            checkpoint_number: 0,
            checkpoint_bytes: 0,
            full_bytes: 0,
            journal_start: Position::new(0, FIRST_OFFSET),
            time_ms,
            spaces,
            log: None,
        }
    }

    pub fn read(directory: &Directory) -> Result<Self> {
        read_small(directory, FileName::Manifest, Role::Manifest, Self::decode)
    }

    pub fn decode(mut input: Decoder) -> Option<Self> {
        Some(Self {
            checkpoint_number: input.varint()?,
            checkpoint_bytes: input.varint()?,
            full_bytes: input.varint()?,
            journal_start: Position(input.varint()?),
            time_ms: input.varint()?,
            spaces: Vec::from_iter((0..Space::COUNT).map_while(|_| input.number()))
                .try_into()
                .ok()?,
            log: if input.is_empty() { None } else { Some(Outline::decode(input)?) },
        })
    }

    pub fn encode(&self) -> Vec<u8> {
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
        self.log.iter().for_each(|log| log.encode(&mut payload));
        payload
    }

    /// Replaces the manifest durably. All the files that it names must be synced.
    pub fn publish(&self, directory: &Directory) -> Result<()> {
        write_small(directory, FileName::Manifest, Role::Manifest, &self.encode())
    }
}
