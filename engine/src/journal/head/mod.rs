//! Lays out the journal: values as they come, and after them one commit for all the
//! transactions of a batch.

mod member;

use bytes::Bytes;

use super::log::Member;
use super::{Position, Ticket};
use crate::io::BLOCK_BYTES;
use crate::options::Fsync;
use crate::segment::format::{FIRST_OFFSET, SLOTS_MAX, span};
use crate::segment::liveness::Liveness;
use crate::segment::{Address, RecordId, SegmentId};

/// A commit starts with the position that was synced before it.
pub(super) const WATERMARK_BYTES: usize = size_of::<u64>();

/// The most that is left unused at the end of a segment.
pub(crate) fn slack_bytes(segment_bytes: u64) -> u64 {
    (segment_bytes / 16).max(2 * BLOCK_BYTES as u64)
}

/// One step for the journal's writer.
pub(super) enum Piece {
    Start {
        number: u32,
        previous_end: Position,
        fsync: Fsync,
        file_bytes: u64,
    },
    Value {
        slot: u32,
        crc: u32,
        bytes: Bytes,
    },
    Commit {
        padded: bool,
        bytes: Vec<u8>,
    },
    /// In a leader's head: the place of an entry's commit, with the operations if it is whole.
    EntryEnd(Option<Bytes>),
    /// That commit once the entry has its name. It is padded.
    Stamped {
        prefix: Vec<u8>,
        operations: Bytes,
    },
}

/// Pieces that are written together.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) pieces: Vec<Piece>,
    /// Where each segment that the pieces leave or end in stops.
    pub(super) segment_ends: Vec<Position>,
    pub(super) last_value: Option<RecordId>,
    /// The end of its last commit, or of an earlier batch's. Values may follow.
    pub(super) end: Position,
    pub(super) sync: bool,
}

/// A point in the pending batch that the journal can go back to.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    cursor: Position,
    slots: u32,
    must_roll: bool,
    sealed: Position,
    appended_bytes: u64,
    pieces: usize,
    segment_ends: usize,
    last_value: Option<RecordId>,
}

pub(crate) struct JournalHead {
    segment_bytes: u64,
    fsync: Fsync,
    cursor: Position,
    slots: u32,
    /// Whether the next record starts a new segment. A recovered one is never appended to, since
    /// valid records of its discarded tail could then follow the new ones.
    must_roll: bool,
    /// The end of the last commit record.
    sealed: Position,
    /// The payload of the next commit.
    operations: Vec<u8>,
    batch: Batch,
    batch_start_bytes: u64,
    /// All that this run has appended, padding included, and what it replayed.
    appended_bytes: u64,
    /// What that was when the last entry of a group's log ended.
    entry_start_bytes: u64,
    member: Option<Box<Member>>,
}

impl JournalHead {
    /// Continues a journal that ends at `end`, in a new segment.
    pub fn new(end: Position, segment_bytes: u64, fsync: Fsync) -> Self {
        Self {
            segment_bytes,
            fsync,
            cursor: end,
            slots: 0,
            must_roll: true,
            sealed: end,
            operations: vec![0; WATERMARK_BYTES],
            batch: Batch::default(),
            batch_start_bytes: 0,
            appended_bytes: 0,
            entry_start_bytes: 0,
            member: None,
        }
    }

    /// Goes on after a replay, which read `replayed_bytes` of journal and ended at `end`.
    pub fn resume(&mut self, end: Position, replayed_bytes: u64) {
        (self.cursor, self.sealed) = (end, end);
        (self.appended_bytes, self.batch_start_bytes) = (replayed_bytes, replayed_bytes);
    }

    pub fn segment_bytes(&self) -> u64 {
        self.segment_bytes
    }

    /// The present segment ends, so that one of the old size can be freed soon.
    pub fn set_segment_bytes(&mut self, bytes: u64) {
        self.must_roll |= bytes != self.segment_bytes;
        self.segment_bytes = bytes;
    }

