//! A durable store for job queues that keeps backlogs on disk.
//!
//! ```
//! use forebay_engine::{Db, End, Engine, Options};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let engine = Engine::open(&directory, Options::default())?;
//! let db = Db::default();
//!
//! // When `transact` returns, the push survives power loss.
//! engine.transact(|txn| txn.list_push(db, b"jobs", End::Right, ["resize", "mail"]))?;
//!
//! let job = engine.transact(|txn| txn.list_move(db, b"jobs", End::Left, b"active", End::Right))?;
//! assert_eq!(job.as_deref(), Some(&b"resize"[..]));
//! engine.close()?;
//! # Ok(())
//! # }
//! ```
//!
//! Every operation is a method of [`Txn`]. [`Engine::transact`] runs a transaction and blocks until
//! it is durable; [`Engine::transact_async`] does the same on any async runtime. Transactions of
//! different threads and tasks share their syncs.
//!
//! A transaction that meets data on disk is undone and run again, so its closure should do nothing
//! but use its `Txn`.

#![warn(missing_docs)]

mod api;
mod blocking;
mod budget;
mod checkpoint;
mod clock;
mod codec;
mod error;
pub mod glob;
mod health;
mod io;
mod journal;
mod keyspace;
pub mod offline;
mod options;
mod runtime;
mod segment;
mod sequence;
mod signal;
mod tuning;
mod txn;
mod types;
mod yielding;

pub use api::{BackupInfo, BackupList, Backups, Engine, Fork};
pub use error::{Damage, DiskLimit, Error, IoFailure, Location, Result};
pub use io::Backend;
pub use keyspace::{Db, Kind};
pub use options::{Fsync, Options};
pub use segment::format::FORMAT_VERSION;
pub use segment::{Payload, Reference};
pub use sequence::End;
pub use txn::{
    Entries, Form, Item, JobEvent, KeyList, Lookups, QueueTraffic, Stats, Txn, Value, Watch,
};
pub use types::*;

/// What a server needs to run many transactions under one hold of the lock, and to block on keys.
///
/// It takes [`Engine::lock`], runs each transaction with [`Session::run`](batch::Session::run), ends
/// the batch with [`Session::finish`](batch::Session::finish), and awaits [`Engine::durable`] before
/// it replies.
pub mod batch {
    pub use crate::journal::Ticket;
    pub use crate::runtime::Session;
    pub use crate::txn::{Attempt, Change, Interest, Observer, Served, Waiter, WaiterId};
}

/// What a consensus protocol needs to keep a group of stores the same.
///
/// The journal is the log. The leader runs transactions first, and its batches become entries. The
/// protocol [reads](replication::Replica::read) them, has the followers
/// [append](replication::Replica::append) them, and says which are
/// [committed](replication::Replica::commit). Only then does the leader reply, and a follower apply
/// them. The engine holds no election and opens no socket.
pub mod replication {
    pub use crate::api::{
        FileId, Fit, Incoming, ReadCheck, Received, Replica, Snapshot, SnapshotFile,
    };
    pub use crate::journal::log::{
        Entry, LogId, LongValue, Outline, Peers, Progress, Retention, Slice,
    };
    pub use crate::runtime::Room;
    pub use crate::segment::{Identity, Vote};
}

/// What a test needs to run an engine on a disk, a clock and a schedule of its own.
pub mod simulation {
    pub use crate::clock::Clock;
    pub use crate::io::*;
    pub use crate::runtime::{CommitStep, Environment, Job};
}
