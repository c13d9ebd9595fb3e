//! Restores what a file's other bytes determine: its header, its index, or one byte of a record.
//! A mended file is a copy that replaces the name, so the original's bytes are untouched.

use std::os::unix::fs::FileExt;

use super::correct::{self, Patch};
use super::header;
use crate::error::{Result, failed};
use crate::io::{Caching, Mode};
use crate::offline::finding::{Effect, Finding, Report, unless_damaged};
use crate::segment::copy::copy_start;
use crate::segment::format::{
    FIRST_OFFSET, FileHeader, PackedWriter, Role, Scanner, Segment, span,
};
use crate::segment::{Directory, FileName, SegmentId};

/// What became of a file.
#[derive(Default)]
pub struct Outcome {
    pub is_replaced: bool,
    /// The damaged records that were left as they are, because only a guess would restore them.
    pub unused_guesses: u64,
}

/// Mends one file. A byte that is only guessed is changed only if `guesses` allows it.
pub fn file(
    directory: &Directory,
    name: FileName,
    guesses: bool,
    report: Report,
) -> Result<Outcome> {
    let Some(file) = unless_damaged(directory.open(name, Mode::Read))? else {
        return Ok(Outcome::default());
    };
    let (roles, id): (&[Role], _) = match name {
        FileName::Manifest => (&[Role::Manifest], 0),
        FileName::Checkpoint(number) => (&[Role::Checkpoint], number),
        FileName::Segment(id) if id.is_cold() => (&[Role::Packed], id.0),
        FileName::Segment(id) => (&[Role::Journal, Role::Packed], id.0),
        FileName::Reserve | FileName::Draft(_) | FileName::Identity | FileName::Plan => {
            return Ok(Outcome::default());
        }
    };
    let mut note =
        |offset, problem, effect| report(Finding { at: file.at(offset), problem, effect });

    let intact = unless_damaged(FileHeader::read(&file, roles, id))?;
    let header = intact.map_or_else(|| header::rebuild(directory, &file, roles[0], id), Ok)?;
    let has_values = matches!(name, FileName::Segment(id) if !id.is_cold());
    let (patches, unused): (Vec<_>, Vec<_>) =
        correct::find_patches(&file, header.salt, has_values)?
            .into_iter()
            .partition(|patch| patch.is_certain || guesses);
    let mut is_replaced = intact.is_none() || !patches.is_empty();
    if is_replaced {
        write_patched(directory, name, header, &patches)?;
        intact.is_none().then(|| note(0, "the file's header was damaged", Effect::Mended));
        for patch in patches {
            match patch.is_certain {
                true => note(patch.offset, "one byte was wrong", Effect::Mended),
                false => note(patch.offset, "the record failed its checksum", Effect::Guessed),
            }
        }
    }
    if let FileName::Segment(id) = name
        && unless_damaged(Segment::open(directory, id))?.is_none()
    {
        rebuild_index(directory, id, header.salt)?;
        note(header.index_offset, "the index was damaged", Effect::Mended);
        is_replaced = true;
    }
    Ok(Outcome { is_replaced, unused_guesses: unused.len() as u64 })
}

fn write_patched(
    directory: &Directory,
    name: FileName,
    header: FileHeader,
    patches: &[Patch],
) -> Result<()> {
    directory.with_draft(|draft| {
        let [from, to] = [name, draft].map(|name| directory.locate(name, 0).path);
        let patched = copy_start(&from, &to, u64::MAX).and_then(|copy| {
            patches.iter().try_for_each(|patch| copy.write_all_at(&[patch.byte], patch.offset))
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
