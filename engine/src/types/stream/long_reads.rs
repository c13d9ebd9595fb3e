//! Deliveries, claims and listings of very many entries, as a series of small ones.

use std::ops::Range;

use bytes::Bytes;

use super::claim::ClaimBounds;
use super::layout::ENTRIES;
use super::{AutoClaimed, Delivery, PendingEntry, StreamId, StreamParts, Takeover};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::txn::{Held, Name, Resumable, Steps, Store, Task};
use crate::types::Allowance;
use crate::types::bulk::{self, Pages};

/// Delivers up to `count` new entries.
#[derive(Clone, PartialEq)]
pub(super) struct ReadNew {
    /// The position of the group.
    pub group: u64,
    pub consumer: Bytes,
    pub count: u64,
    pub keep: bool,
    /// What has been delivered so far.
    pub positions: Range<u64>,
}

impl Resumable for ReadNew {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let wanted = self.count.min(store.step_len());
        let Range { start, end } = StreamParts { store, handle }
            .with_group(self.group, |group| group.deliver(&self.consumer, wanted, self.keep))?;
        let first = if self.positions.is_empty() { start } else { self.positions.start };
        self.positions = first..end;
        self.count -= end - start;
        Ok(self.count == 0 || end - start < wanted)
    }
}

/// Delivers again up to `count` of the entries above `after` that a consumer holds.
#[derive(Clone, PartialEq)]
pub(super) struct ReadOwn {
    /// The position of the group.
    pub group: u64,
    pub consumer: Bytes,
    pub after: StreamId,
    pub count: u64,
    pub allowance: Allowance,
    pub found: Pages<Delivery>,
}

impl Resumable for ReadOwn {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        let wanted = self.count.min(bulk::step_entries(store, handle, ENTRIES));
        let page = StreamParts { store, handle }.with_group(self.group, |group| {
            group.read_own_within(&self.consumer, self.after, wanted, &mut self.allowance)
        })?;
        self.count -= page.len() as u64;
        self.after = page.last().map_or(self.after, |last| last.id);
        let is_done = self.count == 0 || (page.len() as u64) < wanted;
        self.found.push(page);
        Ok(is_done)
    }
}

/// Lists up to `count` of the pending entries at `positions` of a part.
#[derive(Clone, PartialEq)]
pub(super) struct ListPending {
    /// The position of the group.
    pub group: u64,
    pub part: u8,
    pub positions: Range<u64>,
    pub idle_ms_min: u64,
    pub count: u64,
    pub allowance: Allowance,
    pub found: Pages<PendingEntry>,
}

impl Resumable for ListPending {
    fn step(&mut self, store: &mut Store, handle: Handle) -> Result<bool> {
        StreamParts { store, handle }.with_group(self.group, |group| group.list_pending(self))?;
        Ok(self.count == 0 || self.positions.is_empty())
    }

    fn edits(&self) -> bool {
        false
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct AutoClaim {
    pub name: Name,
    /// The position of the group.
    pub group: u64,
    pub consumer: Bytes,
    pub start: StreamId,
    pub bounds: ClaimBounds,
    pub terms: Takeover,
}

impl Task for AutoClaim {
    type Outcome = AutoClaimed;

    fn keys(&self) -> Vec<Held> {
        vec![Held::Key(self.name.clone())]
    }

    async fn run(&self, steps: &mut Steps<'_>) -> Result<AutoClaimed> {
        let (claimed, deleted, mut left) = (Vec::new(), Vec::new(), self.bounds.clone());
        let mut all = AutoClaimed { claimed, deleted, next: Some(self.start) };
        while let Some(start) = all.next.filter(|_| !left.is_used_up()) {
            let step = |store: &mut Store, handle| {
                let (mut left, looks) = (left.clone(), bulk::step_entries(store, handle, ENTRIES));
                let batch = StreamParts { store, handle }.with_group(self.group, |group| {
                    group.claim_within(&self.consumer, start, &mut left, looks, self.terms)
                })?;
                Ok((batch, left))
            };
            let batch;
            (batch, left) = steps.edit(&self.name, step).await?;
            all.claimed.extend(batch.claimed);
            all.deleted.extend(batch.deleted);
            all.next = batch.next;
        }
        Ok(all)
    }
}
