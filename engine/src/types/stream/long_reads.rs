//! Deliveries and claims of very many entries, as a series of small ones.

use std::ops::Range;

use bytes::Bytes;

use super::claim::ClaimBounds;
use super::{AutoClaimed, StreamId, StreamParts, Takeover};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::txn::{Held, Name, Resumable, Steps, Store, Task};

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
                let (mut left, looks) = (left.clone(), store.step_len());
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
