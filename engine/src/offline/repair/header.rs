//! Rebuilds a file's header from its records.
//!
//! Only the salt is hard to recover. Any record gives a salt under which it is valid, even one
//! whose own header is damaged or that is left from an earlier use of a recycled file. So a salt
//! is used only if other records confirm it.

use super::correct::salt_for;
use crate::checkpoint::Manifest;
use crate::error::{Error, Result};
use crate::journal::tail::split_position;
use crate::offline::finding::unless_damaged;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, Record, RecordHeader, RecordKind, Role, Scanner,
};
use crate::segment::{Directory, NamedFile, SegmentId};

/// How far into a file records are looked for, to learn the salt from.
const SEARCHED_BYTES: usize = 24 << 20;
/// Checking a salt reads the whole file, so only this many are tried.
const SALTS_MAX: usize = 4;

/// The header of `file`. If no salt is confirmed, it has one under which the file is empty.
pub fn rebuild(directory: &Directory, file: &NamedFile, role: Role, id: u64) -> Result<FileHeader> {
    let manifest = unless_damaged(Manifest::read(directory))?;
    let replay_start = manifest.map_or(SegmentId(id), |manifest| manifest.journal_start.segment());
    for salt in file.read(FIRST_OFFSET.into(), SEARCHED_BYTES, candidate_salts)? {
        let contents = Contents::read(file, FileHeader::new(role, id, salt))?;
        if contents.confirm_salt(replay_start) {
            return Ok(contents.header);
        }
    }
    Ok(FileHeader::new(role, id, u64::MAX))
}

/// The salts of the first records in `bytes` whose payloads match their checksums.
fn candidate_salts(bytes: &[u8]) -> Vec<u64> {
    let (mut salts, mut at) = (Vec::new(), 0);
    while at < bytes.len() && salts.len() < SALTS_MAX {
        let (rest, offset) = (&bytes[at..], u64::from(FIRST_OFFSET) + at as u64);
        // No record starts with a zero, and most of a journal file may be zeros.
        let salt = (rest[0] != 0).then(|| salt_for(rest, offset)).flatten();
        let found = salt.and_then(|salt| Some((salt, Record::decode(rest, salt, offset)?)));
        match found.filter(|(_, record)| !record.payload.is_empty()) {
            Some((salt, record)) => {
                if !salts.contains(&salt) {
                    salts.push(salt);
                }
                at += (record.end() - offset) as usize;
            }
            None => at += RecordHeader::ALIGNMENT,
        }
    }
    salts
}

/// What a file holds if its header has a certain salt.
struct Contents {
    header: FileHeader,
    records: u64,
    /// The segment that the start record of a journal file belongs to.
    starts: Option<SegmentId>,
    /// The latest segment that a commit of a journal file names as synced.
    synced: Option<SegmentId>,
}

impl Contents {
    fn read(file: &NamedFile, header: FileHeader) -> Result<Self> {
        let mut contents = Self { header, records: 0, starts: None, synced: None };
        Scanner::new(file.clone(), header.salt, FIRST_OFFSET.into())?.for_each_intact(
            |record| {
                contents.add(&record);
                Ok::<_, Error>(())
            },
        )?;
        Ok(contents)
    }

    fn add(&mut self, record: &Record) {
        self.records += 1;
        let position = || split_position(record).map(|(position, _)| position);
        match record.header.kind {
            RecordKind::Index => {
                (self.header.role, self.header.index_offset) = (Role::Packed, record.offset);
            }
            RecordKind::Start => {
                self.starts = position().map(|end| SegmentId::hot(end.segment_number() + 1));
            }
            kind if kind.is_commit() && self.header.role == Role::Journal => {
                self.synced = self.synced.max(position().map(|synced| synced.segment()));
            }
            _ => {}
        }
    }

    /// `replay_start` is the first segment whose commits are replayed.
    fn confirm_salt(&self, replay_start: SegmentId) -> bool {
        let id = SegmentId(self.header.id);
        if let Some(starts) = self.starts {
            return starts == id;
        }
        // A file is recycled only once the replay starts after it. So commits that name nothing
        // from there on may be those of its earlier use, and must not be replayed again.
        let may_be_stale =
            id >= replay_start && self.synced.is_some_and(|synced| synced < replay_start);
        // A manifest has one record, of which only the payload is used.
        !may_be_stale && (self.records > 1 || self.header.role == Role::Manifest)
    }
}
