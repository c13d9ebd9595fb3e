//! Serves the connections that other nodes make.

use std::sync::Arc;

use tokio::time::timeout;

use super::message::{Ballot, LogReport, Opening, Purpose, Report, Verdict};
use super::{Connection, Link, copies, entries, frame, snapshot};
use crate::error::{Error, Result};
use crate::group::Forwarded;
use crate::node::Node;
use crate::status::Leadership;
use crate::tuning::{CALL_TIMEOUT, PRESENCE};

pub(crate) async fn serve(
    node: &Arc<Node>,
    mut connection: Connection,
) -> Result<Option<Forwarded>> {
    let opening = async {
        node.caller.secret.prove_as_called(&mut connection).await?;
        frame::receive::<Opening>(&mut connection).await
    };
    let opening = timeout(CALL_TIMEOUT, opening).await??;
    let admitted = admit(node, &opening).await;
    let verdict: Verdict = admitted.as_ref().map(drop).map_err(Error::to_string);
    frame::send(&mut connection, &verdict).await?;
    admitted?;
    match opening.purpose {
        Purpose::Forward { origin } => return Ok(Some(Forwarded { connection, origin })),
        Purpose::Probe => answer_probes(node, Link::new(connection)).await?,
        Purpose::Append => entries::receive_entries(node, Link::new(connection)).await?,
        Purpose::Snapshot => snapshot::receive_snapshot(node, Link::new(connection)).await?,
        Purpose::Copy(request) => copies::supply(node, Link::new(connection), request).await?,
        Purpose::Vote { request, is_trial } => {
            let (raft, request) = (node.raft().await, request.into());
            node.check_candidate(&request)?;
            let response =
                if is_trial { raft.pre_vote(request).await } else { raft.vote(request).await };
            frame::send(&mut connection, &Ballot::from(response.map_err(Error::stopped)?)).await?;
        }
        Purpose::Transfer(request) => {
            let taken = node.raft().await.handle_transfer_leader(request.into()).await;
            let verdict: Verdict = taken.map_err(Error::stopped)?.map_err(|it| it.to_string());
            frame::send(&mut connection, &verdict).await?;
        }
    }
    Ok(None)
}

/// A node joins the first group that calls it by its ID, which that group can only have from a probe.
async fn admit(node: &Node, &Opening { group, to, ref purpose }: &Opening) -> Result<()> {
    let group = match purpose {
        Purpose::Probe => return Ok(()),
        _ => group.ok_or_else(|| Error::refused("the caller is in no group"))?,
    };
    if node.group().is_some_and(|own| own != group) {
        return Err(Error::refused(format!(
            "the directory of {} is of another group than the one that calls it; it can join that one only \
             with an empty directory",
            node.settings.address
        )));
    }
    if let Purpose::Copy(_) = purpose {
        return Ok(());
    }
    if let Purpose::Forward { .. } = purpose {
        // Followers hear of a new leader a moment before it can run transactions.
        let mut leadership = node.leadership.subscribe();
        let leads = leadership.wait_for(|it| matches!(it, Leadership::Here { .. }));
        return timeout(CALL_TIMEOUT / 2, leads).await.map(drop).map_err(|_| Error::NotLeader);
    }
    if to != Some(node.id) {
        return Err(Error::refused("the node at this address has been wiped, and is another now"));
    }
    if node.group().is_none() {
        node.blocking(move |replica| replica.join(group)).await?;
    }
    Ok(())
}

async fn answer_probes(node: &Node, mut link: Link) -> Result<()> {
    loop {
        timeout(PRESENCE, link.reader.receive::<()>()).await??;
        link.writer.send(&report(node)).await?;
    }
}

/// What this node says of itself.
pub(crate) fn report(node: &Node) -> Report {
    let (replica, settings) = (node.replica(), &node.settings);
    let log = replica.progress().zip(replica.room()).map(|(progress, room)| LogReport {
        synced: progress.synced.index,
        synced_term: progress.synced.term,
        committed: progress.committed.index,
        applied: progress.applied.index,
        capacity_bytes: room.capacity_bytes,
        free_bytes: room.free_bytes,
        memory_bytes: room.memory_bytes,
    });
    let mut members = settings.members.clone();
    members.sort();
    let is_lapsed = *node.leadership.borrow() == Leadership::Unknown;
    let led_term = node.service.lock().as_ref().map(|service| service.first.term);
    Report {
        node: node.id,
        group: node.group(),
        brings_data: replica.brings_data(),
        trouble: *node.trouble.lock(),
        roster: node.roster().0.into_keys().collect(),
        address: settings.address.clone(),
        members,
        contact: settings.contact.clone(),
        log,
        lapsed_term: led_term.filter(|_| is_lapsed),
    }
}
