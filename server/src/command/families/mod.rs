//! The handlers. Each family is a module with a `FAMILY` table, and a line in [`FAMILIES`].

use super::Family;

mod acl;
pub(super) mod admin;
mod backup;
mod bitmap;
pub(super) mod client;
mod collection;
pub(super) mod config;
pub(super) mod connection;
mod counter;
mod dump;
mod expire;
mod following;
mod function;
pub(super) mod group;
mod hash;
mod hyperloglog;
mod info;
mod introspection;
mod key;
mod latency;
mod list;
mod pubsub;
mod queue;
mod scripting;
mod set;
mod sort;
mod sorted_set;
mod stream;
mod string;
mod tracking;
mod transaction;

/// Every family, in the order of the manual.
pub static FAMILIES: &[Family] = &[
    list::FAMILY,
    queue::FAMILY,
    stream::FAMILY,
    string::FAMILY,
    counter::FAMILY,
    bitmap::FAMILY,
    hyperloglog::FAMILY,
    hash::FAMILY,
    set::FAMILY,
    sorted_set::FAMILY,
    key::FAMILY,
    sort::FAMILY,
    expire::FAMILY,
    dump::FAMILY,
    backup::FAMILY,
    transaction::FAMILY,
    scripting::FAMILY,
    function::FAMILY,
    pubsub::FAMILY,
    connection::FAMILY,
    client::FAMILY,
    tracking::FAMILY,
    acl::FAMILY,
    admin::FAMILY,
    config::FAMILY,
    info::FAMILY,
    latency::FAMILY,
    introspection::FAMILY,
    group::FAMILY,
    following::FAMILY,
];
