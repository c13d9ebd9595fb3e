//! What a node does of its own accord.

mod fitness;
mod formation;
mod leader;
mod membership;
mod peers;
mod status;

use std::convert::Infallible;
use std::sync::Arc;

use forebay_engine::replication::{LogId, Retention};
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

pub(crate) use leader::{Service, hand_over};
pub(crate) use membership::{add, remove};
pub(crate) use peers::Peers;
pub(crate) use status::{count_synced, status, wait_for_synced};

use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, Raft};
use crate::status::Trouble;
use crate::tuning::TICK;

pub(crate) async fn run(node: &Arc<Node>) -> Result<Infallible> {
    fitness::check_address(node)?;
    let as_member = async {
        formation::wait_for_group(node).await?;
        loop {
            let raft = raft::start(node).await?;
            node.raft.send_replace(Some(raft.clone()));
            let entry = take_part(node, &raft).await?;
            drop_store(node, raft, entry).await?;
        }
    };
    let ended = tokio::select! {
        biased;
        error = node.replica().failed() => Err(error.into()),
        never = peers::watch(node) => Ok(never),
        never = fitness::watch(node) => Ok(never),
        ended = as_member => ended,
    };
    node.leadership.send_replace(Default::default());
    ended
}

/// Returns the entry of a snapshot that needs the store's room.
async fn take_part(node: &Node, raft: &Raft) -> Result<LogId> {
    let mut superseded_by = node.superseded_by.subscribe();
    let superseded = async { *superseded_by.wait_for(Option::is_some).await.ok()? };
    tokio::select! {
        biased;
        never = node.storage.report_syncs() => match never {},
        never = status::publish_elections(node, raft) => match never {},
        Err(error) = leader::follow_elections(node, raft) => Err(error),
        never = fitness::yield_if_troubled(node, raft) => match never {},
        never = fitness::yield_if_stuck(node, raft) => match never {},
        Err(error) = housekeeping(node, raft) => Err(error),
        Some(entry) = superseded => Ok(entry),
    }
}

/// openraft cannot forget a log, so it is stopped first, to be started again without one.
async fn drop_store(node: &Node, raft: Raft, entry: LogId) -> Result<()> {
    tracing::warn!("dropping this node's outdated store, since a snapshot does not fit beside it");
    // Whoever holds this may need openraft to finish.
    let _receiving = node.receiving.lock().await;
    node.raft.send_replace(None);
    *node.service.lock() = None;
    node.leadership.send_replace(Default::default());
    raft.shutdown().await.map_err(Error::stopped)?;
    node.superseded_by.send_replace(None);
    node.storage.discard(entry).await
}

async fn housekeeping(node: &Node, raft: &Raft) -> Result<Infallible> {
    loop {
        raft.metrics().borrow_watched().running_state.clone().map_err(Error::stopped)?;
        status::publish(node, raft);
        inform_engine(node);
        report_purge(node, raft).await?;
        sleep(TICK).await;
    }
}

/// Tells the engine what the others need of its log, and what their disks can take. Followers do so
/// too, since any of them may have to lead.
fn inform_engine(node: &Node) {
    let (roster, peers) = (node.roster(), node.peers.lock());
    let (mut retention, mut capacity_bytes) =
        (Retention { present: u64::MAX, all: u64::MAX }, None);
    for (id, seat) in roster.seats().filter(|&(id, _)| id != node.id) {
        let peer = peers.get(&seat.address);
        let report = peer.and_then(|peer| peer.report());
        if report.is_some_and(|report| report.node != id) {
            // It has been wiped, and will never need anything again.
            continue;
        }
        let log = report.and_then(|report| report.log);
        let needed = log.map_or(0, |log| log.committed.min(log.synced));
        retention.all = retention.all.min(needed);
        // One whose disk is stuck would have the log kept until all disks are full.
        let is_stuck = report.and_then(|report| report.trouble).is_some_and(Trouble::holds_up_log);
        if peer.is_some_and(|peer| peer.is_present()) {
            retention.present = retention.present.min(if is_stuck { u64::MAX } else { needed });
            let capacity = log.filter(|_| seat.is_voter).map(|log| log.capacity_bytes);
            capacity_bytes = capacity_bytes.into_iter().chain(capacity).min();
        }
    }
    node.replica().retain(retention);
    node.replica().limit_capacity(capacity_bytes);
}

/// Tells openraft of the engine's checkpoints and of what they have purged, so that it sends a
/// snapshot to a node that needs any of that.
async fn report_purge(node: &Node, raft: &Raft) -> Result<()> {
    let Some(progress) = node.replica().progress() else {
        return Ok(());
    };
    let (snapshot, purged) = {
        let metrics = raft.data_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.snapshot.map(raft::engine_id), metrics.purged.map(raft::engine_id))
    };
    if snapshot.is_some_and(|id| id < progress.checkpoint) {
        raft.trigger().snapshot().await.map_err(Error::stopped)?;
    }
    if purged.is_some_and(|id| id < progress.purged) {
        raft.trigger().purge_log(progress.purged.index).await.map_err(Error::stopped)?;
    }
    Ok(())
}
