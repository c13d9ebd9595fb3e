//! Leads: proposes the engine's entries, checks reads, and hands over.

use std::convert::Infallible;

use forebay_engine::Engine;
use forebay_engine::replication::{LogId, Replica};
use openraft::async_runtime::WatchReceiver;
use openraft::entry::RaftPayload;
use openraft::raft::WriteOption;
use openraft::{Precondition, ReadPolicy, ServerState};
use tokio::time::{sleep, timeout};

use super::{membership, status};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, Data, Payload, Raft, engine_id, raft_id};
use crate::roster::Seat;
use crate::tuning::{ADMIN_TIMEOUT, HEARTBEAT, RETRY_PAUSE, TICK};

/// A leader's engine, with the entry that began its term.
#[derive(Clone)]
pub(crate) struct Service {
    pub first: LogId,
    pub engine: Engine,
}

/// Gives the engine the role that each election calls for.
pub(super) async fn follow_elections(node: &Node, raft: &Raft) -> Result<Infallible> {
    let mut metrics = raft.server_metrics();
    let led_term = || {
        let metrics = raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let leads = metrics.state == ServerState::Leader && metrics.current_leader == Some(node.id);
        leads.then_some(metrics.vote.leader_id.term)
    };
    loop {
        let term = led_term();
        status::publish(node, raft);
        node.storage.step_down_if_outvoted().await?;
        let Some(term) = term else {
            metrics.changed().await.map_err(|_| status::stop_cause(raft))?;
            continue;
        };
        let deposed = async {
            while led_term() == Some(term) {
                metrics.changed().await.map_err(|_| status::stop_cause(raft))?;
            }
            Ok::<_, Error>(())
        };
        let ended = tokio::select! {
            biased;
            deposed = deposed => deposed,
            Err(error) = lead(node, raft, term) => Err(error),
        };
        *node.service.lock() = None;
        match ended {
            // The log has had another leader's entries since the election, as openraft will soon say.
            Err(Error::Store(forebay_engine::Error::NotLeader)) => sleep(RETRY_PAUSE).await,
            ended => ended?,
        }
    }
}

async fn lead(node: &Node, raft: &Raft, term: u64) -> Result<Infallible> {
    // Only once an entry of its own term is committed does a leader know all that is.
    let replica = node.replica();
    let applied = || replica.progress().map(|it| it.applied).filter(|id| id.term == term);
    let first = replica.wait_for(applied).await;
    let engine = node.storage.lead(first).await?;
    tracing::info!(term, "leading the group");
    *node.service.lock() = Some(Service { first, engine });
    status::publish(node, raft);
    tokio::select! {
        biased;
        ended = propose(node, raft, first) => ended,
        never = check_reads(node, raft, term) => Ok(never),
        never = membership::maintain(node) => Ok(never),
    }
}

/// Has openraft accept the engine's entries, in order.
///
/// A leader that has not heard from a majority for a while refuses proposals, and then takes them
/// again in the same term. Each entry's changes rest on all before it, so none may be left out. That
/// is why there is one proposer, and each proposal names the entry that it must follow.
async fn propose(node: &Node, raft: &Raft, mut accepted: LogId) -> Result<Infallible> {
    let (replica, term) = (node.replica(), accepted.term);
    let own = |index| Data::Own(LogId { term, index });
    loop {
        let made =
            || replica.progress().map(|it| it.last).filter(|it| it.term == term && *it > accepted);
        let (mut last, next) = (replica.wait_for(made).await.index, accepted.index + 1);
        match replica.note_after(accepted.index) {
            Some((id, note)) if id.index == next => {
                last = next;
                let follows = Precondition::LastLogId { last_log_id: Some(raft_id(accepted)) };
                let change = raft.append_membership(
                    raft::membership(&note)?,
                    Payload::normal(own(next)),
                    [follows],
                );
                // It waits for the commit, which only the log's next entries need not.
                _ = timeout(HEARTBEAT, change).await;
            }
            note => {
                last = note.map_or(last, |(id, _)| last.min(id.index - 1));
                let option = WriteOption::expect_last_log_id(raft_id(accepted));
                #[cfg(test)]
                let option =
                    if node.sabotage.is_unchained() { WriteOption::default() } else { option };
                let writes = (next..=last).map(|index| (own(index), None));
                raft.write_many(writes).with_option(option).await.map_err(Error::stopped)?;
            }
        }
        #[cfg(test)]
        if node.sabotage.is_unchained() {
            accepted.index = last;
            continue;
        }
        // This is answered after the proposal has been taken or refused.
        let known = raft.with_raft_state(|state| state.log_ids.last().copied().map(engine_id));
        match known.await.map_err(Error::stopped)? {
            Some(id) if id == (LogId { term, index: last }) => accepted = id,
            _ => sleep(RETRY_PAUSE).await,
        }
    }
}

