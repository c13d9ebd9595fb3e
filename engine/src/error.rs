//! What can go wrong, and where.

use std::fmt;
use std::io;
use std::path::Path;
use std::sync::Arc;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. It has changed nothing.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation needs data from disk. Pass it up: whatever the transaction returns, it is
    /// undone, and [`Engine::transact`](crate::Engine::transact) runs it again once the data is
    /// there.
    #[error("the operation must wait for the disk and run again")]
    Retry,
    /// The key holds another type.
    #[error("the key holds another type")]
    WrongType,
    /// The key does not exist.
    #[error("no such key")]
    NoSuchKey,
    /// The list has no such position.
    #[error("index out of range")]
    IndexOutOfRange,
    /// The disk budget or the filesystem is full. Removals still work.
    #[error("{0}; consume or delete data to make room")]
    DiskFull(DiskLimit),
    /// A push would pass a bound of the list's [`Policy`](crate::Policy).
    #[error("the queue is full: its {bound} is {limit}")]
    QueueFull {
        /// Which bound.
        bound: &'static str,
        /// Its value.
        limit: u64,
    },
    /// A counted pop would return too much at once.
    #[error(
        "the reply would pass {limit_bytes} bytes, so nothing was removed; ask for fewer \
         elements, or raise max-pop-reply and maxmemory"
    )]
    ReplyTooLarge {
        /// The budget in force.
        limit_bytes: u64,
    },
    /// Any other result would take too much memory.
    #[error(
        "the result would take more than {limit_bytes} bytes of memory; ask for less, or raise \
         max-pop-reply and maxmemory"
    )]
    ResultTooLarge {
        /// The budget in force.
        limit_bytes: u64,
    },
    /// An option, argument or directory cannot be used.
    #[error("{0}")]
    Invalid(Arc<str>),
    /// Stored bytes are not what was written.
    #[error(transparent)]
    Damaged(Arc<Damage>),
    /// The operating system refused or failed.
    #[error(transparent)]
    Io(Arc<IoFailure>),
    /// The store was opened only for reading, or follows a source.
    #[error("the store is open read-only")]
    ReadOnly,
    /// The store is a group's, and this node is not the one that runs its transactions.
    #[error("this node is not the leader of its group")]
    NotLeader,
    /// A transaction or one of the engine's threads panicked, so the engine has stopped. What was
    /// acknowledged is there when the store is opened again.
    #[error("the engine has stopped after a panic")]
    Panicked,
    /// The engine was closed.
    #[error("the store is closed")]
    Closed,
}

/// Which limit a full disk has met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DiskLimit {
    /// [`Options::disk_bytes`](crate::Options::disk_bytes).
    #[error("the disk budget (maxdisk) is full")]
    Budget,
    /// The filesystem or a quota.
    #[error("the disk is full")]
    Filesystem,
}

/// A byte position in a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// The file.
    pub path: Arc<Path>,
    /// The distance from its start.
    pub offset: u64,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at offset {}", self.path.display(), self.offset)
    }
}

impl Location {
    pub(crate) fn damaged(self, problem: &'static str) -> Error {
        Error::Damaged(Arc::new(Damage { at: self, problem, elements: None }))
    }

    pub(crate) fn failed(self, action: &'static str, cause: io::Error) -> Error {
        Error::Io(Arc::new(IoFailure { at: self, action, cause }))
    }
}

/// Describes a failed call on a path.
pub(crate) fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error + use<> {
    let at = Location { path: path.into(), offset: 0 };
    move |cause| at.failed(action, cause)
}

/// Bytes that fail their checksum, or are missing.
#[derive(Debug, thiserror::Error)]
#[error("{at} is damaged: {problem}")]
pub struct Damage {
    /// Where.
    pub at: Location,
    /// What is wrong there.
    pub problem: &'static str,
    /// If it is a chunk: how many elements cannot be reached without it.
    pub elements: Option<u64>,
}

/// A failed system call.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {at}: {cause}")]
pub struct IoFailure {
    /// Where.
    pub at: Location,
    /// What was tried.
    pub action: &'static str,
    /// What the system said.
    pub cause: io::Error,
}

impl Error {
    /// Notes that what is damaged is a chunk of this many elements.
    pub(crate) fn of_chunk(self, elements: u64) -> Self {
        match self {
            Self::Damaged(damage) => {
                let (at, problem) = (damage.at.clone(), damage.problem);
                Self::Damaged(Arc::new(Damage { at, problem, elements: Some(elements) }))
            }
            error => error,
        }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into().into())
    }
}
