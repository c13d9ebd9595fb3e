//! Rewrites a sparse segment with only its live records, under the same name and slots.
//!
//! The copy replaces the file by one rename, and either file serves every live address, so a
//! crash at any point is harmless and nothing that refers to the segment changes.

use crate::error::{Error, Result};
use crate::segment::format::{
    Compressor, FIRST_OFFSET, PackedWriter, RecordHeader, RecordKind, RecordWriter, SLOTS_MAX,
    Scanner, Segment, span,
};
use crate::segment::liveness::Account;
use crate::segment::mend::Lack;
use crate::segment::{Fetcher, FileName, SegmentId};
use crate::tuning::reclaim::{HELD_DIVISOR, STEP_BYTES};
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
    compressor: Compressor,
    /// Whether what is compressed already is compressed anew.
    pub recompresses: bool,
}

/// The live records so far.
struct Draft {
    /// As of a durable checkpoint.
    account: Account,
    writer: PackedWriter,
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
        let copy = Draft { account, writer, slots: 0, next_slot: 0, reserved_bytes: 0 };
        Ok(Self { id, scanner, draft, copy, compressor, recompresses: false })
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
            let start = self.scanner.offset;
            let is_intact = match self.scanner.header()? {
                Some(header) if header.kind.is_data() && self.copy.account.is_live(header.slot) => {
                    if !self.fetch_before(fetcher, header.slot, level)? {
                        return Err(self.missing_before(start));
                    }
                    self.copy_record(fetcher, header, level)?
                }
                Some(header) => {
                    self.scanner.offset = header.end(start);
                    true
                }
                None => false,
            };
            // Damage matters only if a live record never turns up.
            if !is_intact
                && !self.scanner.resume()?
                && !self.fetch_before(fetcher, SLOTS_MAX, level)?
            {
                return Err(self.missing_before(start));
            }
        }
        let file_bytes = self.copy.writer.finish()?;
        fetcher.directory.rename(self.draft, FileName::Segment(self.id))?;
        fetcher.handles.close(self.id);
        Ok(Some(Compacted { file_bytes, held_bytes: self.copy.account.live_bytes }))
    }

    /// Copies the record at the scanner's offset, unless it is damaged.
    fn copy_record(&mut self, fetcher: &Fetcher, header: RecordHeader, level: i32) -> Result<bool> {
        if !self.recompresses && header.len as usize > fetcher.budget.limit_bytes() / HELD_DIVISOR {
            return self.copy_in_slices(header);
        }
        let Some(record) = self.scanner.next()? else { return Ok(false) };
        let is_wanted = header.kind == RecordKind::Data || self.recompresses;
        match is_wanted.then(|| record.data()).flatten() {
            Some(data) => self.copy.append(header.slot, self.compressor.pack(&data, level))?,
            None => self.copy.append(header.slot, (RecordKind::Compressed, record.payload))?,
        }
        Ok(true)
    }

    /// It is read twice, since what has been copied cannot be taken back.
    fn copy_in_slices(&mut self, header: RecordHeader) -> Result<bool> {
        let start = self.scanner.offset;
        if !self.scanner.pass()? {
            return Ok(false);
        }
        let damage = self.missing_before(self.scanner.offset);
        self.scanner.offset = start;
        self.copy.append_with(header, |records| {
            self.scanner.stream(|slice| records.put(slice))?.then_some(()).ok_or(damage)
        })?;
        Ok(true)
    }

    /// Gets the live records before a slot that damage has hidden from other members of the group.
    /// False if any is still missing.
    fn fetch_before(&mut self, fetcher: &Fetcher, end: u32, level: i32) -> Result<bool> {
        let (directory, segment) =
            (&fetcher.directory, SegmentId(self.copy.writer.segment.header.id));
        for slot in self.copy.next_slot..end.min(self.copy.account.slots()) {
            if self.copy.account.is_live(slot) {
                let lack = Lack { segment, slot: Some(slot), offset: None };
                match directory.mender.get().and_then(|it| it.fetch_value(directory, lack)) {
                    Some(value) => self.copy.append(slot, self.compressor.pack(&value, level))?,
                    None => return Ok(false),
                }
            }
        }
        Ok(true)
    }

    fn missing_before(&self, offset: u64) -> Error {
        self.scanner.file.at(offset).damaged("a live record is missing before this point")
    }

    pub fn abandon(self, fetcher: &Fetcher) -> Result<()> {
        fetcher.directory.remove(self.draft)
    }
}

impl Draft {
    fn append(&mut self, slot: u32, (kind, payload): (RecordKind, &[u8])) -> Result<()> {
        self.append_with(RecordHeader::new(kind, slot, payload), |records| records.put(payload))
    }

    fn append_with(
        &mut self,
        header: RecordHeader,
        fill: impl FnOnce(&mut RecordWriter) -> Result<()>,
    ) -> Result<()> {
        let bytes = span(header.len as usize);
        if self.reserved_bytes < bytes {
            // On a full disk there may be room for little more than the copy.
            let ahead_bytes = self.account.live_bytes.min(self.account.file_bytes) / 8;
            self.reserved_bytes = bytes.max(ahead_bytes.min(STEP_BYTES) as usize);
            self.writer.reserve(self.reserved_bytes)?;
        }
        self.reserved_bytes -= bytes;
        self.writer.append_with(header, fill)?;
        (self.slots, self.next_slot) = (self.slots + 1, header.slot + 1);
        Ok(())
    }
}
