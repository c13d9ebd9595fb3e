//! The changes to a stream that can touch any number of records, each a step at a time.

use std::ops::{Range, RangeInclusive};

use super::group::GroupParts;
use super::layout::{
    CONSUMERS, ENTRIES, GROUPS, IDLE, NAMES, OWNED, PENDING, Record, Serial, malformed,
};
use super::records::at_most;
use super::{StreamId, StreamParts};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::txn::{Resumable, Store};
use crate::types::batch;

impl StreamParts<'_, '_> {
    /// Runs `work` on the group at a position that exists.
    pub(super) fn with_group<T>(
        &mut self,
        position: u64,
        work: impl FnOnce(&mut GroupParts) -> Result<T>,
    ) -> Result<T> {
        let (name, record) = self.group_at(position)?;
        work(&mut self.group(&name, record))
    }

    /// As many of `positions` as one step takes, and whether that is all of them.
    fn for_step(&self, positions: Range<u64>) -> (Range<u64>, bool) {
        let taken = at_most(positions.clone(), self.store.step_len());
        (taken.clone(), taken.end == positions.end)
    }

    /// Removes records, all at once if they are at an end of their part, and says how many.
    fn remove_some(&mut self, part: u8, positions: Range<u64>) -> Result<u64> {
        let is_outermost = positions.start == 0 || positions.end == self.count(part);
        let taken = if is_outermost { positions } else { self.for_step(positions).0 };
        self.remove_all(part, taken.clone()).map(|()| taken.end - taken.start)
    }
}

/// Removes all the records of the group with this serial number.
#[derive(Clone, PartialEq)]
pub(super) struct ClearGroup(pub Serial);

impl Resumable for ClearGroup {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let (mut stream, mut is_done) = (StreamParts { store, handle }, true);
        for part in [CONSUMERS, NAMES, PENDING, OWNED, IDLE] {
            let positions = stream.span(part, Record::default().serial(self.0))?;
            is_done &=
                stream.remove_some(part, positions.clone())? == positions.end - positions.start;
        }
        Ok(is_done)
    }
}

/// Removes the pending entries that a consumer holds.
#[derive(Clone, PartialEq)]
pub(super) struct ClearConsumer {
    /// The position of its group.
    pub group: u64,
    pub consumer: Serial,
}

impl Resumable for ClearConsumer {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        StreamParts { store, handle }.with_group(self.group, |group| {
            let owned = group.stream.span(OWNED, group.owned_by(self.consumer))?;
            let (positions, is_done) = group.stream.for_step(owned);
            let ids = group.stream.ids(OWNED, positions)?;
            let count = ids.len() as u64;
            (group.acknowledge(ids)? == count).then_some(is_done).ok_or_else(malformed)
        })
    }
}

/// Removes the entries in a range from the pending ones of every group.
#[derive(Clone, PartialEq)]
pub(super) struct Dereference {
    ids: RangeInclusive<StreamId>,
    /// The position of a group, and the ID with which to go on in it.
    group: u64,
    next: StreamId,
}

impl Dereference {
    pub fn new(ids: RangeInclusive<StreamId>) -> Self {
        Self { group: 0, next: *ids.start(), ids }
    }
}

impl Resumable for Dereference {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let (mut left, mut stream) = (store.step_len(), StreamParts { store, handle });
        while self.group < stream.count(GROUPS) && left > 0 {
            let next = stream.with_group(self.group, |group| {
                let ids = self.next..=*self.ids.end();
                let positions = group.stream.id_span(PENDING, group.state.prefix(), ids)?;
                let mut ids = group.stream.ids(PENDING, at_most(positions, left + 1))?;
                let next = if ids.len() as u64 > left { ids.pop() } else { None };
                left -= ids.len() as u64;
                // An entry that was deleted earlier is not part of the trim, and stays pending.
                batch::gathering_misses(ids, |id| match group.stream.position_of(id)? {
                    Some(_) => group.remove_pending(id).map(drop),
                    None => Ok(()),
                })?;
                Ok(next)
            })?;
            self.group += u64::from(next.is_none());
            self.next = next.unwrap_or(*self.ids.start());
        }
        Ok(self.group == stream.count(GROUPS))
    }
}

/// Removes at most `count` of the entries at `positions`, passing over those that are pending.
#[derive(Clone, PartialEq)]
pub(super) struct TrimAcknowledged {
    pub positions: Range<u64>,
    pub count: u64,
}

impl Resumable for TrimAcknowledged {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let (mut left, mut stream) = (store.step_len(), StreamParts { store, handle });
        let Self { positions, count } = self;
        while *count > 0 && !positions.is_empty() && left > 0 {
            let first = stream.id_at(positions.start)?;
            let end = match stream.next_pending(first)? {
                Some(id) => stream.start_of(ENTRIES, &id.to_bytes())?.min(positions.end),
                None => positions.end,
            };
            let removed = stream.remove_some(ENTRIES, at_most(positions.start..end, *count))?;
            left = left.saturating_sub(if positions.start == 0 { 1 } else { removed.max(1) });
            *positions = positions.start + u64::from(removed == 0)..positions.end - removed;
            *count -= removed;
        }
        Ok(*count == 0 || positions.is_empty())
    }
}

/// Gives the pending entries of a group their records by age.
#[derive(Clone, PartialEq)]
pub(super) struct IndexAges {
    /// The position of the group.
    pub group: u64,
    pub positions: Range<u64>,
}

impl Resumable for IndexAges {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let mut stream = StreamParts { store, handle };
        let (positions, is_done) = stream.for_step(self.positions.clone());
        self.positions.start = positions.end;
        stream.with_group(self.group, |group| group.index_ages(positions)).map(|()| is_done)
    }
}
