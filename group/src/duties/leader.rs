//! Leads: proposes the engine's entries, checks reads, and hands over.

use std::convert::Infallible;

use forebay_engine::Engine;
use forebay_engine::replication::{LogId, Replica};
use futures_util::future::select_ok;
use openraft::async_runtime::WatchReceiver;
use openraft::entry::RaftPayload;
use openraft::raft::WriteOption;
use openraft::{Precondition, ReadPolicy, ServerState};
use tokio::time::{sleep, timeout};

use super::{membership, peers, status};
use crate::error::{Error, Result};
use crate::node::Node;
use crate::raft::{self, Data, Payload, Raft, engine_id, raft_id};
use crate::roster::Seat;
use crate::status::Leadership;
use crate::tuning::{ADMIN_TIMEOUT, HEARTBEAT, RETRY_PAUSE, SUCCESSOR_PAUSE};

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
                // The call returns only at the commit, but the next entries can be proposed before that.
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

pub(crate) async fn hand_over(node: &Node, address: Option<&str>) -> Result<()> {
    let _changing = node.changing.lock().await;
    node.service.lock().as_ref().ok_or(Error::NotLeader)?;
    if address == Some(&node.settings.address) {
        return Ok(());
    }
    let (raft, successor) = (node.raft().await, find_successor(node, address).await?);
    let Service { first, engine } = node.service.lock().take().ok_or(Error::NotLeader)?;
    status::publish(node, &raft);
    let settling = async {
        let last = node.blocking(Replica::pause).await?;
        let ticket = engine.lock_async().await.finish();
        engine.durable(ticket).await?;
        wait_for_match(&raft, successor, last).await
    };
    if !matches!(timeout(ADMIN_TIMEOUT, settling).await, Ok(Ok(()))) {
        if node.storage.resume(first).await {
            *node.service.lock() = Some(Service { first, engine });
            status::publish(node, &raft);
        }
        return Err(late());
    }
    raft.trigger().transfer_leader(successor).await.map_err(Error::stopped)?;
    // There is no way back: openraft has stopped its heartbeats, so some election will follow.
    let mut leadership = node.leadership.subscribe();
    let is_over = leadership.wait_for(|it| *it != Default::default());
    match timeout(ADMIN_TIMEOUT, is_over).await.map(|it| it.map(|it| it.clone())) {
        Ok(Ok(Leadership::There { address: new, .. })) if address.is_none_or(|it| it == new) => {
            Ok(())
        }
        Ok(_) => Err(Error::refused("the successor has not been elected")),
        Err(_) => {
            Err(Error::refused("this node has stepped down, but no other has been elected yet"))
        }
    }
}

/// Has a voter take over without waiting for this node's disk. For clients that is a failover.
pub(super) async fn abdicate(node: &Node, raft: &Raft, successor: u64) -> Result<()> {
    let _changing = node.changing.lock().await;
    node.service.lock().take().ok_or(Error::NotLeader)?;
    status::publish(node, raft);
    raft.trigger().transfer_leader(successor).await.map_err(Error::stopped)
}

/// The first voter, or the one at `address`, to say that it has applied all that is committed now.
/// Transactions go on meanwhile, so one that is down or far behind costs the clients nothing.
async fn find_successor(node: &Node, address: Option<&str>) -> Result<u64> {
    let (roster, committed) = (node.roster(), node.committed());
    let named = roster.voters().filter(|(_, seat)| address.is_none_or(|it| it == seat.address));
    let catch_up = async |(id, seat): (u64, &Seat)| {
        let (address, mut link) = (&seat.address, None);
        let refused = |reason| Error::refused(format!("{address} cannot take over: {reason}"));
        loop {
            let report = peers::probe(node, address, &mut link).await;
            let report = report.map_err(|error| refused(error.to_string()))?;
            if let Some(trouble) = report.trouble {
                return Err(refused(trouble.to_string()));
            }
            match report.log.filter(|_| report.node == id) {
                Some(log) if log.applied >= committed => return Ok(id),
                Some(_) => sleep(SUCCESSOR_PAUSE).await,
                None => return Err(refused("it has been wiped".into())),
            }
        }
    };
    let tries = Vec::from_iter(named.filter(|&(id, _)| id != node.id).map(catch_up).map(Box::pin));
    match address {
        _ if !tries.is_empty() => {
            timeout(ADMIN_TIMEOUT, select_ok(tries)).await.map_err(|_| late())?.map(|(id, _)| id)
        }
        Some(address) => Err(Error::refused(format!("{address} is not a voter of this group"))),
        None => Err(Error::refused("the group has no other voter")),
    }
}

fn late() -> Error {
    Error::refused("no other member has caught up in time")
}

/// Waits until a member has an entry.
async fn wait_for_match(raft: &Raft, member: u64, last: LogId) -> Result<()> {
    let mut metrics = raft.data_metrics();
    loop {
        let matched = metrics.borrow_watched().replication.clone().ok_or(Error::NotLeader)?;
        if matched.get(&member).copied().flatten() >= Some(raft_id(last)) {
            return Ok(());
        }
        metrics.changed().await.map_err(Error::stopped)?;
    }
}
