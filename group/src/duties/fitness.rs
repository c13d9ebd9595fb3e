//! Notices when this node is of no use to its group, says so, and gets out of the way if it leads.

use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use super::leader::{abdicate, hand_over};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::peer::Report;
use crate::raft::Raft;
use crate::roster::Seat;
use crate::status::Trouble;
use crate::tuning::{ADMIN_TIMEOUT, PRESENCE, TICK, timeout_for};

/// Fails if the log has this node at another address. Its directory may then be a copy, and two nodes
/// with one ID could both lead in one term.
pub(super) fn check_address(node: &Node) -> Result<()> {
    match node.roster().address_of(node.id).filter(|it| *it != node.settings.address) {
        Some(address) => Err(Error::refused(format!(
            "this directory belongs to the member at {address}; start this node with an empty one"
        ))),
        None => Ok(()),
    }
}

/// Keeps [`Node::trouble`] up to date.
pub(super) async fn watch(node: &Node) -> Infallible {
    let (mut synced, mut waited) = (None, Duration::ZERO);
    loop {
        let replica = node.replica();
        let progress = replica.progress().map(|it| it.synced);
        let writing_bytes = replica.writing_bytes();
        let is_able = std::mem::replace(&mut synced, progress) != progress || writing_bytes == 0;
        // Looks are counted, since the time for which the whole process was stopped is not the disk's.
        waited = if is_able { Duration::ZERO } else { waited + TICK };
        let troubles = [
            (Trouble::Removed, is_removed(node)),
            // Reclaiming usually makes room in a moment.
            (Trouble::Full, replica.lacks_space() && waited > PRESENCE),
            (Trouble::Full, node.lacked_room.lock().is_some_and(|at| at.elapsed() < PRESENCE)),
            (Trouble::Stalled, waited > timeout_for(PRESENCE, writing_bytes)),
            (Trouble::Damaged, replica.is_damaged()),
        ];
        let trouble = troubles.into_iter().find_map(|(trouble, has_it)| has_it.then_some(trouble));
        let known = std::mem::replace(&mut *node.trouble.lock(), trouble);
        if let Some(trouble) = trouble.filter(|_| known != trouble) {
            tracing::error!("this node is of no use to its group: {trouble}; {}", trouble.remedy());
        }
        sleep(TICK).await;
    }
}

/// No leader sends entries to a node that has been removed, so it learns of that from its probes.
fn is_removed(node: &Node) -> bool {
    let (group, last) = (node.group(), node.replica().progress().map(|it| it.last.index));
    let leaves_out = |report: &Report| {
        let is_as_far = report.log.zip(last).is_some_and(|(log, last)| log.committed >= last);
        report.group == group && is_as_far && !report.roster.contains(&node.id)
    };
    node.roster().0.contains_key(&node.id)
        && node.peers.lock().values().filter_map(|peer| peer.current().ok()).any(leaves_out)
}

/// The other voters that answer and have no trouble, and whether each has caught up.
fn sound_voters(node: &Node) -> Vec<(u64, String, bool)> {
    let (roster, peers) = (node.roster(), node.peers.lock());
    let sound = |(id, Seat { address, .. }): (u64, &Seat)| {
        let peer = peers.get(address)?;
        let Report { node, log, trouble, .. } = peer.current().ok()?;
        let is_sound = *node == id && log.is_some() && trouble.is_none();
        is_sound.then(|| (id, address.clone(), peer.has_caught_up()))
    };
    roster.voters().filter_map(sound).collect()
}

/// Hands over while this node leads and has trouble.
pub(super) async fn yield_if_troubled(node: &Node, raft: &Raft) -> Infallible {
    loop {
        sleep(TICK).await;
        let trouble = *node.trouble.lock();
        if node.service.lock().is_some()
            && let Some(trouble) = trouble
            && let Some((id, address, _)) = sound_voters(node).into_iter().find(|it| it.2)
        {
            tracing::warn!(to = address, "handing over to a member that has no trouble");
            let yielded = match trouble.holds_up_log() {
                true => abdicate(node, raft, id).await,
                false => hand_over(node, Some(&address)).await,
            };
            if let Err(error) = yielded {
                tracing::warn!(%error, "cannot hand over");
            }
        }
    }
}

/// Lets the others elect a leader if this node has won and yet cannot begin its term, for whatever
/// reason. Its heartbeats would keep them from that for ever.
pub(super) async fn yield_if_stuck(node: &Node, raft: &Raft) -> Infallible {
    let stuck_term = || {
        let metrics = raft.server_metrics().borrow_watched().clone();
        let (term, applied) = (metrics.vote.leader_id.term, node.replica().progress()?.applied);
        (metrics.current_leader == Some(node.id) && applied.term < term).then_some(term)
    };
    let take_part = |takes_part| {
        raft.runtime_config().heartbeat(takes_part);
        raft.runtime_config().elect(takes_part);
    };
    loop {
        let before = stuck_term();
        sleep(ADMIN_TIMEOUT).await;
        let can_do_without = 2 * sound_voters(node).len() > node.roster().voters().count();
        if before.is_some() && stuck_term() == before && can_do_without {
            tracing::warn!("standing back, since this node cannot begin to lead");
            take_part(false);
            sleep(ADMIN_TIMEOUT).await;
            take_part(true);
        }
    }
}
