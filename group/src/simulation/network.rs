//! Connections that are slow, stall, break or are refused.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::ms;
use crate::{Connection, Transport};

const PIPE_BYTES: usize = 64 << 10;

pub struct Network {
    rng: Rng,
    listeners: BTreeMap<String, (Port, mpsc::UnboundedSender<Connection>)>,
    /// Bytes from the first address to the second are held up, and arrive late once that ends.
    pub stalled: BTreeSet<(String, String)>,
    /// Connections that the first address makes to the second are dead, but not those made to it.
    pub one_way: BTreeSet<(String, String)>,
    /// How many of a thousand packets break their connection, and how many are very late.
    pub broken_per_mille: u32,
    pub late_per_mille: u32,
    pub carried_bytes: u64,
}

/// One run of a process on the network.
#[derive(Clone)]
pub struct Port {
    network: Arc<Mutex<Network>>,
    address: String,
    is_dead: Arc<AtomicBool>,
}

impl Network {
    pub fn new(rng: Rng) -> Self {
        let (listeners, stalled, one_way) = Default::default();
        Self {
            rng,
            listeners,
            stalled,
            one_way,
            broken_per_mille: 0,
            late_per_mille: 0,
            carried_bytes: 0,
        }
    }

    pub fn heal(&mut self) {
        self.stalled.clear();
        self.one_way.clear();
        (self.broken_per_mille, self.late_per_mille) = (0, 0);
    }
}

impl Port {
    pub fn listen(
        network: &Arc<Mutex<Network>>,
        address: &str,
    ) -> (Self, mpsc::UnboundedReceiver<Connection>) {
        let port =
            Self { network: network.clone(), address: address.into(), is_dead: Arc::default() };
        let (sender, accepted) = mpsc::unbounded_channel();
        network.lock().listeners.insert(address.into(), (port.clone(), sender));
        (port, accepted)
    }

    /// Nothing more gets in or out, and its peers are not told.
    pub fn unplug(&self) {
        self.is_dead.store(true, Ordering::Relaxed);
        self.network.lock().listeners.remove(&self.address);
    }

    fn is_dead(&self) -> bool {
        self.is_dead.load(Ordering::Relaxed)
    }
}

impl Transport for Port {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Connection>> {
        let listener =
            self.network.lock().listeners.get(address).cloned().filter(|_| !self.is_dead());
        let connected =
            listener.ok_or(io::ErrorKind::ConnectionRefused.into()).map(|(peer, accept)| {
                let ((near, near_wire), (far, far_wire)) = (duplex(PIPE_BYTES), duplex(PIPE_BYTES));
                let ((from_near, to_near), (from_far, to_far)) =
                    (split(near_wire), split(far_wire));
                let (own, call) = (self.clone(), (self.address.clone(), peer.address.clone()));
                tokio::spawn(async move {
                    let there = carry(from_near, to_far, (&own, &peer), &call);
                    _ = futures_util::future::try_join(
                        there,
                        carry(from_far, to_near, (&peer, &own), &call),
                    )
                    .await;
                });
                _ = accept.send(Box::new(far));
                Box::new(near) as Connection
            });
        std::future::ready(connected).boxed()
    }
}

/// Moves bytes in one direction. An error breaks the whole connection.
async fn carry(
    mut input: ReadHalf<DuplexStream>,
    mut output: WriteHalf<DuplexStream>,
    (from, to): (&Port, &Port),
    call: &(String, String),
) -> io::Result<()> {
    let (mut packet, way) = (Vec::new(), (from.address.clone(), to.address.clone()));
    loop {
        packet.clear();
        packet.reserve(1024);
        let len = input.read_buf(&mut packet).await?;
        let (delay_ms, is_broken) = {
            let network = &mut *from.network.lock();
            network.carried_bytes += len as u64;
            let longest_ms = if network.rng.u32(..1000) < network.late_per_mille { 400 } else { 1 };
            (network.rng.u64(..=longest_ms), network.rng.u32(..1000) < network.broken_per_mille)
        };
        if from.is_dead() || to.is_dead() {
            // The survivor finds out by its own timeouts, or else long after.
            sleep(ms(10_000)).await;
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        if is_broken {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        if delay_ms > 0 {
            sleep(ms(delay_ms)).await;
        }
        let is_held =
            |network: &Network| network.stalled.contains(&way) || network.one_way.contains(call);
        while is_held(&from.network.lock()) {
            sleep(ms(10)).await;
        }
        if len == 0 {
            return output.shutdown().await;
        }
        output.write_all(&packet).await?;
    }
}
