//! Removes entries, singly or from the old end.

use super::bulk::{Dereference, TrimAcknowledged};
use super::group::GroupParts;
use super::layout::{ENTRIES, PENDING, Record};
use super::{Header, StreamId, StreamParts};
use crate::error::Result;

/// An approximate trim removes whole blocks, of the size that Redis's nodes have.
const BLOCK_ENTRIES_MAX: u64 = 100;
const BLOCK_BYTES_MAX: u64 = 4096;

/// What removing an entry does about the groups.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum References {
    /// Where it is pending, it stays so.
    #[default]
    Keep,
    /// It ceases to be pending in every group.
    Delete,
    /// It is removed only if every group has delivered it and had it acknowledged.
    Acknowledged,
}

/// What came of deleting an entry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    /// There was no such entry.
    Missing,
    /// It is gone.
    Deleted,
    /// It stays, since a group still needs it.
    Referenced,
}

/// Which entries a trim is to keep.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrimBound {
    /// This many of the newest.
    MaxLen(u64),
    /// Those from this ID on.
    MinId(StreamId),
}

/// The terms of a trim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trim {
    /// What to keep.
    pub bound: TrimBound,
    /// Whether up to a hundred more may be kept, so that most trims have nothing to write.
    pub approximate: bool,
    /// The most to remove.
    pub limit: u64,
    /// What to do about the groups.
    pub references: References,
}

impl StreamParts<'_, '_> {
    pub(super) fn delete(&mut self, id: StreamId, references: References) -> Result<Deletion> {
        match references {
            References::Acknowledged if self.is_referenced(id)? => return Ok(Deletion::Referenced),
            References::Delete => self.each_group(|group| group.remove_pending(id).map(drop))?,
            _ => {}
        }
        let Some(position) = self.position_of(id)? else {
            return Ok(Deletion::Missing);
        };
        self.removing(id, |stream| stream.remove_all(ENTRIES, position..position + 1))?;
        Ok(Deletion::Deleted)
    }

    pub(super) fn trim(&mut self, trim: Trim) -> Result<u64> {
        let len = self.len();
        let excess = match trim.bound {
            TrimBound::MaxLen(max) => len.saturating_sub(max),
            TrimBound::MinId(id) => self.start_of(ENTRIES, &id.to_bytes())?,
        };
        if excess == 0 {
            return Ok(0);
        }
        let count = excess.min(self.whole_blocks(trim.limit)?);
        self.removing(StreamId::ZERO, |stream| match trim.references {
            References::Keep if trim.approximate => {
                let count = stream.whole_blocks(count)?;
                stream.remove_all(ENTRIES, 0..count)
            }
            References::Keep => stream.remove_all(ENTRIES, 0..count),
            References::Delete => stream.trim_with_references(count),
            References::Acknowledged => {
                let is_by_id = matches!(trim.bound, TrimBound::MinId(_));
                stream.trim_acknowledged(if is_by_id { excess } else { len }, count)
            }
        })?;
        Ok(len - self.len())
    }

    /// The most of the first `count` entries that make whole blocks.
    fn whole_blocks(&mut self, count: u64) -> Result<u64> {
        let total = self.store.part(self.handle, ENTRIES).summary();
        if count >= total.count {
            return Ok(total.count);
        }
        let entry_bytes = (total.bytes / total.count).max(1);
        let block = (BLOCK_BYTES_MAX / entry_bytes).clamp(1, BLOCK_ENTRIES_MAX);
        Ok(count.saturating_sub((self.header()?.entries_removed + count) % block))
    }

    fn trim_with_references(&mut self, count: u64) -> Result<()> {
        let Some(last) = count.checked_sub(1) else {
            return Ok(());
        };
        let ids = self.id_at(0)?..=self.id_at(last)?;
        self.store.finish(self.handle, Dereference::new(ids))?;
        self.remove_all(ENTRIES, 0..count)
    }

    /// Removes at most `count` of the first `end` entries, passing over those still needed.
    fn trim_acknowledged(&mut self, end: u64, count: u64) -> Result<()> {
        let mut delivered = StreamId::MAX;
        self.each_group(|group| {
            delivered = delivered.min(group.state.progress.last_id);
            Ok::<_, crate::error::Error>(())
        })?;
        let end = end.min(self.end_of(ENTRIES, Record::default().id(delivered))?);
        self.store.finish(self.handle, TrimAcknowledged { positions: 0..end, count }).map(drop)
    }

    /// The lowest ID from `from` on that is pending in any group.
    pub(super) fn next_pending(&mut self, from: StreamId) -> Result<Option<StreamId>> {
        let mut lowest = None;
        self.each_group(|GroupParts { stream, state, .. }| {
            let positions = stream.id_span(PENDING, state.prefix(), from..=StreamId::MAX)?;
            stream.each(PENDING, positions, |tag, _| {
                lowest = lowest.into_iter().chain(tag.last_id()).min();
                Some(false)
            })
        })?;
        Ok(lowest)
    }

    fn is_referenced(&mut self, id: StreamId) -> Result<bool> {
        let mut found = false;
        self.each_group(|group| {
            found = found || group.state.progress.last_id < id || group.owner_of(id)?.is_some();
            Ok::<_, crate::error::Error>(())
        })?;
        Ok(found)
    }

    /// Runs `remove`, and records in the header the last ID and the count of removed entries, which
    /// can no longer be derived from the entries that are left.
    fn removing(
        &mut self,
        deleted_id: StreamId,
        remove: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (header, len) = (self.header()?, self.len());
        let last_id = self.last_id_with(header)?;
        remove(self)?;
        if self.len() == len {
            return Ok(());
        }
        self.set_header(Header {
            last_id,
            max_deleted_id: header.max_deleted_id.max(deleted_id),
            entries_removed: header.entries_removed + (len - self.len()),
        })
    }
}

impl GroupParts<'_, '_> {
    pub(super) fn acknowledge_and_delete(
        &mut self,
        id: StreamId,
        references: References,
    ) -> Result<Deletion> {
        if !self.remove_pending(id)? {
            return Ok(Deletion::Missing);
        }
        Ok(match self.stream.delete(id, references)? {
            Deletion::Missing => Deletion::Deleted,
            outcome => outcome,
        })
    }
}
