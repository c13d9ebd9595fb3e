//! The harness of the black-box tests: it starts servers and talks to them over TCP.
//!
//! - [`Server`] runs forebay, Redis or Valkey in a folder and on a port of its own.
//! - [`Client`] sends commands and returns each [`Reply`] exactly as it was typed on the wire.
//! - [`same_as_redis`] and [`Server::converse`] play a conversation written out in the test.
//! - [`skip`] reports a test that this machine cannot run, and fails it in CI.
//!
//! Everything here panics on failure, and a failing test prints the logs of its processes.

mod client;
mod conversation;
mod filesystem;
mod group;
mod http;
mod process;
mod programs;
mod relay;
mod reply;
mod server;
mod skip;
mod wait;

pub use client::{Client, encode, words};
pub use conversation::same_as_redis;
pub use filesystem::Filesystem;
pub use group::Group;
pub use http::{Page, http, http_get};
pub use process::{Process, Signal, stdout_of};
pub use programs::{binary, peer, repository};
pub use relay::Relay;
pub use reply::Reply;
pub use server::{Port, Server, TINY};
pub use skip::{root_or_skip, skip};
pub use wait::{PATIENCE, wait_for, wait_until};

/// The seed of the random tests: 0, unless `FOREBAY_TEST_SEED` gives another.
pub fn test_seed() -> u64 {
    std::env::var("FOREBAY_TEST_SEED").map_or(0, |seed| seed.parse().expect("a number as seed"))
}
