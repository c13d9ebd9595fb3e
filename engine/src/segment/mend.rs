//! Replaces damaged records with another member's copies.
//!
//! Hot records have the same addresses on all members of a group, so a peer can supply them. The copy
//! is written over the damage, which needs no space and moves nothing. A crash during that write can
//! harm only neighbours in the same blocks, which are then mended in the same way. A long value comes in
//! pieces, so neither node needs the memory for all of it.
//!
//! Cold segments are this node's own, so their damage is only noted.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::format::{
    FIRST_OFFSET, FileHeader, RecordHeader, RecordKind, Role, Scanner, Segment, compress_to, span,
};
use super::{Address, Directory, FileName, NamedFile, SegmentId, count};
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

/// A piece of an intact record, which is not compressed.
pub(crate) struct Intact {
    pub header: RecordHeader,
    pub piece: Bytes,
}

/// Where a copy goes on.
#[derive(Clone, Copy)]
pub(crate) struct Sequel {
    /// The node that gave the first piece. Only that one has checked the record.
    pub supplier: u64,
    /// How much of the payload has come.
    pub from: u32,
}

/// Gets the first piece of a record or a later one, with the node that has supplied it.
type Fetch = Box<dyn Fn(Lack, Option<Sequel>) -> Option<(Intact, u64)> + Send + Sync>;

/// The files and offsets of the damage that could not be mended.
pub(crate) type Unmended = BTreeSet<(String, u64)>;

/// Its methods block on the disk and on other nodes.
pub(crate) struct Mender {
    fetch: Fetch,
    /// Whether files may still be written. It is held while one is.
    is_open: Mutex<bool>,
    unmended: Mutex<Unmended>,
}

impl Mender {
    pub fn new(fetch: Fetch, unmended: Unmended) -> Self {
        Self { fetch, is_open: Mutex::new(true), unmended: Mutex::new(unmended) }
    }

    pub fn unmended(&self) -> Unmended {
        self.unmended.lock().clone()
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
        let value = self.fetch_pieces(lack).and_then(|(header, pieces)| join(header, pieces))?;
        count(&directory.counters.mended, 1);
        Some(value.into())
    }

    /// A record's header, and its payload as far as the peers go on supplying it.
    fn fetch_pieces(&self, lack: Lack) -> Option<(RecordHeader, impl Iterator<Item = Bytes>)> {
        let (Intact { header, piece }, supplier) =
            (!lack.segment.is_cold()).then(|| (self.fetch)(lack, None))??;
        let (mut first, mut from) = (Some(piece), 0);
        let pieces = std::iter::from_fn(move || {
            let left_bytes = Some(header.len - from).filter(|&left| left > 0)? as usize;
            let sequel = Some(Sequel { supplier, from });
            let piece = first.take().or_else(|| Some((self.fetch)(lack, sequel)?.0.piece));
            let piece = piece.filter(|piece| (1..=left_bytes).contains(&piece.len()))?;
            from += piece.len() as u32;
            Some(piece)
        });
        Some((header, pieces))
    }

