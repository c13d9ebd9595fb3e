//! What the tasks of one node share.

use std::sync::Arc;

use forebay_engine::replication::{LogId, Replica};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::duties::{Peers, Service};
use crate::error::Result;
use crate::group::Settings;
use crate::peer::Caller;
use crate::raft::{Raft, Storage};
use crate::roster::Roster;
use crate::status::{Leadership, Trouble};

pub(crate) struct Node {
    pub id: u64,
    pub settings: Settings,
    pub caller: Arc<Caller>,
    pub storage: Arc<Storage>,
    /// Set once the node is in a group, except while its store is dropped.
    pub raft: watch::Sender<Option<Raft>>,
    pub peers: Mutex<Peers>,
    /// The engine while this node leads and has not paused, whether or not it has a majority.
    pub service: Mutex<Option<Service>>,
    pub leadership: watch::Sender<Leadership>,
    pub trouble: Mutex<Option<Trouble>>,
    /// Held during a change of the members or of the leader.
    pub changing: tokio::sync::Mutex<()>,
    /// Held while a snapshot is received. It says whether one may have left files behind.
    pub receiving: tokio::sync::Mutex<bool>,
    /// Counts the snapshots that have begun to arrive.
    pub snapshots: watch::Sender<u64>,
    /// The entry of a snapshot that needs the store's room.
    pub superseded_by: watch::Sender<Option<LogId>>,
    /// When there last was no room for a snapshot, and no way to make it.
    pub lacked_room: Mutex<Option<Instant>>,
    #[cfg(test)]
    pub sabotage: crate::simulation::Sabotage,
}

impl Node {
    pub fn replica(&self) -> &Replica {
        &self.storage.replica
    }

    pub fn group(&self) -> Option<u64> {
        self.replica().identity().group
    }

    /// Waits until the node is in a group.
    pub async fn raft(&self) -> Raft {
        let mut changes = self.raft.subscribe();
        let raft = changes.wait_for(Option::is_some).await.ok().and_then(|raft| raft.clone());
        raft.expect("the node has the sender")
    }

    /// The latest roster in the log, committed or not. It is empty before the first snapshot.
    pub fn roster(&self) -> Roster {
        let note = self.replica().outline().and_then(|log| log.notes().last().cloned());
        note.and_then(|(_, note)| Roster::decode(&note).ok()).unwrap_or_default()
    }

    /// The index of the last entry that is known to be committed.
    pub fn committed(&self) -> u64 {
        self.replica().progress().map_or(0, |progress| progress.committed.index)
    }

    /// Runs one of the replica's methods that block.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Replica) -> forebay_engine::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.storage.blocking(work).await
    }
}
