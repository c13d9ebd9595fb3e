//! Changes who is in the group, one member at a time.
//!
//! A new node is a learner until it has caught up. A node that comes back wiped has a new ID, and is
//! added like any other. Its old self, which can never vote again, is removed before it gets a vote.
//! So once it has one, the group can lose as many members as it could before.

use std::convert::Infallible;

use tokio::time::{sleep, timeout};

use super::peers::{self, Peers};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::peer::Report;
use crate::roster::Roster;
use crate::tuning::{ADMIN_TIMEOUT, TICK};

/// Takes the steps that need no operator.
pub(super) async fn maintain(node: &Node) -> Infallible {
    loop {
        sleep(TICK).await;
        let _changing = node.changing.lock().await;
        let step = next_step(node, &node.roster(), &node.peers.lock());
        if let Some((roster, what)) = step {
            match change(node, roster).await {
                Ok(()) => tracing::info!("{what}"),
                Err(error) => tracing::debug!(%error, "cannot change the members yet"),
            }
        }
    }
}

fn next_step(node: &Node, roster: &Roster, peers: &Peers) -> Option<(Roster, String)> {
    roster.seats().find_map(|(id, seat)| {
        let address = &seat.address;
        if *address == node.settings.address {
            return (id != node.id)
                .then(|| (roster.without(id), format!("removed the old self of {address}")));
        }
        let peer = peers.get(address)?;
        let report =
            peer.current().ok().filter(|report| objection(node, address, report).is_none())?;
        let has_old_self = || roster.seats().any(|(old, it)| old != id && it.address == *address);
        let (changed, what) = match roster.0.get(&report.node) {
            None => {
                (roster.with(report.node, address, false), "added the wiped node as a learner:")
            }
            Some(own)
                if id == report.node
                    && !own.is_voter
                    && peer.has_caught_up()
                    && !has_old_self() =>
            {
                (roster.with(id, address, true), "gave a vote to")
            }
            Some(own) if id != report.node && own.address == *address => {
                (roster.without(id), "removed the old self of")
            }
            Some(_) => return None,
        };
        Some((changed, format!("{what} {address}")))
    })
}

/// Why the node that has answered at an address cannot be a member, if it cannot.
pub(super) fn objection(node: &Node, address: &str, report: &Report) -> Option<String> {
    if report.address != address {
        Some(format!("it calls itself {}", report.address))
    } else if report.group.zip(node.group()).is_some_and(|(its, own)| its != own) {
        Some("it is in another group".into())
    } else {
        (report.brings_data && node.group().is_some()).then(|| "it has data of its own".into())
    }
}

pub(crate) async fn add(node: &Node, address: &str) -> Result<()> {
    let _changing = node.changing.lock().await;
    let refused = |reason| Error::refused(format!("cannot add {address}: {reason}"));
    if node.roster().seats().any(|(_, seat)| seat.address == address) {
        return Err(refused("it is a member already".into()));
    }
    let report =
        peers::probe(node, address, &mut None).await.map_err(|it| refused(it.to_string()))?;
    let roster = node.roster();
    let elsewhere =
        || roster.address_of(report.node).map(|it| format!("it is a member already, as {it}"));
    objection(node, address, &report).or_else(elsewhere).map_or(Ok(()), |it| Err(refused(it)))?;
    change(node, roster.with(report.node, address, false)).await
}

pub(crate) async fn remove(node: &Node, address: &str) -> Result<()> {
    let _changing = node.changing.lock().await;
    let refused = |reason| Error::refused(format!("cannot remove {address}: {reason}"));
    if address == node.settings.address {
        return Err(refused("it is the leader, and must hand over first"));
    }
    let ids = Vec::from_iter(
        node.roster().seats().filter(|(_, it)| it.address == address).map(|it| it.0),
    );
    if ids.is_empty() {
        return Err(refused("it is not a member"));
    }
    for id in ids {
        let roster = node.roster().without(id);
        if !has_live_majority(node, &roster) {
            return Err(refused("too few of the other voters answer"));
        }
        change(node, roster).await?;
    }
    Ok(())
}

fn has_live_majority(node: &Node, roster: &Roster) -> bool {
    let peers = node.peers.lock();
    let answers = |id, address| {
        peers.get(address).and_then(|it| it.current().ok()).is_some_and(|it| it.node == id)
    };
    let live = roster.voters().filter(|&(id, seat)| id == node.id || answers(id, &seat.address));
    2 * live.count() > roster.voters().count()
}

/// Puts a roster in the log, and waits for its commit. The caller holds [`Node::changing`].
async fn change(node: &Node, roster: Roster) -> Result<()> {
    node.service.lock().as_ref().ok_or(Error::NotLeader)?;
    // Two changes under way at once could have majorities that do not meet.
    if node.replica().note_after(node.committed()).is_some() {
        return Err(Error::refused("an earlier change of the members is not committed yet"));
    }
    let id = node.blocking(move |replica| replica.add_note(roster.encode())).await?;
    let committed = async {
        let mut commits = node.raft().await.watch_commit_progress();
        _ = commits.wait_until_ge(&Some(crate::raft::raft_id(id))).await;
    };
    match timeout(ADMIN_TIMEOUT, committed).await {
        Ok(()) if node.replica().contains(id) => Ok(()),
        _ => Err(Error::refused(
            "the change has not been committed in time; it may still take effect",
        )),
    }
}
