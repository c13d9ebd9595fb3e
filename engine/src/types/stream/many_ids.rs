//! The commands that name entries, for when they name so many that they leave the lock.

use std::sync::Arc;

use bytes::Bytes;

use super::group::GroupParts;
use super::{
    DELIVERY_BYTES, Deletion, Delivery, References, Release, StreamId, StreamParts, Takeover,
};
use crate::error::Result;
use crate::keyspace::Handle;
use crate::txn::Store;
use crate::types::bulk::{self, Method};

/// What a group does with one ID.
pub(super) trait Verb: Clone + PartialEq + Send + Sync + 'static {
    type Outcome: Clone + Send + Sync + 'static;

    fn apply(&self, group: &mut GroupParts, id: StreamId) -> Result<Self::Outcome>;

    /// See [`Method::reply_bytes`].
    fn reply_bytes(_outcome: &Self::Outcome) -> Option<u64> {
        None
    }
}

/// A verb, and the position of its group.
#[derive(Clone, PartialEq)]
struct InGroup<V>(V, u64);

impl<V: Verb> Method for InGroup<V> {
    type Argument<'a> = StreamId;
    type Outcome = V::Outcome;

    fn apply(&self, store: &mut Store, handle: Handle, id: StreamId) -> Result<V::Outcome> {
        StreamParts { store, handle }.with_group(self.1, |group| self.0.apply(group, id))
    }

    fn reply_bytes(outcome: &V::Outcome) -> Option<u64> {
        V::reply_bytes(outcome)
    }
}

impl GroupParts<'_, '_> {
    /// Whether [`GroupParts::in_steps`] should have these.
    #[inline]
    pub(super) fn are_many(&self, ids: &impl Iterator<Item = StreamId>) -> bool {
        self.stream.store.should_leave(ids.size_hint().0 as u64)
    }

    /// The outcome of `verb` for each ID, from a task.
    pub(super) fn in_steps<V: Verb>(
        &mut self,
        verb: V,
        ids: impl Iterator<Item = StreamId>,
    ) -> Result<Arc<Vec<V::Outcome>>> {
        let method = InGroup(verb, self.position());
        let outcomes = bulk::in_steps(self.stream.store, self.stream.handle, method, ids)?;
        self.reload().map(|()| outcomes)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Acknowledge;

impl Verb for Acknowledge {
    type Outcome = bool;

    fn apply(&self, group: &mut GroupParts, id: StreamId) -> Result<bool> {
        group.remove_pending(id)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct AcknowledgeAndDelete(pub References);

impl Verb for AcknowledgeAndDelete {
    type Outcome = Deletion;

    fn apply(&self, group: &mut GroupParts, id: StreamId) -> Result<Deletion> {
        group.acknowledge_and_delete(id, self.0)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct GiveBack {
    pub release: Release,
    pub force: bool,
}

impl Verb for GiveBack {
    type Outcome = bool;

    fn apply(&self, group: &mut GroupParts, id: StreamId) -> Result<bool> {
        Ok(group.release([id], self.release, self.force)? > 0)
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct TakeOver {
    pub consumer: Bytes,
    pub terms: Takeover,
}

impl Verb for TakeOver {
    type Outcome = Option<Delivery>;

    fn apply(&self, group: &mut GroupParts, id: StreamId) -> Result<Self::Outcome> {
        Ok(group.claim(&self.consumer, [id], self.terms)?.pop())
    }

    fn reply_bytes(claimed: &Self::Outcome) -> Option<u64> {
        let fields = &claimed.as_ref()?.fields;
        Some(DELIVERY_BYTES + fields.as_ref().map_or(0, |fields| fields.0.len() as u64))
    }
}

/// Deletes an entry.
impl Method for References {
    type Argument<'a> = StreamId;
    type Outcome = Deletion;

    fn apply(&self, store: &mut Store, handle: Handle, id: StreamId) -> Result<Deletion> {
        StreamParts { store, handle }.delete(id, *self)
    }
}
