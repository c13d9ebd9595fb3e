//! The handle that programs hold.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use forebay_engine::Options;
use forebay_engine::replication::Replica;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::duties;
use crate::error::{Error, Result};
use crate::node::Node;
use crate::peer::{self, Caller, Connection, Purpose, Suppliers, Transport};
use crate::raft::{Storage, seeded};
use crate::status::{Leadership, Status};

/// How a node finds its group.
#[derive(Clone)]
pub struct Settings {
    /// Where the other nodes reach this one. Only the [`Transport`] gives it a meaning.
    pub address: String,
    /// The addresses of all members, with this one. They count until the node is in a group, whose
    /// log then says who is in it.
    pub members: Vec<String>,
    /// What nodes prove to each other that they know.
    pub secret: Vec<u8>,
    /// Shown to the other nodes as it is, for example to say where clients reach this one.
    pub contact: String,
}

/// One node of a group. Clones share it. Its futures need a Tokio runtime.
#[derive(Clone)]
pub struct Group {
    pub(crate) node: Arc<Node>,
}

/// A client's connection that another node has passed on with [`Group::forward`].
pub struct Forwarded {
    /// The client's bytes.
    pub connection: Connection,
    /// What that node has said about the client.
    pub origin: String,
}

impl Group {
    /// Opens the store in a directory, or makes one there, as a node. Nothing more happens before
    /// [`Group::run`], which must be on the same runtime.
    pub async fn open(
        directory: PathBuf,
        options: Options,
        settings: Settings,
        transport: Arc<dyn Transport>,
    ) -> Result<Self> {
        let caller = Caller::new(&settings, transport)?;
        let peers = Arc::new(Suppliers { caller: caller.clone(), runtime: Handle::current() });
        let opened = spawn_blocking(move || Replica::open(&directory, options, peers)).await;
        Ok(Self::new(opened.map_err(Error::stopped)??, caller, settings))
    }

    pub(crate) fn new(replica: Replica, caller: Arc<Caller>, settings: Settings) -> Self {
        let node = Node {
            id: replica.identity().node,
            settings,
            caller,
            storage: Arc::new(Storage::new(replica)),
            raft: watch::Sender::new(None),
            peers: Default::default(),
            service: Default::default(),
            leadership: Default::default(),
            trouble: Default::default(),
            changing: Default::default(),
            receiving: true.into(),
            snapshots: Default::default(),
            superseded_by: Default::default(),
            lacked_room: Default::default(),
            #[cfg(test)]
            sabotage: Default::default(),
        };
        Self { node: Arc::new(node) }
    }

    /// Does the node's work until it cannot go on, and says why. Call it once.
    pub async fn run(&self) -> Result<Infallible> {
        seeded(self.node.id, duties::run(&self.node)).await
    }

    /// Serves a connection that another node has made, until it ends. If it turns out to be a
    /// client's it is returned instead, and this node was the leader a moment ago.
    pub async fn serve(&self, connection: Connection) -> Result<Option<Forwarded>> {
        seeded(self.node.id, peer::serve(&self.node, connection)).await
    }

    /// Tells where transactions can run, and of each change to that.
    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.node.leadership.subscribe()
    }

    /// Tells of each new term before anything is done in it. A transaction of an earlier one must then be
    /// ended, since this node can neither vote nor follow while that holds the engine's lock.
    pub fn term(&self) -> watch::Receiver<u64> {
        self.node.storage.term.subscribe()
    }

    /// Opens a connection for one client to the leader at `address`.
    pub async fn forward(&self, address: &str, origin: String) -> Result<Connection> {
        let purpose = Purpose::Forward { origin };
        peer::open(&self.node, address, None, purpose).await
    }

    /// The group as this node sees it.
    pub fn status(&self) -> Status {
        duties::status(&self.node)
    }

    /// The smallest memory budget that the other members have last reported. Each of them must hold a
    /// job whole, and cannot refuse it.
    pub fn least_peer_memory_bytes(&self) -> Option<u64> {
        let (roster, peers) = (self.node.roster(), self.node.peers.lock());
        let others = roster.seats().filter(|&(id, _)| id != self.node.id);
        let logs = others.filter_map(|(_, seat)| peers.get(&seat.address)?.report()?.log);
        logs.map(|log| log.memory_bytes).min()
    }

    /// On the leader: adds the node at `address`, which must be running and have no data. It gets its
    /// vote once it has caught up.
    pub async fn add(&self, address: &str) -> Result<()> {
        duties::add(&self.node, address).await
    }

    /// On the leader: removes another member.
    pub async fn remove(&self, address: &str) -> Result<()> {
        duties::remove(&self.node, address).await
    }

    /// On the leader: has the member at `address` take over, or else the first to catch up. All
    /// transactions that have run here are committed first, so their replies may still be sent.
    pub async fn hand_over(&self, address: Option<&str>) -> Result<()> {
        seeded(self.node.id, duties::hand_over(&self.node, address)).await
    }

    /// On the leader: how many other members have synced the entry of this index.
    pub fn count_synced(&self, index: u64) -> usize {
        self.node.raft.borrow().as_ref().map_or(0, |raft| duties::count_synced(raft, index))
    }

    /// Waits until [`Group::count_synced`] is at least `wanted`.
    pub async fn wait_for_synced(&self, index: u64, wanted: usize) {
        duties::wait_for_synced(&self.node.raft().await, index, wanted).await;
    }

    /// Applies new options to this node's store.
    pub async fn reconfigure(&self, options: Options) -> Result<()> {
        self.node.blocking(move |replica| replica.reconfigure(options)).await
    }

    /// The node's store.
    pub fn replica(&self) -> &Replica {
        self.node.replica()
    }

    /// Leaves the group for now, and closes the store. [`Group::run`] must have been dropped.
    pub async fn close(&self) -> Result<()> {
        self.node.leadership.send_replace(Leadership::Unknown);
        if let Some(raft) = self.node.raft.send_replace(None) {
            // It may be waiting for a write that a full disk holds up.
            _ = tokio::time::timeout(crate::tuning::ADMIN_TIMEOUT, raft.shutdown()).await;
        }
        self.node.blocking(Replica::close).await
    }
}
