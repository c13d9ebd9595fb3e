//! A daemon that serves a [`forebay_engine`] store to Redis clients.
//!
//! Each module uses only those below it:
//!
//! - [`daemon`] starts and stops everything.
//! - `net` serves sockets, and `http` metrics and health checks.
//! - `connection` is the protocol state of one client, apart from its socket.
//! - `sentinel` is the same for a group's `sentinel-port`.
//! - `follow` applies what a Redis sends to its replicas.
//! - [`command`] holds the command table and the handlers.
//! - [`state`] is what connections share.
//! - [`script`] runs Lua.
//! - [`acl`] defines users and their permissions.
//! - `hyperloglog` has Redis's format and estimator for counting distinct elements.
//! - [`config`] defines the settings.
//! - [`resp`] parses requests and encodes replies.
//! - [`spooler`] keeps in a file what connections have no memory for.
//! - `thread` runs what blocks for long.
//! - `tuning` has the times, sizes and thresholds that were chosen rather than given.

pub mod acl;
pub mod command;
pub mod config;
mod connection;
pub mod daemon;
mod follow;
mod http;
mod hyperloglog;
pub mod log;
pub mod memory;
mod net;
mod redis_files;
pub mod resp;
pub mod script;
mod sentinel;
pub mod spooler;
pub mod state;
mod thread;
mod tuning;

/// The release of Redis whose replies the daemon follows. Clients choose features by it.
pub const REDIS_VERSION: &str = "8.8.0";
