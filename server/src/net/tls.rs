//! The TLS settings as rustls wants them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::config::{ClientAuth, Config, read_unmarked};

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    Arc::new(ring::default_provider())
}

fn authorities(config: &Config) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for authority in read_pem("tls-ca-cert-file", &config.tls_ca_file)? {
        roots.add(authority).context("tls-ca-cert-file")?;
    }
    Ok(roots)
}

/// For connections to the other members of a group. They show no certificate, but the secret.
pub(super) fn peer_connector(config: &Config) -> Result<TlsConnector> {
    let roots =
        authorities(config).context("the members of a group check each other's certificates")?;
    let client =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(client.with_root_certificates(roots).with_no_client_auth()).into())
}

/// For the connection to a source, which by default asks for a certificate too.
pub(super) fn source_connector(config: &Config) -> Result<TlsConnector> {
    let roots = authorities(config).context("tls-replication checks the source's certificate")?;
    let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
    let client =
        ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let client = match config.verifies_source_name {
        true => client.with_webpki_verifier(verifier),
        false => client.dangerous().with_custom_certificate_verifier(Arc::new(AnyName(verifier))),
    };
    let (chain, key) = match config.tls_client_cert_file {
        Some(_) => (&config.tls_client_cert_file, &config.tls_client_key_file),
        None => (&config.tls_cert_file, &config.tls_key_file),
    };
    if chain.is_none() {
        return Ok(Arc::new(client.with_no_client_auth()).into());
    }
    let (chain, mut key) =
        (read_pem("a certificate", chain)?, read_pem("the certificate's key", key)?);
    let own = SingleCertAndKey::from(identity(chain, key.swap_remove(0), &provider())?);
    Ok(Arc::new(client.with_client_cert_resolver(Arc::new(own))).into())
}

/// Checks all of a certificate but whom it is for, as Redis does between a master and its replicas.
#[derive(Debug)]
struct AnyName(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        // The name is what is checked last.
        match self.0.verify_server_cert(own, others, name, ocsp, now) {
            Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

pub(super) fn acceptor(config: &Config, client_auth: ClientAuth) -> Result<TlsAcceptor> {
    let chain: Vec<CertificateDer> = read_pem("tls-cert-file", &config.tls_cert_file)?;
    let key: PrivateKeyDer = read_pem("tls-key-file", &config.tls_key_file)?.swap_remove(0);
    let provider = provider();
    let verifier = if client_auth == ClientAuth::Off {
        WebPkiClientVerifier::no_client_auth()
    } else {
        let roots = authorities(config)
            .context("clients' certificates are checked unless tls-auth-clients is no")?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        match client_auth {
            ClientAuth::Optional => verifier.allow_unauthenticated().build()?,
            _ => verifier.build()?,
        }
    };
    let identity =
        identity(chain, key, &provider).context("cannot use tls-cert-file with tls-key-file")?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Ok(Arc::new(server).into())
}

/// Pairs a chain with its key, which must be that of its first certificate.
fn identity(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    provider: &CryptoProvider,
) -> Result<CertifiedKey> {
    let own = webpki::EndEntityCert::try_from(&chain[0]);
    if !matches!(own, Err(webpki::Error::UnsupportedCertVersion)) {
        return Ok(CertifiedKey::from_der(chain, key, provider)?);
    }
    // rustls can serve an X.509 version 1 certificate, but cannot parse it to compare the keys.
    let key = provider.key_provider.load_private_key(key)?;
    ensure!(
        key.public_key().is_none_or(|public| memchr::memmem::find(&chain[0], &public).is_some()),
        "the certificate is for another key"
    );
    Ok(CertifiedKey::new(chain, key))
}

/// Reads at least one item from the file that a setting names.
fn read_pem<T: PemObject>(setting: &str, path: &Option<PathBuf>) -> Result<Vec<T>> {
    let path = path.as_ref().with_context(|| format!("TLS needs {setting}"))?;
    let items: Result<Vec<T>, _> = T::pem_slice_iter(&read_unmarked(path)?).collect();
    let items = items.with_context(|| format!("{setting} {} is not PEM", path.display()))?;
    ensure!(
        !items.is_empty(),
        "{setting} {} has no unencrypted PEM section of the right kind",
        path.display()
    );
    Ok(items)
}
