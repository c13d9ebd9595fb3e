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
use super::transport::Transport;
use super::{Listener, Socket, tls};
use crate::config::{BindAddress, Config};
use crate::connection::Connection;
use crate::log::Throttle;
use crate::state::{Client, Server};
use crate::tuning;

const DENIED: &str = "-DENIED forebay is running in protected mode: it has no password, so it \
    serves only its own machine. Set requirepass, or set protected-mode to no if the network is \
    trusted.\r\n";

/// Every listening socket.
#[derive(Default)]
pub struct Listeners {
    /// Those for RESP, each with its TLS settings if it has any.
    resp: Vec<(Listener, Option<TlsAcceptor>)>,
    /// Those for metrics and health checks.
    pub http: Vec<Listener>,
}

impl Listeners {
    /// Opens what the settings ask for.
    pub fn bind(config: &Config) -> Result<Listeners> {
        let tls = (config.tls_port != 0).then(|| tls::acceptor(config)).transpose()?;
        let mut resp = Vec::new();
        for (port, protocol, tls) in [(config.port, "resp", None), (config.tls_port, "tls", tls)] {
            resp.extend(
                bind_tcp(&config.bind, port, protocol, config)?
                    .into_iter()
                    .map(|listener| (listener, tls.clone())),
            );
        }
        if let Some(path) = &config.unix_socket {
            let listener = Listener::unix(path, config.unix_socket_mode, config.tcp_backlog);
            resp.push((
                listener.with_context(|| format!("cannot listen on {}", path.display()))?,
                None,
            ));
            tracing::info!(?path, "listening");
        }
        ensure!(
            !resp.is_empty(),
            "there is nothing to listen on; set bind with port or tls-port, or unixsocket"
        );
        Ok(Listeners { resp, http: bind_tcp(&config.http_bind, config.http_port, "http", config)? })
    }

    /// One future per RESP socket, which serves it until it is dropped.
    pub fn take_resp(&mut self, server: &Arc<Server>) -> Vec<impl Future<Output = ()> + use<>> {
        let serve = |(listener, tls): (Listener, Option<TlsAcceptor>)| {
            let server = Arc::clone(server);
            async move {
                accept_forever(&listener, |socket, peer| {
                    admit(&server, &listener, socket, peer, &tls)
                })
                .await
            }
        };
        self.resp.drain(..).map(serve).collect()
    }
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

/// `maxclients`, or as many as the limit on open files leaves room for.
fn clients_max(config: &Config) -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    // The engine may keep an eighth of all descriptors open for reading.
    let reserved = tuning::RESERVED_DESCRIPTORS + descriptors / 8;
    (descriptors - reserved.min(descriptors / 2)).min(config.clients_max.into()) as usize
}

fn admit(
    server: &Arc<Server>,
    listener: &Listener,
    socket: Socket,
    peer: Option<SocketAddr>,
    tls: &Option<TlsAcceptor>,
) {
    static WARNED: Throttle = Throttle::new();
    let config = server.config();
    let refuse = |socket: Socket, line: &str| {
        server.stats.rejected_connections.add(1);
        if WARNED.allows() {
            tracing::warn!(?peer, reason = line.trim(), "refusing connections");
        }
        socket.refuse(if tls.is_some() { "" } else { line });
    };
    if is_denied(&config, peer, tls.is_some()) {
        return refuse(socket, DENIED);
    }
    let endpoints = listener.endpoints(&socket, peer);
    let Some(client) = server.clients.register(socket.peer(), endpoints, clients_max(&config))
    else {
        return refuse(socket, "-ERR max number of clients reached\r\n");
    };
    server.stats.connections.add(1);
    if peer.is_some() && config.keepalive_seconds > 0 {
        _ = socket.keep_alive(Duration::from_secs(config.keepalive_seconds));
    }
    tokio::spawn(serve(Arc::clone(server), client, socket, tls.clone()));
}

/// Protected mode. A client that must show a certificate is as well known as one with a password.
fn is_denied(config: &Config, peer: Option<SocketAddr>, is_tls: bool) -> bool {
    let is_certified = is_tls && config.tls_client_auth == crate::config::ClientAuth::Required;
    let is_remote = peer.is_some_and(|peer| !peer.ip().to_canonical().is_loopback());
    config.protected_mode && config.password.is_none() && is_remote && !is_certified
}

async fn serve(server: Arc<Server>, client: Arc<Client>, socket: Socket, tls: Option<TlsAcceptor>) {
    let id = client.id;
    let transport = match tls {
        None => Ok(Transport::Plain(socket)),
        // Boxed, so that its size is not part of every connection's task.
        Some(tls) => Box::pin(handshake(tls, socket)).await,
    };
    match transport {
        Ok(transport) => {
            Driver::new(&server, Connection::new(Arc::clone(&server), client), transport)
                .serve()
                .await
        }
        Err(error) => log_failed_handshake(&client.endpoints.peer, &error),
    }
    server.clients.unregister(id);
}

fn log_failed_handshake(peer: &str, error: &std::io::Error) {
    static WARNED: Throttle = Throttle::new();
    // Health checks connect and hang up, which must not keep a real failure out of the log.
    let hung_up = matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset);
    if !hung_up && WARNED.allows() {
        tracing::warn!(peer, %error, "TLS handshake failed");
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
        let denied =
            |config: &Config, peer: &str, is_tls| is_denied(config, peer.parse().ok(), is_tls);
        let config = Config::default();
        assert!(denied(&config, "192.0.2.1:5", false));
        for local in ["127.0.0.1:5", "[::1]:5", "[::ffff:127.0.0.1]:5", "a Unix socket"] {
            assert!(!denied(&config, local, false), "{local}");
        }
        assert!(!denied(&config, "192.0.2.1:5", true));
        let anonymous_tls =
            Config { tls_client_auth: crate::config::ClientAuth::Optional, ..Config::default() };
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
