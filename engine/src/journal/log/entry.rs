//! One entry of a group's log: a run of the journal's records that ends with a stamped commit.
//!
//! An entry says where it begins, and its records follow from there as they did on the leader. So a
//! value has the same address on every node.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::long::{LongValue, Slice, is_long};
use crate::codec::{Decoder, Encode};
use crate::io::BLOCK_BYTES;
use crate::journal::Position;
use crate::journal::head::{Piece, WATERMARK_BYTES};
use crate::options::{Fsync, SEGMENT_BYTES_MIN};
use crate::segment::format::{FIRST_OFFSET, SLOTS_MAX, span};
use crate::tuning::replication::SHARED_BYTES_MIN;

/// The name of an entry. Two logs that have it are the same up to there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId {
    /// The term of the leader that made the entry.
    pub term: u64,
    /// Its rank in the log.
    pub index: u64,
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of term {}", self.index, self.term)
    }
}

/// The end of an entry, with all that it takes to lay out the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tip {
    pub id: LogId,
    pub end: Position,
    /// The values in its segment so far.
    pub slots: u32,
    pub time_ms: u64,
}

impl Tip {
    const CLOSED: u32 = SLOTS_MAX - 1;

    /// What a group starts from: the journal of a single node, which gets no more records.
    pub fn founding(end: Position, time_ms: u64) -> Self {
        Self { id: LogId::default(), end, slots: Self::CLOSED, time_ms }
    }

    /// Whether the next entry begins a new segment.
    pub fn is_closed(&self) -> bool {
        self.slots >= Self::CLOSED
    }
}

/// The first operation of each commit in a group.
#[derive(Debug, Clone)]
pub(crate) struct Stamp {
    pub id: LogId,
    /// Where the entry before it ends.
    pub previous: Position,
    pub time_ms: u64,
    /// The size of the leader's segments.
    pub segment_bytes: u32,
    pub slots: u32,
    /// False in the middle of a batch, whose operations come with a later entry.
    pub is_whole: bool,
    /// Empty, or what the consensus protocol wants kept with the entry.
    pub note: Bytes,
}

impl Stamp {
    const CODE: u8 = 14;

    /// The bytes that a commit record's payload has before its operations.
    pub fn prefix_bytes(note_len: usize) -> usize {
        WATERMARK_BYTES + 2 + 4 * size_of::<u64>() + 3 * size_of::<u32>() + note_len
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([Self::CODE, self.is_whole.into()]);
        let long = [self.id.term, self.id.index, self.previous.0, self.time_ms];
        out.extend(long.map(u64::to_le_bytes).as_flattened());
        let short = [self.segment_bytes, self.slots, self.note.len() as u32];
        out.extend(short.map(u32::to_le_bytes).as_flattened());
        out.extend_from_slice(&self.note);
    }

    /// The stamp that a commit's operations begin with, and the rest of them.
    pub fn split(operations: &[u8]) -> Option<(Self, &[u8])> {
        let mut input = Decoder(operations.strip_prefix(&[Self::CODE])?);
        let stamp = Self {
            is_whole: input.byte()? == 1,
            id: LogId { term: input.u64()?, index: input.u64()? },
            previous: Position(input.u64()?),
            time_ms: input.u64()?,
            segment_bytes: input.u32()?,
            slots: input.u32()?,
            note: input
                .u32()
                .and_then(|len| input.take(len as usize))
                .map(Bytes::copy_from_slice)?,
        };
        Some((stamp, input.0))
    }

    /// A commit's operations without the stamp, which changes no key.
    pub fn skip(operations: &[u8]) -> &[u8] {
        Self::split(operations).map_or(operations, |(_, rest)| rest)
    }

    pub fn tip(&self, end: Position) -> Tip {
        Tip { id: self.id, end, slots: self.slots, time_ms: self.time_ms }
    }

    /// Whether it can be that of the entry after `tip`.
    pub fn follows(&self, tip: Tip) -> bool {
        self.previous == tip.end && self.id.index == tip.id.index + 1 && self.id.term >= tip.id.term
    }
}

