//! The types that openraft is given, and how they stand to the engine's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use forebay_engine::replication as engine;
use openraft::entry::RaftPayload;
use openraft::vote::leader_id_std::{CommittedLeaderId, LeaderId};
use openraft::{BasicNode, TokioRuntime};
use openraft_rt::deterministic_rng::DeterministicRng;

use super::state_machine::StateMachine;
use crate::error::{Error, Result};
use crate::roster::Roster;

/// Its election timeouts follow from a seed, so that a simulation can be repeated.
type Runtime = DeterministicRng<TokioRuntime>;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Data,
        R = (),
        LeaderId = LeaderId<u64, u64>,
        Payload = Payload,
        AsyncRuntime = Runtime,
);

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;
pub(crate) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(crate) type Vote = openraft::Vote<LeaderId<u64, u64>>;
pub(crate) type Entry = openraft::Entry<CommittedLeaderId<u64>, Payload>;
pub(crate) type Membership = openraft::Membership<u64, BasicNode>;

/// Runs a future that may have openraft start a task.
pub(crate) fn seeded<F: Future>(seed: u64, future: F) -> impl Future<Output = F::Output> {
    Runtime::scope(seed, future)
}

/// An entry on its way into the log.
#[derive(Debug)]
pub(crate) enum Data {
    /// The leader's engine has made it, and has given it this name.
    Own(engine::LogId),
    /// It has come from the leader.
    Received(engine::Entry),
}

/// It has no data if it is a new leader's first entry, or has been read back.
#[derive(Debug, Default)]
pub(crate) struct Payload {
    pub data: Option<Data>,
    pub membership: Option<Membership>,
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl RaftPayload for Payload {
    type D = Data;
    type Membership = Membership;

    fn blank() -> Self {
        Self::default()
    }

    fn with_normal(self, data: Data) -> Self {
        Self { data: Some(data), ..self }
    }

    fn with_membership(self, membership: Membership) -> Self {
        Self { membership: Some(membership), ..self }
    }

    fn get_membership(&self) -> Option<Membership> {
        self.membership.clone()
    }
}

pub(crate) fn raft_id(id: engine::LogId) -> LogId {
    LogId::new(CommittedLeaderId::new(id.term), id.index)
}

pub(crate) fn engine_id(id: LogId) -> engine::LogId {
    engine::LogId { term: id.leader_id.term, index: id.index }
}

pub(crate) fn raft_vote(vote: engine::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, voted_for: vote.node }, committed: vote.has_won }
}

pub(crate) fn engine_vote(vote: Vote) -> engine::Vote {
    let LeaderId { term, voted_for } = vote.leader_id;
    engine::Vote { term, node: voted_for, has_won: vote.committed }
}

/// The membership in an entry's note.
pub(crate) fn membership(note: &[u8]) -> Result<Membership> {
    let roster = Roster::decode(note)?;
    let voters = BTreeSet::from_iter(roster.voters().map(|(id, _)| id));
    let nodes =
        BTreeMap::from_iter(roster.seats().map(|(id, it)| (id, BasicNode::new(&it.address))));
    let has_voters = !voters.is_empty();
    let membership = Membership::new(vec![voters], nodes).ok().filter(|_| has_voters);
    membership.ok_or_else(|| Error::malformed("list of members"))
}

/// A leader's entry as openraft takes it.
pub(crate) fn received(entry: engine::Entry) -> Result<Entry> {
    let membership = entry.note().map(|note| membership(note)).transpose()?;
    let log_id = raft_id(entry.id());
    Ok(Entry { log_id, payload: Payload { data: Some(Data::Received(entry)), membership } })
}
