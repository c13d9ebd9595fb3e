//! What can go wrong in a group.

use std::io;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This node's store has failed.
    #[error(transparent)]
    Store(#[from] forebay_engine::Error),
    /// A connection to a peer has failed, or has carried something malformed.
    #[error(transparent)]
    Peer(#[from] io::Error),
    /// It cannot be done as things are, for the reason given.
    #[error("{0}")]
    Refused(String),
    /// Only the leader can do it.
    #[error("this node is not the leader")]
    NotLeader,
    /// The consensus protocol has stopped.
    #[error("replication has stopped: {0}")]
    Stopped(String),
}

impl Error {
    pub(crate) fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(reason.into())
    }

    pub(crate) fn stopped(cause: impl std::fmt::Display) -> Self {
        Self::Stopped(cause.to_string())
    }

    pub(crate) fn malformed(what: &str) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, format!("the peer has sent a malformed {what}"))
            .into()
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        io::Error::new(io::ErrorKind::TimedOut, "the peer has not answered in time").into()
    }
}
