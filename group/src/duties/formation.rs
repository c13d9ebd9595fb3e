//! Forms a group when its members first meet.
//!
//! That takes all of them, and none may be in a group already. So nodes that were wiped cannot start
//! a second group beside one that they fail to reach. Nor can one or two that still have the settings
//! from before their group grew, since so few form a group only if they have data. The *founder* makes
//! its store the log's first entry, which the others get as a snapshot. They join when it first calls them.

use std::collections::BTreeSet;

use tokio::time::sleep;

use crate::error::{Error, Result};
use crate::node::Node;
use crate::peer::{self, Report};
use crate::roster::{Roster, Seat};
use crate::tuning::RETRY_PAUSE;

/// Returns once the node is in a group. It fails if the node's data is in the way of that.
pub(super) async fn wait_for_group(node: &Node) -> Result<()> {
    let mut logged = String::new();
    while node.group().is_none() {
        let answers =
            Vec::from_iter(node.settings.members.iter().map(|it| (it.clone(), answer(node, it))));
        match plan(&peer::report(node), answers)? {
            Plan::Found(roster) => {
                let (group, note) = (node.id, roster.encode());
                node.blocking(move |replica| replica.found(group, note)).await?;
                tracing::info!(members = roster.0.len(), "formed a new group");
            }
            Plan::Wait(reason) => {
                if reason != logged {
                    tracing::info!("waiting to join the group: {reason}");
                    logged = reason;
                }
                sleep(RETRY_PAUSE).await;
            }
        }
    }
    Ok(())
}

fn answer(node: &Node, address: &str) -> Option<Report> {
    match address == node.settings.address {
        true => Some(peer::report(node)),
        false => node.peers.lock().get(address)?.current().ok().cloned(),
    }
}

/// No group of up to five can have lost so many and still go on.
const EMPTY_FOUNDERS_MIN: usize = 3;

enum Plan {
    Found(Roster),
    Wait(String),
}

fn plan(own: &Report, answers: Vec<(String, Option<Report>)>) -> Result<Plan> {
    let others =
        || answers.iter().filter_map(|(_, it)| it.as_ref()).filter(|it| it.node != own.node);
    if own.brings_data {
        let rival = others().find_map(|it| match it.group {
            Some(_) => {
                Some(format!("{} is in a group already, whose data would replace it", it.address))
            }
            None => it
                .brings_data
                .then(|| format!("so has {}; only one member may bring data", it.address)),
        });
        if let Some(rival) = rival {
            return Err(Error::refused(format!(
                "this node has data, but {rival}; start it with an empty directory to join"
            )));
        }
    }
    if let Some(member) = others().find(|it| it.group.is_some()) {
        return Ok(Plan::Wait(format!(
            "{} is in it, and the leader has yet to add this node",
            member.address
        )));
    }
    let mut reports = Vec::new();
    for (address, answer) in &answers {
        let reason = match answer {
            None => "does not answer".into(),
            Some(it) if it.address != *address => format!("calls itself {}", it.address),
            Some(it) if it.members != own.members => {
                format!("has other members: {}", it.members.join(","))
            }
            Some(report) => {
                reports.push(report);
                continue;
            }
        };
        return Ok(Plan::Wait(format!("{address} {reason}")));
    }
    if BTreeSet::from_iter(reports.iter().map(|it| it.node)).len() < reports.len() {
        return Err(Error::refused(
            "two members have the same ID, since one's directory is a copy of the other's",
        ));
    }
    if reports.len() < EMPTY_FOUNDERS_MIN && !reports.iter().any(|it| it.brings_data) {
        return Ok(Plan::Wait(
            "no leader has added this node, and a new group needs three members or one with data"
                .into(),
        ));
    }
    let founder = reports.iter().min_by_key(|it| (!it.brings_data, &it.address));
    if let Some(founder) = founder.filter(|it| it.node != own.node) {
        return Ok(Plan::Wait(format!("{} is to found it", founder.address)));
    }
    let seat = |it: &&Report| (it.node, Seat { address: it.address.clone(), is_voter: true });
    Ok(Plan::Found(Roster(reports.iter().map(seat).collect())))
}
