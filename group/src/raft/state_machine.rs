//! openraft's state machine, which only keeps count.
//!
//! The engine hears of commits from the log store, and applies them on a thread of its own. Its
//! checkpoints are the snapshots, so building one takes no work.

use std::io;
use std::sync::Arc;

use forebay_engine::replication::{LogId, Outline, Received};
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot, StoredMembership};

use super::Storage;
use super::types::{self, Types, engine_id, membership, raft_id};
use crate::error::{Error, Result};

type Meta = SnapshotMetaOf<Types>;

/// The files of a snapshot that has been received. There are none for this node's own, whose files
/// are read only once a peer is ready for them, or for one whose entry the log has.
pub(crate) type SnapshotData = Option<Received>;

pub(crate) struct StateMachine {
    storage: Arc<Storage>,
    applied: Meta,
    snapshot: Option<Meta>,
}

/// Describes the state of a log at one of its entries.
pub(crate) fn snapshot_meta(outline: &Outline, id: LogId) -> Result<Meta> {
    let note = outline.notes().iter().rfind(|(noted, _)| noted.index <= id.index);
    let (noted, note) = note.ok_or_else(|| Error::malformed("snapshot"))?;
    let last_membership = StoredMembership::new(Some(raft_id(*noted)), membership(note)?);
    Ok(Meta { last_log_id: Some(raft_id(id)), last_membership })
}

fn last_checkpoint(storage: &Storage) -> Result<Option<Meta>> {
    // In this order, since a later checkpoint may drop the note of an earlier one.
    let (outline, progress) = (storage.replica.outline(), storage.replica.progress());
    outline.zip(progress).map(|(outline, it)| snapshot_meta(&outline, it.checkpoint)).transpose()
}

impl StateMachine {
    pub(super) fn new(storage: Arc<Storage>) -> Result<Self> {
        let snapshot = last_checkpoint(&storage)?;
        Ok(Self { storage, applied: snapshot.clone().unwrap_or_default(), snapshot })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Built;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<types::LogId>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            if let Some(membership) = entry.payload.membership {
                self.applied.last_membership =
                    StoredMembership::new(Some(entry.log_id), membership);
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Built {
        // The engine can be a moment ahead, and openraft allows no snapshot beyond what it has applied.
        let newer = last_checkpoint(&self.storage).ok().flatten();
        let newer = newer.filter(|meta| meta.last_log_id <= self.applied.last_log_id);
        self.snapshot = newer.or(self.snapshot.take());
        Built(self.snapshot.clone().unwrap_or_default())
    }

    async fn install_snapshot(&mut self, meta: &Meta, files: SnapshotData) -> io::Result<()> {
        let id = meta.last_log_id.map(engine_id).unwrap_or_default();
        self.storage.install(id, files).await.map_err(io::Error::other)?;
        (self.applied, self.snapshot) = (meta.clone(), Some(meta.clone()));
        Ok(())
    }

    async fn get_current_snapshot(
        &mut self,
    ) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(self.snapshot.clone().map(|meta| Snapshot { meta, snapshot: None }))
    }
}

pub(crate) struct Built(Meta);

impl RaftSnapshotBuilder<Types> for Built {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: None })
    }
}
