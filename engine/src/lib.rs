//! A durable list store that keeps indexes in RAM and backlogs on disk.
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
//! Every operation is a method of [`Txn`]. [`Engine::transact`] is the simple, blocking way to
//! get one. A server instead takes [`Engine::lock`] for a batch of transactions and awaits
//! [`Engine::durable`] before it replies; that works on any async runtime.

#![warn(missing_docs)]

mod background;
mod checkpoint;
mod codec;
mod courtesy;
mod engine;
mod error;
pub mod glob;
pub mod io;
mod keyspace;
mod log;
pub mod offline;
mod options;
mod sequence;
mod signal;
mod store;
mod types;

pub use background::Job;
pub use engine::{Clock, Engine, Environment, Session, Stats, Ticket};
pub use error::{Damage, DiskLimit, Error, IoFailure, Location, Result};
pub use io::Backend;
pub use keyspace::{Db, Kind};
pub use log::format::FORMAT_VERSION;
pub use options::{Fsync, Options};
pub use sequence::End;
pub use store::{
    Attempt, Entries, Interest, Item, Search, Served, Txn, Value, Waiter, WaiterId, Watch,
};
pub use types::*;
