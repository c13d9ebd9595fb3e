//! Opens the listening sockets and decides which connections to serve.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tokio_rustls::TlsAcceptor;

use super::driver::Driver;
use super::group::{Router, serve_sentinel};
use super::socket::keep_alive;
use super::transport::Transport;
use super::{Certificates, Listener, Socket, tls};
use crate::acl::Users;
use crate::config::{BindAddress, ClientAuth, Config};
use crate::connection::Connection;
use crate::log::Throttle;
use crate::state::{Client, Endpoints, Peer, Server, Shared};
use crate::tuning;

const DENIED: &str = "-DENIED forebay is running in protected mode: it has no password, so it \
    serves only its own machine. Set requirepass, or set protected-mode to no if the network is \
    trusted.\r\n";

/// What serves the clients that are admitted.
#[derive(Clone)]
pub enum Front {
    /// A single node's engine.
    Single(Arc<Server>),
    /// The leader of a group.
    Member(Arc<Router>),
}

impl Front {
    /// What runs commands on this node, if anything does.
    pub fn server(&self) -> Option<Arc<Server>> {
        match self {
            Front::Single(server) => Some(Arc::clone(server)),
            Front::Member(router) => router.last_server(),
        }
    }
}

/// A socket that clients connect to.
struct Port {
    listener: Listener,
    tls: Option<Certificates>,
    is_sentinel: bool,
}

/// Every listening socket but the group's own.
#[derive(Default)]
pub struct Listeners {
    /// Those for RESP.
    resp: Vec<Port>,
    /// Those for metrics and health checks.
    pub http: Vec<Listener>,
}

impl Listeners {
    /// Opens what the settings ask for.
    pub fn bind(config: &Config, certificates: &Certificates) -> Result<Listeners> {
        let tls = (config.tls_port != 0).then(|| certificates.clone());
        let mut resp = Vec::new();
        // Sentinel's port is like the one that it sends clients to.
        let sentinel = (config.sentinel_port, "sentinel", tls.clone().filter(|_| config.port == 0));
        for (port, protocol, tls) in
            [(config.port, "resp", None), (config.tls_port, "tls", tls), sentinel]
        {
            let is_sentinel = protocol == "sentinel";
            let listeners = bind_tcp(&config.bind, port, protocol, config)?.into_iter();
            resp.extend(listeners.map(|listener| Port { listener, tls: tls.clone(), is_sentinel }));
        }
        if let Some(path) = &config.unix_socket {
            let listener = Listener::unix(path, config.unix_socket_mode, config.tcp_backlog)
                .with_context(|| format!("cannot listen on {}", path.display()))?;
            resp.push(Port { listener, tls: None, is_sentinel: false });
            tracing::info!(?path, "listening");
        }
        ensure!(
            !resp.is_empty(),
            "there is nothing to listen on; set bind with port or tls-port, or unixsocket"
        );
        Ok(Listeners { resp, http: bind_tcp(&config.http_bind, config.http_port, "http", config)? })
    }

    /// One future per RESP socket, which serves it until it is dropped.
    pub fn take_resp(
        &mut self,
        shared: &Arc<Shared>,
        front: &Front,
    ) -> Vec<impl Future<Output = ()> + use<>> {
        let serve = |port: Port| {
            let (shared, front) = (Arc::clone(shared), front.clone());
            async move {
                accept_forever(&port.listener, |socket, peer| {
                    admit(&shared, &front, &port, socket, peer)
                })
                .await
            }
        };
        self.resp.drain(..).map(serve).collect()
    }
}

/// Opens `raft-listen`.
pub fn listen_for_peers(config: &Config) -> Result<Listener> {
    let endpoint = config.raft_listen.as_ref().context("raft-listen is not set")?;
    let listen = || {
        let address = endpoint.resolve()?.into_iter().min().ok_or(ErrorKind::AddrNotAvailable)?;
        Listener::tcp(address, config.tcp_backlog)
    };
    let listener = listen().with_context(|| format!("cannot listen on {endpoint}"))?;
    tracing::info!(address = %endpoint, protocol = "raft", "listening");
    Ok(listener)
}

fn bind_tcp(
    addresses: &[BindAddress],
    port: u16,
    protocol: &str,
    config: &Config,
) -> Result<Vec<Listener>> {
    let mut listeners = Vec::new();
    for BindAddress { ip, optional } in addresses.iter().filter(|_| port != 0) {
        let address = SocketAddr::new(*ip, port);
        match Listener::tcp(address, config.tcp_backlog) {
            Err(error)
                if *optional
                    && matches!(
                        Errno::from_io_error(&error),
                        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT)
                    ) => {}
            listener => {
                listeners.push(listener.with_context(|| format!("cannot listen on {address}"))?);
                tracing::info!(%address, protocol, "listening");
            }
        }
    }
    Ok(listeners)
}

/// Passes each new connection to `serve`, and outlasts a shortage of descriptors or memory.
pub async fn accept_forever(
    listener: &Listener,
    mut serve: impl FnMut(Socket, Option<SocketAddr>),
) {
    static WARNED: Throttle = Throttle::new();
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => serve(socket, peer),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if WARNED.allows() {
                    tracing::warn!(%error, "cannot accept connections for now");
                }
                tokio::time::sleep(tuning::ACCEPT_BACKOFF).await;
            }
        }
    }
}

