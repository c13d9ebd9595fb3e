//! The log as openraft knows it.
//!
//! The engine's is ahead of this at both ends: the leader makes entries before it proposes them, and a
//! checkpoint purges them before openraft is told.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use forebay_engine::replication::{LogId, Outline};

use super::types::{Entry, Membership, Payload, membership, raft_id};
use crate::error::Result;

#[derive(Default)]
pub(super) struct Accepted {
    purged: Option<LogId>,
    last: Option<LogId>,
    /// The terms, by the index at which each begins.
    terms: BTreeMap<u64, u64>,
    memberships: BTreeMap<u64, Membership>,
}

impl Accepted {
    pub fn of(outline: &Outline) -> Result<Self> {
        let notes = outline.notes().iter().map(|(id, note)| Ok((id.index, membership(note)?)));
        Ok(Self {
            purged: Some(outline.purged()),
            last: Some(outline.last()),
            terms: outline.landmarks().map(|id| (id.index, id.term)).collect(),
            memberships: notes.collect::<Result<_>>()?,
        })
    }

    pub fn purged(&self) -> Option<LogId> {
        self.purged
    }

    pub fn last(&self) -> Option<LogId> {
        self.last
    }

    pub fn push(&mut self, id: LogId, membership: Option<Membership>) {
        if self.last.replace(id).is_none_or(|last| last.term != id.term) {
            self.terms.insert(id.index, id.term);
        }
        self.memberships.extend(membership.map(|membership| (id.index, membership)));
    }

    pub fn truncate_after(&mut self, last: LogId) {
        self.last = Some(last);
        self.terms.split_off(&(last.index + 1));
        self.memberships.split_off(&(last.index + 1));
    }

    /// After a snapshot it may be beyond the last entry.
    pub fn purge(&mut self, id: LogId) {
        (self.purged, self.last) = (Some(id), self.last.max(Some(id)));
        self.terms = self.terms.split_off(&id.index);
        self.terms.insert(id.index, id.term);
        self.memberships = self.memberships.split_off(&(id.index + 1));
    }

    /// The entries in a range that the log has, without their contents.
    pub fn entries(&self, range: impl RangeBounds<u64>) -> Vec<Entry> {
        let next = |id: Option<LogId>| id.map_or(0, |id| id.index + 1);
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start + 1,
            Bound::Unbounded => 0,
        };
        let indexes =
            (start.max(next(self.purged))..next(self.last)).take_while(|it| range.contains(it));
        let entry = |index| {
            let (_, &term) = self.terms.range(..=index).next_back()?;
            let payload = Payload { data: None, membership: self.memberships.get(&index).cloned() };
            Some(Entry { log_id: raft_id(LogId { term, index }), payload })
        };
        indexes.filter_map(entry).collect()
    }
}
