//! The messages between nodes. They are this crate's own types, so that the protocol stays as it is
//! when openraft's change.

use forebay_engine::replication as engine;
use openraft::raft::{AppendError, AppendResult, TransferLeaderRequest, VoteRequest, VoteResponse};
use serde::{Deserialize, Serialize};

use crate::raft::{self, Types, engine_id, engine_vote, raft_id, raft_vote};
use crate::status::Trouble;

/// A caller's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Opening {
    /// The caller's group, and the member that it takes this node for.
    pub group: Option<u64>,
    pub to: Option<u64>,
    pub purpose: Purpose,
}

/// The answer to that, with the reason for a refusal.
pub(super) type Verdict = Result<(), String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Each empty message is answered with a [`Report`]. Any node with the secret may ask.
    Probe,
    /// Each [`Append`] is answered with an [`Appended`], in order.
    Append,
    /// It is answered with a [`Ballot`]. A trial changes nothing.
    Vote {
        request: Candidacy,
        is_trial: bool,
    },
    /// It is answered with a [`Verdict`].
    Transfer(Transfer),
    Snapshot,
    /// The connection is a client's from then on.
    Forward {
        origin: String,
    },
    /// It is answered with the length of a record's copy, if the node has one. An empty message then
    /// asks for that.
    Copy(Vec<u8>),
}

/// What a node says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Report {
    pub node: u64,
    pub group: Option<u64>,
    pub brings_data: bool,
    pub trouble: Option<Trouble>,
    /// The IDs of the members, by its log.
    pub roster: Vec<u64>,
    /// Its settings, with the members sorted.
    pub address: String,
    pub members: Vec<String>,
    pub contact: String,
    pub log: Option<LogReport>,
    /// The term that it leads without being in touch with a majority, if it does.
    pub lapsed_term: Option<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LogReport {
    pub synced: u64,
    pub synced_term: u64,
    pub committed: u64,
    pub applied: u64,
    pub capacity_bytes: u64,
    pub free_bytes: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct LogId(u64, u64);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Vote(u64, u64, bool);

/// It carries the entries that follow `previous`.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Appended {
    UpTo(Option<LogId>),
    /// The follower lacks that entry. The others are samples of its log.
    Conflict(LogId, Vec<LogId>),
    Outvoted(Vote),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Candidacy {
    vote: Vote,
    last: Option<LogId>,
    /// The leader that has asked the candidate to take over.
    successor_of: Option<Vote>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ballot {
    vote: Vote,
    is_granted: bool,
    last: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Transfer {
    leader: Vote,
    successor: u64,
    last: Option<LogId>,
}

impl From<raft::LogId> for LogId {
    fn from(id: raft::LogId) -> Self {
        let engine::LogId { term, index } = engine_id(id);
        Self(term, index)
    }
}

impl From<LogId> for raft::LogId {
    fn from(LogId(term, index): LogId) -> Self {
        raft_id(engine::LogId { term, index })
    }
}

impl From<raft::Vote> for Vote {
    fn from(vote: raft::Vote) -> Self {
        let engine::Vote { term, node, has_won } = engine_vote(vote);
        Self(term, node, has_won)
    }
}

impl From<Vote> for raft::Vote {
    fn from(Vote(term, node, has_won): Vote) -> Self {
        raft_vote(engine::Vote { term, node, has_won })
    }
}

impl From<AppendResult<Types>> for Appended {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::UpTo(last.map(Into::into)),
            Err(AppendError::Conflict { log_id, hint }) => {
                let samples = hint.into_iter().flat_map(|hint| hint.log_ids);
                Self::Conflict(log_id.into(), samples.map(Into::into).collect())
            }
            Err(AppendError::HigherVote(vote)) => Self::Outvoted(vote.into()),
        }
    }
}

impl From<Appended> for AppendResult<Types> {
    fn from(appended: Appended) -> Self {
        match appended {
            Appended::UpTo(last) => Ok(last.map(Into::into)),
            Appended::Conflict(id, samples) => {
                let hint = openraft::raft::ConflictHint::new(
                    samples.into_iter().map(Into::into).collect(),
                );
                Err(AppendError::Conflict { log_id: id.into(), hint: Some(hint) })
            }
            Appended::Outvoted(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

impl From<VoteRequest<Types>> for Candidacy {
    fn from(request: VoteRequest<Types>) -> Self {
        let successor_of = request.leadership_transfer_from.map(Into::into);
        Self { vote: request.vote.into(), last: request.last_log_id.map(Into::into), successor_of }
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(Candidacy { vote, last, successor_of }: Candidacy) -> Self {
        let leadership_transfer_from = successor_of.map(Into::into);
        Self { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer_from }
    }
}

impl From<VoteResponse<Types>> for Ballot {
    fn from(response: VoteResponse<Types>) -> Self {
        let last = response.last_log_id.map(Into::into);
        Self { vote: response.vote.into(), is_granted: response.vote_granted, last }
    }
}

impl From<Ballot> for VoteResponse<Types> {
    fn from(Ballot { vote, is_granted, last }: Ballot) -> Self {
        Self { vote: vote.into(), vote_granted: is_granted, last_log_id: last.map(Into::into) }
    }
}

impl From<TransferLeaderRequest<Types>> for Transfer {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        let last = request.last_log_id().map(|&id| id.into());
        Self { leader: (*request.from_leader()).into(), successor: *request.to_node_id(), last }
    }
}

impl From<Transfer> for TransferLeaderRequest<Types> {
    fn from(Transfer { leader, successor, last }: Transfer) -> Self {
        Self::new(leader.into(), successor, last.map(Into::into))
    }
}
