//! Names a point in the journal.

use crate::segment::SegmentId;

/// A point in the journal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub u64);

impl Position {
    pub fn new(segment_number: u32, offset: u32) -> Self {
        Self(u64::from(segment_number) << 32 | u64::from(offset))
    }

    pub fn segment_number(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn segment(self) -> SegmentId {
        SegmentId::hot(self.segment_number())
    }

    pub fn offset(self) -> u32 {
        self.0 as u32
    }

    /// How much of a hot segment comes before it.
    pub fn offset_in(self, segment: SegmentId) -> u64 {
        self.0.saturating_sub(Self::new(segment.number() as u32, 0).0)
    }
}

/// A point in the order of transactions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub(crate) position: Position,
    /// The check of a group's leader that a read waits for, unless a later entry commits first.
    /// Zero if it needs none.
    pub(crate) check: u64,
}