/// What precedes an entry's commit.
#[derive(Debug, Clone)]
pub(crate) enum Part {
    /// The journal goes on in the next segment.
    Start,
    Value {
        slot: u32,
        crc: u32,
        bytes: Bytes,
    },
    /// A long value that has been left in its file.
    Stored {
        slot: u32,
        crc: u32,
        len: usize,
    },
}

impl Part {
    /// A value's slot, checksum and length.
    fn describe(&self) -> Option<(u32, u32, usize)> {
        match *self {
            Self::Start => None,
            Self::Value { slot, crc, ref bytes } => Some((slot, crc, bytes.len())),
            Self::Stored { slot, crc, len } => Some((slot, crc, len)),
        }
    }
}

/// An entry of the log. Clones share its bytes.
#[derive(Clone)]
pub struct Entry(Arc<Contents>);

struct Contents {
    stamp: Stamp,
    parts: Vec<Part>,
    long_values: Vec<LongValue>,
    operations: Bytes,
    /// Where the journal leaves each segment that the entry fills, and then the entry's own end.
    ends: Vec<Position>,
    journal_bytes: u64,
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry {}", self.id())
    }
}

impl Entry {
    /// `None` if the records cannot be laid out in segments.
    pub(crate) fn new(stamp: Stamp, parts: Vec<Part>, operations: Bytes) -> Option<Self> {
        let (mut number, mut offset) = (stamp.previous.segment_number(), stamp.previous.offset());
        let (mut ends, mut long_values, mut journal_bytes) = (Vec::new(), Vec::new(), 0);
        let mut advance = |offset: &mut u32, bytes: usize| {
            journal_bytes += bytes as u64;
            offset.checked_add(bytes.try_into().ok()?).map(|end| *offset = end)
        };
        for (rank, part) in parts.iter().enumerate() {
            let len = match part.describe() {
                None => {
                    ends.push(Position::new(number, offset));
                    (number, offset) = (number.checked_add(1)?, FIRST_OFFSET);
                    size_of::<u64>()
                }
                Some((slot, crc, len)) => {
                    let is_stored = matches!(part, Part::Stored { .. });
                    if is_stored || is_long(len, stamp.segment_bytes.into()) {
                        let place = (rank, Position::new(number, offset));
                        long_values.push(LongValue::new(stamp.id, place, len, crc));
                    }
                    (slot < SLOTS_MAX).then_some(len)?
                }
            };
            advance(&mut offset, span(len))?;
        }
        advance(&mut offset, span(Stamp::prefix_bytes(stamp.note.len()) + operations.len()))?;
        let padding = (offset as usize).wrapping_neg() % BLOCK_BYTES;
        advance(&mut offset, padding)?;
        ends.push(Position::new(number, offset));
        let is_sized = u64::from(stamp.segment_bytes) >= SEGMENT_BYTES_MIN
            && (stamp.segment_bytes as usize).is_multiple_of(BLOCK_BYTES);
        let contents = Contents { stamp, parts, long_values, operations, ends, journal_bytes };
        is_sized.then(|| Self(Arc::new(contents)))
    }

    /// Its name.
    pub fn id(&self) -> LogId {
        self.0.stamp.id
    }

    /// What [`Replica::add_note`](crate::replication::Replica::add_note) has put in it.
    pub fn note(&self) -> Option<&Bytes> {
        Some(&self.0.stamp.note).filter(|note| !note.is_empty())
    }

    /// What it takes in the journal, which is more than in memory or on the way to a peer.
    pub fn journal_bytes(&self) -> u64 {
        self.0.journal_bytes
    }

    pub(crate) fn stamp(&self) -> &Stamp {
        &self.0.stamp
    }

    pub(crate) fn operations(&self) -> &[u8] {
        &self.0.operations
    }

    /// The bytes of one of its parts, if that is a value and is in memory.
    pub(super) fn value(&self, rank: usize) -> Option<&Bytes> {
        match self.0.parts.get(rank)? {
            Part::Value { bytes, .. } => Some(bytes),
            Part::Start | Part::Stored { .. } => None,
        }
    }

