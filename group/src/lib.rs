//! Replication and automatic failover for forebay's engine.
//!
//! Elections and the matching of logs are [openraft](https://docs.rs/openraft)'s. The log is the
//! engine's journal, so a value is written once on each node. The leader runs a transaction first,
//! the group then agrees on its effects, and only after that may its outcome be shown.
//!
//! A program calls [`Group::open`], runs [`Group::run`], and passes the connections of other nodes to
//! [`Group::serve`]. It sends its transactions where [`Group::leadership`] says.
//!
//! | Folder | Job |
//! |---|---|
//! | `duties/` | What a node does of its own accord: form the group, watch its peers, lead. |
//! | `raft/` | openraft's storage, state machine and network. |
//! | `peer/` | The protocol between nodes, over any [`Transport`]. |

#![warn(missing_docs)]

mod duties;
mod error;
mod group;
mod node;
mod peer;
mod raft;
mod roster;
#[cfg(test)]
mod simulation;
mod status;
mod tuning;

pub use error::{Error, Result};
pub use group::{Forwarded, Group, Settings};
pub use peer::{Connection, Stream, Transport};
pub use status::{Leadership, MemberStatus, Role, Status};
