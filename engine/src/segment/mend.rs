//! Replaces damaged records with another member's copies.
//!
//! Hot records have the same addresses on all members of a group, so a peer can supply them. The copy
//! is written over the damage, which needs no space and moves nothing. A crash during that write can
//! harm only neighbours in the same blocks, which are then mended in the same way.
//!
//! Cold segments are this node's own, so their damage is only noted.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, Role, Segment, compress_to, span,
};
use super::{Address, Directory, FileName, SegmentId, count};
use crate::error::{Error, Result};
use crate::io::{AlignedBuf, BLOCK_BYTES, Caching, Mode};
use crate::tuning::replication::LONG_READ_BYTES;

/// A record of a hot segment, by whatever is known of it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lack {
    pub segment: SegmentId,
    /// Only data records have one.
    pub slot: Option<u32>,
    /// Where it was before any compaction.
    pub offset: Option<u32>,
}

/// An intact record, which is not compressed.
pub(crate) struct Intact {
    pub kind: RecordKind,
    pub slot: u32,
    pub payload: Bytes,
}

type Fetch = Box<dyn Fn(Lack) -> Option<Intact> + Send + Sync>;

/// Its methods block on the disk and on other nodes.
pub(crate) struct Mender {
    fetch: Fetch,
    /// Whether files may still be written. It is held while one is.
    is_open: Mutex<bool>,
    /// The files and offsets of the damage that could not be mended.
    unmended: Mutex<BTreeSet<(String, u64)>>,
}

impl Mender {
    pub fn new(fetch: impl Fn(Lack) -> Option<Intact> + Send + Sync + 'static) -> Self {
        Self { fetch: Box::new(fetch), is_open: Mutex::new(true), unmended: Mutex::default() }
    }

    pub fn has_unmended(&self) -> bool {
        !self.unmended.lock().is_empty()
    }

    /// Writes nothing from now on, since the next engine may give the files to other segments.
    pub fn close(&self) {
        *self.is_open.lock() = false;
    }

