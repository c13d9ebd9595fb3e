//! Fits the engine to openraft.
//!
//! openraft is told only the names of entries, and the memberships in them. Their contents go from the
//! leader's journal to the connection, and from there to the follower's journal. So its memory does
//! not depend on their size.

mod accepted;
mod network;
mod state_machine;
mod storage;
mod types;

use std::sync::Arc;

use openraft::{Config, SnapshotPolicy};

pub(crate) use state_machine::{SnapshotData, snapshot_meta};
pub(crate) use storage::Storage;
pub(crate) use types::*;

use self::network::Network;
use self::state_machine::StateMachine;
use self::storage::LogStore;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::tuning;

/// Starts openraft on a node that is in a group.
pub(crate) async fn start(node: &Arc<Node>) -> Result<Raft> {
    let config = Config {
        cluster_name: "forebay".into(),
        heartbeat_interval: tuning::HEARTBEAT.as_millis() as u64,
        election_timeout_min: tuning::ELECTION_MS.start,
        election_timeout_max: tuning::ELECTION_MS.end,
        // A node that comes back from a partition must not unseat a working leader.
        enable_pre_vote: Some(true),
        quorum_loss_probe_interval: Some(tuning::SILENCE_MS),
        backoff: Some(tuning::BACKOFF.into()),
        // The engine's checkpoints are the snapshots, and it decides what is purged.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: tuning::INSTALL_TIMEOUT.as_millis() as u64,
        // Damage to a follower's last write passes for a torn one. That must not stop its leader.
        allow_log_reversion: Some(true),
        api_channel_size: Some(tuning::QUEUE_SLOTS),
        notification_channel_size: Some(tuning::QUEUE_SLOTS),
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(Error::stopped)?);
    node.storage.load()?;
    let (log, machine) = (LogStore(node.storage.clone()), StateMachine::new(node.storage.clone())?);
    Raft::new(node.id, config, Network(Arc::downgrade(node)), log, machine)
        .await
        .map_err(Error::stopped)
}
