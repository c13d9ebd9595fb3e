//! Says where the leader is, and how the members are.

use std::convert::Infallible;

use forebay_engine::replication::Room;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;

use super::membership::objection;
use crate::error::Error;
use crate::node::Node;
use crate::peer;
use crate::raft::Raft;
use crate::status::{Leadership, MemberStatus, Role, Status, Trouble};
use crate::tuning::CONTACT_MAX;

/// Brings [`Node::leadership`] up to date. The clock here only spares clients a wait: whether a reply
/// may leave never depends on it.
pub(super) fn publish(node: &Node, raft: &Raft) {
    // A leader in a minority still sends heartbeats to the others in it.
    let lapsed_terms =
        Vec::from_iter(node.peers.lock().values().filter_map(|it| it.current().ok()?.lapsed_term));
    let is_held_up = is_held_up(node);
    node.leadership.send_if_modified(|known| {
        let metrics = raft.metrics().borrow_watched().clone();
        let term = metrics.current_term;
        let is_news = |&(elected_term, id): &(u64, u64)| {
            let is_known = elected_term < term || elected_term == term && metrics.vote.committed;
            id != node.id && !is_known
        };
        let successor = node.storage.elected.borrow().filter(is_news).and_then(|(term, id)| {
            Some(Leadership::There { term, address: node.roster().address_of(id)?.into() })
        });
        let leadership = match (metrics.current_leader, &*node.service.lock()) {
            _ if successor.is_some() => successor,
            (Some(id), Some(service)) if id == node.id && service.first.term == term => {
                let is_alone = metrics.membership_config.voter_ids().eq([id]);
                let is_backed = is_alone
                    || metrics.last_quorum_acked.is_some_and(|at| at.elapsed() < CONTACT_MAX);
                (is_backed && !is_held_up)
                    .then(|| Leadership::Here { term, engine: service.engine.clone() })
            }
            (Some(id), _) if id != node.id && !lapsed_terms.contains(&term) => {
                let is_heard =
                    metrics.last_leader_contact.is_some_and(|at| at.elapsed() < CONTACT_MAX);
                let leader = metrics.membership_config.get_node(&id).filter(|_| is_heard);
                leader.map(|leader| Leadership::There { term, address: leader.addr.clone() })
            }
            _ => None,
        };
        let leadership = leadership.unwrap_or_default();
        std::mem::replace(known, leadership.clone()) != leadership
    });
}

/// Whether there is no majority without a voter that answers heartbeats but can sync nothing.
fn is_held_up(node: &Node) -> bool {
    let (roster, peers) = (node.roster(), node.peers.lock());
    let others = roster.voters().filter_map(|(_, seat)| peers.get(&seat.address));
    let reports = others.filter(|peer| peer.is_present()).filter_map(|peer| peer.report());
    let (unable, able): (Vec<_>, Vec<_>) =
        reports.partition(|report| report.trouble.is_some_and(Trouble::holds_up_log));
    !unable.is_empty() && 2 * (1 + able.len()) <= roster.voters().count()
}

/// Publishes each new leader at once, whatever else the node is waiting for.
pub(super) async fn publish_elections(node: &Node, raft: &Raft) -> Infallible {
    let mut elected = node.storage.elected.subscribe();
    loop {
        elected.changed().await.expect("the node has the sender");
        publish(node, raft);
    }
}

/// Why openraft has stopped.
pub(super) fn stop_cause(raft: &Raft) -> Error {
    let state = raft.metrics().borrow_watched().running_state.clone();
    state.err().map_or_else(|| Error::stopped("it was shut down"), Error::stopped)
}

pub(crate) fn count_synced(raft: &Raft, index: u64) -> usize {
    let metrics = raft.data_metrics();
    let metrics = metrics.borrow_watched();
    let others = metrics.replication.iter().flatten().filter(|(id, _)| *id != raft.node_id());
    others.filter(|(_, matched)| matched.is_some_and(|id| id.index >= index)).count()
}

pub(crate) async fn wait_for_synced(raft: &Raft, index: u64, wanted: usize) {
    let mut metrics = raft.data_metrics();
    while count_synced(raft, index) < wanted {
        if metrics.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

pub(crate) fn status(node: &Node) -> Status {
    let (identity, roster, own) = (node.replica().identity(), node.roster(), peer::report(node));
    let leader = match &*node.leadership.borrow() {
        Leadership::Unknown => None,
        Leadership::Here { .. } => Some(own.address.clone()),
        Leadership::There { address, .. } => Some(address.clone()),
    };
    let mut seats = Vec::from_iter(roster.seats().map(|(id, seat)| {
        let role = if seat.is_voter { Role::Follower } else { Role::Learner };
        (&seat.address, Some(id), role)
    }));
    if seats.is_empty() {
        seats.extend(node.settings.members.iter().map(|address| (address, None, Role::Joining)));
    }
    seats.sort_by_key(|&(address, id, _)| (address, id));
    let peers = node.peers.lock();
    let members = seats.into_iter().map(|(address, id, role)| {
        let peer = peers.get(address);
        let (report, current) = match *address == own.address {
            true => (Some(&own), Ok(&own)),
            false => (
                peer.and_then(|it| it.report()),
                peer.map_or(Err("it has not answered yet"), |it| it.current()),
            ),
        };
        let is_it = |report: &&peer::Report| id.is_none_or(|id| id == report.node);
        let problem = match current {
            Err(failure) => Some(failure.into()),
            Ok(report) => objection(node, address, report)
                .or_else(|| (!is_it(&report)).then(|| "it has been wiped".into()))
                .or_else(|| report.trouble.map(|it| it.to_string())),
        };
        let report = report.filter(is_it);
        let log = report.and_then(|report| report.log);
        let own_lag = log.map(|log| log.committed.saturating_sub(log.applied));
        MemberStatus {
            address: address.clone(),
            node: id.or(report.map(|report| report.node)),
            role: if leader.as_ref() == Some(address) && report.is_some() {
                Role::Leader
            } else {
                role
            },
            problem,
            contact: report.map(|report| report.contact.clone()),
            synced: log.map(|log| log.synced),
            synced_term: log.map(|log| log.synced_term),
            lag: log.and(peer.map_or(own_lag, |peer| peer.lag())),
            room: log.map(|it| Room {
                capacity_bytes: it.capacity_bytes,
                free_bytes: it.free_bytes,
                memory_bytes: it.memory_bytes,
            }),
        }
    });
    let members = Vec::from_iter(members);
    let is_own =
        |it: &&MemberStatus| it.node == Some(node.id) && own.trouble != Some(Trouble::Removed);
    let role = members.iter().find(is_own).map_or(Role::Joining, |it| it.role);
    let (term, committed) = (identity.vote.map_or(0, |vote| vote.term), node.committed());
    Status { node: node.id, group: identity.group, role, term, leader, committed, members }
}
