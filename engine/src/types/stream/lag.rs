//! Counts how far a group has read, by Redis's rules. Deleting an entry that a group has not yet
//! reached makes the count unknown, until the group gets to a place where the ends alone can tell.

use super::{StreamId, StreamInfo};

/// Where a group stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress {
    pub last_id: StreamId,
    pub entries_read: Option<u64>,
}

impl Progress {
    /// Moves on to the next entry.
    pub fn advance(&mut self, id: StreamId, stream: &StreamInfo) {
        self.entries_read = match self.entries_read {
            Some(read) if self.last_id >= stream.first_id && !self.has_gap_ahead(stream) => {
                Some(read.saturating_add(1))
            }
            _ => entries_through(id, stream),
        };
        self.last_id = id;
    }

    /// How many entries are still to be delivered, where that is known.
    pub fn lag(&self, stream: &StreamInfo) -> Option<i64> {
        if stream.len == 0 || self.last_id.max(stream.max_deleted_id) < stream.first_id {
            return Some(stream.len as i64);
        }
        let read = self.entries_read.filter(|_| !self.has_gap_ahead(stream));
        let read = read.or_else(|| entries_through(self.last_id, stream))?;
        Some(stream.entries_added.wrapping_sub(read) as i64)
    }

    fn has_gap_ahead(&self, stream: &StreamInfo) -> bool {
        stream.max_deleted_id != StreamId::ZERO && stream.max_deleted_id >= self.last_id
    }
}

/// How many entries were ever added at or below `id`, in a stream that is not empty.
fn entries_through(id: StreamId, stream: &StreamInfo) -> Option<u64> {
    if id != StreamId::ZERO && id < stream.max_deleted_id {
        None
    } else if id == stream.last_id {
        Some(stream.entries_added)
    } else if id <= stream.first_id && stream.max_deleted_id < stream.first_id {
        Some(stream.entries_added - stream.len + u64::from(id == stream.first_id))
    } else {
        None
    }
}
