//! Counts how far a group has read, by Redis's rules. Deleting an entry that a group has not yet
//! reached makes the count unknown, until the group gets to a place where the ends alone can tell.

use super::{StreamId, StreamInfo, StreamParts};
use crate::error::Result;

/// Where a group stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Progress {
    pub last_id: StreamId,
    pub entries_read: Option<u64>,
}

impl Progress {
    /// Moves past the next entries. `is_within` says that an entry lies at or below the last ID.
    pub fn advance(
        &mut self,
        ids: &[StreamId],
        is_within: bool,
        stream: &mut StreamParts,
    ) -> Result<()> {
        let (max_deleted_id, mut ends) = (stream.header()?.max_deleted_id, None);
        for (index, &id) in ids.iter().enumerate() {
            let can_count = (is_within || index > 0) && !self.has_gap_ahead(max_deleted_id);
            self.entries_read = match self.entries_read {
                Some(read) if can_count => Some(read.saturating_add(1)),
                // The ends may be on disk, so they are read only where counting fails.
                _ => entries_through(id, ends.insert(ends.map_or_else(|| stream.info(), Ok)?)),
            };
            self.last_id = id;
        }
        Ok(())
    }

    /// How many entries are still to be delivered, where that is known.
    pub fn lag(&self, stream: &StreamInfo) -> Option<i64> {
        if stream.len == 0 || self.last_id.max(stream.max_deleted_id) < stream.first_id {
            return Some(stream.len as i64);
        }
        let read = self.entries_read.filter(|_| !self.has_gap_ahead(stream.max_deleted_id));
        let read = read.or_else(|| entries_through(self.last_id, stream))?;
        Some(stream.entries_added.wrapping_sub(read) as i64)
    }

    fn has_gap_ahead(&self, max_deleted_id: StreamId) -> bool {
        max_deleted_id != StreamId::ZERO && max_deleted_id >= self.last_id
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
