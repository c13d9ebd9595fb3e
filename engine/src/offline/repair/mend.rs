//! Restores what a file's other bytes determine: its header, its index, or one byte of a record.
//! A mended file is a copy that replaces the name, so the original's bytes are untouched.

use std::os::unix::fs::FileExt;

use super::correct;
use crate::error::{Error, Result, failed};
use crate::io::{Caching, Mode};
use crate::journal::tail::split_position;
use crate::offline::finding::{Effect, Finding, Report, unless_damaged};
use crate::segment::copy::copy_start;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, PackedWriter, Record, RecordHeader, RecordKind, Role, Scanner,
    Segment, span,
};
use crate::segment::{Directory, FileName, NamedFile, SegmentId};

/// How far into a file a whole record is looked for, to learn its salt from.
const SEARCHED_BYTES: usize = 24 << 20;

/// Says whether the file was replaced.
pub fn file(directory: &Directory, name: FileName, corrects: bool, report: Report) -> Result<bool> {
    let Some(file) = unless_damaged(directory.open(name, Mode::Read))? else {
        return Ok(false);
    };
    let (roles, id): (&[Role], _) = match name {
        FileName::Manifest => (&[Role::Manifest], 0),
        FileName::Checkpoint(number) => (&[Role::Checkpoint], number),
        FileName::Segment(id) if id.is_cold() => (&[Role::Packed], id.0),
        FileName::Segment(id) => (&[Role::Journal, Role::Packed], id.0),
        FileName::Reserve | FileName::Draft(_) => return Ok(false),
    };
    let mut mended =
        |offset, problem| report(Finding { at: file.at(offset), problem, effect: Effect::Mended });

    let intact = unless_damaged(FileHeader::read(&file, roles, id))?;
    let header = intact.map_or_else(|| rebuild_header(&file, roles[0], id), Ok)?;
    let has_values = matches!(name, FileName::Segment(id) if !id.is_cold());
    let patches = if corrects { find_patches(&file, header.salt, has_values)? } else { Vec::new() };
    let mut is_replaced = intact.is_none() || !patches.is_empty();
    if is_replaced {
        write_patched(directory, name, header, &patches)?;
        intact.is_none().then(|| mended(0, "the file's header was damaged"));
        patches.iter().for_each(|&(offset, _)| mended(offset, "one byte was wrong"));
    }
    if let FileName::Segment(id) = name
        && unless_damaged(Segment::open(directory, id))?.is_none()
    {
        rebuild_index(directory, id, header.salt)?;
        mended(header.index_offset, "the index was damaged");
        is_replaced = true;
    }
    Ok(is_replaced)
}

fn rebuild_header(file: &NamedFile, role: Role, id: u64) -> Result<FileHeader> {
    let first = u64::from(FIRST_OFFSET);
    let salt = file.read(first, SEARCHED_BYTES, |bytes| {
        let (salt, record) = (0..bytes.len()).step_by(RecordHeader::ALIGNMENT).find_map(|at| {
            let (bytes, offset) = (&bytes[at..], first + at as u64);
            // Zeros, which most of a journal's file may be, are no kind of record.
            let salt = correct::salt_for(
                bytes.first().filter(|&&kind| kind != 0).map(|_| bytes)?,
                offset,
            )?;
            Record::decode(bytes, salt, offset)
                .filter(|record| !record.payload.is_empty())
                .map(|record| (salt, record))
        })?;
        // A recycled file that was not written yet still holds the records of its last use.
        let start = split_position(&record).filter(|_| record.header.kind == RecordKind::Start);
        let is_stale =
            start.is_some_and(|(end, _)| SegmentId::hot(end.segment_number() + 1).0 != id);
        (!is_stale).then_some(salt)
    })?;
    let mut header = FileHeader::new(role, id, salt.unwrap_or(u64::MAX));
    Scanner::new(file.clone(), header.salt, first)?.for_each_intact(|record| {
        if record.header.kind == RecordKind::Index {
            (header.role, header.index_offset) = (Role::Packed, record.offset);
        }
        Ok::<_, Error>(())
    })?;
    Ok(header)
}

/// The offsets of single wrong bytes, with their right values.
fn find_patches(file: &NamedFile, salt: u64, has_values: bool) -> Result<Vec<(u64, u8)>> {
    let (mut scanner, mut patches) =
        (Scanner::new(file.clone(), salt, FIRST_OFFSET.into())?, Vec::new());
    loop {
        while scanner.next()?.is_some() {}
        let offset = scanner.offset;
        let payload_offset = offset + RecordHeader::BYTES as u64;
        match scanner.header()? {
            // A client's value is never guessed at, since losing it costs no more than itself.
            Some(header) if has_values && header.kind.is_data() => {}
            Some(header) => {
                let correct = |payload: &[u8]| correct::one_byte(payload, header.payload_crc);
                let patch = file.read(payload_offset, header.len as usize, correct)?;
                patches.extend(patch.map(|(index, byte)| (payload_offset + index as u64, byte)));
            }
            None => patches.extend(
                file.read(offset, RecordHeader::BYTES, |bytes| patch_header(bytes, salt, offset))?,
            ),
        }
        if !scanner.resume()? {
            return Ok(patches);
        }
    }
}

fn patch_header(bytes: &[u8], salt: u64, offset: u64) -> Option<(u64, u8)> {
    let damaged: [u8; RecordHeader::BYTES] = bytes.try_into().ok()?;
    let mut changes =
        (0..damaged.len()).flat_map(|index| (0..=u8::MAX).map(move |byte| (index, byte)));
    let found = changes.find(|&(index, byte)| {
        let mut header = damaged;
        header[index] = byte;
        RecordHeader::decode(&header, salt, offset).is_some()
    });
    found.map(|(index, byte)| (offset + index as u64, byte))
}

fn write_patched(
    directory: &Directory,
    name: FileName,
    header: FileHeader,
    patches: &[(u64, u8)],
) -> Result<()> {
    directory.with_draft(|draft| {
        let [from, to] = [name, draft].map(|name| directory.locate(name, 0).path);
        let patched = copy_start(&from, &to, u64::MAX).and_then(|copy| {
            patches.iter().try_for_each(|&(offset, byte)| copy.write_all_at(&[byte], offset))
        });
        patched.map_err(failed("copy", &from))?;
        let copy = directory.open(draft, Mode::Write(Caching::Buffered))?;
        header.write(&copy)?;
        copy.sync()?;
        directory.rename(draft, name)
    })?;
    directory.sync()
}

fn rebuild_index(directory: &Directory, id: SegmentId, salt: u64) -> Result<()> {
    let name = FileName::Segment(id);
    let mut scanner = Scanner::new(directory.open(name, Mode::Read)?, salt, FIRST_OFFSET.into())?;
    directory.with_draft(|draft| {
        let mut writer = PackedWriter::create(directory, draft, id)?;
        scanner.for_each_intact(|record| {
            if !record.header.kind.is_data() {
                return Ok(());
            }
            writer.reserve(span(record.payload.len()))?;
            writer.append(record.header, record.payload)
        })?;
        writer.finish()?;
        directory.rename(draft, name)
    })?;
    directory.sync()
}