/// `maxclients`, or as many as `maxmemory` and the limit on open files leave room for.
fn clients_max(config: &Config) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // The engine may keep an eighth of all descriptors open for reading.
    let reserved = tuning::RESERVED_DESCRIPTORS + descriptors / 8;
    let by_descriptors = descriptors - reserved.min(descriptors / 2);
    by_descriptors.min(config.connections_in_budget()).min(config.clients_max.into()) as usize
}

fn admit(
    shared: &Arc<Shared>,
    front: &Front,
    port: &Port,
    socket: Socket,
    peer: Option<SocketAddr>,
) {
    let (config, endpoints) = (shared.config(), port.listener.endpoints(&socket, peer));
    let is_trusted = is_trusted(&config, peer, port.tls.is_some());
    let client = match register(shared, socket.descriptor(), endpoints, is_trusted) {
        Ok(client) => client,
        Err(line) => return socket.refuse(if port.tls.is_some() { "" } else { line }),
    };
    if peer.is_some() && config.keepalive_seconds > 0 {
        _ = keep_alive(&socket.descriptor(), Duration::from_secs(config.keepalive_seconds));
    }
    let (shared, front, is_sentinel) = (Arc::clone(shared), front.clone(), port.is_sentinel);
    let tls = port.tls.as_ref().and_then(Certificates::for_clients);
    tokio::spawn(async move {
        let id = client.id;
        let transport = match tls {
            None => Ok(Transport::Plain(socket)),
            // The rare ways are boxed, so that their size is not part of every connection's task.
            Some(tls) => Box::pin(handshake(tls, socket)).await,
        };
        match (transport, front) {
            (Err(error), _) => log_failed_handshake(&client.endpoints.peer, &error),
            (Ok(transport), Front::Single(server)) => {
                let connection = Connection::new(Arc::clone(&server), client);
                Driver::new(&server, connection, transport).serve().await;
            }
            (Ok(transport), Front::Member(router)) if is_sentinel => {
                Box::pin(serve_sentinel(&router, id, transport)).await;
            }
            (Ok(transport), Front::Member(router)) => {
                Box::pin(router.serve(client, is_trusted, transport)).await;
            }
        }
        shared.clients.unregister(id);
    });
}

/// Adds a client, or returns the line that refuses it.
pub(super) fn register(
    shared: &Shared,
    socket: Arc<dyn Peer>,
    endpoints: Endpoints,
    is_trusted: bool,
) -> Result<Arc<Client>, &'static str> {
    static WARNED: Throttle = Throttle::new();
    let (config, peer) = (shared.config(), endpoints.peer.clone());
    let client = match is_denied(&config, &shared.users(), is_trusted) {
        true => Err(DENIED),
        false => (shared.clients.register(socket, endpoints, clients_max(&config)))
            .ok_or("-ERR max number of clients reached\r\n"),
    };
    client.inspect(|_| shared.stats.connections.add(1)).inspect_err(|line| {
        shared.stats.rejected_connections.add(1);
        if WARNED.allows() {
            tracing::warn!(peer, reason = line.trim(), "refusing connections");
        }
    })
}

/// A client that must show a certificate is as well known as one on this machine.
fn is_trusted(config: &Config, peer: Option<SocketAddr>, is_tls: bool) -> bool {
    let is_certified = is_tls && config.tls_client_auth == ClientAuth::Required;
    is_certified || peer.is_none_or(|peer| peer.ip().to_canonical().is_loopback())
}

/// Protected mode.
fn is_denied(config: &Config, users: &Users, is_trusted: bool) -> bool {
    config.protected_mode && users.is_open() && !is_trusted
}

fn log_failed_handshake(peer: &str, error: &std::io::Error) {
    static WARNED: Throttle = Throttle::new();
    // Health checks connect and hang up, which must not keep a real failure out of the log.
    let hung_up = matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
    if !hung_up && WARNED.allows() {
        tracing::warn!(peer, %error, remedy = tls::remedy(error), "TLS handshake failed");
    } else {
        tracing::debug!(peer, %error, "TLS handshake failed");
    }
}

async fn handshake(tls: TlsAcceptor, socket: Socket) -> std::io::Result<Transport> {
    let stream = tokio::time::timeout(tuning::TLS_HANDSHAKE_TIMEOUT, tls.accept(socket)).await??;
    Ok(Transport::Tls(Box::new(stream)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_denies_only_unknown_clients_of_other_machines() {
        let denied = |config: &Config, peer: &str, is_tls| {
            let users = Users::configured(config, crate::command::table::acl_rows()).unwrap();
            is_denied(config, &users, is_trusted(config, peer.parse().ok(), is_tls))
        };
        let config = Config::default();
        assert!(denied(&config, "192.0.2.1:5", false));
        for local in ["127.0.0.1:5", "[::1]:5", "[::ffff:127.0.0.1]:5", "a Unix socket"] {
            assert!(!denied(&config, local, false), "{local}");
        }
        assert!(!denied(&config, "192.0.2.1:5", true));
        let anonymous_tls = Config { tls_client_auth: ClientAuth::Optional, ..Config::default() };
        assert!(denied(&anonymous_tls, "192.0.2.1:5", true));
        assert!(!denied(
            &Config { password: Some("x".into()), ..Config::default() },
            "192.0.2.1:5",
            false
        ));
        assert!(!denied(
            &Config { protected_mode: false, ..Config::default() },
            "192.0.2.1:5",
            false
        ));
    }
}