    /// What can still be added to the segments before the one of this number. It is negative if
    /// that one has been begun.
    pub(super) fn room_before(&self, number: u32) -> i64 {
        let used_bytes = if self.must_roll { u64::MAX } else { self.cursor.offset().into() };
        let later = i64::from(number) - 1 - i64::from(self.cursor.segment_number());
        later * self.segment_bytes as i64 + self.segment_bytes.saturating_sub(used_bytes) as i64
    }

    /// A running total of the journal's length.
    #[inline]
    pub fn appended_bytes(&self) -> u64 {
        self.appended_bytes
    }

    /// The encoded transactions that the next commit will hold.
    pub fn operations(&mut self) -> &mut Vec<u8> {
        &mut self.operations
    }

    pub fn has_operations(&self) -> bool {
        self.operations.len() > WATERMARK_BYTES
    }

    /// The bytes that wait for the writer.
    pub fn pending_bytes(&self) -> u64 {
        self.appended_bytes - self.batch_start_bytes
            + (self.operations.len() - WATERMARK_BYTES) as u64
    }

    /// Stands for every transaction so far. The end of the next commit record is not known yet,
    /// but it is the first end beyond the cursor.
    pub fn ticket(&self) -> Ticket {
        if self.has_operations() {
            return Ticket { position: Position(self.cursor.0 + 1), check: 0 };
        }
        let check = self.member.as_ref().map_or(0, |member| member.log.checks.next());
        Ticket { position: self.sealed, check }
    }

    pub fn syncs_every_batch(&self) -> bool {
        self.fsync == Fsync::Always
    }

    /// A file is either buffered or direct, so the mode changes with the segment.
    pub fn set_fsync(&mut self, fsync: Fsync) {
        self.must_roll |= fsync != self.fsync;
        self.fsync = fsync;
    }

    pub fn append_value(&mut self, bytes: Bytes, crc: u32, liveness: &mut Liveness) -> Address {
        if self.member.is_some() {
            self.end_long_entry();
        }
        let at = self.place(span(bytes.len()), liveness);
        let address = Address {
            segment: at.segment(),
            slot: self.slots,
            offset: at.offset(),
            len: bytes.len() as u32,
        };
        self.batch.pieces.push(Piece::Value { slot: self.slots, crc, bytes });
        self.batch.last_value = Some(address.id());
        self.slots += 1;
        address
    }

    pub fn mark(&self) -> Mark {
        let Self { cursor, slots, must_roll, sealed, appended_bytes, ref batch, .. } = *self;
        let (pieces, segment_ends) = (batch.pieces.len(), batch.segment_ends.len());
        let last_value = batch.last_value;
        Mark { cursor, slots, must_roll, sealed, appended_bytes, pieces, segment_ends, last_value }
    }

    /// Takes back the values since a mark, and returns the first address that is free again. It
    /// does nothing if one of them is still live or has left for the disk.
    pub fn rewind(&mut self, mark: Mark, liveness: &mut Liveness) -> Option<RecordId> {
        if mark.sealed != self.sealed || mark.appended_bytes < self.batch_start_bytes {
            return None;
        }
        let (mut segment, mut first) = (mark.cursor.segment(), None);
        for piece in &self.batch.pieces[mark.pieces..] {
            match *piece {
                Piece::Start { number, .. } => segment = SegmentId::hot(number),
                Piece::Value { slot, .. } if !liveness.account(segment).is_live(slot) => {
                    first.get_or_insert((segment, slot));
                }
                Piece::EntryEnd(None) => {}
                _ => return None,
            }
        }
        for number in mark.cursor.segment_number() + 1..=self.cursor.segment_number() {
            liveness.replace(SegmentId::hot(number), None);
        }
        if !mark.must_roll {
            let bytes = self.segment_bytes.max(mark.cursor.offset().into());
            liveness.set_compacted(mark.cursor.segment(), bytes, bytes);
        }
        self.batch.pieces.truncate(mark.pieces);
        self.batch.segment_ends.truncate(mark.segment_ends);
        (self.cursor, self.slots, self.must_roll) = (mark.cursor, mark.slots, mark.must_roll);
        (self.appended_bytes, self.batch.last_value) = (mark.appended_bytes, mark.last_value);
        self.entry_start_bytes = self.entry_start_bytes.min(self.appended_bytes);
        first
    }

