//! Connections between members, over TCP and with TLS if the node has a certificate.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use forebay_group::{Connection, Error, Transport};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::Router;
use crate::config::{Config, Endpoint};
use crate::log::Throttle;
use crate::net::socket::keep_alive;
use crate::net::{Certificates, Listener, Socket, accept_forever, tls};
use crate::{thread, tuning};

/// Makes the connections to other members.
pub struct Dialer(Box<dyn Fn() -> Option<TlsConnector> + Send + Sync>);

impl Dialer {
    /// Each connection trusts the authorities of its moment.
    pub fn new(certificates: Certificates) -> Dialer {
        Dialer(Box::new(move || Some(certificates.for_peers()?.1)))
    }

    /// Makes the connections to the Redis that is followed instead.
    pub fn for_source(config: &Config) -> Result<Dialer> {
        let tls = config.tls_replication.then(|| tls::source_connector(config)).transpose()?;
        Ok(Dialer(Box::new(move || tls.clone())))
    }

    /// Connects to `host:port`.
    pub async fn dial(&self, address: &str) -> io::Result<Connection> {
        let Endpoint { host, port } = address.parse().map_err(io::Error::other)?;
        let stream = TcpStream::connect(&resolve(&host, port).await?[..]).await?;
        stream.set_nodelay(true)?;
        keep_alive(&stream, tuning::PEER_KEEPALIVE)?;
        let Some(tls) = self.0() else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

impl Transport for Dialer {
    fn connect<'a>(
        &'a self,
        address: &'a str,
    ) -> Pin<Box<dyn Future<Output = io::Result<Connection>> + Send + 'a>> {
        Box::pin(self.dial(address))
    }
}

/// A name is looked up each time, since a member's address may change. That can block for long, so
/// it gets a thread of its own, and not one that a vote or a write is waiting for.
async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let endpoint = Endpoint { host: host.into(), port };
    thread::run("forebay-resolve", move || endpoint.resolve()).await?
}

/// Serves the connections of other members on the group's runtime. Those that turn out to be clients'
/// go on to `clients`.
pub async fn serve_peers(
    listener: Listener,
    certificates: Certificates,
    router: Arc<Router>,
    clients: Handle,
) {
    accept_forever(&listener, |socket, peer| {
        let (router, clients) = (Arc::clone(&router), clients.clone());
        let tls = certificates.for_peers().map(|(acceptor, _)| acceptor);
        tokio::spawn(async move {
            if let Err(error) = serve_peer(socket, tls, router, clients).await {
                log_failure(peer, &error);
            }
        });
    })
    .await;
}

async fn serve_peer(
    socket: Socket,
    tls: Option<TlsAcceptor>,
    router: Arc<Router>,
    clients: Handle,
) -> Result<(), Error> {
    let descriptor = socket.descriptor();
    keep_alive(&descriptor, tuning::PEER_KEEPALIVE)?;
    let connection: Connection = match tls {
        Some(tls) => Box::new(timeout(tuning::TLS_HANDSHAKE_TIMEOUT, tls.accept(socket)).await??),
        None => Box::new(socket),
    };
    if let Some(forwarded) = router.group.serve(connection).await? {
        clients.spawn(async move { router.serve_forwarded(forwarded, descriptor).await });
    }
    Ok(())
}

fn log_failure(peer: Option<SocketAddr>, error: &Error) {
    static WARNED: Throttle = Throttle::new();
    // Connections between members end all the time, with every vote and every restart.
    let is_routine = match error {
        Error::Peer(cause) => cause.kind() != io::ErrorKind::InvalidData,
        error => matches!(error, Error::NotLeader | Error::Stopped(_)),
    };
    if !is_routine && WARNED.allows() {
        tracing::warn!(?peer, %error, "closing a connection to the group's port");
    } else {
        tracing::debug!(?peer, %error, "a connection to the group's port has ended");
    }
}
