//! The TLS settings as rustls wants them.

mod files;
mod remedy;
mod verify;

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use tokio_rustls::rustls::client::{WantsClientCert, WebPkiServerVerifier};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls::{ClientConfig, ConfigBuilder, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use self::files::{Authorities, identity};
pub(super) use self::remedy::remedy;
use self::verify::Verifier;
use crate::config::{ClientAuth, Config};

/// What new connections use. It can be read again while the daemon runs.
#[derive(Clone)]
pub struct Certificates(Arc<RwLock<Contexts>>);

struct Contexts {
    for_clients: Option<TlsAcceptor>,
    /// The members of a group show each other no client certificate, but the secret.
    for_peers: Option<(TlsAcceptor, TlsConnector)>,
}

impl Contexts {
    fn read(config: &Config) -> Result<Contexts> {
        let has_clients = config.tls_port != 0;
        let has_peers = config.raft_listen.is_some() && config.tls_cert_file.is_some();
        if !has_clients && !has_peers {
            return Ok(Contexts { for_clients: None, for_peers: None });
        }
        // Each file is read once, so all contexts agree even if one is being replaced.
        let authorities = Authorities::read(config)?;
        let authorities = authorities.as_ref();
        let own = identity(authorities, files::own(config))?;
        let for_clients = || acceptor(own.clone(), authorities, config.tls_client_auth);
        let for_peers = || {
            let client = client(authorities, true)
                .context("the members of a group check each other's certificates")?;
            anyhow::Ok((
                acceptor(own.clone(), authorities, ClientAuth::Off)?,
                Arc::new(client.with_no_client_auth()).into(),
            ))
        };
        Ok(Contexts {
            for_clients: has_clients.then(for_clients).transpose()?,
            for_peers: has_peers.then(for_peers).transpose()?,
        })
    }
}

impl Certificates {
    /// Reads the files that the settings need.
    pub fn read(config: &Config) -> Result<Certificates> {
        Ok(Certificates(Arc::new(RwLock::new(Contexts::read(config)?))))
    }

    /// Reads them again. If one is bad, all stay as they were.
    pub fn renew(&self, config: &Config) -> Result<()> {
        Contexts::read(config).map(|contexts| *self.0.write() = contexts)
    }

    pub(super) fn for_clients(&self) -> Option<TlsAcceptor> {
        self.0.read().for_clients.clone()
    }

    pub(super) fn for_peers(&self) -> Option<(TlsAcceptor, TlsConnector)> {
        self.0.read().for_peers.clone()
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    Arc::new(ring::default_provider())
}

fn client(
    authorities: Option<&Authorities>,
    checks_name: bool,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let authorities = Authorities::required(authorities)?;
    let usual =
        WebPkiServerVerifier::builder_with_provider(authorities.roots()?, provider()).build()?;
    let client =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(Verifier { usual, authorities, checks_name });
    Ok(client.dangerous().with_custom_certificate_verifier(verifier))
}

/// For the connection to a source, which by default asks for a certificate too.
pub(super) fn source_connector(config: &Config) -> Result<TlsConnector> {
    let authorities = Authorities::read(config)?;
    let client = client(authorities.as_ref(), config.verifies_source_name)
        .context("tls-replication checks the source's certificate")?;
    let files = match config.tls_client_cert_file {
        Some(_) => [
            ("tls-client-cert-file", &config.tls_client_cert_file),
            ("tls-client-key-file", &config.tls_client_key_file),
        ],
        None if config.tls_cert_file.is_some() => files::own(config),
        None => return Ok(Arc::new(client.with_no_client_auth()).into()),
    };
    Ok(Arc::new(client.with_client_cert_resolver(identity(authorities.as_ref(), files)?)).into())
}

fn acceptor(
    identity: Arc<SingleCertAndKey>,
    authorities: Option<&Authorities>,
    client_auth: ClientAuth,
) -> Result<TlsAcceptor> {
    let server =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let server = if client_auth == ClientAuth::Off {
        server.with_no_client_auth()
    } else {
        let authorities = Authorities::required(authorities)
            .context("clients' certificates are checked unless tls-auth-clients is no")?;
        let usual = WebPkiClientVerifier::builder_with_provider(authorities.roots()?, provider());
        let usual = match client_auth {
            ClientAuth::Optional => usual.allow_unauthenticated().build()?,
            _ => usual.build()?,
        };
        server.with_client_cert_verifier(Arc::new(Verifier {
            usual,
            authorities,
            checks_name: false,
        }))
    };
    Ok(Arc::new(server.with_cert_resolver(identity)).into())
}
