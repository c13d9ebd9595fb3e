//! The small file that says who a node is in its group, and whom it has voted for.
//!
//! It is overwritten in place, so that a node can vote on a full disk. It holds two copies, which are
//! written and synced one after the other. So one survives a torn write, or damage to the other.

use super::format::{
    FIRST_OFFSET, FileHeader, Record, RecordHeader, RecordKind, RecordWriter, Role,
};
use super::{Directory, FileName, NamedFile};
use crate::codec::{Decoder, Encode};
use crate::error::Result;
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};

const COPIES: [u64; 2] = [FIRST_OFFSET as u64, FIRST_OFFSET as u64 + BLOCK_BYTES as u64];

/// What a node must never forget, or else never use again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Identity {
    /// Drawn when the directory is first used in a group, so a node that is wiped is another.
    pub node: u64,
    /// The group that it has joined.
    pub group: Option<u64>,
    /// Its latest vote.
    pub vote: Option<Vote>,
    /// The term and index at which a log ended that it has dropped to make room. The group may have
    /// counted on those entries, so the node must go on voting as if it had them.
    pub dropped_log: Option<(u64, u64)>,
}

/// A vote for the leader of a term.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Vote {
    /// The term.
    pub term: u64,
    /// The node that got the vote.
    pub node: u64,
    /// Whether a majority is known to have voted so.
    pub has_won: bool,
}

impl Identity {
    /// `None` if the directory has never been used in a group.
    pub(crate) fn read(directory: &Directory) -> Result<Option<Self>> {
        if !directory.list()?.iter().any(|(name, _)| *name == FileName::Identity) {
            return Ok(None);
        }
        let file = directory.open(FileName::Identity, Mode::Read)?;
        let salt = FileHeader::read(&file, &[Role::Identity], 0)?.salt;
        // The first copy is never older than the second.
        for offset in COPIES {
            let decode = |bytes: &[u8]| Self::decode(Record::decode(bytes, salt, offset)?.payload);
            if let Some(identity) = file.read(offset, BLOCK_BYTES, decode)? {
                return Ok(Some(identity));
            }
        }
        Err(file.at(COPIES[0]).damaged("both copies of the node's vote fail their checksums"))
    }

    /// Makes the file. No engine may be running in the directory.
    pub(crate) fn create(&self, directory: &Directory) -> Result<()> {
        directory.remove_drafts()?;
        directory.with_draft(|draft| {
            let file = directory.open(draft, Mode::Create(Caching::Direct))?;
            let header = FileHeader::new(Role::Identity, 0, directory.secret());
            file.allocate(COPIES[1] + BLOCK_BYTES as u64)?;
            header.write(&file)?;
            self.write_copies(&file, header.salt)?;
            directory.rename(draft, FileName::Identity)
        })?;
        directory.sync()
    }

    /// Durably replaces what the file says.
    pub(crate) fn write(&self, directory: &Directory) -> Result<()> {
        let file = directory.open(FileName::Identity, Mode::Write(Caching::Direct))?;
        self.write_copies(&file, FileHeader::read(&file, &[Role::Identity], 0)?.salt)
    }

    fn write_copies(&self, file: &NamedFile, salt: u64) -> Result<()> {
        let mut payload = Vec::new();
        let vote = self.vote.map(|vote| [vote.term, vote.node, vote.has_won.into()]);
        let fields = [self.node].into_iter().chain(self.group).chain(vote.into_iter().flatten());
        let dropped = self.dropped_log.into_iter().flat_map(<[u64; 2]>::from);
        assert!(self.group.is_some() || vote.is_none(), "only a member votes");
        fields.chain(dropped).for_each(|field| payload.varint(field));
        COPIES.into_iter().try_for_each(|offset| {
            let mut records =
                RecordWriter::new(file.clone(), salt, offset, AlignedBuf::new(BLOCK_BYTES));
            records.append(RecordHeader::new(RecordKind::Data, 0, &payload), &payload)?;
            records.flush()?;
            file.sync()
        })
    }

    fn decode(payload: &[u8]) -> Option<Self> {
        let mut input = Decoder(payload);
        let (node, group) = (input.varint()?, input.varint());
        let rest = Vec::from_iter(std::iter::from_fn(|| input.varint()));
        let (vote, dropped) = match rest.split_first_chunk() {
            Some((&[term, node, won], rest)) => {
                (Some(Vote { term, node, has_won: won == 1 }), rest)
            }
            None => (None, &rest[..]),
        };
        Some(Self { node, group, vote, dropped_log: dropped.first_chunk().map(|&it| it.into()) })
    }
}
