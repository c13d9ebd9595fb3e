//! What a node knows of its group.

use forebay_engine::Engine;
use forebay_engine::replication::Room;
use serde::{Deserialize, Serialize};

/// Where transactions can run now.
#[derive(Clone, Default)]
pub enum Leadership {
    /// Nowhere that this node knows of: during an election, or without a majority.
    #[default]
    Unknown,
    /// On this node. The engine stops when another node takes over.
    Here {
        /// The term.
        term: u64,
        /// What runs them.
        engine: Engine,
    },
    /// On another node.
    There {
        /// The term.
        term: u64,
        /// The leader's address in the group.
        address: String,
    },
}

impl PartialEq for Leadership {
    /// A term has one leader.
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, Self::Unknown) => true,
            (Self::Here { term, .. }, Self::Here { term: other, .. })
            | (Self::There { term, .. }, Self::There { term: other, .. }) => term == other,
            _ => false,
        }
    }
}

/// A node's part in its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It waits for the group to form, or to be added to it.
    Joining,
    /// It gets the log, but has no vote.
    Learner,
    /// It votes, and may become the leader.
    Follower,
    /// It runs the transactions.
    Leader,
}

impl Role {
    /// In lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Learner => "learner",
            Self::Follower => "follower",
            Self::Leader => "leader",
        }
    }
}

/// Why a node that runs is of no use to its group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("it has been removed")]
    Removed,
    #[error("its store is damaged")]
    Damaged,
    #[error("its disk is too full to catch up")]
    Full,
    #[error("its disk does not answer")]
    Stalled,
}

impl Trouble {
    /// Whether the node can sync no more entries.
    pub fn holds_up_log(self) -> bool {
        matches!(self, Self::Full | Self::Stalled)
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Removed => "stop it, or add it again",
            Self::Damaged => "start it with an empty directory",
            Self::Full => "make room, or start it with an empty directory",
            Self::Stalled => "replace the disk, unless it comes back",
        }
    }
}

/// The group as one node sees it.
#[derive(Debug, Clone)]
pub struct Status {
    /// This node's ID.
    pub node: u64,
    /// The group's ID, once the node is in one.
    pub group: Option<u64>,
    /// This node's part.
    pub role: Role,
    /// The latest term that it knows of.
    pub term: u64,
    /// The leader's address, while it is in touch with a majority and with this node.
    pub leader: Option<String>,
    /// The index of the last entry that it knows to be committed.
    pub committed: u64,
    /// All members, this node among them, by address.
    pub members: Vec<MemberStatus>,
}

/// One member. What it has said is a fraction of a second old, or older if it has a problem.
#[derive(Debug, Clone)]
pub struct MemberStatus {
    /// Its address in the group.
    pub address: String,
    /// Its ID, unless it has neither joined nor answered.
    pub node: Option<u64>,
    /// Its part.
    pub role: Role,
    /// Why it is of no use now, if it is not.
    pub problem: Option<String>,
    /// Its [`Settings::contact`](crate::Settings::contact).
    pub contact: Option<String>,
    /// The index of the last entry that it has synced.
    pub synced: Option<u64>,
    /// That entry's term.
    pub synced_term: Option<u64>,
    /// How many of the entries that this node knew to be committed it had not applied.
    pub lag: Option<u64>,
    /// What its disk can take.
    pub room: Option<Room>,
}
