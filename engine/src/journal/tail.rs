//! Reads the journal after a checkpoint, and tells a torn end from damage.
//!
//! A checksum cannot tell the two apart, and unsynced writes land in any order, so a good record
//! after a bad one proves nothing. But each commit names the position that was synced before it:
//! if any names one beyond where reading stopped, synced data has been lost.

use std::collections::BTreeSet;

use crate::codec::Decoder;
use crate::error::{Error, Location, Result};
use crate::io::Mode;
use crate::journal::Position;
use crate::segment::format::{FIRST_OFFSET, FileHeader, Record, RecordKind, Role, Scanner};
use crate::segment::{Directory, FileName};

/// One commit: whole transactions, encoded.
pub(crate) struct Commit<'a> {
    pub operations: &'a [u8],
    pub at: Location,
    pub end: Position,
}

/// Where the journal ends.
pub(crate) struct Tail {
    /// The end of the last whole commit.
    pub end: Position,
    /// Where reading stopped.
    pub stop: Position,
    pub stopped_at: Location,
    /// Whether traces of an unfinished write follow the end.
    pub torn: bool,
    /// Set if what follows the end was once synced.
    pub damage: Option<Error>,
}

pub(crate) fn scanner(directory: &Directory, at: Position) -> Result<Scanner> {
    let file = directory.open(FileName::Segment(at.segment()), Mode::Read)?;
    let header = FileHeader::read(&file, &[Role::Journal], at.segment().0)?;
    Scanner::new(file, header.salt, at.offset().into())
}

/// The position that a start or commit record begins with, and the rest of it.
pub(crate) fn split_position<'a>(record: &Record<'a>) -> Option<(Position, &'a [u8])> {
    let mut input = Decoder(record.payload);
    Some((Position(input.u64()?), input.0))
}

/// Passes each whole commit from `start` on to `apply`.
pub(crate) fn read(
    directory: &Directory,
    start: Position,
    mut apply: impl FnMut(Commit) -> Result<()>,
) -> Result<Tail> {
    let numbers: BTreeSet<u32> = (directory.list()?.into_iter())
        .filter_map(|(name, _)| match name {
            FileName::Segment(id) if !id.is_cold() => Some(id.number() as u32),
            _ => None,
        })
        .collect();
    let (mut end, mut number) = (start, start.segment_number());
    let mut current = scanner(directory, start)?;
    let next_started = loop {
        // The next segment's first record says where this one ends.
        let mut next = None;
        if numbers.contains(&(number + 1)) {
            let mut candidate = scanner(directory, Position::new(number + 1, FIRST_OFFSET))?;
            let first = candidate.next()?.filter(|record| record.header.kind == RecordKind::Start);
            let limit = first.as_ref().and_then(split_position).map(|(limit, _)| limit);
            next = limit.map(|limit| (u64::from(limit.offset()), candidate));
        }
        let limit = next.as_ref().map_or(u64::MAX, |(limit, _)| *limit);
        let path = current.file.at(0).path;
        while current.offset < limit {
            let Some(record) = current.next()? else { break };
            if let Some((_, operations)) =
                split_position(&record).filter(|_| record.header.kind.is_commit())
            {
                end = Position::new(number, record.end() as u32);
                let at = Location { path: path.clone(), offset: record.offset };
                apply(Commit { operations, at, end })?;
            }
        }
        match next {
            Some((limit, next)) if current.offset == limit => {
                (current, number) = (next, number + 1)
            }
            _ => break next.is_some(),
        }
    };

    let mut stop = Position::new(number, current.offset as u32);
    let mut torn = next_started || stop != end && end != start;
    let mut synced = last_synced(&mut current)?;
    let stop_is_last = synced.is_none() && !next_started;
    for &later in numbers.range(number + 1..) {
        let found = last_synced(&mut scanner(directory, Position::new(later, FIRST_OFFSET))?)?;
        if stop_is_last && synced.is_none() && found.is_some() {
            // This segment was read to its end, so the fault is at the next one's start.
            stop = Position::new(number + 1, FIRST_OFFSET);
        }
        synced = synced.max(found);
    }
    torn |= synced.is_some();
    let stopped_at = directory.locate(FileName::Segment(stop.segment()), stop.offset().into());
    let damage = (synced > Some(end)).then(|| {
        stopped_at.clone().damaged("a journal record that was synced is missing or altered")
    });
    Ok(Tail { end, stop, stopped_at, torn, damage })
}

/// The furthest position that any commit in the rest of a file names as synced.
fn last_synced(scanner: &mut Scanner) -> Result<Option<Position>> {
    let mut synced = None;
    scanner.for_each_intact(|record| {
        if record.header.kind.is_commit() {
            synced = synced.max(split_position(&record).map(|(position, _)| position));
        }
        Ok::<_, Error>(())
    })?;
    Ok(synced)
}