    /// Ends the pending transactions with a commit. One that will be synced is padded, so that
    /// no later write touches its block.
    pub fn seal(&mut self, synced: Position, will_sync: bool, liveness: &mut Liveness) -> Position {
        if self.member.is_some() {
            return self.seal_entry(liveness);
        }
        let padded = will_sync || self.syncs_every_batch();
        self.batch.sync |= padded;
        let exposed =
            !self.must_roll && !(self.cursor.offset() as usize).is_multiple_of(BLOCK_BYTES);
        if !(self.has_operations() || self.cursor != self.sealed || padded && exposed) {
            return self.sealed;
        }
        let mut bytes = self.take_operations();
        bytes[..WATERMARK_BYTES].copy_from_slice(&synced.0.to_le_bytes());
        self.place(span(bytes.len()), liveness);
        self.batch.pieces.push(Piece::Commit { padded, bytes });
        if padded {
            self.pad();
        }
        self.sealed = self.cursor;
        self.sealed
    }

    fn take_operations(&mut self) -> Vec<u8> {
        let mut next = Vec::with_capacity(self.operations.len().clamp(256, 256 << 10));
        next.resize(WATERMARK_BYTES, 0);
        std::mem::replace(&mut self.operations, next)
    }

    /// Seals, and takes all that is pending.
    pub(super) fn cut(
        &mut self,
        synced: Position,
        will_sync: bool,
        liveness: &mut Liveness,
    ) -> Batch {
        self.seal(synced, will_sync, liveness);
        self.cut_records(synced)
    }

    /// Takes the records that are pending, but leaves the operations for a later commit.
    pub(super) fn cut_records(&mut self, synced: Position) -> Batch {
        if let Some(entries) = self.cut_entries(synced) {
            return entries;
        }
        self.batch.end = self.sealed;
        self.batch.segment_ends.push(self.cursor);
        self.batch_start_bytes = self.appended_bytes;
        std::mem::take(&mut self.batch)
    }

    /// Finds room for a record. If it does not fit and much of the segment is still free, the file
    /// grows instead, so that large values do not leave large gaps.
    fn place(&mut self, bytes: usize, liveness: &mut Liveness) -> Position {
        let room = self.segment_bytes.saturating_sub(self.cursor.offset().into());
        let full = bytes as u64 > room && room <= slack_bytes(self.segment_bytes);
        if self.must_roll || full || self.slots == SLOTS_MAX - 1 {
            let (number, previous_end) = (self.cursor.segment_number() + 1, self.cursor);
            self.batch.pieces.push(Piece::Start {
                number,
                previous_end,
                fsync: self.fsync,
                file_bytes: self.segment_bytes,
            });
            self.batch.segment_ends.push(previous_end);
            (self.cursor, self.slots, self.must_roll) =
                (Position::new(number, FIRST_OFFSET), 0, false);
            self.advance(span(size_of::<u64>()));
            liveness.set_journal_bytes(self.cursor.segment(), self.segment_bytes);
        }
        let at = self.cursor;
        self.advance(bytes);
        if u64::from(self.cursor.offset()) > self.segment_bytes {
            liveness.set_journal_bytes(at.segment(), self.cursor.offset().into());
        }
        at
    }

    fn pad(&mut self) {
        self.advance((self.cursor.offset() as usize).wrapping_neg() % BLOCK_BYTES);
    }

    fn advance(&mut self, bytes: usize) {
        assert!(
            self.cursor.offset() as usize + bytes < u32::MAX as usize,
            "a segment passed 4 GiB"
        );
        self.cursor.0 += bytes as u64;
        self.appended_bytes += bytes as u64;
    }
}
