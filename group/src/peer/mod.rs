//! The protocol between nodes.
//!
//! A connection begins with both ends proving the secret. The caller then says its *purpose*, and
//! the other end takes or refuses that. Each connection has only the one, so heartbeats never wait
//! behind entries, nor entries behind a snapshot or a client. Any fault ends just that connection.

mod copies;
mod entries;
mod frame;
mod handshake;
mod message;
mod serve;
mod snapshot;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

pub(crate) use copies::Suppliers;
pub(crate) use entries::send_entries;
pub(crate) use frame::Link;
pub(crate) use message::{Ballot, Purpose, Report};
pub(crate) use serve::{report, serve};
pub(crate) use snapshot::send_snapshot;

use self::handshake::Secret;
use self::message::{Opening, Verdict};
use crate::error::{Error, Result};
use crate::group::Settings;
use crate::node::Node;
use crate::tuning::CALL_TIMEOUT;

/// Bytes in both directions, in order.
pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// A connection between two nodes.
pub type Connection = Box<dyn Stream>;

/// The way to the other nodes: TCP, TLS or a simulation.
pub trait Transport: Send + Sync {
    /// Connects to a member's address, which is resolved anew each time. The caller sets the timeout.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>>;
}

/// A member. Another node at its address refuses to stand in for it.
pub(crate) struct Target {
    pub id: u64,
    pub address: String,
}

impl Target {
    pub async fn open(&self, node: &Node, purpose: Purpose) -> Result<Link> {
        open(node, &self.address, Some(self.id), purpose).await.map(Link::new)
    }

    /// For a purpose that has one answer.
    pub async fn call<T: DeserializeOwned>(&self, node: &Node, purpose: Purpose) -> Result<T> {
        timeout(CALL_TIMEOUT, self.open(node, purpose).await?.reader.receive()).await?
    }
}

/// Connects to the node at `address`, which must have the ID `to` if that is given.
pub(crate) async fn open(
    node: &Node,
    address: &str,
    to: Option<u64>,
    purpose: Purpose,
) -> Result<Connection> {
    node.caller.open(node.group(), address, to, purpose).await
}

/// What it takes to call other nodes.
pub(crate) struct Caller {
    transport: Arc<dyn Transport>,
    secret: Secret,
    /// The addresses that are asked for copies of damaged records.
    pub suppliers: Mutex<Vec<String>>,
}

impl Caller {
    pub fn new(settings: &Settings, transport: Arc<dyn Transport>) -> Result<Arc<Self>> {
        let Settings { address, members, secret, .. } = settings;
        if !members.contains(address) {
            return Err(Error::refused(format!("the members do not include this node, {address}")));
        }
        if BTreeSet::from_iter(members).len() < members.len() {
            return Err(Error::refused("an address is twice among the members"));
        }
        let suppliers = Mutex::new(members.iter().filter(|it| *it != address).cloned().collect());
        Ok(Arc::new(Self { transport, secret: Secret::new(secret)?, suppliers }))
    }

    async fn open(
        &self,
        group: Option<u64>,
        address: &str,
        to: Option<u64>,
        purpose: Purpose,
    ) -> Result<Connection> {
        let opening = async {
            let mut connection = self.transport.connect(address).await?;
            self.secret.prove_as_caller(&mut connection).await?;
            frame::send(&mut connection, &Opening { group, to, purpose }).await?;
            let verdict: Verdict = frame::receive(&mut connection).await?;
            verdict.map(|()| connection).map_err(Error::Refused)
        };
        timeout(CALL_TIMEOUT, opening).await?
    }
}
