//! Finds a log in the journal's files, reads its entries back, and cuts it short.

use bytes::Bytes;

use super::entry::{Entry, Part, Stamp, Tip};
use super::long::is_long;
use super::{Copies, Log, Outline, length};
use crate::error::{Error, Result};
use crate::io::{Caching, Mode};
use crate::journal::{Position, tail};
use crate::segment::format::{FIRST_OFFSET, RecordHeader, RecordKind, Scanner};
use crate::segment::{Directory, FileName};

/// Adds the entries that follow a checkpoint to its outline.
pub(super) fn scan(
    directory: &Directory,
    outline: &mut Outline,
    copies: Option<&Copies>,
) -> Result<()> {
    let (checkpoint, mut last_stop) = (outline.tip(), None);
    loop {
        let tail = tail::read(directory, outline.tip().end, |commit| {
            let stamp = Stamp::split(commit.operations).filter(|(it, _)| it.follows(outline.tip()));
            let (stamp, _) = stamp.ok_or_else(|| {
                commit.at.damaged("a commit is not the next entry of the group's log")
            })?;
            outline.push(&stamp, commit.end);
            Ok(())
        })?;
        let Some(damage) = tail.damage else {
            return length::check(directory, checkpoint, outline.tip(), tail.stop);
        };
        let copies = copies.filter(|_| last_stop.replace(tail.stop) < Some(tail.stop));
        if !copies.map_or(Ok(false), |it| it.mend_tail(directory, tail.stop))? {
            return Err(damage);
        }
    }
}

/// Durably removes all records after an entry. A crash on the way leaves a longer log with no hole,
/// since the last file goes first.
///
/// The next entry is written right after this one, under the same salt. That is safe only because
/// no old record is left there to follow it.
pub(crate) fn cut(directory: &Directory, last: Tip) -> Result<()> {
    for (name, _) in directory.list()?.into_iter().rev() {
        if matches!(name, FileName::Segment(id) if !id.is_cold() && id > last.end.segment()) {
            directory.remove(name)?;
            directory.sync()?;
        }
    }
    if last.is_closed() {
        return Ok(());
    }
    let file =
        directory.open(FileName::Segment(last.end.segment()), Mode::Write(Caching::Direct))?;
    let bytes = file.size()?;
    file.truncate(bytes.min(length::marked(last.end.offset().into())))?;
    file.sync()?;
    // Without room the file grows with each write instead, which only makes its syncs slower.
    match file.allocate(length::marked(bytes)) {
        Err(Error::DiskFull(_)) => Ok(()),
        outcome => outcome,
    }
}

/// Reads entries that are synced, in order, but for their long values.
pub(super) struct Reader<'a> {
    log: &'a Log,
    tip: Tip,
    /// The end of the last intact record.
    reached: Position,
    scanner: Scanner,
}

impl<'a> Reader<'a> {
    pub fn after(log: &'a Log, tip: Tip) -> Result<Self> {
        Ok(Self { log, tip, reached: tip.end, scanner: tail::scanner(&log.directory, tip.end)? })
    }

    pub fn next(&mut self) -> Result<Entry> {
        let mut last_reached = None;
        loop {
            match self.read_next() {
                Err(Error::Damaged(_))
                    if last_reached.replace(self.reached) < Some(self.reached)
                        && self.log.mend_from(self.reached)? =>
                {
                    *self = Self::after(self.log, self.tip)?
                }
                outcome => return outcome,
            }
        }
    }

    fn read_next(&mut self) -> Result<Entry> {
        let (mut parts, mut at) = (Vec::new(), self.tip.end);
        let (mut is_closed, segment_bytes) =
            (self.tip.is_closed(), self.log.inner.lock().segment_bytes);
        let is_left = |it: &RecordHeader| {
            it.kind == RecordKind::Data && is_long(it.len as usize, segment_bytes)
        };
        loop {
            self.reached = at;
            if !is_closed && let Some(header) = self.scanner.header()?.filter(is_left) {
                let RecordHeader { slot, payload_crc: crc, len, .. } = header;
                parts.push(Part::Stored { slot, crc, len: len as usize });
                self.scanner.offset = header.end(self.scanner.offset);
                at = Position::new(at.segment_number(), self.scanner.offset as u32);
                continue;
            }
            let location = self.scanner.file.at(self.scanner.offset);
            let damaged = || location.damaged("an entry of the group's log is missing or altered");
            let record = if std::mem::take(&mut is_closed) { None } else { self.scanner.next()? };
            let Some(record) = record else {
                at = self.enter_segment_after(at)?.ok_or_else(damaged)?;
                parts.push(Part::Start);
                continue;
            };
            at = Position::new(at.segment_number(), record.end() as u32);
            if record.header.kind == RecordKind::Data {
                let (slot, crc) = (record.header.slot, record.header.payload_crc);
                parts.push(Part::Value {
                    slot,
                    crc,
                    bytes: Bytes::copy_from_slice(record.payload),
                });
                continue;
            }
            let entry = tail::split_position(&record)
                .and_then(|(_, operations)| Stamp::split(operations))
                .and_then(|(stamp, rest)| Entry::new(stamp, parts, Bytes::copy_from_slice(rest)))
                .filter(|entry| entry.follows(self.tip) && entry.tip().end == at);
            return entry.inspect(|entry| self.tip = entry.tip()).ok_or_else(damaged);
        }
    }

    /// Moves past the start record of the next segment, if the journal has left this one at `end`.
    fn enter_segment_after(&mut self, end: Position) -> Result<Option<Position>> {
        let number = end.segment_number() + 1;
        self.scanner = tail::scanner(&self.log.directory, Position::new(number, FIRST_OFFSET))?;
        let start = self.scanner.next()?.filter(|record| record.header.kind == RecordKind::Start);
        let start =
            start.filter(|it| tail::split_position(it).is_some_and(|(left, _)| left == end));
        Ok(start.map(|record| Position::new(number, record.end() as u32)))
    }
}