/// Has a majority confirm this leader whenever reads wait for that.
async fn check_reads(node: &Node, raft: &Raft, term: u64) -> Infallible {
    let replica = node.replica();
    loop {
        let check = replica.wait_for(|| replica.begin_read_check()).await;
        #[cfg(test)]
        if node.sabotage.skips_read_checks() {
            check.pass();
            continue;
        }
        match raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
            Ok(confirmed) if confirmed.read_log_id().log_id().leader_id.term == term => {
                check.pass()
            }
            _ => sleep(RETRY_PAUSE).await,
        }
    }
}

/// Hands over while this node has damage that cannot be mended, since another has the data whole.
pub(super) async fn yield_if_damaged(node: &Node) -> Infallible {
    loop {
        sleep(TICK).await;
        if node.service.lock().is_none() || !node.replica().is_damaged() {
            continue;
        }
        let is_sound = |(id, seat): &(u64, &Seat)| {
            let peers = node.peers.lock();
            let peer = peers.get(&seat.address).filter(|peer| peer.has_caught_up());
            peer.and_then(|it| it.report()).is_some_and(|it| it.node == *id && !it.is_damaged)
        };
        let roster = node.roster();
        let successor = roster.voters().find(is_sound);
        if let Some((_, Seat { address, .. })) = successor {
            tracing::warn!(to = address, "handing over, since this node's store is damaged");
            if let Err(error) = hand_over(node, Some(address)).await {
                tracing::warn!(%error, "cannot hand over");
            }
        }
    }
}

pub(crate) async fn hand_over(node: &Node, address: Option<&str>) -> Result<()> {
    let _changing = node.changing.lock().await;
    let Service { first, engine } = node.service.lock().clone().ok_or(Error::NotLeader)?;
    if address == Some(&node.settings.address) {
        return Ok(());
    }
    let raft = node.raft().await;
    let candidates = candidates(node, address)?;
    *node.service.lock() = None;
    status::publish(node, &raft);
    let settling = async {
        let last = node.blocking(Replica::pause).await?;
        let ticket = engine.lock_async().await.finish();
        engine.durable(ticket).await?;
        wait_for_any(&raft, &candidates, last).await
    };
    let successor = match timeout(ADMIN_TIMEOUT, settling).await {
        Ok(Ok(successor)) => successor,
        _ => {
            if node.storage.resume(first).await {
                *node.service.lock() = Some(Service { first, engine });
                status::publish(node, &raft);
            }
            return Err(Error::refused("no other member has caught up in time"));
        }
    };
    raft.trigger().transfer_leader(successor).await.map_err(Error::stopped)?;
    // There is no way back: openraft has stopped its heartbeats, so some election will follow.
    let mut leadership = node.leadership.subscribe();
    let is_over = leadership.wait_for(|it| *it != Default::default());
    match timeout(ADMIN_TIMEOUT, is_over).await.map(drop) {
        Ok(()) => Ok(()),
        Err(_) => {
            Err(Error::refused("this node has stepped down, but no other has been elected yet"))
        }
    }
}

/// The voters that could take over.
fn candidates(node: &Node, address: Option<&str>) -> Result<Vec<u64>> {
    let roster = node.roster();
    let named = roster.voters().filter(|(_, seat)| address.is_none_or(|it| it == seat.address));
    let ids = Vec::from_iter(named.map(|(id, _)| id).filter(|&id| id != node.id));
    match address {
        _ if !ids.is_empty() => Ok(ids),
        Some(address) => Err(Error::refused(format!("{address} is not a voter of this group"))),
        None => Err(Error::refused("the group has no other voter")),
    }
}

/// Waits until one of the candidates has an entry.
async fn wait_for_any(raft: &Raft, candidates: &[u64], last: LogId) -> Result<u64> {
    let mut metrics = raft.data_metrics();
    loop {
        let matched = metrics.borrow_watched().replication.clone().ok_or(Error::NotLeader)?;
        let has_it = |id: &u64| matched.get(id).copied().flatten() >= Some(raft_id(last));
        match candidates.iter().copied().find(has_it) {
            Some(id) => return Ok(id),
            None => metrics.changed().await.map_err(Error::stopped)?,
        }
    }
}
