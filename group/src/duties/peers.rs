//! Asks the other nodes how they are.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::membership::objection;
use crate::error::Result;
use crate::node::Node;
use crate::peer::{self, Link, Purpose, Report};
use crate::tuning::{CALL_TIMEOUT, PRESENCE, TICK};

/// What is known of the nodes, by address.
pub(crate) type Peers = BTreeMap<String, Peer>;

#[derive(Default)]
pub(crate) struct Peer {
    /// Its last answer, and when that came.
    answer: Option<(Report, Instant)>,
    /// Why the last probe failed, if it did.
    failure: Option<String>,
    /// What was committed here before that answer was asked for, and before the one before it.
    committed: [u64; 2],
}

impl Peer {
    /// The last that it has said, however long ago.
    pub fn report(&self) -> Option<&Report> {
        self.answer.as_ref().map(|(report, _)| report)
    }

    /// Its answer to the last probe.
    pub fn current(&self) -> Result<&Report, &str> {
        let failure = self.failure.as_deref();
        self.report()
            .filter(|_| failure.is_none())
            .ok_or(failure.unwrap_or("it has not answered yet"))
    }

    pub fn is_present(&self) -> bool {
        self.answer.as_ref().is_some_and(|(_, at)| at.elapsed() < PRESENCE)
    }

    /// The entries that were committed here and not applied there.
    pub fn lag(&self) -> Option<u64> {
        Some(self.committed[0].saturating_sub(self.report()?.log?.applied))
    }

    /// Whether it is less than a probe behind, which a node under load always is a little.
    pub fn has_caught_up(&self) -> bool {
        let log = self.current().ok().and_then(|report| report.log);
        log.is_some_and(|log| self.committed[1] > 0 && log.applied >= self.committed[1])
    }

    fn note(&mut self, node: &Node, address: &str, answer: Result<Report>, committed: u64) {
        let problem =
            |it: &Report| objection(node, address, it).or(it.trouble.map(|it| it.to_string()));
        if let Some(cause) = answer.as_ref().ok().and_then(problem)
            && self.report().and_then(problem).as_ref() != Some(&cause)
        {
            tracing::warn!(peer = address, cause, "the peer is of no use to this group");
        }
        let failure = answer.as_ref().err().map(ToString::to_string);
        match (&self.failure, &failure) {
            (Some(_), None) => tracing::info!(peer = address, "the peer answers"),
            (old, Some(cause)) if old.as_ref() != Some(cause) => {
                tracing::warn!(peer = address, cause, "cannot reach the peer");
            }
            _ => {}
        }
        self.failure = failure;
        if let Ok(report) = answer {
            self.answer = Some((report, Instant::now()));
            self.committed = [committed, self.committed[0]];
        }
    }
}

/// Probes the members, or those of the settings while the node has no log.
pub(super) async fn watch(node: &Node) -> Infallible {
    let mut links = BTreeMap::<String, Option<Link>>::new();
    loop {
        let mut addresses = BTreeSet::from_iter(node.roster().0.into_values().map(|it| it.address));
        if addresses.is_empty() {
            addresses.extend(node.settings.members.iter().cloned());
        }
        addresses.remove(&node.settings.address);
        node.peers.lock().retain(|address, _| addresses.contains(address));
        links =
            addresses.into_iter().map(|it| links.remove_entry(&it).unwrap_or((it, None))).collect();
        join_all(links.iter_mut().map(|(address, link)| async {
            let committed = node.committed();
            let answer = probe(node, address, link).await;
            node.peers
                .lock()
                .entry(address.clone())
                .or_default()
                .note(node, address, answer, committed);
        }))
        .await;
        let answers = |address: &&String| node.peers.lock()[*address].current().is_ok();
        let live = Vec::from_iter(links.keys().filter(answers).cloned());
        *node.caller.suppliers.lock() =
            if live.is_empty() { links.keys().cloned().collect() } else { live };
        sleep(TICK).await;
    }
}

/// Asks over `kept` if that is open, and leaves it open after an answer.
pub(super) async fn probe(node: &Node, address: &str, kept: &mut Option<Link>) -> Result<Report> {
    let mut link = match kept.take() {
        Some(link) => link,
        None => Link::new(peer::open(node, address, None, Purpose::Probe).await?),
    };
    let asking = async {
        link.writer.send(&()).await?;
        link.reader.receive().await
    };
    let report = timeout(CALL_TIMEOUT, asking).await??;
    *kept = Some(link);
    Ok(report)
}