    /// Says whether the record can be read now. A failed read is no proof of damage, since its
    /// segment may have been freed or compacted meanwhile, so it is read again first.
    pub fn mend_record(&self, directory: &Directory, address: Address) -> bool {
        let Some(segment) = self.open(directory, address.segment) else { return false };
        let Range { start, end } = segment.extent(address);
        if start == end {
            return false;
        }
        let is_intact = |mut scanner: Scanner| {
            Ok(scanner.header()?.is_some_and(|it| it.slot == address.slot) && scanner.pass()?)
        };
        match segment.scanner(start).and_then(is_intact) {
            Ok(false) => {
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
        let Some((header, pieces)) = self.fetch_pieces(lack) else { return false };
        let written = match room_bytes.filter(|&it| it != span(header.len as usize) as u64) {
            None => self.write_record(directory, segment, start, header, pieces),
            Some(room_bytes) => {
                let value = (segment.header.role == Role::Packed).then(|| join(header, pieces));
                let frame = value.flatten().and_then(|it| compress_to(&it, room_bytes as usize));
                let Some(frame) = frame else { return false };
                let header = RecordHeader::new(RecordKind::Compressed, header.slot, &frame);
                self.write_record(directory, segment, start, header, [frame.into()].into_iter())
            }
        };
        written
            .inspect_err(|error| tracing::warn!("cannot mend a record: {error}"))
            .unwrap_or(false)
    }

    /// False unless the pieces were the whole payload. The record is then no more damaged than it was.
    fn write_record(
        &self,
        directory: &Directory,
        segment: &Segment,
        start: u64,
        header: RecordHeader,
        pieces: impl Iterator<Item = Bytes>,
    ) -> Result<bool> {
        let (payload_start, mut len, mut crc) = (start + RecordHeader::BYTES as u64, 0, 0);
        for piece in pieces {
            for slice in piece.chunks(LONG_READ_BYTES) {
                if self.overwrite(directory, segment, payload_start + len, slice)?.is_none() {
                    return Ok(false);
                }
                (len, crc) = (len + slice.len() as u64, crc32c::crc32c_append(crc, slice));
            }
        }
        if (len, crc) != (header.len.into(), header.payload_crc) {
            return Ok(false);
        }
        let header = header.encode(segment.header.salt, start);
        let Some(file) = self.overwrite(directory, segment, start, &header)? else {
            return Ok(false);
        };
        file.sync()?;
        count(&directory.counters.mended, 1);
        Ok(true)
    }

    /// Returns the file, unless the segment's name is no longer that of the same one.
    fn overwrite(
        &self,
        directory: &Directory,
        segment: &Segment,
        start: u64,
        bytes: &[u8],
    ) -> Result<Option<NamedFile>> {
        let FileHeader { id, salt, .. } = segment.header;
        let is_open = self.is_open.lock();
        let file =
            directory.open(FileName::Segment(SegmentId(id)), Mode::Write(Caching::Direct))?;
        if !*is_open || FileHeader::read(&file, &[Role::Journal, Role::Packed], id)?.salt != salt {
            return Ok(None);
        }
        let skipped = start as usize % BLOCK_BYTES;
        let first = start - skipped as u64;
        let mut blocks = AlignedBuf::new((skipped + bytes.len()).next_multiple_of(BLOCK_BYTES));
        for edge in [0, blocks.len() - BLOCK_BYTES] {
            let keep = |old: &[u8]| blocks[edge..][..old.len()].copy_from_slice(old);
            file.read(first + edge as u64, BLOCK_BYTES, keep)?;
        }
        blocks[skipped..][..bytes.len()].copy_from_slice(bytes);
        file.write(first, &blocks).map(|()| Some(file))
    }
}

/// The whole payload, if the pieces are that.
fn join(header: RecordHeader, pieces: impl Iterator<Item = Bytes>) -> Option<Vec<u8>> {
    let mut payload = Vec::new();
    pieces.for_each(|piece| payload.extend_from_slice(&piece));
    let is_whole = payload.len() == header.len as usize;
    (is_whole && crc32c::crc32c(&payload) == header.payload_crc).then_some(payload)
}

/// Reads a record from so far into its payload, for a peer that lacks it. Returns its offset too, which is
/// 0 in a compacted segment. All of it is checked for the first piece, and by the peer after the last.
pub(crate) fn find_intact(
    directory: &Directory,
    lack: Lack,
    from: u32,
) -> Result<Option<(Intact, u32)>> {
    let segment = Segment::open(directory, lack.segment)?;
    let Some((mut scanner, header)) = locate(&segment, lack)? else { return Ok(None) };
    let offset = scanner.offset;
    let intact = if header.kind == RecordKind::Compressed {
        scanner.next()?.and_then(|record| {
            let data = record.data()?;
            let header = RecordHeader::new(RecordKind::Data, header.slot, &data);
            Some(Intact { header, piece: Bytes::copy_from_slice(data.get(from as usize..)?) })
        })
    } else if from <= header.len && (from > 0 || scanner.pass()?) {
        let start = offset + RecordHeader::BYTES as u64 + u64::from(from);
        let len = LONG_READ_BYTES.min((header.len - from) as usize);
        Some(Intact { header, piece: segment.file.read(start, len, Bytes::copy_from_slice)? })
    } else {
        None
    };
    let is_packed = segment.header.role == Role::Packed;
    Ok(intact.map(|intact| (intact, if is_packed { 0 } else { offset as u32 })))
}

/// A scanner that stands at the record, and its header.
fn locate(segment: &Segment, lack: Lack) -> Result<Option<(Scanner, RecordHeader)>> {
    let is_packed = segment.header.role == Role::Packed;
    let known_offset = match is_packed {
        true => segment.extents().find(|(slot, _)| Some(*slot) == lack.slot).map(|it| it.1.start),
        false => lack.offset.map(u64::from),
    };
    if known_offset.is_none() && (is_packed || lack.slot.is_none()) {
        return Ok(None);
    }
    let is_wanted =
        |it: &RecordHeader| lack.slot.is_none_or(|slot| it.kind.is_data() && it.slot == slot);
    let mut scanner = segment.scanner(known_offset.unwrap_or(FIRST_OFFSET.into()))?;
    loop {
        match scanner.header()? {
            Some(header) if is_wanted(&header) => return Ok(Some((scanner, header))),
            _ if known_offset.is_some() => return Ok(None),
            Some(header) => scanner.offset = header.end(scanner.offset),
            None if scanner.resume()? => {}
            None => return Ok(None),
        }
    }
}