    /// Comes before files lose their names. No mend is written until the guard is dropped, so none
    /// lands in a file that has been recycled.
    pub(super) fn release(&self, names: &[&str]) -> MutexGuard<'_, bool> {
        self.unmended.lock().retain(|(file, _)| !names.contains(&file.as_str()));
        self.is_open.lock()
    }

    /// A peer's copy of a value that a compaction has not found.
    pub(super) fn fetch_value(&self, directory: &Directory, lack: Lack) -> Option<Bytes> {
        let copy = (!lack.segment.is_cold()).then(|| (self.fetch)(lack))??;
        count(&directory.counters.mended, 1);
        Some(copy.payload)
    }

    /// Says whether the record can be read now. A failed read is no proof of damage, since its
    /// segment may have been freed or compacted meanwhile, so it is read again first.
    pub fn mend_record(&self, directory: &Directory, address: Address) -> bool {
        let Some(segment) = self.open(directory, address.segment) else { return false };
        let Range { start, end } = segment.extent(address);
        match segment.read(address) {
            Err(Error::Damaged(_)) if start < end => {
                let Address { segment: id, slot, offset, .. } = address;
                let lack = Lack { segment: id, slot: Some(slot), offset: Some(offset) };
                let is_mended = self.replace(directory, &segment, lack, start, Some(end - start));
                self.note(address.segment, start, is_mended)
            }
            outcome => outcome.is_ok(),
        }
    }

    /// Checks the records of a segment that begin before `end`, and mends what it can. Says whether it
    /// has mended any.
    pub fn scrub(&self, directory: &Directory, id: SegmentId, end: u64) -> Result<bool> {
        match self.open(directory, id) {
            Some(segment) if segment.header.role == Role::Packed => {
                self.scrub_packed(directory, &segment)
            }
            Some(segment) => self.scrub_journal(directory, &segment, end),
            None => Ok(false),
        }
    }

    fn scrub_packed(&self, directory: &Directory, segment: &Segment) -> Result<bool> {
        let (id, mut has_mended) = (SegmentId(segment.header.id), false);
        let mut scanner = segment.scanner(FIRST_OFFSET.into())?;
        for (slot, Range { start, end }) in segment.extents() {
            scanner.offset = start;
            if !scanner.pass()? {
                let lack = Lack { segment: id, slot: Some(slot), offset: None };
                let is_mended = self.replace(directory, segment, lack, start, Some(end - start));
                has_mended |= self.note(id, start, is_mended);
            }
        }
        Ok(has_mended)
    }

    /// Nothing marks where a journal's records end, so the peers are asked there too. What they lack is
    /// not noted as damage, since it may be a write that a crash has torn before there was a group.
    fn scrub_journal(&self, directory: &Directory, segment: &Segment, end: u64) -> Result<bool> {
        let (id, mut has_mended) = (SegmentId(segment.header.id), false);
        let (mut scanner, mut last_mended) = (segment.scanner(FIRST_OFFSET.into())?, None);
        while scanner.offset < end {
            let start = scanner.offset;
            if scanner.pass()? {
                continue;
            }
            let slot = scanner.header()?.filter(|it| it.kind.is_data()).map(|it| it.slot);
            let lack = Lack { segment: id, slot, offset: Some(start as u32) };
            // A disk that does not keep what is written must not make this go round for ever.
            if last_mended.replace(start) != Some(start)
                && self.replace(directory, segment, lack, start, None)
            {
                has_mended = self.note(id, start, true);
                scanner = segment.scanner(start)?;
            } else if !scanner.resume()? {
                break;
            }
        }
        Ok(has_mended)
    }

    fn open(&self, directory: &Directory, id: SegmentId) -> Option<Segment> {
        let opened = Segment::open(directory, id);
        if let Err(Error::Damaged(damage)) = &opened
            && directory.open(FileName::Segment(id), Mode::Read).is_ok()
        {
            self.note(id, damage.at.offset, false);
        }
        opened.ok()
    }

    /// Records what has become of a damaged record, and returns `is_mended`.
    pub fn note(&self, id: SegmentId, offset: u64, is_mended: bool) -> bool {
        let file = FileName::Segment(id).to_string();
        if is_mended {
            tracing::warn!(file, offset, "replaced a damaged record with another member's copy");
            self.unmended.lock().remove(&(file, offset));
        } else if self.unmended.lock().insert((file.clone(), offset)) {
            tracing::error!(file, offset, "no other member has supplied a damaged record");
        }
        is_mended
    }

    /// Writes a peer's copy at `start`, and says whether it has. `room_bytes` is what it must span.
    fn replace(
        &self,
        directory: &Directory,
        segment: &Segment,
        lack: Lack,
        start: u64,
        room_bytes: Option<u64>,
    ) -> bool {
        let copy = (!lack.segment.is_cold()).then(|| (self.fetch)(lack)).flatten();
        let Some(Intact { mut kind, slot, mut payload }) = copy else { return false };
        if let Some(room_bytes) = room_bytes.filter(|&it| it != span(payload.len()) as u64) {
            let is_packed = segment.header.role == Role::Packed;
            let Some(Some(frame)) = is_packed.then(|| compress_to(&payload, room_bytes as usize))
            else {
                return false;
            };
            (kind, payload) = (RecordKind::Compressed, frame.into());
        }
        let header = RecordHeader::new(kind, slot, &payload).encode(segment.header.salt, start);
        let written = self.overwrite(directory, segment, start, [&header, &payload]);
        written
            .inspect_err(|error| tracing::warn!("cannot mend a record: {error}"))
            .unwrap_or(false)
    }

    /// False if the segment's name is no longer that of the same file.
    fn overwrite(
        &self,
        directory: &Directory,
        segment: &Segment,
        start: u64,
        record: [&[u8]; 2],
    ) -> Result<bool> {
        let FileHeader { id, salt, .. } = segment.header;
        let is_open = self.is_open.lock();
        let file =
            directory.open(FileName::Segment(SegmentId(id)), Mode::Write(Caching::Direct))?;
        if !*is_open || FileHeader::read(&file, &[Role::Journal, Role::Packed], id)?.salt != salt {
            return Ok(false);
        }
        let skipped = start as usize % BLOCK_BYTES;
        let (first, end) = (start - skipped as u64, skipped + span(record[1].len()));
        let padding = vec![0; end - skipped - record[0].len() - record[1].len()];
        let blocks_bytes = end.next_multiple_of(BLOCK_BYTES);
        // In slices, since the budget may have no room for a second copy.
        for from in (0..blocks_bytes).step_by(LONG_READ_BYTES) {
            let slice = from..blocks_bytes.min(from + LONG_READ_BYTES);
            let mut blocks = AlignedBuf::new(slice.len());
            for block in [0, blocks_bytes - BLOCK_BYTES].into_iter().filter(|it| slice.contains(it))
            {
                let keep = |old: &[u8]| blocks[block - from..][..old.len()].copy_from_slice(old);
                file.read(first + block as u64, BLOCK_BYTES, keep)?;
            }
            let mut at = skipped;
            for part in [record[0], record[1], &padding] {
                let (start, end) = (at.max(from), slice.end.min(at + part.len()));
                if start < end {
                    blocks[start - from..end - from].copy_from_slice(&part[start - at..end - at]);
                }
                at += part.len();
            }
            file.write(first + from as u64, &blocks)?;
        }
        drop(is_open);
        file.sync()?;
        count(&directory.counters.mended, 1);
        Ok(true)
    }
}

/// Reads a record for a peer that lacks it, with its offset, which is 0 in a compacted segment.
pub(crate) fn find_intact(directory: &Directory, lack: Lack) -> Result<Option<(Intact, u32)>> {
    let segment = Segment::open(directory, lack.segment)?;
    let is_packed = segment.header.role == Role::Packed;
    let known_offset = match is_packed {
        true => segment.extents().find(|(slot, _)| Some(*slot) == lack.slot).map(|it| it.1.start),
        false => lack.offset.map(u64::from),
    };
    if known_offset.is_none() && (is_packed || lack.slot.is_none()) {
        return Ok(None);
    }
    let mut scanner = segment.scanner(known_offset.unwrap_or(FIRST_OFFSET.into()))?;
    loop {
        let Some(record) = scanner.next()? else {
            if known_offset.is_some() || !scanner.resume()? {
                return Ok(None);
            }
            continue;
        };
        let RecordHeader { kind, slot, .. } = record.header;
        if lack.slot.is_none_or(|wanted| kind.is_data() && slot == wanted) {
            let (offset, len) = (record.offset, record.payload.len());
            let (kind, payload) = match kind {
                RecordKind::Compressed => {
                    (RecordKind::Data, record.data().map(|it| it.into_owned()))
                }
                kind => (kind, Some(scanner.into_payload(offset, len))),
            };
            let intact = payload.map(|it| Intact { kind, slot, payload: it.into() });
            return Ok(intact.map(|it| (it, if is_packed { 0 } else { offset as u32 })));
        } else if known_offset.is_some() {
            return Ok(None);
        }
    }
}
