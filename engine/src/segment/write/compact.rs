//! Rewrites a sparse segment with only its live records, under the same name and slots.
//!
//! The copy replaces the file by one rename, and either file serves every live address, so a
//! crash at any point is harmless and nothing that refers to the segment changes.

use crate::error::{Error, Result};
use crate::segment::format::{
    Compressor, FIRST_OFFSET, PackedWriter, RecordHeader, RecordKind, SLOTS_MAX, Scanner, Segment,
    span,
};
use crate::segment::liveness::Account;
use crate::segment::mend::Lack;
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
    scanner: Scanner,
    draft: FileName,
    copy: Draft,
    /// Whether what is compressed already is compressed anew.
    pub recompresses: bool,
}

/// The live records so far.
struct Draft {
    /// As of a durable checkpoint.
    account: Account,
    writer: PackedWriter,
    compressor: Compressor,
    slots: u32,
    next_slot: u32,
    reserved_bytes: usize,
}

impl Compaction {
    pub fn begin(fetcher: &Fetcher, id: SegmentId, account: Account) -> Result<Self> {
        let directory = &fetcher.directory;
        let scanner = Segment::open(directory, id)?.scanner(FIRST_OFFSET.into())?;
        let draft = directory.draft();
        let (writer, compressor) =
            (PackedWriter::create(directory, draft, id)?, Default::default());
        let copy = Draft { account, writer, compressor, slots: 0, next_slot: 0, reserved_bytes: 0 };
        Ok(Self { id, scanner, draft, copy, recompresses: false })
    }

    /// Copies some more, compressing at `level` what is not compressed yet. After an error the
    /// compaction must be abandoned.
    pub fn step(&mut self, fetcher: &Fetcher, level: i32) -> Result<Option<Compacted>> {
        let until = self.scanner.offset + STEP_BYTES;
        while self.copy.slots < self.copy.account.live_slots {
            if self.scanner.offset >= until {
                return Ok(None);
            }
            yield_to_clients();
            let stop = self.scanner.offset;
            let Some(record) = self.scanner.next()? else {
                // Damage matters only if a live record never turns up.
                if !self.scanner.resume()? && !self.copy.fetch_before(fetcher, SLOTS_MAX, level)? {
                    return Err(self.missing_before(stop));
                }
                continue;
            };
            let RecordHeader { kind, slot, .. } = record.header;
            if !kind.is_data() || !self.copy.account.is_live(slot) {
                continue;
            }
            if !self.copy.fetch_before(fetcher, slot, level)? {
                return Err(self.missing_before(stop));
            }
            let is_wanted = kind == RecordKind::Data || self.recompresses;
            match is_wanted.then(|| record.data()).flatten() {
                Some(data) => self.copy.append(slot, &data, Some(level))?,
                None => self.copy.append(slot, record.payload, None)?,
            }
        }
        let file_bytes = self.copy.writer.finish()?;
        fetcher.directory.rename(self.draft, FileName::Segment(self.id))?;
        fetcher.handles.close(self.id);
        Ok(Some(Compacted { file_bytes, held_bytes: self.copy.account.live_bytes }))
    }

    fn missing_before(&self, offset: u64) -> Error {
        self.scanner.file.at(offset).damaged("a live record is missing before this point")
    }

    pub fn abandon(self, fetcher: &Fetcher) -> Result<()> {
        fetcher.directory.remove(self.draft)
    }
}

impl Draft {
    /// Adds a record, which is compressed already unless there is a `level`.
    fn append(&mut self, slot: u32, payload: &[u8], level: Option<i32>) -> Result<()> {
        let (kind, payload) = match level {
            Some(level) => self.compressor.pack(payload, level),
            None => (RecordKind::Compressed, payload),
        };
        let bytes = span(payload.len());
        if self.reserved_bytes < bytes {
            // On a full disk there may be room for little more than the copy.
            let ahead_bytes = self.account.live_bytes.min(self.account.file_bytes) / 8;
            self.reserved_bytes = bytes.max(ahead_bytes.min(STEP_BYTES) as usize);
            self.writer.reserve(self.reserved_bytes)?;
        }
        self.reserved_bytes -= bytes;
        self.writer.append(RecordHeader::new(kind, slot, payload), payload)?;
        (self.slots, self.next_slot) = (self.slots + 1, slot + 1);
        Ok(())
    }

    /// Gets the live records before a slot that damage has hidden from other members of the group.
    /// False if any is still missing.
    fn fetch_before(&mut self, fetcher: &Fetcher, end: u32, level: i32) -> Result<bool> {
        let (directory, segment) = (&fetcher.directory, SegmentId(self.writer.segment.header.id));
        for slot in self.next_slot..end.min(self.account.slots()) {
            if self.account.is_live(slot) {
                let lack = Lack { segment, slot: Some(slot), offset: None };
                match directory.mender.get().and_then(|it| it.fetch_value(directory, lack)) {
                    Some(value) => self.append(slot, &value, Some(level))?,
                    None => return Ok(false),
                }
            }
        }
        Ok(true)
    }
}
