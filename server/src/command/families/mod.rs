//! The handlers. Each family is a module with a `FAMILY` table, and a line in [`FAMILIES`].

use super::Family;

mod admin;
mod client;
mod config;
mod connection;
mod expire;
mod info;
mod introspection;
pub mod key;
mod list;
mod pubsub;
mod queue;
mod scripting;
mod stream;
pub mod string;
mod transaction;

/// Every family, in the order of the manual.
pub static FAMILIES: &[Family] = &[
    list::FAMILY,
    queue::FAMILY,
    stream::FAMILY,
    string::FAMILY,
    key::FAMILY,
    expire::FAMILY,
    transaction::FAMILY,
    scripting::FAMILY,
    pubsub::FAMILY,
    connection::FAMILY,
    client::FAMILY,
    admin::FAMILY,
    config::FAMILY,
    info::FAMILY,
    introspection::FAMILY,
];