    /// Whether all its values are in memory, as they must be for it to be written.
    pub(super) fn has_values(&self) -> bool {
        self.0.long_values.iter().all(|long| self.value(long.rank()).is_some())
    }

    /// Where the journal leaves each segment that the entry has records in or begins at.
    pub(crate) fn segment_ends(&self) -> &[Position] {
        &self.0.ends
    }

    pub(crate) fn tip(&self) -> Tip {
        self.0.stamp.tip(self.0.ends[self.0.ends.len() - 1])
    }

    /// Whether it can be written after `tip`.
    pub(crate) fn follows(&self, tip: Tip) -> bool {
        let starts_segment = matches!(self.0.parts.first(), Some(Part::Start));
        self.0.stamp.follows(tip) && (starts_segment || !tip.is_closed())
    }

    /// Its records for the writer. The watermark is this node's, since with the leader's a torn
    /// write here would look like damage.
    pub(in crate::journal) fn pieces(&self, synced: Position) -> impl Iterator<Item = Piece> {
        let Contents { stamp, parts, operations, ends, .. } = &*self.0;
        let (mut ends, file_bytes) = (ends.iter().copied(), stamp.segment_bytes.into());
        let records = parts.iter().cloned().map(move |part| match part {
            Part::Start => {
                let previous_end = ends.next().expect("each start has its end");
                let number = previous_end.segment_number() + 1;
                Piece::Start { number, previous_end, fsync: Fsync::Always, file_bytes }
            }
            Part::Value { slot, crc, bytes } => Piece::Value { slot, crc, bytes },
            Part::Stored { .. } => unreachable!("the log takes no entry without its values"),
        });
        let mut prefix = synced.0.to_le_bytes().to_vec();
        stamp.encode(&mut prefix);
        records.chain([Piece::Stamped { prefix, operations: operations.clone() }])
    }

    /// Encodes it for a peer, as slices that go one after another. Large values are not copied.
    pub fn encode(&self, out: &mut Vec<Slice>) {
        let Contents { stamp, parts, long_values, operations, .. } = &*self.0;
        let (mut copied, mut long_values) = (Vec::new(), long_values.iter().peekable());
        let mut add = |copied: &mut Vec<u8>, slice: Slice| {
            copied.varint(slice.bytes() as u64);
            match slice {
                Slice::Bytes(bytes) if bytes.len() < SHARED_BYTES_MIN => {
                    copied.extend_from_slice(&bytes)
                }
                slice => out.extend([Slice::Bytes(std::mem::take(copied).into()), slice]),
            }
        };
        stamp.encode(&mut copied);
        copied.varint(parts.len() as u64);
        for (rank, part) in parts.iter().enumerate() {
            let Some((slot, crc, _)) = part.describe() else {
                copied.varint(0);
                continue;
            };
            copied.varint(u64::from(slot) + 1);
            copied.extend(crc.to_le_bytes());
            let long = long_values.next_if(|it| it.rank() == rank).copied().map(Slice::Long);
            let slice = long.or_else(|| self.value(rank).cloned().map(Slice::Bytes));
            add(&mut copied, slice.expect("only a long value is left in its file"));
        }
        add(&mut copied, Slice::Bytes(operations.clone()));
        out.push(Slice::Bytes(copied.into()));
    }

    /// Takes one encoded entry from the front of `bytes`. `None` means that it is malformed.
    pub fn decode(bytes: &mut Bytes) -> Option<Self> {
        let (stamp, rest) = Stamp::split(bytes)?;
        let (mut input, mut parts) = (Decoder(rest), Vec::new());
        for _ in 0..input.varint()? {
            parts.push(match input.number::<u32>()?.checked_sub(1) {
                None => Part::Start,
                Some(slot) => Part::Value {
                    slot,
                    crc: input.u32()?,
                    bytes: bytes.slice_ref(input.counted()?),
                },
            });
        }
        let operations = bytes.slice_ref(input.counted()?);
        *bytes = bytes.slice_ref(input.0);
        Self::new(stamp, parts, operations)
    }
}
