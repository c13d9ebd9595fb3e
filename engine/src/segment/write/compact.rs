//! Rewrites a sparse segment with only its live records, under the same name and slots.
//!
//! The copy replaces the file by one rename, and either file serves every live address, so a
//! crash at any point is harmless and nothing that refers to the segment changes.

use crate::error::Result;
use crate::segment::format::{
    Compressor, FIRST_OFFSET, PackedWriter, RecordHeader, RecordKind, Scanner, Segment, span,
};
use crate::segment::liveness::Account;
use crate::segment::{Fetcher, FileName, SegmentId};
use crate::tuning::reclaim::STEP_BYTES;
use crate::yielding::yield_to_clients;

/// A finished compaction.
pub(crate) struct Compacted {
    pub file_bytes: u64,
    pub held_bytes: u64,
}

pub(crate) struct Compaction {
    pub id: SegmentId,
    /// As of a durable checkpoint.
    account: Account,
    scanner: Scanner,
    draft: FileName,
    writer: PackedWriter,
    compressor: Compressor,
    copied_slots: u32,
    /// Whether what is compressed already is compressed anew.
    pub recompresses: bool,
}

impl Compaction {
    pub fn begin(fetcher: &Fetcher, id: SegmentId, account: Account) -> Result<Self> {
        let directory = &fetcher.directory;
        let source = Segment::open(directory, id)?;
        let scanner = Scanner::new(source.file, source.header.salt, FIRST_OFFSET.into())?;
        let draft = directory.draft();
        let writer = PackedWriter::create(directory, draft, id)?;
        Ok(Self {
            id,
            account,
            scanner,
            draft,
            writer,
            compressor: Compressor::default(),
            copied_slots: 0,
            recompresses: false,
        })
    }

    /// Copies some more, compressing at `level` what is not compressed yet. After an error the
    /// compaction must be abandoned.
    pub fn step(&mut self, fetcher: &Fetcher, level: i32) -> Result<Option<Compacted>> {
        let (until, mut reserved) = (self.scanner.offset + STEP_BYTES, 0);
        while self.copied_slots < self.account.live_slots {
            if self.scanner.offset >= until {
                return Ok(None);
            }
            yield_to_clients();
            let Some(record) = self.scanner.next()? else {
                // Damage matters only if a live record never turns up.
                let at = self.scanner.file.at(self.scanner.offset);
                if self.scanner.resume()? {
                    continue;
                }
                return Err(at.damaged("a live record is missing before this point"));
            };
            let RecordHeader { kind, slot, .. } = record.header;
            if !kind.is_data() || !self.account.is_live(slot) {
                continue;
            }
            let is_wanted = kind == RecordKind::Data || self.recompresses;
            let data = is_wanted.then(|| record.data()).flatten();
            let (kind, payload) = match &data {
                Some(data) => self.compressor.pack(data, level),
                None => (kind, record.payload),
            };
            let bytes = span(payload.len());
            if reserved < bytes {
                // On a full disk there may be room for little more than the copy.
                let ahead_bytes = self.account.live_bytes.min(self.account.file_bytes) / 8;
                reserved = bytes.max(ahead_bytes.min(STEP_BYTES) as usize);
                self.writer.reserve(reserved)?;
            }
            reserved -= bytes;
            self.writer.append(RecordHeader::new(kind, slot, payload), payload)?;
            self.copied_slots += 1;
        }
        let file_bytes = self.writer.finish()?;
        fetcher.directory.rename(self.draft, FileName::Segment(self.id))?;
        fetcher.handles.close(self.id);
        Ok(Some(Compacted { file_bytes, held_bytes: self.account.live_bytes }))
    }

    pub fn abandon(self, fetcher: &Fetcher) -> Result<()> {
        fetcher.directory.remove(self.draft)
    }
}
